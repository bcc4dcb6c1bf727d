"""What the command and the steps around it work with: the worker, a way to start programs, and a way to wait."""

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
from .process import Alarm, Family, Tree
from .sandbox import RESUME, Sandbox

if TYPE_CHECKING:
    from .outbox import Outbox
    from .progress import Progress
    from .spec import Header, RunSpec

_START_HINTS = {errno.EACCES: "; chmod +x it", errno.ENOEXEC: "; begin it with a #! line"}


class Launch(NamedTuple):
    """How programs are started. A step that changes this returns a new one."""

    env: dict[str, str]
    cwd: str
    placeholders: dict[str, str]  # what {port} and the like stand for
    ours: dict[str, str]  # variables that outrank `env`
    inherit: Callable[[], None] | None = None  # called in each new process
    more: tuple[str, ...] = ()  # arguments for the run's own command

    def telling(self, values: Mapping[str, object]) -> Launch:
        """With these values as placeholders, and as HTSWEEP_ variables."""
        placeholders = {f"{{{name}}}": str(value) for name, value in values.items()}
        variables = {_variable(name): value for name, value in values.items()}
        return self.exporting(variables)._replace(placeholders={**self.placeholders, **placeholders})

    def exporting(self, variables: Mapping[str, object]) -> Launch:
        return self._replace(ours={**self.ours, **{name: str(value) for name, value in variables.items()}})

    def variables(self) -> dict[str, str]:
        return {**self.env, **self.ours}

    def with_more(self, argv: Sequence[str]) -> list[str]:
        """At the end, or wherever the command says. Inside a word, as in `bash -c`, they are quoted for a shell."""
        if not any(RESUME_ARGS in word for word in argv):
            return [*argv, *self.more]
        import shlex

        quoted = " ".join(map(shlex.quote, self.more))
        words: list[str] = []
        for word in argv:
            words += self.more if word == RESUME_ARGS else [word.replace(RESUME_ARGS, quoted)]
        return words

    def filled(self, argv: Sequence[str]) -> list[str]:
        for placeholder, value in self.placeholders.items():
            argv = [word.replace(placeholder, value) for word in argv]
        return list(argv)


def _variable(name: str) -> str:
    return "HTSWEEP_" + name.upper().replace(".", "_").replace("-", "_")


class Worker:
    """What lasts from one run to the next."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.alarm = Alarm(header["signals_all"])
        self.family = Family(self.alarm)
        self.sandbox = Sandbox(header)
        # A run on one node may itself have been launched from a node of another job, whose variables it inherits.
        self.rank = slot.rank() if any(step["kind"] == "nodes" for step in header["steps"]) else 0
        self.deadline = time.monotonic() + (header["job_timeout"] or float("inf"))
        self.position = sys.argv[1:3]  # the job file, and the job's index
        self.home = home.Home(header, 0)  # each job has its own
        self.has_advanced = os.path.exists(RESUME)  # since the job came to this machine, by a checkpoint or a whole run
        self._cancellations: tuple[int, dict[str, set[int]]] = (0, {})

    @property
    def time_is_up(self) -> bool:
        return os.path.exists(TIME_IS_UP)

    def cancelled(self, how: str = "runs") -> set[int]:
        """With "now", those that are to get no grace."""
        with suppress(OSError, ValueError):
            changed = os.stat(CANCELLED).st_mtime_ns
            if changed != self._cancellations[0]:
                with open(CANCELLED) as stream:
                    record = json.load(stream)
                self._cancellations = changed, {name: set(record.get(name, ())) for name in ("runs", "now")}
        return self._cancellations[1].get(how, set())


class Context:
    """One stretch of one attempt. `beside` raises if a companion has failed."""

    def __init__(
        self, worker: Worker, run: RunSpec, outbox: Outbox, progress: Progress, beside: Callable[[], None]
    ) -> None:
        self.worker, self.run, self.outbox, self.progress = worker, run, outbox, progress
        self.header, self.sandbox = worker.header, worker.sandbox
        self._spent, self._beside = progress.seconds, beside
        self._began = time.monotonic()
        self._trees: list[Tree] = []

    def seconds(self) -> float:
        return self._spent + time.monotonic() - self._began

    def peak(self) -> int:
        """The memory of all that was started, in bytes."""
        return sum(tree.peak for tree in self._trees)

    def memory(self) -> int:
        """What it takes now."""
        return sum(tree.memory() for tree in self._trees if tree.status is None)

    def start(self, argv: Sequence[str], launch: Launch, logs: tuple[str, str]) -> Tree:
        try:
            tree = Tree(self.worker.family, launch.filled(argv), launch.variables(), launch.cwd, logs, launch.inherit)
        except OSError as problem:
            hint = _START_HINTS.get(problem.errno or 0, "")
            raise Interrupted("setup", f"cannot start {argv[0]}: {problem.strerror}{hint}") from None
        self._trees.append(tree)
        return tree

    def wait(self, tree: Tree, at_most: float = 0, ended: Callable[[], bool] | None = None) -> int | None:
        """The program's status, or None if `at_most` seconds passed first. `ended` replaces the tree's own test."""
        pause, ended = time.monotonic() + (at_most or float("inf")), ended or tree.ended
        sample = time.monotonic() + 0.5
        while not ended():
            now = time.monotonic()
            if now >= pause:
                return None
            if now >= sample:
                sample = now + min(10, now - self._began)
                tree.measure()
            self.worker.alarm.sleep(min(0.5, pause - now))
            if not ended():
                self.check()
        self.worker.alarm.await_a_stop(tree.status)
        if self.worker.alarm.stopping:
            self.check()
        return tree.status

    def check(self) -> None:
        """Raise if the run must not go on."""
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
        """Leave no process behind. The command goes before the services that it may need as it ends."""
        for tree in reversed(self._trees):
            tree.stop(grace)
        self.worker.family.end_strays(grace)
