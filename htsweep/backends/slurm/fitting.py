"""The time that a batch's jobs ask for, and what of their requests their partition cannot give."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from htsweep import units
from htsweep.backends.slurm import tools
from htsweep.backends.slurm.options import Options, Raw
from htsweep.errors import Finding
from htsweep.store.batch import Batch

TIME_TO_PACK = 120  # seconds after the grace, for a job that is near its time limit
TIME_TO_START = 600  # for a job to unpack and set up
EARLY = 60  # that Slurm's warning may be
LONGEST_WARNING = 0xFFFF


class Fit:
    """Of the jobs that ask for so many GPUs. Slurm is asked only if they name a time, or several CPUs."""

    def __init__(self, batch: Batch, given: Options, gpus: int) -> None:
        self.batch, self.given, self.gpus = batch, given, gpus
        self.lead = min(batch.settings.grace + TIME_TO_PACK, LONGEST_WARNING)

    @cached_property
    def _allowed(self) -> tools.Limits:
        partitions = self.given.for_runs(self.gpus).get("partition", "")
        return tools.limits(partitions, self.batch.settings.scheduler_timeout)

    @cached_property
    def _work(self) -> float:
        """The longest job by `timeout`; 0 unless every run has one."""
        limits = [[self.batch.timeout(run) for run in runs] for runs in self.batch.jobs]
        return max(map(sum, limits)) if all(map(all, limits)) else 0

    @property
    def seconds(self) -> float:
        """0 leaves it to the partition. A job that asked for more than that allows would never start."""
        if self.given.time or not self._work:
            return self.given.time
        return min(self._work * (self.batch.settings.retries + 1) + self.lead + TIME_TO_START, self._allowed.seconds)

    @property
    def warning(self) -> float:
        return min(self.lead, self.seconds / 4) if self.seconds else self.lead

    def options(self) -> Raw:
        own = {"time": str(math.ceil(self.seconds / 60))} if self.seconds else {}
        return own | {"signal": f"B:USR1@{self.warning:.0f}"}

    def doubts(self) -> Iterator[Finding]:
        """They are no errors, since a QoS can lift a partition's limits."""
        cpus = max(run.command.resources.cpus for run in self.batch.runs if run.command.resources.gpus == self.gpus)
        if cpus > 1 and cpus > self._allowed.cpus:
            problem = (
                f"a run asks for {cpus} CPUs, and may wait for ever: its partition's nodes have {self._allowed.cpus}"
            )
            yield Finding("warning", problem, "ask for fewer, or name another `slurm.partition`")
        if not self.seconds:
            return
        limit, usable = units.show_time(self.seconds), max(self.seconds - self.warning - EARLY, 0)
        if self.seconds > self._allowed.seconds:
            problem = f"jobs ask for {limit}, and may wait for ever: their partition allows "
            yield Finding("warning", problem + units.show_time(self._allowed.seconds), "lower `slurm.time`")
        elif usable < self.seconds / 2 or (usable < self._work and not self.batch.settings.checkpoint_every):
            problem = f"jobs have {limit}, so a run may be told to stop after {units.show_time(usable)}"
            yield Finding("warning", problem, "unless it can go on from a checkpoint, give it more with `slurm.time`")
