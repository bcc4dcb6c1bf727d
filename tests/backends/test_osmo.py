"""The OSMO backend, against a stand-in for its command-line tool."""

import json

import pytest
from helpers.inspection import json_rows
from helpers.projects import SMALL_RESOURCES, with_examples
from standins import schedulers

from htsweep.backends.osmo.backend import task_to_job_state
from htsweep.testing import until


def workflows(lab):
    records = {path.parent.name: json.loads(path.read_text()) for path in lab.cloud.glob("workflows/*/record.json")}
    return dict(
        sorted(((k, v) for k, v in records.items() if v["status"] == "PENDING"), key=lambda pair: pair[1]["time"])
    )


def switch(lab, name):
    (lab.cloud / "faults" / name).touch()
    return lab.cloud / "faults" / name


@pytest.mark.parametrize(
    ("status", "code", "state", "failure"),
    [
        ("WAITING", None, "queued", None),
        ("RESCHEDULED", 3004, "queued", None),
        ("SOMETHING_NEW", None, "queued", None),
        ("RUNNING", None, "running", None),
        ("COMPLETED", 0, "done", None),
        ("FAILED", 3, "done", None),
        ("FAILED", 2012, "failed", "infrastructure"),
        ("FAILED", None, "failed", "infrastructure"),
        ("FAILED_CANCELED", None, "cancelled", None),
        ("FAILED_EXEC_TIMEOUT", None, "failed", "timeout"),
        ("FAILED_PREEMPTED", 3006, "failed", "infrastructure"),
        ("FAILED_IN_A_NEW_WAY", 1, "failed", "infrastructure"),
    ],
)
def test_statuses(status, code, state, failure):
    assert task_to_job_state({"status": status, "exit_code": code})[:2] == (state, failure)


def test_batches_are_split_cheapest_first_within_max_parallel(osmo):
    osmo.settings("#\n  pool: lab\n  priority: low\n  max_tasks: 2")
    gate = osmo.outside / "gate"
    lines = [f"t.py --until {gate} --a {a}" for a in range(5)]
    osmo.sweep(*lines, name="9 Odd_name!")
    seconds = {json.dumps([["python", *line.split()]]): {"seconds": 9 - a} for a, line in enumerate(lines)}
    osmo.write("harvest.json", json.dumps({"format": 1, "configurations": seconds}))
    assert "1 workflow not submitted yet" in osmo.cli("submit", "9 Odd_name!", "-p", 4)
    assert (osmo.cloud / "calls").read_text().split("workflow submit")[0].count("workflow validate") == 3
    assert len(workflows(osmo)) == 2 and osmo.counts("9 Odd_name!").keys() <= {"queued", "running"}
    gate.touch()
    osmo.cli("status", "9 Odd_name!", "--wait")
    submitted = workflows(osmo).values()
    assert [[group["name"] for group in one["spec"]["groups"]] for one in submitted] == [
        ["group4", "group3"],
        ["group2", "group1"],
        ["group0"],
    ]
    assert all(one["flags"][-4:] == ["--pool", "lab", "--priority", "LOW"] for one in submitted)


def test_one_status_submits_the_next_workflow_when_one_has_ended(osmo):
    osmo.sweep("t.py")
    schedulers.Osmo(osmo).leave_work_waiting("s", 2)
    osmo.cli("status", "s")
    assert len(workflows(osmo)) == 2


@pytest.mark.parametrize("fault", ["submit-fails-late", "submit-lost"])
def test_a_submit_that_ends_badly_never_creates_a_workflow_twice(osmo, fault):
    osmo.sweep(f"t.py --tally {osmo.outside}/tally")
    switch(osmo, fault), switch(osmo, "validate-leaves-record")
    osmo.cli("submit", "s", 2, status=None)
    osmo.cli("submit", "s", 2, "--wait")
    assert len(workflows(osmo)) == 1 and sorted((osmo.outside / "tally").read_text().split()) == ["0", "1"]


