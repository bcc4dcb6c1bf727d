"""Services that cannot be reached from a test, as near as they can be had."""

import atexit
import base64
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

KEY = base64.b64encode(b"a fixed key, for tests alone").decode()


def require(rig, present):
    """Skip a test whose rig is missing, with the reason that tests/rigs found. In CI nothing may skip."""
    setting = {"pool": "CONDOR_SUITE", "apptainer": "CONDOR_SUITE", "slurm": "SLURM_SUITE"}.get(rig)
    name = f"no-{rig}-{os.environ.get(setting)}" if setting else f"no-{rig}"  # each version has its own note
    note = Path(os.environ.get("HTSWEEP_RIGS", ""), name)
    reason = note.read_text().strip() if note.exists() else ""
    if reason or not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {rig}: {reason or '`make test` sets it up'}")


@contextmanager
def osmo(lab):
    lab.cloud = lab.outside / "osmo"
    (lab.cloud / "faults").mkdir(parents=True)
    lab.env["OSMO_STANDIN"] = str(lab.cloud)
    lab.shim("osmo", f'exec {sys.executable} {Path(__file__).with_name("osmo_cli.py")} "$@"')
    lab.extra = "follow_interval: 0.5\nosmo:\n  image: example.org/lab/train:1\n  bucket: s3://lab/runs\n"
    lab.settings("")
    yield
    for folder in lab.cloud.glob("workflows/*"):
        (folder / "cancel").touch()


@functools.cache
def azurite():
    """The address of Blob storage. It takes seconds to start, so the tests of one process share it."""
    flags = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
    env = {**os.environ, "AZURITE_ACCOUNTS": f"store:{KEY}"}
    command = ["azurite-blob", *flags.split()]
    server = subprocess.Popen(command, env=env, cwd=tempfile.gettempdir(), stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    for line in server.stdout:
        if listening := re.search(r"listens on (http://\S+)", line):
            return listening[1]
    pytest.fail("Azurite ended before it listened")


@contextmanager
def azure(lab):
    from standins.azure_batch import Batch

    require("azurite", shutil.which("azurite-blob"))
    storage = f"AccountName=store;AccountKey={KEY};BlobEndpoint={azurite()}/store"
    lab.cloud = Batch(lab.outside / "nodes")
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith("AZURE_")} | {
        "AZURE_BATCH_ENDPOINT": f"http://127.0.0.1:{lab.cloud.server_port}",
        "AZURE_BATCH_ACCOUNT": "lab",
        "AZURE_BATCH_KEY": KEY,
        "AZURE_STORAGE_CONTAINER": f"runs-{uuid.uuid4().hex}",
        "AZURE_STORAGE_CONNECTION_STRING": storage,
    }
    lab.extra = "follow_interval: 0.5\nazure:\n  image: example.org/lab/train:1\n"
    lab.settings("")
    with closing(lab.cloud):
        yield


def slurm_jobs(lab, *states):
    """The id, name and state of each of a lab's jobs that the controller knows."""
    command = ["squeue", "--noheader", "--array", f"--states={','.join(states) or 'all'}", "--format=%i %j %T %Z"]
    rows = [line.split(" ", 3) for line in subprocess.check_output(command, text=True, timeout=60).splitlines()]
    return [tuple(row[:3]) for row in rows if row[3].startswith(f"{lab.outside}/")]


@contextmanager
def slurm(lab):
    """The cluster is a real one. It is asked more often than a site would like, and jobs get a disk of the test's."""
    lab.env["TMPDIR"] = str(lab.outside / "scratch")
    os.mkdir(lab.env["TMPDIR"])
    lab.extra = "follow_interval: 3\n"
    lab.settings("")
    yield
    if ids := [id for id, *_ in slurm_jobs(lab, "PENDING", "RUNNING")]:
        subprocess.run(["scancel", *ids], capture_output=True, timeout=60)
