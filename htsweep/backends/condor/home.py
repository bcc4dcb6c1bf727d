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
    return os.path.islink(start) and os.path.exists(start)


def strays(batch: Batch, jobs: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """`jobs` are the cluster and the starting folder of each job in the queue that has this sweep's name."""
    ours = [(cluster, start) for cluster, start in jobs if re.match(rf"{re.escape(batch.origin)}(/|$)", start)]
    direct = [cluster for cluster, start in ours if start == batch.origin]  # as format 1 sent them
    cut_off = [cluster for cluster, start in ours if LINKS in start and not _leads_home(start)]
    if clusters := direct + cut_off:
        text = f"the queue still has {plural(len(clusters), 'job')} from before {batch.sweep}'s records were deleted"
        fix = "end them with: condor_rm " + " ".join(dict.fromkeys(clusters))
        if direct:
            yield Finding("error", f"{text}, and they would overwrite its results", fix)
        else:
            yield Finding("warning", f"{text}, and their results will not be accepted", fix)
