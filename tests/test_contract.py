"""What every backend must do: start a run as it was described, and say truly how it ended.

No test in the test_contract files names a backend. What differs between them is in standins/schedulers.py.
"""

import tarfile

import pytest
from standins.waiting import alive
from test_outputs import script

from htsweep import Command, Resources, write_commands

AWKWARD = [
    "a b",
    "it's",
    '"q"',
    "*",
    "$(Process)",
    "$HOME",
    '{"g": [1, 2]}',
    "",
    "Zoë 日本",
    "a\nb",
    "\\",
    "{{x}}",
    ";",
]


def test_arguments_and_environment_reach_the_program_exactly(anywhere):
    write_commands(anywhere.root / "commands/s.txt", [Command(("python", "t.py", *AWKWARD), Resources(0.25, 0.1))])
    anywhere.cli("submit", "s", 2, "--wait")
    for run in (0, 1):
        seen = anywhere.merged(run)
        assert seen["argv"] == [*AWKWARD, "--seed", str(run)]
        assert all(seen["env"][name] for name in ("HOME", "USER", "LOGNAME"))
        assert (anywhere.results() / f"logs/run_{run}.out").read_text() == f"out of {run}\n"


def test_jobs_import_from_the_packages_tarball(anywhere):
    module = anywhere.outside / "only_here.py"
    module.write_text("ANSWER = 42")
    (anywhere.root / "staging").mkdir()
    with tarfile.open(anywhere.root / "staging/packages.tar.gz", "w:gz") as archive:
        archive.add(module, "packages/only_here.py")
    module.unlink()
    anywhere.sweep("python -c 'import only_here; print(only_here.ANSWER)'")
    anywhere.cli("submit", "s", "--wait")
    assert (anywhere.results() / "logs/run_0.out").read_text() == "42\n"


def test_setup_lines_variables_and_inputs_reach_the_run(anywhere):
    anywhere.write(".gitignore", "data/")
    anywhere.write("data/deep/x.txt", "inside\n")
    (anywhere.outside / "far.txt").write_text("outside\n")
    anywhere.settings(f"""
        setup: ["export MUJOCO_GL=egl", "ulimit -n 99", "test $HTSWEEP_SEED = 0"]
        env: {{ODD: "a 'b' $(c)"}}
        inputs: [data, {anywhere.outside}/far.txt]
    """)
    anywhere.sweep("""bash -c 'cat data/deep/x.txt far.txt; echo "$MUJOCO_GL $ODD $(ulimit -n)"'""")
    said = anywhere.said("submit", "s", 2, "--wait", status=1)
    assert anywhere.log(0) == "inside\noutside\negl a 'b' $(c) 99\n"
    assert "setup: the setup line `test $HTSWEEP_SEED = 0`" in said
    assert [run["failure"] for run in anywhere.runs()] == [None, "setup"] and anywhere.log(1) == ""


def endings(lab):
    return [(run["state"], run["failure"], run["exit_code"], run["attempts"]) for run in lab.runs()]


def test_a_failure_keeps_its_status_logs_and_partial_output(anywhere):
    anywhere.sweep("t.py --exit 3", "t.py", "bash -c 'python trian.py'", "bash -c 'kill -KILL $$'", "t.py --exit 213")
    screen = anywhere.said("submit", "s", "--wait", status=1)
    assert endings(anywhere) == [
        ("failed", "crash", 3, 1),
        ("done", None, 0, 1),
        ("failed", "crash", 2, 1),
        ("failed", "crash", 137, 1),
        ("failed", "crash", 213, 1),
    ]
    assert "err of 0" in screen and "No such file" in screen and "killed by SIGKILL" in screen
    assert list(anywhere.tarball("results_0.tar.gz")) == ["results/0.json"]
    assert list(anywhere.files()) == ["1.json"]


def test_retries_repeat_a_crash_of_any_exit_code_afresh_and_keep_each_attempt(anywhere):
    tally, tried = anywhere.outside / "tally", anywhere.outside / "tried"
    begin = f"echo $HTSWEEP_RUN >> {tally}"
    flaky = f"[ -e {tried} ] || {{ touch {tried} results/first; echo unlucky; exit 3; }}; touch results/second"
    codes = (214, 213, 132, 135, 75)  # the worker's own, a shell's for SIGILL and SIGBUS, and EX_TEMPFAIL
    script(anywhere, begin, f"{begin}; {flaky}", *(f"{begin}; exit {code}" for code in codes), retries=1)
    anywhere.cli("submit", "s", "--wait", status=1)
    assert endings(anywhere) == [
        ("done", None, 0, 1),
        ("done", None, 0, 2),
        *(("failed", "crash", code, 2) for code in codes),
    ]
    assert anywhere.tallied() == [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]
    assert list(anywhere.files()) == ["second"] and anywhere.log(1) == ""
    (earlier,) = anywhere.results().glob("attempts/run_1/*")
    assert list(anywhere.tarball(earlier / "results_1.tar.gz")) == ["results/first"]
    assert (earlier / "run_1.out").read_text() == "unlucky\n"


