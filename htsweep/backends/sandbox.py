"""What backends share whose jobs see the project's own files: a sandbox made of links."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from htsweep.backends import job_files
from htsweep.staging.images import builders
from htsweep.staging.images.pinning import DOCKER, UNPUSHED
from htsweep.store.batch import Batch


def furnish(batch: Batch, sandbox: Path, terminal: bool = False) -> list[str]:
    """Make a folder look like a job's sandbox, with the sweep's folder as its outbox. Returns the command to start."""
    sandbox.mkdir(exist_ok=True)
    inputs = [batch.project.root / file.path for file in batch.payload.files]
    for path in (*inputs, batch.anchor / "../cancelled.json", batch.anchor / "../jobs"):
        (sandbox / path.name).symlink_to(path)
    (sandbox / "out").symlink_to(batch.home)
    for url in batch.urls:
        (sandbox / job_files.fetched_as(url)).symlink_to(url.removeprefix("file://"))
    if not (container := image(batch)):
        return ["bash", batch.payload.launcher]
    own = (path for job in range(len(batch.jobs)) for path in batch.own_files(job) if path.parent != batch.folder)
    urls = (Path(url.removeprefix("file://")) for url in batch.urls)
    visible = sorted({sandbox, batch.results, *own, *inputs, *urls})
    gpus, program = any(run.command.resources.gpus for run in batch.runs), runner(container)
    if program in builders.RUNNERS:
        options = [*_engine_options(program, gpus), *["--tty"] * terminal, *(f"-v{path}:{path}" for path in visible)]
        name = container.removeprefix(DOCKER).removeprefix(UNPUSHED)
        return [program, "run", *options, f"--workdir={sandbox}", "--entrypoint=bash", name, batch.payload.launcher]
    options = [*(word for path in visible for word in ("--bind", str(path))), *["--nv"] * gpus]
    start = ["apptainer", "-q", "exec", "--contain", "--pwd", str(sandbox)]
    return [*start, *options, container, "bash", batch.payload.launcher]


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
