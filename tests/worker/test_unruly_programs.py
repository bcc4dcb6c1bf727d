"""Programs that redraw, daemonize, lock their folders, hog memory, or exit as they please."""

import random

import pytest
from conftest import TIGHT_SLOT

import htsweep
from htsweep.testing import alive, until
from htsweep.worker import logs

# Logs as most loggers do: anew at each start. One file has steps, one counts rows, and one holds the whole history.
FORGETFUL = """
import json, os, sys
first = int(open("state").read()) if os.path.exists("state") else 0
steps = (first, first + 1)
open("results/log.csv", "w").write("step,return\\n" + "".join(f"{s},{10 * s}\\n" for s in steps))
open("results/rows.csv", "w").write("loss\\n" + "".join(f"{10 * s}\\n" for s in steps))
json.dump({"history": [10 * s for s in range(first + 2)]}, open("results/all.json", "w"))
open("results/appended.jsonl", "a").writelines(json.dumps({"acc": 10 * s}) + "\\n" for s in steps)
os.mkdir(f"results/12-00-{first}")
open(f"results/12-00-{first}/log.csv", "w").write("step,timed\\n" + "".join(f"{s},{10 * s}\\n" for s in steps))
open("results/sparse.csv", "w").write(f"sparse\\n0\\n{90 - first}\\n")
open("results/weights.npy", "wb").write(os.urandom(2 * 1024**2) * (first < 4))
open("state", "w").write(str(first + 2))
sys.exit(85 if first < 4 else 0)
"""


@pytest.mark.slow
def test_a_log_that_is_opened_again_after_a_checkpoint_gives_a_whole_curve(lab):
    lab.write("f.py", FORGETFUL)
    lab.sweep("f.py")
    lab.cli("submit", "s", "--wait")
    curves = htsweep.curves("s", project=lab.root).groupby("metric")
    assert {name: list(zip(rows["step"], rows["value"])) for name, rows in curves} == {
        name: [(step, 10 * step) for step in range(6)] for name in ("return", "loss", "history", "acc", "timed")
    } | {"sparse": list(enumerate([0, 90, 0, 88, 0, 86]))}
    assert lab.files()["before-checkpoint-1/log.csv"] == "step,return\n0,0\n1,10\n"
    assert {name for name in lab.files() if "appended" in name or "weights" in name} == {
        "appended.jsonl",
        "weights.npy",
    }


@pytest.mark.slow
def test_a_segment_that_is_not_kept_or_joined_is_named(local):
    first = "truncate -s 101M huge.txt; printf 'step,a\\n0,9\\n1,9\\n' > log.csv; exit 85"
    local.shell_sweep(f"[ -e log.csv ] || {{ {first}; }}; : > huge.txt; printf 'step,a\\n0,1\\n' > log.csv")
    assert "the copy of huge.txt from before a checkpoint" in local.said("submit", "s")
    assert local.scores() == [1] and "the steps start again" in local.said("table", "s")


@pytest.mark.slow
def test_a_large_log_that_only_grows_has_no_gap(local):
    local.shell_sweep(
        "[ -e huge.txt ] || { truncate -s 101M huge.txt; exit 85; }; echo >> huge.txt", outputs="huge.txt"
    )
    assert "gap" not in local.said("submit", "s")


@pytest.mark.slow
def test_folds_between_checkpoints_are_not_one_curve(local):
    fold = """n=$(ls | grep -c fold || :); mkdir fold_$n; echo "{\\"acc\\": $n}" > fold_$n/metrics.json"""
    local.shell_sweep(f"{fold}; [ $n = 2 ] || exit 85")
    local.cli("submit", "s")
    curves = htsweep.curves("s", project=local.root)
    assert sorted(curves["value"]) == [0, 1, 2] and curves["metric"].nunique() == 3
    assert "nothing shows that they form one curve" in local.said("table", "s")


