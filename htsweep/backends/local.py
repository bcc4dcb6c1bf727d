"""Runs a batch on this machine, in the foreground, with one long-lived worker for each slot."""

from __future__ import annotations

import os
import re
import selectors
import shutil
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.base import Backend, Observation, View
from htsweep.errors import Finding, HtsweepError
from htsweep.progress import bar, log
from htsweep.store import owner
from htsweep.store.batch import Batch


def slots(batch: Batch) -> int:
    """As many jobs at once as the cores and the memory can hold. GPUs are not shared unless -p says so."""
    if batch.settings.max_parallel:
        return min(batch.settings.max_parallel, len(batch.jobs))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / units.GB
    asked = {run.command.resources for run in batch.runs}
    fitting = (
        1 if one.gpus else min(cores // (one.cpus * batch.settings.nodes), int(memory / one.memory_gb)) for one in asked
    )
    return max(1, min(*fitting, len(batch.jobs)))


def furnish(batch: Batch, sandbox: Path) -> list[str]:
    """Make a folder look like a job's sandbox, with the sweep's folder as its outbox. Returns the command to start."""
    sandbox.mkdir(exist_ok=True)
    inputs = [batch.project.root / file.path for file in batch.payload.files]
    for path in (*inputs, batch.anchor / "../cancelled.json", batch.anchor / "../jobs"):
        (sandbox / path.name).symlink_to(path)
    (sandbox / "out").symlink_to(batch.home)
    for url in batch.payload.urls:
        (sandbox / url.rstrip("/").rpartition("/")[2]).symlink_to(url.removeprefix("file://"))
    command = ["bash", batch.payload.launcher]
    if image := _image(batch):
        visible = {
            sandbox,
            batch.results,
            *filter(None, map(batch.source, batch.runs)),
            *inputs,
            *(url.removeprefix("file://") for url in batch.payload.urls),
        }
        options = [word for path in visible for word in ("--bind", str(path))]
        options += ["--nv"] * any(run.command.resources.gpus for run in batch.runs)
        return ["apptainer", "-q", "exec", "--contain", "--pwd", str(sandbox), *options, image, *command]
    return command


def _image(batch: Batch) -> str:
    staged = batch.payload.file("container")
    return str(batch.project.root / staged.path) if staged else batch.payload.image.removeprefix("file://")


class _Slot:
    def __init__(self, batch: Batch, sandbox: Path, errors: IO[bytes]) -> None:
        command = [*furnish(batch, sandbox), f"jobs/{job_files.name(0)}", "-"]
        pipe = subprocess.PIPE
        # In its own session a worker hears of Ctrl-C from us alone, and so ends its program exactly once.
        self.worker: Any = subprocess.Popen(
            command, cwd=sandbox, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0, start_new_session=True
        )
        self.job = -1

    def give(self, job: int) -> None:
        self.job = job
        with suppress(BrokenPipeError):
            self.worker.stdin.write(f"jobs/{job_files.name(job)} {job}\n".encode())


class Local(Backend):
    foreground = True

    def render(self, batch: Batch) -> dict[str, str]:
        for finding in self.examine(batch):
            if finding.level == "error":
                raise HtsweepError(finding.text, finding.fix)
        return job_files.render(batch, spawn=True)

    def examine(self, batch: Batch) -> Iterator[Finding]:
        if _image(batch) and not shutil.which("apptainer"):
            fix = "install it, or run without the container: -s environment.container="
            yield Finding("error", "a container needs apptainer, which is not on PATH", fix)
        for url in batch.payload.urls:
            if not (url.startswith("file://") and os.path.exists(url.removeprefix("file://"))):
                yield Finding("error", f"the input {url} cannot be had here", "name a local copy: -s 'inputs=[PATH]'")
        yield Finding("ok", f"this machine runs {slots(batch)} of these at a time")

    def adapt(
        self, typed: dict[str, Any], options: Mapping[str, Any], mounts: Sequence[Mapping[str, str]]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        if typed.get("environment", {}).get("container") and not shutil.which("apptainer"):
            log.warning("the image is not used, because apptainer is not on PATH; the function runs in this Python")
            typed = typed | {"environment": typed["environment"] | {"container": ""}}
        return super().adapt(typed, options, mounts)

    def shell(self, batch: Batch) -> None:
        with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
            subprocess.call([*furnish(batch, Path(scratch)), f"jobs/{job_files.name(0)}", "shell"], cwd=scratch)

    def submit(self, batch: Batch) -> dict[str, Any]:
        waiting = iter(range(len(batch.jobs)))
        with (
            _slots(batch) as (selector, open_slot),
            open(batch.folder / "journal.txt", "a", buffering=1) as journal,
            bar(what=batch.sweep, total=len(batch.runs), delay=0.2) as progress,
        ):
            idle, failed = [open_slot() for _ in range(slots(batch))], 0
            while True:
                for slot, job in zip(idle, waiting):
                    journal.write(f"{job} started {time.time():.0f}\n")
                    slot.give(job)
                idle = []
                if all(key.data.job < 0 for key in selector.get_map().values()):
                    return {}
                ready = selector.select(timeout=2)
                if not batch.anchor.exists():
                    raise HtsweepError(f"{batch.results} was deleted, so its unfinished runs are ended", "submit again")
                for key, _ in ready:
                    slot = key.data
                    answer = slot.worker.stdout.readline()
                    if slot.job >= 0:
                        status = int(answer or slot.worker.wait())
                        journal.write(f"{slot.job} ended {status}\n")
                        failed += status != 0
                        progress.set_postfix_str(f"{failed} failed" if failed else "", refresh=False)
                        progress.update(len(batch.jobs[slot.job]))
                    if not answer:  # the worker itself died
                        selector.unregister(key.fileobj)
                    idle += [slot] if answer else [open_slot()] if slot.job >= 0 else []
                    slot.job = -1
                owner.renew(batch.folder)

    def observe(self, batches: Sequence[Batch], ask: bool, act: bool) -> list[View]:
        return [self._view(batch) for batch in batches]

    def _view(self, batch: Batch) -> View:
        live = owner.alive(batch.folder)
        interrupted = Observation("cancelled", detail="interrupted")
        view = View(Observation("queued") if live else interrupted)
        journal = batch.folder / "journal.txt"
        *lines, last = journal.read_text("ascii", "replace").split("\n") if journal.exists() else [""]
        entries = [re.fullmatch(r"(\d+) (started|ended) (-?\d+)", line) for line in lines]
        if not all(entries) or (last and not live):
            view.notes.append(f"batch {batch.number} has a damaged line in its journal; the outcomes filled the gap")
        for job, event, value in (entry.groups() for entry in entries if entry):
            if event == "ended":
                view.jobs[int(job)] = Observation("done", exit_code=int(value), starts=1)
            else:
                running = Observation("running", since=float(value))
                view.jobs[int(job)] = (running if live else interrupted)._replace(starts=1)
        return view

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """Workers here read the batch's own list of cancelled runs, and stop by themselves."""
        return range(len(batch.jobs))


@contextmanager
def _slots(batch: Batch) -> Iterator[tuple[selectors.BaseSelector, Any]]:
    """A selector and a way to open slots in it. Leaving the block ends every worker and removes the sandboxes."""
    opened: list[_Slot] = []
    with (
        tempfile.TemporaryDirectory(prefix="htsweep-") as scratch,
        selectors.DefaultSelector() as selector,
        open(job_files.job_log(batch, "worker", "err"), "ab") as errors,
    ):

        def open_slot() -> _Slot:
            opened.append(_Slot(batch, Path(scratch, str(len(opened))), errors))
            owner.claim(batch.folder, *(slot.worker.pid for slot in opened))
            selector.register(opened[-1].worker.stdout, selectors.EVENT_READ, opened[-1])
            return opened[-1]

        try:
            yield selector, open_slot
        finally:
            for slot in opened:
                slot.worker.stdin.close()
                if slot.job >= 0:
                    slot.worker.terminate()
            for slot in opened:
                slot.worker.wait()
                slot.worker.stdout.close()


create = Local
