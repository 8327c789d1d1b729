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

read -ra launcher <<<"${ES_LAUNCHER:-srun --mpi=pmi2}"
stop=USR1
[[ ${launcher[*]} == *disable-auto-cleanup* ]] && stop=TERM # there, USR1 announces a dead rank
job=$SLURM_JOB_ID
[[ -n ${SLURM_ARRAY_JOB_ID:-} ]] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

warned='' step=''
trap 'warned=1; kill -s $stop $step 2>/dev/null' USR1
trap : TERM # Slurm sends it to the ranks too; stay while they save
is_running() { [[ $(squeue --noheader --jobs="$job" --format=%T) != @(COMPLETING|CANCELLED|PENDING) ]]; }

export SLURM_WAIT=${SLURM_WAIT:-120} # this long after losing a rank, srun ends the rest, and all start afresh
deaths=0
while ((++deaths <= 3)); do
  began=$SECONDS
  "${launcher[@]}" es-train "$@" &
  step=$!
  while kill -0 $step 2>/dev/null; do wait $step; done # a trapped signal ends a wait early
  wait $step
  status=$?
  ((status <= 2 || status == 127)) && exit $status # finished, or a failure that would come again
  is_running || exit $status                       # requeueing would revive a cancelled job
  [[ $warned ]] && exec scontrol requeue "$job"
  ((status == 75)) && exit $status # its owner stopped it
  echo "es-train was killed (status $status)" >&2
  ((SECONDS - began > 600)) && deaths=0 # give up only on quick deaths in a row
done
exit "$status"
