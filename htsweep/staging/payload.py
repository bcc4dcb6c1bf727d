"""Everything that a batch's jobs are given, staged as it is now."""

from __future__ import annotations

import glob
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from htsweep import assets, credentials, params
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError
from htsweep.names import PYTHON_VARIABLE
from htsweep.progress import bar, log
from htsweep.staging import carried, environment, git, imports, snapshot
from htsweep.staging.area import Area, Entries
from htsweep.store import run_inputs
from htsweep.store.batch import Payload, Staged
from htsweep.sweeps import catalog
from htsweep.values import Wanted, distinct
from htsweep.worker import DEFAULT_PATTERNS, installed, patterns

_CHECKPOINTS = tuple(pattern.removeprefix("*") for pattern in DEFAULT_PATTERNS)
_SOURCES = (".py", ".sh", ".md", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".lock", ".j2", ".sub", ".gitignore")
_MAX_LEFTOVERS = 200  # each costs the worker a watch


def tree(path: Path, name: str) -> list[tuple[str, str]]:
    """A file, or a folder and all in it, with links followed."""
    if not path.exists():
        raise HtsweepError(f"the input {path} does not exist", "create it, or mend the list of inputs")
    entries = [(os.path.realpath(path), name)]
    for folder, folders, names in os.walk(path, followlinks=True):
        inside = [Path(folder, child) for child in (*folders, *names) if Path(folder, child).exists()]
        entries += [(os.path.realpath(p), f"{name}/{p.relative_to(path).as_posix()}") for p in inside]
    return entries


def _expanded(root: Path, given: str) -> Path:
    return Path(os.path.abspath(root / os.path.expandvars(os.path.expanduser(given))))


def inputs(root: Path, names: Iterable[str]) -> Entries:
    """Each input keeps its place in the project; one from outside goes beside the code under its last name."""
    entries = []
    for given in names:
        if "://" not in given:
            path = _expanded(root, given)
            entries += tree(path, path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
    return entries


def own_inputs(project: Project, settings: Settings, runs: Sequence[Wanted]) -> list[str]:
    """What the entries with placeholders stand for, over all these runs."""
    given = run_inputs.patterns(settings.inputs)
    for pattern in given:
        _check_use(pattern, runs, for_all=pattern in (project.typed().get("inputs") or ()))
    return list(dict.fromkeys(name for run in runs if given for name in run_inputs.of(given, *run)))


def _check_use(pattern: str, runs: Sequence[Wanted], for_all: bool) -> None:
    """An entry that suits no run is a slip, unless it is the project's, and so may be meant for another sweep."""
    commands = distinct(command for command, _ in runs)
    if commands and not any(run_inputs.of([pattern], command, 0) for command in commands):
        try:
            params.filled(pattern, commands[0])
        except HtsweepError as problem:
            if not for_all:
                raise HtsweepError(f"the input {pattern} cannot be sent, as {problem}", problem.hint) from None
            log.warning(f"the input {pattern} is not sent, as {problem}; {problem.hint}")


def _candidates(root: Path, pattern: str) -> list[str]:
    """All that an entry could stand for, in these runs or others. One that could be anything is not told from code."""
    if "://" in pattern or run_inputs.PLACEHOLDER.fullmatch(pattern.strip("./")):
        return []
    return glob.glob(run_inputs.PLACEHOLDER.sub("*", glob.escape(str(_expanded(root, pattern)))))


def _inside(root: Path, names: Iterable[object]) -> set[str]:
    """Those that are paths into the project, as seen from there."""
    paths = [Path(os.path.abspath(root / str(name))) for name in names if name and "://" not in str(name)]
    return {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)}


def apart(project: Project, settings: Settings) -> set[str]:
    """The inputs and environments that lie in the project. They do not travel in the snapshot."""
    root, given = project.root, settings.environment
    of_some_runs = (path for pattern in run_inputs.patterns(settings.inputs) for path in _candidates(root, pattern))
    return _inside(root, [*settings.inputs, *of_some_runs, given.packages, given.archive, given.container])


def code_files(project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None) -> Entries:
    """The snapshot's files, from the project or from a `folder` with one revision of it.

    Sweeps are left out, so that editing one does not make the same code look new.
    """
    skipped = apart(project, settings) | _inside(project.root, [*catalog.described(project).values(), sweep])
    entries = list(snapshot.files(folder or project.root, settings.exclude, skipped))
    unwanted = carried.unwanted(folder or project.root, (name for _, name in entries))
    return [(path, name) for path, name in entries if name not in unwanted]


def code(project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None) -> Entries:
    """The same, unless they are too much."""
    entries = code_files(project, settings, folder, sweep)
    snapshot.weigh(entries, settings.max_snapshot)
    return entries


