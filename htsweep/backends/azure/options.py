"""The `azure` section of the settings, and the machine size that follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from htsweep.config.schema import boolean, build, choice, key, named, text
from htsweep.config.settings import duration, matching, positive
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch

# Name, vCPUs, GB of memory and GPUs, smallest first.
SIZES = {
    "none": [(f"Standard_D{n}s_v3", n, 4 * n, 0) for n in (2, 4, 8, 16, 32, 48, 64)],
    "t4": [
        (f"Standard_NC{n}as_T4_v3", n, gb, gpus) for n, gb, gpus in ((4, 28, 1), (8, 56, 1), (16, 110, 1), (64, 440, 4))
    ],
    "a100": [(f"Standard_NC{24 * n}ads_A100_v4", 24 * n, 220 * n, n) for n in (1, 2, 4)],
}
DOODAD_MOUNT = "/doodad_tmp"  # where doodad shows the storage container
_DOODAD_NAMES = {"instance_type": "vm_size", "preemptible": "spot"}
_path = matching(r"[\w./-]*", "must be a plain path")


@dataclass(frozen=True)
class Options:
    batch_url: str = key(matching(r"https?://[\w.:/-]+", "must be the Batch account's URL"), "")
    container: str = key(matching(r"[a-z0-9-]{3,63}", "must be a storage container's name"), "")
    image: str = key(text, "")
    region: str = key(text, "")
    vm_size: str = key(matching(r"\w+", "must be a size such as Standard_D4s_v3"), "")
    gpu_model: str = key(choice("t4", "a100"), "t4")
    num_vcpu: int = key(positive, 1)
    max_nodes: int = key(positive, 10)
    spot: bool = key(boolean, False)
    mounts: dict[str, str] = key(named(_path, matching(r"/[\w./-]+", "must be a plain absolute path")), {})
    task_timeout: float = key(duration, 3 * 86400)
    lifetime: float = key(duration, 14 * 86400)
    node_image: str = key(
        matching(r"[\w.-]+/[\w.-]+/[\w.-]+", "must be publisher/offer/sku"), "microsoft-dsvm/ubuntu-hpc/2204"
    )
    node_agent: str = key(text, "batch.node.ubuntu 22.04")


def read(batch: Batch) -> Options:
    return build(Options, batch.settings.typed.get("azure") or {}, "azure")


def vm_size(batch: Batch, given: Options) -> str:
    """The smallest size that holds the batch's largest run. A node runs one job at a time."""
    asked = {run.command.resources for run in batch.runs}
    need = (
        max(given.num_vcpu, *(one.cpus for one in asked)),
        max(one.memory_gb for one in asked),
        max(one.gpus for one in asked),
    )
    sizes = SIZES[given.gpu_model if need[2] else "none"]
    for name, *has in (size for family in SIZES.values() for size in family):
        if name == given.vm_size and not all(a >= b for a, b in zip(has, need)):
            raise HtsweepError(
                "azure.vm_size is too small for {} vCPUs, {:g} GB and {} GPUs".format(*need), "leave it out"
            )
    if size := given.vm_size or next((name for name, *has in sizes if all(a >= b for a, b in zip(has, need))), ""):
        return size
    raise HtsweepError(
        "no size that htsweep knows has {} vCPUs, {:g} GB and {} GPUs".format(*need), "set azure.vm_size"
    )


def from_doodad(options: Mapping[str, Any], mounts: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """sweep_function's azure_region, azure_mode_kwargs and remote mounts, as settings."""
    section: dict[str, Any] = {}
    for name, value in options.items():
        if (known := _DOODAD_NAMES.get(name, name)) in Options.__dataclass_fields__:
            section |= {known: str(value).replace("nvidia-tesla-", "")} if value is not None else {}
        elif (name, value) != ("terminate_on_end", True):
            log.warning(f"azure_mode_kwargs: {name} cannot be honoured on Azure Batch, and is ignored")
    for mount in mounts:
        if not f"{mount['local_dir']}/".startswith(DOODAD_MOUNT + "/"):
            hint = f"a node has only the storage container, as {DOODAD_MOUNT}; or use non_code_dirs_to_mount"
            raise HtsweepError(f"the remote mount {mount['local_dir']} does not exist on Azure", hint)
        inside = mount["local_dir"].removeprefix(DOODAD_MOUNT).strip("/")
        section.setdefault("mounts", {})[mount["mount_point"].rstrip("/")] = inside
    return section