@pytest.mark.slow
def test_numbered_logs_are_one_curve_though_a_segment_got_no_further(local):
    log = "mkdir version_$n; (echo step,loss; for s in ${steps[n]}; do echo $s,$n; done) > version_$n/metrics.csv"
    local.shell_sweep(f"steps=('1 2 3 4' '3 4' '5 6'); n=$(ls | grep -c version || :); {log}; [ $n = 2 ] || exit 85")
    local.cli("submit", "s")
    curves = htsweep.curves("s", project=local.root)
    assert list(zip(curves["step"], curves["value"])) == [(1, 0), (2, 0), (3, 1), (4, 1), (5, 2), (6, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("clearing", ["rm -rf logs", "rm -rf logs/12-00-0$((n - 2))", ":"])
def test_logs_that_are_named_after_the_time_are_one_curve_even_if_the_old_are_removed(local, clearing):
    log = "mkdir -p logs/12-00-0$n; printf 'loss\\n%s\\n' $n > logs/12-00-0$n/log.csv"
    scratch = "rm -f scratch.csv; [ $n = 2 ] || { echo 9 > scratch.csv; exit 85; }"
    local.shell_sweep(f"n=$(cat n || echo 0); echo $((n + 1)) > n; {clearing}; {log}; {scratch}")
    local.cli("submit", "s")
    curves = htsweep.curves("s", project=local.root)
    assert list(curves["value"]) == [0, 1, 2] and curves["metric"].nunique() == 1
    assert not [name for name in local.files() if "scratch" in name]


def test_deleted_and_replaced_files_stay_so_after_an_eviction(pool):
    gate, legs = pool.outside / "gate", pool.outside / "legs"
    for name in ("gone", "folder/gone", "becomes-folder"):
        pool.write(name, "")
    pool.shell_sweep(
        "[ -e saved ] || { rm -r gone folder becomes-folder; mkdir becomes-folder; touch saved; exit 85; }\n"
        f"echo >> {legs}; until [ -e {gate} ]; do sleep 0.1; done; ls -p > listing",
    )
    pool.cli("submit", "s")
    until(legs.exists)
    pool.condor("condor_vacate_job", pool.job(0))
    until(lambda: legs.read_text() == "\n\n")
    gate.touch()
    pool.cli("status", "s", "--wait")
    assert pool.files() == {"saved": "", "listing": "0.sh\nbecomes-folder/\nlisting\nresults/\nsaved\nt.py\n"}


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"a\r\nb\r\n", b"a\nb\n"),
        (b"longer\rab\n", b"abnger\n"),
        (b"longer\r\x1b[Kab\n", b"ab\n"),
        (b"1/9\b\b\b9/9\n", b"9/9\n"),
        (b"\router 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2\n\n", b"outer 2\ninner 2\n"),
        (b"a\nb\x1b[2K\r\x1b[1A\x1b[2Kc\nd\n", b"c\nd\n"),
        (b"\x1b[31mred\x1b[0m \xff\n\x1b[32m1\x1b[0m\r\x1b[32m22\x1b[0m", b"\x1b[31mred\x1b[0m \xff\n22"),
        ("█▏ 1\r██ 2".encode(), "██ 2".encode()),
        (b"line\n" * 1000 + b"x" * 100_000 + b"\n1\r2", b"line\n" * 1000 + b"x" * 100_000 + b"\n2"),
    ],
    ids=range(9),
)
def test_what_a_terminal_would_show(tmp_path, written, shown):
    (tmp_path / "log").write_bytes(written)
    logs.clean_log(str(tmp_path / "log"), [], 10**6)
    assert (tmp_path / "log").read_bytes() == shown


def test_a_secret_is_blanked_across_blocks(tmp_path):
    padding = b"." * (logs.BLOCK_BYTES - 4)
    (tmp_path / "log").write_bytes(padding + b"hunter2hunter2!")
    logs.clean_log(str(tmp_path / "log"), ["hunter2hunter2"], 10**7)
    assert (tmp_path / "log").read_bytes() == padding + b"[secret]!"


