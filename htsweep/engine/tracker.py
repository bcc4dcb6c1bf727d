"""The state of every submitted run, derived from the manifests, the scheduler's view and the runs' outcomes."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from htsweep import backends
from htsweep.backends.base import Backend, View
from htsweep.engine import packed
from htsweep.files import drafting, exists
from htsweep.states import RunStatus, is_superseded, judge
from htsweep.store import digests, owner, records
from htsweep.store.batch import Batch, holders, last_search
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.tarballs import MANY, MISSING, OF_AN_EARLIER_START, Glance, Verdicts
from htsweep.units import plural
from htsweep.values import LIVE, Command, Input, Key, Observation, Run
from htsweep.worker.spec import Outcome

SAVE_EVERY = 60  # seconds, so that a command that waits does not write its caches at every look

Views = dict[Batch, View]
_Current = tuple[dict[int, Batch], dict[int, Command]]  # the current attempts of a sweep's runs, by run number


@dataclass
class Survey:
    store: Store
    runs: dict[Key, RunStatus] = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list)
    last: int = 0  # the highest number of a batch that it has seen, void ones included
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False
    stalled: list[Batch] = field(default_factory=list)  # their waiting runs were due, and could not be sent
    search: Batch | None = None  # the last of its batches that is one
    searching: bool = False  # whether that goes on
    removed: dict[Key, int] = field(default_factory=dict)  # the numbers of deleted runs, which no other run may take
    may_write: bool = True  # whether whoever asked for it may fill caches
    glanced: bool = False  # its tarballs were not all looked at, so nothing may be decided by it

    @property
    def has_own_jobs(self) -> bool:
        """Whether a search or a job is still going that belongs to this copy of the project."""
        batches = [item.batch for item in self.runs.values() if item.state in LIVE]
        return any(batch and not batch.copy_of for batch in [*batches, self.search if self.searching else None])


@dataclass
class BatchCache:
    """The outcomes that are final and, once all its jobs have ended, the scheduler's last word."""

    outcomes: dict[int, Outcome]
    others: Optional[Observation] = None
    jobs: dict[int, Observation] = field(default_factory=dict)


