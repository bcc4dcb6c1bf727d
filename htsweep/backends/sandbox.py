"""What backends share whose jobs see the project's own files: a sandbox made of links."""

from __future__ import annotations

from pathlib import Path

from htsweep.store.batch import Batch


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
    if container := image(batch):
        visible = {
            sandbox,
            batch.results,
            *(path for job in range(len(batch.jobs)) for path in batch.own_files(job)),
            *inputs,
            *(url.removeprefix("file://") for url in batch.payload.urls),
        }
        options = [word for path in visible for word in ("--bind", str(path))]
        if any(run.command.resources.gpus for run in batch.runs):
            options.append("--nv")
        return ["apptainer", "-q", "exec", "--contain", "--pwd", str(sandbox), *options, container, *command]
    return command


def image(batch: Batch) -> str:
    staged = batch.payload.file("container")
    return str(batch.project.root / staged.path) if staged else batch.payload.image.removeprefix("file://")
