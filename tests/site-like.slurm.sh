#!/bin/bash
# Inside tests/slurm-cluster: give the user two accounts, of which `tight` may have four jobs, and run a command.
set -euo pipefail
{
  slurm-admin sacctmgr -i add qos fast
  slurm-admin sacctmgr -i add account lab,tight
  slurm-admin sacctmgr -i add user "$USER" account=lab qos=normal,fast
  slurm-admin sacctmgr -i add user "$USER" account=tight maxsubmitjobs=4
  for _ in $(seq 100); do sbatch --test-only --account=tight --wrap=true 2>/dev/null && break; sleep 0.1; done
} >/dev/null
exec "$@"
