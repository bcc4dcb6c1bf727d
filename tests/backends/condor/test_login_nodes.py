"""Login nodes that share one queue, and one that has a queue of its own."""

import json
import os
from pathlib import Path

import pytest
from helpers.tuned_project import EXPECTED_SEEDS, SMALL_SEARCH, submitted_seeds, write_tuned_sweep

from htsweep.testing import until

RECORDS = pytest.mark.parametrize("recorded", [True, False], ids=["queue recorded", "as a release stored it"])


def change_login_node(lab, recorded=True):
    """Go on as a host that submitted nothing so far, and that finds the scheduler by its name."""
    for manifest in lab.root.glob("results/*/records/batch_*/manifest.json"):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"host": "login1"}))
        if not recorded:
            manifest.with_name("queue.json").unlink()
    name = lab.condor("condor_status", "-schedd", "-af", "Name").strip()
    usual = Path(os.environ["CONDOR_CONFIG"]).read_text()
    config = lab.write("../login2.conf", f"{usual}\nSCHEDD_HOST = {name}\nSCHEDD_ADDRESS_FILE = /nonexistent\n")
    lab.env["CONDOR_CONFIG"] = str(config)


@RECORDS
def test_status_and_cancel_work_from_another_login_node(pool, recorded):
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s", 3, "--max-parallel", 2)
    until(lambda: pool.condor("condor_q", pool.job(1), "-af", "ProcId"))
    change_login_node(pool, recorded)
    screen = pool.said("status", "s")
    assert "cannot start" in screen and "login1" not in screen
    pool.cli("cancel", "s")
    assert pool.counts() == {"cancelled": 3}
    until(lambda: not pool.condor("condor_q", pool.job(0).split(".")[0], "-af", "ProcId"))


def test_another_login_node_finds_that_a_batch_never_arrived(pool):
    pool.sweep("t.py")
    shim = pool.shim("condor_submit", "kill -9 $PPID")
    pool.start("submit", "s").wait()
    shim.unlink()
    change_login_node(pool)
    assert pool.counts() == {"new": 1}


@RECORDS
def test_another_login_node_submits_waiting_runs(pool, recorded):
    gate = pool.outside / "gate"
    pool.settings("memory: 0.25\ndisk: 0.1\nfollow_interval: 1h")
    pool.sweep(f"t.py --until {gate}")
    pool.write("experiments/e.yaml", "sources: s\ncommand: t.py\ncheckpoint: '*.json'")
    pool.cli("submit", "s"), pool.cli("submit", "e")
    pool.await_first_wake("e")
    change_login_node(pool, recorded)
    gate.touch()
    pool.cli("status", "e", "--wait", timeout=120)
    assert pool.counts("e") == {"done": 1}


def test_another_login_node_takes_a_search_to_its_end(pool):
    write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("interval: 1", "interval: 1h"))
    (hold := pool.outside / "hold-0").touch()
    pool.cli("submit", "s")
    pool.await_first_wake()
    change_login_node(pool)
    hold.unlink()
    pool.cli("status", "s", "--wait", timeout=180)
    assert submitted_seeds(pool) == EXPECTED_SEEDS


@pytest.mark.heavy
@pytest.mark.parametrize("case", ["same host", "another host", "as a release stored it"])
def test_a_different_queue_is_told_apart(pool, chtc_like_pool, case):
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s")
    if case != "same host":
        change_login_node(pool, recorded=case == "another host")
    home, pool.env["CONDOR_CONFIG"] = pool.env["CONDOR_CONFIG"], chtc_like_pool
    assert "which was not checked" in pool.said("status", "s")
    assert "cancel it from there" in pool.said("cancel", "s", status=1)
    assert pool.counts() == {"queued": 1}
    pool.env["CONDOR_CONFIG"] = home
    assert pool.counts() == {"queued": 1} and pool.condor("condor_q", pool.job(0), "-af", "JobStatus") == "1\n"
