"""A backend that runs a batch's jobs one after another, in the background on this machine."""

import shlex
import shutil
from dataclasses import dataclass

from htsweep.backends import api


@dataclass(frozen=True)
class Options:
    nice: int = api.key(api.count, 0)


class SerialBackend(api.Backend):
    shares_filesystem = True

    def render(self, batch):
        api.read_options(batch, Options)  # so that a dry run reports bad options too
        return api.render_jobs(batch, api.SchedulerFeatures(starts_nodes=False, report_route="disk"))

    def submit(self, batch):
        lines = ["touch accepted", "{"]
        for job in range(len(batch.jobs)):
            command = shlex.join(api.prepare_job(batch, job, batch.folder / f"sandbox{job}"))
            lines += [f"touch started{job}", f"(cd sandbox{job} && {command})", "echo $? > status"]
            lines += [f"rm -rf sandbox{job}", f"mv status ended{job}"]
        (batch.folder / "queue.sh").write_text("\n".join([*lines, "} > queue.log 2>&1 &"]))
        command = ["setsid", "nice", "-n", str(api.read_options(batch, Options).nice), "sh", "queue.sh"]
        status, _, errors = api.run_tool(command, 60, "install it", cwd=batch.folder, lease_folder=batch.folder)
        if status:
            raise api.SchedulerError(errors)
        return api.Receipt()

    def poll(self, batches, query_scheduler):
        return [self.read_state(batch) for batch in batches]

    def read_state(self, batch):
        state = api.BatchState(api.JobState("queued" if (batch.folder / "accepted").exists() else "new"))
        for job in range(len(batch.jobs)):
            if (ended := batch.folder / f"ended{job}").exists():
                state.jobs[job] = api.JobState("done", exit_code=int(ended.read_text()), starts=1)
            elif (started := batch.folder / f"started{job}").exists():
                state.jobs[job] = api.JobState("running", since=started.stat().st_mtime, starts=1)
        return state

    def cancel(self, batch, jobs, whole_batch):
        return range(len(batch.jobs))  # on a shared filesystem, the worker stops cancelled runs itself

    def check(self, batch):
        yield api.CheckResult("ok" if shutil.which("setsid") else "error", "jobs start with setsid", "install it")
