"""Shared code for backends whose jobs see the project's files (local and Slurm): a sandbox made of symlinks."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from htsweep.backends.base import BatchState
from htsweep.backends.run_specs import url_file_name
from htsweep.model.constants import DOCKER_PREFIX, UNPUSHED_PREFIX
from htsweep.model.errors import CheckResult
from htsweep.model.values import ACTIVE_STATES
from htsweep.staging.images import builders, pull
from htsweep.store.batch import Batch
from htsweep.worker import filesystem

# Details of failed jobs that never wrote a log. `status` recognises them by this exact text.
LOG_NOT_WRITABLE = "its node could not start it or write its log"
GONE_WITHOUT_LOG = "removed from the queue by someone else, as with scancel; or its node could not start it"
_CONTAINER_FOLDER = ".container"  # in the sandbox: it holds a container's /tmp and home. task.sh creates it too.


def sandbox_links(batch: Batch) -> dict[str, Path]:
    """Return the symlinks, by name, that make a folder a job's sandbox. Its outbox is the sweep's folder."""
    shared = (*_staged_paths(batch), batch.token_folder / "../cancelled.json", batch.token_folder / "../jobs")
    url_inputs = {url_file_name(url): Path(url.removeprefix("file://")) for url in batch.urls}
    return {path.name: path for path in shared} | {"out": batch.results_path_for_jobs} | url_inputs


def create_sandbox(batch: Batch, sandbox: Path, terminal: bool = False) -> list[str]:
    """Create the sandbox with its symlinks, and return the command that starts the worker there."""
    (sandbox / _CONTAINER_FOLDER).mkdir(parents=True, exist_ok=True)
    for name, path in sandbox_links(batch).items():
        (sandbox / name).symlink_to(path)
    image = container_image(batch)
    return worker_command(batch, str(sandbox), image and find_container_runtime(image), terminal)


def _link_target(link: Path) -> Path:
    """Return the folder to mount for a link to a tarball, or the file itself if that is a link too."""
    target = Path(os.path.normpath(link.parent.resolve() / os.readlink(link)))
    return target if target.is_symlink() else target.parent


def worker_command(batch: Batch, sandbox: str, runtime: str | None, terminal: bool = False) -> list[str]:
    """Return the command that starts the worker, inside the batch's container if it has one."""
    start = ["bash", batch.payload.launcher]
    if not (runtime and (container := container_image(batch))):
        return start
    own_files = (path for job in range(len(batch.jobs)) for path in batch.per_job_files(job))
    links = batch.folder / "sources"
    job_inputs = [
        _link_target(path) if path.parent == links else path for path in own_files if path.parent != batch.folder
    ]
    url_inputs = [Path(url.removeprefix("file://")) for url in batch.urls]
    mounts = [sandbox, *map(str, sorted({batch.results, *job_inputs, *_staged_paths(batch), *url_inputs}))]
    gpus = any(run.command.resources.gpus for run in batch.runs)
    if runtime in builders.RUNNERS:
        options = _docker_options(runtime, gpus)
        if terminal:
            options.append("--tty")
        options += [f"-v{path}:{path}" for path in mounts]
        name = container.removeprefix(DOCKER_PREFIX).removeprefix(UNPUSHED_PREFIX)
        return [runtime, "run", *options, f"--workdir={sandbox}", "--entrypoint=bash", name, batch.payload.launcher]
    options = [argument for path in mounts for argument in ("--bind", path)]
    if gpus:
        options.append("--nv")
    # With --contain alone, the container's /tmp is a little memory, and the node's $TMPDIR does not exist in it.
    options += ["--contain", "--workdir", f"{sandbox}/{_CONTAINER_FOLDER}", "--env", "TMPDIR=/tmp"]
    image = pull.find_pulled(batch.project, container) or container
    return [runtime, "-q", "exec", "--pwd", sandbox, *options, str(image), *start]


def remove_dead_sandboxes(batch: Batch, state: BatchState) -> None:
    """Delete the sandboxes that killed jobs have left in the batch's folder, where jobs work if a node has no disk."""
    for sandbox in batch.folder.glob("scratch/htsweep-*"):
        name = re.fullmatch(rf"htsweep-{batch.token}_(\d+)_\d+_\w+", sandbox.name)
        if name and state.job_state(int(name[1])).state not in ACTIVE_STATES:
            with suppress(OSError):  # a job that has just ended may be deleting it too
                filesystem.remove(str(sandbox))


def check_input_urls(batch: Batch) -> Iterator[CheckResult]:
    """Yield an error for each input URL that cannot be linked, since no scheduler downloads URLs for these jobs."""
    for url in batch.urls:
        if not (url.startswith("file://") and os.path.exists(url.removeprefix("file://"))):
            fix = "name a local copy: -s 'inputs=[PATH]'"
            yield CheckResult("error", f"the input {url} is not available on this backend", fix)
    if len(set(map(url_file_name, batch.urls))) < len(batch.urls):
        fix = "name them as paths, without file://"
        yield CheckResult("error", "two URLs under `inputs` end in the same file name", fix)


def _staged_paths(batch: Batch) -> list[Path]:
    return [batch.project.root / file.path for file in batch.payload.files]


def _docker_options(runtime: str, gpus: bool) -> list[str]:
    """Return options for docker or podman that make the user own the outputs. Podman maps its root to the user."""
    options = ["--rm", "--interactive", "--init", "--ipc=host", "--security-opt=label=disable"]
    if runtime == "docker":
        return [*options, f"--user={os.getuid()}:{os.getgid()}", *["--gpus=all"] * gpus]
    return [*options, "--user=0", *["--device=nvidia.com/gpu=all"] * gpus]


def find_container_runtime(container: str) -> str | None:
    """Return the program that can run this image on this machine, if there is one."""
    if shutil.which("apptainer") and not container.startswith(UNPUSHED_PREFIX):
        return "apptainer"
    return builders.first_working(builders.RUNNERS) if container.startswith((DOCKER_PREFIX, UNPUSHED_PREFIX)) else None


def container_image(batch: Batch) -> str:
    """Return the path or URL of the batch's container image, or "" if it has none."""
    staged = batch.payload.file("container")
    return str(batch.project.root / staged.path) if staged else batch.payload.image.removeprefix("file://")
