"""The worker's entry point. It executes a job: one or several runs in one sandbox.

job.sh FILE INDEX   run one job of a job file
job.sh FILE -       run each `FILE INDEX` line of standard input, and print its exit status
job.sh FILE shell   open a shell in the sandbox of the file's first run

In place of FILE, the words `pack`, `pip` and `build` call the functions of environment/build.py.
"""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING

from . import (
    EXIT_CHECKPOINT,
    EXIT_GIVE_UP,
    EXIT_RESTART,
    EXIT_TRY_ELSEWHERE,
    JOB_FORMAT,
    MACHINE_ERROR_EXITS,
    OUTBOX,
    UNFINISHED_EXITS,
    filesystem,
    write_outcome,
)
from .attempt import RunAttempt
from .outbox import Outbox
from .runtime import machine, report_channel
from .runtime.attempt_state import AttemptEnding, AttemptProgress, JobProgress
from .runtime.context import Worker

if TYPE_CHECKING:
    from .spec import JobHeader, RunSpec

MAX_UNSAVED_SECONDS = 60  # of finished runs that a packed job may hold before it saves them in a checkpoint


def read_job(file: str, index: int) -> tuple[JobHeader, list[RunSpec]]:
    with open(file, "rb") as stream:
        lines = stream.readlines()
    header = json.loads(lines[1])
    if header.get("format") != JOB_FORMAT:
        print(f"htsweep: {file} has format {header.get('format', 1)}; this worker reads {JOB_FORMAT}", file=sys.stderr)
        raise SystemExit(EXIT_GIVE_UP)
    return header, json.loads(lines[2 + index - header["first_job"]])


def _execute_job(worker: Worker, runs: list[RunSpec]) -> int:
    """Execute the job's runs that have not finished yet, and return the job's exit status."""
    worker.channel = report_channel.create_channel(worker.header, int(worker.job_args[1]))
    state = _restore_state(worker, runs)
    for run in runs[len(state.statuses) :]:
        if worker.signals.stopping:
            state.end_run(EXIT_TRY_ELSEWHERE)
            break
        if worker.has_made_progress and worker.time_is_up:
            return EXIT_RESTART
        # A pool may notice excess memory only after the next run has started. That run must not get the blame.
        if len(runs) > 1 and state.peak <= machine.slot_memory():
            machine.log_run_start(run["run"])
        is_wanted = run["run"] not in worker.cancelled_runs()
        status = _execute_run(worker, run, state) if is_wanted else EXIT_GIVE_UP
        if status in UNFINISHED_EXITS:
            return status
        worker.has_made_progress = True
        if status != EXIT_CHECKPOINT:
            state.end_run(status, tried=is_wanted)
        if _should_return_run(worker, runs, state, status):
            worker.channel.return_runs(state.statuses)
        if status == EXIT_CHECKPOINT or _needs_checkpoint(worker, runs, state):
            worker.sandbox.save_checkpoint(state.to_json(), worker.channel.checkpoint)
            return EXIT_CHECKPOINT
    if len(state.statuses) == 1:
        return state.statuses[0]
    return EXIT_TRY_ELSEWHERE if state.is_on_bad_machine else int(any(state.statuses))


def _restore_state(worker: Worker, runs: list[RunSpec]) -> JobProgress:
    """Restore the job from its checkpoint, or from its list of returned runs if that list is further on."""
    checkpoints = [worker.channel.checkpoint, os.path.basename(worker.channel.stop_checkpoint)]
    saved = worker.sandbox.restore_checkpoint(runs[0], checkpoints)  # all runs of a job are given the same files
    state = JobProgress.from_json(saved) if saved else JobProgress()
    returned = worker.channel.returned_statuses()
    if saved and not worker.channel.is_shared_disk:
        # The checkpoint's copies of these runs must not be returned again: they could replace newer files.
        for run in runs[: len(returned)]:
            Outbox(OUTBOX, worker.header["batch"], run["run"]).discard()
        if len(returned) >= len(state.statuses):
            filesystem.remove(f"{OUTBOX}/{worker.channel.statuses_file}")
    if len(returned) > len(state.statuses):
        state = JobProgress()
        state.statuses = returned
    state.here = []
    if state.progress is None:
        worker.sandbox.mark_used()
    return state


def _should_return_run(worker: Worker, runs: list[RunSpec], state: JobProgress, status: int) -> bool:
    """Return whether a packed job should return its last run now, before the job continues or restarts."""
    if len(runs) == 1 or status == EXIT_CHECKPOINT:
        return False
    if state.is_on_bad_machine:  # so far the job would be repeated
        return False
    if worker.signals.stopping:  # the stop may be what ended the run
        return status not in MACHINE_ERROR_EXITS
    return len(state.statuses) < len(runs)  # the last run is returned when the job ends


