"""Starting a program, waiting for it without polling, measuring it and ending its whole tree."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any


class Alarm:
    """Wakes the worker when a child ends, and remembers whether it was told to stop."""

    def __init__(self) -> None:
        self.signalled = False
        self.parent = os.getppid()
        self.wakeups, sender = os.pipe()
        os.set_blocking(sender, False)
        signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._stop)

    def _stop(self, *_: object) -> None:
        self.signalled = True

    @property
    def stopping(self) -> bool:
        return self.signalled or os.getppid() != self.parent

    def sleep(self, seconds: float) -> None:
        if select.select([self.wakeups], [], [], max(seconds, 0))[0]:
            os.read(self.wakeups, 4096)


def _processes(file: str) -> Iterator[tuple[int, bytes]]:
    """That file of every process that /proc shows; nothing on a system without it."""
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with suppress(OSError), open(f"/proc/{name}/{file}", "rb") as stream:
                yield int(name), stream.read()


class Tree:
    """A program and everything that it starts."""

    def __init__(
        self,
        argv: Sequence[str],
        env: dict[str, str],
        cwd: str,
        logs: tuple[str, str],
        prepare: Callable[[], None] | None = None,
    ) -> None:
        # Descendants that leave the process group can still be found by this variable.
        self.mark = os.urandom(8).hex()
        self.peak = 0
        self.status: int | None = None  # negative for a signal
        with open(logs[0], "ab") as out, open(logs[1], "ab") as err:
            self.child = subprocess.Popen(
                [encoded(word) for word in argv],
                env={encoded(k): encoded(v) for k, v in dict(env, HTSWEEP_TREE=self.mark).items()},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=prepare,
            )

    def ended(self) -> bool:
        if self.status is None:
            pid, status, usage = os.wait4(self.child.pid, os.WNOHANG)
            if pid:
                self.status = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self.child.returncode = self.status
                self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        return self.status is not None

    def measure(self) -> None:
        """Add up the memory of the session's processes; the kernel's own peak covers only the largest."""
        rows = (text.rpartition(b")")[2].split() for _, text in _processes("stat"))
        pages = sum(int(row[21]) for row in rows if row and int(row[3]) == self.child.pid)
        self.peak = max(self.peak, pages * os.sysconf("SC_PAGE_SIZE"))

    def _send(self, number: int, strays: bool) -> None:
        with suppress(OSError):
            os.killpg(self.child.pid, number)
        for pid, variables in _processes("environ") if strays else ():
            with suppress(OSError):
                if self.mark.encode() in variables and os.getpgid(pid) != self.child.pid:
                    os.kill(pid, number)

    def stop(self, alarm: Alarm, grace: float) -> None:
        """Ask the tree to end, then make it. After a normal end this only sweeps up what was left behind."""
        running = not self.ended()
        if running:
            self._send(signal.SIGTERM, strays=True)
            deadline = time.monotonic() + grace
            while not self.ended() and time.monotonic() < deadline:
                alarm.sleep(min(0.5, deadline - time.monotonic()))
        self._send(signal.SIGKILL, strays=running)
        while not self.ended():
            alarm.sleep(0.5)


def encoded(text: Any) -> bytes:
    """Arguments are UTF-8 whatever the worker's locale says."""
    return str(text).encode("utf-8", "surrogateescape")


def signal_name(status: int) -> str | None:
    """The signal behind a status: negative from the kernel, or 128 + N where a shell stood in between."""
    number = -status if status < 0 else status - 128
    return next((known.name for known in signal.Signals if known == number), None)
