"""Disk space estimates, and the commands du, prune, rename, remove and bundle."""

import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from conftest import REPOSITORY, Lab
from helpers.pausable_trainer import PausableRuns
from helpers.projects import staging_settings

import htsweep
from htsweep.engine.files import prune
from htsweep.testing import until

pytestmark = pytest.mark.slow
TRAIN = """
import os, random, sys
lr, seed = int(sys.argv[2]), int(os.environ["HTSWEEP_SEED"])
os.makedirs(folder := f"results/{lr}-{seed}")
open(f"{folder}/log.csv", "w").write(f"step,loss,return\\n1,2,0\\n2,1,{10 * lr + seed}\\n")
for name in ("early.zip", "model.zip"):
    open(f"{folder}/{name}", "wb").write(random.randbytes(100_000))
assert (lr, seed) != (2, 1) or os.environ.get("MENDED"), "diverged"
"""


@pytest.fixture
def trained(local):
    """Four runs, of which the last has failed."""
    local.write("w.py", TRAIN)
    local.sweep("w.py --lr 1", "w.py --lr 2")
    local.cli("submit", "s", 2, status=1)
    return local


def facts(lab, name="s"):
    return lab.scores(name), [(run["state"], run["attempts"]) for run in lab.runs(name)]


def evaluation(lab):
    lab.write("e.py", "import os, sys; print(os.path.basename(sys.argv[1]))")
    lab.write("experiments/e.yaml", "command: e.py {checkpoint}\nsources: [s]\nmemory: 0.25\ndisk: 0.1")


def test_submit_estimates_the_space_and_warns_before_it_runs_out(trained):
    assert "the results of 17 runs will take about 3 MB, and 7 MB once collected" in trained.said(
        "submit", "s", 10, "--dry-run"
    )
    assert "left" not in trained.said("submit", "s", 10, "--dry-run", "-s", "quota=1GB")
    assert "but the `quota` of 6 MB has 4 MB left" in trained.said("submit", "s", 10, "--dry-run", "-s", "quota=6MB")


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        (
            "get_quotas",
            "Path Disk_Used(GB) Disk_Limit(GB) Files_Used File_Limit\n/other 1 1 1 N/A\n{} 39.998 40 80 N/A",
        ),
        (
            "quota",
            "Disk quotas for user a (uid 1):\n Filesystem blocks quota limit grace\n {} 41941000 0 41943040 5 0 0",
        ),
    ],
)
def test_the_sites_quota_is_asked_for(trained, tool, answer):
    trained.shim(tool, f"echo '{answer.format(trained.outside)}'")
    assert f"your quota of 40 GB in {trained.outside} has 2 MB left" in trained.said("submit", "s", 10, status=2)
    assert "left" not in trained.said("submit", "s", 2, "--dry-run")


def test_a_full_disk_is_foreseen(trained, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9**9, 0, 1024**2))
    with pytest.raises(htsweep.HtsweepError, match="but the disk has 1 MB left"):
        htsweep.submit("s", 10, project=trained.root)
    assert len(trained.batches()) == 1


def test_du_accounts_for_every_byte(trained):
    trained.cli("retry", "s", "-s", "env.MENDED=1")
    found = trained.json("du")
    files = [path for top in ("results", "staging") for path in (trained.root / top).rglob("*") if path.is_file()]
    assert found["bytes"] == sum(path.stat().st_size for path in files)
    own = found["folders"][0]
    assert own["merged"]["*.zip"] == 800_000 and 200_000 < own["parts"]["attempts"] < 210_000
    assert "*.zip 781 KB" in trained.said("du") and "htsweep prune s" in trained.stdout


def test_prune_lists_and_deletes_only_with_yes(trained):
    trained.cli("retry", "s", "-s", "env.MENDED=1")
    before, tree, files = facts(trained), trained.tree(), set(trained.results().glob("merged/*/*"))
    said = trained.said("prune", "s")
    assert "earlier attempts: 1," in said and "collected runs: 4," in said and trained.tree() == tree
    trained.cli("prune", "s", "--yes")
    assert not list(trained.results().rglob("*.tar.gz")) and set(trained.results().glob("merged/*/*")) == files
    assert facts(trained) == before and "nothing to submit" in trained.said("submit", "s")
    assert "nothing to prune" in trained.said("prune", "s")


