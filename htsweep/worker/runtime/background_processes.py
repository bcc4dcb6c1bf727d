"""Wait for work that a command started in the background, as with `python train.py &`, and did not wait for.

Training must be waited for, but a helper such as Xvfb or a GPU monitor never ends. Their activity tells them apart.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .attempt_state import AttemptInterrupted
from .context import AttemptContext
from .process import ProcessTree
from .process_table import Process, read_io_counters

if TYPE_CHECKING:
    from ..filesystem import FileStamps

    Processes = dict[int, Process]  # by pid

HELPERS = ("Xvfb", "Xorg", "Xvnc", "sleep", "tail", "watch", "nvidia-smi", "tensorboard", "ssh-agent", "dbus-daemon")
SHELLS = ("bash", "sh", "dash", "zsh")
MAX_SEARCHES = 10  # for processes, in one poll
BUSY_CPU_SHARE = 0.05  # the share of a core from which processes count as busy
# The rest are in seconds.
SAMPLE_INTERVAL = 1
IDLE_AFTER = 10  # without activity, for a process that may be a helper
MAX_MONITOR_WAIT = 30  # the longest wait for a process that only reads or writes, as a monitor does
MAX_SILENT_START = 60  # without activity, for the main work before it has written a file
STUCK_AFTER = 900  # without activity, for the main work after it has written a file
HELPER_EXIT_TIME = 5  # the time that a helper may take to exit after the command


class BackgroundWork:
    """The processes of a tree that keep running after its command has succeeded.

    They are the main work if the command did little but start them. Otherwise, processes that a script started with `&`
    may be more work, and are waited for while they are busy. A process that a program left running is a helper, unless
    it soon writes the run's files and has used far more CPU time than the command.
    """

    def __init__(self, context: AttemptContext, tree: ProcessTree, jobs_started: Callable[[], list[bool]]) -> None:
        self.context, self.tree, self.jobs_started = context, tree, jobs_started
        self.exited_at = self.sampled_at = self.active_at = 0.0  # the command's exit, the last sample and activity
        self.cpu_seconds: dict[int, float] = {}  # of each process that is not a shell
        self.io_counters: dict[int, bytes] = {}
        self.files: FileStamps = {}  # what the run had written when the command exited
        self.is_main = self.are_shell_jobs = self.is_over = False
        tree.processes.orphans.clear()

    def has_ended(self) -> bool:
        """Return whether the command has failed, or has succeeded and left nothing that is still working."""
        if not self.exited_at and not self.tree.has_ended():
            self.tree.processes.orphans.clear()
            return False
        if self.tree.status == 0 and not self.is_over:
            self.is_over = self._poll(time.monotonic())
        return self.tree.status != 0 or self.is_over

    def _has_written(self) -> bool:
        """Return whether the run's files have changed since the command exited."""
        return self.context.sandbox.written_files() != self.files

    def _start_watching(self, now: float, working: Processes) -> None:
        self.exited_at = self.sampled_at = self.active_at = now
        if not (working or self.tree.processes.orphans):
            return
        jobs, recently = self.jobs_started(), (now - self.tree.began) / 10
        self.files, self.are_shell_jobs = self.context.sandbox.written_files(), bool(jobs)
        started_last = any(jobs) or any(process.age < recently for process in working.values())
        self.is_main = (not self.files and self.tree.cpu_seconds < 1) or (self.are_shell_jobs and started_last)
        self._sample(working)

    def _find_working(self) -> Processes:
        """Return the running processes that are not known helpers.

        A search misses a process that forks or exits meanwhile, so it is repeated while the kernel knows of children.
        """
        family = self.tree.processes
        for _ in range(MAX_SEARCHES):
            working = {pid: process for pid, process in self.tree.members().items() if process.name not in HELPERS}
            if not (family.reap() and family.adopts_orphans) or working:
                break
            time.sleep(0.02)
        return working

    def _poll(self, now: float) -> bool:
        working = self._find_working()
        if not self.exited_at:
            self._start_watching(now, working)
        if not working or now - self.sampled_at < SAMPLE_INTERVAL:
            return not working
        names = ", ".join(sorted({process.name for process in working.values()}))
        if self.sampled_at == self.exited_at:
            self.context.outbox.write_message(f"the command has exited; waiting for its background processes: {names}")
        self._note_activity(now, working)
        if now - self.active_at <= self._idle_limit(now - self.active_at):
            return False
        if self.is_main and now - self.active_at > STUCK_AFTER:
            problem = f"its work in the background did nothing for {STUCK_AFTER} seconds: {names}"
            raise AttemptInterrupted("crash", problem)
        self.context.outbox.write_message(f"stopping idle background processes: {names}")
        return True

    def _note_activity(self, now: float, working: Processes) -> None:
        seconds, has_traffic = self._sample(working)
        waits_for_disk = any(working[pid].waits_for_disk for pid in self.cpu_seconds)
        is_busy = seconds >= BUSY_CPU_SHARE * (now - self.sampled_at) or waits_for_disk
        outweighs_the_command = sum(self.cpu_seconds.values()) > 2 * self.tree.cpu_seconds
        is_early = self.sampled_at == self.exited_at if self.are_shell_jobs else now < self.exited_at + MAX_MONITOR_WAIT
        if not self.is_main and is_early and outweighs_the_command and has_traffic:
            self.is_main = self._has_written()
        if (is_busy and (self.are_shell_jobs or self.is_main)) or (has_traffic and self.is_main and self.cpu_seconds):
            self.active_at = now
        elif has_traffic:
            self.active_at = max(self.active_at, min(now, self.exited_at + MAX_MONITOR_WAIT - IDLE_AFTER))
        self.sampled_at = now

    def _idle_limit(self, idle: float) -> float:
        """Return for how many seconds the processes may be idle."""
        if not self.is_main:
            return IDLE_AFTER
        return STUCK_AFTER if idle > MAX_SILENT_START and self.cpu_seconds and self._has_written() else MAX_SILENT_START

    def _sample(self, working: Processes) -> tuple[float, bool]:
        """Return the CPU seconds that were used since the last sample, and whether anything was read or written."""
        cpu_seconds = {pid: process.cpu_seconds for pid, process in working.items() if process.name not in SHELLS}
        traffic = {pid: read_io_counters(pid) for pid in working}
        used = sum(seconds - self.cpu_seconds.get(pid, 0) for pid, seconds in cpu_seconds.items())
        has_traffic = traffic != self.io_counters or bool(used)  # the counters leave out sockets
        self.cpu_seconds, self.io_counters = cpu_seconds, traffic
        return used, has_traffic

    def find_failure(self) -> tuple[int, str] | None:
        """Return the status of background work that failed after the command exited, and a phrase for the message.

        A helper may fail just because the command has gone or has killed it, so an early end counts only for main work.
        """
        for status, cpu_seconds, exited in self.tree.processes.orphans.values():
            was_killed, waited = status < 0 or status > 128, exited - self.exited_at
            is_main = self.is_main or (self.are_shell_jobs and cpu_seconds > 2 * self.tree.cpu_seconds)
            is_late_job = self.are_shell_jobs and waited > HELPER_EXIT_TIME
            matters = is_late_job or (is_main and not (was_killed and waited < SAMPLE_INTERVAL))
            if matters and status not in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
                return status, ", in the background"
        return None
