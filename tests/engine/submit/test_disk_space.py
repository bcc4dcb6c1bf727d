"""Large outputs are named, stored once, and never allowed to overrun the quota."""

import os
import re

import pytest

from htsweep.config.project import Project
from htsweep.store.sweep_folder import Store
from htsweep.testing import until

pytestmark = pytest.mark.slow
MB = 1024**2
TRAIN = """
import os, random, sys, time
seed = int(os.environ["HTSWEEP_SEED"])
while seed == 1 and os.path.exists(os.environ.get("GATE", "")):
    time.sleep(0.1)
os.makedirs("data/raw")
open("data/set-2.bin", "wb").write(random.Random(0).randbytes(2 * 1024**2))
open("data/raw/labels", "w").write("a")
open("results/model.pt", "wb").write(os.urandom(1024**2))
open("results/log.csv", "w").write(f"step,return\\n1,{seed}\\n")
"""


def prepared(lab, settings=""):
    lab.write("w.py", TRAIN)
    lab.sweep("w.py")
    lab.settings(settings)
    return lab


def test_a_file_that_is_small_in_some_runs_is_not_called_identical(local):
    local.shell_sweep("head -c $((HTSWEEP_SEED < 2 ? 3000000 : 9)) /dev/zero > model.bin")
    assert "identical" in local.said("submit", "s", 2)
    local.cli("submit", "s", 3)
    said = local.said("status", "s")
    assert "model.bin" in said and "identical" not in said


def test_identical_and_large_outputs_are_named_with_lines_that_exclude_them(local):
    prepared(local).cli("submit", "s", 2)
    for said in (local.cli("status", "s"), local.cli("submit", "s", 3, "--dry-run")):
        identical, largest = re.findall(r"outputs: .*", said)[:2]
        assert (identical, largest) == ('outputs: ["!./data/"]', 'outputs: ["!./data/", "!results/model.pt"]')
    for seeds, line, saved in ((3, identical, {"log.csv", "model.pt"}), (4, largest, {"log.csv"})):
        local.settings(line)
        local.cli("submit", "s", seeds)
        assert {path.name for path in local.results().glob(f"merged/run_{seeds - 1}/*")} == saved
    assert local.json("status", "s")["notes"] == []


def test_runs_that_write_to_one_path_get_a_folder_each_and_share_a_large_file(local):
    prepared(local).cli("submit", "s")
    assert (local.results() / "merged/log.csv").exists()
    local.cli("submit", "s", 2)
    said = local.cli("submit", "s", 3)
    merged = local.results() / "merged"
    assert sorted(os.listdir(merged)) == ["run_0", "run_1", "run_2"] and "warning" not in said
    assert [(merged / f"run_{run}/log.csv").read_text()[-2] for run in range(3)] == ["0", "1", "2"]
    inodes = {name: {path.stat().st_ino for path in merged.rglob(name)} for name in ("set-2.bin", "model.pt")}
    assert (len(inodes["set-2.bin"]), len(inodes["model.pt"])) == (1, 3)


def test_an_edit_to_a_small_file_that_runs_shared_changes_one_runs_copy(local):
    local.write("w.py", "import sys; open('same.txt', 'w').write('same'); open('own.txt', 'w').write(sys.argv[-1])")
    local.sweep("w.py")
    local.cli("submit", "s", 2)
    (local.results() / "merged/run_0/same.txt").write_text("edited")
    assert (local.results() / "merged/run_1/same.txt").read_text() == "same"


def test_submit_refuses_what_would_not_fit_until_the_data_is_excluded(local):
    prepared(local, "quota: 40MB").cli("submit", "s", 2)
    assert "the `quota` of 40 MB" in local.said("submit", "s", 15, status=2) and len(local.batches()) == 1
    local.settings("quota: 40MB\noutputs: ['!./data/']")
    local.cli("submit", "s", 15)
    assert local.counts() == {"done": 15}


def test_what_would_not_fit_unpacked_is_not_collected_unasked(local):
    said = prepared(local, "quota: 12MB").said("submit", "s", 3)
    assert "3 runs not collected" in said and not (local.results() / "merged").exists()
    assert local.scores() == [0, 1, 2] and "collected 3 new runs" in local.cli("collect", "s")


def with_four_queued(queue):
    """Start six runs, of which one is done and one waits for the returned file to be deleted."""
    gate = queue.write("../gate", "")
    waits = f"env: {{GATE: {gate}}}\n"
    if queue.backend == "condor":  # only the first two can start, until the others are edited
        prepared(queue, waits + "submit: {requirements: ProcId < 2}").cli("submit", "s", 6)
    else:
        prepared(queue, waits + "max_parallel: 1").cli("submit", "s", 6)
    until(lambda: queue.counts() == {"done": 1, "running": 1, "queued": 4})
    return gate


def test_status_holds_the_jobs_that_have_not_started_and_releases_them_once_there_is_space(queue):
    gate = with_four_queued(queue)
    queue.settings("quota: 10MB")
    assert "The jobs that have not started are held" in queue.said("status", "s")
    gate.unlink()
    until(lambda: queue.counts() == {"done": 2, "held": 4})
    assert "releases these once their outputs fit" in queue.said("status", "s")
    if queue.backend == "condor":
        queue.condor("condor_qedit", queue.job(0).partition(".")[0], "Requirements", "true")
    queue.settings("quota: 1GB")
    queue.cli("status", "s", "--wait")
    assert queue.scores() == list(range(6)) and {run["attempts"] for run in queue.runs()} == {1}


def test_jobs_that_were_held_on_a_full_disk_are_released_but_not_one_that_the_user_holds(queue):
    def held():
        if queue.backend == "condor":
            query = ["condor_q", queue.job(0).partition(".")[0], "-constraint", "JobStatus == 5", "-af", "ProcId"]
            return queue.condor(*query).split()
        return re.findall(r"(\d+) JobHeld", queue.condor("squeue", "-hrj", array, "-o", "%K %r"))

    gate, folder = with_four_queued(queue), queue.results() / "records/batch_1"
    if queue.backend == "condor":
        queue.condor("condor_hold", queue.job(5))
    else:
        array = Store.for_sweep(Project(queue.root), "s").batches()[0].read_receipt().job
        queue.condor("scontrol", "uhold", f"{array}_5")
    until(lambda: queue.counts().get("held") == 1)
    sizes = {path: path.stat().st_size for path in folder.iterdir() if path.is_file()}
    queue.settings("quota: 10MB")
    queue.cli("status", "s")
    assert sorted(held()) == ["2", "3", "4", "5"]
    for path in [path for path in folder.iterdir() if path.is_file()]:  # nothing reached the disk meanwhile
        os.truncate(path, sizes[path]) if path in sizes else path.unlink()
    queue.settings("quota: 1GB")
    queue.cli("status", "s")
    assert held() == ["5"] and queue.counts() == {"done": 1, "running": 1, "queued": 3, "held": 1}
    gate.unlink()
