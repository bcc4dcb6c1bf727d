"""Folders of results that htsweep did not write, read by a pattern of paths."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder, npy
from helpers.synthetic_sweeps import rows
from helpers.user_folders import curve, listing, outside, said, write  # noqa: F401

import htsweep
from htsweep import HtsweepError
from htsweep.cli import main

pytestmark = pytest.mark.usefixtures("outside")
OLD = "old/{algo}/{env}/seed{seed}"
CRASH = 'Traceback (most recent call last):\n  File "t.py", line 1\n    1 / 0\nZeroDivisionError: division by zero\n'


def write_old(top="old"):
    for algo, score in (("ppo", 10), ("sac", 20)):
        for seed in range(5):
            write(f"{top}/{algo}/Ant-v4/seed{seed}/log.csv", curve(score + seed))


def hint_of(*names):
    with pytest.raises(HtsweepError) as caught:
        htsweep.table(*names)
    return caught.value.hint


def suggested(*names):
    return shlex.split(hint_of(*names).partition("as in ")[2])[0]


def test_every_command_reads_a_pattern_and_changes_nothing(capsys):
    write_old("results")
    before, pattern = listing("results"), OLD.replace("old", "results")
    assert rows(htsweep.table(pattern), "algo", "seeds", "mean") == [["ppo", 5, 12], ["sac", 5, 22]]
    assert htsweep.compare(pattern)["B-A"].tolist() == [10]
    assert len(htsweep.best(pattern)) == 1 and main(["best", pattern, "-o", "best.txt"]) == 2
    assert rows(htsweep.runs(pattern, where=["seed=3"]), "path", "env", "final")[1] == [
        "results/sac/Ant-v4/seed3",
        "Ant-v4",
        23,
    ]
    assert len(htsweep.curves(pattern)) == 20
    assert main(["plot", pattern]) == main(["table", pattern, "-o", "t.csv"]) == 0
    assert sorted(os.listdir()) == ["results", "results-curves.png", "t.csv"] and listing("results") == before


def test_a_report_is_written_beside_the_folder_that_the_user_is_in(monkeypatch):
    write("old/seed0/log.csv", curve(1))
    before = listing("old")
    monkeypatch.chdir("old")
    assert main(["report", "seed{seed}"]) == 0
    assert Path("../old-report.html").is_file() and listing(".") == before


def test_the_cache_is_private_follows_edits_and_is_optional(monkeypatch):
    write_old()
    ResultsFolder(Path("tarballs").absolute(), {"log.csv": curve(7)})
    tarballs, before = {"commands": write("c.txt", "1,1,t.py"), "seeds": 1}, listing("tarballs")
    assert htsweep.table("tarballs", **tarballs)["mean"].tolist() == [7] and listing("tarballs") == before
    htsweep.table(OLD)
    caches = list(Path(os.environ["XDG_CACHE_HOME"]).glob("htsweep/folders/*"))
    assert [stat.S_IMODE(cache.stat().st_mode) for cache in caches] == [0o700, 0o700]
    assert all(any(cache.rglob("*.curves")) for cache in caches)
    write("old/a2c/Ant-v4/seed0/log.csv", curve(1))
    write("old/sac/Ant-v4/seed0/log.csv", curve(70))
    assert htsweep.table(OLD)["mean"].tolist() == [1, 12, 32]
    os.rename("old", "moved")
    htsweep.table(OLD.replace("old", "moved"))
    assert sum(cache.exists() for cache in caches) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("c.txt").absolute()))
    assert htsweep.table(OLD.replace("old", "moved"))["mean"].tolist() == [1, 12, 32]


def test_values_are_typed_and_files_are_runs():
    for lr, score in (("1e-3", 1), ("0.01", 2)):
        for seed in ("01", "2"):
            write(f"logs/td3_bc-{lr}-True_{seed}_train.csv", "step,entropy\n1,0\n2,0\n")
            write(f"logs/td3_bc-{lr}-True_{seed}_eval.csv", curve(score))
    found = htsweep.runs("logs/{algo}-{lr}-{norm}_{seed}_*.csv", where=["lr=0.001"])
    assert rows(found, "algo", "lr", "norm", "seed", "final") == [["td3_bc", 0.001, True, seed, 1] for seed in (1, 2)]


def test_bare_arrays_are_one_metric_whatever_their_files_are_called():
    import numpy as np

    for algo, score in (("ppo", 1), ("sac", 2)):
        np.save(f"{algo}_0_returns.npy", [0, score])
    assert rows(htsweep.table("{algo}_{seed}_returns.npy"), "algo", "mean") == [["ppo", 1], ["sac", 2]]


def test_without_a_seed_runs_are_repeats():
    for fold in (0, 1):
        for name, score in (("a", 1), ("b", 2), ("c", 6)):
            write(f"old/fold{fold}/{name}/log.csv", curve(score + fold))
    os.symlink("c", "old/fold0/latest")
    assert rows(htsweep.table("old/fold0/*"), "seeds", "mean") == [[3, 3]]
    assert rows(htsweep.table("old/fold{fold}/*"), "runs", "mean") == [[6, 3.5]]
    assert htsweep.runs("old/fold0/*")["seed"].isna().all()
    for name, score in (("a", 1), ("b", 2)):
        write(f"new/fold0/{name}/log.csv", curve(score))
    assert htsweep.table("old/fold{fold}/*", "new/fold{fold}/*")["mean_low"].notna().all()


def test_a_repeated_seed_counts_once(caplog):
    for version, score in ((9, 1), (10, 5)):
        write(f"old/seed0/version_{version}/log.csv", curve(score))
    os.utime("old/seed0/version_10/log.csv", (1, 1))
    os.makedirs("old/seed0/version_11")
    assert rows(htsweep.table("old/seed{seed}/*"), "seeds", "mean") == [[1, 5]]
    assert "old/seed0/version_9" in said(caplog)


def test_an_ambiguous_split_is_refused_with_a_pattern_that_works():
    for name in ("td3_bc_hopper", "ppo_hopper", "ppo_half_cheetah", "sac_half_cheetah"):
        write(f"old/{name}/log.csv", curve(1))
    assert hint_of("old/{algo}_*")
    table = htsweep.table(suggested("old/{algo}_{env}"))
    assert ["td3_bc", "hopper"] in rows(table, "algo", "env") and len(table) == 4


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("Ant-v4-ppo", "{env}-{algo}"),
        ("Ant-v4/ppo_2024-01-31_12-00-59", "{env}/{algo}_*"),
        ("Ant-v4/ppo_Ant-v4_a_b", "{env}/{algo}_{env}_*"),
    ],
)
def test_a_split_with_one_sensible_reading_is_not_refused(path, pattern):
    write(f"old/{path}/log.csv", curve(1))
    assert rows(htsweep.runs(f"old/{pattern}"), "algo", "env") == [["ppo", "Ant-v4"]]


def test_what_is_left_out_is_named(caplog):
    write_old()
    write("old/ppo/Ant-v4/seed4_old/log.csv", curve(99))
    write("old/td3/Ant-v4/log.csv", curve(99))
    write("old/sac/Ant-v4/seed5/model.pt", "")
    assert rows(htsweep.table(OLD), "seeds", "mean") == [[5, 12], [5, 22]]
    assert all(path in said(caplog) for path in ("seed4_old", "old/td3/Ant-v4", "old/sac/Ant-v4/seed5"))


@pytest.mark.parametrize(
    ("log", "state"),
    [
        (CRASH, "failed"),
        (f"step 1\n{CRASH}".replace("ZeroDivisionError: division by zero", "KeyboardInterrupt"), "cancelled"),
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2024-01-01T10:00:00 DUE TO TIME LIMIT ***\n", "failed"),
        (f"{CRASH}trying again\n", "done"),
        (f"Exception ignored in: <function Env.__del__>\n{CRASH}", "done"),
    ],
)
def test_a_log_that_ends_in_an_error(log, state):
    for seed in (0, 1):
        write(f"old/{seed}/log.csv", curve(1))
    write("old/0/slurm-9.out", CRASH)  # the next job continued it
    write("old/0/slurm-10.out", "finished\n")
    write("old/1/slurm-11.out", log)
    assert htsweep.runs("old/{seed}")["state"].tolist() == ["done", state]


@pytest.mark.parametrize(
    ("paths", "pattern"),
    [
        (["ppo/Ant-v4/seed0/log", "sac/Ant-v4/seed1/log", "sac/Hop-v4/seed1/log"], "old/{param1}/{env}/seed{seed}"),
        (["lr=0.1/seed_0/tb/log", "lr=0.2/seed_1/tb/log"], "old/lr={lr}/seed_{seed}"),
        (["ppo_0", "td3_bc_1"], "old/{param1}_{seed}.csv"),
        (["lr0.1_s0_20240101-120000/log", "lr1e-3_s1_20240102-120000/log"], "old/lr{lr}_s{seed}_*"),
        (["ppo/run0", "sac/run1"], "old/{param1}/run{seed}.csv"),
        (["ppo_Ant-v4_0", "td3_bc_Hop-v4_1"], "old/{param1:ppo|td3_bc}_{env}_{seed}.csv"),
        (["log"], "old/*.csv"),
    ],
)
def test_a_plain_folder_gets_a_pattern_that_fits(paths, pattern):
    for path in paths:
        write(f"old/{path}.csv", curve(1))
    assert suggested("old") == suggested("old/x{y}") == pattern
    assert htsweep.runs(pattern)["final"].tolist() == [1] * len(paths)


def test_a_pattern_that_stops_above_the_seeds_is_refused():
    write_old()
    assert suggested("old/{algo}").endswith("/seed{seed}")


@pytest.mark.parametrize("pattern", ["old/{algo", "old/{}", "old/{a b}", "old/**/seed{seed}", "new/{algo}", "old/{a:}"])
def test_a_bad_pattern_is_an_error(pattern):
    write_old()
    assert hint_of(pattern)


def test_a_path_with_an_equals_sign_is_not_a_filter():
    for name, score in (("a", 1), ("b", 3)):
        for seed in range(2):
            write(f"{name}/seed={seed}/log.csv", curve(score + seed))
    table = htsweep.compare("a/seed={seed}", "b/seed={seed}")
    assert table["B-A"].tolist() == [2] and "A: a, B: b" in table.attrs["caption"]


def test_beside_a_sweep_which_goes_before_a_folder_of_its_name(local):
    local.write("w.py", "open('log.csv', 'w').write('step,return\\n1,0\\n2,30\\n')")
    local.sweep("python w.py --env-id Ant-v4")
    local.cli("submit", "s", 1, "--wait")
    write_old(local.root / "old")
    write(local.root / "s/0/log.csv", curve(99))
    table = htsweep.table("s", str(local.root / OLD), project=local.root)
    assert rows(table, "sweep", "mean") == [["s", 30], ["old", 12], ["old", 22]]
    assert "30" in local.cli("table", "s") and "s/0/*.csv" in local.cli("table", "./s", status=2)


def test_a_project_with_a_host_reads_folders_here():
    write("htsweep.yaml", "host: nowhere.invalid\n")
    write_old()
    assert htsweep.table(OLD)["mean"].tolist() == [12, 22] and suggested("old").endswith("seed{seed}")
    assert main(["best", OLD]) == 0


def test_a_pattern_may_end_in_a_tarball():
    ResultsFolder(Path("old").absolute(), {"log.csv": curve(1)}, {"log.csv": curve(3)})
    assert rows(htsweep.table("old/results_{seed}.tar.gz"), "seeds", "mean") == [[2, 2]]


def test_a_name_that_is_not_utf8():
    write(os.fsdecode(b"old/caf\xe9/log.csv"), curve(1))
    assert main(["table", "old/{place}", "--runs", "-o", "t.csv"]) == 0 and "caf\\xe9" in Path("t.csv").read_text()


def test_what_a_run_printed_is_read_with_the_metric_setting():
    write("htsweep.yaml", "metric: {name: score, pattern: 'It scored (?P<value>\\S+)'}\n")
    write("old/0/slurm-7.out", "It scored 4\n")
    write("old/1/train.log", "It scored 6\n")
    assert rows(htsweep.table("old/{seed}"), "seeds", "mean") == [[2, 5]]


@pytest.mark.parametrize(
    ("spellings", "counts"),
    [(("1e-3", "0.001"), [2]), (("1", "1.0"), [2]), (("3.1", "3.10"), [1, 1]), (("01", "001"), [1, 1])],
)
def test_spellings_of_one_number_are_one_value(spellings, counts):
    for seed, text in enumerate(spellings):
        write(f"e/lr{text}_s{seed}/log.csv", curve(seed))
    assert htsweep.table("e/lr{lr}_s{seed}")["seeds"].tolist() == counts
    assert htsweep.table("e/lr{lr}_s{seed}", where=f"lr={spellings[1]}")["seeds"].tolist() == counts[:1]


@pytest.mark.parametrize("name", ["algo", "param1"])
def test_a_folder_of_several_methods_is_compared_method_by_method(name):
    write_old()
    for seed in range(5):
        write(f"new/Ant-v4/seed{seed}/log.csv", curve(19 + seed))
    table = htsweep.compare("new/{env}/seed{seed}", OLD.replace("algo", name))
    assert rows(table, "A", "B", "B-A")[:2] == [["new", "old ppo", -9], ["new", "old sac", 1]]


def test_arrays_with_other_names_and_settings_can_be_compared(local):
    (local.root / "a.npy").write_bytes(npy(np.arange(30.0)))
    local.write("experiments/s.yaml", "command: cp a.npy results/returns.npy\nseed_args: []\nmetric: {step: row * 1}")
    local.cli("submit", "s")
    for seed in range(2):
        write(local.root / f"flat/{seed}.npy", npy(np.arange(30.0) + 2))
    both = ["s", "flat/{seed}.npy"]
    names = local.said("compare", *both, status=2).partition(" pass -m ")[2]
    table = htsweep.compare("s", local.root / both[1], metric=names, project=local.root)
    assert table["B-A"].tolist() == [2]
    assert "s has a `metric` setting that flat does not" in local.said("table", *both, "--metrics", status=2)


def test_the_cut_last_row_of_a_run_that_is_not_done_is_left_out():
    write("old/seed0/log.csv", curve(1))
    write("old/seed1/log.csv", curve(500) + "200,5")
    write("old/seed1/job.err", CRASH)
    assert htsweep.table("old/seed{seed}", include="failed")["latest"].tolist() == [500]


def test_a_table_of_a_cached_sweep_loads_no_reader(local):
    local.shell_sweep("printf 'step,return\\n1,5\\n' > results/log.csv")
    local.cli("submit", "s")
    code = "import sys; from htsweep.cli import main; main(['table', 's']); print(*sys.modules)"
    for _ in range(2):
        loaded = subprocess.check_output([sys.executable, "-c", code], cwd=local.root, text=True).split()
    assert "htsweep.ops.table" in loaded and "htsweep.worker.metrics.readers" not in loaded
