#!/usr/bin/env bash
# One run for each seed of the array, through the slurm.sh beside this file. The arguments are those of es-train:
#   sbatch --array=0-9 --ntasks=16 launch/slurm-array.sh Hopper-v5 --out runs/hopper
# Seed 3 then trains in runs/hopper/seed-3.
#SBATCH --job-name=es-train
#SBATCH --array=0-4
#SBATCH --ntasks=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

seed=$SLURM_ARRAY_TASK_ID
arguments=()
previous=''
for word; do
  if [[ $previous == --out || $word == --out=* ]]; then
    word+=/seed-$seed
  fi
  arguments+=("$word")
  previous=$word
done

# $0 is a copy that Slurm made, so ask Slurm where the script was submitted from.
submitted=$(squeue --noheader --jobs="${SLURM_ARRAY_JOB_ID}_$seed" --format=%o)
submitted=${submitted%" $*"} # Some versions of Slurm add the arguments.
exec bash "${submitted%/*}/slurm.sh" "${arguments[@]}" --seed "$seed"
