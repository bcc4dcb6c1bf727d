"""Done runs stay done while users delete, rerun and rearrange merged/ and the tarballs."""

import json
import shutil
from pathlib import Path

import pytest

import htsweep
from htsweep.config.project import Project
from htsweep.engine.files.collect import merge_results
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.testing import until

PROGRAM = """
import os, sys
if os.path.exists("broken"):
    sys.exit(1)
score = 10 * int(sys.argv[sys.argv.index("--lr") + 1]) + int(os.environ["HTSWEEP_SEED"])
open("results/eval.csv", "w").write(f"step,return\\n1,{score}\\n")
open("results/model.pt", "w").write(str(score))
open("results/same", "w").write("")
os.symlink("eval.csv", "results/latest.csv")
"""


@pytest.fixture
def collected(local):
    local.write("w.py", PROGRAM)
    local.sweep("w.py --env ALE/Pong --lr 1", "w.py --env .. --lr 2")
    local.settings("merge_as: .")  # one folder for all, where names clash and files are shared
    local.first = local.cli("submit", "s", 2)
    return local


def delete_tarballs(lab):
    for path in lab.results().glob("*.tar.gz"):
        path.unlink()


@pytest.mark.slow
def test_collected_runs_outlive_their_tarballs(collected):
    lab, files = collected, collected.files()
    delete_tarballs(lab)
    assert "nothing to submit" in lab.cli("submit", "s", "--wait")
    assert lab.scores("s", "-m", "return") == [10, 11, 20, 21] and lab.files() == files
    lab.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {checkpoint} results/{seed}-{param.lr}")
    lab.cli("submit", "e")
    assert lab.files("e") == {"0-1": "10", "1-1": "11", "0-2": "20", "1-2": "21"}
    assert "collected 0 new runs" in lab.cli("collect", "s") and lab.files() == files
    assert lab.scores("s", "-m", "return") == [10, 11, 20, 21]
    (lab.results() / "merged/model.pt").unlink()
    assert "nothing is submitted for s/0, whose model.pt has been deleted" in lab.cli("submit", "e", "--rerun")
    (lab.results() / "records/merged.json").write_text("{")
    assert "merged.json is damaged" in lab.cli("submit", "s", status=2)


def test_a_run_with_some_files_left_is_done_and_one_with_none_is_not(collected):
    lab, merged = collected, collected.results() / "merged"
    delete_tarballs(lab)
    for path in (*merged.glob("*.run_3.*"), merged / "eval.csv"):
        path.unlink()
    assert [run["failure"] for run in lab.runs()] == [None, None, None, "bad_output"]
    assert "its tarball is missing, as are its files in merged/" in lab.cli("status", "s")
    assert "run 0: its tarball is gone, and so is eval.csv" in lab.cli("submit", "s")
    assert lab.scores() == [None, 11, 20, 21]  # run 3's eval.csv must not pass for run 0's


def test_deleted_files_are_restored(collected):
    files = collected.files()
    for name in ("eval.run_2.csv", "same"):
        (collected.results() / "merged" / name).unlink()
    assert "put back 2 deleted files" in collected.cli("collect", "s")
    for path in (collected.results() / "merged").iterdir():
        path.unlink()
    assert f"put back {len(files)} deleted files" in collected.cli("collect", "s")
    assert collected.files() == files
    shutil.rmtree(collected.results() / "merged")
    collected.settings("merge_as: '{param.of-another-sweep}'")
    assert "merge_as is not used" in collected.cli("collect", "s") and collected.files() == files
    shutil.rmtree(collected.results() / "merged")
    assert htsweep.collect("s", project=collected.root).new == 4


def test_a_collect_that_was_overtaken_leaves_the_newer_attempt_alone(collected):
    before = htsweep.status("s", project=collected.root)
    collected.write("w.py", PROGRAM.replace("10 *", "1000 *"))
    collected.cli("submit", "s", "--run", 0, "--rerun-stale")
    merge_results(before)
    delete_tarballs(collected)
    assert collected.scores() == [1000, 11, 20, 21]


@pytest.mark.slow
def test_commands_wait_for_the_lock_on_merged(collected):
    (collected.results() / "merged/same").unlink()
    with MergeLedger.locked(Store.for_sweep(Project(collected.root), "s")):
        waiting = collected.start("collect", "s")
        until(lambda: waiting.poll() is not None or f" {waiting.pid} " in Path("/proc/locks").read_text())
        assert "same" not in collected.files()
    assert waiting.wait() == 0 and "same" in collected.files()


