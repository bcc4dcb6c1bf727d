#!/bin/bash
# Usage: wake.sh BATCH_FOLDER COMMAND...
# The controller job. It runs the command, which also queues the next controller job if one is needed.

requeue=$1/wake.requeue
shift
echo "htsweep began $(date +%s)"
rm -f "$requeue"
"$@"
status=$?
echo "htsweep ended $status"

# At the user's limit on queued jobs, the command leaves a dependency in that file, and this job becomes the next one.
# Only a pending job can be given a dependency, so the script must outlive the SIGTERM of its own requeue.
if [[ -e $requeue ]]; then
  trap '' TERM
  scontrol requeue "$SLURM_JOB_ID" && scontrol update "JobId=$SLURM_JOB_ID" "Dependency=$(<"$requeue")"
fi
exit $((status == 75 ? 0 : status))
