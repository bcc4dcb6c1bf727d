"""Whether a sweep's outputs will fit on the disk and in the quota, and holding its jobs while they would not."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htsweep import units
from htsweep.backends import programs
from htsweep.backends.base import HELD_FOR_ROOM
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import describe, large_outputs
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import Finding, SchedulerError
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store import sizes
from htsweep.store.batch import Batch
from htsweep.store.merged import Ledger
from htsweep.units import plural, show_bytes
from htsweep.values import LIVE, Command, Key, Wanted

PATIENCE = 5  # seconds, for a tool that tells quotas
RECHECK = 10  # seconds between two measurements by a command that waits
_FIX = "`htsweep du` and `htsweep prune` make room, and `outputs` can exclude large files"


class Room(NamedTuple):
    free: float  # bytes
    what: str

    def __str__(self) -> str:
        return f"{self.what} has {show_bytes(max(round(self.free), 0))} left"


class Size(NamedTuple):
    """The bytes that runs take of the project's disk."""

    returned: float  # their tarballs and logs
    merged: float  # and what collecting them adds


class _Tool(NamedTuple):
    command: list[str]
    row: str  # a pattern with the groups path, used and limit
    unit: int


_TOOLS = (
    _Tool(["get_quotas"], r"^[ |]*(?P<path>/[^\s|]*)[ |]+(?P<used>\d+\.?\d*)[ |]+(?P<limit>\d+\.?\d*)", units.GB),
    # The soft limit, or the hard one where there is none.
    _Tool(
        ["quota", "--no-wrap", "--show-mntpoint", "--hide-device"],
        r"^ *(?P<path>/\S*) +(?P<used>\d+)\*? +(?:0 +)?(?P<limit>\d+)",
        1024,
    ),
)


def check(survey: Survey, due: Sequence[Wanted], settings: Settings) -> Iterator[Finding]:
    """Yield an error if the outputs of these runs and of the active ones would not fit."""
    coming = [(command, settings) for command, _ in due] + _active(survey)
    if not (due and (needed := _projected(survey, coming))):
        return
    estimate = f"the results of {plural(len(coming), 'run')} will take about {show_bytes(round(needed.returned))}"
    estimate += f", and {show_bytes(round(sum(needed)))} once collected"
    room = min(_rooms(survey.store.project, settings))
    if needed.returned > room.free:
        yield Finding("error", f"{estimate}, but {room}", f"{_FIX}; or submit fewer runs, with --limit")
    elif sum(needed) > room.free:
        yield Finding("warning", f"{estimate}, but {room}", "they will not be collected automatically")
    else:
        log.info(estimate)


def for_collecting(survey: Survey, settings: Settings) -> str:
    """Return why the done runs should not be collected unasked, or nothing if there is room."""
    ledger, done = Ledger(survey.store), _done(survey)
    new = [item for item in done if item.batch and not ledger.entry(item.run.number, item.batch.number)]
    if not (new and settings.preflight):
        return ""
    shared = large_outputs.shared_bytes(done)
    needed = sum(_size(item, shared).merged for item in new) + (0 if ledger.entries else shared)
    room, coming = min(_rooms(survey.store.project, settings)), _projected(survey, _active(survey)) or Size(0, 0)
    if needed + coming.returned <= room.free:
        return ""
    problem = f"{plural(len(new), 'run')} not collected: that would take about {show_bytes(round(needed))}, and {room}"
    return f"{problem}. Tables and plots work without; `htsweep collect {survey.store.name}` unpacks them anyway"


def guard(tracker: Tracker, survey: Survey) -> None:
    """Hold the jobs that have not started if the active runs' outputs would not fit, and release them once they do."""
    waiting = _not_started(tracker, survey)
    if waiting and time.monotonic() - tracker.room_checked.get(survey.store, -RECHECK) >= RECHECK:
        tracker.room_checked[survey.store] = time.monotonic()
        shortage = _shortage(survey)
        survey.notes += [shortage] if shortage else []
        for batch, items in waiting.items():
            try:
                (_hold if shortage else _release)(tracker, survey, batch, items)
            except SchedulerError as problem:
                survey.notes.append(f"the jobs of batch {batch.number} could not be held or released: {problem}")


def _not_started(tracker: Tracker, survey: Survey) -> dict[Batch, list[RunStatus]]:
    """Return the runs of queued and held jobs, in the batches that this command can hold."""
    running = {(item.batch, item.job) for item in survey.runs.values() if item.seen.state == "running"}
    found: dict[Batch, list[RunStatus]] = {}
    for item in survey.runs.values():
        if item.batch and item.seen.state in ("queued", "held") and (item.batch, item.job) not in running:
            found.setdefault(item.batch, []).append(item)
    return {batch: items for batch, items in found.items() if _can_hold(tracker, batch)}


