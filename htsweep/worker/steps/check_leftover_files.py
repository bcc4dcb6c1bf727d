"""Beside the command: fail a run that continues from a file that a manual test run left in the project.

Such a run reads the file and later changes it, or appends to its rows of metrics. A run that overwrites the file is
fine, even if it reads the file back. File times are too coarse to tell which came first, so inotify reports the first
event on each file.
"""

from __future__ import annotations

import os
import struct
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import EXIT_GIVE_UP, LEFTOVER_DETAIL, WORK_DIR, filesystem
from ..runtime.attempt_state import AttemptEnding, AttemptInterrupted
from ..runtime.context import AttemptContext, LaunchOptions
from . import Step

if TYPE_CHECKING:
    from ..spec import LeftoversSpec

IN_ACCESS, IN_MODIFY, IN_CLOSE_NOWRITE, IN_ONESHOT = 0x1, 0x2, 0x10, 0x80000000
_READ = IN_ACCESS | IN_CLOSE_NOWRITE  # a file that is mapped into memory shows only the second
_ROW_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


class _TruncationDetector:
    """Tells overwriting from appending. Comparing bytes cannot, since a run may repeat the test run's rows.

    Truncating a file discards every private copy of its pages, so a mark in such a copy survives only an append.
    """

    def __init__(self, path: str) -> None:
        import mmap

        descriptor = os.open(path, os.O_RDONLY | os.O_NOATIME)
        try:
            self.page = mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY)
        finally:
            os.close(descriptor)
        self.page[0] ^= 0xFF
        self.mark = self.page[:1]

    def was_truncated(self) -> bool:
        """Return whether the file was truncated. A direct read could kill the worker, so a pipe reads the page."""
        read_end, write_end = os.pipe()
        try:
            os.write(write_end, self.page)
            return os.read(read_end, 1) != self.mark
        except OSError:
            return True
        finally:
            os.close(read_end)
            os.close(write_end)


class LeftoverCheckStep(Step):
    def __init__(self, context: AttemptContext, spec: LeftoversSpec) -> None:
        self.sandbox, self.progress, self.names = context.sandbox, context.progress, spec["names"]
        self.events = -1
        self.watched: dict[int, str] = {}
        self.read: list[str] = []
        self.appended: list[str] = []
        self.truncations: dict[str, _TruncationDetector] = {}

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        """Watch the files that neither the setup lines nor an earlier start of this run have changed."""
        with suppress(ImportError, AttributeError):  # this needs Linux, and a Python with ctypes
            import ctypes

            libc, mask = ctypes.CDLL(None), ctypes.c_uint32(_READ | IN_MODIFY | IN_ONESHOT)
            self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for path in (f"{WORK_DIR}/{name}" for name in self.names):
                if not self._has_changed(path):
                    with suppress(OSError, ValueError):  # the setup lines have deleted it
                        if path.lower().endswith(_ROW_SUFFIXES):
                            self.truncations[path] = _TruncationDetector(path)
                    self.watched[libc.inotify_add_watch(self.events, os.fsencode(path), mask)] = path
        return launch

    def beside(self) -> None:
        problem = self._find_problem()
        if problem:
            raise AttemptInterrupted("setup", problem)

    def after(self, launch: LaunchOptions, ending: AttemptEnding) -> AttemptEnding:
        problem = self._find_problem()
        if self.events >= 0:  # closing takes the kernel 10 ms, and the results can be packed meanwhile
            threading.Thread(target=os.close, args=[self.events]).start()
        self.events, self.read, self.appended, self.truncations = -1, [], [], {}
        if problem and not ending.failure:
            return ending._replace(status=EXIT_GIVE_UP, failure="setup", detail=problem)
        return ending

    def _find_problem(self) -> str:
        with suppress(OSError):  # there are no events
            for watch, mask, _, _ in struct.iter_unpack("iIII", os.read(self.events, 65536)):
                path = self.watched[watch]
                if mask & _READ:
                    self.read.append(path)
                elif mask & IN_MODIFY and path in self.truncations and not self.truncations[path].was_truncated():
                    self.appended.append(path)
                elif mask & IN_MODIFY:
                    self.progress.overwritten.append(path)
        for action, paths in (("read and then changed", self.read), ("appended to", self.appended)):
            names = sorted(path[len(WORK_DIR) + 1 :] for path in paths if self._has_changed(path))
            if names:
                return f"it {action} {', '.join(names)}, {LEFTOVER_DETAIL}"
        return ""

    def _has_changed(self, path: str) -> bool:
        now = filesystem.scan_stamps(path).get(path)
        return bool(now and now[:2] != self.sandbox.initial_stamps.get(path, [])[:2])
