#!/usr/bin/env bash
# Runs a search to its end, and submits itself again when its time is up. Run it with the arguments of es-train:
#   launch/pbs.sh Humanoid-v5 --preset openai-paper --out "runs/my humanoid"
# Or with es-minimize, es-tune, es-compare or a script of yours, and its arguments:
#   launch/pbs.sh es-minimize fit.toml --out runs/fit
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
  read -rd '' -a arguments <<<"${ES_ARGS:?set it to a command, or to the arguments of es-train}"
  set -- "${arguments[@]}"
fi
walltime=''
[[ ${PBS_O_WORKDIR:-} ]] || submit "$@" # This is not a job yet.

# Put es-engine and your MPI on PATH here, unless the shell that you submit from has them:
# module load openmpi
# source ~/es-engine/.venv/bin/activate

set -u
readonly STOPPED_EARLY=75 # the search is saved, and can resume
readonly MOST_STALLS=3    # jobs in a row that save no new work
cd "$PBS_O_WORKDIR" || exit 1

# Whether this is a compiled program, or a script that begins with #!. Settings may have any suffix and any mode.
is_program() {
  [[ -f $1 && ${1,,} != *.toml ]] && head -c4 -- "$1" | grep -qaE $'^(#!|\x7fELF)'
}

# The first argument says what to run. If it names no program, all the arguments are those of es-train.
first=${1-}
is_script=''
if [[ $first == es-@(train|minimize|tune|compare) ]]; then
  command=("$@")
elif [[ $first == */es-@(train|minimize|tune|compare) ]] && is_program "$first"; then
  command=("$@")
elif [[ $first == python*([0-9.]) ]]; then
  command=("$@")
  is_script=1
elif [[ $first == [!-]*.py ]]; then
  command=(python3 "$@")
  is_script=1
elif is_program "$first"; then
  command=("$@")
  [[ $first == */* ]] || command[0]=./$first
  is_script=1
else
  command=(es-train "$@")
fi

read -ra launcher <<<"${ES_LAUNCHER:-mpiexec}"
mpiexec=$(command -v "${launcher[0]}" | sed 's/mpirun$/mpiexec/') # Intel's mpirun is a script, which USR1 would kill.
[[ $is_script && -x $mpiexec ]] && launcher[0]=$mpiexec
stop_signal=USR1
[[ ${launcher[*]} == *disable-auto-cleanup* ]] && stop_signal=TERM # With that flag, USR1 announces a dead rank.

# Stop five minutes before the walltime ends, or after three quarters of a short one. ES_SECONDS replaces that.
walltime=$(qstat -f "${PBS_JOBID:-}" 2>/dev/null | sed -n 's/^ *Resource_List.walltime = //p')
limit=${walltime:-${PBS_WALLTIME:-$(sed -n 's/^#PBS .*walltime=\([0-9:]*\).*/\1/p' "$0")}}
limit=$(awk -F: '{ for (i = 1; i <= NF; i++) seconds = 60 * seconds + $i; print seconds }' <<<"$limit")
seconds=${ES_SECONDS:-$((limit > 1200 ? limit - 300 : limit * 3 / 4))}

report=$(mktemp) || exit # es-engine writes "progress" here once it has saved new work.
export ES_ENGINE_JOB=${ES_ENGINE_JOB:-${PBS_JOBID:-}} # The later jobs keep the id of the first.
time_is_up=''
if [[ $is_script ]]; then # It has no --max-time, so it gets a signal.
  ES_ENGINE_REPORT=$report "${launcher[@]}" "${command[@]}" &
  launcher_pid=$!
  while ((SECONDS < seconds)) && kill -0 $launcher_pid 2>/dev/null; do
    sleep 0.2
  done
  kill -s $stop_signal $launcher_pid 2>/dev/null && time_is_up=1
  wait $launcher_pid
  status=$?
else
  ES_ENGINE_REPORT=$report "${launcher[@]}" "${command[@]}" --max-time "$seconds"
  status=$?
  ((status == STOPPED_EARLY && SECONDS >= seconds)) && time_is_up=1
fi
export ES_STALLS=$((${ES_STALLS:-0} + 1))
grep -q progress "$report" && ES_STALLS=0
if [[ ! -s $report && $status == "$STOPPED_EARLY" ]]; then
  ES_STALLS=0 # A wrapper or a container keeps the report from this script.
fi
rm -f "$report"

if [[ $status == 0 || ! $time_is_up ]]; then
  exit $status # It has finished or failed, or its owner has stopped it.
elif ((ES_STALLS >= MOST_STALLS)); then
  echo "giving up: $ES_STALLS jobs in a row saved no new work. Does the job need more time?" >&2
  [[ $is_script ]] && echo "A script can resume only the searches that have out= or checkpoint=." >&2
  exit $status
fi
export ES_ENGINE_REQUEUED=1 # A script's overwrite=True then resumes what an earlier job began.
for word; do # The next job must resume the run.
  shift
  [[ $word == --overwrite ]] || set -- "$@" "$word"
done
submit "$@"
