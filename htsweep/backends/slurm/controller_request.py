"""Choosing what a batch's controller job asks for, and whether that is cheap enough to have one by default."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from htsweep.backends.slurm import options
from htsweep.backends.slurm.commands import RequestRefused
from htsweep.backends.slurm.options import SbatchOptions, SlurmOptions
from htsweep.backends.slurm.site_limits import Site

MEGABYTES = 2000
MAX_CHEAP_CPUS = 4  # one core may be two CPUs, and a site may add CPUs to cover the memory
# Slurm may shorten a job to its --time-min, to fit a short partition or a gap. Some sites demand a longer job.
_TIME_LIMITS = ({"time": "15", "time-min": "5"}, {"time": "60"})
_RUNS_ONLY_OPTIONS = ("mail-", "hold", "begin", "nice", "no-requeue", "exclusive", "deadline", "time-min")
TURN_ON = "`slurm.controller: true` turns it on, and `slurm.wake_options` can name a cheaper partition or QoS"
FIX_REQUEST = "`slurm.wake_options` can name another partition, QoS or time for it"


@dataclass
class ControllerRequest:
    """The sbatch options of a controller job, or why there is none."""

    options: SbatchOptions
    problem: str = ""  # completes "there is no controller job, since"
    fix: str = ""  # empty if the user has turned it off
    is_forced: bool = False


def choose(config: SlurmOptions, site: Site, run_gpus: int, run_minutes: str) -> ControllerRequest:
    """Return the smallest request that the site accepts. `run_gpus` and `run_minutes` describe the smallest run."""
    if config.controller is False:
        return ControllerRequest({}, "`slurm.controller` is false")
    if site.limits(config.placement).queued_jobs < 2:
        return ControllerRequest({}, "the site allows you only one job in the queue", "another QoS may allow more")
    refusals = []
    for request in _candidates(config, site, run_gpus, run_minutes):
        try:
            cpus = site.allocated_cpus(request)
        except RequestRefused as error:
            refusals.append(error)
            continue
        cost = "" if config.controller else _describe_cost(request, cpus, site)
        return ControllerRequest(request, cost and f"it would take {cost}", cost and TURN_ON, bool(config.controller))
    return ControllerRequest({}, f"Slurm would refuse it: {refusals[0]}", FIX_REQUEST)


def _candidates(config: SlurmOptions, site: Site, run_gpus: int, run_minutes: str) -> Iterator[SbatchOptions]:
    """Yield requests from the smallest to the most like a run's, which the site must accept anyway."""
    of_runs = {
        name: value
        for name, value in config.for_runs(min(run_gpus, 1)).items()
        if not name.startswith(_RUNS_ONLY_OPTIONS)
    }
    for placement in [config.placement, *[of_runs] * (of_runs != config.placement)]:
        limits = site.limits(placement | config.wake_options)
        if limits.min_gpus:
            placement = config.with_gpus(placement, limits.min_gpus)
        size = options.size_options(MEGABYTES, limits.min_cpus, config.memory_as)
        times = [*_TIME_LIMITS, {"time": run_minutes} if run_minutes else {}]
        for time_limit in [{}] if "time" in config.wake_options else times:
            yield placement | time_limit | config.wake_options | size | {"nodes": "1"}


def _describe_cost(request: SbatchOptions, cpus: int, site: Site) -> str:
    """Return what makes a request expensive, or "" if it is cheap. `cpus` is what Slurm would allocate."""
    defaults = {
        name.removeprefix("SBATCH_").lower(): value for name, value in os.environ.items() if name.startswith("SBATCH_")
    }
    if options.asks_for_gpus(defaults | request):
        return "a GPU"
    if site.is_whole_node(request, cpus):
        return f"a whole node ({cpus} CPUs)"
    return f"{cpus} CPUs" if cpus > MAX_CHEAP_CPUS else ""