def _needs_checkpoint(worker: Worker, runs: list[RunSpec], state: JobProgress) -> bool:
    """Return whether a kill would lose too much work in finished runs that could not be returned."""
    continues = len(state.statuses) < len(runs) and not worker.signals.stopping
    return continues and worker.header["scheduler_checkpoints"] and worker.channel.unsaved_seconds > MAX_UNSAVED_SECONDS


def _execute_run(worker: Worker, run: RunSpec, state: JobProgress) -> int:
    """Attempt one run until it has finished or the scheduler must take a checkpoint. Return the exit status."""
    header = worker.header
    outbox = Outbox("unsent" if worker.rank else OUTBOX, header["batch"], run["run"])
    while True:
        if state.progress is None:
            state.progress = AttemptProgress()
            outbox.clear_logs()
        with machine.expose_logs(outbox.logs):
            attempt = RunAttempt(worker, run, outbox, state.progress)
            ending = attempt.execute()
        if ending.status == EXIT_CHECKPOINT:
            if header["scheduler_checkpoints"]:
                return EXIT_CHECKPOINT
            continue
        if _save_for_restart(worker, attempt, ending, state):
            write_outcome.write_results(attempt, ending, state.tries + 1)  # in case no other start comes
            return EXIT_RESTART
        state.peak = max(state.peak, state.progress.peak)
        state.progress = None
        state.tries += 1
        outcome, status = write_outcome.write_results(attempt, ending, state.tries)
        for step in attempt.steps:
            step.deliver(outcome, status)
        worker.sandbox.mark_used()
        retry = _is_crash(status) and not header["scheduler_retries"] and state.tries <= header["retries"]
        # An evicted attempt is not archived: a pool may evict a job many times, which would fill the quota.
        if retry or (_scheduler_may_retry(header, status) and not worker.signals.stopping):
            outbox.archive_attempt(outcome["ended"])
        if not retry:
            state.tries = 0
            return status


def _save_for_restart(worker: Worker, attempt: RunAttempt, ending: AttemptEnding, state: JobProgress) -> bool:
    """Save a checkpoint if the scheduler stopped the run. Return whether the job must ask to be started again.

    HTCondor restarts an evicted job automatically. The checkpoint is returned with the outbox, and is a job input.
    """
    is_out_of_time = ending.failure == "timeout" and worker.time_is_up
    if not (worker.header["scheduler_checkpoints"] and (is_out_of_time or worker.signals.stopping)):
        return False
    can_resume = attempt.try_checkpoint()
    if can_resume:
        os.makedirs(os.path.dirname(worker.channel.stop_checkpoint), exist_ok=True)
        worker.sandbox.save_checkpoint(state.to_json(), worker.channel.stop_checkpoint)
    return worker.channel.is_shared_disk and (can_resume or (is_out_of_time and worker.has_made_progress))


def _is_crash(status: int) -> bool:
    return status not in (0, EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE, *UNFINISHED_EXITS)


def _scheduler_may_retry(header: JobHeader, status: int) -> bool:
    if status in MACHINE_ERROR_EXITS and header["scheduler_checkpoints"]:
        return True
    return _is_crash(status) and header["scheduler_retries"] and header["retries"] > 0


def _serve_jobs(worker: Worker) -> None:
    """Execute each job that standard input names, and print its exit status. The local backend uses this."""
    worker.signals.parent_pipes.append(sys.stdin.fileno())  # the parent may have died before its pid was noted
    for line in sys.stdin:
        file, index = worker.job_args = line.split()
        status = _execute_job(worker, read_job(file, int(index))[1])
        if worker.signals.stopping:
            break
        print(status, flush=True)


def main() -> int:
    file, index = sys.argv[1:3]
    if file in ("pack", "pip"):
        from .environment import build

        return build.run_pip(*sys.argv[2:]) if file == "pip" else build.pack_folder(*sys.argv[2:])
    if file == "build":
        from .environment import build

        return build.build_environment(*sys.argv[2:])
    header, runs = read_job(file, int(index) if index.isdigit() else 0)
    if header["private"]:
        os.umask(0o077)
    worker = Worker(header)
    if index == "shell":
        from . import interactive_shell

        interactive_shell.open_shell(worker, runs[0])
    elif index == "-":
        _serve_jobs(worker)
    else:
        return _execute_job(worker, runs)
    return 0
