"""Start a program, wait for it without busy polling, measure its memory, and stop its whole process tree."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
KILL_PATIENCE = 10  # seconds; a process that waits on a dead file server cannot be killed
STOP_FOLLOWS = 2  # seconds from the first sign of a stop until the worker gets its own signal, at most
# Fields of /proc/PID/stat
STATE, PARENT, GROUP, SESSION, USER_TICKS, SYSTEM_TICKS, STARTED, PAGES = 0, 1, 2, 3, 11, 12, 19, 21


class Alarm:
    """The worker's signal handlers. They wake it when a child exits, and record a request to stop."""

    def __init__(self, signals_all: bool) -> None:
        self.signalled = False
        self._stopped = float("inf")
        self.continued = float("-inf")
        self.parent = os.getppid()
        self.lifelines: list[int] = []  # pipes that become readable during a job only if their other end has gone
        self.wakeups, sender = os.pipe()
        os.set_blocking(sender, False)
        signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if signals_all:
            signal.signal(signal.SIGCONT, self._continue)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._stop)

    def _stop(self, *_: object) -> None:
        self.signalled, self._stopped = True, min(self._stopped, time.monotonic())

    def _continue(self, *_: object) -> None:
        self.continued = time.monotonic()

    @property
    def all_were_told(self) -> bool:
        """Whether the scheduler signalled all of the job's processes. The two handlers may run in either order."""
        return abs(self._stopped - self.continued) < STOP_FOLLOWS

    @property
    def stopped_at(self) -> float:
        """The time of day at which the first sign of a stop arrived."""
        return time.time() - (time.monotonic() - min(self._stopped, self.continued))

    def await_a_stop(self, status: int | None) -> None:
        """Wait briefly for the worker's own stop signal, if a stop may be why a program exited with `status`.

        Slurm sends all of a job's processes SIGCONT, and then SIGTERM. HTCondor sends SIGKILL to one after another,
        the newest first.
        """
        first_sign = time.monotonic() if status and signal_name(status) == "SIGKILL" else self.continued
        while not self.signalled and time.monotonic() < first_sign + STOP_FOLLOWS:
            self.sleep(0.1)

    @property
    def stopping(self) -> bool:
        return self.signalled or os.getppid() != self.parent or bool(select.select(self.lifelines, [], [], 0)[0])

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until a signal arrives."""
        if select.select([self.wakeups], [], [], max(seconds, 0))[0]:
            os.read(self.wakeups, 4096)


class Family:
    """All processes that the worker has started. It adopts orphans, so none escapes by leaving its session."""

    def __init__(self, alarm: Alarm) -> None:
        self.alarm = alarm
        self.awaited: dict[int, Tree] = {}
        self.orphans: dict[int, tuple[int, float, float]] = {}  # by pid: status, CPU seconds and time of exit
        self.adopts = False
        with suppress(ImportError, AttributeError):  # this needs Linux, and a Python with ctypes
            import ctypes

            self.adopts = ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0

    def reap(self) -> bool:
        """Collect the status of each child that has exited. Return whether any process may still be running."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return not self.adopts
            if not pid:
                return True
            if pid in self.awaited:
                self.awaited.pop(pid).finish(status, usage)
            else:
                self.orphans[pid] = _exit_status(status), usage.ru_utime + usage.ru_stime, time.monotonic()

    def members(self, is_root: Callable[[int, list[bytes]], bool]) -> dict[int, list[bytes]]:
        """Return the /proc fields, by pid, of the running processes that pass a test and of their descendants."""
        table = _processes() if self.reap() else {}
        children: dict[int, list[int]] = {}
        for pid, fields in table.items():
            children.setdefault(int(fields[PARENT]), []).append(pid)
        members, pending = {}, [pid for pid, fields in table.items() if is_root(pid, fields)]
        while pending:
            pid = pending.pop()
            members[pid] = table[pid]
            pending += children.pop(pid, [])
        return members

    def end(self, groups: Callable[[], set[int]], grace: float) -> None:
        """Send SIGTERM to process groups, and SIGKILL to any that remain after `grace` seconds."""
        if not self.alarm.all_were_told:  # a second SIGTERM may end a program while it saves
            _signal(groups(), signal.SIGTERM)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline + KILL_PATIENCE:
            remaining = groups()
            if not remaining:
                return
            if time.monotonic() >= deadline:
                _signal(remaining, signal.SIGKILL)
            self.alarm.sleep(0.1)

    def end_strays(self, grace: float) -> None:
        """Stop the processes that belong to no tree, because they left their session and cleared their variables."""
        self.end(lambda: _groups(self.members(lambda _, fields: int(fields[PARENT]) == os.getpid())), grace)


