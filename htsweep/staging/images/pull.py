"""Pulling an image once, into a .sif that all jobs on a shared filesystem use.

The file only stands in for the URL, which remains what a batch records and what its version depends on.
"""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.model.constants import UNPUSHED_PREFIX
from htsweep.model.errors import SchedulerError
from htsweep.staging import file_hashes
from htsweep.store import records
from htsweep.store.batch import StagedFile
from htsweep.util.console import log
from htsweep.util.files import temporary_path


@dataclass
class PulledImage:
    """The record of the files that were pulled from one URL, the newest last. Only a tag can give several."""

    files: list[StagedFile]


def is_in_registry(url: str) -> bool:
    return "://" in url and not url.startswith(("file://", UNPUSHED_PREFIX))


def _record_path(project: Project, url: str) -> Path:
    return project.staging / "images" / f"pulled-{file_hashes.short_hash(url)}.json"


def pulled_files(project: Project, url: str) -> list[StagedFile]:
    return (records.read_if_valid(_record_path(project, url), PulledImage) or PulledImage([])).files


def find_pulled(project: Project, url: str) -> Path | None:
    """Return the file that was last pulled from this URL, if it is intact."""
    newest = pulled_files(project, url)[-1:]
    return next((project.root / file.path for file in newest if not file.find_problem(project)), None)


def pull_image(project: Project, url: str, apptainer: str) -> None:
    """Pull an image into the staging folder. A digest is pulled only once, but a tag each time, since it can move."""
    earlier = find_pulled(project, url)
    if earlier and "@sha256:" in url:
        return
    log.info(f"pulling {url} on this machine, once for all jobs")
    with temporary_path(project.staging / "image") as draft:
        # Apptainer's progress is shown as it arrives, since a pull takes minutes.
        if subprocess.call([apptainer, "pull", draft, url], stdin=subprocess.DEVNULL, stdout=2):
            if earlier:
                log.warning(f"{url} could not be pulled again, so jobs get the copy that was pulled before")
                return
            hint = "see its output above; or pull the image elsewhere, and name the .sif under `environment.container`"
            raise SchedulerError(f"{apptainer} could not pull {url}", hint)
        with draft.open("rb") as stream:
            file = StagedFile("image", f"staging/image-{file_hashes.hash_stream(stream)}.sif", draft.stat().st_size, 0)
        if file.find_problem(project):  # otherwise running jobs may have the file open
            draft.replace(project.root / file.path)
    others = [other for other in pulled_files(project, url) if other != file]
    records.write(_record_path(project, url), PulledImage([*others, file]))
