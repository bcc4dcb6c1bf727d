"""Unpacking the files of done runs into merged/."""

from __future__ import annotations

from dataclasses import replace

from htsweep.engine.files.collect import Collected, merge_results
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit.sweep_status import full_status
from htsweep.remote.api_proxy import runs_on_host
from htsweep.util.console import log


@runs_on_host
def collect(sweep: str, *, project: ProjectLike = None) -> Collected:
    """Unpack the files of done runs into results/NAME/merged/, skipping runs that are already there.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        A `Collected`, with the run counts `new` and `total`, and any `clashes`, `problems` and `omissions`.

    Raises:
        HtsweepError: The sweep is not found, or a record is damaged.
        OSError: A file cannot be read or written.
    """
    (state,) = catch_up(Tracker([resolve(project, sweep).store]), query_queue=False)
    status = full_status(state)
    if status.load_error:
        log.warning(f"the sweep's own `merge_as`, if it has one, is not used: {status.load_error}")
    return merge_results(replace(status, runs=[item for item in status.runs if item.batch]))
