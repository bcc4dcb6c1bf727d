"""Commands that are killed, that run at the same time, or that run in a copy of the project."""

import builtins
import errno
import io
import os
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from conftest import Lab

import htsweep
from htsweep.config.project import Project
from htsweep.datasets import build
from htsweep.engine.state.tracker import Tracker
from htsweep.store.sweep_folder import Store
from htsweep.testing import until
from htsweep.worker.outputs.checkpoints import is_truncated

pytestmark = pytest.mark.slow
LOG = "printf 'step,return\\n1,%s\\n' $HTSWEEP_SEED > results/log$HTSWEEP_SEED.csv"


@pytest.fixture
def done(local):
    local.shell_sweep(LOG)
    local.cli("submit", "s", 2)
    return local


def killed(monkeypatch, owner, name, command, when=lambda *_: True):
    """Run a command that dies in place of its first such call."""
    real = getattr(owner, name)

    def mortal(*given, **options):
        if when(*given):
            raise KeyboardInterrupt
        return real(*given, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, mortal)
        command()


def copy_of(lab):
    root = shutil.copytree(lab.root, lab.outside / "copy/project", symlinks=True)
    copy = Lab(root, lab.backend)
    shutil.copy(lab.root / "htsweep.yaml", root)
    return copy


def test_remove_needs_yes_without_a_terminal(done):
    assert "--yes" in done.cli("remove", "s", status=2) and done.counts() == {"done": 2}


@pytest.mark.parametrize("typed", ["s", "LATEST"])
def test_a_killed_remove_is_finished_and_takes_no_other_sweep(local, monkeypatch, typed):
    local.sweep("t.py", name="older"), local.sweep("t.py")
    local.cli("submit", "older"), local.cli("submit", "s")
    killed(monkeypatch, shutil, "rmtree", lambda: htsweep.remove(typed, project=local.root))
    assert "there is no sweep" in local.cli("remove", "typo", "--yes", status=2)
    local.cli("remove", typed, "--yes")
    assert os.listdir(local.root / "results") == ["older"]


def test_latest_goes_by_the_records_and_not_by_file_times(local):
    for name in ("z", "a"):
        local.sweep("t.py", name=name)
        local.cli("submit", name)
    (local.results("z") / "records/batch_1/manifest.json").touch()
    assert local.json("status", "LATEST")["sweep"] == "a"


def test_a_copy_leaves_the_originals_jobs_alone(queue):
    gate = queue.outside / "gate"
    queue.sweep(f"t.py --until {gate}")
    queue.cli("submit", "s", 2)
    until(lambda: queue.counts() == {"running": 2})
    copy = copy_of(queue)
    assert "is a copy of" in copy.said("cancel", "s", status=2)
    copy.cli("remove", "s", "--yes")
    gate.touch()
    queue.cli("status", "s", "--wait")
    assert queue.counts() == {"done": 2} and not copy.results().exists()


def test_a_copy_leaves_the_originals_staged_results_alone(pool):
    (pool.outside / "staging").mkdir()
    pool.shell_sweep(f"{LOG}; echo w > w.pt", staging=str(pool.outside / "staging"), stage_results_above="0.0001MB")
    pool.cli("submit", "s", 2, "--wait")
    staged = {path: path.read_bytes() for path in pool.outside.glob("staging/*/*results_*")}
    copy = copy_of(pool)
    (copy.results() / "merged/log0.csv").unlink()
    copy.cli("prune", "s", "--files", "*.pt", "--yes")
    copy.cli("remove", "s", "--yes")
    shutil.copytree(pool.results(), pool.results("backup"), symlinks=True)
    pool.cli("remove", "backup", "--yes")
    assert len(staged) == 2 and {path: path.read_bytes() for path in staged} == staged
    pool.cli("rename", "s", "t"), pool.cli("remove", "t", "--yes")
    assert not any(path.exists() for path in staged)


def test_a_copy_whose_results_are_a_link_to_the_originals_changes_nothing(local):
    (local.outside / "disk").mkdir()
    (local.root / "results").symlink_to(local.outside / "disk")
    local.sweep("t.py")
    local.cli("submit", "s")
    copy = copy_of(local)
    for words in (["remove", "s", "--yes"], ["prune", "s", "--yes"], ["rename", "s", "t"]):
        assert "another project" in copy.said(*words, status=2)
    assert (local.results() / "results_0.tar.gz").exists()