def test_exit_85_restarts_a_run_with_its_files_and_repeats_no_neighbour(anywhere):
    count = "n=$(cat state/n || echo 0); mkdir -p state; echo $((n + 1)) > state/n; echo from $n | tee -a results/$1"
    anywhere.write("count.sh", f"echo $HTSWEEP_RUN >> {anywhere.outside}/tally; {count}; [ $n = 2 ] || exit 85")
    anywhere.sweep("bash count.sh {run} {seed}")
    anywhere.cli("submit", "s", 3, "--runs-per-job", 2, "--wait")
    assert endings(anywhere) == [("done", None, 0, 1)] * 3
    assert anywhere.tallied() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    stretches = "from 0\nfrom 1\nfrom 2\n"
    assert anywhere.files() == {**dict.fromkeys("012", stretches), "state/n": "3\n"}
    assert [anywhere.log(run) for run in range(3)] == [stretches] * 3


@pytest.mark.slow
def test_checkpoint_every_restarts_a_program_with_what_it_saves_when_told_to_end(anywhere):
    endless = "trap 'echo saved > state; exit' TERM; sleep 100 & wait"
    script(anywhere, f"[ -e state ] || {{ {endless}; }}; mv state results", checkpoint_every=2)
    anywhere.cli("submit", "s", "--wait")
    assert endings(anywhere) == [("done", None, 0, 1)] and anywhere.files() == {"state": "saved\n"}


@pytest.mark.slow
def test_a_timeout_ends_the_whole_tree_of_one_run_and_returns_partial_results(anywhere):
    pids, survived = anywhere.outside / "pids", anywhere.outside / "survived"
    stubborn = f"""
        trap '' TERM
        sleep 100 & echo $$ $! >> {pids}
        (env -i setsid sleep 100 & echo $! >> {pids})  # an orphan that bears no mark of its run
        echo half | tee results/partial
        wait
        touch {survived}
    """
    # A scheduler ends a job's processes itself, so only the next run of the job can tell that htsweep did.
    neighbour = f"for pid in $(cat {pids}); do [ ! -e /proc/$pid ]; done; touch results/whole"
    script(anywhere, stubborn, neighbour, timeout=4, grace=1, retries=1, runs_per_job=2)
    anywhere.cli("submit", "s", "--wait", status=1)
    assert endings(anywhere) == [("failed", "timeout", None, 1), ("done", None, 0, 1)]
    assert [alive(pid) for pid in pids.read_text().split()] == [False] * 3 and not survived.exists()
    assert anywhere.tarball("results_0.tar.gz") == {"results/partial": "half\n"} and anywhere.log(0) == "half\n"
    assert list(anywhere.files()) == ["whole"]


@pytest.mark.slow
def test_each_packed_run_keeps_its_own_results_logs_outcome_and_retry(anywhere):
    mended, tally = anywhere.outside / "mended", anywhere.outside / "tally"
    anywhere.settings("retries: 1")
    anywhere.sweep(f"t.py --bad-seeds 1 --mended {mended} --tally {tally}")
    anywhere.cli("submit", "s", 5, "--runs-per-job", 3, "--wait", status=1)
    assert anywhere.scheduler.jobs() == 2
    assert [(run["failure"], run["attempts"]) for run in anywhere.runs()] == [(None, 1), ("crash", 2), *[(None, 1)] * 3]
    assert [list(anywhere.tarball(f"results_{run}.tar.gz")) for run in range(5)] == [
        [f"results/{run}.json"] for run in range(5)
    ]
    assert "KeyError" in anywhere.log(1, "err") and anywhere.log(2, "err") == "err of 2\n"
    mended.touch()
    anywhere.cli("retry", "s", "--wait")
    assert anywhere.counts() == {"done": 5} and anywhere.tallied() == [0, 1, 1, 1, 2, 3, 4]
