"""Deriving the state of every submitted run from the manifests, the scheduler's reports and the runs' outcomes.

The scheduler knows a packed job only as a whole, so the job's own reports tell the state of each run in it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep import backends
from htsweep.backends.base import Backend, BatchState
from htsweep.engine.state.outdated_runs import InputChecker, StagedIndexes
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, JobState, Key, Run
from htsweep.run_status import RunStatus, derive_state, with_base_values
from htsweep.store import lease, progress_reports, records
from htsweep.store.batch import Batch, current_batch_by_run, last_search
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.store.tarballs import FROM_EARLIER_START, MISSING, TarballCheckCache
from htsweep.util.files import exists, temporary_path
from htsweep.worker.spec import Outcome

NOT_RETURNED_YET = "it has ended, but its files are not copied back yet"
SAVE_EVERY = 60  # seconds, so that a waiting command does not write its caches at every poll

BatchStates = dict[Batch, BatchState]


class PackedJob(NamedTuple):
    """How far a packed job has come through its runs."""

    job: JobState
    returned: list[int]  # the exit statuses of the first runs, whose files have been returned
    current: int  # the position of the current run

    def state_at(self, position: int) -> JobState:
        """Return the job state for one run. A run whose files were returned looks as if its own job had ended."""
        return JobState("done", exit_code=self.returned[position]) if position < len(self.returned) else self.job

    def adjust(self, run_status: RunStatus, position: int) -> RunStatus:
        """Correct a run's status for its position: before, at or after the job's current run."""
        if self.job.state not in ACTIVE_STATES:
            return run_status
        is_arriving = run_status.failure == "bad_output" or (run_status.state == "failed" and not run_status.outcome)
        if is_arriving or len(self.returned) <= position < self.current:
            detail = self.job.detail if self.job.state == "held" else NOT_RETURNED_YET
            return run_status._replace(state=self.job.state, failure=None, detail=detail, seen=self.job)
        if run_status.state == "running" and position > self.current:
            return run_status._replace(state="queued")
        return run_status


def _read_packed_job(batch: Batch, job: int, job_state: JobState) -> PackedJob | None:
    """Return a packed job's progress, or None if the job's own state applies to all its runs."""
    if not job_state.starts or (job_state.state == "done" and job_state.starts == 1):
        return None
    if (returned := progress_reports.read_ended_runs(batch, job)) is None:
        return None
    report = progress_reports.read_current(batch, job, job_state.since) if job_state.state == "running" else None
    reporting = [index for index, run in enumerate(batch.jobs[job]) if report and run.number == report.summary["run"]]
    return PackedJob(job_state, returned, max([len(returned), *reporting]))


@dataclass
class SweepState:
    """The state of a sweep's submitted runs at one moment."""

    store: Store
    runs: dict[Key, RunStatus] = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list)
    last_batch_number: int = 0  # the highest batch number seen, void batches included
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False  # a batch may never have reached the scheduler, which could not be asked
    stalled: list[Batch] = field(default_factory=list)  # batches whose waiting runs could not be submitted
    search: Batch | None = None  # the latest batch that stands for a search
    searching: bool = False  # whether that search is active
    removed: dict[Key, int] = field(default_factory=dict)  # the numbers of deleted runs, which no other run may take
    may_write: bool = True  # whether caches may be written

    @property
    def has_active_jobs(self) -> bool:
        """Whether this copy of the project has an active job or search."""
        batches = [item.batch for item in self.runs.values() if item.state in ACTIVE_STATES]
        return any(batch and not batch.copy_of for batch in [*batches, self.search if self.searching else None])


@dataclass
class BatchCache:
    """The cached final outcomes of a batch and, once all its jobs have ended, the jobs' final states."""

    outcomes: dict[int, Outcome]
    others: Optional[JobState] = None
    jobs: dict[int, JobState] = field(default_factory=dict)


