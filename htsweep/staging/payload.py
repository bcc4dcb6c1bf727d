"""Staging of everything that a batch's jobs receive: code, inputs, environment, worker and secrets."""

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
_MAX_LEFTOVERS = 200  # the worker must watch each one


def tree(path: Path, name: str) -> list[tuple[str, str]]:
    """Return the (path, name) entries of a file, or of a folder and its contents. Links are followed."""
    if not path.exists():
        raise HtsweepError(f"the input {path} does not exist", "create it, or fix the list of inputs")
    entries = [(os.path.realpath(path), name)]
    for folder, folders, names in os.walk(path, followlinks=True):
        children = [Path(folder, child) for child in (*folders, *names) if Path(folder, child).exists()]
        entries += [(os.path.realpath(item), f"{name}/{item.relative_to(path).as_posix()}") for item in children]
    return entries


def _expanded(root: Path, name: str) -> Path:
    return Path(os.path.abspath(root / os.path.expandvars(os.path.expanduser(name))))


def inputs(root: Path, names: Iterable[str]) -> Entries:
    """Return the entries of these inputs, skipping URLs.

    An input inside the project keeps its relative path. One from outside is placed beside the code, by its base name.
    """
    entries = []
    for name in names:
        if "://" not in name:
            path = _expanded(root, name)
            entries += tree(path, path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
    return entries


def own_inputs(project: Project, settings: Settings, runs: Sequence[Wanted]) -> list[str]:
    """Return the paths that the `inputs` with placeholders expand to, over all these runs."""
    templates = run_inputs.patterns(settings.inputs)
    if not templates:
        return []
    for pattern in templates:
        _check_use(pattern, runs, is_project_wide=pattern in (project.typed().get("inputs") or ()))
    return list(dict.fromkeys(name for run in runs for name in run_inputs.of(templates, *run)))


def _check_use(pattern: str, runs: Sequence[Wanted], is_project_wide: bool) -> None:
    """Raise an error if an input applies to no run. Only warn if it is in htsweep.yaml, which other sweeps use."""
    commands = distinct(command for command, _ in runs)
    if commands and not any(run_inputs.of([pattern], command, 0) for command in commands):
        try:
            params.filled(pattern, commands[0])
        except HtsweepError as error:
            if not is_project_wide:
                raise HtsweepError(f"the input {pattern} cannot be staged: {error}", error.hint) from None
            log.warning(f"the input {pattern} is not staged: {error}; {error.hint}")


def _candidates(root: Path, pattern: str) -> list[str]:
    """Return every existing path that an input with placeholders could expand to, for any run.

    An input that is only a placeholder would match all the code too, so it matches nothing.
    """
    if "://" in pattern or run_inputs.PLACEHOLDER.fullmatch(pattern.strip("./")):
        return []
    return glob.glob(run_inputs.PLACEHOLDER.sub("*", glob.escape(str(_expanded(root, pattern)))))


def _inside(root: Path, names: Iterable[object]) -> set[str]:
    """Return the names that are paths inside the project, relative to its root."""
    paths = [Path(os.path.abspath(root / str(name))) for name in names if name and "://" not in str(name)]
    return {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)}


def apart(project: Project, settings: Settings) -> set[str]:
    """Return the inputs and environments inside the project. They are staged separately from the snapshot."""
    root, env = project.root, settings.environment
    per_run_paths = (path for pattern in run_inputs.patterns(settings.inputs) for path in _candidates(root, pattern))
    return _inside(root, [*settings.inputs, *per_run_paths, env.packages, env.archive, env.container])


def code_files(project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None) -> Entries:
    """Return the snapshot's entries, from the project or from the checkout in `folder`.

    Sweep files are left out, so that editing one does not change the code's version.
    """
    skipped = apart(project, settings) | _inside(project.root, [*catalog.described(project).values(), sweep])
    entries = list(snapshot.files(folder or project.root, settings.exclude, skipped))
    unwanted = carried.unwanted(folder or project.root, (name for _, name in entries))
    return [(path, name) for path, name in entries if name not in unwanted]


def code(project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None) -> Entries:
    """Return the snapshot's entries, after checking their size against `max_snapshot`."""
    entries = code_files(project, settings, folder, sweep)
    snapshot.weigh(entries, settings.max_snapshot)
    return entries


def _refuse_secrets(entries: Entries, secrets: Mapping[str, str]) -> None:
    """Raise an error if a file contains the value of a secret. Large files are not searched."""
    if not secrets:
        return
    for path, name in entries:
        if not os.path.isfile(path) or os.path.getsize(path) >= snapshot.LARGE_FILE:
            continue
        content = Path(path).read_bytes()
        for secret, value in secrets.items():
            if os.fsencode(value) in content:
                raise HtsweepError(
                    f"{name} holds the secret {secret}", "remove it there, or list the file in .gitignore"
                )


