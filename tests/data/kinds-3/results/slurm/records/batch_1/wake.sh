#!/bin/bash
# Usage: wake.sh BATCH_FOLDER INTERVAL COMMAND...
# Runs the command, and again in a later job for as long as it exits with 75 or is killed.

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

# The successor comes first, so that it outlives whatever kills this job. It waits a tenth of the time
# since the sweep's last batch was sent, and so a sweep of days costs the cluster few of these jobs.
delay=$((($(date +%s) - $(stat -c %Y "$folder/..")) / 10))
((delay >= interval)) || delay=$interval
((delay <= 30 * interval)) || delay=$((30 * interval))
later=("--begin=now+$delay" "--dependency=afterany:$SLURM_JOB_ID")
next=$(timeout 60 sbatch --parsable "${options[@]}" "${later[@]}" "${script[@]}" | grep -Eo '^[0-9]+' | tail -n 1)

"$@"
status=$?
((status > 128)) || rm -f "$folder/wake.unfinished"
((status == 75 || status > 128)) || finish "$status"
[[ -n $next ]] || scontrol requeue "$SLURM_JOB_ID" # which needs no room in the queue
