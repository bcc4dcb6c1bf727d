"""The `azure` section of the settings, and the machine size that follows from it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from htsweep.config.schema import boolean, build, choice, duration, key, named, positive, text
from htsweep.config.settings import matching
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch

_T4 = ((4, 28, 176, 1), (8, 56, 352, 1), (16, 110, 352, 1), (64, 440, 2816, 4))
# Name, vCPUs, GB of memory, GB of the temporary disk that tasks work on, and GPUs; smallest first.
SIZES = {
    "none": [(f"Standard_D{n}s_v3", n, 4 * n, 8 * n, 0) for n in (2, 4, 8, 16, 32, 48, 64)],
    "t4": [(f"Standard_NC{size[0]}as_T4_v3", *size) for size in _T4],
    "a100": [(f"Standard_NC{24 * n}ads_A100_v4", 24 * n, 220 * n, 64 * n, n) for n in (1, 2, 4)],
}
DOODAD_MOUNT = "/doodad_tmp"  # where doodad shows the storage container
_DOODAD_NAMES = {"instance_type": "vm_size", "preemptible": "spot"}
_path = matching(r"[\w./-]*", "must be a plain path")


@dataclass(frozen=True)
class Options:
    batch_url: str = key(matching(r"https?://[\w.:/-]+", "must be the Batch account's URL"), "")
    """By default `$AZURE_BATCH_ENDPOINT`."""
    container: str = key(matching(r"[a-z0-9-]{3,63}", "must be a storage container's name"), "")
    """Of the storage account; by default `$AZURE_STORAGE_CONTAINER`."""
    image: str = key(text, "")
    """A public one. A `docker://` image under `environment.container`, or a side's, outranks it."""
    region: str = key(text, "")
    """Only checked, since a Batch account has one region."""
    vm_size: str = key(matching(r"\w+", "must be a size such as Standard_D4s_v3"), "")
    """By default the smallest that holds the largest run, of the Dsv3 sizes or those of `gpu_model`."""
    gpu_model: str = key(choice("t4", "a100"), "t4")
    """`t4` or `a100`."""
    num_vcpu: int = key(positive, 1)
    """The fewest vCPUs."""
    max_nodes: int = key(positive, 10)
    """A node runs one job at a time."""
    spot: bool = key(boolean, False)
    """Whether the nodes are spot ones."""
    mounts: dict[str, str] = key(named(_path, matching(r"/[\w./-]+", "must be a plain absolute path")), {})
    """`{/data: datasets/atari}` shows that prefix of the storage container at `/data`."""
    task_timeout: float = key(duration, 3 * 86400)
    """The limit on one job."""
    lifetime: float = key(duration, 14 * 86400)
    """The limit on the whole batch."""
    node_image: str = key(
        matching(r"[\w.-]+/[\w.-]+/[\w.-]+", "must be publisher/offer/sku"), "microsoft-dsvm/ubuntu-hpc/2204"
    )
    """The nodes' own system."""
    node_agent: str = key(text, "batch.node.ubuntu 22.04")
    """Batch's agent for that system."""


def read(batch: Batch) -> Options:
    return build(Options, batch.settings.typed.get("azure") or {}, "azure")


def vm_size(batch: Batch, given: Options) -> str:
    """The smallest size that holds the batch's largest run. A node runs one job at a time."""
    asked = {run.command.resources for run in batch.runs}
    cpus = max(given.num_vcpu, *(one.cpus for one in asked))
    memory, gpus = max(one.memory_gb for one in asked), max(one.gpus for one in asked)
    disk = max(one.disk_gb for one in asked)
    need = f"{cpus} vCPUs, {memory:g} GB of memory, {disk:g} GB of disk and {gpus} GPUs"
    known = itertools.chain(*SIZES.values())
    fits = {name: all(map(operator.ge, has, (cpus, memory, disk, gpus))) for name, *has in known}
    if given.vm_size:
        if not fits.get(given.vm_size, True):
            raise HtsweepError(f"azure.vm_size is too small for {need}", "leave it out")
        return given.vm_size
    for name, *_ in SIZES[given.gpu_model if gpus else "none"]:
        if fits[name]:
            return name
    raise HtsweepError(f"no size that htsweep knows has {need}", "set azure.vm_size")


def from_doodad(options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any]:
    """sweep_function's azure_region, azure_mode_kwargs and remote mounts, as settings."""
    section: dict[str, Any] = {}
    for name, value in options.items():
        setting = _DOODAD_NAMES.get(name, name)
        if setting not in Options.__dataclass_fields__:
            if (name, value) != ("terminate_on_end", True):
                log.warning(f"azure_mode_kwargs: {name} cannot be honoured on Azure Batch, and is ignored")
        elif value is not None:
            section[setting] = str(value).replace("nvidia-tesla-", "")
    for point, folder in mounts.items():
        if not f"{folder}/".startswith(DOODAD_MOUNT + "/"):
            hint = f"a node has only the storage container, as {DOODAD_MOUNT}; or use non_code_dirs_to_mount"
            raise HtsweepError(f"the remote mount {folder} does not exist on Azure", hint)
        section.setdefault("mounts", {})[point] = folder.removeprefix(DOODAD_MOUNT).strip("/")
    return section
