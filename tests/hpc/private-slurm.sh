#!/usr/bin/env bash
# Runs a one-node Slurm until it is killed, with its files in the folder $1.
# Start it as root in network, mount and process namespaces of its own, so that it meets no real cluster and leaves nothing.
set -eu
cd "$1"
node=$(hostname -s)
mount -t tmpfs none /dev/shm # MPICH names its memory after the job's id, which every private Slurm starts at 1
ip link set lo up
ip address add 127.0.0.9/8 dev lo # Slurm resolves no name while 127.0.0.1 is the only address

printf '%s\n' >slurm.conf \
  ClusterName=private "SlurmctldHost=$node(127.0.0.1)" SlurmUser=root "AuthInfo=socket=$PWD/munge" \
  "StateSaveLocation=$PWD" "SlurmdSpoolDir=$PWD/spool" "SlurmctldPidFile=$PWD/ctld.pid" "SlurmdPidFile=$PWD/d.pid" \
  ProctrackType=proctrack/linuxproc TaskPlugin=task/none SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
  SlurmdParameters=config_overrides SchedulerParameters=sched_interval=1,batch_sched_delay=0 ReturnToService=2 \
  "NodeName=$node NodeAddr=127.0.0.1 CPUs=16" "PartitionName=all Nodes=ALL Default=YES"
export SLURM_CONF=$PWD/slurm.conf

mungekey --create --keyfile=key
munged --force --key-file="$PWD/key" --socket="$PWD/munge" --pid-file="$PWD/munge.pid" --seed-file="$PWD/seed" \
  --log-file="$PWD/munge.log"
slurmctld -D &
slurmd -D &
wait
