"""A `Scheduler` for each built-in backend, for the contract tests."""

import json
import subprocess

from htsweep.testing import Scheduler, until
from standins import slurm_jobs


class Local(Scheduler):
    """The submit is its own scheduler, and its jobs die with it. So a job counts as accepted once it has been run."""

    def count_jobs(self):
        journals = self.project.root.glob("results/*/records/batch_*/journal.txt")
        return sum(journal.read_text().count(" ended ") for journal in journals)

    def kill_submit(self, moment, *arguments):
        if moment == "before":
            self.kill_submit_in("bash", "job-*", moment, arguments)
            return
        before, submit = self.count_jobs(), self.project.start("submit", *arguments, "--max-parallel", 1)
        until(lambda: self.count_jobs() > before)  # with one worker, none is still starting by then
        submit.kill()
        submit.wait()
        until(lambda: not {"queued", "running"} & set(self.project.counts(arguments[0])))


class Condor(Scheduler):
    def count_jobs(self):
        ours, found = f'regexp("^{self.project.outside}/", Iwd)', set()
        for tool in ("condor_q", "condor_history"):  # in the order in which a job passes through them
            command = [tool, "-constraint", ours, "-af", "ClusterId", "ProcId"]
            found.update(subprocess.check_output(command, text=True, timeout=60).splitlines())
        return len(found)

    def kill_submit(self, moment, *arguments):
        self.kill_submit_in("condor_submit", "*", moment, arguments)


class Slurm(Scheduler):
    def count_jobs(self):
        return sum(not name.startswith("htsweep-wake-") for _, name, _ in slurm_jobs(self.project))

    def kill_submit(self, moment, *arguments):
        self.kill_submit_in("sbatch", "*--array=*", moment, arguments)


class Osmo(Scheduler):
    def _groups(self):
        """For each job that was submitted, the file that has its tasks' states once it has begun."""
        records = {path: json.loads(path.read_text()) for path in self.project.cloud.glob("workflows/*/record.json")}
        return [
            path.with_name(f"{group['name']}.json")
            for path, record in records.items()
            if record["status"] != "FAILED_SUBMISSION"
            for group in record["spec"]["groups"]
        ]

    def count_jobs(self):
        return len(self._groups())

    def kill_submit(self, moment, *arguments):
        (self.project.cloud / "faults/validate-leaves-record").touch()  # which must not be taken for the workflow
        self.kill_submit_in("osmo", "'workflow submit '*", moment, arguments)

    def leave_work_waiting(self, *arguments):
        """The second workflow is held back by max_parallel, and the first has ended."""
        assert "1 workflow not submitted yet" in self.project.said("submit", *arguments, "--max-parallel", 1)
        until(lambda: all(path.exists() and "RUNNING" not in path.read_text() for path in self._groups()))


class Azure(Scheduler):
    def count_jobs(self):
        return sum(len(job["tasks"]) for job in self.project.cloud.jobs.values())

    def kill_submit(self, moment, *arguments):
        self.project.cloud.traps[moment] = lambda: self.project.children[-1].kill()
        submit = self.project.start("submit", *arguments)
        said = submit.communicate(timeout=180)
        assert not self.project.cloud.traps, said

    def leave_work_waiting(self, *arguments):
        """The Batch job is made, and has no tasks."""
        self.project.cloud.refuse_tasks = True
        assert "may have been queued" in self.project.said("submit", *arguments, status=1)
        self.project.cloud.refuse_tasks = False


BY_BACKEND = {"local": Local, "condor": Condor, "slurm": Slurm, "osmo": Osmo, "azure": Azure}
