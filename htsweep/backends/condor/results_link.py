"""The symlink through which a batch's jobs reach the sweep's folder, but never a later folder of the same name.

HTCondor returns outputs by path and creates any missing folders. So a job's initial directory is a symlink that
passes through its batch's records, and dangles once they are deleted. The symlink is kept outside the sweep's
folder, where scp would follow it in a loop.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from htsweep.model.errors import CheckResult
from htsweep.model.units import plural
from htsweep.store.batch import Batch

LINKS_FOLDER = "../.live"  # relative to the sweep's folder


def link_path(batch: Batch) -> str:
    return f"{LINKS_FOLDER}/{batch.token}"


def create_link(batch: Batch) -> None:
    link = batch.results / link_path(batch)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(Path("..", Path(batch.origin).name, batch.results_path_for_jobs.relative_to(batch.results)))


def remove_link(batch: Batch) -> None:
    with suppress(OSError):
        os.unlink(batch.results / link_path(batch))


def _is_valid_link(initial_dir: str) -> bool:
    link = os.path.normpath(initial_dir)
    return os.path.islink(link) and os.path.exists(link)


def _replace_dangling_link(initial_dir: Path, output: str) -> None:
    """Replace a dangling symlink by a folder for the job's outputs, or HTCondor 23.9 may leave a slot stuck."""
    with suppress(OSError):
        link = Path(os.path.normpath(initial_dir))
        if link.is_symlink() and not link.exists():
            link.unlink()
            link.mkdir()
        # LimitDirectoryAccess keeps HTCondor from creating this folder.
        (link / output).parent.mkdir(parents=True, exist_ok=True)


def handle_orphaned_jobs(batch: Batch, jobs: Sequence[tuple[str, str, str]]) -> Iterator[CheckResult]:
    """Report queued jobs of a deleted sweep in the same folder, and give them a harmless place for their outputs.

    `jobs` holds the ClusterId, stdout file and initial directory of each queued job with this sweep's name.
    """
    in_folder = [(cluster, iwd) for cluster, _, iwd in jobs if re.match(rf"{re.escape(batch.origin)}(/|$)", iwd)]
    direct = [cluster for cluster, iwd in in_folder if iwd == batch.origin]  # format 1 used no symlink
    initial_dirs = {iwd for _, iwd in in_folder}
    dangling = {iwd for iwd in initial_dirs if LINKS_FOLDER in iwd and not _is_valid_link(iwd)}
    cut_off = [cluster for cluster, iwd in in_folder if iwd in dangling]
    outputs = {iwd: output for _, output, iwd in jobs if iwd in dangling}
    for iwd, output in outputs.items():
        _replace_dangling_link(Path(iwd), output)
    if clusters := direct + cut_off:
        text = f"the queue still has {plural(len(clusters), 'job')} from before {batch.sweep}'s records were deleted"
        fix = "remove them with: condor_rm " + " ".join(dict.fromkeys(clusters))
        if direct:
            yield CheckResult("error", f"{text}, and they would overwrite its results", fix)
        else:
            text += "; they occupy your slots, and their outputs in results/.live/ are ignored"
            yield CheckResult("warning", text, fix)
