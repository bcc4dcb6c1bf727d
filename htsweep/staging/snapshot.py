"""Which of a project's files are its code."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from htsweep import units
from htsweep.errors import HtsweepError
from htsweep.progress import log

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


def files(root: Path, exclude: Sequence[str], apart: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """(path, name) of what .gitignore lets through, and of what git tracks in spite of it."""
    from pathspec import GitIgnoreSpec

    never = GitIgnoreSpec.from_lines([*ALWAYS, *exclude])
    real_root = os.path.realpath(root) + os.sep
    Rules = list[tuple[str, GitIgnoreSpec]]

    def rules_of(path: str, prefix: str) -> Rules:
        if not os.path.isfile(path):
            return []
        return [(prefix, GitIgnoreSpec.from_lines(Path(path).read_text("utf-8-sig", "replace").splitlines()))]

    def ignored(name: str, rules: Rules) -> bool:
        verdicts = (spec.check_file(name[len(prefix) :]).include for prefix, spec in reversed(rules))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def visit(folder: str, prefix: str, rules: Rules, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        rules = rules + rules_of(f"{folder}/.gitignore", prefix)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name, path, is_folder = prefix + entry.name, entry.path, entry.is_dir()
            matched = name + "/" if is_folder else name
            if name in apart or never.match_file(matched) or ignored(matched, rules):
                continue
            if is_folder and _is_environment(path):
                continue
            if entry.is_symlink():
                path = os.path.realpath(path)
                if path.startswith(real_root) and not os.path.isabs(os.readlink(entry.path)):
                    yield entry.path, name
                    continue
                if not os.path.exists(path) or any((seen + os.sep).startswith(path + os.sep) for seen in above):
                    continue  # it leads nowhere, or in a circle
            yield path, name
            if is_folder:
                yield from visit(path, name + "/", rules, (*above, os.path.realpath(path)))

    found = {name: path for path, name in visit(str(root), "", rules_of(f"{root}/.git/info/exclude", ""), (real_root,))}
    for name in (git(root, "ls-files", "-zci", "--exclude-standard") or "").split("\0"):
        if name and not never.match_file(name) and (root / name).is_file():
            found.setdefault(name, str(root / name))
    return ((found[name], name) for name in sorted(found) if name not in ("commands", "experiments", "sweeps"))


def weigh(entries: Sequence[tuple[str, str]], limit_gb: float) -> None:
    sizes = sorted(((os.lstat(path).st_size, name) for path, name in entries), reverse=True)
    largest = ", ".join(f"{name} ({units.show_size(size / units.GB)})" for size, name in sizes[:3] if size > LARGE_FILE)
    advice = "list what jobs do not need in .gitignore, or under `exclude` in htsweep.yaml"
    if (total := sum(size for size, _ in sizes) / units.GB) > limit_gb:
        problem = f"the code snapshot would hold {units.show_size(total)}, over max_snapshot"
        raise HtsweepError(problem + (f"; the largest files are {largest}" if largest else ""), advice)
    if largest:
        log.warning(f"large files go to every job: {largest}; {advice}")
