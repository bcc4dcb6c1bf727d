"""One attempt at a run, or one segment between its checkpoints: the steps before, the command, the steps after."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING

from . import EXIT_CHECKPOINT, EXIT_OUT_OF_MEMORY, MACHINE_SIGNALS, RESERVED_EXITS, installed, pipes, slot
from .background import Background
from .context import Context, Launch, Worker
from .ending import Ending, Interrupted
from .outbox import Outbox
from .process import Tree, signal_name
from .progress import Progress
from .steps import Step

if TYPE_CHECKING:
    from .saves import Saves
    from .spec import RunSpec, StepSpec

MAX_IDLE_CHECKPOINTS = 5


class Attempt:
    def __init__(self, worker: Worker, run: RunSpec, outbox: Outbox, progress: Progress) -> None:
        self.header, self.progress = worker.header, progress
        self.began = False  # whether the command was started
        self._cut_short: Tree | None = None  # the command, if the worker interrupted it
        self._saves: Saves | None = None  # set if the scheduler stopped the command
        self.context = Context(worker, run, outbox, progress, self._beside)
        self.steps = [_create_step(self.context, spec) for spec in (*self.header["steps"], *run["steps"])]
        self.launch = Launch(worker.sandbox.variables(run), worker.sandbox.work, {}, {}).telling(run["values"])

    def prepare(self, for_shell: bool = False) -> None:
        """Run the steps that come before the command."""
        for step in self.steps:
            if step.in_shell or not for_shell:
                self.launch = step.before(self.launch)

    def execute(self) -> Ending:
        """Run the steps and the command, and stop every process that they started."""
        ending, kills = Ending(0), self._memory_kills()
        try:
            self.prepare()
            ending = self._command()
            self._confirm(ending)
        except Interrupted as interruption:
            ending = interruption.ending._replace(exit_code=ending.exit_code)
            self.context.outbox.say(ending.detail)
        if ending.failure and self._memory_kills() > kills:
            ending = ending._replace(status=EXIT_OUT_OF_MEMORY, failure="out_of_memory", detail="killed for memory")
        try:
            for step in self.steps:
                ending = step.after(self.launch, ending)
        finally:
            self._clean_up()
        return ending

    def ends_at_a_checkpoint(self) -> bool:
        """Count a checkpoint if the command was stopped and can resume from its files. Return whether it can.

        Call this after `execute`.
        """
        tree = self._cut_short
        if not tree or tree.status == -signal.SIGKILL or any(step.no_restart for step in self.steps):
            return False
        has_resume_args = any(spec["kind"] == "resume" and spec["arguments"] for spec in self.context.run["steps"])
        can_resume = tree.status == EXIT_CHECKPOINT or self.header["checkpoint_every"] or has_resume_args
        if not (can_resume or (self._saves and self._saves.happened())):
            return False
        try:
            self._count_checkpoint()
        except Interrupted:
            return False
        return True

    def _memory_kills(self) -> int:
        return slot.memory_kills() if self.header["own_cgroup"] else 0

    def _beside(self) -> None:
        for step in self.steps:
            step.beside()

    def _command(self) -> Ending:
        context = self.context
        # If nothing was saved in an interval, it was too short, so the next one is twice as long.
        interval = self.header["checkpoint_every"] * 2**self.progress.idle
        argv = self.launch.with_more(context.run["argv"])
        self.progress.packages = self.progress.packages or installed.of_a_run(
            self.launch.variables(), argv[0], self.launch.cwd, context.sandbox.root, self.header["python"]
        )
        argv, variables = pipes.watched(argv, self.launch.cwd, self.launch.variables())
        tree = context.start(argv, self.launch.exporting(variables), context.outbox.logs)
        self.began = True
        background = Background(context, tree, lambda: pipes.jobs_started(variables))
        try:
            status = context.wait(tree, interval, background.ended)
        except Interrupted:
            self._note_stop(tree)
            raise
        where = ""
        if status == 0:
            status, where = background.failure() or pipes.failure(variables) or (0, "")
        if status is None or status == EXIT_CHECKPOINT:
            self._stop_for_checkpoint(tree)
            return Ending(EXIT_CHECKPOINT, exit_code=status)
        ending = _ending_of(status)
        return ending._replace(detail=ending.detail + where)

    def _note_stop(self, tree: Tree) -> None:
        worker, self._cut_short = self.context.worker, tree
        if self.header["scheduler_checkpoints"] and (worker.alarm.stopping or worker.time_is_up):
            from .saves import Saves

            self._saves = Saves(worker.sandbox, worker.alarm.stopped_at if worker.alarm.all_were_told else None)

    def _stop_for_checkpoint(self, tree: Tree) -> None:
        for step in self.steps:
            if step.no_restart:
                raise Interrupted("crash", step.no_restart)
        tree.stop(self.header["grace"])

    def _confirm(self, ending: Ending) -> None:
        """Complete the attempt after its command. Raise `AttemptInterrupted` if it fails for another reason."""
        if ending.status == EXIT_CHECKPOINT:
            self._count_checkpoint()
        elif ending.failure:
            self._beside()  # if a service or another node has failed, that is the more likely cause
        else:
            for step in self.steps:
                step.finish()

    def _count_checkpoint(self) -> None:
        from . import stretches

        progress, sandbox, limit = self.progress, self.context.sandbox, self.header["max_checkpoints"]
        before = progress.saved or sandbox.pristine
        progress.saved = sandbox.scan()
        sandbox.reads.note(progress, progress.saved)
        progress.idle = progress.idle + 1 if progress.saved == before else 0
        progress.checkpoints += 1
        if progress.idle >= MAX_IDLE_CHECKPOINTS:
            problem = f"restarted {MAX_IDLE_CHECKPOINTS} times without saving anything in its working folder"
            raise Interrupted("crash", problem)
        if progress.checkpoints > limit:
            raise Interrupted("crash", f"made more than {limit} checkpoints, which is recovery.max_checkpoints")
        stretches.keep(sandbox.changed(progress.saved), progress)

    def _clean_up(self) -> None:
        context, worker = self.context, self.context.worker
        grace = self.header["grace_if_stopped" if worker.alarm.stopping else "grace"]
        context.stop(0 if context.run["run"] in worker.cancelled("now") else grace)
        context.outbox.tidy(context.sandbox.secrets, self.header["max_log"])
        self.progress.seconds = context.seconds()
        self.progress.peak = max(self.progress.peak, context.peak())


def _create_step(context: Context, spec: StepSpec) -> Step:
    """Create the step for a spec. A job imports only the steps that it uses."""
    if spec["kind"] == "unpack":
        from .steps.unpack import Unpack

        return Unpack(context, spec)
    if spec["kind"] == "setup":
        from .steps.setup import Setup

        return Setup(context, spec)
    if spec["kind"] == "leftovers":
        from .steps.leftovers import Leftovers

        return Leftovers(context, spec)
    if spec["kind"] == "pick":
        from .steps.pick import Pick

        return Pick(context, spec)
    if spec["kind"] == "resume":
        from .steps.resume import Resume

        return Resume(context, spec)
    if spec["kind"] == "live":
        from .steps.live import Live

        return Live(context, spec)
    if spec["kind"] == "service":
        from .steps.service import Service

        return Service(context, spec)
    if spec["kind"] == "serve":
        from .steps.serve import Serve

        return Serve(context, spec)
    if spec["kind"] == "follow_up":
        from .steps.follow_up import FollowUp

        return FollowUp(context, spec)
    from .steps.nodes import Lead, Peer

    return Peer(context, spec) if context.worker.rank else Lead(context, spec)


def _ending_of(status: int) -> Ending:
    """Interpret the program's status: an exit code, or a negated signal number."""
    if status == 0:
        return Ending(0, exit_code=0)
    name = signal_name(status)
    if status < 0:
        ending = Ending(128 - status, "crash", f"killed by {name}", 128 - status, name)
        return ending._replace(failure="infrastructure") if name in MACHINE_SIGNALS else ending
    detail = f"exit code {status} ({name})" if name else f"exit code {status}"
    return Ending(1 if status in RESERVED_EXITS else status, "crash", detail, status, name)
