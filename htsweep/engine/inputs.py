"""Runs that take another run's files as input: which of them are ready, and which attempt's files they get."""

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

Makers = Mapping[str, RunStatus]  # the runs that provide inputs, by `Input.name`


def count_live(sources: Makers) -> int:
    return sum(status.state in LIVE for status in sources.values())


def waiting(runs: Sequence[Wanted], sources: Makers) -> list[Wanted]:
    return [run for run in runs if any(sources[run_input.name].state in LIVE for run_input in run[0].inputs)]


def refuse_unclear_checkpoint(runs: Sequence[Wanted], sources: Makers, settings: Settings) -> None:
    """Raise if it is unclear which file `{checkpoint}` means.

    Only one done source run is checked here, since reading its files takes time. Each job checks its own.
    """
    inputs = (run_input for command, _ in runs if is_named(command.argv) for run_input in command.inputs)
    source_runs = (sources[run_input.name] for run_input in inputs)
    status = next((status for status in source_runs if status.state == "done"), None)
    if not (status and status.batch) or status.only_merged or settings.checkpoint != DEFAULT_PATTERNS:
        return
    tarball = Store(status.batch.project, status.batch.results).tarball(status.run.number)
    with suppress(unpacking.Unreadable):  # the job reports this error
        times = unpacking.times(tarball)
        elsewhere = note_of(tarball).get("places", {})
        results = [name for name in times if name not in elsewhere]
        chosen = newest(times, preferring(results, DEFAULT_PATTERNS)) or ""
        if candidates := unrelated(chosen, times, results, DEFAULT_PATTERNS):
            cause, hint = which_of(candidates)
            raise HtsweepError(f"in run {status.run.number} of {status.batch.results.name}, {cause}", hint)


def ready(runs: Sequence[Wanted], sources: Makers, settings: Settings, write: bool) -> list[Wanted]:
    """Return the runs whose inputs are available, each pinned to its source's attempt. Warn about the others.

    With `write`, a deleted tarball is packed again from merged/.
    """
    unusable = Counter(status.state for status in sources.values() if status.state not in {"done", *LIVE})
    for state, count in unusable.items():
        log.warning(f"nothing is submitted for the files of {plural(count, state + ' run')}")
    tarballs = _Supply(settings.checkpoint, write)
    attempts = {name: tarballs.attempt(name, status) for name, status in sources.items() if status.state == "done"}
    tarballs.report()
    return [
        (replace(command, inputs=tuple(_pinned(run_input, attempts) for run_input in command.inputs)), seed)
        for command, seed in runs
        if all(attempts.get(run_input.name) for run_input in command.inputs)
    ]


def _pinned(run_input: Input, attempts: Mapping[str, str]) -> Input:
    return replace(run_input, attempt=attempts[run_input.name])


@dataclass
class _Supply:
    """Checks the tarballs of source runs, packs missing ones again, and collects messages about them."""

    patterns: Sequence[str]  # match checkpoint files
    write: bool
    ledgers: dict[Path, Ledger] = field(default_factory=dict)
    repacked: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def attempt(self, name: str, status: RunStatus) -> str:
        """Make sure that a done run has a tarball. Return its attempt's token, or "" if its checkpoint is missing."""
        batch = status.batch
        assert batch
        if batch.results not in self.ledgers:
            self.ledgers[batch.results] = Ledger(Store(batch.project, batch.results))
        ledger = self.ledgers[batch.results]
        if missing := _lack_of_checkpoint(status, ledger, self.patterns):
            hint = "if only another file is needed, set `checkpoint` to its name"
            log.warning(f"nothing is submitted for {name}, whose {missing}; {hint}")
            return ""
        # Files that `outputs` did not list have no recorded time, so any of them may be newer than the saved ones.
        if unsaved := newest(dict.fromkeys(leftovers.unheeded(status), 0.0), self.patterns):
            self.doubts.append(f"{name} did not save {unsaved}")
        if self.write:
            self._pack(status, ledger)
        return batch.token

    def _pack(self, status: RunStatus, ledger: Ledger) -> None:
        path = ledger.store.repacked(status.run.number)
        if not status.only_merged:
            path.unlink(missing_ok=True)  # the run's own tarball is back
        elif not path.exists():
            self.repacked.append(ledger.repack(status.run.number))

    def report(self) -> None:
        if self.doubts:
            first, *more = self.doubts
            if more:
                first += f" (and {plural(len(more), 'more run')} likewise)"
            log.warning(f"{first}, which may be its last checkpoint; the newest saved one is used")
        if self.repacked:
            count, folder = plural(len(self.repacked), "run"), self.repacked[0].parent
            log.info(f"packed {count} from merged/; delete {folder} once the runs that need them are done")


def _lack_of_checkpoint(status: RunStatus, ledger: Ledger, patterns: Sequence[str]) -> str | None:
    """Describe what is missing of a run's last checkpoint, if anything. A job would silently use an older one."""
    assert status.batch and status.outcome
    number, lost = status.run.number, status.outcome.get("lost", {})
    pruned = ledger.pruned(number, status.batch.number)
    absent = dict.fromkeys(lost, "was too large for the release that ran it to save")
    absent |= dict.fromkeys(pruned, "has been pruned")
    if status.only_merged:
        absent |= {file.name: "has been deleted" for file in ledger.missing(number)}
    if not newest(dict.fromkeys(absent, 0.0), patterns):
        return None
    collected = ledger.holds(number, status.batch.number)
    try:
        times = ledger.times(number) if collected else unpacking.times(ledger.store.tarball(number))
    except unpacking.Unreadable as error:
        return f"files cannot be read, as {error}"
    chosen = newest(times | lost | pruned, patterns) or ""
    return next((f"{name} {why}" for name, why in absent.items() if within(name, chosen)), None)
