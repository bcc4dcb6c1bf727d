"""What the contract tests need from a backend's scheduler, and cannot get through htsweep."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence

from htsweep.testing.scratch_project import ScratchProject, alive, until


class Scheduler(ABC):
    """A test's own access to the scheduler that runs the jobs of `project`."""

    def __init__(self, project: ScratchProject) -> None:
        self.project = project

    @abstractmethod
    def count_jobs(self) -> int:
        """Return how many of the project's jobs the scheduler has ever accepted.

        Do not run an htsweep command here, because it might submit more.
        """

    @abstractmethod
    def kill_submit(self, moment: str, *arguments: object) -> None:
        """Run `htsweep submit ARGUMENTS`, and kill it just "before" or just "after" its jobs are accepted.

        If the moment is "after", the first run ends by itself, and the others wait until this method has returned.
        """

    def leave_work_waiting(self, *arguments: object) -> None:
        """Run `htsweep submit ARGUMENTS` for two short runs, so that a job is recorded but not yet submitted."""
        self.kill_submit("before", *arguments)

    def kill_submit_in(self, tool: str, pattern: str, moment: str, arguments: Sequence[object]) -> None:
        """Do `kill_submit` for a backend that submits by calling `tool` with arguments that match a shell pattern."""
        project, trap = self.project, self.project.outside / "trap"
        real = shutil.which(tool, path=project.env["PATH"])
        call = f'{real} "$@"' if moment == "after" else ""
        script = f"""\
            #!/bin/bash
            [[ $* == {pattern} ]] || exec {real} "$@"
            {call}
            echo $$ >> {trap}/caught
            while [[ -e {trap} ]]; do sleep 0.05; done
            """
        project.write(trap / tool, script).chmod(0o755)
        caught, usual_env = project.write(trap / "caught", ""), project.env
        project.env = {**usual_env, "PATH": f"{trap}:{usual_env['PATH']}"}
        submit = project.start("submit", *arguments)
        project.env = usual_env
        try:
            until(lambda: caught.read_text() or submit.poll() is not None)
            assert submit.poll() is None, submit.communicate()
            submit.kill()
            submit.wait()
            pids = caught.read_text().split()
        finally:
            shutil.rmtree(trap)
        until(lambda: not any(map(alive, pids)))
