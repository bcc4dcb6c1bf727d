#!/bin/bash
# The script that Slurm starts. It makes a sandbox on a disk, runs the worker there, and logs the result.
#
#   task.sh BATCH_FOLDER task ARRAY    a task of an array
#   task.sh BATCH_FOLDER node JOB      an additional node of a multi-node job
#   task.sh BATCH_FOLDER shell         a shell in the sandbox of job 0
#
# task_state.py parses the "htsweep ..." lines that this script prints, and Slurm's own messages in the same log.

folder=$1 role=$2
CHECKPOINT=85 TRY_ELSEWHERE=213 LATER=215 OUT_OF_MEMORY=216 # the worker's exit statuses

mapfile -t facts <"$folder/task.txt" || exit 1
token=${facts[0]} scratch=${facts[1]} nodes=${facts[2]} max_starts=${facts[3]} jobs_per_file=${facts[4]}
command=("${facts[@]:5}")
export HTSWEEP_NODE=0 HTSWEEP_MACHINE=$SLURMD_NODENAME HTSWEEP_MEMORY_MB=$SLURM_MEM_PER_NODE
[[ -z $SLURM_MEM_PER_CPU ]] || HTSWEEP_MEMORY_MB=$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))
export PYTHON_CPU_COUNT=$SLURM_CPUS_PER_TASK
own='' tmp_link='' worker='' stopped='' late='' preempted=''
this_task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # the last task's SLURM_JOB_ID would mean the whole array

# Print the argument with each $NAME and ${NAME} replaced by its value on this node.
expand_variables() {
  local rest=$1 name
  while [[ $rest =~ ^([^$]*)\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*)$ ]]; do
    name=${BASH_REMATCH[2]} rest=${BASH_REMATCH[3]}
    [[ -n ${!name} ]] || { echo "htsweep: \$$name, of slurm.scratch, is not set on this node" >&2; return 1; }
    printf %s "${BASH_REMATCH[1]}${!name}"
  done
  printf %s "$rest"
}

remove_tree() { chmod -R u+rwX "$@" 2>/dev/null; rm -rf "$@"; }

# Files in such a folder count against the job's memory.
is_memory() { [[ $(stat -f -c %T -- "$1" 2>/dev/null) == @(tmpfs|ramfs) ]]; }

