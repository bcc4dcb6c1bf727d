"""One try at one run: start the program, watch it, and say how it ended."""

from __future__ import annotations

import errno
import os
import time

from . import EXIT_CHECKPOINT, EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE, MACHINE_SIGNALS
from .process import Tree, signal_name
from .sandbox import Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .job import Job
    from .outbox import Outbox

MAX_IDLE_CHECKPOINTS = 5


class Interrupted(Exception):
    """The worker, not the program, ended the attempt."""

    def __init__(self, failure: str, detail: str, status: int = EXIT_GIVE_UP) -> None:
        super().__init__(detail)
        self.failure, self.detail, self.status = failure, detail, status


class Attempt:
    """`progress` is all that must outlive a checkpoint: when the attempt began, and its totals so far."""

    def __init__(self, job: Job, run: dict[str, Any], outbox: Outbox, progress: dict[str, Any]) -> None:
        self.job, self.spec, self.run, self.outbox, self.progress = job, job.spec, run, outbox, progress
        self.began = time.monotonic()
        self.trees: list[Tree] = []
        self.cwd = job.sandbox.work
        self.env: dict[str, str] = {}
        self.inherit: Callable[[], None] | None = None

    def prepare(self) -> None:
        self.job.prepare()
        self.env = self.job.sandbox.variables(self.run)
        if self.spec["setup"]:
            from . import setup_lines

            setup_lines.apply(self)

    def execute(self) -> tuple[int, dict[str, Any]]:
        """Returns the job's exit status and the outcome. The status is 85 where a checkpoint is due instead."""
        outcome: dict[str, Any] = {"exit_code": None, "failure": None, "detail": ""}
        try:
            self.prepare()
            status = self._command(outcome)
        except (Unfit, Interrupted) as ending:
            outcome.update(failure=ending.failure, detail=ending.detail)
            self.outbox.say(ending.detail)
            elsewhere = isinstance(ending, Unfit) and ending.elsewhere
            status = EXIT_TRY_ELSEWHERE if elsewhere else getattr(ending, "status", EXIT_GIVE_UP)
        finally:
            for tree in reversed(self.trees):
                tree.stop(self.job.alarm, min(self.spec["grace"], 5) if self.job.alarm.stopping else self.spec["grace"])
            self.outbox.scrub(self.job.sandbox.secrets)
            self.progress["seconds"] += time.monotonic() - self.began
            self.progress["peak"] = max(self.progress["peak"], sum(tree.peak for tree in self.trees))
        return status, outcome

    def start(self, argv: Sequence[str], logs: tuple[str, str]) -> Tree:
        try:
            self.trees.append(Tree(argv, self.env, self.cwd, logs, self.inherit))
        except OSError as problem:
            hints = {errno.EACCES: "; chmod +x it", errno.ENOEXEC: "; begin it with a #! line"}
            detail = f"cannot start {argv[0]}: {problem.strerror}{hints.get(problem.errno or 0, '')}"
            raise Unfit("setup", detail) from None
        return self.trees[-1]

    def wait(self, tree: Tree, at_most: float = 0) -> int | None:
        """The program's status, or None if `at_most` seconds passed first."""
        pause = time.monotonic() + at_most if at_most else float("inf")
        sample = time.monotonic() + 0.5
        while not tree.ended():
            now = time.monotonic()
            if now >= pause:
                return None
            if now >= sample:
                sample = now + min(10, now - self.began)
                tree.measure()
            self.job.alarm.sleep(min(0.5, pause - now))
            if self.job.alarm.stopping or not tree.ended():
                self.check()
        return tree.status

    def check(self) -> None:
        if self.job.alarm.stopping:
            raise Interrupted("infrastructure", "stopped from outside", EXIT_TRY_ELSEWHERE)
        if self.run["run"] in self.job.cancelled():
            raise Interrupted("infrastructure", "cancelled")
        limit = self.run["timeout"]
        if limit and self.progress["seconds"] + time.monotonic() - self.began >= limit:
            raise Interrupted("timeout", f"ended at its timeout of {limit:g} s")

    def _command(self, outcome: dict[str, Any]) -> int:
        progress = self.progress
        # An interval in which nothing was saved was too short, so the next is longer.
        interval = self.spec["checkpoint_every"] * 2 ** progress["idle"]
        tree = self.start(self.run["argv"], self.outbox.logs)
        status = self.wait(tree, interval)
        if status is None or status == EXIT_CHECKPOINT:
            tree.stop(self.job.alarm, self.spec["grace"])
            saved = self.job.sandbox.scan()
            progress["idle"] = progress["idle"] + 1 if saved == (progress["saved"] or self.job.sandbox.pristine) else 0
            progress.update(saved=saved, checkpoints=progress["checkpoints"] + 1)
            if progress["idle"] >= MAX_IDLE_CHECKPOINTS:
                reason = f"restarted {MAX_IDLE_CHECKPOINTS} times without saving anything in its working folder"
            elif progress["checkpoints"] > self.spec["max_checkpoints"]:
                reason = f"made more than {self.spec['max_checkpoints']} checkpoints, which is recovery.max_checkpoints"
            else:
                return EXIT_CHECKPOINT
            outcome["exit_code"] = status
            raise Interrupted("crash", reason)
        name = signal_name(status)
        outcome["exit_code"] = 128 - status if status < 0 else status
        if status:
            detail = f"killed by {name}" if status < 0 else f"exit code {status}" + (f" ({name})" if name else "")
            failure = "infrastructure" if name in MACHINE_SIGNALS else "crash"
            outcome.update(failure=failure, detail=detail, signal=name)
        return outcome["exit_code"]


def machine() -> str:
    """The scheduler's name for this machine, which is the one that requirements use."""
    try:
        with open(os.environ.get("_CONDOR_MACHINE_AD", "")) as ad:
            return next(line.split('"')[1] for line in ad if line.startswith("Machine ="))
    except (OSError, StopIteration):
        return os.uname().nodename
