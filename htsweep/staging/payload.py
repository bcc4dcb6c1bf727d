"""Everything that a batch's jobs are given, staged as it is now."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from htsweep import assets
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.staging import environment, git, imports, snapshot
from htsweep.staging.area import Area, Entries
from htsweep.store.batch import Payload
from htsweep.sweeps import catalog
from htsweep.worker.logs import SHORTEST_SECRET


def tree(path: Path, name: str) -> list[tuple[str, str]]:
    """A file, or a folder and all in it, with links followed."""
    if not path.exists():
        raise HtsweepError(f"the input {path} does not exist", "create it, or mend the list of inputs")
    entries = [(os.path.realpath(path), name)]
    for folder, folders, names in os.walk(path, followlinks=True):
        inside = [Path(folder, child) for child in (*folders, *names) if Path(folder, child).exists()]
        entries += [(os.path.realpath(p), f"{name}/{p.relative_to(path).as_posix()}") for p in inside]
    return entries


def inputs(root: Path, settings: Settings) -> Entries:
    """Each input keeps its place in the project; one from outside goes beside the code under its last name."""
    entries = []
    for given in settings.inputs:
        if "://" not in given:
            path = Path(os.path.abspath(root / os.path.expandvars(os.path.expanduser(given))))
            entries += tree(path, path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
    return entries


def code(project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None) -> Entries:
    """The snapshot's files, from the project or from a `folder` with one revision of it.

    Inputs and environments travel apart. Sweeps are left out, so that editing one does not make the same code look new.
    """
    root, given = project.root, settings.environment
    apart = [
        *settings.inputs,
        given.packages,
        given.archive,
        given.container,
        *catalog.described(project).values(),
        sweep,
    ]
    paths = [Path(os.path.abspath(root / str(name))) for name in apart if name and "://" not in str(name)]
    skipped = {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)}
    entries = list(snapshot.files(folder or root, settings.exclude, skipped))
    snapshot.weigh(entries, settings.max_snapshot)
    return entries


def _refuse_secrets(entries: Entries, secrets: Mapping[str, str]) -> None:
    hidden = {name: os.fsencode(value) for name, value in secrets.items() if len(value) >= SHORTEST_SECRET}
    for path, name in entries if hidden else ():
        content = (
            Path(path).read_bytes() if os.path.isfile(path) and os.path.getsize(path) < snapshot.LARGE_FILE else b""
        )
        for secret, value in hidden.items():
            if value in content:
                raise HtsweepError(
                    f"{name} holds the secret {secret}", "remove it there, or list the file in .gitignore"
                )


def prepare(
    area: Area,
    settings: Settings,
    entries: Entries,
    unrecorded: Mapping[str, str] | None = None,
    more: Entries = (),
    revision: git.Revision | None = None,
) -> Payload:
    """`unrecorded` are variables that travel as secrets do, besides the settings' own; `more` are inputs."""
    root = area.project.root
    revision = revision or git.as_it_is(root)
    secrets = environment.secret_values(settings.secrets)
    _refuse_secrets(entries, secrets)
    extra = sorted([*inputs(root, settings), *more], key=lambda entry: entry[1])
    files, image = environment.interpreter(area, settings.environment, revision)
    files += environment.packages(area, settings, revision)
    python = "" if image or any(file.role != "packages" for file in files) else sys.executable
    files += [area.script("job", assets.find(root, "condor/job.sh")), area.worker(), area.pack("code", entries)]
    files += [area.pack("inputs", extra)] if extra else []
    files += [environment.secrets(area, {**(unrecorded or {}), **secrets})] if secrets or unrecorded else []
    urls = tuple(given for given in settings.inputs if "://" in given)
    if len({url.rpartition("/")[2] for url in urls}) < len(urls):
        raise HtsweepError("two URLs under `inputs` end in the same name, and would land on one file", "rename one")
    names = {name for _, name in (*entries, *extra)}
    if python and (live := imports.live_packages(root, names)):
        log.warning(
            f"jobs import these editable packages as they are when each job starts: {', '.join(live)}; "
            "to freeze one, move it into the project or install it without -e"
        )
    load = Payload(tuple(files), python, revision.commit, revision.dirty, image, urls)
    members = imports.workspace(revision.folder, names) if load.has_container or area.has_image else []
    return replace(load, imports=tuple(dict.fromkeys([*imports.folders(root, names), *members])))
