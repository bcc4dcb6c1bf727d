"""The `azure` section of the settings, and the choice of a VM size."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from htsweep.config.schema import boolean, choice, dict_of, duration, key, positive, read_dataclass, text
from htsweep.config.settings import matching
from htsweep.model.errors import HtsweepError
from htsweep.store.batch import Batch
from htsweep.util.console import log

_T4 = ((4, 28, 176, 1), (8, 56, 352, 1), (16, 110, 352, 1), (64, 440, 2816, 4))
# By GPU model, smallest first: (name, vCPUs, memory in GB, temporary disk in GB, GPUs)
VM_SIZES = {
    "none": [(f"Standard_D{n}s_v3", n, 4 * n, 8 * n, 0) for n in (2, 4, 8, 16, 32, 48, 64)],
    "t4": [(f"Standard_NC{size[0]}as_T4_v3", *size) for size in _T4],
    "a100": [(f"Standard_NC{24 * n}ads_A100_v4", 24 * n, 220 * n, 64 * n, n) for n in (1, 2, 4)],
}
DOODAD_MOUNT = "/doodad_tmp"  # where doodad mounts the storage container
_DOODAD_NAMES = {"instance_type": "vm_size", "preemptible": "spot"}
_path = matching(r"[\w./-]*", "must be a plain path")


@dataclass(frozen=True)
class AzureOptions:
    batch_url: str = key(matching(r"https?://[\w.:/-]+", "must be the Batch account's URL"), "")
    """By default `$AZURE_BATCH_ENDPOINT`."""
    container: str = key(matching(r"[a-z0-9-]{3,63}", "must be a storage container's name"), "")
    """The container in the storage account; by default `$AZURE_STORAGE_CONTAINER`."""
    image: str = key(text, "")
    """A public container image. A `docker://` image in `environment.container`, also a group's, is used instead."""
    region: str = key(text, "")
    """Only checked against the Batch account's region, since an account has one region."""
    vm_size: str = key(matching(r"\w+", "must be a size such as Standard_D4s_v3"), "")
    """By default the smallest size that fits every run, from the Dsv3 series or the series of `gpu_model`."""
    gpu_model: str = key(choice("t4", "a100"), "t4")
    """`t4` or `a100`."""
    num_vcpu: int = key(positive, 1)
    """The minimum number of vCPUs on a node."""
    max_nodes: int = key(positive, 10)
    """The maximum number of nodes. A node runs one job at a time."""
    spot: bool = key(boolean, False)
    """Whether to use spot nodes."""
    mounts: dict[str, str] = key(dict_of(_path, matching(r"/[\w./-]+", "must be a plain absolute path")), {})
    """`{/data: datasets/atari}` mounts that prefix of the storage container at `/data`."""
    task_timeout: float = key(duration, 3 * 86400)
    """The time limit of one job."""
    lifetime: float = key(duration, 14 * 86400)
    """The time limit of the whole batch."""
    node_image: str = key(
        matching(r"[\w.-]+/[\w.-]+/[\w.-]+", "must be publisher/offer/sku"), "microsoft-dsvm/ubuntu-hpc/2404"
    )
    """The operating system image of the nodes."""
    node_agent: str = key(text, "")
    """The Batch node agent that matches `node_image`. For Ubuntu it is chosen automatically, such as
    `batch.node.ubuntu 24.04`."""


def read_options(batch: Batch) -> AzureOptions:
    return read_dataclass(AzureOptions, batch.settings.raw.get("azure") or {}, "azure")


def choose_node_agent(config: AzureOptions) -> str:
    """Return `azure.node_agent`, or else the agent for the Ubuntu release in the name of `azure.node_image`."""
    if config.node_agent:
        return config.node_agent
    if release := re.search(r"ubuntu.*(?<!\d)(\d\d)_?04(?!\d)", config.node_image, re.I):
        return f"batch.node.ubuntu {release[1]}.04"
    hint = "set azure.node_agent; `az batch pool supported-images list` shows it as nodeAgentSkuId"
    raise HtsweepError(f"htsweep does not know the node agent for azure.node_image, {config.node_image}", hint)


def choose_vm_size(batch: Batch, config: AzureOptions) -> str:
    """Return `azure.vm_size`, or else the smallest VM size that fits every run. A node runs one job at a time."""
    requests = {run.command.resources for run in batch.runs}
    cpus = max(config.num_vcpu, *(request.cpus for request in requests))
    memory = max(request.memory_gb for request in requests)
    disk = max(request.disk_gb for request in requests)
    gpus = max(request.gpus for request in requests)
    need = f"{cpus} vCPUs, {memory:g} GB of memory, {disk:g} GB of disk and {gpus} GPUs"
    fits = {
        name: all(available >= needed for available, needed in zip(capacity, (cpus, memory, disk, gpus)))
        for name, *capacity in itertools.chain(*VM_SIZES.values())
    }
    if config.vm_size:
        if not fits.get(config.vm_size, True):
            raise HtsweepError(f"azure.vm_size is too small for {need}", "leave it out")
        return config.vm_size
    for name, *_ in VM_SIZES[config.gpu_model if gpus else "none"]:
        if fits[name]:
            return name
    raise HtsweepError(f"no VM size that htsweep knows has {need}", "set azure.vm_size")


def from_doodad(options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any]:
    """Convert the azure_region, azure_mode_kwargs and remote mounts of `sweep_function` to `azure` settings."""
    section: dict[str, Any] = {}
    for name, value in options.items():
        setting = _DOODAD_NAMES.get(name, name)
        if setting not in AzureOptions.__dataclass_fields__:
            if (name, value) != ("terminate_on_end", True):
                log.warning(f"azure_mode_kwargs: {name} cannot be honoured on Azure Batch, and is ignored")
        elif value is not None:
            section[setting] = str(value).replace("nvidia-tesla-", "")
    for mount_point, folder in mounts.items():
        if not f"{folder}/".startswith(DOODAD_MOUNT + "/"):
            hint = f"a node has only the storage container, as {DOODAD_MOUNT}; or use non_code_dirs_to_mount"
            raise HtsweepError(f"the remote mount {folder} does not exist on Azure", hint)
        section.setdefault("mounts", {})[mount_point] = folder.removeprefix(DOODAD_MOUNT).strip("/")
    return section
