"""The metric cache never changes an answer, and reads each run once, on several cores if there are many."""

import io
import math
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from htsweep.analysis.run_result import RunResult, preload_metrics
from htsweep.config.analysis_settings import Metric
from htsweep.metrics.cache import MetricCache, RunFiles
from htsweep.model.errors import HtsweepError
from htsweep.store import array_cache
from htsweep.testing import alive, until
from htsweep.testing.scratch_project import restore_ctrl_c
from htsweep.util import parallel

CURVE = "printf 'step,return\\n1,0\\n2,%s\\n' $(($2 + HTSWEEP_SEED)) > results/curve_$HTSWEEP_RUN.csv\n"


def pack(path, text):
    """Write a tarball whose size depends only on the length of the text."""
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        member = tarfile.TarInfo("results/log.csv")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text.encode()))


def settle():
    time.sleep(0.025)  # a file that has only just changed is not trusted to stay as it is


class Sweep:
    """Tarballs and their cache. Each call of `runs` stands for a new command."""

    def __init__(self, root):
        self.root, self.folder, self.opened = root, root / "cache", []

    def write(self, scores, start=0):
        for number, score in enumerate(scores, start):
            pack(self.root / f"{number}.tar.gz", f"step,return\n1,0\n2,{score}\n")
        settle()

    def runs(self):
        shared, numbers = MetricCache(self.folder), range(len(list(self.root.glob("*.tar.gz"))))
        self.opened.clear()
        array_cache._read_block.cache_clear()
        array_cache._read_checked.cache_clear()
        return [RunResult("s", n, n, "done", {}, f"{self.root}/{n}.tar.gz", shared) for n in numbers]

    def scores(self, setting=None):
        preload_metrics(runs := self.runs(), setting)
        return [final(run.read_metrics(setting)) for run in runs]

    def files(self):
        return {path: path.stat().st_size for path in self.folder.iterdir()}


def final(metrics):
    return metrics.curve(0)[1][-1]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    made, read = Sweep(tmp_path), RunFiles.read
    monkeypatch.setattr(RunFiles, "read", lambda run, setting: made.opened.append(run.key) or read(run, setting))
    # On a busy machine, reading would be slow enough to start helpers and to save part-way, each into another file.
    monkeypatch.setattr(parallel, "count_cores", lambda: 1)
    monkeypatch.setattr(array_cache, "SAVE_SECONDS", math.inf)
    made.write(range(5))
    return made


def test_each_run_is_read_once_into_one_file_whichever_metric_is_asked_for(sweep):
    assert sweep.scores() == [0, 1, 2, 3, 4] and len(sweep.opened) == 5
    files = sweep.files()
    assert sweep.scores(Metric(name="return")) == [0, 1, 2, 3, 4] and not sweep.opened
    assert len(files) == 1 and sweep.files() == files


def test_a_rerun_of_the_same_size_and_time_is_read_again(sweep):
    sweep.scores()
    before = (sweep.root / "2.tar.gz").stat()
    sweep.write([7], start=2)
    os.utime(sweep.root / "2.tar.gz", ns=(before.st_atime_ns, before.st_mtime_ns))
    settle()
    assert (sweep.root / "2.tar.gz").stat().st_size == before.st_size
    assert sweep.scores() == [0, 1, 7, 3, 4] and sweep.opened == ["2"]


def test_a_change_within_one_tick_of_a_coarse_file_system_is_seen(sweep, monkeypatch):
    real, second = os.stat, time.time_ns() // 10**9 * 10**9

    def coarse(path, **options):
        status = real(path, **options)
        return os.stat_result(status, {"st_mtime_ns": second, "st_ctime_ns": second, "st_mtime": status.st_mtime})

    monkeypatch.setattr(os, "stat", coarse)
    monkeypatch.setattr(time, "time_ns", iter(range(second, second + 10**6)).__next__)
    sweep.scores()
    sweep.write([7])
    assert sweep.scores() == [7, 1, 2, 3, 4]