@pytest.mark.parametrize("collected", [True, False])
def test_pruned_files_go_and_stay_gone_and_metrics_do_not(trained, collected):
    if not collected:
        shutil.rmtree(trained.results() / "merged")
        (trained.results() / "records/merged.json").unlink()
    before = facts(trained)
    said = trained.said("prune", "s", "--files", "*", "-w", "lr=2", "--yes")
    assert "files: 4," in said and "kept because of metrics: 2 files" in said
    assert "warning" not in trained.said("collect", "s") and facts(trained) == before
    assert {path.parent.name for path in trained.results().rglob("*.zip")} == {"1-0", "1-1"}
    assert list(trained.tarball("results_3.tar.gz")) == ["results/2-1/log.csv"]
    assert subprocess.run(["tar", "-tzf", trained.results() / "results_3.tar.gz"], capture_output=True).stderr == b""


def test_a_run_whose_files_are_all_pruned_stays_done(local):
    local.write("w.py", "import os; open(f'results/{os.getpid()}.zip', 'w').write('x')")
    local.sweep("w.py")
    local.cli("submit", "s", 2)
    local.cli("prune", "s", "--files", "*.zip", "--yes")
    assert local.files() == {} and local.counts() == {"done": 2}


@pytest.mark.parametrize("collected", [True, False])
def test_an_older_checkpoint_does_not_pass_for_a_pruned_one(trained, collected):
    if not collected:
        shutil.rmtree(trained.results() / "merged")
    evaluation(trained)
    trained.cli("prune", "s", "--files", "model.zip", "--run", 0, "--yes")
    assert "s/0, whose 1-0/model.zip has been pruned" in trained.said("submit", "e", status=None)
    assert [trained.log(run["run"], name="e") for run in trained.runs("e") if run["state"] == "done"] == [
        "model.zip\n"
    ] * 2


def test_prune_keeps_the_only_true_copy(trained):
    (trained.results() / "merged/1-0/log.csv").write_text("step,loss,return\n1,2,0\n2,1,99\n")
    (trained.results() / "merged/1-1/model.zip").unlink()
    trained.cli("submit", "s", "--run", 2, "--rerun", "-s", "setup=[exit 1]", status=1)
    (trained.results() / "merged/1-1/model.zip").unlink()
    assert "results_0.tar.gz is kept" in trained.said("prune", "s", "--yes")
    assert len(list(trained.results().glob("results_*"))) == 4 and list(trained.results().glob("attempts/run_2/*/res*"))


def test_a_prune_that_is_killed_at_any_step_loses_nothing_else(trained, monkeypatch):
    trained.cli("retry", "s", "-s", "env.MENDED=1")
    shutil.rmtree(trained.results() / "merged/1-1")  # so that one tarball is rewritten
    before, saved = facts(trained), shutil.copytree(trained.results(), trained.outside / "saved")
    left = [0]

    def mortal(real):
        def call(*given, **options):
            left[0] -= 1
            if left[0] <= 0:
                raise KeyboardInterrupt
            return real(*given, **options)

        return call

    for steps in range(1, 200):
        shutil.rmtree(trained.results())
        shutil.copytree(saved, trained.results())
        with monkeypatch.context() as patch:
            for owner, name in ((prune.Path, "unlink"), (prune.Path, "replace"), (os, "rmdir")):
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            left[0] = steps
            try:
                htsweep.prune("s", files=["early.zip"], yes=True, project=trained.root)
                break
            except KeyboardInterrupt:
                pass
        assert list(htsweep.runs("s", project=trained.root)["final"]) == before[0], steps
        htsweep.prune("s", files=["early.zip"], yes=True, project=trained.root)
        assert htsweep.collect("s", project=trained.root).total == 4
        assert [path.name for path in trained.results().glob("merged/*/*.zip")] == ["model.zip"] * 4, steps
    assert 15 < steps < 199


def test_files_that_an_active_run_needs_are_kept(pool):
    pool.write("w.py", TRAIN)
    pool.sweep("w.py --lr 1")
    pool.cli("submit", "s", "--wait")
    evaluation(pool)
    pool.cli("submit", "e", "-s", "submit.requirements=false")
    assert "nothing to prune" in pool.said("prune", "s", "--files", "*.zip", "--yes")
    for words in (["remove", "s", "--yes"], ["rename", "s", "t"]):
        assert "active runs of e need" in pool.said(*words, status=2)
    assert "has active runs" in pool.said("rename", "e", "f", status=2)


