#!/usr/bin/env bash
# Trains to the end, over as many time slots as that takes. The arguments are those of es-train:
#   sbatch --ntasks=256 --time=4:00:00 launch/slurm.sh Humanoid-v5 --preset openai-paper --out runs/h
# Submit it from a shell in which es-train is on PATH. For Open MPI, export ES_LAUNCHER="srun --mpi=pmix".
#SBATCH --job-name=es-train
#SBATCH --ntasks=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

readonly STOPPED_EARLY=75 # es-train has saved the run, and can resume it
readonly NOT_FOUND=127
readonly MOST_QUICK_DEATHS=3 # in a row
readonly QUICK_SECONDS=600

read -ra launcher <<<"${ES_LAUNCHER:-srun --mpi=pmi2}"
stop_signal=USR1
if [[ ${launcher[*]} == *disable-auto-cleanup* ]]; then
  stop_signal=TERM # With that flag, USR1 announces a dead rank.
fi
job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_JOB_ID:-} ]]; then
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi

time_is_up=''
launcher_pid=''
trap 'time_is_up=1; kill -s $stop_signal $launcher_pid 2>/dev/null' USR1
trap : TERM # Slurm sends it to the ranks too. This script must stay while they save.

job_is_running() {
  [[ $(squeue --noheader --jobs="$job" --format=%T) != @(COMPLETING|CANCELLED|PENDING) ]]
}

# This many seconds after it loses a rank, srun ends the others. The loop below then starts all afresh.
export SLURM_WAIT=${SLURM_WAIT:-120}
quick_deaths=0
while ((quick_deaths < MOST_QUICK_DEATHS)); do
  began=$SECONDS
  "${launcher[@]}" es-train "$@" &
  launcher_pid=$!
  while kill -0 $launcher_pid 2>/dev/null; do
    wait $launcher_pid # A trapped signal ends a wait early.
  done
  wait $launcher_pid
  status=$?

  if ((status <= 2 || status == NOT_FOUND)); then
    exit $status # The run has finished, or has a failure that would come again.
  elif ! job_is_running; then
    exit $status # Requeueing would revive a cancelled job.
  elif [[ $time_is_up ]]; then
    exec scontrol requeue "$job"
  elif ((status == STOPPED_EARLY)); then
    exit $status # Its owner stopped it.
  fi

  echo "es-train was killed (status $status)" >&2
  if ((SECONDS - began > QUICK_SECONDS)); then
    quick_deaths=0
  else
    quick_deaths=$((quick_deaths + 1))
  fi
done
exit "$status"