def _can_hold(tracker: Tracker, batch: Batch) -> bool:
    return tracker.backend(batch.backend).holds and not batch.waits and tracker.controls(batch)


def _shortage(survey: Survey) -> str:
    if not _done(survey):
        return ""
    settings, active = describe.settings_now(survey), _active(survey)
    if not (settings.preflight and (needed := _projected(survey, active))):
        return ""
    room = min(_rooms(survey.store.project, settings))
    if needed.returned <= room.free:
        return ""
    problem = f"the results of {plural(len(active), 'run')} will take about {show_bytes(round(needed.returned))}"
    held = "The jobs that have not started are held, and `htsweep status` releases them once there is room"
    return f"{problem}, but {room}. {held}; {_FIX}, for runs that you cancel and submit again"


def _hold(tracker: Tracker, survey: Survey, batch: Batch, items: list[RunStatus]) -> None:
    if queued := [item for item in items if item.state == "queued"]:
        tracker.backend(batch.backend).hold(batch, {item.job for item in queued})
        survey.runs.update((item.run.key, item._replace(state="held", detail=HELD_FOR_ROOM)) for item in queued)


def _release(tracker: Tracker, survey: Survey, batch: Batch, items: list[RunStatus]) -> None:
    if held := [item for item in items if item.detail.startswith(HELD_FOR_ROOM)]:
        tracker.backend(batch.backend).release(batch, {item.job for item in held})
        survey.runs.update((item.run.key, item._replace(state="queued", detail="")) for item in held)


def _done(survey: Survey) -> list[RunStatus]:
    return [item for item in survey.runs.values() if item.state == "done" and item.outcome]


def _active(survey: Survey) -> list[tuple[Command, Settings]]:
    return [
        (item.run.command, item.batch.settings) for item in survey.runs.values() if item.state in LIVE and item.batch
    ]


def _projected(survey: Survey, coming: Iterable[tuple[Command, Settings]]) -> Size | None:
    """Each run is taken to be as large as its configuration's done runs, or else as the sweep's. None with no such."""
    if not (done := _done(survey)):
        return None
    typical: dict[tuple[str, ...] | None, tuple[dict[Key, Size], Size]] = {}
    each = []
    for command, settings in coming:
        if settings.outputs not in typical:
            typical[settings.outputs] = _typical(done, settings)
        by_configuration, overall = typical[settings.outputs]
        each.append(by_configuration.get(command.key, overall))
    return Size(sum(size.returned for size in each), sum(size.merged for size in each))


def _typical(done: list[RunStatus], settings: Settings) -> tuple[dict[Key, Size], Size]:
    """Return the mean size of each configuration's runs, and the mean of those, as these settings would save them."""
    alike = [item for item in done if item.batch and item.batch.settings.outputs == settings.outputs] or done
    shared = large_outputs.shared_bytes(alike, settings)
    measured: dict[Key, list[Size]] = {}
    for item in alike:
        size = _size(item, shared, excluded=large_outputs.excluded_bytes(item, settings))
        measured.setdefault(item.run.command.key, []).append(size)
    means = {key: _mean(some) for key, some in measured.items()}
    return means, _mean(list(means.values()))


def _size(item: RunStatus, shared: int, excluded: int = 0) -> Size:
    """`shared` bytes are the same in every run, and so merged once; `excluded` ones would not be saved again."""
    outcome = item.outcome
    assert outcome
    packed = 0 if "stored_at" in outcome else outcome["tarball_bytes"]
    unpacked = outcome.get("unpacked_bytes", outcome["tarball_bytes"])
    packed = min(packed, max(unpacked - excluded, 0)) if excluded else packed
    return Size(packed + outcome.get("log_bytes", 0), max(unpacked - excluded - shared, 0))


def _mean(some: Sequence[Size]) -> Size:
    return Size(sum(size.returned for size in some) / len(some), sum(size.merged for size in some) / len(some))


def _rooms(project: Project, settings: Settings) -> Iterator[Room]:
    yield Room(shutil.disk_usage(project.results).free, "the disk")
    if settings.quota:
        used = sizes.total(project.results) + sizes.total(project.staging)
        yield Room(settings.quota * units.GB - used, f"the `quota` of {units.show_size(settings.quota)}")
    for tool in _TOOLS:
        with suppress(SchedulerError):  # it is not there, or does not answer
            yield from _told(tool, project.results.resolve())


def _told(tool: _Tool, folder: Path) -> Iterator[Room]:
    for row in re.finditer(tool.row, programs.run(tool.command, PATIENCE, "")[1], re.M):
        used, limit = (float(row[name]) * tool.unit for name in ("used", "limit"))
        place = Path(row["path"])
        if limit and folder.is_relative_to(place.resolve()) and place.stat().st_dev == folder.stat().st_dev:
            yield Room(limit - used, f"your quota of {show_bytes(round(limit))} in {place}")
