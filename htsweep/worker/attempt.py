"""One attempt at a run, or one segment between its checkpoints: the steps before, the command, the steps after."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from . import EXIT_CHECKPOINT, EXIT_OUT_OF_MEMORY, MACHINE_SIGNALS, RESERVED_EXITS
from .environment import installed_packages
from .outbox import Outbox
from .runtime import machine, shell_failures
from .runtime.attempt_state import AttemptEnding, AttemptInterrupted, AttemptProgress
from .runtime.background_processes import BackgroundWork
from .runtime.context import AttemptContext, LaunchOptions, Worker
from .runtime.process import ProcessTree, signal_name
from .steps import Step

if TYPE_CHECKING:
    from .outputs.checkpoints import SaveDetector
    from .spec import RunSpec, StepSpec

MAX_IDLE_CHECKPOINTS = 5

_WANDB_VARIABLES = ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL", "WANDB_IDENTITY_TOKEN_FILE")


class RunAttempt:
    """Runs the steps and the command of one attempt, until it ends or reaches a checkpoint."""

    def __init__(self, worker: Worker, run: RunSpec, outbox: Outbox, progress: AttemptProgress) -> None:
        self.header, self.progress = worker.header, progress
        self.command_started = False
        self._earlier_kills = self._count_memory_kills()
        self._interrupted_command: ProcessTree | None = None  # the command, if the worker interrupted it
        self._save_detector: SaveDetector | None = None  # set if the scheduler stopped the command
        self.context = AttemptContext(worker, run, outbox, progress, self._check_steps)
        self.steps = [_create_step(self.context, spec) for spec in (*self.header["steps"], *run["steps"])]
        launch = LaunchOptions(worker.sandbox.variables(run), worker.sandbox.work, {}, {})
        self.launch = launch.with_values(run["values"])

    def prepare(self, for_shell: bool = False) -> None:
        for step in self.steps:
            if step.runs_in_shell or not for_shell:
                self.launch = step.before(self.launch)

    def execute(self) -> AttemptEnding:
        """Run the steps and the command, and stop every process that they started."""
        ending = AttemptEnding(0)
        try:
            self.prepare()
            ending = self._run_command()
            self._finish(ending)
        except AttemptInterrupted as interruption:
            ending = interruption.ending._replace(exit_code=ending.exit_code)
            self.context.outbox.write_message(ending.detail)
        if self._was_killed_for_memory():
            ending = ending._replace(status=EXIT_OUT_OF_MEMORY, failure="out_of_memory", detail="killed for memory")
        try:
            for step in self.steps:
                ending = step.after(self.launch, ending)
        finally:
            self._clean_up()
        return ending

    def try_checkpoint(self) -> bool:
        """Count a checkpoint if the command was stopped and can resume from its files. Return whether it can.

        Call this after `execute`.
        """
        tree = self._interrupted_command
        if not tree or tree.status == -signal.SIGKILL or any(step.no_restart_reason for step in self.steps):
            return False
        has_resume_args = any(spec["kind"] == "resume" and spec["arguments"] for spec in self.context.run["steps"])
        can_resume = tree.status == EXIT_CHECKPOINT or self.header["checkpoint_every"] or has_resume_args
        if not (can_resume or (self._save_detector and self._save_detector.has_saved())):
            return False
        try:
            self._record_checkpoint()
        except AttemptInterrupted:
            return False
        return True

    def _count_memory_kills(self) -> int:
        return machine.count_memory_kills() if self.header["own_cgroup"] else 0

    def _was_killed_for_memory(self) -> bool:
        """Return whether the kernel killed any of the run's processes.

        The command's status does not show it: a launcher may ignore its child's death, or wait for the child for ever.
        """
        return self._count_memory_kills() > self._earlier_kills

    def _check_steps(self) -> None:
        if self._was_killed_for_memory():
            raise AttemptInterrupted("out_of_memory", "killed for memory", EXIT_OUT_OF_MEMORY)
        for step in self.steps:
            step.beside()

    def _run_command(self) -> AttemptEnding:
        context = self.context
        # If nothing was saved in an interval, it was too short, so the next one is twice as long.
        interval = self.header["checkpoint_every"] * 2**self.progress.idle
        argv = self.launch.add_resume_args(context.run["argv"])
        self.progress.packages = self.progress.packages or installed_packages.packages_for_run(
            self.launch.variables(), argv[0], self.launch.cwd, context.sandbox.root, self.header["python"]
        )
        if not _may_reach_wandb(self.launch.variables(), context.sandbox.secrets):
            self.launch = self.launch.with_variables({"WANDB_MODE": "offline"})  # or `wandb.init` fails at the login
        argv, variables = shell_failures.install_traps(argv, self.launch.cwd, self.launch.variables())
        tree = context.start(argv, self.launch.with_variables(variables), context.outbox.logs)
        self.command_started = True
        background = BackgroundWork(context, tree, lambda: shell_failures.jobs_started(variables))
        try:
            status = context.wait(tree, interval, background.has_ended)
        except AttemptInterrupted:
            self._record_interruption(tree)
            raise
        where = ""
        if status == 0:
            status, where = background.find_failure() or shell_failures.find_failure(variables) or (0, "")
        if status is None or status == EXIT_CHECKPOINT:
            self._stop_for_checkpoint(tree)
            return AttemptEnding(EXIT_CHECKPOINT, exit_code=status)
        ending = _interpret_status(status)
        return ending._replace(detail=ending.detail + where)

    def _record_interruption(self, tree: ProcessTree) -> None:
        worker, self._interrupted_command = self.context.worker, tree
        if self.header["scheduler_checkpoints"] and (worker.signals.stopping or worker.time_is_up):
            from .outputs.checkpoints import SaveDetector

            signalled = worker.signals.stopped_at if worker.signals.all_were_signalled else None
            self._save_detector = SaveDetector(worker.sandbox, signalled)

    def _stop_for_checkpoint(self, tree: ProcessTree) -> None:
        for step in self.steps:
            if step.no_restart_reason:
                raise AttemptInterrupted("crash", step.no_restart_reason)
        tree.stop(self.header["grace"])

    def _finish(self, ending: AttemptEnding) -> None:
        """Complete the attempt after its command. Raise `AttemptInterrupted` if it fails for another reason."""
        if self._was_killed_for_memory():
            return
        if ending.status == EXIT_CHECKPOINT:
            self._record_checkpoint()
        elif ending.failure:
            self._check_steps()  # if a service or another node has failed, that is the more likely cause
        else:
            for step in self.steps:
                step.finish()

    def _record_checkpoint(self) -> None:
        from .outputs import metric_segments

        progress, sandbox, limit = self.progress, self.context.sandbox, self.header["max_checkpoints"]
        before = progress.saved or sandbox.initial_stamps
        progress.saved = sandbox.scan()
        sandbox.reads.record(progress, progress.saved)
        progress.idle = progress.idle + 1 if progress.saved == before else 0
        progress.checkpoints += 1
        if progress.idle >= MAX_IDLE_CHECKPOINTS:
            problem = f"restarted {MAX_IDLE_CHECKPOINTS} times without saving anything in its working folder"
            raise AttemptInterrupted("crash", problem)
        if progress.checkpoints > limit:
            raise AttemptInterrupted("crash", f"made more than {limit} checkpoints, which is recovery.max_checkpoints")
        metric_segments.save_segment(sandbox.changed_files(progress.saved), progress)

    def _clean_up(self) -> None:
        context, worker = self.context, self.context.worker
        grace = self.header["grace_if_stopped" if worker.signals.stopping else "grace"]
        context.stop(0 if context.run["run"] in worker.cancelled_runs("now") else grace)
        context.outbox.clean_logs(context.sandbox.secrets, self.header["max_log"])
        self.progress.seconds = context.elapsed_seconds()
        self.progress.peak = max(self.progress.peak, context.peak_memory())


def _create_step(context: AttemptContext, spec: StepSpec) -> Step:
    """Create the step for a spec. The imports are here so that a job loads only the steps that it uses.

    The kinds are stored in job files, so they keep their names.
    """
    if spec["kind"] == "unpack":
        from .steps.unpack_inputs import UnpackStep

        return UnpackStep(context, spec)
    if spec["kind"] == "setup":
        from .steps.setup import SetupStep

        return SetupStep(context, spec)
    if spec["kind"] == "leftovers":
        from .steps.check_leftover_files import LeftoverCheckStep

        return LeftoverCheckStep(context, spec)
    if spec["kind"] == "pick":
        from .steps.find_checkpoint import FindCheckpointStep

        return FindCheckpointStep(context, spec)
    if spec["kind"] == "resume":
        from .steps.resume import ResumeStep

        return ResumeStep(context, spec)
    if spec["kind"] == "live":
        from .steps.report_progress import ProgressReportStep

        return ProgressReportStep(context, spec)
    if spec["kind"] == "service":
        from .steps.service import ServiceStep

        return ServiceStep(context, spec)
    if spec["kind"] == "serve":
        from .steps.service import ServeStep

        return ServeStep(context, spec)
    if spec["kind"] == "follow_up":
        from .steps.follow_up import FollowUpStep

        return FollowUpStep(context, spec)
    from .steps.multi_node import LeadNodeStep, PeerNodeStep

    return PeerNodeStep(context, spec) if context.worker.rank else LeadNodeStep(context, spec)


def _interpret_status(status: int) -> AttemptEnding:
    """Interpret the program's status: an exit code, or a negated signal number."""
    if status == 0:
        return AttemptEnding(0, exit_code=0)
    name = signal_name(status)
    if status < 0:
        ending = AttemptEnding(128 - status, "crash", f"killed by {name}", 128 - status, name)
        return ending._replace(failure="infrastructure") if name in MACHINE_SIGNALS else ending
    detail = f"exit code {status} ({name})" if name else f"exit code {status}"
    return AttemptEnding(1 if status in RESERVED_EXITS else status, "crash", detail, status, name)


def _may_reach_wandb(env: dict[str, str], secrets: Iterable[str]) -> bool:
    """Return whether the user has given W&B a key, or said where it logs to."""
    if any(map(env.get, _WANDB_VARIABLES)) or any("WANDB" in name.upper() for name in secrets):
        return True
    home = env.get("HOME", "")
    for path in (env.get("NETRC", f"{home}/.netrc"), f"{home}/.config/wandb/settings"):
        with suppress(OSError), open(path, "rb") as file:
            if re.search(b"wandb|base_url", file.read(65536)):
                return True
    return False
