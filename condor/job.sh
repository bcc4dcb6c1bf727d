#!/bin/bash
# The executable of every job: find a Python and hand over to htsweep's worker, which runs the command.
# Usage: job.sh JOB_FILE INDEX, in a folder that holds the job's input files.

# HTCondor holds a job whose output is missing, so the outbox comes before anything that can fail.
[[ -d out ]] || mkdir out

# The first line of the job file names the submitter's Python.
IFS= read -r python <"$1"
[[ -x $python ]] || python=$(command -v python3 || command -v python)
if [[ -z $python ]]; then
  echo "htsweep: this machine has no Python; use a container, or an environment that brings its own" >&2
  exit 213 # try another machine
fi

exec "$python" -E -S worker-*.zip "$@"
