"""Fixtures for a scratch project on each backend, with the pool, the cluster or the stand-in that it needs."""

import contextlib
import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import preloaded
import pytest
import standins
from helpers.synthetic_sweeps import Paper
from hypothesis import settings

from htsweep.testing import ScratchProject, until

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("quick")

# No test may ask a registry or a docker daemon that it has not started itself.
os.environ.update(HTSWEEP_OFFLINE="1", DOCKER_HOST=f"unix://{Path(__file__).parent}/no-daemon")

REPOSITORY = Path(__file__).parents[1]
HAS_POOL = bool(os.environ.get("CONDOR_CONFIG") and shutil.which("condor_submit"))
HAS_SLURM = bool(os.environ.get("SLURM_CONF") and shutil.which("slurm-admin"))  # and so is no real cluster

# The scheduler gives a slot that another job has left to any job that fits in it, and the pool holds a job only for
# outgrowing its slot. So beside other tests, a hog is one only where it gets no more than it asked for.
TIGHT_SLOT = "requirements: 'TARGET.DynamicSlot =!= true || TARGET.Memory <= RequestMemory'"


def pytest_collection_modifyitems(items):
    """The slow start first, or one of them would run on alone at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("pool"):
        standins.require("pool", HAS_POOL)
    if item.get_closest_marker("slurm"):
        standins.require("slurm", HAS_SLURM)
    if item.get_closest_marker("ssh"):
        standins.require("ssh", shutil.which("rsync") and os.environ.get("HTSWEEP_RIGS"))
    if item.get_closest_marker("apptainer"):
        standins.require("apptainer", shutil.which("apptainer"))


class Lab(ScratchProject):
    """A scratch project with forked commands, and with helpers for git and for our pool."""

    forked = True  # see preloaded.py

    def _run(self, arguments, timeout):
        if self.forked and self.env.get("PYTHONPATH") == os.environ.get("PYTHONPATH"):
            return preloaded.run(arguments, self.root, self.env, timeout)
        return super()._run(arguments, timeout)

    def job(self, process, name="s", batch=-1):
        number = self.batches(name)[batch]["number"]
        receipt = json.loads((self.results(name) / f"records/batch_{number}/receipt.json").read_text())
        return f"{receipt['cluster']}.{process}"

    def await_first_wake(self, name="s"):
        """A DAG wakes htsweep as it starts, however long `follow_interval` is."""
        log = self.results(name) / "records/batch_1/wait.dag.dagman.out"
        until(lambda: log.exists() and "deferr" in log.read_text().lower())

    def condor(self, *words):
        return subprocess.run(words, check=True, capture_output=True, text=True, timeout=60).stdout

    def git(self, *words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
        return subprocess.check_output(["git", *identity, *words], cwd=self.root, text=True).strip()

    def commit(self, folder="."):
        for words in (["init", "-q"], ["add", "-f", ".", ":!results", ":!staging"], ["commit", "-qm", "next"]):
            self.git("-C", folder, *words)
        return self.git("-C", folder, "rev-parse", "HEAD")

    def shim(self, tool, script):
        """Put a script in front of a tool. It finds the real one in $REAL."""
        path = self.outside / "shims" / tool
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\nREAL={shutil.which(tool)}\n{script}\n")
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}:{self.env['PATH']}"
        return path

    def close(self):
        super().close()
        if self.backend == "condor":
            ours = f'regexp("^{self.outside}/", Iwd)'
            subprocess.run(["condor_rm", "-constraint", ours], capture_output=True, timeout=60)


def lab_for(tmp_path, backend):
    lab = Lab(tmp_path / "my project", backend)
    stand_in = getattr(standins, backend, contextlib.nullcontext)
    with stand_in(lab):
        yield lab
        lab.close()


@pytest.fixture
def local(tmp_path):
    yield from lab_for(tmp_path, "local")


@pytest.fixture(params=[pytest.param("condor", marks=pytest.mark.pool)])
def pool(tmp_path):
    yield from lab_for(tmp_path, "condor")


@pytest.fixture(params=[pytest.param("slurm", marks=pytest.mark.slurm)])
def slurm(tmp_path):
    yield from lab_for(tmp_path, "slurm")


@pytest.fixture(params=[pytest.param("condor", marks=pytest.mark.pool), pytest.param("slurm", marks=pytest.mark.slurm)])
def queue(request, tmp_path):
    yield from lab_for(tmp_path, request.param)


@contextlib.contextmanager
def another_pool(config="", ready="true"):
    """The configuration file and the PATH of a pool of its own, once the shell's test `ready` holds."""
    script = f'until {ready}; do sleep 0.2; done; echo "$CONDOR_CONFIG"; echo "$PATH"; cat'
    command, env = [REPOSITORY / "tests/condor-pool", "run", "bash", "-c", script], os.environ | {"POOL_CONFIG": config}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        found = {name: running.stdout.readline().strip() for name in ("CONDOR_CONFIG", "PATH")}
        assert all(found.values()), "the pool did not come up"
        yield found


