"""Runs that take another run's files: which of them can go now, and with which attempt's files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsweep.config.settings import Settings
from htsweep.engine import leftovers
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store import unpacking
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.units import plural
from htsweep.values import LIVE, Input, Wanted
from htsweep.worker import DEFAULT_PATTERNS
from htsweep.worker.checkpoints import is_named, newest, preferring, unrelated, which_of, within
from htsweep.worker.pack import note_of

Makers = Mapping[str, RunStatus]  # the runs that inputs name, by `Input.name`


def count_live(makers: Makers) -> int:
    return sum(item.state in LIVE for item in makers.values())


def waiting(runs: Sequence[Wanted], makers: Makers) -> list[Wanted]:
    return [run for run in runs if any(makers[given.name].state in LIVE for given in run[0].inputs)]


def refuse_unclear_checkpoint(runs: Sequence[Wanted], makers: Makers, settings: Settings) -> None:
    """One done run stands for all, since reading its files takes time. Each job checks its own."""
    named = (makers[given.name] for command, _ in runs if is_named(command.argv) for given in command.inputs)
    item = next((item for item in named if item.state == "done"), None)
    if not (item and item.batch) or item.only_merged or settings.checkpoint != DEFAULT_PATTERNS:
        return
    tarball = Store(item.batch.project, item.batch.results).tarball(item.run.number)
    with suppress(unpacking.Unreadable):  # which the job reports
        times = unpacking.times(tarball)
        elsewhere = note_of(tarball).get("places", {})
        results = [name for name in times if name not in elsewhere]
        chosen = newest(times, preferring(results, DEFAULT_PATTERNS)) or ""
        if candidates := unrelated(chosen, times, results, DEFAULT_PATTERNS):
            cause, hint = which_of(candidates)
            raise HtsweepError(f"in run {item.run.number} of {item.batch.results.name}, {cause}", hint)


def ready(runs: Sequence[Wanted], makers: Makers, settings: Settings, write: bool) -> list[Wanted]:
    """The runs whose inputs are done and can be sent, each with its attempt named. Warnings say why others cannot."""
    unfit = Counter(item.state for item in makers.values() if item.state != "done" and item.state not in LIVE)
    for state, count in unfit.items():
        log.warning(f"nothing is sent for the files of {plural(count, state + ' run')}")
    supply = _Supply(settings.checkpoint, write)
    attempts = {name: supply.attempt(name, item) for name, item in makers.items() if item.state == "done"}
    supply.report()
    return [
        (replace(command, inputs=tuple(_pinned(given, attempts) for given in command.inputs)), seed)
        for command, seed in runs
        if all(attempts.get(given.name) for given in command.inputs)
    ]


def _pinned(given: Input, attempts: Mapping[str, str]) -> Input:
    return replace(given, attempt=attempts[given.name])


@dataclass
class _Supply:
    patterns: Sequence[str]  # of checkpoints
    write: bool
    ledgers: dict[Path, Ledger] = field(default_factory=dict)
    repacked: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def attempt(self, name: str, item: RunStatus) -> str:
        """See that a done run has a tarball to send. Returns its attempt; or nothing, if it lacks its checkpoint."""
        batch = item.batch
        assert batch
        if batch.results not in self.ledgers:
            self.ledgers[batch.results] = Ledger(Store(batch.project, batch.results))
        ledger = self.ledgers[batch.results]
        if lack := _lack_of_checkpoint(item, ledger, self.patterns):
            hint = "if only another file is needed, set `checkpoint` to its name"
            log.warning(f"nothing is sent for {name}, whose {lack}; {hint}")
            return ""
        # Of files that `outputs` did not name, no time is known. Any of them may be newer than what was saved.
        if other := newest(dict.fromkeys(leftovers.unheeded(item), 0.0), self.patterns):
            self.doubts.append(f"{name} did not save {other}")
        if self.write:
            self._pack(item, ledger)
        return batch.token

    def _pack(self, item: RunStatus, ledger: Ledger) -> None:
        path = ledger.store.repacked(item.run.number)
        if not item.only_merged:
            path.unlink(missing_ok=True)  # the run's own tarball is back
        elif not path.exists():
            self.repacked.append(ledger.repack(item.run.number))

    def report(self) -> None:
        if self.doubts:
            first, *more = self.doubts
            if more:
                first += f" (and {plural(len(more), 'more run')} likewise)"
            log.warning(f"{first}, which may be its last checkpoint; the newest saved one is used")
        if self.repacked:
            count, folder = plural(len(self.repacked), "run"), self.repacked[0].parent
            log.info(f"packed {count} from merged/; delete {folder} once the runs that need them are done")


def _lack_of_checkpoint(item: RunStatus, ledger: Ledger, patterns: Sequence[str]) -> str | None:
    """What is missing of the run's last checkpoint. The job would take an older one for it."""
    assert item.batch and item.outcome
    number, lost = item.run.number, item.outcome.get("lost", {})
    pruned = ledger.pruned(number, item.batch.number)
    absent = dict.fromkeys(lost, "was too large for the release that ran it to save")
    absent |= dict.fromkeys(pruned, "has been pruned")
    if item.only_merged:
        absent |= {file.name: "has been deleted" for file in ledger.missing(number)}
    if not newest(dict.fromkeys(absent, 0.0), patterns):
        return None
    collected = ledger.holds(number, item.batch.number)
    try:
        times = ledger.times(number) if collected else unpacking.times(ledger.store.tarball(number))
    except unpacking.Unreadable as problem:
        return f"files cannot be read, as {problem}"
    chosen = newest(times | lost | pruned, patterns) or ""
    return next((f"{name} {why}" for name, why in absent.items() if within(name, chosen)), None)