class Tracker:
    """Polls the state of sweeps, reading only what is new since the last poll. It never submits anything.

    With `write`, it also fills caches, marks batches that never reached the scheduler as void, and links results from
    the site's staging area into the sweep's folder.
    """

    def __init__(self, stores: Iterable[Store], may_write: bool = True) -> None:
        self.stores, self.may_write = list(stores), may_write
        self._saved_at = -math.inf
        self._cached_counts: dict[Batch, int] = {}  # the number of outcomes in each batch's cache file
        self._tarball_checks: dict[Store, TarballCheckCache] = {}
        self._backends: dict[str, Backend] = {}
        self._batches: dict[Store, tuple[list[Batch], int]] = {}  # at the last poll, with the highest number
        self._finished: BatchStates = {}
        self._outcomes: dict[Batch, dict[int, Outcome]] = {}
        self._logs_saved: set[tuple[Batch, int]] = set()  # failed or cancelled runs whose last report was checked
        self._input_trackers: dict[str, Tracker] = {}
        self.disk_checked_at: dict[Store, float] = {}  # when each sweep's disk space was last checked
        self.staged_indexes: StagedIndexes = {}

    def controls(self, batch: Batch) -> bool:
        """Return whether a batch belongs to this copy of the project, and is in this machine's queue."""
        return not batch.copy_of and self.backend(batch.backend).is_in_this_queue(batch)

    def is_unfinished(self, batch: Batch) -> bool:
        """Return whether the batch's backend reported it as active at the last poll."""
        return batch not in self._finished

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = backends.create(name)
        return self._backends[name]

    def input_tracker(self, sweep: str) -> Tracker:
        """Return the tracker of a sweep that the tracked sweeps take inputs from."""
        if sweep not in self._input_trackers:
            self._input_trackers[sweep] = Tracker([Store.for_sweep(self.stores[0].project, sweep)], self.may_write)
        return self._input_trackers[sweep]

    def poll_interval(self, states: Sequence[SweepState]) -> float:
        """Return the seconds until the next poll. A scheduler that has just refused runs is given more time."""
        active = {item.batch for state in states for item in state.runs.values() if item.state in ACTIVE_STATES}
        active |= {state.search for state in states if state.searching}
        intervals = [self.backend(batch.backend).poll_interval(batch) for batch in active if batch]
        intervals += [batch.settings.follow_interval for state in states for batch in state.stalled]
        return max(intervals, default=0)

    def poll(self, query_queue: bool) -> list[SweepState]:
        """Return each sweep's state without downloading anything. A job with results in a bucket shows as running."""
        return self.derive_states(self.poll_batches(self.load_unfinished(), query_queue))

    def load_unfinished(self) -> list[Batch]:
        """Read the manifests, and return the batches that may still have an active job."""
        self._batches = {store: (store.batches(), store.last_batch_number) for store in self.stores}
        for store in self.stores:
            store.require_present()
        all_batches = [(store, batch) for store, (batches, _) in self._batches.items() for batch in batches]
        return [batch for store, batch in all_batches if not self._load_cache(store, batch)]

    def poll_batches(self, batches: list[Batch], query_queue: bool) -> BatchStates:
        # Read the leases before asking the scheduler, or a slow `submit` could look like a killed one.
        submitting = [batch for batch in batches if lease.is_held(batch.folder)]
        batch_states: BatchStates = {}
        for name in dict.fromkeys(batch.backend for batch in batches):
            group = [batch for batch in batches if batch.backend == name]
            batch_states.update(zip(group, self.backend(name).poll(group, query_queue)))
        for batch in submitting:
            batch_states[batch].needs_submit = False  # the command that holds the lease submits the rest
            if batch_states[batch].other_jobs.state not in ACTIVE_STATES and not batch_states[batch].jobs:
                batch_states[batch].other_jobs = JobState("queued")
        return batch_states

    def derive_states(self, batch_states: BatchStates) -> list[SweepState]:
        """Return each sweep's state, given the states of the batches that `load_unfinished` last returned."""
        sweep_states = [self._build_sweep_state(store, self._finished | batch_states) for store in self.stores]
        is_last = batch_states.keys() <= self._finished.keys()
        if self.may_write and (is_last or time.monotonic() - self._saved_at > SAVE_EVERY):
            self._save_caches(sweep_states)
        return sweep_states

    def _save_caches(self, states: list[SweepState]) -> None:
        self._saved_at = time.monotonic()
        for state in states:
            self._tarball_checks[state.store].save()
            for batch in [batch for batch in state.batches if batch not in self._finished]:
                # A failure may be from an earlier start, if the last outcome is slow to appear on a shared disk.
                final = {run: outcome for run, outcome in self._outcomes[batch].items() if not outcome["failure"]}
                if len(final) > self._cached_counts[batch]:
                    records.write_cache(state.store.cache_path(batch.token), BatchCache(final))
                    self._cached_counts[batch] = len(final)

    def _load_cache(self, store: Store, batch: Batch) -> bool:
        """Load a batch's cache once, and return whether all its jobs are known to have ended."""
        if batch not in self._outcomes:
            cache = records.read_cache(store.cache_path(batch.token), BatchCache) or BatchCache({})
            self._outcomes[batch], self._cached_counts[batch] = cache.outcomes, len(cache.outcomes)
            if cache.others:
                self._finished[batch] = BatchState(cache.others, cache.jobs)
        return batch in self._finished

    def _cache_if_finished(self, store: Store, batch: Batch, batch_state: BatchState) -> None:
        if batch not in self._finished and not batch_state.notes and not batch_state.is_active(batch):
            self._finished[batch] = BatchState(batch_state.other_jobs, batch_state.jobs)
            if self.may_write:
                cache = BatchCache(self._outcomes[batch], batch_state.other_jobs, batch_state.jobs)
                records.write_cache(store.cache_path(batch.token), cache)

    def _save_log_tails(self, batch: Batch, runs: list[RunStatus]) -> None:
        """Save the log ends from the last progress report of each failed or cancelled run."""
        for status in runs:
            number = status.run.number
            if status.state in ("failed", "cancelled") and (batch, number) not in self._logs_saved:
                self._logs_saved.add((batch, number))
                report = status.seen.starts and progress_reports.read_last(batch, status.job, number, status.outcome)
                if report:
                    progress_reports.save_log_tails(batch, report)

    def _build_sweep_state(self, store: Store, batch_states: BatchStates) -> SweepState:
        batches, last = self._batches[store]
        state = SweepState(store, last_batch_number=last, may_write=self.may_write)
        for batch in batches:
            if batch_states[batch].other_jobs.state != "new":
                state.batches.append(batch)
            elif self.may_write and not batch.copy_of:
                with suppress(OSError):
                    store.mark_void(batch)
        if store not in self._tarball_checks:
            self._tarball_checks[store] = TarballCheckCache(store)
        state.search = last_search(state.batches)
        if state.search and not state.search.read_search_end():
            state.searching = batch_states[state.search].is_active(state.search)
        builder = _RunStatusBuilder(self, state, self._tarball_checks[store])
        for batch in state.batches:
            batch_state = batch_states[batch]
            state.notes += [note for note in batch_state.notes if note not in state.notes]
            state.unconfirmed |= batch_state.unconfirmed
            runs = list(builder.build_batch(batch, batch_state, self._outcomes[batch]))
            state.runs.update((item.run.key, item) for item in runs)
            store.require_present()
            if self.may_write and batch not in self._finished and not self.backend(batch.backend).shares_filesystem:
                self._save_log_tails(batch, runs)
            self._cache_if_finished(store, batch, batch_state)
        if any(batch.settings.config for batch in state.batches):
            state.runs = dict(zip(state.runs, with_base_values(list(state.runs.values()))))
        if self.may_write:
            builder.inputs.save_hashes()
        if builder.read_errors:
            first, count = builder.read_errors[0], plural(len(builder.read_errors), "run")
            problem = f"{first.filename} could not be read: {first.strerror}"
            state.notes.append(f"{problem}; {count} counted as done without checking the tarball")
        return state