def _exit_status(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def read_proc(pid: object, file: str) -> bytes:
    """Return the content of /proc/PID/FILE, or nothing if it cannot be read."""
    try:
        with open(f"/proc/{pid}/{file}", "rb") as stream:
            return stream.read()
    except OSError:
        return b""


def _fields(pid: object) -> list[bytes]:
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def _processes() -> dict[int, list[bytes]]:
    """Return the fields of every running process in /proc. Without /proc, return nothing."""
    pids = filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ())
    rows = ((int(pid), _fields(pid)) for pid in pids)
    return {pid: fields for pid, fields in rows if fields and fields[0] != b"Z"}


def _groups(members: dict[int, list[bytes]]) -> set[int]:
    return {int(fields[GROUP]) for fields in members.values()} - {0, os.getpgrp()}


def _signal(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)


class Tree:
    """A program and everything that it starts."""

    def __init__(
        self,
        family: Family,
        argv: Sequence[str],
        env: dict[str, str],
        cwd: str,
        logs: tuple[str, str],
        preexec: Callable[[], None] | None = None,
    ) -> None:
        self.family = family
        self.mark = os.urandom(8).hex()  # as a variable, it identifies an orphan that has left the session
        self.peak = 0
        self.began = time.monotonic()
        self.cpu_seconds = 0.0  # known once the program has exited
        self._known: list[int] = []  # the tree's pids at the last search
        self.status: int | None = None  # negative for a signal
        with open(logs[0], "ab") as out, open(logs[1], "ab") as err:
            self.child = subprocess.Popen(
                [encoded(argument) for argument in argv],
                env={encoded(k): encoded(v) for k, v in dict(env, HTSWEEP_TREE=self.mark).items()},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=preexec,
            )
        family.awaited[self.child.pid] = self

    def finish(self, status: int, usage: Any) -> None:
        self.status, self.cpu_seconds = _exit_status(status), usage.ru_utime + usage.ru_stime
        self.child.returncode = self.status
        self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))

    def ended(self) -> bool:
        self.family.reap()
        return self.status is not None

    def _owns(self, pid: int, fields: list[bytes]) -> bool:
        if int(fields[SESSION]) == self.child.pid:
            return True
        may_be_ours = int(fields[PARENT]) == os.getpid() or not self.family.adopts
        return may_be_ours and self.mark.encode() in read_proc(pid, "environ")

    def members(self) -> dict[int, list[bytes]]:
        """Return the /proc fields of the tree's running processes, by pid."""
        return self.family.members(self._owns)

    def measure(self) -> None:
        """Find the tree's processes and update its peak memory. The kernel's own peak covers only the largest."""
        self._known = list(self.members())
        self.memory()

    def memory(self) -> int:
        """Return the memory of the processes that were last found, and update the peak. This is quick."""
        rows = [_fields(pid) for pid in self._known or [self.child.pid]]
        used = sum(int(fields[PAGES]) for fields in rows if fields) * os.sysconf("SC_PAGE_SIZE")
        self.peak = max(self.peak, used)
        return used

    def _groups(self) -> set[int]:
        groups = _groups(self.members())
        return groups if self.status is not None else groups | {self.child.pid}

    def stop(self, grace: float) -> None:
        """Stop the program, or the processes that are still running after it exited."""
        self.family.end(self._groups, grace)
        if not os.path.isdir("/proc/self"):  # without /proc the group cannot be seen, so it is killed to be safe
            _signal({self.child.pid}, signal.SIGKILL)


def encoded(text: Any) -> bytes:
    """Encode an argument or variable as UTF-8, whatever the worker's locale is."""
    return str(text).encode("utf-8", "surrogateescape")


def signal_name(status: int) -> str | None:
    """Return the name of the signal behind a status, which is -N from the kernel or 128 + N from a shell."""
    number = -status if status < 0 else status - 128
    return next((known.name for known in signal.Signals if known == number), None)
