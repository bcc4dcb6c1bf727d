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

from . import process_table
from .process_table import Process

PR_SET_CHILD_SUBREAPER = 36
KILL_TIMEOUT = 10  # seconds; a process that waits on a dead file server cannot be killed
WANDB_SERVICES = ("wandb-core", "wandb-service")  # how their names begin; each has its own session
STOP_SIGNAL_DELAY = 2  # seconds from the first sign of a stop until the worker gets its own signal, at most


class SignalMonitor:
    """The worker's signal handlers. They wake it when a child exits, and record a request to stop."""

    def __init__(self, signals_all: bool) -> None:
        self.signalled = False
        self._stop_time = float("inf")
        self._continue_time = float("-inf")
        self.parent = os.getppid()
        self.parent_pipes: list[int] = []  # pipes that become readable during a job only if their other end has gone
        self.wakeups, sender = os.pipe()
        os.set_blocking(sender, False)
        signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if signals_all:
            signal.signal(signal.SIGCONT, self._on_continue)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._on_stop)

    def _on_stop(self, *_: object) -> None:
        self.signalled, self._stop_time = True, min(self._stop_time, time.monotonic())

    def _on_continue(self, *_: object) -> None:
        self._continue_time = time.monotonic()

    @property
    def all_were_signalled(self) -> bool:
        """Whether the scheduler signalled all of the job's processes. The two handlers may run in either order."""
        return abs(self._stop_time - self._continue_time) < STOP_SIGNAL_DELAY

    @property
    def stopped_at(self) -> float:
        """The time of day at which the first sign of a stop arrived."""
        return time.time() - (time.monotonic() - min(self._stop_time, self._continue_time))

    def wait_for_stop_signal(self, status: int | None) -> None:
        """Wait briefly for the worker's own stop signal, if a stop may be why a program exited with `status`.

        Slurm sends all of a job's processes SIGCONT, and then SIGTERM. HTCondor sends SIGKILL to one after another,
        the newest first.
        """
        first_sign = time.monotonic() if status and signal_name(status) == "SIGKILL" else self._continue_time
        while not self.signalled and time.monotonic() < first_sign + STOP_SIGNAL_DELAY:
            self.sleep(0.1)

    @property
    def stopping(self) -> bool:
        return self.signalled or os.getppid() != self.parent or bool(select.select(self.parent_pipes, [], [], 0)[0])

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until a signal arrives."""
        if select.select([self.wakeups], [], [], max(seconds, 0))[0]:
            os.read(self.wakeups, 4096)


class ChildProcesses:
    """All processes that the worker has started. It adopts orphans, so none escapes by leaving its session."""

    def __init__(self, signals: SignalMonitor) -> None:
        self.signals = signals
        self.trees: dict[int, ProcessTree] = {}
        self.orphans: dict[int, tuple[int, float, float]] = {}  # by pid: status, CPU seconds and time of exit
        self.adopts_orphans = False
        with suppress(ImportError, AttributeError):  # this needs Linux, and a Python with ctypes
            import ctypes

            self.adopts_orphans = ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0

    def reap(self) -> bool:
        """Collect the status of each child that has exited. Return whether any process may still be running."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return not self.adopts_orphans
            if not pid:
                return True
            if pid in self.trees:
                self.trees.pop(pid).record_exit(status, usage)
            else:
                self.orphans[pid] = _exit_status(status), usage.ru_utime + usage.ru_stime, time.monotonic()

    def find(self, is_root: Callable[[int, Process], bool]) -> dict[int, Process]:
        """Return, by pid, the running processes that pass a test and their descendants."""
        table = process_table.list_processes() if self.reap() else {}
        children: dict[int, list[int]] = {}
        for pid, process in table.items():
            children.setdefault(process.parent, []).append(pid)
        members, pending = {}, [pid for pid, process in table.items() if is_root(pid, process)]
        while pending:
            pid = pending.pop()
            members[pid] = table[pid]
            pending += children.pop(pid, [])
        if not process_table.has_proc():
            self.signals.sleep(0)  # or the SIGCHLD of `ps` would cut the next sleep short
        return members

    def stop_groups(self, groups: Callable[[], set[int]], grace: float) -> None:
        """Send SIGTERM to process groups, and SIGKILL to any that remain after `grace` seconds."""
        if not self.signals.all_were_signalled:  # a second SIGTERM may end a program while it saves
            _signal_groups(groups(), signal.SIGTERM)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline + KILL_TIMEOUT:
            remaining = groups()
            if not remaining:
                return
            if time.monotonic() >= deadline:
                _signal_groups(remaining, signal.SIGKILL)
            self.signals.sleep(0.1)

    def stop_strays(self, grace: float) -> None:
        """Stop the processes that belong to no tree, because they left their session and cleared their variables."""
        self.stop_groups(lambda: _process_groups(self.find(lambda _, process: process.parent == os.getpid())), grace)


