"""Every backend must start a run exactly as it was described, and report correctly how it ended."""

import tarfile
from typing import Any

from htsweep.model.values import Command, Resources
from htsweep.sweeps.command_file import write_commands
from htsweep.testing import Scheduler, ScratchProject, alive
from htsweep.testing.contract.marks import slow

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


def test_arguments_and_environment_reach_the_program_exactly(project: ScratchProject) -> None:
    write_commands(project.root / "commands/s.txt", [Command(("python", "t.py", *AWKWARD), Resources(0.25, 0.1))])
    project.cli("submit", "s", 2, "--wait")
    for run in (0, 1):
        seen = project.merged(run)
        assert seen["argv"] == [*AWKWARD, "--seed", str(run)]
        assert all(seen["env"][name] for name in ("HOME", "USER", "LOGNAME"))
        assert (project.results() / f"logs/run_{run}.out").read_text() == f"out of {run}\n"


def test_jobs_import_from_the_packages_tarball(project: ScratchProject) -> None:
    module = project.outside / "only_here.py"
    module.write_text("ANSWER = 42")
    (project.root / "staging").mkdir()
    with tarfile.open(project.root / "staging/packages.tar.gz", "w:gz") as archive:
        archive.add(module, "packages/only_here.py")
    module.unlink()
    project.sweep("python -c 'import only_here; print(only_here.ANSWER)'")
    project.cli("submit", "s", "--wait")
    assert (project.results() / "logs/run_0.out").read_text() == "42\n"


def test_setup_lines_variables_and_inputs_reach_the_run(project: ScratchProject) -> None:
    project.write(".gitignore", "data/")
    project.write("data/deep/x.txt", "inside\n")
    (project.outside / "far.txt").write_text("outside\n")
    project.settings(f"""
        setup: ["export MUJOCO_GL=egl", "ulimit -n 99", "test $HTSWEEP_SEED = 0"]
        env: {{ODD: "a 'b' $(c)"}}
        inputs: [data, {project.outside}/far.txt]
    """)
    project.sweep("""bash -c 'cat data/deep/x.txt far.txt; echo "$MUJOCO_GL $ODD $(ulimit -n)"'""")
    output = project.said("submit", "s", 2, "--wait", status=1)
    assert project.log(0) == "inside\noutside\negl a 'b' $(c) 99\n"
    assert "setup: the setup line `test $HTSWEEP_SEED = 0`" in output
    assert [run["failure"] for run in project.runs()] == [None, "setup"] and project.log(1) == ""


def outcomes(project: ScratchProject) -> list[tuple[Any, ...]]:
    return [(run["state"], run["failure"], run["exit_code"], run["attempts"]) for run in project.runs()]


def test_a_failed_run_keeps_its_exit_code_logs_and_partial_output(project: ScratchProject) -> None:
    project.sweep("t.py --exit 3", "t.py", "bash -c 'python trian.py'", "bash -c 'kill -KILL $$'", "t.py --exit 213")
    screen = project.said("submit", "s", "--wait", status=1)
    assert outcomes(project) == [
        ("failed", "crash", 3, 1),
        ("done", None, 0, 1),
        ("failed", "crash", 2, 1),
        ("failed", "crash", 137, 1),
        ("failed", "crash", 213, 1),
    ]
    assert "err of 0" in screen and "No such file" in screen and "killed by SIGKILL" in screen
    assert list(project.tarball("results_0.tar.gz")) == ["results/0.json"]
    assert list(project.files()) == ["1.json"]


def test_a_crash_with_any_exit_code_is_retried_in_a_clean_folder(project: ScratchProject) -> None:
    """No exit code of the program is mistaken for a signal or for the worker's own. Earlier attempts are kept."""
    tally, tried = project.outside / "tally", project.outside / "tried"
    begin = f"echo $HTSWEEP_RUN >> {tally}"
    flaky = f"[ -e {tried} ] || {{ touch {tried} results/first; echo unlucky; exit 3; }}; touch results/second"
    codes = (214, 213, 132, 135, 75)  # the worker's own, a shell's for SIGILL and SIGBUS, and EX_TEMPFAIL
    project.shell_sweep(begin, f"{begin}; {flaky}", *(f"{begin}; exit {code}" for code in codes), retries=1)
    project.cli("submit", "s", "--wait", status=1)
    assert outcomes(project) == [
        ("done", None, 0, 1),
        ("done", None, 0, 2),
        *(("failed", "crash", code, 2) for code in codes),
    ]
    assert project.tallied() == [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]
    assert list(project.files()) == ["second"] and project.log(1) == ""
    (earlier,) = project.results().glob("attempts/run_1/*")
    assert list(project.tarball(earlier / "results_1.tar.gz")) == ["results/first"]
    assert (earlier / "run_1.out").read_text() == "unlucky\n"


