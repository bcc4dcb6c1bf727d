# ruff: noqa: F403, F405
import pytest

from htsweep.testing.contract import *


class SerialScheduler(Scheduler):
    def count_jobs(self):
        accepted = self.project.root.glob("results/*/records/batch_*/accepted")
        return sum(path.with_name("queue.sh").read_text().count("touch started") for path in accepted)

    def kill_submit(self, moment, *arguments):
        self.kill_submit_in("setsid", "*queue.sh", moment, arguments)


@pytest.fixture
def scheduler(tmp_path):
    with ScratchProject(tmp_path / "project", "serial", extra="follow_interval: 1\n") as project:
        yield SerialScheduler(project)
