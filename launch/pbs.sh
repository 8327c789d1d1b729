#!/usr/bin/env bash
# Trains to the end, and submits itself again when its time is up. ES_ARGS holds the arguments of es-train:
#   ES_ARGS="Humanoid-v5 --preset openai-paper --out runs/h" qsub launch/pbs.sh
# Set the resources here and not on the command line, so that the next job has them too.
#PBS -N es-train
#PBS -l select=2:ncpus=32:mpiprocs=32
#PBS -l walltime=04:00:00
#PBS -j oe
#PBS -r y
#PBS -V
set -u

seconds=${ES_SECONDS:-14100} # five minutes less than the walltime
read -ra launcher <<<"${ES_LAUNCHER:-mpiexec}"
read -ra arguments <<<"${ES_ARGS:?set it to the arguments of es-train}"
cd "$PBS_O_WORKDIR" || exit 1

"${launcher[@]}" es-train "${arguments[@]}" --max-time "$seconds"
status=$?
# Status 75 means that the run stopped early. Before the time is up, that was its owner's wish.
if ((status == 75 && SECONDS >= seconds)); then
  exec qsub "$0"
fi
exit $status
