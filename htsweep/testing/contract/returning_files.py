"""Every backend must return a run's files, and pass them to the run's follow-up steps and evaluations."""

import tarfile

from htsweep.testing import ScratchProject, until
from htsweep.testing.contract.marks import slow


def test_listed_outputs_are_saved_and_the_others_are_reported_once(project: ScratchProject) -> None:
    project.write("runs/from-the-laptop.csv", "step,return\n1,99\n")
    project.write("base.pt", "an input")
    project.shell_sweep(
        "printf 'step,return\\n1,5\\n' > runs/a.csv; mkdir -p deep/er junk __pycache__; echo w > deep/er/last.pt;"
        "echo r > results/own; echo 1234 > junk/a$HTSWEEP_SEED; touch __pycache__/x.pyc",
        outputs=["runs/", "*.pt"],
        then={"copy": "cp {checkpoint} results/copy"},
    )
    output = project.said("submit", "s", 2, "--wait")
    assert output.count("did not save") == 1 and "2 runs did not save junk/ (10 bytes)" in output
    assert 'outputs: [runs/, "*.pt", junk/]' in output
    assert project.files() == {
        "runs/a.csv": "step,return\n1,5\n",
        "deep/er/last.pt": "w\n",
        "own": "r\n",
        "copy": "w\n",
    }
    with tarfile.open(project.results() / "results_0.tar.gz") as archive:
        assert "results/runs/a.csv" in archive.getnames()
    assert project.scores() == [5, 5] and project.unsaved_outputs(1) == {"junk/a1": (5, "unlisted")}


def test_by_default_all_outputs_and_logs_are_saved(project: ScratchProject) -> None:
    project.write("notes.txt", "old")
    project.shell_sweep(
        "mkdir results/deep ../models; echo 1 > results/deep/log; echo 2 > stray; echo 3 > ../models/m.pt",
        "mkdir runs .cache; echo new > notes.txt; echo 1 | tee runs/a .cache/a",
        "printf 'before\\n1/9\\r9/9\\nafter\\n' >&2; seq 100000",
        max_log="10KB",
    )
    project.cli("submit", "s", "--wait")
    saved = {"deep/log": "1\n", "stray": "2\n", "models/m.pt": "3\n", "notes.txt": "new\n", "runs/a": "1\n"}
    assert project.files() == saved and project.json("status", "s")["notes"] == []
    assert project.log(2, "err") == "before\n9/9\nafter\n" and "before\n9/9\nafter\n" in project.cli("logs", "s", 2)
    out = project.log(2)
    assert out.startswith("1\n2\n") and out.endswith("\n100000\n") and "max_log" in out and 9000 < len(out) <= 10240


def test_follow_ups_are_recorded_and_cannot_fail_a_run(project: ScratchProject) -> None:
    project.settings("then: {play: 'cat {checkpoint}', fine: 'ls results', broken: 'false', last: 'true'}")
    project.sweep("t.py", "t.py --exit 3")
    assert "follow-up broken: 1 failed" in project.cli("submit", "s", "--wait", status=1)
    good, bad = project.runs()
    assert good["state"] == "done" and [(step["state"], step["reason"]) for step in good["steps"]] == [
        ("skipped", "no checkpoint was found"), ("done", ""), ("failed", "exit code 1"),
        ("skipped", "the step broken failed"),
    ]  # fmt: skip
    assert project.log(0, "fine.log") == "0.json\n"
    assert [(step["state"], step["reason"]) for step in bad["steps"]] == [("skipped", "the command failed")] * 4


@slow
def test_evaluations_wait_for_their_training_and_skip_failed_runs(project: ScratchProject) -> None:
    """The evaluations use the code of the moment when they were submitted."""
    gate, output = project.outside / "gate", project.outside / "output"
    project.sweep(f"t.py --until {gate} --bad-seeds 1 --lr 5")
    project.write(
        "e.py",
        """
        import json, sys
        trained = json.load(open(sys.argv[1]))["env"]["HTSWEEP_SEED"]
        json.dump([trained, *sys.argv[2:5]], open(f"results/{sys.argv[-1]}.json", "w"))
        """,
    )
    project.write(
        "experiments/e.yaml",
        """
        type: eval
        sources: s
        checkpoint: '*.json'
        command: e.py {checkpoint} {param.lr}
        seed_args: --seed {seed} --run-id {run}
        memory: 0.25
        disk: 0.1
        follow_interval: 1
        """,
    )
    project.start("submit", "s", 3)
    until(lambda: "running" in project.counts())
    with output.open("w") as stream:
        following = project.start("submit", "e", stdout=stream, stderr=stream)
    # A controller job waits if the backend has one. Otherwise the command itself waits.
    until(lambda: following.poll() is not None or "waiting for the files of 3 runs" in output.read_text())
    (project.root / "e.py").unlink()
    gate.touch()
    assert following.wait(timeout=300) == 0, output.read_text()
    project.cli("status", "e", "--wait", status=None)
    runs = project.runs("e")
    done = [run for run in runs if run["state"] == "done"]
    assert [(run["training_run"], run["params"]["lr"]) for run in done] == [("s/0", 5), ("s/2", 5)]
    assert [project.merged(run["run"], "e") for run in done] == [[seed, "5", "--seed", seed] for seed in "02"]
    assert sum(run["attempts"] for run in runs) == 2 and {run["state"] for run in runs} <= {"done", "cancelled", "new"}
