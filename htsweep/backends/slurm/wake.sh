#!/bin/bash
# Usage: wake.sh BATCH_FOLDER COMMAND...
# The controller job. It runs the command, which also queues the next controller job if one is needed.

requeue=$1/wake.requeue-$SLURM_JOB_ID
shift
echo "htsweep began $(date +%s)"
"$@"
status=$?
echo "htsweep ended $status"

# If the command could not queue that job, it has left this file, and this job becomes the next one, with the changes
# in the file. Only a pending job can be changed, so the script must outlive the SIGTERM of its own requeue.
if [[ -e $requeue ]]; then
  mapfile -t changes <"$requeue"
  rm "$requeue"
  trap '' TERM
  scontrol requeue "$SLURM_JOB_ID" && scontrol update "JobId=$SLURM_JOB_ID" "${changes[@]}"
fi
exit $((status == 75 ? 0 : status))
