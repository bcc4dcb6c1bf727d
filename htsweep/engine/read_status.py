"""Read a sweep's status and analysis settings for commands that only read. Nothing is submitted."""

from __future__ import annotations

from dataclasses import replace

from htsweep.config.settings import Settings
from htsweep.engine import poll_progress
from htsweep.engine.files import read_bundle
from htsweep.engine.poll import catch_up
from htsweep.engine.state import search_state
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit import load_sweep
from htsweep.engine.submit.sweep_status import compare_with_sources
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.util.console import log


def read_stored_status(store: Store, poll_running: bool = False) -> Status:
    """Return the status of the submitted runs, without querying the queue.

    With `poll_running`, running jobs that cannot report their progress are asked for it.
    """
    tracker = Tracker([store])
    (state,) = catch_up(tracker, query_queue=False)
    if poll_running:
        state = poll_progress.poll_silent_jobs(tracker, state)
        for note in state.notes:
            log.warning(note)
    return load_sweep.mark_stale(submitted_status(compare_with_sources(state)))


def load_analysis_settings(store: Store) -> Settings:
    """Return a sweep's settings for analysis. If they name no metric, the metric of its search is used."""
    settings = loader.load_analysis_settings(store.project, () if read_bundle.is_in_bundle(store) else store.batches())
    search = search_state.read_last_search(store)
    searched = search.rules.effective_metric(settings.metric) if search else settings.metric
    return replace(settings, metric=searched) if settings.metric.name in ("", searched.name) else settings
