"""The time limit that a batch's jobs request, and warnings about requests that exceed their partition's limits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.slurm import tools
from htsweep.backends.slurm.options import SbatchOptions, SlurmOptions
from htsweep.errors import CheckResult
from htsweep.store.batch import Batch

TIME_TO_PACK = 120  # seconds after the grace period in which a job near its time limit packs its outputs
TIME_TO_START = 600  # seconds for a job to unpack its inputs and set up
WARNING_TOLERANCE = 60  # Slurm may send its time limit warning this many seconds early
MAX_WARNING_SECONDS = 0xFFFF  # the most seconds that --signal accepts


class TimeLimit:
    """The time limit for a batch's jobs with a given number of GPUs, checked against their partition.

    Slurm is queried only if the jobs have a time limit or request several CPUs.
    """

    def __init__(self, batch: Batch, config: SlurmOptions, gpus: int) -> None:
        self.batch, self.config, self.gpus = batch, config, gpus
        self._run_seconds = job_files.longest_job_timeout(batch)
        self.shutdown_seconds = min(batch.settings.grace + TIME_TO_PACK, MAX_WARNING_SECONDS)

    @cached_property
    def _partition_limits(self) -> tools.PartitionLimits:
        partitions = self.config.for_runs(self.gpus).get("partition", "")
        return tools.query_partition_limits(partitions, self.batch.settings.scheduler_timeout)

    @property
    def seconds(self) -> float:
        """The time limit to request, or 0 for the default. A job that asks for too much time would never start."""
        if self.config.time or not self._run_seconds:
            return self.config.time
        needed = self._run_seconds * (self.batch.settings.retries + 1) + self.shutdown_seconds + TIME_TO_START
        return min(needed, self._partition_limits.seconds)

    @property
    def warning_seconds(self) -> float:
        """The number of seconds before the time limit at which Slurm should signal the job."""
        return min(self.shutdown_seconds, self.seconds / 4) if self.seconds else self.shutdown_seconds

    def sbatch_options(self) -> SbatchOptions:
        time_option = {"time": str(math.ceil(self.seconds / 60))} if self.seconds else {}
        return time_option | {"signal": f"B:USR1@{self.warning_seconds:.0f}"}

    def check_partition(self) -> Iterator[CheckResult]:
        """Yield warnings about CPUs and time. They are not errors, because a QoS can lift a partition's limits."""
        cpus = max(run.command.resources.cpus for run in self.batch.runs if run.command.resources.gpus == self.gpus)
        if cpus > 1 and cpus > (node_cpus := self._partition_limits.cpus):
            problem = f"a run asks for {cpus} CPUs, and may wait for ever: its partition's nodes have {node_cpus}"
            yield CheckResult("warning", problem, "ask for fewer, or name another `slurm.partition`")
        if not self.seconds:
            return
        limit, usable = (
            units.format_duration(self.seconds),
            max(self.seconds - self.warning_seconds - WARNING_TOLERANCE, 0),
        )
        if self.seconds > self._partition_limits.seconds:
            problem = f"jobs ask for {limit}, and may wait for ever: their partition allows "
            yield CheckResult(
                "warning", problem + units.format_duration(self._partition_limits.seconds), "lower `slurm.time`"
            )
        elif usable < self.seconds / 2 or (usable < self._run_seconds and not self.batch.settings.checkpoint_every):
            problem = f"jobs have {limit}, so a run may be told to stop after {units.format_duration(usable)}"
            yield CheckResult("warning", problem, "raise `slurm.time`, unless runs can resume from a checkpoint")
