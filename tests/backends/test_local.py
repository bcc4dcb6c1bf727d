"""The local backend."""

import os
import signal
import sys

import pytest

from htsweep.testing import alive, until


@pytest.mark.slow
def test_local_is_the_default_without_htcondor_and_says_so(local):
    local.write("htsweep.yaml", "")
    local.env.update(PATH=f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", CUDA_VISIBLE_DEVICES="3")
    local.sweep("t.py")
    assert "local backend" in local.cli("submit", "s")
    assert local.merged(0)["env"]["CUDA_VISIBLE_DEVICES"] == "3"


@pytest.mark.slow
def test_runs_that_share_a_worker_each_get_a_clean_folder(local):
    local.write("data.txt", "clean")
    local.write(
        "dirty.py",
        """
        import os
        assert open("data.txt").read() == "clean" and not os.listdir("results") and not os.path.exists("junk")
        os.makedirs("junk/deep"), open("results/x", "w").close()
        if os.environ["HTSWEEP_SEED"] == "1":
            open("data.txt", "w").write("dirty")
        """,
    )
    local.sweep("dirty.py"), local.commit()  # a file that git tracks is no leftover of a trial
    local.cli("submit", "s", 4, "-p", 1)
    assert local.counts() == {"done": 4}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_sweep_leaves_no_child_and_is_resumable(local, how):
    gate, pids = local.outside / "gate", local.outside / "pids"
    local.sweep(f"bash -c 'echo $$ >> {pids}; exec python t.py --until {gate}'")
    submit = local.start("submit", "s", 3, "-p", 2)
    until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    assert local.counts() == {"running": 2, "queued": 1}
    assert "nothing to submit" in local.cli("submit", "s", 3)
    submit.send_signal(how)
    assert "Traceback" not in submit.communicate()[1]
    until(lambda: local.counts() == {"cancelled": 3})
    assert not any(map(alive, pids.read_text().split()))
    gate.touch()
    local.cli("submit", "s")
    assert local.counts() == {"done": 3}


@pytest.mark.slow
def test_a_worker_that_is_still_starting_when_its_submit_is_killed_does_not_continue(local):
    pid, gate, tally = (local.outside / name for name in ("pid", "gate", "tally"))
    hold = f"echo $$ > {pid}; until [ -e {gate} ]; do sleep 0.05; done"
    local.shim("bash", f'[[ $1 != job-* ]] || {{ {hold}; }}; exec $REAL "$@"')
    local.sweep(f'python -c \'import time; time.sleep(5); open("{tally}", "w")\'')
    submit = local.start("submit", "s")
    until(lambda: pid.exists() and pid.read_text() and local.counts() == {"running": 1})
    submit.kill()
    submit.wait()
    gate.touch()
    until(lambda: not alive(int(pid.read_text())))
    assert not tally.exists() and local.counts() == {"cancelled": 1}


@pytest.mark.slow
def test_a_job_script_from_before_htsweep_is_not_used(local):
    local.write("condor/job.sh", "tar -xzf code.tar.gz; exit 9")
    local.sweep("t.py")
    local.cli("submit", "s")
    assert local.counts() == {"done": 1}


def test_a_sweep_launched_from_a_node_of_another_job_is_no_node_of_it(local):
    local.env["_CONDOR_PROCNO"] = "1"
    local.sweep("t.py")
    local.cli("submit", "s")
    assert local.counts() == {"done": 1}
