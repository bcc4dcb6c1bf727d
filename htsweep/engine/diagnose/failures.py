"""Grouping failed runs by cause, with advice on what to do next."""

from __future__ import annotations

import math
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from htsweep import backends
from htsweep.backends import job_files
from htsweep.backends.base import HELD_FOR_DISK_SPACE
from htsweep.backends.shared_filesystem import GONE_WITHOUT_LOG, LOG_NOT_WRITABLE
from htsweep.config.settings import Settings, growth_ceiling
from htsweep.engine.diagnose import nodes
from htsweep.engine.state.status import Status
from htsweep.model import input_placeholders, parameters, units
from htsweep.run_status import RunStatus
from htsweep.staging import code_snapshot
from htsweep.worker import LEFTOVER_DETAIL

_ERROR_LINE = re.compile(r"(error|exception|fatal|fault|abort)\w*\b", re.I)
_NOISE_PREFIXES = ("htsweep: ", "Set the environment variable HYDRA_FULL_ERROR")
_HELD_ADVICE = (
    "the recovery policy releases or fails these, unless they were held by hand (condor_release, scontrol release)"
)
_HELD_FOR_DISK_ADVICE = "`htsweep status` releases these once their outputs fit"
_NO_INTERNET_ADVICE = "the machine may have no internet access; download files beforehand, and list them under `inputs`"
# Maps where to search and the text to find to the advice. The first match wins.
_KNOWN_CRASHES = {
    ("log", "Could not override 'seed'"): (
        'this Hydra config has no `seed`; set seed_args to its own key, such as ["trainer.seed={seed}"]'
    ),
    ("error", "ModuleNotFoundError"): (
        "the job's Python lacks this module; add it to the project's dependencies and run `htsweep env build`"
    ),
    ("detail", "were built for"): "build them where jobs run, with `htsweep env build --force`, or use a container",
    ("detail", "SIGKILL"): "the kernel sends SIGKILL when memory runs out",
    ("detail", "in the background"): "if the script redirects the program's output, that file is in the run's tarball",
    ("detail", "middle of the script"): (
        "if the script is meant to go on after this failure, end that line with `|| true`"
    ),
}


@dataclass
class _Remedy:
    commands: list[str]
    advice: str = ""


@dataclass
class FailureGroup:
    """Runs that failed, or are held, for the same reason."""

    cause: str
    runs: list[RunStatus]
    shared: list[str]  # parameters, seed or machine that set these runs apart from the sweep
    log: Path | None  # of the first run
    advice: str
    commands: list[str]


def read_log_tail(path: Path, size: int = 8192) -> list[str]:
    """Return a log's last lines as a terminal would show them, without the path of the job's sandbox."""
    try:
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - size, 0))
            text = stream.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    sandbox = r"/[\w./-]*/(htsweep-\w+/\d+|dir_\d+(/scratch)?)/(run/parent/)?work/"  # no longer exists
    text = re.sub(sandbox, "", text)
    return [line for raw in text.split("\n") if (line := raw.rstrip().rpartition("\r")[2])]


def find_best_log(status: Status, run_status: RunStatus) -> Path | None:
    """Return the log that is most likely to explain a run's failure."""
    paths = [status.store.log_path(run_status.run.number, stream) for stream in ("err", "out")]
    if run_status.batch:
        paths += [job_files.job_log_path(run_status.batch, job, "err") for job in (run_status.job, "worker")]
    logs = [path for path in paths if path.is_file() and path.stat().st_size]
    if run_status.detail.endswith("before a pipe"):
        # After `2>&1 | tee`, the error is in stdout.
        logs = [path for path in logs if _find_error_line(read_log_tail(path))] or logs
    return next(iter(logs), None)


def _find_error_line(lines: list[str]) -> str:
    """Return the line that names the error. It need not be the last, since libraries print as they shut down."""
    if any(line.startswith("Traceback") for line in lines):
        for above, line in reversed(list(zip(lines, lines[1:]))):
            if above.startswith("  ") and re.match(r"[\w.]+(: |$)", line):
                return line
    for line in reversed(lines[-30:]):
        is_noise = line[0].isspace() or line.startswith(_NOISE_PREFIXES)
        if not is_noise and _ERROR_LINE.search(line):
            return line
    return ""


