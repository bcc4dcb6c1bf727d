"""Which of a project's files are its code."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from htsweep import units
from htsweep.errors import HtsweepError
from htsweep.progress import log

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

ALWAYS = (
    "/harvest.json",
    "/results",
    "/staging",
    ".git",
    "__pycache__",
    ".DS_Store",
    "/htsweep.yaml",
    "/nohup.out",
)
LARGE_FILE = 25 * 1024**2
Rules = list[tuple[str, "GitIgnoreSpec"]]  # of ignore files, outermost first, each with the prefix of its folder


def git(root: Path, *arguments: str) -> str | None:
    """What git prints, or None where there is no git, no repository or no such thing."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=root, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")


def provenance(root: Path) -> tuple[str | None, bool]:
    """The commit, and whether the files differ from it."""
    commit = git(root, "rev-parse", "--verify", "-q", "HEAD")
    return commit, bool(commit and git(root, "status", "--porcelain", "--", ".", ":!results", ":!staging"))


@contextmanager
def revision(root: Path, name: str) -> Iterator[tuple[Path, str | None, bool]]:
    """A folder that holds the project as of a git revision, or as it is now if none is named; and its provenance."""
    if not name:
        yield (root, *provenance(root))
        return
    commit = git(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")
    with tempfile.TemporaryDirectory() as scratch:
        if not commit or git(root, "archive", "-o", f"{scratch}/code.tar", commit) is None:
            raise HtsweepError(f"git has no revision {name!r} of {root}", "`git log --oneline` lists them")
        Path(scratch, "code").mkdir()
        subprocess.run(["tar", "--no-same-owner", "-xf", "../code.tar"], cwd=f"{scratch}/code", check=True)
        yield Path(scratch, "code"), commit, False


def _is_environment(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")


def _rules_of(path: str, prefix: str) -> Rules:
    from pathspec import GitIgnoreSpec

    if not os.path.isfile(path):
        return []
    return [(prefix, GitIgnoreSpec.from_lines(Path(path).read_text("utf-8-sig", "replace").splitlines()))]


def _ignored(name: str, rules: Rules) -> bool:
    """The innermost ignore file that speaks of a name decides."""
    for prefix, spec in reversed(rules):
        verdict = spec.check_file(name[len(prefix) :]).include
        if verdict is not None:
            return verdict
    return False


class _Walk:
    """Through a project's folders, past what is not its code."""

    def __init__(self, root: Path, never: GitIgnoreSpec, apart: Collection[str]) -> None:
        self.root = root
        self.real_root = os.path.realpath(root) + os.sep
        self.never = never
        self.apart = apart

    def __iter__(self) -> Iterator[tuple[str, str]]:
        rules = _rules_of(f"{self.root}/.git/info/exclude", "")
        return self._visit(str(self.root), "", rules, (self.real_root,))

    def _visit(self, folder: str, prefix: str, rules: Rules, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """`above` are the real paths of the folders that led here."""
        rules = rules + _rules_of(f"{folder}/.gitignore", prefix)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name
            if self._unwanted(entry, name, rules):
                continue
            path = entry.path
            if entry.is_symlink():
                path = os.path.realpath(path)
                if path.startswith(self.real_root) and not os.path.isabs(os.readlink(entry.path)):
                    yield entry.path, name  # it will work in the snapshot too, so it stays a link
                    continue
                circular = any((seen + os.sep).startswith(path + os.sep) for seen in above)
                if circular or not os.path.exists(path):
                    continue
            yield path, name
            if entry.is_dir():
                yield from self._visit(path, name + "/", rules, (*above, os.path.realpath(path)))

    def _unwanted(self, entry: os.DirEntry[str], name: str, rules: Rules) -> bool:
        matched = name + "/" if entry.is_dir() else name
        if name in self.apart or self.never.match_file(matched) or _ignored(matched, rules):
            return True
        return entry.is_dir() and _is_environment(entry.path)


def files(root: Path, exclude: Sequence[str], apart: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """(path, name) of what .gitignore lets through, and of what git tracks in spite of it."""
    from pathspec import GitIgnoreSpec

    never = GitIgnoreSpec.from_lines([*ALWAYS, *exclude])
    found = {name: path for path, name in _Walk(root, never, apart)}
    tracked_though_ignored = git(root, "ls-files", "-zci", "--exclude-standard") or ""
    for name in tracked_though_ignored.split("\0"):
        if name and not never.match_file(name) and (root / name).is_file():
            found.setdefault(name, str(root / name))
    return ((found[name], name) for name in sorted(found) if name not in ("commands", "experiments", "sweeps"))


def weigh(entries: Sequence[tuple[str, str]], limit_gb: float) -> None:
    sizes = sorted(((os.lstat(path).st_size, name) for path, name in entries), reverse=True)
    largest = ", ".join(f"{name} ({units.show_size(size / units.GB)})" for size, name in sizes[:3] if size > LARGE_FILE)
    advice = "list what jobs do not need in .gitignore, or under `exclude` in htsweep.yaml"
    total = sum(size for size, _ in sizes) / units.GB
    if total > limit_gb:
        problem = f"the code snapshot would hold {units.show_size(total)}, over max_snapshot"
        if largest:
            problem += f"; the largest files are {largest}"
        raise HtsweepError(problem, advice)
    if largest:
        log.warning(f"large files go to every job: {largest}; {advice}")
