"""A job: one or several runs in one sandbox.

job.sh FILE INDEX   run one job of a job file
job.sh FILE -       run each `FILE INDEX` line of standard input, answering with its exit status
job.sh FILE shell   open a shell in the sandbox of the file's first run
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import contextmanager, suppress

from . import EXIT_CHECKPOINT, EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE, JOB_FORMAT, MACHINE_FAULTS, slot
from .attempt import Attempt
from .outbox import Outbox
from .process import Alarm, Family
from .sandbox import Sandbox, Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

OUTBOX = "out"


def read_job(file: str, index: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A job file holds the Python to prefer (for job.sh), the batch's settings, then a line of runs per job."""
    with open(file, "rb") as stream:
        lines = stream.readlines()
    spec = json.loads(lines[1])
    if spec.get("format") != JOB_FORMAT:
        print(f"htsweep: {file} has format {spec.get('format', 1)}; this worker reads {JOB_FORMAT}", file=sys.stderr)
        raise SystemExit(EXIT_GIVE_UP)
    return spec, json.loads(lines[2 + index - spec["first_job"]])


class Job:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.alarm = Alarm()
        self.family = Family(self.alarm)
        self.sandbox = Sandbox(spec)
        self.rank = int(os.environ.get("HTSWEEP_NODE") or os.environ.get("_CONDOR_PROCNO") or 0) * (spec["nodes"] > 1)
        self.deadline = time.monotonic() + (spec.get("job_timeout") or float("inf"))
        self.position = sys.argv[1:3]  # the job file, and the job's index
        self.fresh = True  # whether the next attempt starts from the snapshot
        self.cancellations: tuple[int, set[int]] = (0, set())

    def cancelled(self) -> set[int]:
        with suppress(OSError, ValueError):
            changed = os.stat("cancelled.json").st_mtime_ns
            if changed != self.cancellations[0]:
                with open("cancelled.json") as stream:
                    self.cancellations = (changed, set(json.load(stream)["runs"]))
        return self.cancellations[1]

    def prepare(self, run: dict[str, Any]) -> None:
        if self.fresh:
            try:
                self.sandbox.reset(run)
            except OSError as problem:
                raise Unfit("infrastructure", f"cannot unpack the job: {problem}", elsewhere=True) from None
            self.fresh = False

    def execute(self, runs: list[dict[str, Any]]) -> int:
        saved = self.sandbox.restore(runs[0])  # only evaluations differ in what they are given, and they share no job
        self.fresh = saved is None
        state = saved or {"statuses": [], "progress": None, "peak": 0}
        statuses = state["statuses"]
        for run in runs[len(statuses) :]:
            if self.alarm.stopping:
                statuses.append(EXIT_TRY_ELSEWHERE)
                break
            # A pool may notice too much memory only once the next run has begun, which is not to blame for it.
            if len(runs) > 1 and state["peak"] <= slot.memory():
                slot.announce(run["run"])
            status = EXIT_GIVE_UP if run["run"] in self.cancelled() else self._run(run, state)
            if status == EXIT_CHECKPOINT:
                self.sandbox.save(state, OUTBOX)
                return status
            statuses.append(status)
        if len(statuses) == 1:
            return statuses[0]
        # A repeat of a packed job would do its finished runs twice, so it asks for one only if none got anywhere.
        return EXIT_TRY_ELSEWHERE if set(statuses) <= MACHINE_FAULTS else int(any(statuses))

    def _run(self, run: dict[str, Any], state: dict[str, Any]) -> int:
        spec = self.spec
        outbox = Outbox("for-node-0" if self.rank else OUTBOX, spec["batch"], run["run"])
        while True:
            progress = state["progress"]
            if progress is None:
                totals = dict.fromkeys(("seconds", "peak", "checkpoints", "idle"), 0)
                progress = state["progress"] = {"started": time.time(), "saved": None, **totals}
                progress.update(begun={}, unkept=[])  # of files, for `stretches`
                outbox.clear_logs()
            with _tailable(outbox.logs):
                attempt = Attempt(self, run, outbox, progress)
                status, outcome = attempt.execute()
            if status == EXIT_CHECKPOINT:
                if spec["scheduler_checkpoints"]:
                    return status
                continue
            state["peak"] = max(state["peak"], progress["peak"])
            tries = state.pop("tries", 0) + 1
            outcome.update(tries=tries, ended=round(time.time(), 3))
            status = self._report(attempt, status, outcome)
            state["progress"], self.fresh = None, True
            crashed = status not in (0, EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE)
            again = crashed and not spec["scheduler_retries"] and tries <= spec["retries"]
            by_scheduler = spec["scheduler_checkpoints"] and status in MACHINE_FAULTS
            if again or by_scheduler or (crashed and spec["scheduler_retries"] and spec["retries"]):
                outbox.keep(outcome["ended"])
            if not again:
                return status
            state["tries"] = tries

    def _report(self, attempt: Attempt, status: int, outcome: dict[str, Any]) -> int:
        outbox, progress = attempt.outbox, attempt.progress
        size = disk = 0
        try:
            said, unpacked = attempt.pack()
            outcome.update(said)
            size = os.path.getsize(outbox.tarball)
            disk = self.spec["environment_bytes"] + size + unpacked
            large = self.spec.get("large")
            if large and size > large["above"] and not status:  # only a success, as some stores take a name just once
                name = f"{large['prefix']}-{os.path.basename(outbox.tarball)}"
                os.replace(outbox.tarball, os.path.join("large", name))
                outcome["stored_at"] = f"{large['folder']}/{name}"
        except OSError as problem:
            with suppress(OSError):
                os.unlink(outbox.tarball + ".part")
            if not status:
                outcome.update(failure="bad_output", detail=f"cannot pack the results: {problem}")
                status = EXIT_GIVE_UP
        outbox.record(
            {
                **outcome,
                "stamp": self.spec["stamp"],
                **{name: round(progress[name], 4) for name in ("started", "seconds", "checkpoints")},
                "memory_gb": round(progress["peak"] / 1024**3, 4),
                "disk_gb": round(disk / 1024**3, 4),
                "tarball_bytes": size,
                "machine": slot.machine(),
            }
        )
        return status


@contextmanager
def _tailable(logs: tuple[str, str]) -> Iterator[None]:
    """condor_tail shows only the job's own streams, so the run's logs borrow their names for a while."""
    names = [(name, log) for name, log in zip(("_condor_stdout", "_condor_stderr"), logs) if os.path.isfile(name)]
    for name, log in names:
        os.rename(name, name + ".own")
        with suppress(OSError):
            os.link(log, name)
    try:
        yield
    finally:
        for name, _ in names:
            os.replace(name + ".own", name)


def main() -> int:
    file, index = sys.argv[1:3]
    if file in ("pack", "pip") or index == "shell":
        from . import tools
    if file in ("pack", "pip"):
        return tools.pip(*sys.argv[2:]) if file == "pip" else tools.pack_packages(*sys.argv[2:])
    spec, runs = read_job(file, int(index) if index.isdigit() else 0)
    job = Job(spec)
    if index == "shell":
        return tools.shell(job, runs[0])
    if index != "-":
        return job.execute(runs)
    for line in sys.stdin:
        file, index = job.position = line.split()
        status = job.execute(read_job(file, int(index))[1])
        if job.alarm.stopping:
            break
        print(status, flush=True)
    return 0