class _RunStatusBuilder:
    """Derives the status of each run, in one pass over a sweep's batches in order."""

    def __init__(self, tracker: Tracker, state: SweepState, tarball_checks: TarballCheckCache) -> None:
        self.tracker, self.store, self.tarball_checks = tracker, state.store, tarball_checks
        self.current = current_batch_by_run(state.batches)
        self.ledger, self.removed = MergeLedger(state.store), state.removed
        self.attempts: dict[int, int] = {}
        self.read_errors: list[OSError] = []  # one for each run whose files could not be read
        self.inputs = InputChecker(lambda sweep: tracker.input_tracker(sweep).stores[0], tracker.staged_indexes)
        self.blocked = {batch: batch.blocked_runs() for batch in state.batches if batch.waits}

    def build_batch(self, batch: Batch, batch_state: BatchState, outcomes: dict[int, Outcome]) -> Iterator[RunStatus]:
        """Yield the status of each run whose latest attempt is in this batch. `outcomes` caches what is read."""
        cancelled, removed = batch.cancelled_runs(), batch.removed_runs()
        for job, runs in enumerate(batch.jobs):
            job_state = batch_state.job_state(job)
            packed_job = _read_packed_job(batch, job, job_state) if len(runs) > 1 else None
            for position, run in enumerate(runs):
                number, outcome = run.number, None
                run_state = packed_job.state_at(position) if packed_job else job_state
                if run_state.state not in ACTIVE_STATES:
                    outcome = outcomes.get(number) or self.store.read_outcome(batch, number)
                # While the job is active, a later outcome may replace a failure.
                if outcome and not (job_state.state in ACTIVE_STATES and outcome["failure"]):
                    outcomes[number] = outcome
                earlier = self.attempts.get(number, 0)
                self.attempts[number] = earlier + max(run_state.starts, outcome["tries"] if outcome else 0)
                if self.current[number] is batch and number in removed:
                    self.removed[run.key] = number
                elif self.current[number] is batch:
                    run_status = self._build_run(batch, job, run, run_state, outcome, number in cancelled)
                    yield packed_job.adjust(run_status, position) if packed_job else run_status

    def _build_run(
        self, batch: Batch, job: int, run: Run, job_state: JobState, outcome: Outcome | None, cancelled: bool
    ) -> RunStatus:
        number = run.number
        try:
            problem = self._link_and_check_tarball(batch, number, outcome) if outcome and not outcome["failure"] else ""
            only_merged = bool(problem) and self.ledger.can_replace_tarball(number, batch.number)
        except FileNotFoundError:  # deleted just now, as by `prune`
            problem, only_merged = MISSING, MergeLedger(self.store).can_replace_tarball(number, batch.number)
        except OSError as error:
            self.read_errors.append(error)
            problem, only_merged = "", False
        if problem == MISSING and not only_merged and self.ledger.entry(number, batch.number):
            problem += ", as are its files in merged/"
        derived = derive_state(number, job_state, outcome, cancelled, "" if only_merged else problem)
        exit_code = outcome["exit_code"] if outcome and not job_state.failure else None
        status = RunStatus(run, *derived, exit_code, self.attempts[number], batch, job, job_state, outcome, only_merged)
        if status.state == "done" and (run.command.inputs or run.command.files):
            reason = self.inputs.why_outdated(run.command, batch)
            return status.as_outdated(reason) if reason else status
        if status.state == "cancelled" and batch.waits and number in self.blocked[batch]:
            return status.blocked_by(self.blocked[batch][number])
        return status

    def _link_and_check_tarball(self, batch: Batch, run: int, outcome: Outcome) -> str:
        """Return what is wrong with a run's tarball. One in the site's staging area is linked into place first."""
        staged, size = outcome.get("stored_at"), outcome["tarball_bytes"]
        problem = self.tarball_checks.find_problem(run, size, batch)
        if not (staged and problem in (MISSING, FROM_EARLIER_START) and exists(staged)):
            return problem
        if not self.tracker.may_write:
            return ""
        self.store.require_present()
        with temporary_path(path := Path(self.store.tarball(run))) as draft:
            draft.symlink_to(staged)
            draft.replace(path)
        return self.tarball_checks.find_problem(run, size, batch)