def _exit_status(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _process_groups(members: dict[int, Process]) -> set[int]:
    return {process.group for process in members.values()} - {0, os.getpgrp()}


def _signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)


class ProcessTree:
    """A program and everything that it starts."""

    def __init__(
        self,
        processes: ChildProcesses,
        argv: Sequence[str],
        env: dict[str, str],
        cwd: str,
        logs: tuple[str, str],
        preexec: Callable[[], None] | None = None,
    ) -> None:
        self.processes = processes
        self.marker = os.urandom(8).hex()  # as a variable, it identifies an orphan that has left the session
        self.peak_memory = 0
        self.began = time.monotonic()
        self.cpu_seconds = 0.0  # known once the program has exited
        self._pids: list[int] = []  # the tree's pids at the last search
        self.status: int | None = None  # negative for a signal
        with open(logs[0], "ab") as out, open(logs[1], "ab") as err:
            self.child = subprocess.Popen(
                [_encode(argument) for argument in argv],
                env={_encode(k): _encode(v) for k, v in dict(env, HTSWEEP_TREE=self.marker).items()},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=preexec,
            )
        processes.trees[self.child.pid] = self

    def record_exit(self, status: int, usage: Any) -> None:
        self.status, self.cpu_seconds = _exit_status(status), usage.ru_utime + usage.ru_stime
        self.child.returncode = self.status
        self.peak_memory = max(self.peak_memory, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))

    def has_ended(self) -> bool:
        self.processes.reap()
        return self.status is not None

    def _owns(self, pid: int, process: Process) -> bool:
        if process.session == self.child.pid:
            return True
        if self.processes.adopts_orphans:
            may_be_ours = process.parent == os.getpid()
        else:
            may_be_ours = process.age <= time.monotonic() - self.began + 2  # an age may be off by a second
        return may_be_ours and self.marker.encode() in process_table.read_environment(pid, process)

    def members(self) -> dict[int, Process]:
        """Return the tree's running processes, by pid."""
        return self.processes.find(self._owns)

    def measure(self) -> None:
        """Find the tree's processes and update its peak memory. The kernel's own peak covers only the largest."""
        self._pids = list(self.members())
        self.current_memory()

    def current_memory(self) -> int:
        """Return the memory of the processes that were last found, and update the peak. This is quick."""
        used = sum(process.memory for process in process_table.list_processes(self._pids or [self.child.pid]).values())
        self.peak_memory = max(self.peak_memory, used)
        return used

    def _groups(self) -> set[int]:
        groups = _process_groups(self.members())
        # A sandbox may forbid `ps`. The program's own group can still be found.
        may_be_unseen = not process_table.has_proc() and process_table.exists(-self.child.pid)
        return groups | {self.child.pid} if self.status is None or may_be_unseen else groups

    def stop(self, grace: float) -> None:
        """Stop the program, or the processes that are still running after it exited."""
        deadline = time.monotonic() + grace
        services = self._needed_services()
        if services:
            self.processes.stop_groups(lambda: self._groups() - services, grace)
        self.processes.stop_groups(self._groups, max(0, deadline - time.monotonic()))

    def _needed_services(self) -> set[int]:
        """Return the process groups of W&B's services whose programs handle SIGTERM. They are stopped last.

        Without its service, a program fails if it logs while it saves. Any other service gets the signal at once:
        then wandb-core writes its buffer, which it does not when it finds that its program has died.
        """
        members = self.members()
        services = (process for process in members.values() if process.name.startswith(WANDB_SERVICES))
        needed = (process for process in services if process.parent in members)
        return {process.group for process in needed if process_table.handles_sigterm(process.parent)} - {self.child.pid}


def _encode(text: Any) -> bytes:
    """Encode an argument or variable as UTF-8, whatever the worker's locale is."""
    return str(text).encode("utf-8", "surrogateescape")


def signal_name(status: int) -> str | None:
    """Return the name of the signal behind a status, which is -N from the kernel or 128 + N from a shell."""
    number = -status if status < 0 else status - 128
    return next((known.name for known in signal.Signals if known == number), None)
