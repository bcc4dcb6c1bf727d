"""Why runs failed, in groups, with what to do next; and how long the rest will take."""

from __future__ import annotations

import re
import shlex
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from htsweep import params
from htsweep.backends import job_files
from htsweep.ops.status import Status
from htsweep.ops.tracker import RunStatus
from htsweep.values import LIVE

_ERROR_LINE = re.compile(r"(error|exception|fatal|fault|abort)\w*\b", re.I)
_ASIDES = ("htsweep: ", "Set the environment variable HYDRA_FULL_ERROR")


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
    text = re.sub(r"/[\w./-]*/(htsweep-\w+/\d+|dir_\d+(/scratch)?)/work/", "", text)  # the sandbox is long gone
    return [line for raw in text.split("\n") if (line := raw.rstrip().rpartition("\r")[2])]


def best_log(status: Status, item: RunStatus) -> Path | None:
    paths = [status.store.log(item.run.number, stream) for stream in ("err", "out")]
    if item.batch:
        paths += [job_files.job_log(item.batch, job, "err") for job in (item.job, "worker")]
    return next((path for path in paths if path.is_file() and path.stat().st_size), None)


def _last_error(lines: list[str]) -> str:
    """The line that names the error, which need not be the last: libraries go on talking as they shut down."""
    plain = [line for line in lines[-30:] if not line[0].isspace() and not line.startswith(_ASIDES)]
    raised = [b for a, b in zip(lines, lines[1:]) if a.startswith("  ") and re.match(r"[\w.]+(: |$)", b)]
    if raised and any(line.startswith("Traceback") for line in lines):
        return raised[-1]
    return next((line for line in reversed(plain) if _ERROR_LINE.search(line)), "")


def _generic(text: str) -> str:
    """A message without the numbers, paths and hosts that differ from run to run."""
    return re.sub(r"\S*[/@]\S*|0x[0-9a-f]+|[-+]?\d[\d.e+-]*", "#", text)


def groups(status: Status, state: str = "failed") -> list[Group]:
    found: dict[tuple[object, ...], tuple[str, list[RunStatus]]] = {}
    for item in status.runs if state in status.counts else ():
        if item.state == state:
            log = best_log(status, item) if item.failure in ("crash", "setup") else None
            error = _last_error(tail(log)) if log else ""
            key = (item.failure, item.exit_code, _generic(item.detail), _generic(error))
            found.setdefault(key, (error, []))[1].append(item)
    kinds = Counter(key[0] for key in found)
    made = [_group(status, runs, error, alone=kinds[runs[0].failure] == 1) for error, runs in found.values()]
    return sorted(made, key=lambda group: -len(group.runs))


def _shared(status: Status, runs: list[RunStatus]) -> list[str]:
    if len(runs) < 2:
        return []
    rows = [status.params[command] for command in {item.run.command for item in runs}]
    shared = [params.label(rows[0], [name]) for name in status.varying if len({row.get(name) for row in rows}) == 1]
    if len({item.run.seed for item in runs}) == 1 < len({item.run.seed for item in status.runs}):
        shared.append(f"seed={runs[0].run.seed}")
    machines = {item.machine for item in runs}
    blamed = runs[0].failure == "infrastructure" or len({item.machine for item in status.runs} - {""}) > 1
    if len(machines) == 1 and runs[0].machine and blamed:
        shared.append(f"machine {runs[0].machine}")
    return list(filter(None, shared))


