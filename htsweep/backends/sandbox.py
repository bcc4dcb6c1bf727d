"""What backends share whose jobs see the project's own files: a sandbox made of links."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from htsweep.backends import job_files
from htsweep.errors import Finding
from htsweep.names import DOCKER, UNPUSHED
from htsweep.staging.images import builders
from htsweep.store.batch import Batch


def links(batch: Batch) -> dict[str, Path]:
    """What makes a folder look like a job's sandbox, with the sweep's folder as its outbox."""
    shared = (*_inputs(batch), batch.anchor / "../cancelled.json", batch.anchor / "../jobs")
    fetched = {job_files.fetched_as(url): Path(url.removeprefix("file://")) for url in batch.urls}
    return {path.name: path for path in shared} | {"out": batch.home} | fetched


def furnish(batch: Batch, sandbox: Path, terminal: bool = False) -> list[str]:
    """Make the links. Returns the command to start."""
    sandbox.mkdir(exist_ok=True)
    for name, path in links(batch).items():
        (sandbox / name).symlink_to(path)
    return command(batch, str(sandbox), image(batch) and runner(image(batch)), terminal)


def command(batch: Batch, sandbox: str, program: str | None, terminal: bool = False) -> list[str]:
    """It starts the worker; in the batch's container, if it has one, by that program."""
    start = ["bash", batch.payload.launcher]
    if not (program and (container := image(batch))):
        return start
    own = (path for job in range(len(batch.jobs)) for path in batch.own_files(job) if path.parent != batch.folder)
    urls = (Path(url.removeprefix("file://")) for url in batch.urls)
    visible = [sandbox, *map(str, sorted({batch.results, *own, *_inputs(batch), *urls}))]
    gpus = any(run.command.resources.gpus for run in batch.runs)
    if program in builders.RUNNERS:
        options = [*_engine_options(program, gpus), *["--tty"] * terminal, *(f"-v{path}:{path}" for path in visible)]
        name = container.removeprefix(DOCKER).removeprefix(UNPUSHED)
        return [program, "run", *options, f"--workdir={sandbox}", "--entrypoint=bash", name, batch.payload.launcher]
    options = [*(word for path in visible for word in ("--bind", path)), *["--nv"] * gpus]
    return [program, "-q", "exec", "--contain", "--pwd", sandbox, *options, container, *start]


def unreachable(batch: Batch) -> Iterator[Finding]:
    """No scheduler fetches URLs for such jobs."""
    for url in batch.urls:
        if not (url.startswith("file://") and os.path.exists(url.removeprefix("file://"))):
            yield Finding("error", f"the input {url} cannot be had here", "name a local copy: -s 'inputs=[PATH]'")
    if len(set(map(job_files.fetched_as, batch.urls))) < len(batch.urls):
        fix = "name them as paths, without file://"
        yield Finding("error", "two URLs under `inputs` end in the same name, and here would be one file", fix)


def _inputs(batch: Batch) -> list[Path]:
    return [batch.project.root / file.path for file in batch.payload.files]


def _engine_options(program: str, gpus: bool) -> list[str]:
    """Files must come out as the user's own, which podman's root already is."""
    options = ["--rm", "--interactive", "--init", "--ipc=host", "--security-opt=label=disable"]
    if program == "docker":
        return [*options, f"--user={os.getuid()}:{os.getgid()}", *["--gpus=all"] * gpus]
    return [*options, "--user=0", *["--device=nvidia.com/gpu=all"] * gpus]


def runner(container: str) -> str | None:
    """The program that can run this image here."""
    if shutil.which("apptainer") and not container.startswith(UNPUSHED):
        return "apptainer"
    return builders.working(builders.RUNNERS) if container.startswith((DOCKER, UNPUSHED)) else None


def image(batch: Batch) -> str:
    staged = batch.payload.file("container")
    return str(batch.project.root / staged.path) if staged else batch.payload.image.removeprefix("file://")
