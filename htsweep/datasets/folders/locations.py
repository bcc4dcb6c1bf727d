"""Tell a user's folder from a sweep, and find places outside the folder for what htsweep writes."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from htsweep.config import host_settings
from htsweep.config.project import Project
from htsweep.engine.files import read_bundle
from htsweep.model.errors import HtsweepError
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader

_ORIGIN_FILE = "folder.txt"  # in a cache: the real path of the folder that it is for


def is_pattern(name: str) -> bool:
    return bool(re.search(r"[{*]", name)) and not os.path.exists(name)


def is_path(word: str) -> bool:
    """Return whether a word that looks like a filter names runs, as runs/lr={lr} and runs/lr=0.1 may."""
    return bool(re.search(r"\{[^\W\d][^{}]*\}", word)) or ("/" in word and any(glob.iglob(word)))


def is_results_folder(name: str, project: Project) -> bool:
    """Return whether a name is a pattern, or a folder that htsweep did not write.

    A sweep goes before a folder of the same name, which is then written ./NAME.
    """
    if not os.path.isdir(name):
        return is_pattern(name)
    if read_bundle.is_bundle(name) or any(Path(name).glob("records/batch_*")):
        return False
    path, is_bare = Path(os.path.abspath(name)), re.fullmatch(r"(?!\.\.?/*$)[^/]+/*", name)
    if not (is_bare or path.parent == project.results):
        return True
    store = Store.for_sweep(project, path.name)
    if store.records.is_dir() or (is_bare and loader.find_sweep_file(project, path.name)):
        return False
    if not host_settings.load_host(project):
        return True
    # The host may have a sweep of this name, whose files may have been collected into results/NAME.
    from htsweep.datasets.folders.stored_runs import find_run_folders
    from htsweep.datasets.folders.suggest_pattern import suggest_pattern

    return not store.merged.is_dir() and (any(find_run_folders(name)) or bool(is_bare and suggest_pattern(name)))


def top_folder(name: str) -> str:
    """Return the folder that holds all the runs of a pattern or a folder."""
    return (os.path.dirname(re.split(r"[{*]", os.path.expanduser(name))[0]) or ".") if is_pattern(name) else name


def user_cache_folder(folder: str) -> Path:
    """Return the private folder for what is read from a user's folder. It may be impossible to write there."""
    base, origin = os.environ.get("XDG_CACHE_HOME", ""), os.fsencode(os.path.realpath(folder))
    top = Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "htsweep", "folders")
    if not top.is_absolute():  # the user has no home folder
        return Path(os.devnull)
    cache = top / hashlib.sha256(origin).hexdigest()[:16]
    with suppress(OSError):
        top.mkdir(0o700, parents=True, exist_ok=True)
        cache.mkdir(0o700)
        (cache / _ORIGIN_FILE).write_bytes(origin)
        _delete_orphans(top)
    return cache


def _delete_orphans(top: Path) -> None:
    """Delete the caches of folders that have gone."""
    for file in top.glob(f"*/{_ORIGIN_FILE}"):
        with suppress(OSError):
            if (origin := file.read_bytes()) and not os.path.exists(origin):
                shutil.rmtree(file.parent)


def keep_outside(path: Path, names: Sequence[str], project: Project) -> Path:
    """Return the default path of a figure or report, or another path if that one is inside a folder that is read."""
    tops = [Path(top_folder(name)).resolve() for name in names if is_results_folder(name, project)]
    if not tops:
        return path
    file = f"{path.parent.name}-{path.name}"
    choices = [path] if project.results.is_dir() else []
    choices += [
        Path(file),
        *(Path(os.path.relpath(top.parent), file) for top in tops if os.access(top.parent, os.W_OK)),
    ]
    for choice in choices:
        if not any(choice.resolve().is_relative_to(top) for top in tops):
            return choice
    raise HtsweepError(f"{file} would be written into the folder of the runs", "name a file with -o")
