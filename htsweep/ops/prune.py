"""Freeing the disk space that a sweep uses."""

from __future__ import annotations

from collections.abc import Iterable

from htsweep.datasets.select_runs import select_matching
from htsweep.engine.files.prune import PrunePlan, execute_plan, make_plan
from htsweep.engine.poll import catch_up
from htsweep.engine.read_status import load_analysis_settings
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state import dependent_sweeps
from htsweep.engine.state.status import submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, as_string_list
from htsweep.remote.api_proxy import local_only
from htsweep.store.merge_ledger import MergeLedger
from htsweep.util.console import log


@local_only
def prune(
    sweep: str,
    *,
    files: Iterable[str] = (),
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    yes: bool = False,
    project: ProjectLike = None,
) -> PrunePlan:
    """List or delete a sweep's earlier attempts, the tarballs of its collected runs, and chosen files.

    Runs that are queued or running, or whose files such a run needs, are skipped.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        files: Patterns of further files to delete, such as "*.zip". Files that hold metrics are kept.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
        yes: Delete the files. Without it, nothing is deleted.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        What was or would be deleted: the lists `attempts`, `copies` (tarballs) and `files`, and their `size` in bytes.

    Raises:
        HtsweepError: The sweep or the selection is not valid, the folder is shared with another project, or the project
            has a host.
    """
    store = resolve(project, sweep).require_submitted()
    store.refuse_if_shared()
    with MergeLedger.locked(store) as ledger:
        selected = select_matching(submitted_status(catch_up(Tracker([store]), query_queue=False)[0]), runs, where)
        needed = dependent_sweeps.find_needed_runs(store)
        prunable = [item for item in selected if item.state not in ACTIVE_STATES and item.run.number not in needed]
        if len(prunable) < len(selected):
            log.info(f"skipped {plural(len(selected) - len(prunable), 'run')}: active, or needed by an active run")
        patterns = [pattern.strip() for text in as_string_list(files) for pattern in text.split(",") if pattern.strip()]
        deletions = make_plan(ledger, prunable, patterns, load_analysis_settings(store).metric)
        if yes:
            execute_plan(ledger, deletions)
    return deletions
