"""A result counts only for the attempt that made it."""

import shutil
import subprocess

import pytest
from helpers.projects import copy_released_project

from htsweep.testing import until


@pytest.mark.slow
def test_jobs_of_a_deleted_sweep_cannot_touch_its_successor(lab):
    began, gate, tally = (lab.outside / name for name in ("began", "gate", "tally"))
    lab.settings("recovery: {releases: 0}")
    lab.sweep(f"bash -c 'touch {began}; exec python t.py --until {gate} --tally {tally}'")
    old = lab.start("submit", "s", 2, "-p", 1)
    until(lambda: began.exists() and (lab.backend == "local" or old.poll() is not None))
    cluster = lab.job(0).split(".")[0] if lab.backend == "condor" else None
    shutil.rmtree(lab.results())
    lab.write("t.py", (lab.root / "t.py").read_text().replace('"version": 1', '"version": 2'))
    lab.sweep("t.py")
    said = lab.said("submit", "s", 2, "--wait")
    before = {path: path.read_bytes() for path in lab.results().rglob("*") if path.is_file()}
    gate.touch()
    if cluster:
        assert f"condor_rm {cluster}" in said
        until(lambda: not lab.condor("condor_q", cluster, "-af", "ProcId") and tally.exists())
        assert len(list(lab.root.glob("results/.live/*/results_0.tar.gz"))) == 1
    else:
        assert "was deleted" in old.communicate()[1]
    assert {path: path.read_bytes() for path in lab.results().rglob("*") if path.is_file()} == before
    assert not [link for link in lab.root.glob("results/.live/*") if link.is_symlink()]
    assert lab.counts() == {"done": 2} and lab.merged(0)["version"] == 2


def test_jobs_of_format_1_that_could_overwrite_a_new_sweep_stop_it(pool):
    command = ["condor_submit", "-terse", "records/batch_1/job.sub", "-append", "hold = true"]
    answer = subprocess.check_output(command, cwd=copy_released_project(pool).results("queued"), text=True)
    shutil.rmtree(pool.results("queued"))
    assert f"condor_rm {answer.split('.')[0]}" in pool.cli("submit", "queued", "--backend", "condor", status=2)
    assert not pool.batches("queued")


@pytest.mark.parametrize("file", ["results_0.tar.gz", "records/batch_1/outcomes/0.json"])
@pytest.mark.slow
def test_another_submissions_file_is_not_accepted(local, file):
    for name in "ab":
        local.sweep("t.py", name=name)
        local.cli("submit", name)
    for folder in ("merged", "records/cache"):
        shutil.rmtree(local.results("b") / folder)
    shutil.copy(local.results("a") / file, local.results("b") / file)
    assert local.runs("b")[0]["failure"] == "bad_output"
