"""What git knows of a project, and the project as of one revision."""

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
    folder: Path  # the project's files
    commit: str | None
    dirty: bool = False  # whether the files differ from the commit
    top: Path | None = None  # if they are not the project's own: the folder `checkout`, alone in a scratch folder


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)


def ask(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None where there is no git, no repository or no such thing."""
    if not shutil.which("git"):
        return None
    done = _run(folder, *arguments)
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")


def tracked(folder: Path) -> list[str]:
    """The files below a folder that git tracks, in submodules too."""
    if known := carried.read(folder):
        return [name for name, stamp in known.files.items() if stamp]
    return list(filter(None, (ask(folder, "ls-files", "-z", "--recurse-submodules") or "").split("\0")))


def ignored(folder: Path) -> set[str]:
    """Return what git ignores below a folder, each folder with a slash. That takes in the user's own ignore rules.

    A project inside an ignored folder, as in a home folder that is a repository, counts as being in no repository.
    """
    if carried.read(folder) or (not (folder / ".git").exists() and ask(folder, "check-ignore", str(folder))):
        return set()
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    return set((ask(folder, "ls-files", *options, "--", ".", ":!results", ":!staging") or "").split("\0"))


def ignoring(folder: Path, name: str) -> str:
    """Return the line by which git ignores a file, if it does."""
    found = re.match(r"(.+?):(\d+):([^!].*)\t", ask(folder, "check-ignore", "--verbose", "--", name) or "")
    return f"line {found[2]} of {found[1]} (`{found[3]}`)" if found and ignored(folder) else ""


def as_it_is(root: Path) -> Revision:
    if known := carried.read(root):
        return Revision(root, known.commit, bool(known.commit) and (known.dirty or known.is_edited(root)))
    commit = ask(root, "rev-parse", "--verify", "-q", "HEAD")
    return Revision(
        root, commit, bool(commit and ask(root, "status", "--porcelain", "--", ".", ":!results", ":!staging"))
    )


def commit_of(root: Path, name: str) -> str:
    if (known := carried.read(root)) and name in known.revisions:
        return known.revisions[name]
    if commit := ask(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
        return commit
    hint = "`git log --oneline` lists them" if as_it_is(root).commit else "commit the project to git first"
    raise HtsweepError(f"git has no revision {name!r} of {root}", hint)


@contextmanager
def revision(root: Path, name: str) -> Iterator[Revision]:
    """The project as of a git revision, or as it is now if none is named."""
    if not name:
        yield as_it_is(root)
        return
    commit = commit_of(root, name)
    with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
        top = Path(scratch, "checkout").resolve()
        folder = top / _files_of(root, commit, top)
        if not folder.is_dir():
            raise HtsweepError(
                f"the revision {name!r} has no {root.name}/", "`git log --oneline .` lists those that do"
            )
        yield Revision(folder, commit, top=top)


def _files_of(root: Path, commit: str, top: Path) -> str:
    """Put them there. Returns the project's folder among them."""
    if (known := carried.read(root)) and carried.checkout(root, commit).is_dir():
        shutil.copytree(carried.checkout(root, commit), top, symlinks=True)
        return known.prefix
    _check_out(Path(_must(root, "rev-parse", "--show-toplevel")), commit, top)
    return _must(root, "rev-parse", "--show-prefix")


def _must(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise HtsweepError(f"git could not make a checkout: {said}", "`git fetch --recurse-submodules` may mend that")
    return os.fsdecode(done.stdout).rstrip("\n")


def _check_out(source: Path, commit: str, target: Path) -> None:
    """A repository with this one commit, and its submodules. History and remotes, which can hold secrets, stay out."""
    target.mkdir(exist_ok=True)
    large_files = source / _must(source, "rev-parse", "--git-common-dir") / "lfs"
    _must(target, "init", "-q", "--template=")
    _must(target, "config", "submodule.active", ".")
    _must(target, "-c", "protocol.version=2", "fetch", "-q", "--depth=1", "--no-tags", str(source), commit)
    (target / ".git/FETCH_HEAD").unlink()
    _must(target, "-c", f"lfs.storage={large_files}", "-c", "core.logAllRefUpdates=false", "checkout", "-q", commit)
    for inner, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", _must(target, "ls-files", "-zs")):
        if (source / path / ".git").exists():
            _check_out(source / path, inner, target / path)
        else:
            log.warning(f"the submodule {path} is not checked out here, so it is empty; `git submodule update --init`")
