"""The objects that the command and its steps share, and the methods that start programs and wait for them."""

from __future__ import annotations

import errno
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from . import CANCELLED, RESUME_ARGS, TIME_IS_UP, home, slot
from .ending import BadMachine, Interrupted
from .outbox import Outbox
from .process import Alarm, Family, Tree
from .progress import Progress
from .sandbox import RESUME, Sandbox

if TYPE_CHECKING:
    from .spec import Header, RunSpec

_START_HINTS = {errno.EACCES: "; chmod +x it", errno.ENOEXEC: "; begin it with a #! line"}


class Launch(NamedTuple):
    """The variables, folder and placeholders with which programs are started. A step returns a changed copy."""

    env: dict[str, str]
    cwd: str
    placeholders: dict[str, str]  # the values of {port} and the like
    ours: dict[str, str]  # variables that override `env`
    inherit: Callable[[], None] | None = None  # called in each new process
    more: tuple[str, ...] = ()  # the resume arguments, for the run's own command only

    def telling(self, values: Mapping[str, object]) -> Launch:
        """Return a copy that has these values as placeholders and as HTSWEEP_ variables."""
        placeholders = {f"{{{name}}}": str(value) for name, value in values.items()}
        variables = {_variable(name): value for name, value in values.items()}
        return self.exporting(variables)._replace(placeholders={**self.placeholders, **placeholders})

    def exporting(self, variables: Mapping[str, object]) -> Launch:
        return self._replace(ours={**self.ours, **{name: str(value) for name, value in variables.items()}})

    def variables(self) -> dict[str, str]:
        return {**self.env, **self.ours}

    def with_more(self, argv: Sequence[str]) -> list[str]:
        """Return argv with the resume arguments in place of {resume_args}, or else at the end.

        Inside a longer argument, as in `bash -c`, they are quoted for a shell.
        """
        if not any(RESUME_ARGS in argument for argument in argv):
            return [*argv, *self.more]
        import shlex

        quoted = " ".join(map(shlex.quote, self.more))
        result: list[str] = []
        for argument in argv:
            result += self.more if argument == RESUME_ARGS else [argument.replace(RESUME_ARGS, quoted)]
        return result

    def filled(self, argv: Sequence[str]) -> list[str]:
        for placeholder, value in self.placeholders.items():
            argv = [argument.replace(placeholder, value) for argument in argv]
        return list(argv)


def _variable(name: str) -> str:
    return "HTSWEEP_" + name.upper().replace(".", "_").replace("-", "_")


class Worker:
    """The state of the worker process, which lasts from one run to the next."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.alarm = Alarm(header["signals_all"])
        self.family = Family(self.alarm)
        self.sandbox = Sandbox(header)
        # A run on one node may itself have been launched from a node of another job, whose variables it inherits.
        self.rank = slot.rank() if any(step["kind"] == "nodes" for step in header["steps"]) else 0
        self.deadline = time.monotonic() + (header["job_timeout"] or float("inf"))
        self.position = sys.argv[1:3]  # the job file, and the job's index
        self.home = home.Home(header, 0)  # replaced for each job
        self.has_advanced = os.path.exists(RESUME)  # whether a checkpoint or a whole run was completed on this machine
        self._cancellations: tuple[int, dict[str, set[int]]] = (0, {})

    @property
    def time_is_up(self) -> bool:
        return os.path.exists(TIME_IS_UP)

    def cancelled(self, key: str = "runs") -> set[int]:
        """Return the numbers of the cancelled runs; with "now", only the runs that get no grace period."""
        with suppress(OSError, ValueError):
            modified = os.stat(CANCELLED).st_mtime_ns
            if modified != self._cancellations[0]:
                with open(CANCELLED) as stream:
                    record = json.load(stream)
                self._cancellations = modified, {name: set(record.get(name, ())) for name in ("runs", "now")}
        return self._cancellations[1].get(key, set())


class Context:
    """One segment of one attempt, and its processes. `check_steps` raises if a step beside the command failed."""

    def __init__(
        self, worker: Worker, run: RunSpec, outbox: Outbox, progress: Progress, check_steps: Callable[[], None]
    ) -> None:
        self.worker, self.run, self.outbox, self.progress = worker, run, outbox, progress
        self.header, self.sandbox = worker.header, worker.sandbox
        self._spent, self._beside = progress.seconds, check_steps
        self._began = time.monotonic()
        self._trees: list[Tree] = []

    def seconds(self) -> float:
        """Return the attempt's running time, including earlier segments."""
        return self._spent + time.monotonic() - self._began

    def peak(self) -> int:
        """Return the sum of the peak memory of all started programs, in bytes."""
        return sum(tree.peak for tree in self._trees)

    def memory(self) -> int:
        """Return the memory that the running programs use now, in bytes."""
        return sum(tree.memory() for tree in self._trees if tree.status is None)

    def start(self, argv: Sequence[str], launch: Launch, logs: tuple[str, str]) -> Tree:
        try:
            tree = Tree(self.worker.family, launch.filled(argv), launch.variables(), launch.cwd, logs, launch.inherit)
        except OSError as error:
            hint = _START_HINTS.get(error.errno or 0, "")
            raise Interrupted("setup", f"cannot start {argv[0]}: {error.strerror}{hint}") from None
        self._trees.append(tree)
        return tree

    def wait(self, tree: Tree, timeout: float = 0, ended: Callable[[], bool] | None = None) -> int | None:
        """Return the program's status, or None after `timeout` seconds. `ended` replaces `tree.has_ended`."""
        ended = ended or tree.ended
        deadline = time.monotonic() + (timeout or float("inf"))
        next_sample = time.monotonic() + 0.5
        while not ended():
            now = time.monotonic()
            if now >= deadline:
                return None
            if now >= next_sample:
                next_sample = now + min(10, now - self._began)
                tree.measure()
            self.worker.alarm.sleep(min(0.5, deadline - now))
            if not ended():
                self.check()
        self.worker.alarm.await_a_stop(tree.status)
        if self.worker.alarm.stopping:
            self.check()
        return tree.status

    def check(self) -> None:
        """Raise `AttemptInterrupted` if the run must not continue."""
        if self.worker.alarm.stopping:
            raise BadMachine("infrastructure", "stopped from outside")
        if self.run["run"] in self.worker.cancelled():
            raise Interrupted("infrastructure", "cancelled")
        self._beside()
        if time.monotonic() > self.worker.deadline or self.worker.time_is_up:
            raise Interrupted("timeout", "ended shortly before the scheduler's own time limit")
        limit = self.run["timeout"]
        if limit and self.seconds() >= limit:
            raise Interrupted("timeout", f"ended at its timeout of {limit:g} s")

    def stop(self, grace: float) -> None:
        """Stop every process. The command is stopped first, since it may need its services while it exits."""
        for tree in reversed(self._trees):
            tree.stop(grace)
        self.worker.family.end_strays(grace)