def test_nothing_is_submitted_without_bucket_access_or_with_an_invalid_workflow(osmo):
    osmo.write("commands/s.txt", "gpus,command\n" + "".join(f"0,t.py --a {a}\n" for a in range(20)) + "9,t.py")
    denied = switch(osmo, "no-access")
    assert "AccessDenied" in osmo.cli("submit", "s", status=1) and "AccessDenied" in osmo.cli("doctor", status=1)
    denied.unlink()
    assert "no node has" in osmo.cli("submit", "s", status=1)
    assert not workflows(osmo) and osmo.counts() == {"new": 21}


def test_completed_without_a_tarball_is_bad_output(osmo):
    osmo.sweep("t.py")
    lost = switch(osmo, "lose-output")
    osmo.cli("submit", "s", "--wait", status=1)
    assert osmo.runs()[0]["failure"] == "bad_output"
    lost.unlink()
    osmo.cli("retry", "s", "--wait")
    assert osmo.counts() == {"done": 1}


def test_outages_refused_cancels_and_workflow_ids(osmo):
    osmo.settings("#\n  max_tasks: 1")
    osmo.sweep(f"t.py --until {osmo.outside}/never")
    osmo.cli("submit", "s", 2)
    until(lambda: osmo.counts() == {"running": 2})
    down, calls = switch(osmo, "down"), (osmo.cloud / "calls").read_text().count("query")
    assert "Service unavailable" in " ".join(osmo.cli("status", "s").split())
    assert (osmo.cloud / "calls").read_text().count("query") == calls + 3
    down.unlink()
    second, refused = list(workflows(osmo))[1], switch(osmo, "cancel-refused")
    assert "cancelation failed" in osmo.cli("cancel", second, status=1)
    refused.unlink()
    osmo.cli("cancel", second)
    assert osmo.json("status", second)["counts"] == {"cancelled": 1} and osmo.runs()[0]["state"] == "running"


def test_a_run_that_cancel_cannot_stop_still_counts(osmo):
    osmo.sweep(f"t.py --until {osmo.outside}/gate")
    osmo.cli("submit", "s", 2)
    until(lambda: osmo.counts() == {"running": 2})
    until(lambda: len(list(osmo.cloud.glob("*/*/*/work/results/*.json"))) == 2)
    assert "cancelled 0 runs" in osmo.cli("cancel", "s", "--run", 0)
    (osmo.outside / "gate").touch()
    osmo.cli("status", "s", "--wait")


def test_the_workers_timeout_comes_before_osmos(osmo):
    osmo.settings("#\n  exec_timeout: 6")
    osmo.sweep(f"t.py --until {osmo.outside}/never")
    osmo.cli("submit", "s", "--wait", status=1)
    assert osmo.runs()[0]["failure"] == "timeout" and (osmo.results() / "results_0.tar.gz").exists()
    assert [one["spec"]["timeout"]["exec_timeout"] for one in workflows(osmo).values()] == ["6s"]


def test_a_service_is_a_task_of_its_own(osmo):
    with_examples(osmo).cli("submit", "examples/service.yaml", "--wait")
    assert [row["mean"] for row in json_rows(osmo, "table", "service")] == [-0.125, -0.25]
    lead, server = next(iter(workflows(osmo).values()))["spec"]["groups"][0]["tasks"]
    assert not server["lead"] and f"{{{{host:{server['name']}}}}}" in lead["environment"].values()
    osmo.write(
        "experiments/dies.yaml",
        SMALL_RESOURCES + "command: t.py\nservices: {policy: \"bash -c 'echo no weights; exit 4'\"}",
    )
    said = osmo.cli("submit", "dies", "--wait", status=1)
    assert "the service policy" in said and "no weights" in said


def test_nodes_and_credentials(osmo):
    osmo.env["KEY"] = "not-the-stored-one"
    osmo.settings("#\n  credentials: {wandb: {KEY: token}}\nsecrets: KEY")
    osmo.sweep("t.py")
    osmo.cli("submit", "s", "-s", "nodes=2", "--wait")
    seen = [osmo.merged(name)["env"] for name in ("0", "node_1/0")]
    assert [(env["NODE_RANK"], env["KEY"]) for env in seen] == [(n, "stored-token-of-wandb") for n in "01"]
    stored = b"".join(path.read_bytes() for path in osmo.cloud.rglob("*") if path.is_file())
    assert b"not-the-stored-one" not in stored
