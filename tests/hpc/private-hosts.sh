#!/usr/bin/env bash
# Makes the hosts node1, node2 and node3, and runs a command beside them: private-hosts.sh FOLDER COMMAND...
# Start it as root in network, mount and process namespaces of its own, so that it reaches nothing and leaves nothing.
# The hosts share the files. `FOLDER/ssh node2 WORDS` runs a command on one, and `ip link set node2 down` cuts it off.
set -eu
folder=$(realpath "$1")
shift

ip link set lo up
ip link add name hub up type bridge
ip address add 10.9.0.100/24 dev hub
printf '%s\n' '127.0.0.1 localhost' 10.9.0.{1\ node1,2\ node2,3\ node3} >"$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts

cat >"$folder/ssh" <<'END'
#!/usr/bin/env bash
while [[ $1 == -* ]]; do shift; done
exec nsenter --target "$(<"${0%/*}/$1.pid")" --net --uts --ipc --mount --pid --wdns="$PWD" bash -c "${*:2}"
END
chmod +x "$folder/ssh"

for number in 1 2 3; do
  host=node$number
  unshare --net --uts --ipc --pid --fork --mount-proc bash -c 'sleep infinity & wait' &
  until pgrep --parent $! --exact bash >"$folder/$host.pid"; do sleep 0.05; done
  ip link add name $host up master hub type veth peer name eth0 netns "$(<"$folder/$host.pid")"
  cp /proc/sys/kernel/random/uuid "$folder/$host.boot" # UCX tells hosts apart by their boot ids.
  "$folder/ssh" $host "set -e
    hostname $host
    mount --bind '$folder/$host.boot' /proc/sys/kernel/random/boot_id
    mount -t sysfs none /dev/shm # to show the host's own network cards in /sys, whose other mounts Slurm needs
    mount --bind /dev/shm/class/net /sys/class/net
    mount --bind /dev/shm/devices/virtual/net /sys/devices/virtual/net
    mount -t tmpfs none /dev/shm
    ip address add 10.9.0.$number/24 dev eth0
    ip link set eth0 up
    ip link set lo up"
done
"$@"