def test_exit_85_restarts_only_that_run_with_its_files(project: ScratchProject) -> None:
    """Exit code 85 means that the program has saved a checkpoint. Other runs of the same job are not repeated."""
    count = "n=$(cat state/n || echo 0); mkdir -p state; echo $((n + 1)) > state/n; echo from $n | tee -a results/$1"
    project.write("count.sh", f"echo $HTSWEEP_RUN >> {project.outside}/tally; {count}; [ $n = 2 ] || exit 85")
    project.sweep("bash count.sh {run} {seed}")
    project.cli("submit", "s", 3, "--runs-per-job", 2, "--wait")
    assert outcomes(project) == [("done", None, 0, 1)] * 3
    assert project.tallied() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    segments = "from 0\nfrom 1\nfrom 2\n"
    assert project.files() == {**dict.fromkeys("012", segments), "state/n": "3\n"}
    assert [project.log(run) for run in range(3)] == [segments] * 3


@slow
def test_checkpoint_every_restarts_a_program_with_what_it_saves_on_sigterm(project: ScratchProject) -> None:
    endless = "trap 'echo saved > state; exit' TERM; sleep 100 & wait"
    project.shell_sweep(f"[ -e state ] || {{ {endless}; }}; mv state results", checkpoint_every=2)
    project.cli("submit", "s", "--wait")
    assert outcomes(project) == [("done", None, 0, 1)] and project.files() == {"state": "saved\n"}


@slow
def test_a_timeout_kills_all_processes_of_a_run_and_returns_partial_results(project: ScratchProject) -> None:
    pids, survived = project.outside / "pids", project.outside / "survived"
    stubborn = f"""
        trap '' TERM
        sleep 100 & echo $$ $! >> {pids}
        (env -i setsid sleep 100 & echo $! >> {pids})  # an orphan without its run's environment variables
        echo half | tee results/partial
        wait
        touch {survived}
    """
    # A scheduler ends a job's processes itself, so only the next run of the job can tell that htsweep did.
    neighbour = f"for pid in $(cat {pids}); do [ ! -e /proc/$pid ]; done; touch results/whole"
    project.shell_sweep(stubborn, neighbour, timeout=4, grace=1, retries=1, runs_per_job=2)
    project.cli("submit", "s", "--wait", status=1)
    assert outcomes(project) == [("failed", "timeout", None, 1), ("done", None, 0, 1)]
    assert [alive(pid) for pid in pids.read_text().split()] == [False] * 3 and not survived.exists()
    assert project.tarball("results_0.tar.gz") == {"results/partial": "half\n"} and project.log(0) == "half\n"
    assert list(project.files()) == ["whole"]


@slow
def test_each_packed_run_keeps_its_own_results_logs_outcome_and_retry(
    project: ScratchProject, scheduler: Scheduler
) -> None:
    fixed, tally = project.outside / "fixed", project.outside / "tally"
    project.settings("retries: 1")
    project.sweep(f"t.py --bad-seeds 1 --mended {fixed} --tally {tally}")
    project.cli("submit", "s", 5, "--runs-per-job", 3, "--wait", status=1)
    assert scheduler.count_jobs() == 2
    assert [(run["failure"], run["attempts"]) for run in project.runs()] == [(None, 1), ("crash", 2), *[(None, 1)] * 3]
    assert [list(project.tarball(f"results_{run}.tar.gz")) for run in range(5)] == [
        [f"results/{run}.json"] for run in range(5)
    ]
    assert "KeyError" in project.log(1, "err") and project.log(2, "err") == "err of 2\n"
    fixed.touch()
    project.cli("retry", "s", "--wait")
    assert project.counts() == {"done": 5} and project.tallied() == [0, 1, 1, 1, 2, 3, 4]
