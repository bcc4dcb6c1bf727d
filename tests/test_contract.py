"""What every backend must do."""

import tarfile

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
        assert seen["argv"] == [*AWKWARD, "--seed", str(run), "--run-id", str(run)]
        assert all(seen["env"][name] for name in ("HOME", "USER", "LOGNAME"))
        assert (anywhere.results() / f"logs/run_{run}.out").read_text() == f"out of {run}\n"


def test_a_failure_keeps_its_status_logs_and_partial_output(anywhere):
    anywhere.sweep("t.py --exit 3", "t.py", "bash -c 'python trian.py'")
    screen = anywhere.cli("submit", "s", "--wait", status=1)
    assert [(run["state"], run["failure"], run["exit_code"], run["attempts"]) for run in anywhere.runs()] == [
        ("failed", "crash", 3, 1),
        ("done", None, 0, 1),
        ("failed", "crash", 2, 1),
    ]
    assert "err of 0" in screen and "No such file" in screen
    with tarfile.open(anywhere.results() / "results_0.tar.gz") as partial:
        assert partial.getnames() == ["results", "results/0.json"]
    assert [path.name for path in (anywhere.results() / "merged").iterdir()] == ["1.json"]


def test_more_seeds_and_a_new_line_send_only_what_is_new(anywhere):
    anywhere.sweep("t.py --a 1")
    anywhere.cli("submit", "s", 2, "--wait")
    first = (anywhere.results() / "results_0.tar.gz").read_bytes()
    assert "nothing to submit" in anywhere.cli("submit", "s", 2)
    anywhere.sweep("t.py --a 0", "t.py --a 1", resources="0.5,0.1")
    anywhere.cli("submit", "s", 3, "--wait")
    assert [len(batch["runs"]) for batch in anywhere.batches()] == [2, 4]
    assert [(run["run"], run["params"]["a"], run["seed"]) for run in anywhere.runs()] == [
        (0, 1, 0), (1, 1, 1), (2, 0, 0), (3, 0, 1), (4, 0, 2), (5, 1, 2),
    ]  # fmt: skip
    assert (anywhere.results() / "results_0.tar.gz").read_bytes() == first


def test_a_dry_run_changes_nothing(anywhere):
    anywhere.sweep("t.py")
    before = sorted(anywhere.root.rglob("*"))
    assert "would send 3 runs" in anywhere.cli("submit", "s", 3, "--dry-run")
    assert sorted(anywhere.root.rglob("*")) == before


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