@pytest.mark.slow
def test_children_that_leave_the_session_end_with_their_run(lab):
    pids = lab.outside / "pids"
    writer = f"echo $$ >> {pids}; while :; do echo > $0/results/stray$1; sleep 0.05; done"
    lab.shell_sweep(
        f"setsid sh -c '{writer}' $PWD 1 & env -i setsid sh -c '{writer}' $PWD 2 &\n"
        "until [ -e results/stray1 -a -e results/stray2 ]; do sleep 0.05; done",
        "sleep 0.5; ls results > seen; mv seen results",
    )
    lab.cli("submit", "s", "--runs-per-job", 2, "--wait")
    assert lab.files()["seen"] == "" and not any(map(alive, pids.read_text().split()))


@pytest.mark.slow
def test_every_process_has_the_whole_grace(lab):
    lab.write("slow.sh", "trap 'sleep 1; echo saved > results/$1; exit' TERM; sleep 300 & wait")
    lab.shell_sweep("setsid bash slow.sh apart & bash slow.sh below; echo done", timeout=4, grace=60)
    lab.cli("submit", "s", "--wait", status=1)
    assert lab.runs()[0]["failure"] == "timeout"
    assert lab.condor("tar", "-xzOf", lab.results() / "results_0.tar.gz") == "saved\nsaved\n"


def test_locked_folders_do_not_touch_the_neighbours(pool):
    clean = '[ ! -e locked ]; [ -z "$(ls results)" ]; touch new results/$HTSWEEP_RUN'
    harms = [
        "mkdir -p locked/in; touch locked/in/a; chmod 555 locked/in; chmod 000 locked",
        "chmod -R a-w .",
        "rm -r $PWD",
    ]
    pool.shell_sweep(*(line for harm in harms for line in (harm, clean)))
    pool.cli("submit", "s", "--runs-per-job", 6, "--wait")
    assert set(pool.files()) == {"1", "3", "5", "new"}


@pytest.mark.cgroup
@pytest.mark.parametrize("logged", [True, False], ids=["with chirp", "without"])
def test_a_hog_in_a_packed_job_is_named(pool, logged):
    submit = f"submit:\n  My.WantRemoteUpdates: {logged}\n  {TIGHT_SLOT}"
    pool.settings(f"recovery: {{max_memory: 128MB}}\nruns_per_job: 3\n{submit}")
    pool.write("hog.py", "import time; held = b'x' * 300 * 1024**2; time.sleep(400)")
    pool.sweep("t.py --a 1", "hog.py", "t.py --a 2", resources="128MB,0.1")
    said = pool.said("submit", "s", "--wait", status=1)
    assert [run["state"] for run in pool.runs()] == ["done", "failed", "new" if logged else "failed"]
    assert ("1 failed: out_of_memory" if logged else "did not say which run") in said
    pool.cli("submit", "s", "--wait", status=1)
    assert [run["failure"] for run in pool.runs()] == [None, "out_of_memory", None]


@pytest.mark.slow
def test_a_damaged_journal_line_is_skipped_with_a_note(local):
    local.sweep("t.py")
    local.cli("submit", "s", 3)
    journal = local.results() / "records/batch_1/journal.txt"
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([lines[0], b"\0" * 40, *lines[2:-1], random.Random(0).randbytes(20), b"\0" * 9]))
    next(local.results().glob("records/cache/????????????????.json")).unlink()
    assert local.counts() == {"done": 3} and "damaged line" in local.said("status", "s")


@pytest.mark.slow
def test_a_progress_bar_leaves_its_last_state_and_a_long_log_its_ends(local):
    bar = "python -c \"import sys; [sys.stderr.write(f'\\r{n:6} [=====>   ] it/s') for n in range(300000)]\""
    local.shell_sweep(f"echo before >&2; {bar}; printf '\\nafter\\n' >&2; seq 100000", max_log="10KB")
    local.cli("submit", "s")
    assert (local.results() / "logs/run_0.err").read_text() == "before\n299999 [=====>   ] it/s\nafter\n"
    out = (local.results() / "logs/run_0.out").read_text()
    assert out.startswith("1\n2\n") and out.endswith("\n100000\n") and "max_log" in out and 9000 < len(out) <= 10240
