#!/usr/bin/env bash
# Runs a search to its end, over as many time slots as that takes. Give the arguments of es-train:
#   sbatch --nodes=4 --ntasks-per-node=64 --time=4:00:00 launch/slurm.sh Humanoid-v5 --preset openai-paper --out runs/h
# Or give es-minimize, es-tune, es-compare or a script of yours, with its arguments:
#   sbatch --ntasks=64 launch/slurm.sh es-minimize fit.toml --out runs/fit
#   sbatch --ntasks=64 launch/slurm.sh fit.py data.csv
# There is one rank for each task. Without --ntasks or --ntasks-per-node, there is one for each CPU of the job.
# Set --mincpus to the cores that you want on each node. Unlike --ntasks-per-node, it goes with any --nodes or --ntasks.
#SBATCH --job-name=es-train
#SBATCH --mincpus=8
#SBATCH --cpus-per-task=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

time_is_up=''
trap 'time_is_up=1; kill -s "${stop_signal-}" "${launcher_pid-}" 2>/dev/null' USR1
trap : TERM # Slurm sends it to the ranks too. This script must stay while they save.

# Put es-engine and your MPI on PATH here, unless the shell that you submit from has them:
# module load openmpi
# source ~/es-engine/.venv/bin/activate

set -u
readonly STOPPED_EARLY=75 # the search is saved, and can resume
readonly MOST_STALLS=3    # starts in a row that save no new work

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

# ES_LAUNCHER replaces the launcher that fits the MPI library.
case ${SLURM_JOB_NUM_NODES:-1}:$(python3 -m mpi4py --mpi-lib-version 2>/dev/null | tr -d '\0') in
  *:'Open MPI'*) fitting='srun --mpi=pmix' ;;
  1:*) fitting='srun --mpi=pmi2' ;;
  *:MPICH*ch4:ucx*) fitting=mpiexec ;; # On several nodes, MPICH 5.0 with UCX may fail to start under srun.
  *) fitting='srun --mpi=pmi2' ;;
esac
read -ra launcher <<<"${ES_LAUNCHER:-$fitting}"
mpiexec=$(command -v "${launcher[0]}" | sed 's/mpirun$/mpiexec/') # Intel's mpirun is a script, which USR1 would kill.
[[ -x $mpiexec ]] && launcher[0]=$mpiexec
[[ $fitting == mpiexec && ${launcher[0]} == */mpiexec ]] && unset SLURM_NTASKS_PER_NODE # Its own srun would warn of it.
stop_signal=USR1
[[ ${launcher[*]} == *disable-auto-cleanup* ]] && stop_signal=TERM # With that flag, USR1 announces a dead rank.
export SLURM_WAIT=${SLURM_WAIT:-120} # This many seconds after it loses a rank, srun ends the others.
# Without a number of tasks, srun would start one on each node. Slurm lists those that fit as in "16(x2),8".
if [[ ! ${SLURM_NTASKS:-} && ${SLURM_TASKS_PER_NODE:-} ]]; then
  export SLURM_NTASKS=$(($(tr 'x,' '*+' <<<"${SLURM_TASKS_PER_NODE//[()]/}")))
fi

job=$SLURM_JOB_ID
[[ ${SLURM_ARRAY_JOB_ID:-} ]] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
about_job() { squeue --noheader --jobs="$job" --Format="$1"; }

stalls=0
stalls_file=.slurm-$job.stalls # It carries the count over a requeue.
[[ ${SLURM_RESTART_COUNT:-} && -f $stalls_file ]] && stalls=$(<"$stalls_file")
rm -f "$stalls_file"

# es-engine writes "progress" and "exit N" here. The launcher's status is not enough: after a kill for memory it is 1.
report=$(mktemp) || exit
trap 'rm -f "$report"' EXIT

until [[ $time_is_up ]]; do
  : >"$report"
  ES_ENGINE_REPORT=$report "${launcher[@]}" "${command[@]}" &
  launcher_pid=$!
  while kill -0 $launcher_pid 2>/dev/null; do
    wait $launcher_pid # A trapped signal ends a wait early.
  done
  wait $launcher_pid
  status=$?
  last_line=$(tail -n 1 "$report")
  if [[ $last_line == 'exit '* && ! $is_script ]]; then # In a script, that status is of a command which it ran.
    status=${last_line#exit }
  fi

  if [[ $status == @(0|2|126|127) ]]; then
    exit "$status" # The run has finished, or the command is wrong.
  elif [[ $(about_job State) == @(COMPLETING|CANCELLED|PENDING)* ]]; then
    exit "$status" # Requeueing would revive a cancelled job.
  elif [[ $(about_job PreemptTime) == *[0-9]* ]]; then
    break # Slurm does not requeue a job that ends within its grace time.
  elif [[ ! $time_is_up && ($last_line == exit* || $status == "$STOPPED_EARLY") ]]; then
    exit "$status" # Its owner stopped it, or it has a failure that would come again.
  fi

  [[ $time_is_up ]] || echo "${command[0]} was killed, or could not start (status $status)" >&2
  if grep -q progress "$report"; then
    stalls=0
  elif [[ $time_is_up && ! -s $report && $status == "$STOPPED_EARLY" ]]; then
    stalls=0 # A wrapper or a container keeps the report from this script, so a whole slot counts as progress.
  elif ((++stalls >= MOST_STALLS)); then
    echo "giving up: $stalls starts in a row saved no new work. Does the job need more memory or time?" >&2
    [[ $is_script ]] && echo "A script can resume only the searches that have out= or checkpoint=." >&2
    exit "$status"
  fi
  export SLURM_RESTART_COUNT=1 # As after a requeue, es-engine then does not repeat --overwrite.
done
((stalls == 0)) || echo "$stalls" >"$stalls_file"
rm -f "$report"
exec scontrol requeue "$job"
