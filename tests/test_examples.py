"""The examples, and the ways in which each kind of experiment can fail."""

import subprocess

import pytest
from helpers.inspection import json_rows
from helpers.projects import SMALL_RESOURCES, run_python, with_examples

from htsweep.testing import alive, until


@pytest.mark.slow
def test_example_of_a_yaml_sweep_and_its_evaluation(pool):
    with_examples(pool).settings("follow_interval: 2")
    pool.cli("submit", "examples/seeds.yaml")
    assert "2 of them will follow" in pool.cli("submit", "examples/evaluation.yaml")
    until(lambda: len(pool.batches("evaluation")) == 2, 400)  # by the DAG, with nobody watching
    pool.cli("status", "evaluation", "--wait")
    linked = json_rows(pool, "table", "evaluation", "--runs")
    assert [(row["seed"], row["training_run"], row["score"] > 0) for row in linked] == [
        (7, "seeds/0", True),
        (11, "seeds/1", True),
    ]
    pool.cli("db", "sync")
    assert "CartPole-v1" in pool.cli("db", "list", "--training-run", "seeds/1")


def test_cancelling_a_waiting_evaluation_removes_its_dag(pool):
    pool.sweep("t.py", resources="900,1")
    pool.write("experiments/e.yaml", SMALL_RESOURCES + "type: eval\nsources: s\ncommand: t.py")
    pool.cli("submit", "s"), pool.cli("submit", "e")
    assert pool.counts("e") == {"queued": 1} and "nothing to submit" in pool.cli("submit", "e")
    assert pool.condor("condor_q", pool.job(0, "e"), "-af", "ProcId") == "0\n"
    pool.cli("cancel", "e")
    assert pool.counts("e") == {"cancelled": 1}
    until(lambda: not pool.condor("condor_q", pool.job(0, "e"), "-af", "ProcId"))


