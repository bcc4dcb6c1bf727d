"""Services that cannot be reached from a test, as near as they can be had."""

import base64
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

KEY = base64.b64encode(b"a fixed key, for tests alone").decode()


def require(rig, present):
    """Skip a test whose rig is missing, with the reason that tests/rigs found. In CI nothing may skip."""
    note = Path(os.environ.get("HTSWEEP_RIGS", ""), f"no-{rig}")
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


@contextmanager
def azure(lab):
    from standins.azure_batch import Batch

    require("azurite", shutil.which("azurite-blob"))
    flags = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
    log = lab.outside / "azurite.log"
    with log.open("w") as stream:
        env = {**os.environ, "AZURITE_ACCOUNTS": f"store:{KEY}"}
        azurite = subprocess.Popen(["azurite-blob", *flags.split()], env=env, cwd=lab.outside, stdout=stream)
    lab.cloud = Batch(lab.outside / "nodes")
    try:
        while not (listening := re.search(r"listens on (http://\S+)", log.read_text())):
            assert azurite.poll() is None
            time.sleep(0.1)
        lab.env = {name: value for name, value in lab.env.items() if not name.startswith("AZURE_")} | {
            "AZURE_BATCH_ENDPOINT": f"http://127.0.0.1:{lab.cloud.server_port}",
            "AZURE_BATCH_ACCOUNT": "lab",
            "AZURE_BATCH_KEY": KEY,
            "AZURE_STORAGE_CONTAINER": "runs",
            "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=store;AccountKey={KEY};BlobEndpoint={listening[1]}/store",
        }
        lab.extra = "follow_interval: 0.5\nazure:\n  image: example.org/lab/train:1\n"
        lab.settings("")
        yield
    finally:
        lab.cloud.close()
        azurite.kill()
        azurite.wait()
