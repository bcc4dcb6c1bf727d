"""Running a command on the host that writes files for the user, and downloading those files."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from htsweep.files import temporary_path
from htsweep.hosts import messages
from htsweep.hosts.messages import PathInfo
from htsweep.hosts.remote import RemoteProject
from htsweep.names import BUNDLE_SUFFIX, HOST_COPY_FOLDER

OUTPUTS_FOLDER = f"{HOST_COPY_FOLDER}/outputs"
_MOVE = "--remove-source-files"


def _list_host_files(remote: RemoteProject) -> tuple[str, dict[str, PathInfo]]:
    return messages.convert(tuple[str, dict[str, PathInfo]], remote.request("files"))


def run_and_download(remote: RemoteProject, argv: list[str], output: str | None) -> int:
    """Run a command on the host, and apply its file changes here. `output` is the file that it was told to write."""
    folder, before = _list_host_files(remote)
    status = _run_with_output(remote, argv, folder, Path(output)) if output else remote.run(argv)
    root, (_, after) = remote.project.root, _list_host_files(remote)
    changed = {name: root / name for name, entry in after.items() if before.get(name) != entry}
    bundled = {name: changed.pop(name) for name in list(changed) if name.endswith(BUNDLE_SUFFIX)}
    _download_files(remote, folder, changed)
    _download_files(remote, folder, bundled, _MOVE)
    for name in before.keys() - after.keys():
        (root / name).unlink(missing_ok=True)
    return status


def _run_with_output(remote: RemoteProject, argv: list[str], folder: str, output: Path) -> int:
    """Run a command with its output file among the records of the host's copy, and move that file here."""
    name = f"{OUTPUTS_FOLDER}/{os.urandom(4).hex()}-{output.name}"
    with tempfile.TemporaryFile() as stdout:
        status = remote.run([*argv, f"--output={folder}/{name}"], stdout=stdout)
        if not status:
            _download_files(remote, folder, {name: output}, _MOVE)
        stdout.seek(0)
        sys.stdout.write(os.fsdecode(stdout.read()).replace(f"{folder}/{name}", str(output)))
    return status


def _download_files(remote: RemoteProject, folder: str, targets: dict[str, Path], *options: str) -> None:
    if not targets:
        return
    with tempfile.TemporaryDirectory() as scratch:
        remote.connection.download(folder, Path(scratch), *options, names=list(targets))
        for name, target in targets.items():
            with temporary_path(target) as draft:
                shutil.move(Path(scratch, name), draft)
                draft.replace(target)