@pytest.mark.slow
def test_status_submits_waiting_runs_and_spares_a_scheduler_that_refuses(pool):
    gate = pool.outside / "gate"
    pool.sweep(f"t.py --until {gate}")
    pool.write(
        "experiments/e.yaml", SMALL_RESOURCES + "sources: s\ncommand: t.py\ncheckpoint: '*.json'\nfollow_interval: 1h"
    )
    pool.cli("submit", "s"), pool.cli("submit", "e")
    records = pool.results("e") / "records"
    pool.await_first_wake("e")
    gate.touch()
    pool.cli("status", "s", "--wait")
    refusal = pool.shim("condor_submit", "echo 'ERROR: the queue is full' >&2; exit 1")
    waiting = pool.start("status", "e", "--wait")
    until((records / "batch_2/void.json").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(5)
    waiting.kill()
    assert not (records / "batch_3").exists()
    refusal.unlink()
    pool.cli("status", "e", "--wait")
    assert pool.counts("e") == {"done": 1}


@pytest.mark.slow
def test_example_of_a_follow_up(pool):
    with_examples(pool).cli("submit", "examples/follow_up.yaml", "--wait")
    assert [step["state"] for step in pool.runs("follow_up")[0]["steps"]] == ["done"]
    assert (pool.results("follow_up") / "merged/eval/CartPole-v1/run_0/episode.mp4").stat().st_size > 1000


@pytest.mark.slow
def test_example_of_a_service(lab):
    with_examples(lab).cli("submit", "examples/service.yaml", "--wait")
    assert [row["mean"] for row in json_rows(lab, "table", "service")] == [-0.125, -0.25]
    assert "GET /act/" in (lab.results("service") / "logs/run_1.policy.log").read_text()


@pytest.mark.parametrize(
    ("script", "command", "failure"),
    [
        ("echo no weights; exit 4", "true", "setup"),
        (
            "python examples/server.py --port $1 &\nuntil [ -e go ]; do sleep 0.1; done; echo no weights",
            "bash -c 'touch go; sleep 99'",
            "crash",
        ),
        ("exec python examples/server.py --port $1", "false", "crash"),
    ],
    ids=["never ready", "dies later", "the lead fails"],
)
@pytest.mark.slow
def test_services_fail_the_run_with_their_log_and_are_always_stopped(local, script, command, failure):
    with_examples(local).write("serve.sh", f"echo $$ > {local.outside}/pid\n{script}")
    local.settings("services: {policy: 'bash serve.sh {port}'}")
    local.sweep(command)
    assert ("no weights" in local.cli("submit", "s", status=1)) == ("no weights" in script)
    assert local.runs()[0]["failure"] == failure and not alive(int((local.outside / "pid").read_text()))


@pytest.mark.slow
@pytest.mark.alone
def test_example_of_an_all_reduce(lab):
    with_examples(lab).cli("submit", "examples/multi_node.yaml", "--wait", "-s", "env.GLOO_SOCKET_IFNAME=lo")
    folder = lab.results("multi_node")
    assert [(folder / f"logs/run_0{node}.out").read_text().splitlines()[-1] for node in ("", ".node1")] == [
        "node 0 of 2 has 3.0", "node 1 of 2 has 3.0",
    ]  # fmt: skip
    assert (folder / "merged/node_1/total.txt").read_text() == "3.0"


@pytest.mark.alone
@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.slow
def test_one_nodes_failure_ends_the_others(lab, failing):
    pid, survived = lab.outside / "pid", lab.outside / "survived"
    lab.settings("nodes: 2")
    lab.write(
        "node.sh",
        f"""
        echo here $NODE_RANK >&2
        if [ $NODE_RANK = {failing} ]; then
            until [ -s {pid} ]; do sleep 0.1; done
            echo failing
            exit 5
        fi
        trap 'echo told to end; exit' TERM
        sleep 100 &
        echo $! > {pid}
        wait
        touch {survived}
        """,
    )
    lab.sweep("bash node.sh")
    said = lab.said("submit", "s", "--wait", status=1)
    assert not survived.exists() and not alive(int(pid.read_text()))
    assert "here 1" in lab.log(0, "node1.err")
    logs = [lab.log(0, "out"), lab.log(0, "node1.out")]
    assert (logs[failing], logs[1 - failing]) == ("failing\n", "told to end\n")
    assert ("crash: node 1: exit code 5" if failing else "crash: exit code 5") in said


def test_each_run_on_several_nodes_is_a_batch_of_its_own(local):
    local.sweep("t.py")
    assert (
        local.cli("submit", "s", 2, "-s", "nodes=3", "--backend", "condor", "--dry-run").count("machine_count = 3") == 2
    )


@pytest.mark.slow
def test_example_of_a_b(lab):
    with_examples(lab)
    lab.git("init", "-q"), lab.git("add", "."), lab.git("commit", "-qm", "first")
    lab.write("examples/bandit.py", (lab.root / "examples/bandit.py").read_text().replace("= 0.9\n", "= 0.1\n"))
    lab.cli("submit", "examples/ab.yaml", 5, "--wait")
    assert "code" not in json_rows(lab, "table", "ab")[0] and [run["stale"] for run in lab.runs("ab")] == [[]] * 10
    said = lab.cli("compare", "ab")
    assert "B is better" in said and "paired by seed" in said
    assert [row["side"] for row in json_rows(lab, "table", "ab", "--group", "none")] == ["committed", "edited"]
    assert [row["runs"] for row in json_rows(lab, "harvest", "ab")] == [5, 5]
    lab.git("commit", "-qam", "second")
    assert "the side committed ran with" in lab.cli("submit", "ab", 6, status=2)


@pytest.mark.slow
def test_revisions_on_the_command_line_and_retries_keep_their_side(local):
    fixed = local.outside / "mended"
    local.sweep(f"t.py --bad-seeds 0 --mended {fixed}")
    local.git("init", "-q"), local.git("add", "."), local.git("commit", "-qm", "first"), local.git("tag", "v1.0")
    local.write("t.py", (local.root / "t.py").read_text().replace('"version": 1', '"version": 2'))
    local.git("commit", "-qam", "second")
    (local.root / "t.py").unlink()
    assert "no revision 'nope'" in local.cli("submit", "s", "--commit", "v1.0", "--commit", "nope", status=2)
    local.cli("submit", "s", "--commit", "v1.0", "--commit", "HEAD", status=1)
    fixed.touch()
    local.cli("retry", "s")
    assert [local.merged(name)["version"] for name in ("v1-0/0", "HEAD/1")] == [1, 2]


@pytest.mark.slow
def test_example_of_a_function(lab):
    run_python(with_examples(lab), "examples/function.py", lab.backend)
    lab.cli("status", "function", "--wait")
    assert [(row["rate"], row["mean"]) for row in json_rows(lab, "table", "function")] == [(0.25, 2), (0.5, 3)]
    assert len(list(lab.results("function").glob("merged/run[01]_*h-*m-*s/script_name.txt"))) == 2
    assert "done or active" in run_python(lab, "examples/function.py", lab.backend)


@pytest.mark.parametrize("mode", ["here_no_doodad", "local"])
@pytest.mark.slow
def test_a_doodad_launcher_with_mounts(local, mode):
    for name, text in (("lib/helper.py", "FACTOR = 3"), ("data/x.txt", "7")):
        (local.outside / name).parent.mkdir()
        (local.outside / name).write_text(text)
    data = local.outside / "data" if mode == "here_no_doodad" else "/mounted/data"
    local.write(
        "launch.py",
        f"""
        import sys
        import htsweep
        def run(config, variant):
            import helper
            assert set(variant) == {{"a.b", "file", "f"}} and config.use_gpu and config.num_gpu == 2
            result = variant["f"](helper.FACTOR * int(open(variant["file"]).read()))
            open(config.output_directory + "/out", "w").write(str(result))
        sys.path.append("{local.outside}/lib")
        htsweep.sweep_function(
            run, {{"f": [lambda x: x, lambda x: -x]}}, "a/b", {{"a.b": 1, "file": "{data}/x.txt"}},
            True, False, "{mode}", True, 2,
            add_time_to_run_id=None, start_run_id=5, code_dirs_to_mount=["{local.outside}/lib"], azure_region="westus",
            non_code_dirs_to_mount=[dict(local_dir="{local.outside}/data", mount_point="/mounted/data")],
        )
        """,
    )
    said = run_python(local, "launch.py")
    assert "azure_region" in said and ("redirected" in said if mode == "local" else "not used" in said)
    assert {path.parent.name: path.read_text() for path in local.results("a_b").rglob("out")} == {
        "run5": "21",
        "run6": "-21",
    }
