"""Whether the results of the runs that are about to be sent will fit."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htsweep import units
from htsweep.backends import programs
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.tracker import Survey
from htsweep.errors import Finding, SchedulerError
from htsweep.progress import log
from htsweep.store import sizes
from htsweep.units import plural, show_bytes
from htsweep.values import LIVE, Wanted

PATIENCE = 5  # seconds, for a tool that tells quotas


class Room(NamedTuple):
    free: float  # bytes
    what: str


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
    """Each run is taken to be as large as its configuration's done runs, or else as the sweep's."""
    done: dict[object, list[tuple[int, int]]] = {}
    for item in survey.runs.values():
        if item.state == "done" and (outcome := item.outcome):
            packed = 0 if "stored_at" in outcome else outcome["tarball_bytes"]
            unpacked = outcome.get("unpacked_bytes", outcome["tarball_bytes"])
            done.setdefault(item.run.command.key, []).append((packed, unpacked))
    if not (done and due):
        return
    typical = {key: _mean(some) for key, some in done.items()}
    usual = _mean(list(typical.values()))
    coming = [*(command for command, _ in due), *(one.run.command for one in survey.runs.values() if one.state in LIVE)]
    tarballs, merged = map(round, map(sum, zip(*(typical.get(command.key, usual) for command in coming))))
    estimate = f"the results of {plural(len(coming), 'run')} will take about {show_bytes(tarballs)}"
    estimate += f", and {show_bytes(tarballs + merged)} once collected"
    room = min(_rooms(survey.store.project, settings))
    if tarballs + merged <= room.free:
        log.info(estimate)
        return
    fix = "`htsweep du` and `htsweep prune` make room, and an entry such as '!*.zip' in `outputs` makes runs smaller"
    yield Finding("warning", f"{estimate}, but {room.what} has {show_bytes(max(round(room.free), 0))} left", fix)


def _mean(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    packed, unpacked = (sum(column) / len(column) for column in zip(*pairs))
    return packed, unpacked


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
