"""The runs' program. It keeps a diary of its own, on another disk, by which htsweep's results are judged."""

import argparse
import fcntl
import hashlib
import json
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--sweep", "--x", "--seed", "--run-id"):
    parser.add_argument(flag)
arguments = parser.parse_args()
diary = Path(os.environ["DIARY"])
name = f"{arguments.sweep}-{arguments.x}-{arguments.seed}"
fate = random.Random(os.environ["FATE"] + name)


def attribute(ad, key):
    return re.search(rf'^{key} = "?(.*?)"?$', Path(os.environ[f"_CONDOR_{ad}_AD"]).read_text(), re.M)[1]


def note(what, **more):
    job = f"{attribute('JOB', 'ClusterId')}.{attribute('JOB', 'ProcId')}"
    with open(diary / "entries", "a") as entries:
        entries.write(json.dumps({"what": what, "run": name, "job": job, "time": time.time(), **more}) + "\n")


with open(diary / f"{name}.lock", "a") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        note("overlapped")
    note("began")
    if attribute("MACHINE", "Machine") == "spare":
        note("met the bad machine")
        os.kill(os.getpid(), signal.SIGILL)
    kind = fate.random()
    if kind < 0.015:
        held = b"x" * 160 * 1024**2
        time.sleep(8)
    elif kind < 0.06 and not Path("saved").exists():
        Path("saved").touch()
        note("saved a checkpoint")
        sys.exit(85)
    Path("saved").unlink(missing_ok=True)
    time.sleep(fate.uniform(0.1, 2))

    # No two tries write the same, so it shows whose files count.
    score, weights = -abs(int(arguments.x) - 37) + random.random() / 10, os.urandom(fate.randrange(30_000))
    Path("results/log.csv").write_text(f"step,return\n1,-100\n2,{score!r}\n")
    Path("results/weights").write_bytes(weights)
    note("finished", score=score, weights=hashlib.sha256(weights).hexdigest())
