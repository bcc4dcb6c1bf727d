"""What the contract tests need of each backend's scheduler, and cannot get through htsweep."""

import json
import shutil
import subprocess
from abc import ABC, abstractmethod

from standins import slurm_jobs
from standins.waiting import alive, until


class Scheduler(ABC):
    def __init__(self, lab):
        self.lab = lab

    @abstractmethod
    def jobs(self):
        """How many jobs it has been given. This runs no command of htsweep's, which might send more."""

    @abstractmethod
    def kill_submit(self, moment, *words):
        """Run `htsweep submit WORDS`, and kill it just "before" or just "after" its jobs are accepted.

        The first run must end by itself, and the others must wait at a gate if the moment is "after".
        """

    def leave_work_waiting(self, *words):
        """Run `htsweep submit WORDS`, of two short runs, so that a job is on record and could be sent now."""
        self.kill_submit("before", *words)

    def _kill_submit_in(self, tool, pattern, moment, words):
        """Kill a submit while it waits for a call of `tool` whose arguments match a shell pattern."""
        lab, trap = self.lab, self.lab.outside / "trap"
        real = shutil.which(tool, path=lab.env["PATH"])
        call = f'{real} "$@"' if moment == "after" else ""
        script = f"""\
            #!/bin/bash
            [[ $* == {pattern} ]] || exec {real} "$@"
            {call}
            echo $$ >> {trap}/caught
            while [[ -e {trap} ]]; do sleep 0.05; done
            """
        lab.write(trap / tool, script).chmod(0o755)
        caught, usual = lab.write(trap / "caught", ""), lab.env
        lab.env = {**usual, "PATH": f"{trap}:{usual['PATH']}"}
        submit = lab.start("submit", *words)
        lab.env = usual
        try:
            until(lambda: caught.read_text() or submit.poll() is not None)
            assert submit.poll() is None, submit.communicate()
            submit.kill()
            submit.wait()
            pids = caught.read_text().split()
        finally:
            shutil.rmtree(trap)
        until(lambda: not any(map(alive, pids)))


class Local(Scheduler):
    """The submit is its own scheduler, and its jobs die with it. So a job counts as accepted once it has been run."""

    def jobs(self):
        journals = self.lab.root.glob("results/*/records/batch_*/journal.txt")
        return sum(journal.read_text().count(" ended ") for journal in journals)

    def kill_submit(self, moment, *words):
        if moment == "before":
            self._kill_submit_in("bash", "job-*", moment, words)
            return
        before, submit = self.jobs(), self.lab.start("submit", *words, "--max-parallel", 1)
        until(lambda: self.jobs() > before)  # with one worker, none is still starting by then
        submit.kill()
        submit.wait()
        until(lambda: not {"queued", "running"} & set(self.lab.counts(words[0])))


class Condor(Scheduler):
    def jobs(self):
        ours, found = f'regexp("^{self.lab.outside}/", Iwd)', set()
        for tool in ("condor_q", "condor_history"):  # in the order in which a job passes through them
            command = [tool, "-constraint", ours, "-af", "ClusterId", "ProcId"]
            found.update(subprocess.check_output(command, text=True, timeout=60).splitlines())
        return len(found)

    def kill_submit(self, moment, *words):
        self._kill_submit_in("condor_submit", "*", moment, words)


class Slurm(Scheduler):
    def jobs(self):
        return sum(not name.startswith("htsweep-wake-") for _, name, _ in slurm_jobs(self.lab))

    def kill_submit(self, moment, *words):
        self._kill_submit_in("sbatch", "*--array=*", moment, words)


class Osmo(Scheduler):
    def _groups(self):
        """For each job that was submitted, the file that has its tasks' states once it has begun."""
        records = {path: json.loads(path.read_text()) for path in self.lab.cloud.glob("workflows/*/record.json")}
        return [
            path.with_name(f"{group['name']}.json")
            for path, record in records.items()
            if record["status"] != "FAILED_SUBMISSION"
            for group in record["spec"]["groups"]
        ]

    def jobs(self):
        return len(self._groups())

    def kill_submit(self, moment, *words):
        (self.lab.cloud / "faults/validate-leaves-record").touch()  # which must not be taken for the workflow
        self._kill_submit_in("osmo", "'workflow submit '*", moment, words)

    def leave_work_waiting(self, *words):
        """The second workflow is held back by max_parallel, and the first has ended."""
        assert "1 workflow not submitted yet" in self.lab.said("submit", *words, "--max-parallel", 1)
        until(lambda: all(path.exists() and "RUNNING" not in path.read_text() for path in self._groups()))


class Azure(Scheduler):
    def jobs(self):
        return sum(len(job["tasks"]) for job in self.lab.cloud.jobs.values())

    def kill_submit(self, moment, *words):
        self.lab.cloud.traps[moment] = lambda: self.lab.children[-1].kill()
        submit = self.lab.start("submit", *words)
        said = submit.communicate(timeout=180)
        assert not self.lab.cloud.traps, said

    def leave_work_waiting(self, *words):
        """The Batch job is made, and has no tasks."""
        self.lab.cloud.refuse_tasks = True
        assert "may have been queued" in self.lab.said("submit", *words, status=1)
        self.lab.cloud.refuse_tasks = False
