#!/bin/bash
# The executable of every job: find a Python and start htsweep's worker, which runs the command.
# Usage: job.sh JOB_FILE INDEX, in a folder that holds the job's input files.
# Its own exit statuses are 213, to try another machine, and 214, to give up.

# The parallel universe gives a job HTCondor's own folders as its PATH.
[[ -z $_CONDOR_PROCNO ]] || PATH=/usr/local/bin:/usr/bin:/bin:$PATH

# HTCondor holds a job whose output is missing, so the output folders are made before anything that can fail.
[[ -d out && -d large ]] || mkdir -p out large

# Unpack an environment that has its own Python. After a checkpoint it may be unpacked already.
for archive in archive-*.tar.gz; do
  [[ -e $archive && ! -e .archive-unpacked ]] || continue
  mkdir -p env && tar --no-same-owner -xzf "$archive" -C env || exit 213
  [[ -d env/bin ]] || { mv env env.outer && mv env.outer/* env; } # packed with its top folder
  if [[ ! -x env/bin/python ]]; then
    echo "htsweep: the environment archive has no bin/python that works here" >&2
    exit 214
  fi
  [[ ! -e env/bin/conda-unpack ]] || env/bin/python env/bin/conda-unpack >&2 || exit 214
  touch .archive-unpacked
done

# The first line of the job file names the submitter's Python. If a Python is too old, the worker looks for another.
IFS= read -r python <"$1"
[[ ! -e .archive-unpacked ]] || python=$PWD/env/bin/python
[[ -x $python ]] || python=$(command -v python3 || command -v python3.{30..7} python)
python=${python%%$'\n'*}
if [[ -z $python ]]; then
  echo "htsweep: this machine has no Python; use a container, or an environment that brings its own" >&2
  exit 213
fi

exec "$python" -E -S worker-*.zip "$@"