def generalize_message(text: str) -> str:
    """Return a message without the numbers, paths and hosts that differ from run to run."""
    return re.sub(r"\S*[/@]\S*|0x[0-9a-f]+|[-+]?\d[\d.e+-]*", "#", text)


def group_by_cause(status: Status, state: str = "failed") -> list[FailureGroup]:
    """Group the runs in a state by their cause, the largest group first."""
    if state not in status.counts:
        return []
    by_cause: dict[tuple[object, ...], tuple[str, list[RunStatus]]] = {}
    for run_status in status.runs:
        if run_status.state != state:
            continue
        log = find_best_log(status, run_status) if run_status.failure in ("crash", "setup") else None
        error = _find_error_line(read_log_tail(log)) if log else ""
        key = run_status.failure, run_status.exit_code, generalize_message(run_status.detail), generalize_message(error)
        _, same_cause = by_cause.setdefault(key, (error, []))
        same_cause.append(run_status)
    kinds = Counter(key[0] for key in by_cause)
    groups = [_describe_group(status, runs, error, kinds[runs[0].failure] == 1) for error, runs in by_cause.values()]
    return sorted(groups, key=lambda group: -len(group.runs))


def _shared_traits(status: Status, runs: list[RunStatus]) -> list[str]:
    """Return the parameters, seed and machine that these runs have in common, but the whole sweep does not."""
    if len(runs) < 2:
        return []
    rows = [status.params[command] for command in {item.run.command for item in runs}]
    names = [name for name in status.varying if len({row.get(name) for row in rows}) == 1]
    shared = [parameters.format_label(rows[0], [name]) for name in names]
    shared += [_shared_seed(status, runs), _shared_machine(status, runs)]
    return list(filter(None, shared))


def _shared_seed(status: Status, runs: list[RunStatus]) -> str:
    seed = runs[0].run.seed
    submitted = (item for item in status.runs if item.batch)
    if seed >= 0 and all(item.run.seed == seed for item in runs) and any(item.run.seed != seed for item in submitted):
        return f"seed={seed}"
    return ""


def _shared_machine(status: Status, runs: list[RunStatus]) -> str:
    """Name the machine of all these runs. If it ran the whole sweep, only infrastructure failures name it."""
    machine = runs[0].machine
    if not machine or any(item.machine != machine for item in runs):
        return ""
    others_were_used = any(item.machine not in ("", machine) for item in status.runs)
    return f"machine {machine}" if others_were_used or runs[0].failure == "infrastructure" else ""


def _describe_group(status: Status, runs: list[RunStatus], error: str, alone: bool) -> FailureGroup:
    """Describe a group of runs. `alone` says that no other group has this kind of failure."""
    first = runs[0]
    log = find_best_log(status, first)
    if first.state == "held":
        cause = first.detail
        remedy = _Remedy([], _HELD_FOR_DISK_ADVICE if cause.startswith(HELD_FOR_DISK_SPACE) else _HELD_ADVICE)
    else:
        detail = re.sub(r"^out of memory:? ", "", first.detail)  # the kind of failure says so already
        cause = ": ".join(filter(None, [first.failure, detail, error]))
        retry = _retry_command(status, runs, alone)
        remedy = _suggest_remedy(status, runs, error, retry)
        if first.has_files and (first.failure == "timeout" or status.settings.resume_args):
            remedy.commands.append(f"{retry} --resume  # from where it stopped, if the program can")
    return FailureGroup(cause, runs, _shared_traits(status, runs), log, remedy.advice, remedy.commands)


def _retry_command(status: Status, runs: list[RunStatus], alone: bool) -> str:
    if alone or len(runs) > 8:
        selection = f"--kind {runs[0].failure}"
    else:
        selection = "--run " + ",".join(str(item.run.number) for item in runs)
    return f"htsweep retry {shlex.quote(status.sweep)} {selection}"


