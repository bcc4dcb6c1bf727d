"""The objects that the command and its steps share, and the methods that start programs and wait for them."""

from __future__ import annotations

import errno
import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .. import CANCELLED_FILE, RESUME_ARGS, TIME_LIMIT_FILE
from ..outbox import Outbox
from . import machine, report_channel
from .attempt_state import AttemptInterrupted, AttemptProgress, BadMachineError
from .process import ChildProcesses, ProcessTree, SignalMonitor
from .sandbox import RESUME_FILE, Sandbox

if TYPE_CHECKING:
    from ..spec import JobHeader, RunSpec

_START_HINTS = {errno.EACCES: "; chmod +x it", errno.ENOEXEC: "; begin it with a #! line"}


class LaunchOptions(NamedTuple):
    """The variables, folder and placeholders with which programs are started. A step returns a changed copy."""

    env: dict[str, str]
    cwd: str
    placeholders: dict[str, str]  # the values of {port} and the like
    overrides: dict[str, str]  # variables that override `env`
    preexec: Callable[[], None] | None = None  # called in each new process
    resume_args: tuple[str, ...] = ()  # the resume arguments, for the run's own command only

    def with_values(self, values: Mapping[str, object]) -> LaunchOptions:
        """Return a copy that has these values as placeholders and as HTSWEEP_ variables."""
        placeholders = {f"{{{name}}}": str(value) for name, value in values.items()}
        variables = {"HTSWEEP_" + re.sub("[.-]", "_", name.upper()): value for name, value in values.items()}
        return self.with_variables(variables)._replace(placeholders={**self.placeholders, **placeholders})

    def with_variables(self, variables: Mapping[str, object]) -> LaunchOptions:
        return self._replace(overrides={**self.overrides, **{name: str(value) for name, value in variables.items()}})

    def variables(self) -> dict[str, str]:
        return {**self.env, **self.overrides}

    def add_resume_args(self, argv: Sequence[str]) -> list[str]:
        """Return argv with the resume arguments in place of {resume_args}, or else at the end.

        Inside a longer argument, as in `bash -c`, they are quoted for a shell.
        """
        if not any(RESUME_ARGS in argument for argument in argv):
            return [*argv, *self.resume_args]
        import shlex

        quoted = " ".join(map(shlex.quote, self.resume_args))
        result: list[str] = []
        for argument in argv:
            result += self.resume_args if argument == RESUME_ARGS else [argument.replace(RESUME_ARGS, quoted)]
        return result

    def fill_placeholders(self, argv: Sequence[str]) -> list[str]:
        for placeholder, value in self.placeholders.items():
            argv = [argument.replace(placeholder, value) for argument in argv]
        return list(argv)


class Worker:
    """The state of the worker process, which lasts from one run to the next."""

    def __init__(self, header: JobHeader) -> None:
        self.header = header
        self.signals = SignalMonitor(header["signals_all"])
        self.processes = ChildProcesses(self.signals)
        self.sandbox = Sandbox(header)
        # A run on one node may itself have been launched from a node of another job, whose variables it inherits.
        self.rank = machine.node_rank() if any(step["kind"] == "nodes" for step in header["steps"]) else 0
        self.deadline = time.monotonic() + (header["job_timeout"] or float("inf"))
        self.job_args = sys.argv[1:3]  # the job file, and the job's index
        self.channel = report_channel.ReportChannel(header, 0)  # replaced for each job
        self.has_made_progress = os.path.exists(RESUME_FILE)  # a checkpoint or a whole run was completed here
        self._cancellations: tuple[int, dict[str, set[int]]] = (0, {})

    @property
    def time_is_up(self) -> bool:
        return os.path.exists(TIME_LIMIT_FILE)

    def cancelled_runs(self, key: str = "runs") -> set[int]:
        """Return the numbers of the cancelled runs; with "now", only the runs that get no grace period."""
        with suppress(OSError, ValueError):
            modified = os.stat(CANCELLED_FILE).st_mtime_ns
            if modified != self._cancellations[0]:
                with open(CANCELLED_FILE) as stream:
                    record = json.load(stream)
                self._cancellations = modified, {name: set(record.get(name, ())) for name in ("runs", "now")}
        return self._cancellations[1].get(key, set())


class AttemptContext:
    """One segment of one attempt, and its processes. `check_steps` raises if a step beside the command failed."""

    def __init__(
        self, worker: Worker, run: RunSpec, outbox: Outbox, progress: AttemptProgress, check_steps: Callable[[], None]
    ) -> None:
        self.worker, self.run, self.outbox, self.progress = worker, run, outbox, progress
        self.header, self.sandbox = worker.header, worker.sandbox
        self._earlier_seconds, self._check_steps = progress.seconds, check_steps
        self._began = time.monotonic()
        self._trees: list[ProcessTree] = []

    def elapsed_seconds(self) -> float:
        """Return the attempt's running time, including earlier segments."""
        return self._earlier_seconds + time.monotonic() - self._began

    def peak_memory(self) -> int:
        """Return the sum of the peak memory of all started programs, in bytes."""
        return sum(tree.peak_memory for tree in self._trees)

    def current_memory(self) -> int:
        """Return the memory that the running programs use now, in bytes."""
        return sum(tree.current_memory() for tree in self._trees if tree.status is None)

    def start(self, argv: Sequence[str], launch: LaunchOptions, logs: tuple[str, str]) -> ProcessTree:
        command, env = launch.fill_placeholders(argv), launch.variables()
        names = [name for name in self.header["env"] if name in env]
        env.update(zip(names, launch.fill_placeholders([env[name] for name in names])))
        try:
            tree = ProcessTree(self.worker.processes, command, env, launch.cwd, logs, launch.preexec)
        except OSError as error:
            hint = _START_HINTS.get(error.errno or 0, "")
            raise AttemptInterrupted("setup", f"cannot start {argv[0]}: {error.strerror}{hint}") from None
        self._trees.append(tree)
        return tree

    def wait(self, tree: ProcessTree, timeout: float = 0, ended: Callable[[], bool] | None = None) -> int | None:
        """Return the program's status, or None after `timeout` seconds. `ended` replaces `tree.has_ended`."""
        ended = ended or tree.has_ended
        deadline = time.monotonic() + (timeout or float("inf"))
        next_sample = time.monotonic() + 0.5
        while not ended():
            now = time.monotonic()
            if now >= deadline:
                return None
            if now >= next_sample:
                next_sample = now + min(10, now - self._began)
                tree.measure()
            self.worker.signals.sleep(min(0.5, deadline - now))
            if not ended():
                self.check()
        self.worker.signals.wait_for_stop_signal(tree.status)
        if self.worker.signals.stopping:
            self.check()
        return tree.status

    def check(self) -> None:
        """Raise `AttemptInterrupted` if the run must not continue."""
        if self.worker.signals.stopping:
            raise BadMachineError("infrastructure", "stopped from outside")
        if self.run["run"] in self.worker.cancelled_runs():
            raise AttemptInterrupted("infrastructure", "cancelled")
        self._check_steps()
        if time.monotonic() > self.worker.deadline or self.worker.time_is_up:
            raise AttemptInterrupted("timeout", "ended shortly before the scheduler's own time limit")
        limit = self.run["timeout"]
        if limit and self.elapsed_seconds() >= limit:
            raise AttemptInterrupted("timeout", f"ended at its timeout of {limit:g} s")

    def stop(self, grace: float) -> None:
        """Stop every process. The command is stopped first, since it may need its services while it exits."""
        for tree in reversed(self._trees):
            tree.stop(grace)
        self.worker.processes.stop_strays(grace)
