"""Whether any machine of the pool could run a job once it is free. `doctor` and `status` both ask this."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from htsweep.backends.condor import commands, submit_file
from htsweep.model import units
from htsweep.model.errors import CheckResult
from htsweep.model.values import Command, Resources
from htsweep.store.batch import Batch

MachineSize = tuple[float, ...]  # memory in MB, disk in KB, cores and GPUs
_GPU_LIMITS = {
    "gpus_minimum_memory": "GPUs_GlobalMemoryMb >=",
    "gpus_minimum_capability": "GPUs_Capability >=",
    "gpus_maximum_capability": "GPUs_Capability <=",
}


def required_of_machine(batch: Batch, command: Command) -> list[str]:
    """Return what a command's jobs need of a machine besides its size, as ClassAd expressions."""
    requirements, keys = submit_file.requirements_and_keys(batch, command)
    if batch.payload.has_container:
        requirements.append("HasSingularity =?= true || HasDocker =?= true")
    return [*requirements, *_gpu_requirements(keys)]


def _gpu_requirements(keys: Mapping[str, str]) -> Iterator[str]:
    """A machine advertises only the properties that all its GPUs share, so a missing one must count as a match."""
    for key, value in keys.items():
        number = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([MG])B?)?", value.upper())
        if number and key.lower() in _GPU_LIMITS:
            limit = float(number[1]) * (1024 if number[2] == "G" else 1)
            yield f"(TARGET.{_GPU_LIMITS[key.lower()]} {limit:.10g}) =!= false"


def _constraint(requirements: list[str]) -> str:
    """Join requirements into one test of a machine. Only a term with a weaker operator than && gets parentheses."""
    terms = (re.sub(r"(?i)target[.]", "", term) for term in requirements)
    return " && ".join(f"({term})" if re.search(r"\|\||\?(?!=)", term) else term for term in terms)


class Machines:
    """The pool's machines. The pool is asked once for each distinct list of requirements."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sizes: dict[str, list[MachineSize]] = {}

    def matching(self, requirements: list[str]) -> list[MachineSize]:
        """Return the full size of each machine that meets the requirements, whether it is busy or not."""
        constraint = _constraint(["DynamicSlot =!= true", *requirements])
        if constraint not in self._sizes:
            sizes = [f"TotalSlot{name} ?: 0" for name in ("Memory", "Disk", "Cpus", "GPUs")]
            output = commands.call(["condor_status", "-constraint", constraint, "-af", *sizes], self._timeout)
            self._sizes[constraint] = [tuple(map(float, line.split())) for line in output.splitlines()]
        return self._sizes[constraint]

    def check(self, requirements: list[str], resources: Resources) -> CheckResult:
        """Check that some machine meets the requirements and is large enough."""
        machines, required = self.matching(requirements), _constraint(requirements)
        if not machines:
            fix = "loosen `submit.requirements`, choose another `site`, or rebuild: `htsweep env build --force`"
            return CheckResult("error", f"no machine meets {required}" if required else "the pool has no machine", fix)
        need = (resources.memory_gb * 1024, resources.disk_gb * 1024**2, resources.cpus, resources.gpus)
        count = sum(all(available >= needed for available, needed in zip(machine, need)) for machine in machines)
        request = f"{units.format_size(resources.memory_gb)} memory, {units.format_size(resources.disk_gb)} disk"
        request += f", {units.plural(resources.cpus, 'CPU')} and {units.plural(resources.gpus, 'GPU')}"
        if count:
            return CheckResult("ok", f"{units.plural(count, 'machine')} can give {request}")
        memory, disk, cpus, gpus = map(max, zip(*machines))
        largest = f"{units.format_size(memory / 1024)}, {units.format_size(disk / 1024**2)}, {cpus:g} and {gpus:g}"
        largest += f", among machines with {required}" if required else ""
        fix = f"ask for less; the largest available are {largest}"
        return CheckResult("error", f"no machine can give {request}", fix)
