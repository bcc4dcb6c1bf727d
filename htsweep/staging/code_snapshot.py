"""Selection of the project's files that go into the code snapshot."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from htsweep.model import units
from htsweep.model.constants import HOST_COPY_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.staging import git
from htsweep.util import credentials
from htsweep.util.console import log

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

ALWAYS_EXCLUDED = (
    "/harvest.json", "/results", "/staging", ".git", "__pycache__", ".DS_Store", "/htsweep.yaml", "/nohup.out",
    f"/{HOST_COPY_FOLDER}",
)  # fmt: skip
LARGE_FILE = 25 * 1024**2
_SHRINK_HINT = "list what jobs do not need in .gitignore, or under `exclude` in htsweep.yaml"
GIT_EXCLUDE = ".git/info/exclude"


class _IgnoreFile(NamedTuple):
    name: str
    prefix: str  # the folder that its rules apply to, with a trailing slash
    lines: list[str]
    spec: GitIgnoreSpec


_IgnoreRules = list[_IgnoreFile]  # outermost first
_Entries = Iterator[tuple[str, str]]  # (path, name in the snapshot)


def _is_environment(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")


def _read_ignore_file(folder: str, prefix: str, name: str = ".gitignore") -> _IgnoreRules:
    from pathspec import GitIgnoreSpec

    if not os.path.isfile(f"{folder}/{name}"):
        return []
    lines = Path(folder, name).read_text("utf-8-sig", "replace").splitlines()
    return [_IgnoreFile(prefix + name, prefix, lines, GitIgnoreSpec.from_lines(lines))]


def _find_ignore_rule(name: str, rules: _IgnoreRules) -> str:
    """Describe the rule that ignores a name, or return "". The innermost ignore file with a match decides."""
    for file in reversed(rules):
        match = file.spec.check_file(name[len(file.prefix) :])
        if match.include is False:
            break
        if match.index is not None:
            line = str(getattr(file.spec.patterns[match.index], "pattern", ""))
            return f"line {file.lines.index(line) + 1} of {file.name} (`{line.strip()}`)"
    return ""


class _CodeWalker:
    """Iterates over the (path, name) entries of a project, skipping everything that is not code."""

    def __init__(self, root: Path, excluded: GitIgnoreSpec, skipped: Collection[str]) -> None:
        self.root = root
        self.real_root = os.path.realpath(root) + os.sep
        self.excluded = excluded
        self.skipped = skipped
        self.repositories = [""]  # the prefix of each git repository, which may track ignored files
        self.environments: set[str] = set()
        self.ignored = git.ignored_paths(root)  # includes the user's global ignore rules

    def __iter__(self) -> _Entries:
        rules = _read_ignore_file(str(self.root), "", GIT_EXCLUDE)
        return self._visit(str(self.root), "", rules, (self.real_root,))

    def _visit(self, folder: str, prefix: str, rules: _IgnoreRules, ancestors: tuple[str, ...]) -> _Entries:
        """Yield the entries below a folder. `ancestors` are the real paths that led here, to detect link cycles."""
        rules = rules + _read_ignore_file(folder, prefix)
        if prefix and os.path.lexists(f"{folder}/.git"):
            self.repositories.append(prefix)
            self.ignored |= {prefix + name for name in git.ignored_paths(Path(folder))}
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name
            if self._is_excluded(entry, name, rules):
                continue
            path = entry.path
            if entry.is_symlink():
                path = os.path.realpath(path)
                if path.startswith(self.real_root) and not os.path.isabs(os.readlink(entry.path)):
                    yield entry.path, name  # a relative link inside the project works in the snapshot too
                    continue
                circular = any((seen + os.sep).startswith(path + os.sep) for seen in ancestors)
                if circular or not os.path.exists(path):
                    continue
            yield path, name
            if entry.is_dir():
                yield from self._visit(path, name + "/", rules, (*ancestors, os.path.realpath(path)))

    def _is_excluded(self, entry: os.DirEntry[str], name: str, rules: _IgnoreRules) -> bool:
        matched = name + "/" if entry.is_dir() else name
        if name in self.skipped or not self.ignored.isdisjoint((name, matched)):
            return True
        if self.excluded.match_file(matched) or _find_ignore_rule(matched, rules):
            return True
        if entry.is_dir() and _is_environment(entry.path):
            self.environments.add(name)
        return name in self.environments

    def accepts_tracked(self, name: str) -> bool:
        """Return whether a file that git tracks is code. Tracking overrides .gitignore, but no other exclusion."""
        paths = {name, *map(str, PurePosixPath(name).parents)}
        is_skipped = paths.intersection(self.skipped) or paths & self.environments
        return not (is_skipped or self.excluded.match_file(name)) and (self.root / name).is_file()


def list_files(root: Path, exclude: Sequence[str], skipped: Collection[str] = ()) -> _Entries:
    """Return the snapshot's (path, name) entries: files that git tracks or does not ignore.

    Untracked files that seem to hold credentials are left out, with a warning.
    """
    from pathspec import GitIgnoreSpec

    walk = _CodeWalker(root, GitIgnoreSpec.from_lines([*ALWAYS_EXCLUDED, *exclude]), skipped)
    paths = {name: path for path, name in walk}
    tracked = {prefix + name for prefix in walk.repositories for name in git.tracked_files(root / prefix)}
    paths |= {name: os.path.realpath(root / name) for name in tracked - paths.keys() if walk.accepts_tracked(name)}
    credential_files = [name for name in sorted(paths.keys() - tracked) if _is_credential_file(paths[name], name)]
    if credential_files:
        hint = "list what they need under `inputs`, and the rest in .gitignore or under `exclude`"
        log.warning(f"jobs do not get {', '.join(credential_files[:5])}, which may hold credentials; {hint}")
    unwanted = {"commands", "experiments", "sweeps", *credential_files}
    return ((paths[name], name) for name in sorted(paths) if name not in unwanted)


def _is_credential_file(path: str, name: str) -> bool:
    """Return whether a file holds credentials. A .env file is exempt: programs silently change without it."""
    return not credentials.is_dotenv(name) and credentials.holds_credentials(path, name)


def explain_exclusion(root: Path, name: str, exclude: Sequence[str]) -> str:
    """Describe the rule that keeps a file out of the snapshot, or return an empty string."""
    from pathspec import GitIgnoreSpec

    for pattern in exclude:
        if GitIgnoreSpec.from_lines([pattern]).match_file(name):
            return f"`exclude: {pattern}` in htsweep.yaml"
    rules, prefix = _read_ignore_file(str(root), "", GIT_EXCLUDE), ""
    for part in name.split("/"):
        rules += _read_ignore_file(str(root / prefix), prefix)
        prefix += part + "/"
        if line := _find_ignore_rule(prefix[: len(name)], rules):
            return line
    if _is_credential_file(str(root / name), name):
        return "the rule that excludes credentials"
    return git.find_ignore_rule(root, name)


def require_within_limit(entries: Sequence[tuple[str, str]], limit_gb: float) -> str:
    """Raise an error if the snapshot is too large. Otherwise describe its largest files, if any are large."""
    sizes = sorted(((os.lstat(path).st_size, name) for path, name in entries), reverse=True)
    large = [(name, size / units.GB) for size, name in sizes[:3] if size > LARGE_FILE]
    largest = ", ".join(f"{name} ({units.format_size(gb)})" for name, gb in large)
    total = sum(size for size, _ in sizes) / units.GB
    if total > limit_gb:
        message = f"the code snapshot would hold {units.format_size(total)}, over max_snapshot"
        if largest:
            message += f"; the largest files are {largest}"
        raise HtsweepError(message, _SHRINK_HINT)
    return largest


def check_size(entries: Sequence[tuple[str, str]], limit_gb: float) -> None:
    """Raise an error if the snapshot is too large, and warn if it has large files."""
    if largest := require_within_limit(entries, limit_gb):
        log.warning(f"large files go to every job: {largest}; {_SHRINK_HINT}")
