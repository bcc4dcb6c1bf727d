"""Pinning an image's tag, which can move, to the digest that it has now."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.model.constants import DOCKER_PREFIX, UNPUSHED_PREFIX
from htsweep.model.errors import HtsweepError
from htsweep.staging.images import builders, registry
from htsweep.staging.images.registry import ImageName
from htsweep.store import records
from htsweep.util.console import log


@dataclass
class ImageRecord:
    """The record of an image that `env image` built."""

    name: str
    commit: str
    id: str
    digest: str = ""  # set once the image is pushed
    sif: str = ""


def _record_path(project: Project, name: str) -> Path:
    return project.staging / "images" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"


def save_image_record(project: Project, image: ImageRecord) -> None:
    records.write(_record_path(project, image.name), image)


def pin_image(project: Project, url: str, runs_here: bool = False) -> str:
    """Return a reference that will always name the image that `url` names now.

    If the jobs run on this machine, that can be the id of an unpushed image. If the registry cannot be asked and no
    digest is on record, warn and return `url` unchanged.
    """
    if not url.startswith(DOCKER_PREFIX) or "@" in url:
        return url
    name = ImageName.parse(url)
    record = records.read_if_valid(_record_path(project, str(name)), ImageRecord)
    unpushed = record and not record.digest
    if unpushed and runs_here and (image_id := builders.local_image_id(name)):
        return UNPUSHED_PREFIX + image_id
    try:
        digest, lookup_error = registry.fetch_digest(name), ""
    except registry.DigestUnavailable as error:
        digest, lookup_error = record.digest if record else None, str(error)
    if digest:
        if record and record.digest != digest:
            log.warning(f"{name} in its registry is not what `env image` last pushed there; jobs get the registry's")
        return f"{DOCKER_PREFIX}{name.repository}@{digest}"
    if runs_here and (image_id := builders.local_image_id(name)):
        return UNPUSHED_PREFIX + image_id
    if unpushed:
        raise HtsweepError(f"{name} was built here and never pushed", "run `htsweep env image` with --push or --sif")
    if not lookup_error:
        raise HtsweepError(f"the registry has no image {name}", "check the name, or push it")
    log.warning(
        f"the registry gave no digest for {name} ({lookup_error}), so jobs get whatever the tag names when it is "
        f"pulled; to rule that out, write {name.repository}@sha256:..."
    )
    return url
