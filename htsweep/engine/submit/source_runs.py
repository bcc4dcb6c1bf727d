"""Runs that take another run's files as input: which of them are ready, and which attempt's files they get."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsweep.config.settings import Settings
from htsweep.engine.state import unsaved_outputs
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, IN_GROUP, Command, RunRequest, unique_commands
from htsweep.planners.base import map_commands
from htsweep.run_status import RunStatus
from htsweep.store import read_tarball
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log
from htsweep.worker import CHECKPOINT_PATTERNS
from htsweep.worker.outputs import checkpoints
from htsweep.worker.tarball import read_note

SourceRuns = Mapping[str, RunStatus]  # the runs that provide inputs, by `Input.name`


def find_failed(command: Command, sources: SourceRuns) -> str:
    """Return the name of an input that the command cannot do without, and that is neither done nor active."""
    failed = [item for item in command.inputs if sources[item.name].state not in ACTIVE_STATES | {"done"}]
    members = {item.name for item in command.inputs if item.role == IN_GROUP}
    is_group_empty = members <= {item.name for item in failed}
    return next((item.name for item in failed if is_group_empty or not item.is_optional), "")


def _last_active(command: Command, sources: SourceRuns) -> RunStatus | None:
    statuses = (sources[item.name] for item in reversed(command.inputs))
    return next((status for status in statuses if status.state in ACTIVE_STATES), None)


def awaited(runs: Sequence[RunRequest], sources: SourceRuns) -> list[RunStatus]:
    """Return an active input of each run. No run can be ready before one of these has ended."""
    return list(filter(None, (_last_active(command, sources) for command in unique_commands(run[0] for run in runs))))


def sort_by_readiness(runs: Sequence[RunRequest], sources: SourceRuns) -> tuple[list[RunRequest], ...]:
    """Return the runs whose inputs are all done, those with an active input, and those that lack one."""
    ready: list[RunRequest] = []
    waiting: list[RunRequest] = []
    blocked: list[RunRequest] = []
    for run in runs:
        if _last_active(run[0], sources):
            waiting.append(run)
        elif find_failed(run[0], sources):
            blocked.append(run)
        else:
            ready.append(run)
    return ready, waiting, blocked


def refuse_unclear_checkpoint(runs: Sequence[RunRequest], sources: SourceRuns, settings: Settings) -> None:
    """Raise if it is unclear which file `{checkpoint}` means.

    Only one done source run is checked here, since reading its files takes time. Each job checks its own.
    """
    inputs = (command.source for command, _ in runs if command.source and checkpoints.uses_checkpoint(command.argv))
    source_runs = (sources[source.name] for source in inputs)
    status = next((status for status in source_runs if status.state == "done"), None)
    if not (status and status.batch) or status.only_merged or settings.checkpoint != CHECKPOINT_PATTERNS:
        return
    tarball = Store(status.batch.project, status.batch.results).tarball(status.run.number)
    with suppress(read_tarball.UnreadableTarball):  # the job reports this error
        times = read_tarball.write_times(tarball)
        elsewhere = read_note(tarball).get("places", {})
        results = [name for name in times if name not in elsewhere]
        chosen = checkpoints.find_newest(times, checkpoints.narrow_patterns(results, CHECKPOINT_PATTERNS)) or ""
        if candidates := checkpoints.ambiguous_candidates(chosen, times, results, CHECKPOINT_PATTERNS):
            cause, hint = checkpoints.ambiguity_message(candidates)
            raise HtsweepError(f"in run {status.run.number} of {status.batch.results.name}, {cause}", hint)


def prepare_ready_runs(
    runs: Sequence[RunRequest], sources: SourceRuns, settings: Settings, write: bool
) -> list[RunRequest]:
    """Pin each run to the attempts of its done sources. Drop, with a warning, those whose checkpoint is missing.

    With `write`, a deleted tarball is packed again from merged/.
    """
    tarballs = _SourceTarballs(settings.checkpoint, write)

    @functools.cache
    def attempt(name: str, role: str) -> str:
        return tarballs.prepare(name, sources[name], needs_checkpoint=role != IN_GROUP)

    def pin(command: Command) -> Command:
        done = (item for item in command.inputs if sources[item.name].state == "done")
        return replace(command, inputs=tuple(replace(item, attempt=attempt(item.name, item.role)) for item in done))

    pinned = map_commands(runs, pin)
    tarballs.report()
    return [run for run in pinned if all(item.attempt for item in run[0].inputs)]


@dataclass
class _SourceTarballs:
    """Checks the tarballs of source runs, packs missing ones again, and collects messages about them."""

    patterns: Sequence[str]  # match checkpoint files
    write: bool
    ledgers: dict[Path, MergeLedger] = field(default_factory=dict)
    repacked: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def prepare(self, name: str, status: RunStatus, needs_checkpoint: bool) -> str:
        """Make sure that a done run has a tarball. Return its attempt's token, or "" if its checkpoint is missing."""
        batch = status.batch
        assert batch
        if batch.results not in self.ledgers:
            self.ledgers[batch.results] = MergeLedger(Store(batch.project, batch.results))
        ledger = self.ledgers[batch.results]
        if needs_checkpoint and (missing := _missing_checkpoint(status, ledger, self.patterns)):
            hint = "if only another file is needed, set `checkpoint` to its name"
            log.warning(f"nothing is submitted for {name}, whose {missing}; {hint}")
            return ""
        # Files that `outputs` did not list have no recorded time, so any of them may be newer than the saved ones.
        unlisted = dict.fromkeys(unsaved_outputs.unlisted_names(status), 0.0)
        if needs_checkpoint and (unsaved := checkpoints.find_newest(unlisted, self.patterns)):
            self.warnings.append(f"{name} did not save {unsaved}")
        if self.write:
            self._pack(status, ledger)
        return batch.token

    def _pack(self, status: RunStatus, ledger: MergeLedger) -> None:
        path = ledger.store.repacked_tarball(status.run.number)
        if not status.only_merged:
            path.unlink(missing_ok=True)  # the run's own tarball is back
        elif not path.exists():
            self.repacked.append(ledger.repack(status.run.number))

    def report(self) -> None:
        if self.warnings:
            first, *more = self.warnings
            if more:
                first += f" (and {plural(len(more), 'more run')} likewise)"
            log.warning(f"{first}, which may be its last checkpoint; the newest saved one is used")
        if self.repacked:
            count, folder = plural(len(self.repacked), "run"), self.repacked[0].parent
            log.info(f"packed {count} from merged/; delete {folder} once the runs that need them are done")


def _missing_checkpoint(status: RunStatus, ledger: MergeLedger, patterns: Sequence[str]) -> str | None:
    """Describe what is missing of a run's last checkpoint, if anything. A job would silently use an older one."""
    assert status.batch and status.outcome
    number, lost = status.run.number, status.outcome.get("lost", {})
    pruned = ledger.pruned(number, status.batch.number)
    absent = dict.fromkeys(lost, "was too large for the release that ran it to save")
    absent |= dict.fromkeys(pruned, "has been pruned")
    if status.only_merged:
        absent |= {file.name: "has been deleted" for file in ledger.missing_files(number)}
    if not checkpoints.find_newest(dict.fromkeys(absent, 0.0), patterns):
        return None
    collected = ledger.can_replace_tarball(number, status.batch.number)
    try:
        times = ledger.write_times(number) if collected else read_tarball.write_times(ledger.store.tarball(number))
    except read_tarball.UnreadableTarball as error:
        return f"files cannot be read, as {error}"
    chosen = checkpoints.find_newest(times | lost | pruned, patterns) or ""
    return next((f"{name} {why}" for name, why in absent.items() if checkpoints.is_part_of(name, chosen)), None)
