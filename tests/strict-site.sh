#!/bin/bash
# Inside tests/slurm-cluster: add accounts, QoS and partitions with the limits of large sites, and run a command.
set -euo pipefail
add() { slurm-admin sacctmgr -i add "$@"; }
{
  add qos day MaxWall=8:00:00 Flags=DenyOnLimit
  add qos hour MaxWall=1:00:00
  add qos gpu MinTRES=gres/gpu=1
  add account lab,paying,daily,serial,four,two,one
  add account spent GrpTRESMins=cpu=0
  add user "$USER" account=lab qos=normal,day,gpu
  add user "$USER" account=daily qos=normal,day defaultqos=day
  add user "$USER" account=serial maxjobs=1
  add user "$USER" account=four maxsubmitjobs=4
  add user "$USER" account=two maxsubmitjobs=2
  add user "$USER" account=one maxsubmitjobs=1
  add user "$USER" account=paying,spent
  for _ in $(seq 100); do sbatch --test-only --account=spent --wrap=true 2>/dev/null && break; sleep 0.1; done
  for name in long paid small nogres loginonly frozen; do
    slurm-admin scontrol create "PartitionName=$name" Nodes=localhost
  done
  slurm-admin scontrol create PartitionName=hourly Nodes=localhost QOS=hour
} >/dev/null
exec "$@"
