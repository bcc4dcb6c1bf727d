"""Waiting for work that a command started in the background, as with `python train.py &`, and did not wait for.

Training must be waited for, and a helper such as Xvfb or a GPU monitor never ends. They are told apart by what they do.
"""

from __future__ import annotations

import os
import signal
import time

from .process import STARTED, STATE, SYSTEM_TICKS, USER_TICKS, read_proc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .process import Tree

HELPERS = ("Xvfb", "Xorg", "Xvnc", "sleep", "tail", "watch", "nvidia-smi", "tensorboard", "ssh-agent", "dbus-daemon")
SHELLS = ("bash", "sh", "dash", "zsh")
BUSY = 0.05  # of a core
IDLE_AFTER = 10  # seconds in which nothing is busy, reads or writes
LINGER = 30  # seconds for which a process that only reads or writes is waited for, unless it is the main work
WINDING_DOWN = 5  # seconds that a helper may take to exit after the command
SAMPLE = 1  # seconds


class Background:
    """The processes of a tree that outlive its successful command."""

    def __init__(self, tree: Tree, say: Callable[[str], None]) -> None:
        self.tree, self.say = tree, say
        self.exited = self.sampled = self.active = 0.0  # when the command exited, and the last sample and activity
        self.ticks: dict[int, int] = {}  # the CPU time of each that is no shell
        self.traffic: dict[int, bytes] = {}
        self.is_main: bool | None = None  # whether they are what the command was for; decided once
        self.started_last = False
        self.is_over = False
        tree.family.orphans.clear()

    def ended(self) -> bool:
        """Return whether the command has failed; or has succeeded, and nothing that it started is still at work."""
        if not self.exited and not self.tree.ended():
            self.tree.family.orphans.clear()
            return False
        if self.tree.status == 0 and not self.is_over:
            self.is_over = self._is_over(time.monotonic())
        return self.tree.status != 0 or self.is_over

    def _is_over(self, now: float) -> bool:
        working = {pid: fields for pid, fields in self.tree.members().items() if _name(pid) not in HELPERS}
        programs = {pid: fields for pid, fields in working.items() if _name(pid) not in SHELLS}
        if not self.exited:
            self.exited = self.sampled = self.active = now
            self.started_last = any(_age(fields) < (now - self.tree.began) / 10 for fields in working.values())
            self._sample(working, programs)
        if not working:
            return True
        if now - self.sampled < SAMPLE:
            return False
        seconds, has_traffic = self._sample(working, programs)
        if self.is_main is None:
            self.is_main = bool(programs) and self._outweighs_the_command(_seconds(sum(self.ticks.values())))
            names = ", ".join(sorted(set(map(_name, programs or working))))
            self.say(f"the command has exited; waiting for its background processes while they work: {names}")
        is_blocked = any(fields[STATE] == b"D" for fields in programs.values())  # on a slow disk
        if seconds >= BUSY * (now - self.sampled) or is_blocked or (has_traffic and self.is_main):
            self.active = now
        elif has_traffic:
            self.active = max(self.active, min(now, self.exited + LINGER - IDLE_AFTER))
        self.sampled = now
        if now - self.active <= IDLE_AFTER:
            return False
        self.say(f"stopping idle background processes: {', '.join(sorted(set(map(_name, working))))}")
        return True

    def _sample(self, working: dict[int, list[bytes]], programs: dict[int, list[bytes]]) -> tuple[float, bool]:
        """Return the CPU seconds that were used since the last sample, and whether anything was read or written."""
        ticks = {pid: int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS]) for pid, fields in programs.items()}
        traffic = {pid: read_proc(pid, "io") for pid in working}
        used = sum(count - self.ticks.get(pid, 0) for pid, count in ticks.items())
        has_traffic = traffic != self.traffic or bool(used)  # sockets do not count in /proc/PID/io
        self.ticks, self.traffic = ticks, traffic
        return _seconds(used), has_traffic

    def _outweighs_the_command(self, cpu_seconds: float) -> bool:
        return self.started_last or cpu_seconds > 2 * self.tree.cpu_seconds

    def failure(self) -> tuple[int, str] | None:
        """Return the status of background work that failed after the command's end, and words for where it did.

        A helper may fail just because the command has gone or has killed it, so an early end counts only for main work.
        """
        for status, cpu_seconds, exited in self.tree.family.orphans.values():
            was_killed = status < 0 or status > 128
            is_main = self.is_main or self._outweighs_the_command(cpu_seconds)
            waited = exited - self.exited
            matters = waited > WINDING_DOWN or (is_main and not (was_killed and waited < SAMPLE))
            if matters and status not in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
                return status, ", in the background"
        return None


def _name(pid: int) -> str:
    return read_proc(pid, "comm").decode(errors="replace").strip()


def _seconds(ticks: int) -> float:
    return ticks / os.sysconf("SC_CLK_TCK")


def _age(fields: list[bytes]) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - _seconds(int(fields[STARTED]))