def test_prune_keeps_the_content_of_a_link(local):
    local.shell_sweep("cd results; echo 1 > ckpt_1; echo 2 > ckpt_2; ln -s ckpt_2 last.pt")
    local.cli("submit", "s")
    shutil.rmtree(local.results() / "merged")
    (local.results() / "records/merged.json").unlink()
    local.cli("prune", "s", "--files", "ckpt_*", "--yes")
    local.cli("collect", "s")
    assert local.files()["last.pt"] == "2\n" and "ckpt_1" not in local.files()


def test_prune_of_shared_files_checks_each_run_only_a_few_times(local, monkeypatch):
    from htsweep.store.merge_ledger import MergeLedger

    local.shell_sweep("echo w | tee results/w{1..5}.pt", runs_per_job=40)
    local.cli("submit", "s", 40)
    calls, real = [], MergeLedger.pruned
    monkeypatch.setattr(MergeLedger, "pruned", lambda *given: calls.append(1) or real(*given))
    htsweep.prune("s", files=["*.pt"], yes=True, project=local.root)
    assert local.files() == {} and len(calls) < 40 * 10


def test_env_clean_keeps_the_code_behind_done_runs(done):
    done.cli("env", "clean", "--finished", "--days", 0, "--yes")
    assert [path.name[:5] for path in (done.root / "staging").glob("*.*")] == ["code-"]


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO, errno.EACCES])
def test_a_read_error_is_reported_and_not_remembered(done, monkeypatch, code):
    shutil.rmtree(done.results() / "records/cache"), shutil.rmtree(done.results() / "merged")
    real = builtins.open

    def failing(path, *given, **options):
        if str(path).endswith("results_0.tar.gz"):
            raise OSError(code, os.strerror(code))
        return real(path, *given, **options)

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", failing)
        status = htsweep.status("s", project=done.root)
        assert status.counts == {"done": 2} and os.strerror(code) in status.notes[0]
        assert htsweep.submit("s", project=done.root).count == 0
    assert done.json("status", "s")["notes"] == [] and "nothing to submit" in done.cli("submit", "s")


def test_a_killed_rename_is_finished_before_a_submit(done, monkeypatch):
    killed(monkeypatch, Path, "rename", lambda: htsweep.rename("s", "t", project=done.root), lambda a, _: a.is_dir())
    assert "nothing to submit" in done.cli("submit", "t", 2) and os.listdir(done.root / "results") == ["t"]
    done.cli("rename", "s", "t")


@pytest.mark.parametrize("other", [["rename", "s", "t"], ["remove", "s", "--yes"]])
def test_a_submit_that_is_overtaken_queues_nothing(done, monkeypatch, other):
    real = Store.claim
    monkeypatch.setattr(Store, "claim", lambda *given: done.cli(*other) and real(*given))
    with pytest.raises(htsweep.HtsweepError, match="removed or renamed"):
        htsweep.submit("s", 3, project=done.root)
    assert not done.results().exists()


def test_the_old_name_of_a_renamed_sweep_repeats_no_run(done):
    text = (done.root / "commands/s.txt").read_text()
    done.cli("rename", "s", "t")
    done.write("commands/s.txt", text)  # as from the laptop, or from git
    assert "was renamed to t" in done.said("submit", "s", 2, status=2) and not done.results().exists()
    done.cli("submit", "s", 2, "--rerun")


@pytest.mark.parametrize("other", [["rename", "s", "t"], ["remove", "s", "--yes"]])
@pytest.mark.parametrize(("owner", "name"), [(Tracker, "derive_states"), (build, "apply_metric_options")])
def test_a_reader_that_is_overtaken_says_so_and_recreates_nothing(done, monkeypatch, capsys, other, owner, name):
    from htsweep import cli

    shutil.rmtree(done.results() / "records/cache")
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: done.cli(*other) and real(*given))
    monkeypatch.chdir(done.root)
    monkeypatch.setattr("htsweep.cli.terminal.set_up", lambda: None)
    assert cli.main(["table", "s"]) == 2 and "another command" in capsys.readouterr().err
    assert not done.results().exists()


def test_a_run_stays_done_when_prune_deletes_its_tarball_under_a_reader(done, monkeypatch):
    done.cli("collect", "s")
    shutil.rmtree(done.results() / "records/cache")
    real, pruned = open, []

    def overtaken(path, *given, **options):
        if str(path).endswith("results_0.tar.gz") and not pruned:
            pruned.append(done.cli("prune", "s", "--yes"))
        return real(path, *given, **options)

    monkeypatch.setattr(builtins, "open", overtaken)
    assert list(htsweep.runs("s", project=done.root).state) == ["done"] * 2 and pruned


