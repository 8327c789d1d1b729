#!/usr/bin/env bash
# Trains to the end, and submits itself again when its time is up. Run it with the arguments of es-train:
#   launch/pbs.sh Humanoid-v5 --preset openai-paper --out "runs/my humanoid"
# Or submit it yourself, with arguments that have no spaces in them:
#   ES_ARGS="Humanoid-v5 --preset openai-paper --out runs/h" qsub launch/pbs.sh
# Set the resources here and not on the command line, so that the next job has them too.
#PBS -N es-train
#PBS -l select=2:ncpus=32:mpiprocs=32:ompthreads=1
#PBS -l walltime=04:00:00
#PBS -j oe
#PBS -r y
#PBS -V

# Submits this script with these arguments, encoded because PBS treats commas and quotes in a variable specially.
submit() {
  ES_ENCODED_ARGS=$(printf '%s\0' "$@" | base64 -w0) exec env -u ES_ARGS qsub ${walltime:+-l "walltime=$walltime"} "$0"
}

if (($# == 0)) && [[ ${ES_ENCODED_ARGS:-} ]]; then
  mapfile -d '' arguments < <(base64 -d <<<"$ES_ENCODED_ARGS")
  set -- "${arguments[@]}"
elif (($# == 0)); then
  read -rd '' -a arguments <<<"${ES_ARGS:?set it to the arguments of es-train}"
  set -- "${arguments[@]}"
fi
walltime=''
[[ ${PBS_O_WORKDIR:-} ]] || submit "$@" # This is not a job yet.

# Put es-train and your MPI on PATH here, unless the shell that you submit from has them:
# module load openmpi
# source ~/es-engine/.venv/bin/activate

set -u
readonly STOPPED_EARLY=75 # es-train has saved the run, and can resume it
readonly MOST_STALLS=3    # jobs in a row that save no new generation
read -ra launcher <<<"${ES_LAUNCHER:-mpiexec}"

# Stop five minutes before the walltime ends, or after three quarters of a short one. ES_SECONDS replaces that.
walltime=$(qstat -f "${PBS_JOBID:-}" 2>/dev/null | sed -n 's/^ *Resource_List.walltime = //p')
limit=${walltime:-${PBS_WALLTIME:-$(sed -n 's/^#PBS .*walltime=\([0-9:]*\).*/\1/p' "$0")}}
limit=$(awk -F: '{ for (i = 1; i <= NF; i++) seconds = 60 * seconds + $i; print seconds }' <<<"$limit")
seconds=${ES_SECONDS:-$((limit > 1200 ? limit - 300 : limit * 3 / 4))}

cd "$PBS_O_WORKDIR" || exit 1
report=$(mktemp) || exit # es-train writes "progress" here once it has saved a new generation.
ES_ENGINE_REPORT=$report "${launcher[@]}" es-train "$@" --max-time "$seconds"
status=$?
export ES_STALLS=$((${ES_STALLS:-0} + 1))
grep -q progress "$report" && ES_STALLS=0
[[ -s $report ]] || ES_STALLS=0 # A wrapper or a container keeps the report from this script.
rm -f "$report"

if ((status != STOPPED_EARLY || SECONDS < seconds)); then
  exit $status # A stop before the time is up was its owner's wish.
elif ((ES_STALLS >= MOST_STALLS)); then
  echo "giving up: $ES_STALLS jobs in a row saved no new generation. Does the job need more time?" >&2
  exit $status
fi
for word; do # The next job must resume the run.
  shift
  [[ $word == --overwrite ]] || set -- "$@" "$word"
done
submit "$@"
