"""A run in a folder that htsweep did not write, and the functions that find its files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from htsweep.config.analysis_settings import Metric
from htsweep.metrics import load
from htsweep.model.parameters import Params
from htsweep.util.console import log
from htsweep.worker.file_patterns import CACHES
from htsweep.worker.metrics.paths import natural_sort_key

_STDOUT = re.compile(r"(.*/)?(cout\.txt|output\.log|stdout(\.txt|\.log)?|[^/]*\.(out|stdout))")
_STDERR = re.compile(r"(.*/)?(stderr(\.txt|\.log)?|[^/]*\.(err|stderr))")
_OTHER_LOG = re.compile(r"(?!(.*/)?wandb/).*\.log")  # not W&B's own debug logs
_LOG_END_BYTES = 16_384
# Python prints "Exception ignored in" before the harmless tracebacks of a program that is exiting.
_ENDS_IN_TRACEBACK = re.compile(
    r"(\A|^(?!.*Exception ignored).*\n)Traceback \(most recent call last\):\n([ \t].*\n)+(?P<error>[\w.]+)(:.*)?\s*"
    r"(Set the environment variable HYDRA_FULL_ERROR.*\s*)?\Z",
    re.M,
)
_ENDED_BY_SLURM = re.compile(
    r"\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT \S+(?P<timeout> DUE TO TIME LIMIT)? \*\*\*\s*\Z"
)


class Ending(NamedTuple):
    """How a run ended, in the words that htsweep uses for its own runs."""

    state: str
    failure: str | None = None


DONE, RUNNING, QUEUED, CANCELLED = map(Ending, ("done", "running", "queued", "cancelled"))
CRASHED, TIMED_OUT = Ending("failed", "crash"), Ending("failed", "timeout")
DELETED, UNREADABLE = Ending("deleted"), Ending("unreadable")


@dataclass(eq=False)
class FoundRun:
    """What the files and the path of one run say about it."""

    path: str  # begins with the folder as the user typed it
    params: Params  # with the seed, if there is one
    files: dict[str, str]  # relative name -> path
    ending: Ending = DONE
    started: float | None = None  # as a Unix time
    seconds: float | None = None
    own_id: str = ""  # the library's ID of the run, which output paths often contain
    groups: tuple[str, ...] = ()  # the parameters that choose among Hydra's config groups
    overridden: tuple[str, ...] = ()  # the parameters that were set on Hydra's command line
    placeholders: tuple[str, ...] = ()  # the parameters that the user named in a pattern
    # Names that the library stores beside the parameters. They become parameters only if they tell runs apart.
    names: dict[str, Any] = field(default_factory=dict)

    def iter_metric_files(self) -> Iterator[str]:
        return (name for name in self.files if load.choose_reader(name, Metric()))

    @property
    def has_metric_file(self) -> bool:
        return self.is_tarball or any(self.iter_metric_files())

    @property
    def is_tarball(self) -> bool:
        return self.path.endswith((".tar.gz", ".tgz")) and list(self.files.values()) == [self.path]

    def find_streams(self) -> dict[str, str]:
        """Return the names of the files that hold what the run printed, under "stdout" and "stderr"."""
        stdout = list(filter(_STDOUT.fullmatch, self.files)) or list(filter(_OTHER_LOG.fullmatch, self.files))
        if not stdout and len(self.files) == 1:
            stdout = [name for name in self.files if name.endswith(".txt")]
        streams = {"stdout": stdout, "stderr": list(filter(_STDERR.fullmatch, self.files))}
        return {stream: max(names, key=natural_sort_key) for stream, names in streams.items() if names}


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    """Return a folder's entries in order. A folder that cannot be read has none, and gets a warning."""
    try:
        with os.scandir(folder or ".") as entries:
            return sorted(entries, key=lambda entry: natural_sort_key(entry.name))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        log.warning(f"left out {folder}: {error.strerror}")
        return []


def is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a loop of links
        return entry.is_dir()
    return False


def may_hold_results(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name not in CACHES


def walk_files(folder: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the relative name and the path of each file under a folder.

    Links to folders are not followed, since they lead to data sets, or to a folder that is read anyway.
    """
    for entry in filter(may_hold_results, list_folder(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from walk_files(entry.path, f"{prefix}{entry.name}/")
        elif os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file():
            yield prefix + entry.name, entry.path


def without_links(paths: Iterable[str]) -> list[str]:
    """Return each file or folder once, so that a link such as `latest` is not a second run."""
    paths = list(paths)
    real = {path: os.path.realpath(path) for path in paths}
    kept = {real[path]: path for path in sorted(paths, key=lambda path: not os.path.islink(path))}
    return [path for path in paths if kept[real[path]] == path]


def read_ending(run: FoundRun, inner: Iterable[FoundRun] = ()) -> Ending:
    """Return how a run ended that has no record of its own.

    It ended as the last of the `inner` runs that a library stored in its folder. Without those it is done, unless
    its log ends in an error.
    """
    if known := [other for other in inner if other.started is not None and other.ending != DELETED]:
        return max(known, key=lambda other: other.started or 0).ending
    for name in run.find_streams().values():
        with suppress(OSError), open(run.files[name], "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LOG_END_BYTES))
            end = stream.read().decode(errors="replace")
            if match := "Traceback" in end and _ENDS_IN_TRACEBACK.search(end):
                return CANCELLED if match["error"] == "KeyboardInterrupt" else CRASHED
            if match := _ENDED_BY_SLURM.search(end):
                return TIMED_OUT if match["timeout"] else CANCELLED
    return DONE
