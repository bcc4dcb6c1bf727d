"""A project in a temporary folder, driven through the real command line."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import textwrap
from pathlib import Path

import preloaded
import pytest
import standins
from hypothesis import settings
from paper import Paper
from standins import schedulers
from standins.waiting import until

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

# Writes what it was given, and does what its flags say.
PROGRAM = """
import json, os, sys, time
from pathlib import Path
def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default
run, seed = os.environ["HTSWEEP_RUN"], os.environ["HTSWEEP_SEED"]
Path("results").mkdir(exist_ok=True)
Path(f"results/{run}.json").write_text(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "version": 1}))
print("out of", run)
print("err of", run, file=sys.stderr)
while flag("--until") and not os.path.exists(flag("--until")):
    time.sleep(0.1)
if flag("--tally"):
    with open(flag("--tally"), "a") as tally:
        tally.write(run + "\\n")
if seed in flag("--bad-seeds", "").split(",") and not os.path.exists(flag("--mended", "")):
    raise KeyError("reward")
sys.exit(int(flag("--exit", 0)))
"""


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


def heed_ctrl_c():
    """Tests that a script starts in the background ignore it, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Lab:
    def __init__(self, root, backend):
        self.root, self.backend, self.outside = root, backend, root.parent
        self.env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.env["XDG_STATE_HOME"] = str(self.outside / "state")
        self.extra = ""  # settings that a backend needs
        self.children = []
        self.forked = True  # see preloaded.py
        self.write("t.py", PROGRAM)
        self.settings("")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def settings(self, text):
        self.write("htsweep.yaml", f"backend: {self.backend}\n{self.extra}" + textwrap.dedent(text))

    def sweep(self, *commands, name="s", resources="0.25,0.1"):
        self.write(f"commands/{name}.txt", "".join(f"{resources},{command}\n" for command in commands))

    def start(self, *words, preexec_fn=heed_ctrl_c, **options):
        command = [sys.executable, "-m", "htsweep", *map(str, words)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self.children.append(subprocess.Popen(command, cwd=self.root, env=self.env, preexec_fn=preexec_fn, **options))
        return self.children[-1]

    def cli(self, *words, status=0, timeout=420):
        """What the command printed, on either stream; `stdout` keeps the first alone."""
        if self.forked and self.env.get("PYTHONPATH") == os.environ.get("PYTHONPATH"):
            code, self.stdout, err = preloaded.run([*map(str, words)], self.root, self.env, timeout)
        else:
            child = self.start(*words)
            self.stdout, err = child.communicate(timeout=timeout)
            code = child.returncode
        assert "Traceback (most recent call last):\n  File" not in err, err
        assert status is None or code == status, self.stdout + err
        return self.stdout + err

    def json(self, *words):
        self.cli(*words, "--json")
        return json.loads(self.stdout)

    def runs(self, name="s"):
        return self.json("status", name)["runs"]

    def counts(self, name="s"):
        return self.json("status", name)["counts"]

    def results(self, name="s"):
        return self.root / "results" / name

    def merged(self, run, name="s"):
        return json.loads((self.results(name) / "merged" / f"{run}.json").read_text())

    def files(self, name="s"):
        """The text of each file in merged/."""
        top = self.results(name) / "merged"
        return {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*") if path.is_file()}

    def tarball(self, path, name="s"):
        """The text of each file in a tarball of the sweep's."""
        with tarfile.open(self.results(name) / path) as archive:
            return {one.name: archive.extractfile(one).read().decode() for one in archive if one.isfile()}

    def log(self, run, stream="out", name="s"):
        return (self.results(name) / f"logs/run_{run}.{stream}").read_text()

    def tallied(self):
        """The runs that have written to the file `tally`, once for each time."""
        return sorted(map(int, (self.outside / "tally").read_text().split()))

    def tree(self):
        """Every path in the project, with each file's bytes."""
        return {path: path.read_bytes() if path.is_file() else None for path in self.root.rglob("*")}

    def said(self, *words, **options):
        """What a command printed, with its wrapped lines joined."""
        return " ".join(self.cli(*words, **options).split())

    def scores(self, name="s", *options):
        self.cli("table", name, "--runs", "--format", "json", *options)
        return [row["score"] for row in json.loads(self.stdout)["rows"] if row["state"] == "done"]

    def batches(self, name="s"):
        paths = sorted(self.results(name).glob("records/batch_*/manifest.json"), key=lambda p: int(p.parent.name[6:]))
        return [json.loads(path.read_text()) for path in paths if not path.with_name("void.json").exists()]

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
        for child in self.children:
            if child.poll() is None:
                child.terminate()
                child.wait()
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
        pytest.param(("local", schedulers.Local), id="local"),
        pytest.param(("condor", schedulers.Condor), id="condor", marks=pytest.mark.pool),
        pytest.param(("slurm", schedulers.Slurm), id="slurm", marks=pytest.mark.slurm),
        pytest.param(("osmo", schedulers.Osmo), id="osmo", marks=pytest.mark.slow),
        pytest.param(("azure", schedulers.Azure), id="azure", marks=pytest.mark.slow),
    ]
)
def anywhere(request, tmp_path):
    """Each backend in turn, for the contract. `scheduler` does what a test cannot do the same way on all."""
    backend, scheduler = request.param
    for lab in lab_for(tmp_path, backend):
        lab.scheduler = scheduler(lab)
        yield lab


@pytest.fixture
def paper(tmp_path):
    return Paper(tmp_path)
