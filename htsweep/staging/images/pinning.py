"""From a tag, which can move, to the image that it names now."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.names import DOCKER, UNPUSHED
from htsweep.progress import log
from htsweep.staging.images import builders, registry
from htsweep.staging.images.registry import Name
from htsweep.store import records


@dataclass
class Image:
    """One that `env image` built."""

    name: str
    commit: str
    id: str
    digest: str = ""  # once it is pushed
    sif: str = ""


def _path(project: Project, name: str) -> Path:
    return project.staging / "images" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"


def remember(project: Project, image: Image) -> None:
    records.write(_path(project, image.name), image)


def pinned(project: Project, url: str, runs_here: bool = False) -> str:
    if not url.startswith(DOCKER) or "@" in url:
        return url
    name = Name.parse(url)
    own = records.read_if_whole(_path(project, str(name)), Image)
    unpushed = own and not own.digest
    if unpushed and runs_here and (found := builders.local_id(name)):
        return UNPUSHED + found
    try:
        digest, doubt = registry.digest(name), ""
    except registry.Unknown as reason:
        digest, doubt = own.digest if own else None, str(reason)
    if digest:
        if own and own.digest != digest:
            log.warning(f"{name} in its registry is not what `env image` last pushed there; jobs get the registry's")
        return f"{DOCKER}{name.repository}@{digest}"
    if runs_here and (found := builders.local_id(name)):
        return UNPUSHED + found
    if unpushed:
        raise HtsweepError(f"{name} was built here and never pushed", "run `htsweep env image` with --push or --sif")
    if not doubt:
        raise HtsweepError(f"its registry has no image {name}", "check the name, or push it")
    log.warning(
        f"the registry gave no digest for {name} ({doubt}), so jobs get whatever the tag names when each starts; "
        f"to rule that out, write {name.repository}@sha256:..."
    )
    return url
