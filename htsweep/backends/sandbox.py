"""Shared code for backends whose jobs see the project's files (local and Slurm): a sandbox made of symlinks."""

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
    """Return the symlinks, by name, that make a folder a job's sandbox. Its outbox is the sweep's folder."""
    shared = (*_inputs(batch), batch.anchor / "../cancelled.json", batch.anchor / "../jobs")
    url_inputs = {job_files.fetched_as(url): Path(url.removeprefix("file://")) for url in batch.urls}
    return {path.name: path for path in shared} | {"out": batch.home} | url_inputs


def furnish(batch: Batch, sandbox: Path, terminal: bool = False) -> list[str]:
    """Create the sandbox with its symlinks, and return the command that starts the worker there."""
    sandbox.mkdir(exist_ok=True)
    for name, path in links(batch).items():
        (sandbox / name).symlink_to(path)
    return command(batch, str(sandbox), image(batch) and runner(image(batch)), terminal)


def command(batch: Batch, sandbox: str, runtime: str | None, terminal: bool = False) -> list[str]:
    """Return the command that starts the worker, inside the batch's container if it has one."""
    start = ["bash", batch.payload.launcher]
    if not (runtime and (container := image(batch))):
        return start
    own_files = (path for job in range(len(batch.jobs)) for path in batch.own_files(job))
    job_inputs = [path for path in own_files if path.parent != batch.folder]
    url_inputs = [Path(url.removeprefix("file://")) for url in batch.urls]
    mounts = [sandbox, *map(str, sorted({batch.results, *job_inputs, *_inputs(batch), *url_inputs}))]
    gpus = any(run.command.resources.gpus for run in batch.runs)
    if runtime in builders.RUNNERS:
        options = _engine_options(runtime, gpus)
        if terminal:
            options.append("--tty")
        options += [f"-v{path}:{path}" for path in mounts]
        name = container.removeprefix(DOCKER).removeprefix(UNPUSHED)
        return [runtime, "run", *options, f"--workdir={sandbox}", "--entrypoint=bash", name, batch.payload.launcher]
    options = [argument for path in mounts for argument in ("--bind", path)]
    if gpus:
        options.append("--nv")
    return [runtime, "-q", "exec", "--contain", "--pwd", sandbox, *options, container, *start]


def unreachable(batch: Batch) -> Iterator[Finding]:
    """Yield an error for each input URL that cannot be linked, since no scheduler downloads URLs for these jobs."""
    for url in batch.urls:
        if not (url.startswith("file://") and os.path.exists(url.removeprefix("file://"))):
            yield Finding(
                "error", f"the input {url} is not available on this backend", "name a local copy: -s 'inputs=[PATH]'"
            )
    if len(set(map(job_files.fetched_as, batch.urls))) < len(batch.urls):
        fix = "name them as paths, without file://"
        yield Finding("error", "two URLs under `inputs` end in the same file name", fix)


def _inputs(batch: Batch) -> list[Path]:
    return [batch.project.root / file.path for file in batch.payload.files]


def _engine_options(runtime: str, gpus: bool) -> list[str]:
    """Return options for docker or podman that make the user own the outputs. Podman maps its root to the user."""
    options = ["--rm", "--interactive", "--init", "--ipc=host", "--security-opt=label=disable"]
    if runtime == "docker":
        return [*options, f"--user={os.getuid()}:{os.getgid()}", *["--gpus=all"] * gpus]
    return [*options, "--user=0", *["--device=nvidia.com/gpu=all"] * gpus]


def runner(container: str) -> str | None:
    """Return the program that can run this image on this machine, if there is one."""
    if shutil.which("apptainer") and not container.startswith(UNPUSHED):
        return "apptainer"
    return builders.working(builders.RUNNERS) if container.startswith((DOCKER, UNPUSHED)) else None


def image(batch: Batch) -> str:
    """Return the path or URL of the batch's container image, or "" if it has none."""
    staged = batch.payload.file("container")
    return str(batch.project.root / staged.path) if staged else batch.payload.image.removeprefix("file://")