class Tracker:
    """Looks at sweeps, as often as wanted, reading only what is new. It sends nothing.

    With `write` it keeps the books: it fills caches, voids batches that never arrived, and links staged results.
    With `glance` it does not look closely at each tarball of a large sweep, unless a search is to go by them.
    """

    def __init__(self, stores: Iterable[Store], write: bool = True, glance: bool = False) -> None:
        self.stores, self.write, self.glance = list(stores), write, glance
        self._saved_at = -math.inf
        self._saved: dict[Batch, int] = {}  # how many outcomes each one's cache has
        self._verdicts: dict[Store, Verdicts] = {}
        self._backends: dict[str, Backend] = {}
        self._batches: dict[Store, tuple[list[Batch], int]] = {}  # and the highest number, at the last reading
        self._settled: Views = {}
        self._outcomes: dict[Batch, dict[int, Outcome]] = {}
        self._heard: set[tuple[Batch, int]] = set()  # unfinished runs whose last digest has been looked for
        self._others: dict[str, Tracker] = {}
        self.room_checked: dict[Store, float] = {}  # when `room.guard` last measured each

    def controls(self, batch: Batch) -> bool:
        """Return whether a batch belongs to this copy of the project, and is in this machine's queue."""
        return not batch.copy_of and self.backend(batch.backend).is_here(batch)

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = backends.create(name)
        return self._backends[name]

    def other(self, sweep: str) -> Tracker:
        """The tracker of a sweep that these take inputs from."""
        if sweep not in self._others:
            self._others[sweep] = Tracker([Store.of(self.stores[0].project, sweep)], self.write)
        return self._others[sweep]

    def pause(self, surveys: Sequence[Survey]) -> float:
        """Seconds until the next look. A scheduler that has just refused runs is given time."""
        live = {item.batch for survey in surveys for item in survey.runs.values() if item.state in LIVE}
        live |= {survey.search for survey in surveys if survey.searching}
        pauses = [self.backend(batch.backend).pause(batch) for batch in live if batch]
        pauses += [batch.settings.follow_interval for survey in surveys for batch in survey.stalled]
        return max(pauses, default=0)

    def look(self, ask: bool) -> list[Survey]:
        """Without fetching anything, so that a job whose results are still in a bucket shows as running."""
        return self.surveys(self.observe(self.unsettled(), ask))

    def unsettled(self) -> list[Batch]:
        """Read the manifests. Returns the batches that may still have a live job."""
        self._batches = {store: (store.batches(), store.last) for store in self.stores}
        for store in self.stores:
            store.require_present()
        every = [(store, batch) for store, (batches, _) in self._batches.items() for batch in batches]
        return [batch for store, batch in every if not self._recall(store, batch)]

    def observe(self, batches: list[Batch], ask: bool) -> Views:
        # Whether a batch is still being sent is settled before the scheduler is asked whether it arrived.
        sending = [batch for batch in batches if owner.alive(batch.folder)]
        views: Views = {}
        for name in dict.fromkeys(batch.backend for batch in batches):
            group = [batch for batch in batches if batch.backend == name]
            views.update(zip(group, self.backend(name).observe(group, ask)))
        for batch in sending:
            views[batch].unsent = False  # that is its owner's to do
            if views[batch].others.state not in LIVE and not views[batch].jobs:
                views[batch].others = Observation("queued")
        return views

    def surveys(self, views: Views) -> list[Survey]:
        """`views` are those of the batches that `unsettled` last gave."""
        surveys = [self._survey(store, self._settled | views) for store in self.stores]
        is_last = views.keys() <= self._settled.keys()
        if self.write and (is_last or time.monotonic() - self._saved_at > SAVE_EVERY):
            self._save(surveys)
        return surveys

    def _save(self, surveys: list[Survey]) -> None:
        self._saved_at = time.monotonic()
        for survey in surveys:
            self._verdicts[survey.store].save()
            for batch in [batch for batch in survey.batches if batch not in self._settled]:
                # A failure may be an earlier start's, where the last one's outcome is slow to show on a shared disk.
                final = {run: outcome for run, outcome in self._outcomes[batch].items() if not outcome["failure"]}
                if len(final) > self._saved[batch]:
                    records.write_cache(survey.store.cache(batch.token), BatchCache(final))
                    self._saved[batch] = len(final)

    def _recall(self, store: Store, batch: Batch) -> bool:
        if batch not in self._outcomes:
            cache = records.read_cache(store.cache(batch.token), BatchCache) or BatchCache({})
            self._outcomes[batch], self._saved[batch] = cache.outcomes, len(cache.outcomes)
            if cache.others:
                self._settled[batch] = View(cache.others, cache.jobs)
        return batch in self._settled

    def _settle(self, store: Store, batch: Batch, view: View) -> None:
        if batch not in self._settled and not view.notes and not view.live(batch):
            self._settled[batch] = View(view.others, view.jobs)
            if self.write:
                cache = BatchCache(self._outcomes[batch], view.others, view.jobs)
                records.write_cache(store.cache(batch.token), cache)

    def _keep_last_words(self, batch: Batch, items: list[RunStatus]) -> None:
        for item in items:
            if item.state in ("failed", "cancelled") and (batch, item.run.number) not in self._heard:
                self._heard.add((batch, item.run.number))
                if item.seen.starts and (digest := digests.last(batch, item.job, item.run.number, item.outcome)):
                    digests.keep_logs(batch, digest)

    def _survey(self, store: Store, views: Views) -> Survey:
        batches, last = self._batches[store]
        survey = Survey(store, last=last, may_write=self.write)
        for batch in batches:
            if views[batch].others.state != "new":
                survey.batches.append(batch)
            elif self.write and not batch.copy_of:
                with suppress(OSError):
                    store.void(batch)
        if store not in self._verdicts:
            self._verdicts[store] = Verdicts(store)
        current, survey.search = holders(survey.batches), last_search(survey.batches)
        if survey.search and not survey.search.ending():
            survey.searching = views[survey.search].live(survey.search)
        else:
            survey.glanced = self.glance and len(current) > MANY
        judging = _Judging(self, survey, self._verdicts[store], current)
        for batch in survey.batches:
            view = views[batch]
            survey.notes += [note for note in view.notes if note not in survey.notes]
            survey.unconfirmed |= view.unconfirmed
            items = list(judging.runs(batch, view, self._outcomes[batch]))
            survey.runs.update((item.run.key, item) for item in items)
            store.require_present()
            if self.write and batch not in self._settled and not self.backend(batch.backend).shares_disk:
                self._keep_last_words(batch, items)
            self._settle(store, batch, view)
        if judging.unread:
            first = judging.unread[0]
            problem = f"{first.filename} could not be read: {first.strerror}"
            survey.notes.append(f"{problem}; {plural(len(judging.unread), 'run')} counted as done by the outcome alone")
        return survey


