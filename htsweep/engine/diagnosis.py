"""Why runs failed, in groups, with what to do next; and how long the rest will take."""

from __future__ import annotations

import math
import re
import shlex
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from htsweep import backends, params, units
from htsweep.backends import job_files
from htsweep.backends.base import HELD_FOR_ROOM
from htsweep.config.settings import growth_ceiling
from htsweep.engine.status import Status
from htsweep.states import RunStatus
from htsweep.values import LIVE
from htsweep.worker import LEFTOVER

_ERROR_LINE = re.compile(r"(error|exception|fatal|fault|abort)\w*\b", re.I)
_ASIDES = ("htsweep: ", "Set the environment variable HYDRA_FULL_ERROR")
_HELD = "the recovery policy releases or fails these, unless they were held by hand (condor_release, scontrol release)"
_HELD_FOR_ROOM = "`htsweep status` releases these once their outputs fit"


@dataclass
class _Remedy:
    commands: list[str]
    advice: str = ""


@dataclass
class Group:
    cause: str
    runs: list[RunStatus]
    shared: list[str]  # what they have in common that the sweep as a whole has not
    log: Path | None  # of the first run
    advice: str
    commands: list[str]


def tail(path: Path, size: int = 8192) -> list[str]:
    """A log's last lines, as a terminal would have left them."""
    try:
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - size, 0))
            text = stream.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    sandbox = r"/[\w./-]*/(htsweep-\w+/\d+|dir_\d+(/scratch)?)/(run/parent/)?work/"  # which is long gone
    text = re.sub(sandbox, "", text)
    return [line for raw in text.split("\n") if (line := raw.rstrip().rpartition("\r")[2])]


def best_log(status: Status, item: RunStatus) -> Path | None:
    paths = [status.store.log(item.run.number, stream) for stream in ("err", "out")]
    if item.batch:
        paths += [job_files.job_log(item.batch, job, "err") for job in (item.job, "worker")]
    logs = [path for path in paths if path.is_file() and path.stat().st_size]
    if item.detail.endswith("before a pipe") and (telling := [path for path in logs if _last_error(tail(path))]):
        return telling[0]  # after `2>&1 | tee`, that is stdout
    return next(iter(logs), None)


def _last_error(lines: list[str]) -> str:
    """The line that names the error, which need not be the last: libraries go on talking as they shut down."""
    if any(line.startswith("Traceback") for line in lines):
        for above, line in reversed(list(zip(lines, lines[1:]))):
            if above.startswith("  ") and re.match(r"[\w.]+(: |$)", line):
                return line
    for line in reversed(lines[-30:]):
        aside = line[0].isspace() or line.startswith(_ASIDES)
        if not aside and _ERROR_LINE.search(line):
            return line
    return ""


def generic(text: str) -> str:
    """A message without the numbers, paths and hosts that differ from run to run."""
    return re.sub(r"\S*[/@]\S*|0x[0-9a-f]+|[-+]?\d[\d.e+-]*", "#", text)


def groups(status: Status, state: str = "failed") -> list[Group]:
    if state not in status.counts:
        return []
    found: dict[tuple[object, ...], tuple[str, list[RunStatus]]] = {}
    for item in status.runs:
        if item.state != state:
            continue
        log = best_log(status, item) if item.failure in ("crash", "setup") else None
        error = _last_error(tail(log)) if log else ""
        key = (item.failure, item.exit_code, generic(item.detail), generic(error))
        _, alike = found.setdefault(key, (error, []))
        alike.append(item)
    kinds = Counter(key[0] for key in found)
    made = [_group(status, runs, error, alone=kinds[runs[0].failure] == 1) for error, runs in found.values()]
    return sorted(made, key=lambda group: -len(group.runs))


def _shared(status: Status, runs: list[RunStatus]) -> list[str]:
    if len(runs) < 2:
        return []
    rows = [status.params[command] for command in {item.run.command for item in runs}]
    shared = [params.label(rows[0], [name]) for name in status.varying if len({row.get(name) for row in rows}) == 1]
    shared += [_shared_seed(status, runs), _shared_machine(status, runs)]
    return list(filter(None, shared))


def _shared_seed(status: Status, runs: list[RunStatus]) -> str:
    seed = runs[0].run.seed
    sent = (item for item in status.runs if item.batch)
    if all(item.run.seed == seed for item in runs) and any(item.run.seed != seed for item in sent):
        return f"seed={seed}"
    return ""


def _shared_machine(status: Status, runs: list[RunStatus]) -> str:
    """A machine that ran the whole sweep is named only for a failure of its own."""
    machine = runs[0].machine
    if not machine or any(item.machine != machine for item in runs):
        return ""
    others_were_used = any(item.machine not in ("", machine) for item in status.runs)
    if others_were_used or runs[0].failure == "infrastructure":
        return f"machine {machine}"
    return ""


def _group(status: Status, runs: list[RunStatus], error: str, alone: bool) -> Group:
    """`alone` says that no other group has this kind of failure."""
    first = runs[0]
    log = best_log(status, first)
    if first.state == "held":
        cause = first.detail
        remedy = _Remedy([], _HELD_FOR_ROOM if cause.startswith(HELD_FOR_ROOM) else _HELD)
    else:
        cause = ": ".join(filter(None, [first.failure, first.detail, error]))
        retry = _retry_command(status, runs, alone)
        remedy = _remedy(status, runs, error, retry)
        if first.has_files and (first.failure == "timeout" or status.settings.resume_args):
            remedy.commands.append(f"{retry} --resume  # from where it stopped, if the program can")
    return Group(cause, runs, _shared(status, runs), log, remedy.advice, remedy.commands)


