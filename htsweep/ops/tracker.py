"""The state of every submitted run, derived from the manifests, the scheduler's view and the runs' outcomes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from htsweep import backends
from htsweep.backends.base import Backend, Observation, View
from htsweep.files import read_cache, write_cache
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.tarballs import Verdicts
from htsweep.values import LIVE, Failure, Run, State
from htsweep.worker import EXIT_GIVE_UP

Outcome = dict[str, Any]
UNSEEN = Observation("new")


class RunStatus(NamedTuple):
    run: Run
    state: State = "new"
    failure: Failure | None = None
    detail: str = ""
    exit_code: int | None = None
    attempts: int = 0
    batch: Batch | None = None
    job: int = -1
    seen: Observation = UNSEEN
    outcome: Outcome | None = None
    only_merged: bool = False  # it is done, and its files in merged/ are all that is left of it

    @property
    def machine(self) -> str:
        return self.outcome["machine"] if self.outcome and not self.seen.failure else self.seen.machine


def judge(
    run: int, seen: Observation, outcome: Outcome | None, cancelled: bool, tarball: str
) -> tuple[State, Failure | None, str]:
    """A run's state. `tarball` is what is wrong with the tarball of a run that recorded a success."""
    if seen.state in LIVE:
        return "cancelled" if cancelled and seen.state == "queued" else seen.state, None, seen.detail
    if outcome and not outcome["failure"]:
        return ("failed", "bad_output", tarball) if tarball else ("done", None, "")
    if cancelled or seen.state == "cancelled":
        return "cancelled", None, "" if cancelled else seen.detail
    if seen.failure and seen.culprit not in (None, run):
        return "new", None, f"its job was lost because of run {seen.culprit}"
    if seen.failure:
        return "failed", seen.failure, seen.detail
    if outcome:
        return "failed", outcome["failure"], outcome["detail"]
    if seen.exit_code == 0:
        return "failed", "bad_output", "the job ended well, but its outcome did not arrive"
    if seen.exit_code == EXIT_GIVE_UP:
        return "failed", "setup", "the job could not set up its environment"
    return "failed", "infrastructure", seen.detail or f"the job ended with status {seen.exit_code} and no outcome"


@dataclass
class Survey:
    store: Store
    runs: dict[tuple[object, ...], RunStatus] = field(default_factory=dict)  # by run key
    batches: list[Batch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False


class Tracker:
    """Looks at sweeps, as often as wanted, reading only what is new. With `write` off it changes nothing on disk."""

    def __init__(self, stores: Iterable[Store], write: bool = True) -> None:
        self.stores, self.write = list(stores), write
        self.verdicts = {store: Verdicts(store) for store in self.stores}
        self._backends: dict[str, Backend] = {}
        self._settled: dict[Batch, View] = {}
        self._outcomes: dict[Batch, dict[str, Outcome]] = {}

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = backends.create(name)
        return self._backends[name]

    def pause(self, surveys: Iterable[Survey]) -> float:
        live = {item.batch for survey in surveys for item in survey.runs.values() if item.state in LIVE}
        return max((self.backend(batch.backend).pause(batch) for batch in live if batch), default=0)

    def survey(self, ask: bool = True) -> Survey:
        return self.surveys(ask)[0]

    def surveys(self, ask: bool = True) -> list[Survey]:
        batches = {store: store.batches() for store in self.stores}
        open_ones = [batch for store in self.stores for batch in batches[store] if not self._recall(store, batch)]
        # Whether a batch is still being sent is settled before the scheduler is asked whether it arrived.
        sending = {batch for batch in open_ones if owner.alive(batch.folder)}
        views = dict(self._settled)
        for name in dict.fromkeys(batch.backend for batch in open_ones):
            group = [batch for batch in open_ones if batch.backend == name]
            views.update(zip(group, self.backend(name).observe(group, ask, self.write)))
        for batch in sending:
            if views[batch].others.state not in LIVE and not views[batch].jobs:
                views[batch].others = Observation("queued")
        return [self._survey(store, batches[store], views) for store in self.stores]

    def _recall(self, store: Store, batch: Batch) -> bool:
        """Load what is cached of a batch whose jobs have all ended."""
        if batch not in self._outcomes:
            cache = read_cache(store.cache(batch.token))
            self._outcomes[batch] = cache.get("outcomes", {})
            if cache:
                jobs = {int(job): Observation(*seen) for job, seen in cache["jobs"].items()}
                self._settled[batch] = View(Observation(*cache["others"]), jobs)
        return batch in self._settled

    def _tarball(self, store: Store, batch: Batch, run: int, outcome: Outcome) -> str:
        """What is wrong with a run's tarball. One that went to the site's staging area is first linked into place."""
        if (
            (elsewhere := outcome.get("stored_at"))
            and not os.path.lexists(store.tarball(run))
            and os.path.exists(elsewhere)
        ):
            if not self.write:
                return ""
            with suppress(FileExistsError):
                os.symlink(elsewhere, store.tarball(run))
        return self.verdicts[store].problem(run, outcome["tarball_bytes"], batch.stamp)

    def _survey(self, store: Store, batches: list[Batch], views: dict[Batch, View]) -> Survey:
        survey, ledger = Survey(store), Ledger(store)
        for batch in list(batches):
            if views[batch].others.state == "new":
                batches.remove(batch)
                if self.write:
                    with suppress(OSError):
                        store.void(batch)
        attempts: dict[int, int] = {}
        latest = {run.number: batch for batch in batches for run in batch.runs}
        for batch in batches:
            view, cancelled, outcomes, live = views[batch], batch.cancelled(), self._outcomes[batch], False
            survey.notes += [note for note in view.notes if note not in survey.notes]
            survey.unconfirmed |= view.unconfirmed
            for job, runs in enumerate(batch.jobs):
                seen = view.jobs.get(job, view.others)
                live |= seen.state in LIVE
                for run in runs:
                    number, outcome, tarball = run.number, None, ""
                    if seen.state not in LIVE:
                        outcome = outcomes.get(str(number)) or store.outcome(batch, number)
                        if outcome:
                            outcomes[str(number)] = outcome
                    tries = attempts[number] = attempts.get(number, 0) + max(
                        seen.starts, outcome["tries"] if outcome else 0
                    )
                    if latest[number] is batch:
                        if outcome and not outcome["failure"]:
                            tarball = self._tarball(store, batch, number, outcome)
                        merged = bool(tarball) and ledger.holds(number, batch.number)
                        verdict = judge(number, seen, outcome, number in cancelled, "" if merged else tarball)
                        code = outcome["exit_code"] if outcome and not seen.failure else None
                        survey.runs[run.key] = RunStatus(run, *verdict, code, tries, batch, job, seen, outcome, merged)
            if not live and not view.notes and batch not in self._settled:
                self._settled[batch] = View(view.others, view.jobs)
                if self.write:
                    write_cache(
                        store.cache(batch.token), {"others": view.others, "jobs": view.jobs, "outcomes": outcomes}
                    )
        if self.write:
            self.verdicts[store].save()
        survey.batches = batches
        return survey