def _refuse_secrets(entries: Entries, secrets: Mapping[str, str]) -> None:
    hidden = {name: os.fsencode(value) for name, value in secrets.items()}
    for path, name in entries if hidden else ():
        content = (
            Path(path).read_bytes() if os.path.isfile(path) and os.path.getsize(path) < snapshot.LARGE_FILE else b""
        )
        for secret, value in hidden.items():
            if value in content:
                raise HtsweepError(
                    f"{name} holds the secret {secret}", "remove it there, or list the file in .gitignore"
                )


def _urls(names: Iterable[str]) -> tuple[str, ...]:
    urls = tuple(name for name in names if "://" in name)
    if len({url.rpartition("/")[2] for url in urls}) < len(urls):
        raise HtsweepError("two URLs under `inputs` end in the same name, and would land on one file", "rename one")
    return urls


def one_by_one(area: Area, names: Sequence[str]) -> dict[str, Staged]:
    """All must be there before the first is packed."""
    entries = {name: inputs(area.project.root, [name]) for name in names if "://" not in name}
    shown = bar(entries, what="staging inputs", unit="input") if entries else ()
    return {name: area.pack("inputs", sorted(entries[name], key=lambda entry: entry[1])) for name in shown}


def with_environment(area: Area, settings: Settings, revision: git.Revision) -> Payload:
    """Return a payload that has only the environment."""
    image, files = environment.image(area, settings), environment.files(area, settings, revision)
    brings_its_own = image or any(file.role != "packages" for file in files)
    own = "" if brings_its_own else python()
    packages = {} if files or area.has_image else installed.of_python(own)
    return Payload(tuple(files), own, image=image, packages=packages)


def python() -> str:
    """Return the Python for jobs that bring none."""
    return os.environ.get(PYTHON_VARIABLE) or sys.executable


def launchers(area: Area) -> list[Staged]:
    """Return htsweep's own part of a payload: the job's script, and the worker."""
    return [area.script("job", assets.find(area.project.root, "condor/job.sh")), area.worker()]


def secrets(area: Area, settings: Settings, unrecorded: Mapping[str, str] | None = None) -> list[Staged]:
    values = {**(unrecorded or {}), **environment.secret_values(settings.secrets)}
    return [environment.secrets(area, values)] if values else []


def leftovers(entries: Entries, settings: Settings, revision: git.Revision) -> tuple[str, ...]:
    """Return the files from which a run must not continue, since a trial by hand may have left them.

    Those are checkpoints, and the newest of the files that git does not track and that are no source or settings.
    """
    tracked = set(git.tracked(revision.folder))
    names = (
        (path, name)
        for path, name in entries
        if name.endswith(_CHECKPOINTS) or not (name in tracked or name.endswith(_SOURCES) or patterns.is_cache(name))
    )
    found = [(os.lstat(path), name) for path, name in names if not patterns.verdict(settings.version_ignore, name)]
    newest = sorted((-one.st_mtime, name) for one, name in found if stat.S_ISREG(one.st_mode) and one.st_size)
    return tuple(sorted(name for _, name in newest[:_MAX_LEFTOVERS]))


def prepare(
    area: Area,
    settings: Settings,
    entries: Entries,
    unrecorded: Mapping[str, str] | None = None,
    more: Entries = (),
    revision: git.Revision | None = None,
    own: Sequence[str] = (),
) -> Payload:
    """`unrecorded` are variables that travel as secrets do, besides the settings' own; `more` are inputs.

    `own` are the inputs that only some runs get.
    """
    root = area.project.root
    revision = revision or git.as_it_is(root)
    _refuse_secrets(entries, environment.secret_values(settings.secrets))
    shared = run_inputs.shared(settings.inputs)
    extra = sorted([*inputs(root, shared), *more], key=lambda entry: entry[1])
    base = with_environment(area, settings, revision)
    files = list(base.files)
    files += [*launchers(area), area.pack("code", entries)]
    files += [area.pack("inputs", extra)] if extra else []
    files += secrets(area, settings, unrecorded)
    urls = _urls(shared)
    names = {name for _, name in (*entries, *extra)}
    if base.python and (live := imports.live_packages(root, names)):
        log.warning(
            f"jobs import these editable packages as they are when each job starts: {', '.join(live)}; "
            "to freeze one, move it into the project or install it without -e"
        )
    dirty = revision.dirty or bool(revision.commit and carried.foreign(revision.folder, (name for _, name in entries)))
    load = replace(base, files=tuple(files), commit=revision.commit, dirty=dirty, urls=urls, own=one_by_one(area, own))
    area.save_hashes()
    members = imports.workspace(revision.folder, names) if load.has_container or area.has_image else []
    private = any(credentials.holds_credentials(*entry) for entry in (*entries, *extra))
    return replace(load, private=private, imports=tuple(dict.fromkeys([*imports.folders(root, names), *members])))