@pytest.mark.parametrize("tarballs", ["kept", "deleted"])
@pytest.mark.slow
def test_a_rerun_that_fails_leaves_merged_and_keeps_the_old_attempt(collected, tarballs):
    lab = collected
    if tarballs == "deleted":
        delete_tarballs(lab)
    lab.write("broken", "")
    lab.cli("submit", "s", "--run", 0, "--rerun", status=1)
    assert [run["attempts"] for run in lab.runs()] == [2, 1, 1, 1]
    assert "same" in lab.files() and not {"eval.csv", "model.pt"} & set(lab.files())
    kept = "results/model.pt" if tarballs == "deleted" else "results_0.tar.gz"
    assert len(list(lab.results().glob(f"attempts/run_0/*/{kept}"))) == 1


def test_a_rerun_in_the_queue_has_no_files_in_merged(pool):
    pool.sweep("t.py")
    pool.cli("submit", "s", "--backend", "local")
    pool.cli("submit", "s", "--rerun", "-s", "memory=9000")
    assert pool.files() == {}


@pytest.mark.slow
def test_clashes_are_one_line_and_merge_as_fixes_them_afterwards(collected):
    lab = collected
    assert lab.first.count("warning") == 1 and 'merge_as: "{param.env}/{param.lr}/seed{seed}"' in lab.first
    (lab.results() / "results_1.tar.gz").unlink()
    lab.settings('merge_as: "{param.env}/seed{seed}"')
    assert "clash" not in lab.cli("submit", "s", 3)
    assert {name: text for name, text in lab.files().items() if name.endswith(".pt") or "/" not in name} == {
        f"{folder}/seed{seed}/model.pt": str(base + seed)
        for folder, base in (("ALE_Pong", 10), ("_..", 20))
        for seed in range(3)
    }
    assert sorted(lab.scores()) == [10, 11, 12, 20, 21, 22]


def test_a_clash_of_names_that_cannot_grow_stops_nothing(local):
    name = "n" * 250
    local.settings("merge_as: .")
    local.sweep(f"bash -c 'echo $HTSWEEP_RUN | tee results/{name} results/z$HTSWEEP_RUN'")
    local.cli("submit", "s", 2)
    assert local.files() == {name: "0\n", f"clashes-1/run_1/{name}": "1\n", "z0": "0\n", "z1": "1\n"}


@pytest.mark.slow
def test_deleting_models_undoes_no_run_whose_metrics_are_the_same_as_anothers(local):
    local.sweep("bash -c 'cd results; echo $HTSWEEP_RUN > model.pt; printf \"step,return\\n1,500\\n\" > eval.csv'")
    local.settings("merge_as: .")
    local.cli("submit", "s", 2)
    delete_tarballs(local)
    for path in local.results().glob("merged/*.pt"):
        path.unlink()
    assert "nothing to submit" in local.cli("submit", "s") and local.scores() == [500, 500]


@pytest.mark.slow
def test_a_restored_tarball_is_evaluated_in_place_of_its_repacked_copy(collected):
    lab, tarball = collected, collected.results() / "results_0.tar.gz"
    lab.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {checkpoint} results/{seed}-{param.lr}")
    tarball.rename(lab.outside / "kept")
    (lab.results() / "merged/model.pt").write_text("edited")
    lab.cli("submit", "e")
    (lab.outside / "kept").rename(tarball)
    lab.cli("submit", "e", "--rerun")
    assert lab.files("e")["0-1"] == "10"


@pytest.mark.slow
def test_a_link_that_format_1_merged_as_a_copy_is_no_second_metric(collected):
    path = collected.results() / "records/merged.json"
    runs = {
        run: {"stamp": [entry["size"], 0], "files": [file[1] for file in entry["files"]]}
        for run, entry in json.loads(path.read_text())["runs"].items()
    }
    path.write_text(json.dumps({"format": 1, "runs": runs}))
    delete_tarballs(collected)
    assert set(htsweep.curves("s", project=collected.root)["metric"]) == {"return"}


def test_an_unsuitable_merge_as_is_reported_once(local):
    local.settings("merge_as: '{param.nothing}'")
    local.sweep("t.py --lr 1")
    assert local.cli("submit", "s", "--wait").count("merge_as is not used") == 1


def test_collect_names_an_error_in_the_sweeps_merge_as(local):
    local.write("experiments/s.yaml", "command: t.py")
    local.cli("submit", "s")
    local.write("experiments/s.yaml", "command: t.py\nmerge_as: '{algo}'")
    assert "experiments/s.yaml:2" in local.cli("collect", "s")
