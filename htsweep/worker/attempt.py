"""One try at one run: start the program, watch it, and say how it ended."""

from __future__ import annotations

import errno
import time

from . import EXIT_CHECKPOINT, EXIT_TRY_ELSEWHERE, MACHINE_SIGNALS, RESERVED_EXITS, outputs
from .made import Made
from .process import Tree, signal_name
from .sandbox import Interrupted, Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .job import Job
    from .outbox import Outbox

MAX_IDLE_CHECKPOINTS = 5


class Attempt:
    """`progress` is all that must outlive a checkpoint: when the attempt began, and its totals so far."""

    def __init__(self, job: Job, run: dict[str, Any], outbox: Outbox, progress: dict[str, Any]) -> None:
        self.job, self.spec, self.run, self.outbox, self.progress = job, job.spec, run, outbox, progress
        self.began = time.monotonic()
        self.trees: list[Tree] = []
        self.cwd = job.sandbox.work
        self.env: dict[str, str] = {}
        self.inherit: Callable[[], None] | None = None
        self.known: dict[str, str] = {}  # what {port} and the like stand for
        self.watched: list[Callable[[], None]] = []  # each raises if a companion has failed
        self.everything: bool | None = None  # whether all its files come home, if that was settled before follow-ups
        self.left: list[list[Any]] = []  # what other nodes left behind

    def made(self) -> Made:
        return Made(self.job.sandbox, self.cwd)

    def pack(self) -> tuple[dict[str, Any], int]:
        """Write the tarball. Returns what the outcome says of the run's files, and the bytes that they take here."""
        made = self.made()
        chosen = outputs.choose(made, made.all_wanted() if self.everything is None else self.everything)
        if self.progress["checkpoints"]:
            from . import stretches

            stretches.complete(chosen, self.progress)
        self.outbox.pack_results(chosen.taken, self.spec["stamp"])
        said = {"gathered": chosen.gathered, "left": chosen.account() + self.left, "lost": chosen.lost}
        return {name: rows for name, rows in said.items() if rows}, sum(stamp[0] for stamp in made.stamps.values())

    def tell(self, **values: object) -> None:
        """Make values known to the programs that start from now on, as placeholders and as HTSWEEP_ variables."""
        for name, value in values.items():
            self.known[f"{{{name}}}"] = str(value)
            self.env["HTSWEEP_" + name.upper().replace(".", "_").replace("-", "_")] = str(value)

    def filled(self, argv: Sequence[str]) -> list[str]:
        for placeholder, value in self.known.items():
            argv = [word.replace(placeholder, value) for word in argv]
        return list(argv)

    def prepare(self) -> None:
        self.job.prepare(self.run)
        self.env = self.job.sandbox.variables(self.run)
        if self.spec["setup"]:
            from . import setup_lines

            setup_lines.apply(self)
        if "source" in self.run:
            from . import checkpoints

            checkpoints.find_source(self)

    def execute(self) -> tuple[int, dict[str, Any]]:
        """Returns the job's exit status and the outcome. The status is 85 where a checkpoint is due instead."""
        outcome: dict[str, Any] = {"exit_code": None, "failure": None, "detail": ""}
        rank = self.job.rank
        lead = peer = None
        try:
            if self.spec["nodes"] > 1:
                from . import nodes

                lead, peer = (None, nodes.Peer(self, rank)) if rank else (nodes.Lead(self), None)
            if peer:
                peer.join()  # first, so that node 0 hears of a failure to prepare
            try:
                self.prepare()
            finally:
                if lead:
                    lead.gather()
            if peer:
                peer.announce()
            if "services" in self.run or "serve" in self.run:
                from . import services

                services.start(self)
            status = self._command(outcome)
            if lead and not status:
                lead.wait()
        except Interrupted as ending:
            outcome.update(failure=ending.failure, detail=ending.detail)
            self.outbox.say(ending.detail)
            status = ending.status
        try:
            if lead:
                lead.close()
            if "then" in self.run and status != EXIT_CHECKPOINT and not peer:
                from . import checkpoints

                outcome["steps"] = checkpoints.follow_up(self, outcome["failure"])
        finally:
            self.stop(min(self.spec["grace"], 5) if self.job.alarm.stopping else self.spec["grace"])
            self.outbox.tidy(self.job.sandbox.secrets, self.spec["max_log"])
            self.progress["seconds"] += time.monotonic() - self.began
            self.progress["peak"] = max(self.progress["peak"], sum(tree.peak for tree in self.trees))
        if peer:
            peer.report(status, outcome)
            raise SystemExit(0)
        return status, outcome

    def stop(self, grace: float) -> None:
        """Leave no process of this attempt's. The command goes before the services that it may need as it ends."""
        for tree in reversed(self.trees):
            tree.stop(grace)
        self.job.family.end_strays(grace)

    def start(self, argv: Sequence[str], logs: tuple[str, str]) -> Tree:
        try:
            self.trees.append(Tree(self.job.family, self.filled(argv), self.env, self.cwd, logs, self.inherit))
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
        for check in self.watched:
            check()
        if time.monotonic() > self.job.deadline:
            raise Interrupted("timeout", "ended shortly before the scheduler's own time limit")
        limit = self.run["timeout"]
        if limit and self.progress["seconds"] + time.monotonic() - self.began >= limit:
            raise Interrupted("timeout", f"ended at its timeout of {limit:g} s")

    def _command(self, outcome: dict[str, Any]) -> int:
        progress = self.progress
        # An interval in which nothing was saved was too short, so the next is longer.
        interval = self.spec["checkpoint_every"] * 2 ** progress["idle"]
        tree = self.start(self.run["argv"], self.outbox.logs)
        status = self.wait(tree, interval)
        if (status is None or status == EXIT_CHECKPOINT) and self.spec["nodes"] > 1:
            raise Interrupted("crash", "a run on several nodes cannot be restarted from a checkpoint")
        if status is None or status == EXIT_CHECKPOINT:
            tree.stop(self.spec["grace"])
            saved = self.job.sandbox.scan()
            progress["idle"] = progress["idle"] + 1 if saved == (progress["saved"] or self.job.sandbox.pristine) else 0
            progress.update(saved=saved, checkpoints=progress["checkpoints"] + 1)
            if progress["idle"] >= MAX_IDLE_CHECKPOINTS:
                reason = f"restarted {MAX_IDLE_CHECKPOINTS} times without saving anything in its working folder"
            elif progress["checkpoints"] > self.spec["max_checkpoints"]:
                reason = f"made more than {self.spec['max_checkpoints']} checkpoints, which is recovery.max_checkpoints"
            else:
                from . import stretches

                stretches.keep(self.job.sandbox.changed(saved), progress)
                return EXIT_CHECKPOINT
            outcome["exit_code"] = status
            raise Interrupted("crash", reason)
        name = signal_name(status)
        outcome["exit_code"] = 128 - status if status < 0 else status
        if status:
            for check in self.watched:  # a companion's death is the likelier cause
                check()
            detail = f"killed by {name}" if status < 0 else f"exit code {status}" + (f" ({name})" if name else "")
            failure = "infrastructure" if status < 0 and name in MACHINE_SIGNALS else "crash"
            outcome.update(failure=failure, detail=detail, signal=name)
        return 1 if status in RESERVED_EXITS else outcome["exit_code"]
