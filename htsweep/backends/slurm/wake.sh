#!/bin/bash
# Usage: wake.sh BATCH_FOLDER INTERVAL COMMAND...
# The controller job. It runs the command, and runs it again in a later job if the command exits with 75 or is killed.

folder=$1 interval=$2 script=("$1/wake.sh" "$@")
shift 2
mapfile -t options <"$folder/wake.txt" || exit 1

finish() {
  [[ -z $next ]] || scancel "$next"
  echo "htsweep ended $1"
  exit "$1"
}

echo >>"$folder/wake.unfinished"
(($(wc -l <"$folder/wake.unfinished") <= 20)) || finish 1

# Submit the next controller job first, in case this one is killed. Its delay is a tenth of the time since
# the sweep's last batch was submitted, so that a sweep that takes days needs few controller jobs.
delay=$((($(date +%s) - $(stat -c %Y "$folder/..")) / 10))
((delay >= interval)) || delay=$interval
((delay <= 30 * interval)) || delay=$((30 * interval))
later=("--begin=now+$delay" "--dependency=afterany:$SLURM_JOB_ID")
next=$(timeout 60 sbatch --parsable "${options[@]}" "${later[@]}" "${script[@]}" | grep -Eo '^[0-9]+' | tail -n 1)

"$@"
status=$?
((status > 128)) || rm -f "$folder/wake.unfinished"
((status == 75 || status > 128)) || finish "$status"
[[ -n $next ]] || scontrol requeue "$SLURM_JOB_ID" # this works even at the user's limit on queued jobs