def _group(status: Status, runs: list[RunStatus], error: str, alone: bool) -> Group:
    first, name = runs[0], shlex.quote(status.sweep)
    cause = ": ".join(filter(None, [first.failure, first.detail, error]))
    which = f"--kind {first.failure}" if alone else "--run " + ",".join(str(item.run.number) for item in runs[:8])
    retry = f"htsweep retry {name} " + (which if alone or len(runs) <= 8 else f"--kind {first.failure}")
    settings = first.batch.settings if first.batch else status.settings
    asked, advice = first.run.command.resources, ""
    flags = [word.partition("=")[0] for word in settings.seed_args if word.startswith("-")]
    if first.state == "held":
        cause, commands = first.detail, []
        advice = "the recovery policy releases or fails these, unless they were held by hand (condor_release)"
    elif first.failure == "out_of_memory":
        most = max(max(item.seen.memory_gb, item.run.command.resources.memory_gb) for item in runs)
        commands = [f"{retry} --memory {2 * most:g}"]
        if first.seen.failure and first.seen.culprit is None and first.batch and first.batch.jobs[first.job][1:]:
            advice = "these shared jobs, and the pool did not say which run was at fault; a retry gives each its own"
    elif first.detail.startswith("out of disk"):
        commands = [f"{retry} --disk {2 * (settings.recovery.max_disk or 8 * asked.disk_gb):g}"]
    elif first.failure == "timeout":
        limit = first.batch.timeout(first.run) if first.batch else 0
        commands = [f"{retry} -s timeout={2 * limit:g}" if limit else f"{retry} -s checkpoint_every=4h"]
    elif first.failure in ("crash", "setup"):
        commands = [
            f"htsweep retry {name} --run {first.run.number} --backend local  # here, with the same code",
            f"{status.resubmission}  # after a fix, with today's code",
        ]
        text = "\n".join(tail(log)) if (log := best_log(status, first)) else ""
        rejected = re.findall(r"(?:unrecogni[sz]ed|no such option|unknown|unexpected|invalid option).*", text, re.I)
        if any(flag.lstrip("-") in line for flag in flags for line in rejected):
            advice = f"htsweep appends {' and '.join(flags)}; set seed_args in htsweep.yaml to what the program takes"
            if "--cfg" in text and "overrides" in text:
                advice += "; for a Hydra application, `style: hydra` in its sweep does that"
        elif "Could not override 'seed'" in text:
            advice = 'this Hydra config has no `seed`; set seed_args to its own key, such as ["trainer.seed={seed}"]'
        elif "ModuleNotFoundError" in error:
            advice = "the job's Python lacks this module; add it to requirements.txt and run `htsweep env build`"
        elif "were built for" in first.detail:
            advice = "build them where jobs run, with `htsweep env build --force`, or use a container"
        elif "SIGKILL" in first.detail:
            advice = "the kernel sends SIGKILL when memory runs out"
    else:
        commands = [retry]
    return Group(cause, runs, _shared(status, runs), best_log(status, first), advice, commands)


def time_left(status: Status) -> float | None:
    """Seconds, if runs go on as many at a time as now and take as long as their configuration's finished ones."""
    if not {"done", "running"} <= status.counts.keys():
        return None
    taken: dict[object, list[float]] = {}
    for item in status.runs:
        if item.state == "done" and item.outcome:
            taken.setdefault(item.run.command.key, []).append(item.outcome["seconds"])
    running = {(item.batch, item.job) for item in status.runs if item.state == "running"}
    typical = {key: statistics.median(times) for key, times in taken.items()}
    usual, now = statistics.median(typical.values()), time.time()
    jobs: dict[object, float] = {}
    for item in status.runs:
        if item.state in LIVE:
            spent = now - item.seen.since if item.state == "running" and item.seen.since else 0
            job = (item.batch, item.job)
            jobs[job] = jobs.get(job, -spent) + typical.get(item.run.command.key, usual)
    left = [max(seconds, 0) for seconds in jobs.values()]
    return max(*left, sum(left) / len(running), 1)


def code_versions(status: Status) -> str:
    """A sentence, if the sweep's runs did not all use the same code."""
    by_batch = Counter(item.batch for item in status.runs if item.batch and item.state != "cancelled")
    sides = {(batch.runs[0].command.side, batch.payload.code) for batch in by_batch}
    if len(sides) == len({side for side, _ in sides}):  # sides are meant to differ
        return ""
    versions: dict[str, list[int]] = {}
    origins = {}
    for batch, count in by_batch.items():
        payload = batch.payload
        versions.setdefault(payload.code, []).append(count)
        origins[payload.code] = f" (commit {payload.commit[:7]}{', edited' * payload.dirty})" if payload.commit else ""
    parts = [f"{sum(counts):,} with {code[:8]}{origins[code]}" for code, counts in versions.items()]
    return f"the runs used different code: {', '.join(parts)}"


def follow_ups(status: Status) -> list[str]:
    """A sentence for each way in which follow-up steps of done runs fell short."""
    short: dict[tuple[str, str, str], list[int]] = {}
    for item in status.runs:
        for step in item.outcome.get("steps", ()) if item.outcome and item.state == "done" else ():
            if step["state"] != "done":
                short.setdefault((step["name"], step["state"], step["reason"]), []).append(item.run.number)
    return [
        f"follow-up {name}: {len(runs):,} {state} ({reason}); see `htsweep logs {status.sweep} {runs[0]}`"
        for (name, state, reason), runs in short.items()
    ]
