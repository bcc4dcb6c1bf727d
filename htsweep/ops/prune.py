"""Freeing the disk space that a sweep uses."""

from __future__ import annotations

from collections.abc import Iterable

from htsweep.engine import datasets, dependents, pruning
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import only_here
from htsweep.engine.pruning import Pruning
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Tracker
from htsweep.progress import log
from htsweep.store.merged import Ledger
from htsweep.units import plural
from htsweep.values import LIVE, texts


@only_here
def prune(
    sweep: str,
    *,
    files: Iterable[str] = (),
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    yes: bool = False,
    project: Where = None,
) -> Pruning:
    """List or delete a sweep's earlier attempts, the tarballs of its collected runs, and chosen files.

    Runs that are queued or running, or whose files such a run needs, are skipped.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        files: Patterns of further files to delete, such as "*.zip". Files that hold metrics are kept.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: KEY=VALUE filters on the runs' parameters.
        yes: Delete the files. Without it, nothing is deleted.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        What was or would be deleted: the lists `attempts`, `copies` (tarballs) and `files`, and their `size` in bytes.

    Raises:
        HtsweepError: The sweep or the selection is not valid, the folder is shared with another project, or the project
            has a host.
    """
    store = resolve(project, sweep).submitted()
    store.refuse_if_shared()
    with Ledger.changing(store) as ledger:
        selected = submitted(catch_up(Tracker([store]), ask=False)[0]).select(runs, where)
        needed = dependents.needed(store)
        prunable = [
            run_status
            for run_status in selected
            if run_status.state not in LIVE and run_status.run.number not in needed
        ]
        if len(prunable) < len(selected):
            log.info(f"skipped {plural(len(selected) - len(prunable), 'run')}: active, or needed by an active run")
        patterns = [pattern.strip() for text in texts(files) for pattern in text.split(",") if pattern.strip()]
        deletions = pruning.plan(ledger, prunable, patterns, datasets.metric_of(store))
        if yes:
            pruning.carry_out(ledger, deletions)
    return deletions