def _suggest_remedy(status: Status, runs: list[RunStatus], error: str, retry: str) -> _Remedy:
    first = runs[0]
    settings = first.batch.settings if first.batch else status.settings
    if first.failure == "out_of_memory":
        return _more_memory(runs, retry)
    if first.detail.startswith("out of disk"):
        return _more_disk(runs, retry)
    if "over max_outputs" in first.detail:
        return _Remedy([f"{retry} -s max_outputs=SIZE"], "raise or remove max_outputs, or exclude files with `outputs`")
    if first.detail.endswith(LEFTOVER_DETAIL):
        advice = "delete the leftover file, or list it in .gitignore; a file to start from belongs under `inputs`"
        return _Remedy([f"{status.resubmit_command}  # after that"], advice)
    if first.failure == "timeout":
        return _Remedy([f"{retry} -s {_more_time(first)}"])
    if first.detail.startswith((LOG_NOT_WRITABLE, GONE_WITHOUT_LOG)):
        return _remedy_for_missing_log(status, first, retry)
    log = find_best_log(status, first)
    text = "\n".join(read_log_tail(log)) if log else ""
    if advice := nodes.advise_on_job_log(text):
        return _Remedy([f"{status.resubmit_command}  # after that"], advice)
    if first.failure in ("crash", "setup"):
        commands = [
            f"htsweep retry {shlex.quote(status.sweep)} --run {first.run.number} --backend local"
            "  # here, with the same code",
            f"{status.resubmit_command}  # after a fix, with the current code",
        ]
        return _Remedy(commands, _advise_on_crash(status.store.project.root, first, settings, text, error))
    return _Remedy([retry])


def _remedy_for_missing_log(status: Status, run_status: RunStatus, retry: str) -> _Remedy:
    """Advise on a job that wrote no log. If no other job has either, a retry would fail in the same way."""
    has_failed_to_start = run_status.detail.startswith(LOG_NOT_WRITABLE)
    started = {(item.batch.backend, item.batch.origin) for item in status.runs if item.batch and item.machine}
    if run_status.batch and (run_status.batch.backend, run_status.batch.origin) in started:
        advice = "other jobs did start, so check your disk quota; if there is room, a node lacks the project's disk"
        return _Remedy([retry], advice if has_failed_to_start else "")
    if has_failed_to_start:
        return _Remedy([], nodes.check_write_access(status.store.project, LOG_NOT_WRITABLE).fix)
    advice = "if nobody cancelled these runs, `htsweep doctor --probe` shows whether jobs can write to the project"
    return _Remedy([retry], advice)


def _advise_on_crash(root: Path, run_status: RunStatus, settings: Settings, log: str, error: str) -> str:
    """Return advice on a crash, or "". `log` is the end of the run's log, and `error` the line that names the error."""
    evidence = {"log": log, "error": error, "detail": run_status.detail}
    known = next((advice for (where, sign), advice in _KNOWN_CRASHES.items() if sign in evidence[where]), "")
    known = known or (_NO_INTERNET_ADVICE if nodes.shows_no_internet(error) else "")
    advice = _advise_on_seed_flags(log, () if run_status.run.given_seed is None else settings.seed_args)
    advice += ", or `seed_key` to its key in the config file" if advice and settings.config else ""
    return advice or _advise_on_missing_file(root, run_status, settings, error) or known


def _advise_on_seed_flags(log: str, seed_args: tuple[str, ...]) -> str:
    """Return advice if the program rejected the seed flags that htsweep appends."""
    flags = [word.partition("=")[0] for word in seed_args if word.startswith("-")]
    rejected = re.findall(r"(?:unrecogni[sz]ed|no such option|unknown|unexpected|invalid option).*", log, re.I)
    if not any(flag.lstrip("-") in line for flag in flags for line in rejected):
        return ""
    advice = f"htsweep appends {' and '.join(flags)}; set seed_args in htsweep.yaml to what the program takes"
    if "--cfg" in log and "overrides" in log:
        advice += "; for a Hydra application, `style: hydra` in its sweep does that"
    return advice