@contextlib.contextmanager
def another_cluster(*wrapper, **settings):
    """The slurm.conf of a cluster of its own. `settings` are those of tests/slurm-cluster, without CLUSTER_."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CLUSTER_")}
    env |= {f"CLUSTER_{name}": str(value) for name, value in settings.items()}
    command = [REPOSITORY / "tests/slurm-cluster", "run", *wrapper, "bash", "-c", "echo $SLURM_CONF; cat"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        config = running.stdout.readline().strip()
        assert config, "the cluster did not come up"
        yield config


@pytest.fixture(scope="session")
def strict_cluster():
    """A second cluster, with the rules of strict-site.sh and strict-site.lua."""
    config = """
        AccountingStorageEnforce=limits,qos
        AccountingStorageTRES=gres/gpu
        MinJobAge=3600
        SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1,max_array_tasks=25
        PartitionName=whole Nodes=localhost OverSubscribe=EXCLUSIVE
    """
    rules = REPOSITORY / "tests/strict-site"
    settings = {"CPUS": 8, "GPUS": 2, "ACCOUNTING": 1, "LUA": f"{rules}.lua", "CONFIG": textwrap.dedent(config)}
    with another_cluster(f"{rules}.sh", **settings) as path:
        yield path


@pytest.fixture(params=[pytest.param("slurm", marks=pytest.mark.slurm)])
def site(tmp_path, strict_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", strict_cluster)
    monkeypatch.delenv("HOSTNAME", raising=False)
    for lab in lab_for(tmp_path, "slurm"):
        lab.extra = "follow_interval: 1\n"
        lab.settings("")
        yield lab


@pytest.fixture(scope="session")
def chtc_like_pool():
    """The configuration of a second pool, with rules like CHTC's and machines that have Python 3.9."""
    old = Path(os.environ.get("HTSWEEP_RIGS", ""), "old-python/bin")
    standins.require("old-python", old.is_dir())
    tests = REPOSITORY / "tests"
    config = f"TESTS = {tests}\nOLD_PYTHON = {old}\ninclude : {tests}/chtc-like.conf"
    with another_pool(config, ready="[[ $(condor_status -af Machine | sort -u | wc -l) == 2 ]]") as variables:
        yield variables["CONDOR_CONFIG"]


@pytest.fixture(params=[pytest.param("condor", marks=[pytest.mark.pool, pytest.mark.heavy])])
def chtc(tmp_path, chtc_like_pool, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", chtc_like_pool)
    for lab in lab_for(tmp_path, "condor"):
        lab.env["STAGING"] = str(tmp_path / "staging")
        os.mkdir(lab.env["STAGING"])
        lab.extra = "site: chtc\n"
        lab.settings("")
        yield lab


@pytest.fixture(params=["local", pytest.param("condor", marks=pytest.mark.pool)])
def lab(request, tmp_path):
    yield from lab_for(tmp_path, request.param)


@pytest.fixture(params=[pytest.param("osmo", marks=pytest.mark.slow)])
def osmo(tmp_path):
    yield from lab_for(tmp_path, "osmo")


@pytest.fixture(params=[pytest.param("azure", marks=pytest.mark.slow)])
def azure(tmp_path):
    yield from lab_for(tmp_path, "azure")


@pytest.fixture(
    params=[
        "local",
        pytest.param("condor", marks=pytest.mark.pool),
        pytest.param("slurm", marks=pytest.mark.slurm),
        pytest.param("osmo", marks=pytest.mark.slow),
        pytest.param("azure", marks=pytest.mark.slow),
    ]
)
def anywhere(request, tmp_path):
    """A project on each backend in turn."""
    yield from lab_for(tmp_path, request.param)


@pytest.fixture
def paper(tmp_path):
    return Paper(tmp_path)