class _Judging:
    """One pass over a sweep's batches, in their order."""

    def __init__(self, tracker: Tracker, survey: Survey, verdicts: Verdicts, current: Mapping[int, Batch]) -> None:
        self.tracker, self.store, self.verdicts, self.current = tracker, survey.store, verdicts, current
        self.ledger, self.removed = Ledger(survey.store), survey.removed
        self.glance = Glance(verdicts) if survey.glanced else None
        self.attempts: dict[int, int] = {}
        self.unread: list[OSError] = []  # for each run whose files the file system would not give
        self.elsewhere: dict[str, _Current] = {}  # of the sweeps that inputs come from

    def runs(self, batch: Batch, view: View, outcomes: dict[int, Outcome]) -> Iterator[RunStatus]:
        """Those whose current attempt is in this batch. `outcomes` keeps what has been read."""
        cancelled, removed = batch.cancelled(), batch.removed()
        for job, runs in enumerate(batch.jobs):
            seen = view.of(job)
            turns = packed.turns(batch, job, seen) if len(runs) > 1 else None
            for place, run in enumerate(runs):
                number, own, outcome = run.number, turns.seen(place) if turns else seen, None
                if own.state not in LIVE:
                    outcome = outcomes.get(number) or self.store.outcome(batch, number)
                if outcome and not (seen.state in LIVE and outcome["failure"]):  # a later one may be on its way
                    outcomes[number] = outcome
                earlier = self.attempts.get(number, 0)
                self.attempts[number] = earlier + max(own.starts, outcome["tries"] if outcome else 0)
                if self.current[number] is batch and number in removed:
                    self.removed[run.key] = number
                elif self.current[number] is batch:
                    item = self._status(batch, job, run, own, outcome, number in cancelled)
                    yield turns.placed(item, place) if turns else item

    def _status(
        self, batch: Batch, job: int, run: Run, seen: Observation, outcome: Outcome | None, cancelled: bool
    ) -> RunStatus:
        number = run.number
        try:
            problem = self._tarball(batch, number, outcome) if outcome and not outcome["failure"] else ""
            only_merged = bool(problem) and self.ledger.holds(number, batch.number)
        except FileNotFoundError:  # deleted just now, as by `prune`
            problem, only_merged = MISSING, Ledger(self.store).holds(number, batch.number)
        except OSError as error:
            self.unread.append(error)
            problem, only_merged = "", False
        if problem == MISSING and not only_merged and self.ledger.entry(number, batch.number):
            problem += ", as are its files in merged/"
        verdict = judge(number, seen, outcome, cancelled, "" if only_merged else problem)
        code = outcome["exit_code"] if outcome and not seen.failure else None
        item = RunStatus(run, *verdict, code, self.attempts[number], batch, job, seen, outcome, only_merged)
        return self._with_inputs(item, batch) if run.command.inputs and item.state == "done" else item

    def _with_inputs(self, item: RunStatus, batch: Batch) -> RunStatus:
        if given := self._superseded(item.run.command, batch):
            detail = f"out of date: {given.name} has been sent again"
            return item._replace(state="new", detail=detail, only_merged=False, outdated=True)
        return item

    def _superseded(self, command: Command, batch: Batch) -> Input | None:
        """An input that has a later attempt: one of the command's own, or one that those were made from."""
        for given in command.inputs:
            current, commands = self._elsewhere(given.sweep)
            if is_superseded(given, batch.created, current):
                return given
            if given.run in current and (behind := self._superseded(commands[given.run], current[given.run])):
                return behind
        return None

    def _elsewhere(self, sweep: str) -> _Current:
        if sweep not in self.elsewhere:
            batches = self.tracker.other(sweep).stores[0].batches()
            commands = {run.number: run.command for batch in batches for run in batch.runs}
            self.elsewhere[sweep] = holders(batches), commands
        return self.elsewhere[sweep]

    def _tarball(self, batch: Batch, run: int, outcome: Outcome) -> str:
        """What is wrong with a run's tarball. One that went to the site's staging area is first linked into place."""
        staged, size = outcome.get("stored_at"), outcome["tarball_bytes"]
        if self.glance and not staged and self.glance.passes(run, size, batch):
            return ""
        problem = self.verdicts.problem(run, size, batch)
        if not (staged and problem in (MISSING, OF_AN_EARLIER_START) and exists(staged)):
            return problem
        if not self.tracker.write:
            return ""
        self.store.require_present()
        with drafting(path := Path(self.store.tarball(run))) as draft:
            draft.symlink_to(staged)
            draft.replace(path)
        return self.verdicts.problem(run, size, batch)
