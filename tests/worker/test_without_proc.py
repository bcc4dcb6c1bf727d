"""Runs on a machine that, like macOS, has no /proc and does not let the worker adopt orphans."""

import json
import subprocess

import pytest
from conftest import REPOSITORY

pytestmark = pytest.mark.slow
SAVES = """
import os, signal, sys, time
def save(*_):
    time.sleep(1)
    open(f"results/{sys.argv[1]}", "w").write("saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
time.sleep(100)
"""
APART = "python -c \"import subprocess as s; s.Popen('python {}'.split(), start_new_session=True){}\""
WORKER = (
    "import runpy, sys, time; sys.modules['ctypes'] = None; del time.CLOCK_BOOTTIME, sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture
def mac(local):
    script = (REPOSITORY / "condor/job.sh").read_text()
    local.write("condor/job.sh", script.replace("-S worker-", f'-S -c "{WORKER}" worker-'))
    local.shim("ps", 'exec unshare --mount sh -c \'umount /proc && exec "$@"\' sh $REAL "$@"')  # only ps can see it
    local.write("saves.py", SAVES)
    return local


def submit(lab):
    namespaces = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = "mount -t tmpfs none /proc && python -m htsweep submit s -p 4; echo $?"
    printed = subprocess.check_output([*namespaces, "bash", "-c", script], cwd=lab.root, env=lab.env, timeout=90)
    return int(printed.split()[-1])


def saved(lab):
    return [list(lab.tarball(f"results_{run['run']}.tar.gz").values()) for run in lab.runs()]


def test_a_program_behind_a_wrapper_has_time_to_save_at_a_timeout(mac):
    scripts = [
        "[ ! -e /proc/self ]; python saves.py behind; echo over",
        APART.format("saves.py apart", ".wait()"),  # as torchrun starts its processes
    ]
    mac.shell_sweep(*scripts, timeout=4, grace=60)
    assert submit(mac) == 1 and [run["failure"] for run in mac.runs()] == ["timeout"] * 2
    assert saved(mac) == [["saved"]] * 2


def test_it_has_that_time_even_if_ps_does_not_work(mac):
    mac.shim("ps", "exit 1")
    mac.shell_sweep("python saves.py behind; echo over", timeout=3, grace=60)
    assert submit(mac) == 1 and saved(mac) == [["saved"]]


def test_background_work_is_waited_for_and_measured_and_a_monitor_is_stopped(mac):
    mac.write("p.py", "import time; held = b'x' * 10**8; time.sleep(2.5); open('results/p', 'w').write('trained')")
    mac.shell_sweep("python p.py &", APART.format("p.py", ""), "python p.py & python p.py; wait")
    mac.write("3.sh", "(python -u absent.py; sleep 100) & python p.py")  # without set -e
    mac.sweep(*(f"bash {number}.sh" for number in range(4)))
    assert submit(mac) == 0 and saved(mac) == [["trained"]] * 4
    assert json.loads((mac.results() / "records/batch_1/outcomes/2.json").read_text())["memory_gb"] > 0.19
