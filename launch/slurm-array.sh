#!/usr/bin/env bash
# One run for each seed of the array, through the slurm.sh beside this file. The arguments are those of slurm.sh:
#   sbatch --array=0-9 --ntasks=16 launch/slurm-array.sh Hopper-v5 --out runs/hopper
# Seed 3 then trains in runs/hopper/seed-3. Load your modules in slurm.sh.
# Any command gets --seed N as its last arguments, so a script of yours must accept that flag.
#SBATCH --job-name=es-train
#SBATCH --array=0-4
#SBATCH --mincpus=8
#SBATCH --cpus-per-task=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

seed=$SLURM_ARRAY_TASK_ID
arguments=()
previous=''
has_out=''
for word; do
  if [[ $previous == --out || $word == --out=* ]]; then
    word+=/seed-$seed
    has_out=1
  fi
  arguments+=("$word")
  previous=$word
done

name=${1-}
[[ -f $name ]] && name=${name##*/}
if [[ $name == es-compare ]]; then
  echo "error: es-compare runs several seeds itself; submit it with slurm.sh, and give --seeds" >&2
  exit 2
elif [[ $name == es-minimize && ! $has_out ]]; then
  echo "error: all seeds of es-minimize would write to one folder; give --out" >&2
  exit 2
fi

# $0 is a copy that Slurm made, so ask Slurm where the script was submitted from.
about_job() { squeue --noheader --jobs="${SLURM_ARRAY_JOB_ID}_$seed" --format="$1"; }
submitted=$(about_job '%o|') # The bar keeps a newline at the end of the last argument.
submitted=${submitted%|}
submitted=${submitted%" $*"} # Some versions of Slurm add the arguments.
folder=${submitted%/*}/
# Slurm joins a relative path to the job's folder, which under --chdir is not the one that the path was meant for.
meant=$SLURM_SUBMIT_DIR/${folder#"$(about_job %Z)/"}
if [[ -f ${meant}slurm.sh ]]; then
  folder=$meant
fi
exec bash "${folder}slurm.sh" "${arguments[@]}" --seed "$seed"
