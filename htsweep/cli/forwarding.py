"""Running a command on the project's host, in place of here."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from htsweep.cli import analysis, db, environment, housekeeping, launch, results
from htsweep.config.host import Host
from htsweep.config.project import Project
from htsweep.files import drafting
from htsweep.hosts import messages
from htsweep.hosts.messages import Entry
from htsweep.hosts.remote import Remote
from htsweep.names import COPY_RECORDS
from htsweep.progress import log

STAGING = (launch.submit, environment.shell, environment.doctor, environment.build, environment.image)  # need the code
WRITING = (analysis.harvest, housekeeping.rename, housekeeping.bundle, db.export)  # beside the results
READING = (environment.shell, housekeeping.remove)  # their standard input
OUTPUTS = f"{COPY_RECORDS}/outputs"
_MOVE = "--remove-source-files"


def run(project: Project, host: Host, arguments: Namespace, words: list[str]) -> int:
    command, sweep = arguments.handler, getattr(arguments, "sweep", None)
    remote = Remote(project, host, sweep)
    if command in STAGING:
        overrides = launch.overrides(arguments) if command is launch.submit else {}
        revisions = [arguments.commit or "HEAD"] if command is environment.image else []
        remote.send_code(sweep, {name: str(value) for name, value in overrides.items()}, revisions)
    if command is housekeeping.bundle and arguments.output:
        from htsweep.engine import bundles

        bundles.refuse_to_overwrite(Path(arguments.output))
    if command in WRITING:
        return _bringing_back(remote, words, getattr(arguments, "output", None))
    status = remote.run(words, reads=command in READING)
    if command is results.collect and not status:
        from htsweep.engine import fetching

        print(f"fetched it from {remote.name} to {project.shown(fetching.fetch(remote, arguments.sweep))}/")
    elif sweep and status < 2 and (getattr(arguments, "wait", False) or getattr(arguments, "watch", False)):
        log.info(f"the files are on {remote.name}; `htsweep collect` fetches them, and `table` and `plot` work without")
    return status


def _files(remote: Remote) -> tuple[str, dict[str, Entry]]:
    return messages.as_a(tuple[str, dict[str, Entry]], remote.ask("files"))


def _bringing_back(remote: Remote, words: list[str], output: str | None) -> int:
    folder, before = _files(remote)
    status = _with_output(remote, words, folder, Path(output)) if output else remote.run(words)
    root, (_, after) = remote.project.root, _files(remote)
    changed = {name: root / name for name, now in after.items() if before.get(name) != now}
    bundled = {name: changed.pop(name) for name in list(changed) if ".bundle." in name}
    _fetch(remote, folder, changed)
    _fetch(remote, folder, bundled, _MOVE)
    for name in before.keys() - after.keys():
        (root / name).unlink(missing_ok=True)
    return status


def _with_output(remote: Remote, words: list[str], folder: str, output: Path) -> int:
    """It is written among the copy's records, and moved here."""
    name = f"{OUTPUTS}/{os.urandom(4).hex()}-{output.name}"
    with tempfile.TemporaryFile() as said:
        status = remote.run([*words, f"--output={folder}/{name}"], stdout=said)
        if not status:
            _fetch(remote, folder, {name: output}, _MOVE)
        said.seek(0)
        sys.stdout.write(os.fsdecode(said.read()).replace(f"{folder}/{name}", str(output)))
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
