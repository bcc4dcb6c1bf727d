"""Staging of everything that a batch's jobs receive: code, inputs, environment, worker and secrets."""

from __future__ import annotations

import glob
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.model import input_placeholders, parameters
from htsweep.model.constants import PYTHON_VARIABLE
from htsweep.model.errors import HtsweepError
from htsweep.model.values import RunRequest, unique_commands
from htsweep.staging import code_snapshot, environment, git, import_paths
from htsweep.staging.staging_area import FileEntries, StagingArea
from htsweep.store.batch import Payload, StagedFile
from htsweep.sweeps import loader
from htsweep.util import credentials, shipped_files
from htsweep.util.console import log, progress_bar
from htsweep.worker import CHECKPOINT_PATTERNS, file_patterns
from htsweep.worker.environment import installed_packages

_CHECKPOINT_SUFFIXES = tuple(pattern.removeprefix("*") for pattern in CHECKPOINT_PATTERNS)
_SOURCE_SUFFIXES = (".py", ".sh", ".md", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".lock", ".j2", ".sub", ".gitignore")
_MAX_LEFTOVERS = 200  # the worker must watch each one


def list_tree(path: Path, name: str) -> list[tuple[str, str]]:
    """Return the (path, name) entries of a file, or of a folder and its contents. Links are followed."""
    if not path.exists():
        raise HtsweepError(f"the input {path} does not exist", "create it, or fix the list of inputs")
    entries = [(os.path.realpath(path), name)]
    for folder, folders, names in os.walk(path, followlinks=True):
        children = [Path(folder, child) for child in (*folders, *names) if Path(folder, child).exists()]
        entries += [(os.path.realpath(item), f"{name}/{item.relative_to(path).as_posix()}") for item in children]
    return entries


def _expand_path(root: Path, name: str) -> Path:
    return Path(os.path.abspath(root / os.path.expandvars(os.path.expanduser(name))))


def list_inputs(root: Path, names: Iterable[str]) -> FileEntries:
    """Return the entries of these inputs, skipping URLs.

    An input inside the project keeps its relative path. One from outside is placed beside the code, by its base name.
    """
    entries = []
    for name in names:
        if "://" not in name:
            path = _expand_path(root, name)
            entries += list_tree(path, path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
    return entries


def per_run_inputs(project: Project, settings: Settings, runs: Sequence[RunRequest]) -> list[str]:
    """Return the paths that only some of these runs get: from globs, and from `inputs` with placeholders."""
    templates = input_placeholders.per_run_patterns(settings.inputs)
    if not (templates or any(command.files for command, _ in runs)):
        return []
    for pattern in templates:
        _check_input_is_used(pattern, runs, is_project_wide=pattern in (project.raw_settings().get("inputs") or ()))
    return list(dict.fromkeys(name for run in runs for name in input_placeholders.fill_for_run(templates, *run)))


def _check_input_is_used(pattern: str, runs: Sequence[RunRequest], is_project_wide: bool) -> None:
    """Raise an error if an input applies to no run. Only warn if it is in htsweep.yaml, which other sweeps use."""
    commands = unique_commands(command for command, _ in runs)
    if commands and not any(input_placeholders.fill_for_run([pattern], command, 0) for command in commands):
        try:
            parameters.fill_placeholders(pattern, commands[0])
        except HtsweepError as error:
            if not is_project_wide:
                raise HtsweepError(f"the input {pattern} cannot be staged: {error}", error.hint) from None
            log.warning(f"the input {pattern} is not staged: {error}; {error.hint}")


def _glob_input(root: Path, pattern: str) -> list[str]:
    """Return every existing path that an input with placeholders could expand to, for any run.

    An input that is only a placeholder would match all the code too, so it matches nothing.
    """
    if "://" in pattern or input_placeholders.PLACEHOLDER.fullmatch(pattern.strip("./")):
        return []
    return glob.glob(input_placeholders.PLACEHOLDER.sub("*", glob.escape(str(_expand_path(root, pattern)))))


def _project_paths(root: Path, names: Iterable[object]) -> set[str]:
    """Return the names that are paths inside the project, relative to its root."""
    paths = [Path(os.path.abspath(root / str(name))) for name in names if name and "://" not in str(name)]
    return {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)}


def separately_staged_paths(project: Project, settings: Settings) -> set[str]:
    """Return the inputs and environments inside the project. They are staged separately from the snapshot."""
    root, env = project.root, settings.environment
    patterns = input_placeholders.per_run_patterns(settings.inputs)
    per_run_paths = [path for pattern in patterns for path in _glob_input(root, pattern)]
    return _project_paths(
        root, [*settings.inputs, *per_run_paths, *settings.globbed, env.packages, env.archive, env.container]
    )


def list_code(
    project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None
) -> FileEntries:
    """Return the snapshot's entries, from the project or from the checkout in `folder`.

    Sweep files are left out, so that editing one does not change the code's version.
    """
    folder = folder or project.root
    sweep_files = _project_paths(project.root, [*loader.list_sweep_files(project).values(), sweep])
    skipped = separately_staged_paths(project, settings) | sweep_files
    entries = list(code_snapshot.list_files(folder, settings.exclude, skipped))
    unwanted = git.host_files_to_skip(folder, (name for _, name in entries))
    return [(path, name) for path, name in entries if name not in unwanted]


def list_code_within_limit(
    project: Project, settings: Settings, folder: Path | None = None, sweep: Path | None = None
) -> FileEntries:
    entries = list_code(project, settings, folder, sweep)
    code_snapshot.check_size(entries, settings.max_snapshot)
    return entries