def test_a_renamed_sweep_and_its_evaluations_are_not_done_again(trained):
    evaluation(trained)
    trained.cli("submit", "e")
    before = facts(trained)
    assert "write base under `sources`" in trained.said("rename", "s", "base")
    assert facts(trained, "base") == before and "there is no sweep" in trained.said("submit", "s", status=2)
    trained.cli("submit", "base", "-s", "env.MENDED=1", "--accept-changes")
    assert [run["attempts"] for run in trained.runs("base")] == [1, 1, 1, 2]
    trained.write("experiments/e.yaml", (trained.root / "experiments/e.yaml").read_text().replace("[s]", "[base]"))
    assert "running 1 run of e" in trained.said("submit", "e")
    assert [run["training_run"] for run in trained.runs("e")] == [f"base/{run}" for run in range(4)]


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("experiments/x.yaml", "name: old  # ours\ncommand: t.py\n", []),
        ("commands/x.txt", "1,1,t.py\n", ["-s", "name=old"]),
    ],
)
def test_a_sweep_that_is_not_named_after_its_file_is_renamed(local, file, text, options):
    local.write(file, text)
    local.cli("submit", file, *options)
    local.cli("rename", "old", "new")
    assert (local.root / file).read_text() == text.replace("old", '"new"')
    assert "nothing to submit" in local.said("submit", "new") and not local.results("old").exists()


def test_a_rename_that_was_cut_off_is_finished_by_the_same_command(trained, monkeypatch):
    real = prune.Path.rename

    def mortal(path, target):
        if path.is_dir():
            raise KeyboardInterrupt
        return real(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prune.Path, "rename", mortal)
        htsweep.rename("s", "t", project=trained.root)
    assert "finished renaming s to t" in trained.said("rename", "s", "u", status=2)
    trained.cli("rename", "s", "t")
    assert trained.counts("t") == {"done": 3, "failed": 1} and (trained.root / "commands/t.txt").exists()


def test_rename_takes_no_name_that_is_in_use(trained):
    trained.sweep("t.py", name="other")
    (trained.root / "results/mine").mkdir()
    tree = trained.tree()
    for name in ("other", "mine", "../up", "LATEST"):
        trained.cli("rename", "s", name, status=2)
    assert "has not been submitted" in trained.said("rename", "other", "x", status=2) and trained.tree() == tree


def test_remove_cancels_active_runs_first(lab):
    trainers = PausableRuns(lab, "--slow-save 600", settings="grace: 600")
    trainers.start(held_at=2)
    trainers.reported(2)
    job = lab.job(0) if lab.backend == "condor" else ""
    lab.cli("remove", "s", "--yes")
    until(lambda: trainers.submitter.poll() is not None and not (job and lab.condor("condor_q", job, "-af", "ProcId")))
    assert set(os.listdir(lab.root / "results")) <= {".live"} and (lab.root / "commands/s.txt").exists()
    trainers.release()
    lab.cli("submit", "s", "--wait")
    assert lab.runs()[0]["attempts"] == 1


def test_on_a_terminal_remove_asks(trained):
    import pexpect

    for answer, is_there in (("", True), ("y", False)):
        child = pexpect.spawn(
            shutil.which("python", path=trained.env["PATH"]),
            ["-m", "htsweep", "remove", "s"],
            cwd=trained.root,
            env=trained.env,
        )
        child.expect_exact("[y/N]")
        child.sendline(answer)
        child.expect(pexpect.EOF)
        assert trained.results().exists() == is_there


@pytest.mark.parametrize("name", ["s.tar.gz", "s.zip"])
def test_a_bundle_can_be_used_in_place_of_its_sweep(trained, name):
    trained.settings("metric: {name: return, goal: min}\nlabels: {lr: Learning rate}")
    trained.cli("prune", "s", "--run", 0, "--yes")
    commands = [
        ["table"],
        ["table", "--runs", "--include", "failed"],
        ["table", "-m", "loss"],
        ["table", "--group", "lr"],
        ["compare"],
    ]
    expected = [trained.cli(command, "s", *words) for command, *words in commands]
    away = Lab(trained.outside / "laptop", "local")
    (away.root / "htsweep.yaml").unlink()
    trained.cli("bundle", "s", "-o", away.root / name)
    shutil.rmtree(trained.root)

    assert (away.root / name).stat().st_size < 20_000
    assert [away.cli(command, name, *words) for command, *words in commands] == expected
    away.cli("plot", name, "-o", "curves.png")
    away.cli("report", name, "-o", "report.html")
    assert "diverged" in (away.root / "report.html").read_text()
    shutil.copy(away.root / name, away.root / "copy")
    assert set(htsweep.runs([away.root / name, away.root / "copy"])["sweep"]) == {
        str(away.root / name),
        str(away.root / "copy"),
    }
    shutil.unpack_archive(away.root / name, away.outside / "unpacked")
    with tarfile.open(next((away.outside / "unpacked/staging").glob("code-*"))) as code:
        assert "w.py" in code.getnames()


