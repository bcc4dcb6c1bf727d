"""Queries to git, and temporary checkouts of a project's revisions."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.staging import carried


@dataclass(frozen=True)
class Revision:
    """A project's files at one commit, or its working tree."""

    folder: Path  # the folder with the project's files
    commit: str | None
    dirty: bool = False  # whether the files differ from the commit
    top: Path | None = None  # for a temporary checkout: its root, `checkout/`, alone in a scratch folder


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)


def ask(folder: Path, *arguments: str) -> str | None:
    """Return git's output, or None if git is not installed or the command fails."""
    if not shutil.which("git"):
        return None
    result = _run(folder, *arguments)
    return None if result.returncode else os.fsdecode(result.stdout).rstrip("\n")


def tracked(folder: Path) -> list[str]:
    """Return the files below a folder that git tracks, including those in submodules."""
    if uploaded := carried.read(folder):
        return [name for name, stamp in uploaded.files.items() if stamp]
    return list(filter(None, (ask(folder, "ls-files", "-z", "--recurse-submodules") or "").split("\0")))


def ignored(folder: Path) -> set[str]:
    """Return the paths below a folder that git ignores, also by the user's global rules. Folders end in a slash.

    A project inside an ignored folder, as when the home folder is a repository, counts as having no repository.
    """
    if carried.read(folder) or (not (folder / ".git").exists() and ask(folder, "check-ignore", str(folder))):
        return set()
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    return set((ask(folder, "ls-files", *options, "--", ".", ":!results", ":!staging") or "").split("\0"))


def ignoring(folder: Path, name: str) -> str:
    """Describe the rule by which git ignores a file, or return an empty string."""
    match = re.match(r"(.+?):(\d+):([^!].*)\t", ask(folder, "check-ignore", "--verbose", "--", name) or "")
    return f"line {match[2]} of {match[1]} (`{match[3]}`)" if match and ignored(folder) else ""


def as_it_is(root: Path) -> Revision:
    """Return the project's working tree, with its commit and whether it has uncommitted changes."""
    if uploaded := carried.read(root):
        return Revision(root, uploaded.commit, bool(uploaded.commit) and (uploaded.dirty or uploaded.is_edited(root)))
    commit = ask(root, "rev-parse", "--verify", "-q", "HEAD")
    dirty = bool(commit and ask(root, "status", "--porcelain", "--", ".", ":!results", ":!staging"))
    return Revision(root, commit, dirty)


def commit_of(root: Path, name: str) -> str:
    if (uploaded := carried.read(root)) and name in uploaded.revisions:
        return uploaded.revisions[name]
    if commit := ask(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
        return commit
    hint = "`git log --oneline` lists the commits" if as_it_is(root).commit else "commit the project to git first"
    raise HtsweepError(f"git has no revision {name!r} of {root}", hint)


@contextmanager
def revision(root: Path, name: str) -> Iterator[Revision]:
    """Check out a revision into a temporary folder. If `name` is empty, yield the working tree."""
    if not name:
        yield as_it_is(root)
        return
    commit = commit_of(root, name)
    with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
        top = Path(scratch, "checkout").resolve()
        folder = top / _files_of(root, commit, top)
        if not folder.is_dir():
            raise HtsweepError(
                f"the revision {name!r} has no {root.name}/", "`git log --oneline .` lists the commits that have it"
            )
        yield Revision(folder, commit, top=top)


def _files_of(root: Path, commit: str, checkout_root: Path) -> str:
    """Put a commit's files in `checkout_root`, and return the project's path relative to that folder."""
    if (uploaded := carried.read(root)) and carried.checkout(root, commit).is_dir():
        shutil.copytree(carried.checkout(root, commit), checkout_root, symlinks=True)
        return uploaded.prefix
    _check_out(Path(_must(root, "rev-parse", "--show-toplevel")), commit, checkout_root)
    return _must(root, "rev-parse", "--show-prefix")


def _must(folder: Path, *arguments: str) -> str:
    result = _run(folder, *arguments)
    if result.returncode:
        reason = " ".join(result.stderr.decode(errors="replace").split())
        raise HtsweepError(f"git could not make a checkout: {reason}", "`git fetch --recurse-submodules` may fix this")
    return os.fsdecode(result.stdout).rstrip("\n")


def _check_out(source: Path, commit: str, target: Path) -> None:
    """Create a repository with only this commit and its submodules. History and remotes can hold secrets."""
    target.mkdir(exist_ok=True)
    lfs_storage = source / _must(source, "rev-parse", "--git-common-dir") / "lfs"
    _must(target, "init", "-q", "--template=")
    _must(target, "config", "submodule.active", ".")
    _must(target, "-c", "protocol.version=2", "fetch", "-q", "--depth=1", "--no-tags", str(source), commit)
    (target / ".git/FETCH_HEAD").unlink()
    _must(target, "-c", f"lfs.storage={lfs_storage}", "-c", "core.logAllRefUpdates=false", "checkout", "-q", commit)
    for submodule_commit, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", _must(target, "ls-files", "-zs")):
        if (source / path / ".git").exists():
            _check_out(source / path, submodule_commit, target / path)
        else:
            log.warning(f"the submodule {path} is not checked out here, so it is empty; `git submodule update --init`")
