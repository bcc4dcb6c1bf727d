"""What every backend must do: return a run's files, and hand them to its follow-ups and its evaluation."""

import tarfile

import pytest
from conftest import until
from test_outputs import left, script


def test_named_outputs_travel_in_the_tarball_and_the_rest_is_named_once(anywhere):
    anywhere.write("runs/from-the-laptop.csv", "step,return\n1,99\n")
    anywhere.write("base.pt", "an input")
    script(
        anywhere,
        "printf 'step,return\\n1,5\\n' > runs/a.csv; mkdir -p deep/er junk __pycache__; echo w > deep/er/last.pt;"
        "echo r > results/own; echo 1234 > junk/a$HTSWEEP_SEED; touch __pycache__/x.pyc",
        outputs=["runs/", "*.pt"],
        then={"copy": "cp {checkpoint} results/copy"},
    )
    said = anywhere.said("submit", "s", 2, "--wait")
    assert said.count("did not save") == 1 and "2 runs did not save junk/ (10 bytes)" in said
    assert 'outputs: [runs/, "*.pt", junk/]' in said
    assert anywhere.files() == {
        "runs/a.csv": "step,return\n1,5\n",
        "deep/er/last.pt": "w\n",
        "own": "r\n",
        "copy": "w\n",
    }
    with tarfile.open(anywhere.results() / "results_0.tar.gz") as archive:
        assert "results/runs/a.csv" in archive.getnames()
    assert anywhere.scores() == [5, 5] and left(anywhere, 1) == {"junk/a1": (5, "unlisted")}


def test_all_that_a_run_writes_is_saved_with_its_logs(anywhere):
    anywhere.write("notes.txt", "old")
    script(
        anywhere,
        "mkdir results/deep ../models; echo 1 > results/deep/log; echo 2 > stray; echo 3 > ../models/m.pt",
        "mkdir runs .cache; echo new > notes.txt; echo 1 | tee runs/a .cache/a",
        "printf 'before\\n1/9\\r9/9\\nafter\\n' >&2; seq 100000",
        max_log="10KB",
    )
    anywhere.cli("submit", "s", "--wait")
    saved = {"deep/log": "1\n", "stray": "2\n", "models/m.pt": "3\n", "notes.txt": "new\n", "runs/a": "1\n"}
    assert anywhere.files() == saved and anywhere.json("status", "s")["notes"] == []
    assert anywhere.log(2, "err") == "before\n9/9\nafter\n" and "before\n9/9\nafter\n" in anywhere.cli("logs", "s", 2)
    out = anywhere.log(2)
    assert out.startswith("1\n2\n") and out.endswith("\n100000\n") and "max_log" in out and 9000 < len(out) <= 10240


def test_follow_ups_are_recorded_and_cannot_fail_a_run(anywhere):
    anywhere.settings("then: {play: 'cat {checkpoint}', fine: 'ls results', broken: 'false', last: 'true'}")
    anywhere.sweep("t.py", "t.py --exit 3")
    assert "follow-up broken: 1 failed" in anywhere.cli("submit", "s", "--wait", status=1)
    good, bad = anywhere.runs()
    assert good["state"] == "done" and [(step["state"], step["reason"]) for step in good["steps"]] == [
        ("skipped", "no checkpoint was found"), ("done", ""), ("failed", "exit code 1"),
        ("skipped", "the step broken failed"),
    ]  # fmt: skip
    assert anywhere.log(0, "fine.log") == "0.json\n"
    assert [(step["state"], step["reason"]) for step in bad["steps"]] == [("skipped", "the command failed")] * 4


@pytest.mark.slow
def test_evaluations_follow_their_training_and_skip_what_failed(anywhere):
    gate, said = anywhere.outside / "gate", anywhere.outside / "said"
    anywhere.sweep(f"t.py --until {gate} --bad-seeds 1 --lr 5")
    anywhere.write(
        "e.py",
        """
        import json, sys
        trained = json.load(open(sys.argv[1]))["env"]["HTSWEEP_SEED"]
        json.dump([trained, *sys.argv[2:5]], open(f"results/{sys.argv[-1]}.json", "w"))
        """,
    )
    anywhere.write(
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
    anywhere.start("submit", "s", 3)
    until(lambda: "running" in anywhere.counts())
    with said.open("w") as stream:
        following = anywhere.start("submit", "e", stdout=stream, stderr=stream)
    # The wait is the scheduler's where it can be, and else the command's own.
    until(lambda: following.poll() is not None or "waiting for the files of 3 runs" in said.read_text())
    (anywhere.root / "e.py").unlink()
    gate.touch()
    assert following.wait(timeout=300) == 0, said.read_text()
    anywhere.cli("status", "e", "--wait", status=None)
    runs = anywhere.runs("e")
    done = [run for run in runs if run["state"] == "done"]
    assert [(run["training_run"], run["params"]["lr"]) for run in done] == [("s/0", 5), ("s/2", 5)]
    assert [anywhere.merged(run["run"], "e") for run in done] == [[seed, "5", "--seed", seed] for seed in "02"]
    assert sum(run["attempts"] for run in runs) == 2 and {run["state"] for run in runs} <= {"done", "cancelled", "new"}
