"""The way by which a batch's jobs reach the sweep's folder, which must not lead to a later folder of that name.

HTCondor goes by paths, and makes any folder that an output's path lacks. So jobs start from a link that leads through
their batch's own records, and dangles once those are deleted. Inside the sweep's folder, it would be a loop for scp.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from htsweep.errors import Finding
from htsweep.store.batch import Batch
from htsweep.units import plural

LINKS = "../.live"  # from the sweep's folder


def path(batch: Batch) -> str:
    return f"{LINKS}/{batch.token}"


def make(batch: Batch) -> None:
    link = batch.results / path(batch)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(Path("..", Path(batch.origin).name, batch.home.relative_to(batch.results)))


def remove(batch: Batch) -> None:
    with suppress(OSError):
        os.unlink(batch.results / path(batch))


def _leads_home(start: str) -> bool:
    link = os.path.normpath(start)
    return os.path.islink(link) and os.path.exists(link)


def _cut_loose(start: Path, output: str) -> None:
    """Give jobs whose link dangles a folder to return their files to. HTCondor 23.9 can leave a slot stuck without."""
    with suppress(OSError):
        link = Path(os.path.normpath(start))
        if link.is_symlink() and not link.exists():
            link.unlink()
            link.mkdir()
        (link / output).parent.mkdir(parents=True, exist_ok=True)  # which LimitDirectoryAccess keeps it from making


def strays(batch: Batch, jobs: Iterable[tuple[str, str, str]]) -> Iterator[Finding]:
    """`jobs` are the cluster, stdout file and starting folder of each queued job that has this sweep's name."""
    jobs = list(jobs)
    ours = [(cluster, start) for cluster, _, start in jobs if re.match(rf"{re.escape(batch.origin)}(/|$)", start)]
    direct = [cluster for cluster, start in ours if start == batch.origin]  # as format 1 sent them
    homeless = {start for start in {start for _, start in ours} if LINKS in start and not _leads_home(start)}
    cut_off = [cluster for cluster, start in ours if start in homeless]
    for start, output in {start: output for _, output, start in jobs if start in homeless}.items():
        _cut_loose(Path(start), output)
    if clusters := direct + cut_off:
        text = f"the queue still has {plural(len(clusters), 'job')} from before {batch.sweep}'s records were deleted"
        fix = "end them with: condor_rm " + " ".join(dict.fromkeys(clusters))
        if direct:
            yield Finding("error", f"{text}, and they would overwrite its results", fix)
        else:
            yield Finding(
                "warning", f"{text}; they hold your slots, and what they return to results/.live/ never counts", fix
            )
