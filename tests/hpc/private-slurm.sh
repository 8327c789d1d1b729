#!/usr/bin/env bash
# Runs a Slurm on the hosts of private-hosts.sh until it is killed. $1 is the folder of both scripts.
# A job in the partition `urgent` preempts the others, which then have a minute's grace.
set -eu
cd "$1"

printf '%s\n' >slurm.conf \
  ClusterName=private "SlurmctldHost=$(hostname -s)(10.9.0.100)" SlurmUser=root "AuthInfo=socket=$PWD/munge" \
  "StateSaveLocation=$PWD" "SlurmdSpoolDir=$PWD/%n" "SlurmctldPidFile=$PWD/ctld.pid" "SlurmdPidFile=$PWD/%n-d.pid" \
  ProctrackType=proctrack/linuxproc TaskPlugin=task/none SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
  SlurmdParameters=config_overrides SchedulerParameters=sched_interval=1,batch_sched_delay=0 ReturnToService=2 \
  PreemptType=preempt/partition_prio PreemptMode=REQUEUE TmpFS=/dev/shm \
  'NodeName=node[1-3] NodeAddr=10.9.0.[1-3] CPUs=16' \
  'PartitionName=all Nodes=ALL Default=YES GraceTime=60' 'PartitionName=urgent Nodes=ALL PriorityTier=2'
export SLURM_CONF=$PWD/slurm.conf

mungekey --create --keyfile=key
munged --force --key-file="$PWD/key" --socket="$PWD/munge" --pid-file="$PWD/munge.pid" --seed-file="$PWD/seed" \
  --log-file="$PWD/munge.log"
slurmctld -D &
for host in node1 node2 node3; do
  mkdir $host
  ./ssh $host slurmd -D &
done
wait
