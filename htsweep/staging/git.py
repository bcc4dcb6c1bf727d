"""Queries to git, and temporary checkouts of a project's revisions.

A project's copy on a host has no repository. There, the git state that was uploaded with it is used instead.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.model.constants import HOST_COPY_FOLDER, UPLOADED_VARIABLE
from htsweep.model.errors import HtsweepError
from htsweep.store import records
from htsweep.util.console import log

UPLOADED_STATE_FILE = f"{HOST_COPY_FOLDER}/git.json"


@dataclass(frozen=True)
class Revision:
    """A project's files at one commit, or its working tree."""

    folder: Path  # the folder with the project's files
    commit: str | None
    dirty: bool = False  # whether the files differ from the commit
    checkout_root: Path | None = None  # for a temporary checkout: its root, `checkout/`, alone in a scratch folder


@dataclass
class UploadedGitState:
    """The git state of the user's own project, as recorded in its copy on a host."""

    commit: Optional[str]
    dirty: bool
    files: dict[str, Optional[tuple[int, int]]]  # the snapshot; regular files have their size and mtime
    revisions: dict[str, str]  # the commit of each revision name whose files were uploaded
    prefix: str  # the project's path inside its repository
    written: tuple[str, ...] = ()  # the hashes of the figures and tables written on the user's machine

    def is_edited(self, root: Path) -> bool:
        """Return whether any file has been changed on the host since the upload."""
        try:
            stats = {name: os.stat(root / name) for name, stamp in self.files.items() if stamp}
        except OSError:
            return True
        return any((info.st_size, info.st_mtime_ns) != self.files[name] for name, info in stats.items())


def read_uploaded_state(root: Path) -> UploadedGitState | None:
    """Return the uploaded git state, or None if the project is not a copy on a host."""
    return records.read_if_valid(root / UPLOADED_STATE_FILE, UploadedGitState)


def write_uploaded_state(root: Path, state: UploadedGitState) -> None:
    records.write(root / UPLOADED_STATE_FILE, state)


def files_not_uploaded(root: Path, names: Iterable[str]) -> set[str]:
    """Return the names that were not uploaded from the user's machine. Outside a host copy there are none."""
    uploaded = read_uploaded_state(root)
    return set(names).difference(uploaded.files) if uploaded else set()


def host_files_to_skip(root: Path, names: Iterable[str]) -> set[str]:
    """Return the names to leave out of a snapshot: after an upload, jobs must get only the uploaded files."""
    return files_not_uploaded(root, names) if os.environ.get(UPLOADED_VARIABLE) else set()


def uploaded_checkout_path(root: Path, commit: str) -> Path:
    return root / HOST_COPY_FOLDER / "commits" / commit


def _run_git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)


def query(folder: Path, *arguments: str) -> str | None:
    """Return git's output, or None if git is not installed or the command fails."""
    if not shutil.which("git"):
        return None
    result = _run_git(folder, *arguments)
    return None if result.returncode else os.fsdecode(result.stdout).rstrip("\n")


def _run_or_fail(folder: Path, *arguments: str) -> str:
    result = _run_git(folder, *arguments)
    if result.returncode:
        reason = " ".join(result.stderr.decode(errors="replace").split())
        raise HtsweepError(f"git could not make a checkout: {reason}", "`git fetch --recurse-submodules` may fix this")
    return os.fsdecode(result.stdout).rstrip("\n")


def tracked_files(folder: Path) -> list[str]:
    """Return the files below a folder that git tracks, including those in submodules."""
    if uploaded := read_uploaded_state(folder):
        return [name for name, stamp in uploaded.files.items() if stamp]
    return list(filter(None, (query(folder, "ls-files", "-z", "--recurse-submodules") or "").split("\0")))


def ignored_paths(folder: Path) -> set[str]:
    """Return the paths below a folder that git ignores, also by the user's global rules. Folders end in a slash.

    A project inside an ignored folder, as when the home folder is a repository, counts as having no repository.
    """
    if read_uploaded_state(folder) or (not (folder / ".git").exists() and query(folder, "check-ignore", str(folder))):
        return set()
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    return set((query(folder, "ls-files", *options, "--", ".", ":!results", ":!staging") or "").split("\0"))


def find_ignore_rule(folder: Path, name: str) -> str:
    """Describe the rule by which git ignores a file, or return an empty string."""
    match = re.match(r"(.+?):(\d+):([^!].*)\t", query(folder, "check-ignore", "--verbose", "--", name) or "")
    return f"line {match[2]} of {match[1]} (`{match[3]}`)" if match and ignored_paths(folder) else ""


def working_tree(root: Path) -> Revision:
    if uploaded := read_uploaded_state(root):
        return Revision(root, uploaded.commit, bool(uploaded.commit) and (uploaded.dirty or uploaded.is_edited(root)))
    commit = query(root, "rev-parse", "--verify", "-q", "HEAD")
    dirty = bool(commit and query(root, "status", "--porcelain", "--", ".", ":!results", ":!staging"))
    return Revision(root, commit, dirty)


def resolve_commit(root: Path, name: str) -> str:
    if (uploaded := read_uploaded_state(root)) and name in uploaded.revisions:
        return uploaded.revisions[name]
    if commit := query(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
        return commit
    hint = "`git log --oneline` lists the commits" if working_tree(root).commit else "commit the project to git first"
    raise HtsweepError(f"git has no revision {name!r} of {root}", hint)


@contextmanager
def open_revision(root: Path, name: str) -> Iterator[Revision]:
    """Check out a revision into a temporary folder. If `name` is empty, yield the working tree."""
    if not name:
        yield working_tree(root)
        return
    commit = resolve_commit(root, name)
    with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
        top = Path(scratch, "checkout").resolve()
        folder = top / _export_commit(root, commit, top)
        if not folder.is_dir():
            hint = "`git log --oneline .` lists the commits that have it"
            raise HtsweepError(f"the revision {name!r} has no {root.name}/", hint)
        yield Revision(folder, commit, checkout_root=top)


def _export_commit(root: Path, commit: str, checkout_root: Path) -> str:
    """Put a commit's files in `checkout_root`, and return the project's path relative to that folder."""
    if (uploaded := read_uploaded_state(root)) and uploaded_checkout_path(root, commit).is_dir():
        shutil.copytree(uploaded_checkout_path(root, commit), checkout_root, symlinks=True)
        return uploaded.prefix
    _check_out(Path(_run_or_fail(root, "rev-parse", "--show-toplevel")), commit, checkout_root)
    return _run_or_fail(root, "rev-parse", "--show-prefix")


def _check_out(source: Path, commit: str, target: Path) -> None:
    """Create a repository with only this commit and its submodules. History and remotes can hold secrets."""
    target.mkdir(exist_ok=True)
    lfs_storage = source / _run_or_fail(source, "rev-parse", "--git-common-dir") / "lfs"
    _run_or_fail(target, "init", "-q", "--template=")
    _run_or_fail(target, "config", "submodule.active", ".")
    _run_or_fail(target, "-c", "protocol.version=2", "fetch", "-q", "--depth=1", "--no-tags", str(source), commit)
    (target / ".git/FETCH_HEAD").unlink()
    options = ["-c", f"lfs.storage={lfs_storage}", "-c", "core.logAllRefUpdates=false"]
    _run_or_fail(target, *options, "checkout", "-q", commit)
    index = _run_or_fail(target, "ls-files", "-zs")
    for submodule_commit, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", index):
        if (source / path / ".git").exists():
            _check_out(source / path, submodule_commit, target / path)
        else:
            log.warning(f"the submodule {path} is not checked out here, so it is empty; `git submodule update --init`")
