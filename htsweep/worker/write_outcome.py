"""Complete the outbox of an attempt that has ended: write its tarball, and then its outcome."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from . import EXIT_GIVE_UP, OUTCOME_FORMAT, WORK_DIR, file_patterns
from .attempt import RunAttempt
from .outbox import UNFINISHED_SUFFIX
from .outputs import select_files
from .outputs.select_files import ChangedFiles
from .runtime import machine, read_tracking
from .runtime.attempt_state import AttemptEnding

if TYPE_CHECKING:
    from .spec import FullOutcome, Outcome, TarballNote

GB = 1024**3


def write_results(attempt: RunAttempt, ending: AttemptEnding, tries: int) -> tuple[Outcome, int]:
    """Write the attempt's tarball and outcome. Return the outcome and the job's exit status."""
    context, progress, status = attempt.context, attempt.progress, ending.status
    outcome: FullOutcome = {
        "format": OUTCOME_FORMAT,
        "run": context.run["run"],
        "stamp": context.header["stamp"],
        "exit_code": ending.exit_code,
        "signal": ending.signal,
        "failure": ending.failure,
        "detail": ending.detail,
        "tries": tries,
        "checkpoints": progress.checkpoints,
        "started": round(progress.started, 4),
        "ended": round(time.time(), 3),
        "seconds": round(progress.seconds, 4),
        "memory_gb": round(progress.peak / GB, 4),
        "disk_gb": 0,
        "tarball_bytes": 0,
        "machine": machine.machine_name(),
        "cpu_model": machine.cpu_model(),
        "gpu_model": machine.gpu_model() if context.run["gpus"] or os.environ.get("CUDA_VISIBLE_DEVICES") else "",
    }
    outcome.update(progress.packages)  # type: ignore[typeddict-item]  # mypy wants every optional key declared
    if ending.steps:
        outcome["steps"] = list(ending.steps)
    if not (attempt.command_started or progress.checkpoints):
        outcome["unbegun"] = True
    if ending.step is not None:
        outcome["step"] = ending.step
    try:
        _pack_outputs(attempt, ending, outcome)
        if outcome["failure"] and not status:
            status = EXIT_GIVE_UP
        if not status and not context.worker.rank:  # only after a success: some stores accept a name only once
            _move_large_tarball(attempt, outcome)
    except OSError as error:
        with suppress(OSError):
            os.unlink(context.outbox.tarball + ".part")
        if not status:
            outcome["failure"], outcome["detail"] = "bad_output", f"cannot pack the results: {error}"
            status = EXIT_GIVE_UP
    context.outbox.write_outcome(outcome)
    return outcome, status


def _pack_outputs(attempt: RunAttempt, ending: AttemptEnding, outcome: Outcome) -> None:
    """Write the tarball, and add the facts about the run's files to the outcome."""
    context, header, progress = attempt.context, attempt.header, attempt.progress
    sandbox, outbox = context.sandbox, context.outbox
    changes = ChangedFiles(sandbox, attempt.launch.cwd)
    sandbox.reads.record(progress, changes.stamps)
    if progress.read is not None and _sees_all_reads(attempt):
        read = read_tracking.build_record(progress.read, sandbox.initial_stamps, context.run["argv"], header["imports"])
        outcome["read"] = read_tracking.encode_record(read)
    selection = select_files.select_outputs(changes, unfinished=bool(ending.failure))
    excess = selection.enforce_limit(header["max_outputs"], header["metric_file"]) if header["max_outputs"] else ""
    if excess and not ending.failure:
        outcome["failure"], outcome["detail"] = "bad_output", excess
    if progress.checkpoints:
        from .outputs import metric_segments

        metric_segments.add_segments(selection, progress)
    stamp = header["stamp"] + (UNFINISHED_SUFFIX if outcome["failure"] else "")
    checksums: dict[str, int] = {}
    note = _tarball_note(selection.files, attempt, ending)
    content_bytes = outbox.pack_results(selection.files, stamp, note, checksums)
    tarball_bytes = os.path.getsize(outbox.tarball)
    sandbox_bytes = sum(stamp[0] for stamp in changes.stamps.values())
    outcome["tarball_bytes"], outcome["unpacked_bytes"] = tarball_bytes, content_bytes
    outcome["log_bytes"] = sum(os.path.getsize(log) for log in outbox.log_paths if os.path.exists(log))
    disk_bytes = header["environment_bytes"] + tarball_bytes + sandbox_bytes + outcome["log_bytes"]
    outcome["disk_gb"] = round(disk_bytes / GB, 4)
    if content_bytes >= select_files.LARGE_OUTPUT_BYTES:
        outcome["largest"] = selection.largest_groups(checksums)
    if changes.results and file_patterns.saves_everything(header["outputs"]):
        elsewhere = selection.metrics_outside_results()
        if elsewhere:
            outcome["outside_results"] = elsewhere[: select_files.MAX_LISTED]
    if selection.unsaved or ending.unsaved:
        outcome["left"] = [*selection.summarize_unsaved(), *ending.unsaved]


def _sees_all_reads(attempt: RunAttempt) -> bool:
    """Return whether no read is hidden by another machine's snapshot, or by bytecode that is kept elsewhere."""
    steps = (*attempt.header["steps"], *attempt.context.run["steps"])
    has_other_machines = any(step["kind"] == "nodes" or step.get("elsewhere") for step in steps)
    return not (has_other_machines or attempt.launch.variables().get("PYTHONPYCACHEPREFIX"))


def _tarball_note(files: dict[str, str], attempt: RunAttempt, ending: AttemptEnding) -> str:
    """Return the tarball's note, which is needed to resume from its files. Most tarballs need none."""
    progress, killed = attempt.progress, attempt.command_started and (ending.exit_code is None or bool(ending.signal))
    places = {name: path for name, path in files.items() if path != f"{WORK_DIR}/results/{name}"}
    note: TarballNote = {
        "places": places,
        "stretches": progress.checkpoints,
        "begun": progress.begun,
        "killed": killed,
        "installed": progress.packages if ending.failure else {},
    }
    return json.dumps(note) if places or progress.checkpoints or killed or ending.failure else ""


def _move_large_tarball(attempt: RunAttempt, outcome: Outcome) -> None:
    """Move a large tarball to large/, from where the scheduler transfers it to the site's staging area."""
    large, tarball = attempt.header["large"], attempt.context.outbox.tarball
    if large and outcome["tarball_bytes"] > large["above"]:
        name = f"{large['prefix']}-{os.path.basename(tarball)}"
        os.replace(tarball, os.path.join("large", name))
        outcome["stored_at"] = f"{large['folder']}/{name}"