def _refuse_secrets(entries: FileEntries, secrets: Mapping[str, str]) -> None:
    """Raise an error if a file contains the value of a secret. Large files are not searched."""
    if not secrets:
        return
    for path, name in entries:
        if not os.path.isfile(path) or os.path.getsize(path) >= code_snapshot.LARGE_FILE:
            continue
        content = Path(path).read_bytes()
        for secret, value in secrets.items():
            if os.fsencode(value) in content:
                hint = "remove it there, or list the file in .gitignore"
                raise HtsweepError(f"{name} holds the secret {secret}", hint)


def _input_urls(names: Iterable[str]) -> tuple[str, ...]:
    urls = tuple(name for name in names if "://" in name)
    if len({url.rpartition("/")[2] for url in urls}) < len(urls):
        problem = "two URLs under `inputs` end in the same name, so one would overwrite the other"
        raise HtsweepError(problem, "rename one")
    return urls


def stage_inputs_separately(area: StagingArea, names: Sequence[str]) -> dict[str, StagedFile]:
    """Stage each input as its own tarball, after checking that all of them exist."""
    entries = {name: list_inputs(area.project.root, [name]) for name in names if "://" not in name}
    progress = progress_bar(entries, description="staging inputs", unit="input") if entries else ()
    return {name: area.stage_tarball("inputs", sorted(entries[name], key=itemgetter(1))) for name in progress}


def stage_environment_only(area: StagingArea, settings: Settings, revision: git.Revision) -> Payload:
    """Stage the environment, and return a payload that has nothing else."""
    image = environment.image_url(area, settings)
    files = environment.stage_files(area, settings, revision)
    has_python = image or any(file.role != "packages" for file in files)
    interpreter = "" if has_python else default_python()
    packages = {} if files or area.has_image else installed_packages.python_packages(interpreter)
    return Payload(tuple(files), interpreter, image=image, packages=packages)


def default_python() -> str:
    """Return the Python for jobs whose environment has none."""
    return os.environ.get(PYTHON_VARIABLE) or sys.executable


def stage_launchers(area: StagingArea) -> list[StagedFile]:
    """Stage htsweep's own part of a payload: the job script and the worker."""
    return [area.stage_script("job", shipped_files.find(area.project.root, "condor/job.sh")), area.stage_worker()]


def stage_secrets(
    area: StagingArea, settings: Settings, extra_secrets: Mapping[str, str] | None = None
) -> list[StagedFile]:
    values = {**(extra_secrets or {}), **environment.secret_values(settings.secrets)}
    return [environment.write_secrets_file(area, values)] if values else []


def find_leftovers(entries: FileEntries, settings: Settings, revision: git.Revision) -> tuple[str, ...]:
    """Return the snapshot's files that a manual test run may have left, from which a run must not continue.

    These are checkpoints, and untracked files that are not source or configuration. Only the newest are returned.
    """
    tracked = set(git.tracked_files(revision.folder))
    newest = []
    for path, name in entries:
        is_code = name in tracked or name.endswith(_SOURCE_SUFFIXES) or file_patterns.is_cache(name)
        may_be_leftover = not is_code or name.endswith(_CHECKPOINT_SUFFIXES)
        if not may_be_leftover or file_patterns.match_patterns(settings.version_ignore, name):
            continue
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            newest.append((-status.st_mtime, name))
    newest.sort()
    return tuple(sorted(name for _, name in newest[:_MAX_LEFTOVERS]))


def stage_payload(
    area: StagingArea,
    settings: Settings,
    entries: FileEntries,
    extra_secrets: Mapping[str, str] | None = None,
    extra_inputs: FileEntries = (),
    revision: git.Revision | None = None,
    per_run_names: Sequence[str] = (),
) -> Payload:
    """Stage everything that a batch's jobs need, and return the payload.

    `entries` are the code snapshot. `extra_secrets` and `extra_inputs` are added to those of the settings.
    `per_run_names` are the inputs that only some runs get.
    """
    root = area.project.root
    revision = revision or git.working_tree(root)
    _refuse_secrets(entries, environment.secret_values(settings.secrets))
    shared = input_placeholders.shared_inputs(settings.inputs)
    input_files = sorted([*list_inputs(root, shared), *extra_inputs], key=itemgetter(1))
    base = stage_environment_only(area, settings, revision)
    environment.pull_for_jobs(area, base.image)
    files = [*base.files, *stage_launchers(area), area.stage_tarball("code", entries)]
    files += [area.stage_tarball("inputs", input_files)] if input_files else []
    files += stage_secrets(area, settings, extra_secrets)
    urls = _input_urls(shared)
    names = {name for _, name in (*entries, *input_files)}
    if base.python and (editable := import_paths.external_editable_packages(root, names)):
        log.warning(
            f"jobs import these editable packages as they are when each job starts: {', '.join(editable)}; "
            "to freeze one, move it into the project or install it without -e"
        )
    code_names = (name for _, name in entries)
    dirty = revision.dirty or bool(revision.commit and git.files_not_uploaded(revision.folder, code_names))
    per_run_files = stage_inputs_separately(area, per_run_names)
    area.save_hashes()
    members = import_paths.workspace_folders(revision.folder, names) if base.has_container or area.has_image else []
    return replace(
        base,
        files=tuple(files),
        commit=revision.commit,
        dirty=dirty,
        urls=urls,
        own=per_run_files,
        private=any(credentials.holds_credentials(*entry) for entry in (*entries, *input_files)),
        imports=tuple(dict.fromkeys([*import_paths.pythonpath_folders(root, names), *members])),
    )
