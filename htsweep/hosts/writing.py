"""Running a command on the host that writes files for the user, and downloading those files."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from htsweep.files import drafting
from htsweep.hosts import messages
from htsweep.hosts.messages import Entry
from htsweep.hosts.remote import Remote
from htsweep.names import BUNDLE_ENDING, COPY_RECORDS

OUTPUTS = f"{COPY_RECORDS}/outputs"
_MOVE = "--remove-source-files"


def _files(remote: Remote) -> tuple[str, dict[str, Entry]]:
    return messages.as_a(tuple[str, dict[str, Entry]], remote.ask("files"))


def run(remote: Remote, argv: list[str], output: str | None) -> int:
    """Run a command on the host, and apply its file changes here. `output` is the file that it was told to write."""
    folder, before = _files(remote)
    status = _with_output(remote, argv, folder, Path(output)) if output else remote.run(argv)
    root, (_, after) = remote.project.root, _files(remote)
    changed = {name: root / name for name, entry in after.items() if before.get(name) != entry}
    bundled = {name: changed.pop(name) for name in list(changed) if name.endswith(BUNDLE_ENDING)}
    _fetch(remote, folder, changed)
    _fetch(remote, folder, bundled, _MOVE)
    for name in before.keys() - after.keys():
        (root / name).unlink(missing_ok=True)
    return status


def _with_output(remote: Remote, argv: list[str], folder: str, output: Path) -> int:
    """Run a command with its output file among the records of the host's copy, and move that file here."""
    name = f"{OUTPUTS}/{os.urandom(4).hex()}-{output.name}"
    with tempfile.TemporaryFile() as stdout:
        status = remote.run([*argv, f"--output={folder}/{name}"], stdout=stdout)
        if not status:
            _fetch(remote, folder, {name: output}, _MOVE)
        stdout.seek(0)
        sys.stdout.write(os.fsdecode(stdout.read()).replace(f"{folder}/{name}", str(output)))
    return status


def _fetch(remote: Remote, folder: str, targets: dict[str, Path], *options: str) -> None:
    if not targets:
        return
    with tempfile.TemporaryDirectory() as scratch:
        remote.connection.fetch(folder, Path(scratch), *options, names=list(targets))
        for name, target in targets.items():
            with drafting(target) as draft:
                shutil.move(Path(scratch, name), draft)
                draft.replace(target)