def test_commands_see_a_merged_file_that_is_edited_after_prune(local):
    local.write("curve.sh", CURVE)
    local.sweep("bash curve.sh --gain 1")
    local.cli("submit", "s", 2)
    local.cli("prune", "s", "--yes")
    assert local.scores() == [1, 2] and not list(local.results().glob("*.tar.gz"))
    local.cli("db", "sync")
    file = local.results() / "merged/curve_0.csv"
    before = file.stat()
    file.write_text(file.read_text().replace("2,1", "2,9"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert local.scores() == [9, 2] and "1 updated" in local.cli("db", "sync")


def test_status_sees_a_damaged_tarball_of_the_same_size_and_time(local):
    local.write("curve.sh", CURVE)
    local.sweep("bash curve.sh --gain 1")
    local.cli("submit", "s")
    assert local.counts() == {"done": 1}
    shutil.rmtree(local.results() / "merged")
    tarball = local.results() / "results_0.tar.gz"
    before = tarball.stat()
    tarball.write_bytes(b"x" * before.st_size)
    os.utime(tarball, ns=(before.st_atime_ns, before.st_mtime_ns))
    local.cli("status", "s", "--json", status=None)
    assert '"done": 1' not in local.stdout and "damaged" in local.stdout


def test_a_text_table_loads_no_large_library_and_a_renamed_sweep_keeps_its_cache(local):
    local.write("curve.sh", CURVE)
    local.sweep("bash curve.sh --gain 1", "bash curve.sh --gain 5")
    local.cli("submit", "s", 5)
    local.cli("db", "sync")
    local.cli("rename", "s", "t")
    script = """if True:
        import sys
        from htsweep.cli import main
        sys.addaudithook(lambda event, values: event == "open" and print("OPENED", values[0]))
        assert main(["table", "t"]) == 0
        assert not {"pandas", "scipy", "matplotlib"} & set(sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=local.root, env=local.env, text=True)
    assert ".curves" in printed and "/results_" not in printed


def test_no_damage_to_a_cache_file_changes_an_answer(sweep):
    sweep.scores()
    ((path, size),) = sweep.files().items()
    good = path.read_bytes()
    cut = [good[:length] for length in (0, 10, size // 2, size - 1)]
    zeroed = [good[:start] + bytes(40) + good[start + 40 :] for start in range(0, size - 40, 24)]
    flipped = [good[:start] + bytes([good[start] ^ 64]) + good[start + 1 :] for start in range(0, size, 23)]
    for content in (*cut, *zeroed, *flipped):
        shutil.rmtree(sweep.folder)
        sweep.folder.mkdir()
        path.write_bytes(content)
        assert sweep.scores() == [0, 1, 2, 3, 4]
        assert all(list(run.read_metrics().curve(0)[0]) == [1, 2] for run in sweep.runs())
        assert sweep.scores() == [0, 1, 2, 3, 4] and not sweep.opened


def test_a_command_goes_on_when_its_cache_is_deleted_or_merged_by_another(sweep):
    sweep.scores()
    first, second, third = (run.read_metrics() for run in sweep.runs()[:3])
    (path,) = sweep.files()
    path.rename(path.with_name(path.name.replace("-00000001-", "-00000002-")))
    assert final(first) == 0 and not sweep.opened
    shutil.rmtree(sweep.folder)
    array_cache._read_block.cache_clear()
    assert final(second) == 1 and sweep.opened == ["1"]
    pack(sweep.root / "2.tar.gz", "step,loss\n1,5\n")
    with pytest.raises(HtsweepError, match="changed while"):
        final(third)


def test_two_commands_that_read_at_once_leave_one_copy(sweep, monkeypatch):
    first, second = sweep.runs(), sweep.runs()
    assert not first[0].is_cached and not second[0].is_cached
    with monkeypatch.context() as patch:  # each sees the other's file before either tidies
        tidy, due = array_cache.ArrayCache.tidy, []
        patch.setattr(array_cache.ArrayCache, "tidy", lambda store, gone: due.append((store, gone)))
        preload_metrics(first), preload_metrics(second)
    for folder, _ in due:
        folder.refresh()
    for given in due:
        tidy(*given)
    assert sweep.scores() == [0, 1, 2, 3, 4] and not sweep.opened
    assert [final(run.read_metrics()) for run in (*first, *second)] == [0, 1, 2, 3, 4] * 2
    assert len(sweep.files()) == 1


def test_without_a_writable_folder_runs_are_still_read_once_and_nothing_is_left(sweep, monkeypatch):
    sweep.folder.write_text("not a folder, so that not even root can write in it")
    (scratch := sweep.root / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    assert sweep.scores() == [0, 1, 2, 3, 4] and len(sweep.opened) == 5 and not list(scratch.iterdir())
    scratch.rmdir()
    assert sweep.scores() == [0, 1, 2, 3, 4]


def test_an_interrupted_read_keeps_its_progress(sweep, monkeypatch):
    read, saved = RunFiles.read, []

    def interrupt(run, setting):
        if run.key == "3":
            saved.append(sweep.folder.exists() and len(sweep.files()))
            raise KeyboardInterrupt
        return read(run, setting)

    for seconds in (0, 100):
        shutil.rmtree(sweep.folder, ignore_errors=True)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(RunFiles, "read", interrupt), patch.setattr(array_cache, "SAVE_SECONDS", seconds)
            sweep.scores()
        assert sweep.scores() == [0, 1, 2, 3, 4] and sweep.opened == ["3", "4"]
    assert saved == [3, 0]  # what a killed command would have left


@pytest.mark.parametrize("as_link", [False, True])
def test_the_cache_is_no_more_readable_than_a_tarball(sweep, as_link):
    umask = os.umask(0o022)
    try:
        for path in sweep.root.iterdir():
            path.chmod(0o644)
        settle()
        sweep.scores()
        assert {path.stat().st_mode & 0o777 for path in sweep.files()} == {0o644}
        if as_link:
            (sweep.root / "1.tar.gz").rename(sweep.root / "staged")
            (sweep.root / "1.tar.gz").symlink_to("staged")
        (sweep.root / "1.tar.gz").chmod(0o600)
        settle()
        sweep.scores()
        assert {path.stat().st_mode & 0o777 for path in sweep.files()} == {0o600}
    finally:
        os.umask(umask)


def test_new_runs_do_not_rewrite_the_others_and_reruns_do_not_pile_up(sweep):
    sweep.write(range(100))
    sweep.scores()
    ((large, size),) = sweep.files().items()
    for number in range(100, 120):
        sweep.write([number], start=number)
        assert sweep.scores() == list(range(number + 1)) and sweep.opened == [str(number)]
    assert large in sweep.files() and len(sweep.files()) <= array_cache.MAX_SMALL_FILES + 1
    for start in (0, 40, 80, 0, 40, 80):
        sweep.write(range(start + 1, start + 41), start)
        sweep.scores()
    assert sweep.scores() == list(range(1, 121)) and sum(sweep.files().values()) < 2 * size


def test_files_that_are_no_longer_of_use_are_deleted(sweep):
    sweep.folder.mkdir()
    old = ["0.json", "0.stated.json", "older-default-00000001-ab.curves", ".a-default-00000001-ab.curves.cd"]
    kept = [sweep.folder / name for name in ("notes.json", ".a-default-00000002-ab.curves.cd")]
    for path in (*kept, *(sweep.folder / name for name in old)):
        path.write_text("{}")
    os.utime(sweep.folder / old[-1], (0, 0))
    sweep.scores()
    for stars in range(1, 9):
        sweep.scores(Metric(file="*" * stars + ".csv"))
    assert set(kept) < set(sweep.files()) and len(sweep.files()) == len(kept) + 1 + array_cache.MAX_NAMES
    assert sweep.scores() and not sweep.opened


def test_runs_that_are_named_by_their_path_leave_the_cache_with_their_files(sweep):
    preload_metrics(replace(run, cache_key=run.tarball) for run in sweep.runs())
    before = sum(sweep.files().values())
    for number in range(1, 5):
        (sweep.root / f"{number}.tar.gz").unlink()
    sweep.write([9])
    preload_metrics(replace(run, cache_key=run.tarball) for run in sweep.runs())
    assert sum(sweep.files().values()) < before and len(sweep.files()) == 1


def test_one_metric_is_loaded_without_the_others(sweep, monkeypatch):
    monkeypatch.setattr(array_cache, "_BLOCK_BYTES", 1024)
    header = ",".join(["step", *(f"m{column}" for column in range(40))])
    for number in range(5):  # no two columns are equal, since those would be stored once
        rows = (f"{row}," + ",".join(f"{row % 7}.{number}{n}1" for n in range(40)) for row in range(500))
        pack(sweep.root / f"{number}.tar.gz", "\n".join([header, *rows]) + "\n")
    settle()
    sweep.scores()
    tracemalloc.start()
    curves = [run.read_metrics().curve(3) for run in sweep.runs()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(curves[4][1]) == 500 and peak < sum(sweep.files().values()) / 5


def test_names_that_are_not_utf8_are_cached(sweep):
    (sweep.root / "log").write_text("step,return\n1,0\n2,3\n")
    settle()
    for _ in range(2):
        metrics = replace(sweep.runs()[0], files={"caf\udce9.csv": str(sweep.root / "log")}).read_metrics()
    assert final(metrics) == 3 and not sweep.opened


def test_a_file_that_is_not_read_is_named_until_it_is_gone(sweep):
    files = {"scores.pkl": str(sweep.root / "0.tar.gz")}
    assert "scores.pkl" in replace(sweep.runs()[0], files=files).read_metrics().skipped[0]
    assert not replace(sweep.runs()[0], files={}).read_metrics().skipped


def test_damage_in_the_middle_of_a_large_tarball_is_reported(sweep):
    pack(path := sweep.root / "0.tar.gz", "step,return\n" + "".join(f"{step},0.5\n" for step in range(120_000)))
    data = path.read_bytes()
    path.write_bytes(data[:500_000] + b"\xff" * 200_000 + data[700_000:])
    metrics = sweep.runs()[0].read_metrics()
    assert not metrics.sources and "damaged" in metrics.skipped[0]


def test_reading_stops_when_its_time_is_up(sweep, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: len(sweep.opened))
    preload_metrics(runs := sweep.runs(), seconds=1.5)
    assert [run.is_cached for run in runs] == [True, True, False, False, False]


@pytest.mark.parametrize("helper", ["works", "works in a temporary folder", "fails", "cannot start"])
def test_a_helper_takes_a_share_and_its_failure_loses_nothing(sweep, monkeypatch, helper):
    sweep.write(range(20))
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)
    monkeypatch.setattr(parallel, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(parallel, "SECONDS_PER_CORE", 1e-9)
    start = parallel._start_helper
    monkeypatch.setattr(parallel, "_start_helper", lambda *given: [child := start(*given), child.wait()][0])
    if helper == "works in a temporary folder":
        sweep.folder.touch()
    elif helper == "fails":
        monkeypatch.setattr(parallel, "_START", "raise SystemExit(1)")
    elif helper == "cannot start":
        monkeypatch.setattr(sys, "executable", str(sweep.root / "python"))
    assert sweep.scores() == list(range(20))
    assert len(sweep.opened) == (11 if helper.startswith("works") else 20)


SCRIPT_WITHOUT_A_GUARD = """
from pathlib import Path
from htsweep.analysis.run_result import RunResult, preload_metrics
from htsweep.metrics.cache import MetricCache
from htsweep.util import parallel
print("started")
parallel.count_cores, parallel._SAMPLE_SECONDS, parallel.SECONDS_PER_CORE = lambda: 2, 0, 1e-9
cache = MetricCache(Path("cache"))
try:
    preload_metrics([RunResult("s", n, n, "done", {}, f"{n}.tar.gz", cache) for n in range(5)])
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds the helper in /proc")
def test_ctrl_c_leaves_no_helper_and_no_traceback(sweep):
    for number in (1, 2):  # opening a pipe blocks, so both processes are caught at work
        (sweep.root / f"{number}.tar.gz").unlink()
        os.mkfifo(sweep.root / f"{number}.tar.gz")
    (sweep.root / "script.py").write_text(SCRIPT_WITHOUT_A_GUARD)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "preexec_fn": restore_ctrl_c}
    with subprocess.Popen([sys.executable, "script.py"], cwd=sweep.root, start_new_session=True, **options) as script:
        try:
            (helper,) = until(lambda: children(script.pid), 30)
            until(lambda: catches_ctrl_c(helper), 30)
            os.killpg(script.pid, signal.SIGINT)
            assert script.communicate(timeout=30)[0] == b"started\ninterrupted\n" and not alive(helper)
        finally:
            script.kill()


def children(pid):
    listed = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True)
    return listed.stdout.split()


def catches_ctrl_c(pid):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (signal.SIGINT - 1) & 1


@pytest.mark.parametrize(("affinity", "cores"), [(64, parallel.MAX_CORES), (3, 3), (1, 1)])
def test_cores_are_limited_by_affinity(monkeypatch, affinity, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    assert parallel.count_cores() == cores