def _retry_command(status: Status, runs: list[RunStatus], alone: bool) -> str:
    if alone or len(runs) > 8:
        which = f"--kind {runs[0].failure}"
    else:
        which = "--run " + ",".join(str(item.run.number) for item in runs)
    return f"htsweep retry {shlex.quote(status.sweep)} {which}"


def _remedy(status: Status, runs: list[RunStatus], error: str, retry: str) -> _Remedy:
    first = runs[0]
    settings = first.batch.settings if first.batch else status.settings
    if first.failure == "out_of_memory":
        return _more_memory(runs, retry)
    if first.detail.startswith("out of disk"):
        return _more_disk(runs, retry)
    if "over max_outputs" in first.detail:
        return _Remedy([f"{retry} -s max_outputs=SIZE"], "raise or remove max_outputs, or exclude files with `outputs`")
    if first.detail.endswith(LEFTOVER):
        advice = "delete what a trial left there, or list it in .gitignore; a file to start from belongs under `inputs`"
        return _Remedy([f"{status.resubmission}  # after that"], advice)
    if first.failure == "timeout":
        return _Remedy([f"{retry} -s {_more_time(first)}"])
    if first.failure in ("crash", "setup"):
        from htsweep.engine import crashes  # and with it the snapshot's rules

        commands = [
            f"htsweep retry {shlex.quote(status.sweep)} --run {first.run.number} --backend local"
            "  # here, with the same code",
            f"{status.resubmission}  # after a fix, with today's code",
        ]
        log = best_log(status, first)
        text = "\n".join(tail(log)) if log else ""
        return _Remedy(commands, crashes.advice(status.store.project, first, settings, text, error))
    return _Remedy([retry])


def _more_time(item: RunStatus) -> str:
    assert item.batch
    setting, limit = backends.create(item.batch.backend).time_setting, item.batch.timeout(item.run)
    if setting and item.seen.failure and item.outcome:
        return f"{setting}={math.ceil(2 * item.outcome['seconds'] / 3600)}h"
    return f"timeout={2 * limit:g}" if limit else "checkpoint_every=4h"


def _more_disk(runs: list[RunStatus], retry: str) -> _Remedy:
    most = max(
        growth_ceiling(item.run.command.resources.disk_gb, item.batch.settings.recovery.max_disk)
        for item in runs
        if item.batch
    )
    return _Remedy([f"{retry} --disk {units.type_size(2 * most)}"])


def _more_memory(runs: list[RunStatus], retry: str) -> _Remedy:
    most = max(max(item.seen.memory_gb, item.run.command.resources.memory_gb) for item in runs)
    commands = [f"{retry} --memory {units.type_size(2 * most)}"]
    first = runs[0]
    nobody_blamed = first.seen.failure and first.seen.culprit is None
    if nobody_blamed and first.batch and len(first.batch.jobs[first.job]) > 1:
        advice = "these shared jobs, and the pool did not say which run was at fault; a retry gives each its own"
        return _Remedy(commands, advice)
    return _Remedy(commands)


def time_left(status: Status) -> float | None:
    """Seconds, if runs go on as many at a time as now.

    A running run keeps its own pace. Others take as long as their configuration's finished ones, or else running ones.
    """
    if "running" not in status.counts or not (typical := _typical_seconds(status)):
        return None
    usual, now = statistics.median(typical.values()), time.time()
    running = {(item.batch, item.job) for item in status.runs if item.state == "running"}
    jobs: dict[object, float] = {}
    for item in status.runs:
        if item.state in LIVE:
            left = _own_time_left(status, item)
            if left is None:
                left = max(typical.get(item.run.command.key, usual) - _spent(item, now), 0)
            jobs[item.batch, item.job] = jobs.get((item.batch, item.job), 0) + left
    return max(*jobs.values(), sum(jobs.values()) / len(running), 1)


def _own_time_left(status: Status, item: RunStatus) -> float | None:
    progress = status.progress.get(item.run.number)
    return progress.seconds_left if progress else None


def _spent(item: RunStatus, now: float) -> float:
    """Of a packed job, only the start is known, and that is its first run's."""
    is_first = item.batch and item.batch.jobs[item.job][0].number == item.run.number
    return now - item.seen.since if item.state == "running" and item.seen.since and is_first else 0


def _typical_seconds(status: Status) -> dict[object, float]:
    """Of each configuration that has finished runs, or running ones whose pace is known."""
    taken: dict[object, list[float]] = {}
    expected: dict[object, list[float]] = {}
    for item in status.runs:
        if item.state == "done" and item.outcome:
            taken.setdefault(item.run.command.key, []).append(item.outcome["seconds"])
        elif (progress := status.progress.get(item.run.number)) and progress.seconds_in_all:
            expected.setdefault(item.run.command.key, []).append(progress.seconds_in_all)
    return {key: statistics.median(times) for key, times in (expected | taken).items()}


def follow_ups(status: Status) -> list[str]:
    """A sentence for each way in which follow-up steps of done runs fell short."""
    short: dict[tuple[str, str, str], list[int]] = {}
    for item in status.runs:
        if item.state != "done" or not item.outcome:
            continue
        for step in item.outcome.get("steps", ()):
            if step["state"] != "done":
                short.setdefault((step["name"], step["state"], step["reason"]), []).append(item.run.number)
    return [
        f"follow-up {name}: {len(runs):,} {state} ({reason}); see `htsweep logs {status.sweep} {runs[0]}`"
        for (name, state, reason), runs in short.items()
    ]