# Print the first of the node's temporary folders that is on a disk, or else a folder on the shared filesystem.
default_scratch() {
  local top
  for top in "$SLURM_TMPDIR" "$TMPDIR" /tmp; do
    if [[ $top == /* ]] && mkdir -p "$top" 2>/dev/null && [[ -w $top ]] && ! is_memory "$top"; then
      printf %s "$top"
      return
    fi
  done
  printf %s "$folder/scratch"
}

# Keep the program's temporary files out of memory too. $TMPDIR is a link, because it must stay short: PyTorch's
# data loaders make sockets there, and a socket's path has at most 107 bytes.
move_tmpdir() {
  local usual=${TMPDIR:-/tmp}
  [[ -d $usual && -w $usual ]] || usual=/tmp
  is_memory "$usual" && ! is_memory "$own" && mkdir "$own/tmp" || return 0
  export TMPDIR=$own/tmp
  ! ln -sT "$own/tmp" "$usual/htsweep-${own##*_}" 2>/dev/null || tmp_link=$usual/htsweep-${own##*_}
  TMPDIR=${tmp_link:-$TMPDIR}
}

enter_sandbox() {
  local top name path index prefix=htsweep-${token}_${job}_${HTSWEEP_NODE}_ # shared_filesystem.py reads this name
  if [[ -n $scratch ]]; then top=$(expand_variables "$scratch") || return; else top=$(default_scratch); fi
  remove_tree "$top/$prefix"* "$folder/scratch/$prefix"* # left by an earlier start that was killed
  mkdir -p "$top" && own=$(mktemp -d "$top/${prefix}XXXXXX") && cd "$own" && own=$PWD || return
  mkdir "$job" "$job/.container" && cd "$job" || return
  move_tmpdir
  # A sandbox on the shared filesystem lies inside the project, whose repository is not the run's to read or change.
  export GIT_CEILING_DIRECTORIES=$own${GIT_CEILING_DIRECTORIES:+:$GIT_CEILING_DIRECTORIES}
  while IFS= read -r name && IFS= read -r path; do ln -s -- "$path" "$name" || return; done <"$folder/links.txt"
  for index in "${!command[@]}"; do
    [[ ${command[index]} != '{sandbox}'* ]] || command[index]=$PWD${command[index]#'{sandbox}'}
  done
  command+=("jobs/jobs-$((job / jobs_per_file)).txt")
}

leave_sandbox() {
  [[ -z $tmp_link ]] || rm -f "$tmp_link"
  cd / && [[ -n $own ]] && remove_tree "$own"
}

start_other_nodes() {
  export HTSWEEP_MASTER=$HOSTNAME
  local others=$((nodes - 1))
  srun --nodes=$others --ntasks=$others "--exclude=$SLURMD_NODENAME" "--cpus-per-task=$SLURM_CPUS_PER_TASK" \
    --export=ALL bash "$folder/task.sh" "$folder" node "$job" &
  peers=$!
}

# Bash runs a trap only between commands or during `wait`, and the trap interrupts the `wait`.
run_worker() {
  status=$CHECKPOINT
  while ((status == CHECKPOINT)) && [[ -z $stopped ]]; do
    [[ -z $late ]] || touch time-is-up
    # If these variables were set, PyTorch Lightning and the like would expect srun to start their processes.
    (trap - INT QUIT && exec env -u SLURM_NTASKS -u SLURM_NPROCS -u SLURM_NTASKS_PER_NODE "${command[@]}" "$job") &
    worker=$! signalled=1
    while ((signalled)); do
      signalled=0
      wait "$worker"
      status=$?
    done
  done
  worker=''
}

task() {
  local peers='' errors=$folder/jobs/$job.err
  status=$LATER
  ((${SLURM_RESTART_COUNT:-0} < max_starts)) || { stopped=1 && return; }
  status=$TRY_ELSEWHERE
  if enter_sandbox 2>>"$errors"; then
    ((nodes == 1)) || start_other_nodes
    run_worker >>"$errors" 2>&1
  fi
  [[ -s $errors ]] || rm -f "$errors"
  for _ in {1..50}; do kill -0 "$peers" 2>/dev/null && sleep 0.2; done # let the other nodes clean up
}

stop() {
  signalled=1 stopped=1
  kill -TERM "$worker" 2>/dev/null
}

# Slurm sends USR1 before the time limit, and at some sites before a preemption too.
on_warning() {
  if squeue --noheader "--jobs=$this_task" --Format=PreemptTime 2>/dev/null | grep -q '[0-9]'; then
    preempted=1
    sleep 1 # if the site has no grace time, let Slurm's own SIGTERM arrive first
    stop
  else
    signalled=1 late=1
    [[ -z $worker ]] || touch time-is-up
  fi
}

trap stop TERM
trap on_warning USR1
trap leave_sandbox EXIT

case $role in
  shell)
    job=0
    enter_sandbox && "${command[@]}" shell
    ;;
  node)
    job=$3 HTSWEEP_NODE=$((SLURM_PROCID + 1))
    enter_sandbox && run_worker
    ;;
  task)
    # Do nothing if the array is void (it has no list of jobs), or if this task has already finished.
    job=$(sed -n "$((SLURM_ARRAY_TASK_ID + 1))p" "$folder/arrays/$3/jobs.txt") || exit 1
    ! grep -qs '^htsweep ended' "$folder/arrays/$3/$SLURM_ARRAY_TASK_ID.log" || exit 0
    echo "htsweep began $(date +%s) $SLURMD_NODENAME"
    task
    [[ -z $late ]] || echo "htsweep time is up"
    [[ -z $preempted ]] || echo "htsweep preempted"
    if ((status == LATER)) || [[ -n $stopped && $status != 0 ]]; then
      echo "htsweep stopped $status"
      leave_sandbox
      [[ -n $stopped ]] || scontrol requeue "$this_task"
    else
      ((status == TRY_ELSEWHERE || status == OUT_OF_MEMORY)) || rm -f "$folder/jobs/$job.checkpoint"
      echo "htsweep ended $status $(date +%s)"
    fi
    exit "$status"
    ;;
esac
