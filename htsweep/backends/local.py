"""The local backend, which runs a batch in the foreground on this machine, with a long-lived worker per slot."""

from __future__ import annotations

import os
import re
import selectors
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

from htsweep.backends import job_files
from htsweep.backends.base import Backend, BatchState, JobState
from htsweep.backends.capabilities import OpensShell
from htsweep.backends.shared_filesystem import check_input_urls, container_image, create_sandbox, find_container_runtime
from htsweep.model import units
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.store import lease
from htsweep.store.batch import Batch, Receipt
from htsweep.util.console import progress_bar


def _count_slots(batch: Batch) -> int:
    """Return how many jobs to run at once, given the cores and memory. GPU jobs run one at a time without -p."""
    if batch.settings.max_parallel:
        return min(batch.settings.max_parallel, len(batch.jobs))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / units.GB
    requests = {run.command.resources for run in batch.runs}
    if any(request.gpus for request in requests):
        return 1
    by_cores = min(cores // (request.cpus * batch.settings.nodes) for request in requests)
    by_memory = min(int(memory_gb / request.memory_gb) for request in requests)
    return max(1, min(by_cores, by_memory, len(batch.jobs)))


class _WorkerPool:
    """Worker processes that each read job numbers from stdin, run the jobs, and print their exit statuses."""

    def __init__(self, batch: Batch, scratch: Path, errors: IO[bytes]) -> None:
        self.batch, self.scratch, self.errors = batch, scratch, errors
        self.size = _count_slots(batch)
        self.selector = selectors.DefaultSelector()
        self.workers: list[Any] = []  # every worker that was started, including dead ones
        self.idle: list[Any] = []
        self.busy: dict[Any, int] = {}  # the job that each busy worker is running

    def has_free_slot(self) -> bool:
        return len(self.busy) < self.size

    def start(self, job: int) -> None:
        worker = self.idle.pop() if self.idle else self._start_worker()
        self.busy[worker] = job
        with suppress(BrokenPipeError):
            worker.stdin.write(f"jobs/{job_files.file_name(job)} {job}\n".encode())

    def _start_worker(self) -> Any:
        sandbox, pipe = self.scratch / str(len(self.workers)), subprocess.PIPE
        command = [*create_sandbox(self.batch, sandbox), f"jobs/{job_files.file_name(0)}", "-"]
        # In a session of its own, a worker gets Ctrl-C only from us, so it stops its program exactly once.
        worker: Any = subprocess.Popen(
            command, cwd=sandbox, stdin=pipe, stdout=pipe, stderr=self.errors, bufsize=0, start_new_session=True
        )
        self.workers.append(worker)
        lease.acquire(self.batch.folder, *(process.pid for process in self.workers))
        self.selector.register(worker.stdout, selectors.EVENT_READ, worker)
        return worker

    def wait(self, seconds: float) -> dict[int, int]:
        """Wait up to `seconds`, and return the exit status of each job that finished."""
        statuses = {}
        for key, _ in self.selector.select(seconds):
            worker = key.data
            line = worker.stdout.readline()
            if worker in self.busy:
                statuses[self.busy.pop(worker)] = int(line or worker.wait())
            if line:
                self.idle.append(worker)
            else:  # the worker itself died
                self.selector.unregister(worker.stdout)
                self.idle = [other for other in self.idle if other is not worker]
        return statuses

    def close(self) -> None:
        for worker in self.workers:
            worker.stdin.close()
        for worker in self.busy:
            worker.terminate()
        for worker in self.workers:
            worker.wait()
            worker.stdout.close()
        self.selector.close()


class LocalBackend(Backend, OpensShell):
    runs_in_foreground = shares_filesystem = True

    def render(self, batch: Batch) -> dict[str, str]:
        for result in self.check(batch):
            if result.level == "error":
                raise HtsweepError(result.text, result.fix)
        return job_files.render(batch, job_files.SchedulerFeatures(starts_nodes=False, report_route="disk"))

    def check(self, batch: Batch) -> Iterator[CheckResult]:
        if container_image(batch) and not find_container_runtime(container_image(batch)):
            problem = "a container needs apptainer; a docker:// image can also use a working docker or podman"
            fix = "install one, or submit without the container: -s environment.container="
            yield CheckResult("error", problem, fix)
        yield from check_input_urls(batch)
        yield CheckResult("ok", f"this machine runs {_count_slots(batch)} of these jobs at a time")

    def can_run_container(self, container: str) -> bool:
        return find_container_runtime(container) is not None

    render_shell = render

    def open_shell(self, batch: Batch) -> None:
        with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
            command = create_sandbox(batch, Path(scratch), terminal=os.isatty(0))
            subprocess.call([*command, f"jobs/{job_files.file_name(0)}", "shell"], cwd=scratch)

    def submit(self, batch: Batch) -> Receipt:
        pending = iter(range(len(batch.jobs)))
        with (
            tempfile.TemporaryDirectory(prefix="htsweep-") as scratch,
            open(job_files.job_log_path(batch, "worker", "err"), "ab") as errors,
            closing(_WorkerPool(batch, Path(scratch), errors)) as pool,
            open(batch.folder / "journal.txt", "a", buffering=1) as journal,
            progress_bar(batch.runs, description=batch.sweep, delay=0.2) as progress,
        ):
            failed = 0
            while True:
                while pool.has_free_slot() and (job := next(pending, None)) is not None:
                    journal.write(f"{job} started {time.time():.0f}\n")
                    pool.start(job)
                if not pool.busy:
                    return Receipt()
                statuses = pool.wait(2)
                if not batch.token_folder.exists():
                    problem = f"{batch.results} was deleted, so its unfinished runs were stopped"
                    raise HtsweepError(problem, "submit again")
                for job, status in statuses.items():
                    journal.write(f"{job} ended {status}\n")
                    if status:
                        failed += 1
                        progress.set_postfix_str(f"{failed} failed", refresh=False)
                    progress.update(len(batch.jobs[job]))
                lease.renew(batch.folder)

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        return [self._read_journal(batch) for batch in batches]

    def _read_journal(self, batch: Batch) -> BatchState:
        is_active = lease.is_held(batch.folder)
        interrupted = JobState("cancelled", detail="interrupted")
        state = BatchState(JobState("queued") if is_active else interrupted)
        journal = batch.folder / "journal.txt"
        *lines, partial_line = journal.read_text("ascii", "replace").split("\n") if journal.exists() else [""]
        entries = [re.fullmatch(r"(\d+) (started|ended) (-?\d+)", line) for line in lines]
        if not all(entries) or (partial_line and not is_active):
            problem = f"batch {batch.number} has a damaged line in its journal"
            state.notes.append(f"{problem}; the runs' outcomes were used instead")
        for job, event, value in (entry.groups() for entry in entries if entry):
            if event == "ended":
                state.jobs[int(job)] = JobState("done", exit_code=int(value), starts=1)
            else:
                running = JobState("running", since=float(value))
                state.jobs[int(job)] = (running if is_active else interrupted)._replace(starts=1)
        return state

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Do nothing: local workers read the batch's list of cancelled runs and stop those runs themselves."""
        return range(len(batch.jobs))


create = LocalBackend