def _advise_on_missing_file(root: Path, run_status: RunStatus, settings: Settings, error: str) -> str:
    """Return advice if the error is about a project file that was not transferred to the job."""
    for path in _candidate_files(root, run_status, error):
        name = posixpath.normpath(path.relative_to(root).as_posix())
        is_project_file = path.is_file() and not name.startswith("..")
        if is_project_file and (rule := code_snapshot.explain_exclusion(root, name, settings.exclude)):
            return f"{name} is in the project, but {rule} keeps it from jobs; change that, or list it under `inputs`"
        if path.is_file() and (entry := input_placeholders.find_matching(settings.inputs, name)):
            return f"{name} matches `{entry}`, so only some runs get it; list it under `inputs` too"
        if name.endswith("version.py") and path.parent != root and path.parent.is_dir() and not path.exists():
            return f"if installing the project writes {name}, install it here, and list that file under `inputs`"
    return ""


def _candidate_files(root: Path, run_status: RunStatus, error: str) -> Iterator[Path]:
    if file := re.search(r"No such file or directory: '([^/'][^']{0,200})'", error):
        yield root / file[1]
    scripts = [posixpath.dirname(word) for word in run_status.run.command.argv if re.fullmatch(r"[^/=][^=]*\.py", word)]
    for folder in ("", *scripts, *(run_status.batch.payload.imports if run_status.batch else ())):
        if module := _missing_module(error):
            module_path = root.joinpath(folder, *module.split("."))
            yield module_path.with_suffix(".py")
            yield from sorted(module_path.glob("*.py"))


def _missing_module(error: str) -> str:
    if module := re.search(r"No module named '?(\w[\w.]{0,200})", error):
        return module[1]
    member = re.search(r"cannot import name '(\w+)' from '([\w.]+)'", error)
    return f"{member[2]}.{member[1]}" if member else ""


def _more_time(run_status: RunStatus) -> str:
    """Return the KEY=VALUE setting that gives a run more time."""
    assert run_status.batch
    setting = backends.create(run_status.batch.backend).time_limit_setting
    limit = run_status.batch.timeout(run_status.run)
    if setting and run_status.seen.failure and run_status.outcome:
        return f"{setting}={math.ceil(2 * run_status.outcome['seconds'] / 3600)}h"
    return f"timeout={2 * limit:g}" if limit else "checkpoint_every=4h"


def _more_disk(runs: list[RunStatus], retry: str) -> _Remedy:
    largest = max(
        growth_ceiling(item.run.command.resources.disk_gb, item.batch.settings.recovery.max_disk)
        for item in runs
        if item.batch
    )
    return _Remedy([f"{retry} --disk {units.format_size_argument(2 * largest)}"])


def _more_memory(runs: list[RunStatus], retry: str) -> _Remedy:
    largest = max(max(item.seen.memory_gb, item.run.command.resources.memory_gb) for item in runs)
    commands = [f"{retry} --memory {units.format_size_argument(2 * largest)}"]
    first = runs[0]
    nobody_blamed = first.seen.failure and first.seen.culprit is None
    if nobody_blamed and first.batch and len(first.batch.jobs[first.job]) > 1:
        advice = "these runs shared jobs, and the pool did not say which run caused it; a retry separates them"
        return _Remedy(commands, advice)
    return _Remedy(commands)


def follow_up_notes(status: Status) -> list[str]:
    """Return a note for each reason why follow-up steps of done runs did not finish."""
    unfinished: dict[tuple[str, str, str], list[int]] = {}
    for run_status in status.runs:
        if run_status.state != "done" or not run_status.outcome:
            continue
        for step in run_status.outcome.get("steps", ()):
            if step["state"] != "done":
                unfinished.setdefault((step["name"], step["state"], step["reason"]), []).append(run_status.run.number)
    return [
        f"follow-up {name}: {len(runs):,} {state} ({reason}); see `htsweep logs {status.sweep} {runs[0]}`"
        for (name, state, reason), runs in unfinished.items()
    ]