def test_a_retry_that_is_killed_before_it_starts_still_resumes(local, monkeypatch):
    local.shell_sweep("[ -e saved ] || { echo 7 > saved; exit 1; }")
    local.cli("submit", "s", status=1)
    for _ in range(2):
        killed(monkeypatch, Store, "move_to_attempts", lambda: htsweep.retry("s", resume=True, project=local.root))
    local.cli("retry", "s", "--resume")
    assert local.files() == {"saved": "7\n"}


@pytest.mark.parametrize("arguments", [["{checkpoint}"], []])
def test_a_resumed_run_takes_the_newest_whole_checkpoint(local, arguments):
    first = "echo 1 > c1.pt; touch -d '1 hour ago' c1.pt; touch c2.pt; exit 1"
    local.shell_sweep(
        f"[ -e c1.pt ] || {{ {first}; }}; cp ${{1:-$(ls -t c*.pt | head -n 1)}} used", resume_args=arguments
    )
    local.cli("submit", "s", status=1)
    local.cli("retry", "s", "--resume")
    assert local.files()["used"] == "1\n"


def test_a_truncated_checkpoint_is_detected(tmp_path):
    archive, header = io.BytesIO(), b'{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    with zipfile.ZipFile(archive, "w") as one:
        one.writestr("data.pkl", "weights")
    tensors = len(header).to_bytes(8, "little") + header + bytes(8)
    for name, data in (("w.pt", archive.getvalue()), ("w.safetensors", tensors)):
        (tmp_path / name).write_bytes(data[:-4])
        assert is_truncated(str(tmp_path / name)) and is_truncated(str(tmp_path))
        (tmp_path / name).write_bytes(data)
        assert not is_truncated(str(tmp_path))


def test_a_killed_cancel_is_finished(pool):
    pool.sweep("t.py")
    pool.cli("submit", "s", 2, "-s", "submit.requirements=false")
    Store.for_sweep(Project(pool.root), "s").batches()[0].mark_cancelled(
        {0}
    )  # all that it does before it tells the queue
    assert "cancelled 1 run" in pool.cli("cancel", "s", "--run", 0)
    until(lambda: pool.condor("condor_q", pool.job(0).partition(".")[0], "-af", "ProcId") == "1\n", 30)


@pytest.mark.parametrize("original", ["stays", "is gone"])
def test_a_half_copied_project_is_right_once_the_copy_is_complete(pool, original):
    pool.shell_sweep(LOG)
    pool.cli("submit", "s", 2, "--wait")
    source = shutil.copytree(pool.root, pool.outside / "source", symlinks=True)
    if original == "is gone":
        shutil.rmtree(pool.root)
    target, late = pool.outside / "target", ("receipt.json", "events.log", "outcomes", "cache", "results_*", ".live")
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(*late))
    copy = Lab(target, "condor")
    assert copy.counts().get("done") is None
    shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cache", ".live"))
    assert copy.counts() == {"done": 2} and "nothing to submit" in copy.cli("submit", "s")


SAVER = """
import os, signal, sys, time
starts, step = sys.argv[1], int(open("state.txt").read()) if os.path.exists("state.txt") else 0
print(step, sorted(name[:5] for name in os.listdir() if name.startswith(("notes", "state"))), file=open(starts, "a"))
def stop(*_):
    print("stopping", file=open(sys.argv[2], "a")), print("7,1", file=open("new.csv", "w"))
    if "saves" in sys.argv:
        open("state.txt", "w").write("7")
    sys.exit(0)
signal.signal(signal.SIGTERM, stop)
print("begun", file=open(sys.argv[2], "a"))
time.sleep(0.1), open(starts + ".ready", "w")
while len(open(starts).readlines()) < 2:
    time.sleep(0.1)
"""


@pytest.mark.parametrize(("kind", "restart"), [("saves", "7 ['notes', 'state']"), ("logs", "0 []")])
def test_an_evicted_run_restarts_with_its_files_only_if_it_saved_on_sigterm(queue, kind, restart):
    starts = queue.outside / "starts"
    queue.write("w.py", SAVER)
    notes = "notes.txt" if queue.backend == "condor" else "notes.log"  # on Slurm only its name shows that it is a log
    queue.sweep(f"w.py {starts} {notes} {kind}")
    queue.cli("submit", "s")
    until((queue.outside / "starts.ready").exists)
    time.sleep(0.2)
    if queue.backend == "condor":
        queue.condor("condor_vacate_job", queue.job(0))
    else:
        queue.condor("scontrol", "requeue", Store.for_sweep(Project(queue.root), "s").batches()[0].read_receipt().job)
    queue.cli("status", "s", "--wait")
    assert starts.read_text().splitlines() == ["0 []", restart]
    assert not [path for path in queue.results().rglob("*.checkpoint") if path.stat().st_size]