def test_a_bundle_has_the_curves_of_running_runs(local):
    trainers = PausableRuns(local)
    trainers.start(held_at=3)
    trainers.reported(3)
    local.cli("bundle", "s")
    local.cli("cancel", "s")
    local.cli("table", "s.bundle.tar.gz", "--include", "running", "--format", "json")
    assert json.loads(local.stdout)["rows"][0]["latest"] == 3


def test_an_invalid_or_truncated_bundle_is_named(trained):
    trained.cli("bundle", "s", "-o", "b.tgz")
    (trained.root / "cut.tgz").write_bytes((trained.root / "b.tgz").read_bytes()[:-200])
    with zipfile.ZipFile(trained.root / "out.zip", "w") as archive:
        archive.writestr("../out", "x")
    for file, words in (
        ("cut.tgz", "cannot be opened"),
        ("results/s/results_0.tar.gz", "is not a bundle"),
        ("out.zip", "outside"),
    ):
        assert words in trained.said("table", file, status=2)
    for file in ("w.py", "out.zip", "results/s/results_0.tar.gz"):
        assert "is not a bundle" in trained.said("bundle", "s", "-o", file, status=2)
    trained.cli("bundle", "s", "-o", "b.tgz")
    assert "take a bundle" in trained.said("status", "b.tgz", status=2)


def test_a_staged_result_is_deleted_only_with_its_last_link(pool):
    PausableRuns(pool, settings=staging_settings(pool))
    pool.cli("submit", "s", "--wait")
    shutil.rmtree(pool.results() / "merged")
    refusal = pool.shim("condor_submit", "echo no >&2; exit 1")
    pool.cli("submit", "s", "--rerun", status=1)
    refusal.unlink()
    assert "earlier attempts: 1," in pool.said("prune", "s", "--yes") and pool.scores() == [10]
    pool.cli("remove", "s", "--yes")
    assert not list(pool.outside.glob("staging/*/*results_0.tar.gz"))


def test_an_evicted_starts_files_do_not_pass_for_a_staged_result(pool):
    trainers = PausableRuns(pool, settings=staging_settings(pool))
    trainers.start(held_at=2)
    trainers.reported(2)
    pool.condor("condor_vacate_job", pool.job(0))
    until(lambda: trainers.taken().count((1, 0, 2)) == 2)
    partial = (pool.results() / "results_0.tar.gz").read_bytes()
    trainers.release()
    pool.cli("status", "s", "--wait")
    assert pool.scores() == [10]
    shutil.rmtree(pool.outside / "staging"), shutil.rmtree(pool.results() / "merged")
    (pool.results() / "results_0.tar.gz").unlink()
    (pool.results() / "results_0.tar.gz").write_bytes(partial)
    assert "earlier start" in pool.runs()[0]["detail"]


def test_what_the_first_release_stored_is_pruned_renamed_and_bundled(tmp_path):
    lab = Lab(shutil.copytree(REPOSITORY / "tests/data/format-1", tmp_path / "old"), "local")
    before = facts(lab)
    lab.cli("collect", "s")
    lab.cli("prune", "s", "--yes")
    lab.cli("rename", "s", "t")
    lab.cli("bundle", "t", "-o", "t.zip")
    assert facts(lab, "t") == before and lab.scores("t.zip") == before[0]


@pytest.mark.parametrize("words", [["remove", "--yes"], ["prune", "--yes"], ["rename", "t"]])
def test_a_file_that_only_shares_a_sweeps_name_is_not_taken_for_it(trained, words):
    trained.write("s.png", "")
    tree = trained.tree()
    assert "s.png is not the file" in trained.said(words[0], "s.png", *words[1:], status=2) and trained.tree() == tree
    trained.cli(words[0], "commands/s.txt", *words[1:])
