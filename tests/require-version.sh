#!/bin/bash
# Inside a rig: run a command only if the scheduler's running daemons have the given version.
#
#   require-version.sh htcondor|slurm VERSION CMD...
#
# VERSION is a release, such as 22.05. With a plus sign, as in 26.05+, a later release is accepted too.
set -euo pipefail
scheduler=$1 wanted=$2
case $scheduler in
  htcondor) found=$(condor_status -any -af CondorVersion | awk '$1 ~ /CondorVersion/ { print $2 }' | sort -u) ;;
  slurm) found=$(scontrol show config | awk '$1 == "SLURM_VERSION" { print $3 }') ;;
  *) found= ;;
esac
if [[ $found == "${wanted%+}".* ]] || { [[ $wanted == *+ ]] && printf '%s\n' "${wanted%+}" "$found" | sort -CV; }; then
  echo "running on $scheduler $found"
  exec "${@:3}"
fi
echo "require-version.sh: this run needs $scheduler $wanted, but the daemons have version ${found:-unknown}" >&2
exit 2
