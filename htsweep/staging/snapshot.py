"""Which of a project's files are its code."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from htsweep import credentials, units
from htsweep.errors import HtsweepError
from htsweep.names import COPY_RECORDS
from htsweep.progress import log
from htsweep.staging import git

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
    f"/{COPY_RECORDS}",
)
LARGE_FILE = 25 * 1024**2
_LIGHTEN = "list what jobs do not need in .gitignore, or under `exclude` in htsweep.yaml"
GIT_EXCLUDE = ".git/info/exclude"


class _IgnoreFile(NamedTuple):
    name: str
    prefix: str  # of the names that it speaks of
    lines: list[str]
    spec: GitIgnoreSpec


Rules = list[_IgnoreFile]  # outermost first


def _is_environment(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")


def _rules_of(folder: str, prefix: str, name: str = ".gitignore") -> Rules:
    from pathspec import GitIgnoreSpec

    if not os.path.isfile(f"{folder}/{name}"):
        return []
    lines = Path(folder, name).read_text("utf-8-sig", "replace").splitlines()
    return [_IgnoreFile(prefix + name, prefix, lines, GitIgnoreSpec.from_lines(lines))]


def _ignoring(name: str, rules: Rules) -> str:
    """The line that ignores a name, if one does. The innermost ignore file that speaks of it decides."""
    for file in reversed(rules):
        verdict = file.spec.check_file(name[len(file.prefix) :])
        if verdict.include is False:
            break
        if verdict.index is not None:
            line = str(getattr(file.spec.patterns[verdict.index], "pattern", ""))
            return f"line {file.lines.index(line) + 1} of {file.name} (`{line.strip()}`)"
    return ""


class _Walk:
    """Through a project's folders, past what is not its code."""

    def __init__(self, root: Path, never: GitIgnoreSpec, apart: Collection[str]) -> None:
        self.root = root
        self.real_root = os.path.realpath(root) + os.sep
        self.never = never
        self.apart = apart
        self.repositories = [""]  # the prefix of each folder in which git may track what is ignored
        self.environments: set[str] = set()
        self.ignored = git.ignored(root)  # by rules outside the project too

    def __iter__(self) -> Iterator[tuple[str, str]]:
        rules = _rules_of(str(self.root), "", GIT_EXCLUDE)
        return self._visit(str(self.root), "", rules, (self.real_root,))

    def _visit(self, folder: str, prefix: str, rules: Rules, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """`above` are the real paths of the folders that led here."""
        rules = rules + _rules_of(folder, prefix)
        if prefix and os.path.lexists(f"{folder}/.git"):
            self.repositories.append(prefix)
            self.ignored |= {prefix + name for name in git.ignored(Path(folder))}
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
        if name in self.apart or not self.ignored.isdisjoint((name, matched)):
            return True
        if self.never.match_file(matched) or _ignoring(matched, rules):
            return True
        if entry.is_dir() and _is_environment(entry.path):
            self.environments.add(name)
        return name in self.environments

    def takes(self, name: str) -> bool:
        """Whether a file is code if git tracks it, which outranks .gitignore and nothing else."""
        places = {name, *map(str, PurePosixPath(name).parents)}
        elsewhere = places.intersection(self.apart) or places & self.environments
        return not (elsewhere or self.never.match_file(name)) and (self.root / name).is_file()


def files(root: Path, exclude: Sequence[str], apart: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """(path, name) of what .gitignore lets through, and of what git tracks in spite of it; but no stray keys."""
    from pathspec import GitIgnoreSpec

    walk = _Walk(root, GitIgnoreSpec.from_lines([*ALWAYS, *exclude]), apart)
    found = {name: path for path, name in walk}
    tracked = {prefix + name for prefix in walk.repositories for name in git.tracked(root / prefix)}
    found |= {name: os.path.realpath(root / name) for name in tracked if name not in found and walk.takes(name)}
    secret = [name for name in sorted(found.keys() - tracked) if _is_stray_key(found[name], name)]
    if secret:
        hint = "list what they need under `inputs`, and the rest in .gitignore or under `exclude`"
        log.warning(f"jobs do not get {', '.join(secret[:5])}, which may hold credentials; {hint}")
    unwanted = {"commands", "experiments", "sweeps", *secret}
    return ((found[name], name) for name in sorted(found) if name not in unwanted)


def _is_stray_key(path: str, name: str) -> bool:
    """A .env is sent, though privately, since a program that lacks it may quietly run with other options."""
    return not credentials.is_dotenv(name) and credentials.holds_credentials(path, name)


def hiding(root: Path, name: str, exclude: Sequence[str]) -> str:
    """What keeps one of the project's files out of the snapshot, if a line of the user's does."""
    from pathspec import GitIgnoreSpec

    for pattern in exclude:
        if GitIgnoreSpec.from_lines([pattern]).match_file(name):
            return f"`exclude: {pattern}` in htsweep.yaml"
    rules, prefix = _rules_of(str(root), "", GIT_EXCLUDE), ""
    for part in name.split("/"):
        rules += _rules_of(str(root / prefix), prefix)
        prefix += part + "/"
        if line := _ignoring(prefix[: len(name)], rules):
            return line
    if _is_stray_key(str(root / name), name):
        return "the rule against sending credentials"
    return git.ignoring(root, name)


def refuse_if_heavy(entries: Sequence[tuple[str, str]], limit_gb: float) -> str:
    """Returns the names of the largest files, if some are large."""
    sizes = sorted(((os.lstat(path).st_size, name) for path, name in entries), reverse=True)
    largest = ", ".join(f"{name} ({units.show_size(size / units.GB)})" for size, name in sizes[:3] if size > LARGE_FILE)
    total = sum(size for size, _ in sizes) / units.GB
    if total > limit_gb:
        problem = f"the code snapshot would hold {units.show_size(total)}, over max_snapshot"
        if largest:
            problem += f"; the largest files are {largest}"
        raise HtsweepError(problem, _LIGHTEN)
    return largest


def weigh(entries: Sequence[tuple[str, str]], limit_gb: float) -> None:
    if largest := refuse_if_heavy(entries, limit_gb):
        log.warning(f"large files go to every job: {largest}; {_LIGHTEN}")
