"""Record this folder's event logs, or those that are named, with neutral names in them.

PYTHONPATH=tests tests/condor-pool run .venv/bin/python tests/data/event-logs/record.py [NAME...]
"""

import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import TIGHT_SLOT, Lab, until

HOG = "python -c 'import time; held = b\"x\" * {} * 1024**2; time.sleep({})'"
FOREVER = "bash -c 'sleep 300'"
SMALL = "128MB,20MB"


def log(lab):
    return lab.results() / "records/batch_1/events.log"


def await_event(lab, words, times=1):
    until(lambda: log(lab).exists() and log(lab).read_text().count(words) >= times)


def submit(lab, *commands, settings=""):
    lab.settings(settings)
    lab.sweep(*commands, resources=SMALL)
    lab.cli("submit", "s")


def untouched(*commands, settings=""):
    return lambda lab: submit(lab, *commands, settings=settings)


def interrupted(*tools):
    def scenario(lab):
        submit(lab, f"t.py --until {lab.outside}/gate")
        await_event(lab, "Job executing")
        for tool, event in tools:
            lab.condor(*tool.split(), lab.job(0))
            await_event(lab, event)
        (lab.outside / "gate").touch()

    return scenario


def max_starts(lab):
    submit(lab, FOREVER, settings="recovery: {max_starts: 1}")
    await_event(lab, "Job executing")
    lab.condor("condor_vacate_job", lab.job(0))


def bad_image(lab):
    lab.write("image.sif", "not an image")
    submit(lab, "t.py", settings="environment: {container: image.sif}\nrecovery: {machine_retries: 1, release_delay: 0}")


def late_removed(lab):
    submit(lab, "t.py", FOREVER, "t.py --never", settings="max_parallel: 1")
    await_event(lab, "Job executing", times=2)
    lab.condor("condor_rm", lab.job(0).split(".")[0])
    await_event(lab, "Cluster removed")


def late_paused(lab):
    submit(lab, f"t.py --until {lab.outside}/gate", "t.py", settings="max_parallel: 1")
    await_event(lab, "Job executing")
    cluster = lab.job(0).split(".")[0]
    lab.condor("condor_hold", cluster)
    await_event(lab, "Job was held")
    lab.condor("condor_release", cluster)
    (lab.outside / "gate").touch()


def tight(more):
    return f"submit: {{{TIGHT_SLOT}}}\n{more}"


SCENARIOS = {
    "success": untouched("t.py"),
    "crash": untouched("t.py --exit 3"),
    "crash.xml": untouched("t.py --exit 3", settings="submit: {log_xml: true}"),
    "retries": untouched("t.py --exit 3", settings="retries: 2"),
    "set-up": untouched("t.py", settings="setup: ['false']"),
    "killed": untouched("bash -c 'kill -9 $PPID'", settings="recovery: {machine_retries: 0}"),
    "checkpoint": untouched("bash -c '[ -e saved ] || { touch saved; sleep 2; exit 85; }'"),
    # This needs HTCondor 25.10 or later, and POOL_CONFIG='CLAIM_WORKLIFE = 1'.
    "checkpoint-evicted": untouched("bash -c 'sleep 3; echo >> saved; [ $(wc -l < saved) = 3 ] || exit 85'"),
    "bad-image": bad_image,  # recorded on HTCondor 25
    "bad-image-23": bad_image,  # and on 23.9
    "eviction": interrupted(("condor_vacate_job", "evicted")),
    "max-starts": max_starts,
    "removed": interrupted(("condor_rm", "aborted")),
    "held-by-hand": interrupted(("condor_hold -reason paused", "was held"), ("condor_release", "was released")),
    "growth": untouched(HOG.format(150, 20), settings=tight("")),
    "out-of-memory": untouched(HOG.format(300, 300), settings=tight("recovery: {max_memory: 256MB}")),
    "out-of-disk": untouched(
        "bash -c 'head -c 150M /dev/zero > big; sleep 300'", settings=tight("recovery: {max_disk: 20MB}")
    ),
    "packed-hog": untouched(
        "t.py", HOG.format(300, 300), "t.py --never", settings=tight("runs_per_job: 3\nrecovery: {max_memory: 128MB}")
    ),
    "packed-time-limit": untouched("t.py", FOREVER, settings="runs_per_job: 2\nsubmit: {allowed_execute_duration: 15}"),
    "packed-other-hold": untouched(
        "t.py",
        FOREVER,
        settings="runs_per_job: 2\nrecovery: {releases: 0}\n"
        "submit: {periodic_hold: time() - JobCurrentStartExecutingDate > 15}",
    ),
    "late": untouched("t.py", "t.py --exit 3", "t.py --last", settings="max_parallel: 1"),
    "late-removed": late_removed,
    "late-paused": late_paused,
    "parallel": untouched("t.py", settings="nodes: 2"),
}


def neutral(text, lab):
    text = text.replace(str(lab.outside), "/home/user")
    text = text.replace(str(Path(os.environ["CONDOR_CONFIG"]).parent), "/var/lib/condor")
    text = re.sub(r"127\.0\.0\.1:\d+\?.*?(?=>|&gt;)", "192.0.2.1:9618", text)
    return text.replace("localhost", "node.example.org").replace(os.environ["USER"], "user")


def record(name):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder, "project"), "condor")
        try:
            SCENARIOS[name](lab)
            lab.cli("status", "s", "--wait", status=None)
            if name.startswith("late"):
                await_event(lab, "Cluster removed")
            Path(__file__).with_name(name if "." in name else f"{name}.log").write_text(neutral(log(lab).read_text(), lab))
        finally:
            lab.close()


if __name__ == "__main__":
    names = sys.argv[1:] or list(SCENARIOS)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(record, [name for name in names if name != "parallel"]))
    if "parallel" in names:  # it needs a pool that runs nothing else
        record("parallel")