def _urls(names: Iterable[str]) -> tuple[str, ...]:
    urls = tuple(name for name in names if "://" in name)
    if len({url.rpartition("/")[2] for url in urls}) < len(urls):
        raise HtsweepError(
            "two URLs under `inputs` end in the same name, so one would overwrite the other", "rename one"
        )
    return urls


def one_by_one(area: Area, names: Sequence[str]) -> dict[str, Staged]:
    """Stage each input as its own tarball, after checking that all of them exist."""
    entries = {name: inputs(area.project.root, [name]) for name in names if "://" not in name}
    with_progress = bar(entries, what="staging inputs", unit="input") if entries else ()
    return {name: area.pack("inputs", sorted(entries[name], key=lambda entry: entry[1])) for name in with_progress}


def with_environment(area: Area, settings: Settings, revision: git.Revision) -> Payload:
    """Stage the environment, and return a payload that has nothing else."""
    image = environment.image(area, settings)
    files = environment.files(area, settings, revision)
    has_python = image or any(file.role != "packages" for file in files)
    interpreter = "" if has_python else python()
    packages = {} if files or area.has_image else installed.of_python(interpreter)
    return Payload(tuple(files), interpreter, image=image, packages=packages)


def python() -> str:
    """Return the Python for jobs whose environment has none."""
    return os.environ.get(PYTHON_VARIABLE) or sys.executable


def launchers(area: Area) -> list[Staged]:
    """Stage htsweep's own part of a payload: the job script and the worker."""
    return [area.script("job", assets.find(area.project.root, "condor/job.sh")), area.worker()]


def secrets(area: Area, settings: Settings, extra_secrets: Mapping[str, str] | None = None) -> list[Staged]:
    values = {**(extra_secrets or {}), **environment.secret_values(settings.secrets)}
    return [environment.secrets(area, values)] if values else []


def leftovers(entries: Entries, settings: Settings, revision: git.Revision) -> tuple[str, ...]:
    """Return the snapshot's files that a manual test run may have left, from which a run must not continue.

    These are checkpoints, and untracked files that are not source or configuration. Only the newest are returned.
    """
    tracked = set(git.tracked(revision.folder))
    newest = []
    for path, name in entries:
        is_code = name in tracked or name.endswith(_SOURCES) or patterns.is_cache(name)
        if (is_code and not name.endswith(_CHECKPOINTS)) or patterns.verdict(settings.version_ignore, name):
            continue
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            newest.append((-status.st_mtime, name))
    newest.sort()
    return tuple(sorted(name for _, name in newest[:_MAX_LEFTOVERS]))


def prepare(
    area: Area,
    settings: Settings,
    entries: Entries,
    extra_secrets: Mapping[str, str] | None = None,
    more: Entries = (),
    revision: git.Revision | None = None,
    own: Sequence[str] = (),
) -> Payload:
    """Stage everything that a batch's jobs need, and return the payload.

    `entries` are the code snapshot. `extra_secrets` and `extra_inputs` are added to those of the settings.
    `per_run_names` are the inputs that only some runs get.
    """
    root = area.project.root
    revision = revision or git.as_it_is(root)
    _refuse_secrets(entries, environment.secret_values(settings.secrets))
    shared = run_inputs.shared(settings.inputs)
    input_files = sorted([*inputs(root, shared), *more], key=lambda entry: entry[1])
    base = with_environment(area, settings, revision)
    files = list(base.files)
    files += [*launchers(area), area.pack("code", entries)]
    files += [area.pack("inputs", input_files)] if input_files else []
    files += secrets(area, settings, extra_secrets)
    urls = _urls(shared)
    names = {name for _, name in (*entries, *input_files)}
    if base.python and (editable := imports.live_packages(root, names)):
        log.warning(
            f"jobs import these editable packages as they are when each job starts: {', '.join(editable)}; "
            "to freeze one, move it into the project or install it without -e"
        )
    dirty = revision.dirty or bool(revision.commit and carried.foreign(revision.folder, (name for _, name in entries)))
    payload = replace(
        base, files=tuple(files), commit=revision.commit, dirty=dirty, urls=urls, own=one_by_one(area, own)
    )
    area.save_hashes()
    members = imports.workspace(revision.folder, names) if payload.has_container or area.has_image else []
    private = any(credentials.holds_credentials(*entry) for entry in (*entries, *input_files))
    return replace(payload, private=private, imports=tuple(dict.fromkeys([*imports.folders(root, names), *members])))
