"""python -m chaos FOLDER SEED, inside tests/chaos/run."""

import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from helpers.laptop import laptop

from . import verdict
from .memory import Peak
from .researcher import SEEDS, SWEEPS, Researcher
from .storm import Storm, condor

MAX_MEGABYTES = 2000
RUNS, DONE_IN_THE_STORM, MAX_ROUNDS = 1000, 900, 40
CALM_SUBMISSIONS, CALM_SECONDS = 3, 1200  # after the storm, at most
MUST_HAPPEN = [
    "evictions",
    "held for memory",
    "met the bad machine",
    "saved a checkpoint",
    "scheduler restarts",
    "scheduler kills",
    "stopped by the full disk",
    "killed commands",
    "concurrent commands",
    "lost connections",
]


def is_active(status):
    return {"queued", "running", "held"} & status["counts"].keys() or status.get("search", {}).get("state") == "live"


def is_finished(status):
    return status["counts"].keys() == {"done"} and status.get("search", {"state": "finished"})["state"] == "finished"


def finish(researcher):
    """Wait, and resubmit what is not done, as a user would. Return the number of submissions."""
    deadline, submissions = time.monotonic() + CALM_SECONDS, Counter()
    while time.monotonic() < deadline:
        statuses = researcher.poll()
        print({sweep: status["counts"] for sweep, status in statuses.items()}, flush=True)
        if (
            len(statuses) == len(SWEEPS)
            and all(map(is_finished, statuses.values()))
            and not condor("condor_q", "-af:j")
        ):
            break
        for sweep, status in statuses.items():
            if not (is_active(status) or is_finished(status)) and submissions[sweep] < CALM_SUBMISSIONS:
                submissions[sweep] += 1
                researcher.run(*researcher.submission(sweep))
        time.sleep(10)
    return sum(submissions.values())


def run_storm(researcher, storm):
    for sweep in SWEEPS:
        assert researcher.run(*researcher.submission(sweep), from_laptop=True), researcher.said[-1]
    for number in range(1, MAX_ROUNDS + 1):
        storm.round(number)
        print(f"round {number}: {len(researcher.done)} runs done", flush=True)
        if researcher.seeds == SEEDS and len(researcher.done) >= DONE_IN_THE_STORM:
            break
    else:
        raise SystemExit(f"the sweeps are stuck: {researcher.said[-3:]}")
    storm.counts["runs done during the storm"] = len(researcher.done)
    storm.free_the_disk()
    while not all(researcher.run(*researcher.submission(sweep)) for sweep in SWEEPS):
        assert len(researcher.said) < 5000, researcher.said[-3:]
        time.sleep(5)  # for the scheduler to come back
    storm.counts["submissions after the storm"] = len(SWEEPS) + finish(researcher)
    for sweep in SWEEPS:
        assert researcher.run("collect", sweep, from_laptop=True), researcher.said[-1]


def main(folder, seed):
    began, disk, diary = time.monotonic(), folder / "disk", folder / "diary"
    diary.mkdir()
    peak = Peak(os.getppid(), disk)  # the pool's script
    peak.start()
    logs = Path(os.environ["CONDOR_CONFIG"]).with_name("log")
    with laptop(folder, "condor") as machine:
        machine.share_libraries(disk / "project/.htsweep-host/installed")
        researcher = Researcher(machine, disk / "project", diary, seed)
        storm = Storm(researcher, disk, seed)
        try:
            run_storm(researcher, storm)
            evidence = verdict.Evidence(diary, logs / "EventLog")
            problems = list(verdict.find_problems(researcher, evidence))
        finally:
            storm.free_the_disk()
            shutil.copytree(disk, folder / "access point", symlinks=True)
            shutil.copytree(logs, folder / "pool")
            (folder / "said.txt").write_text("".join(f"$ {a} ({b})\n{c}" for a, b, c in researcher.said))
    counts = evidence.counts + storm.counts
    counts.update(f"failed once, as {why[:90]}" for why in researcher.failed.values())
    problems += [f"the storm never had this: {what}" for what in MUST_HAPPEN if not counts[what]]
    if len(researcher.done) < RUNS:
        problems.append(f"there were fewer than {RUNS:,} runs")
    if peak.megabytes > MAX_MEGABYTES:
        problems.append("it took too much memory")
    minutes = (time.monotonic() - began) / 60
    print(f"seed {seed}: {len(researcher.done):,} runs done in {minutes:.0f} minutes and {peak.megabytes} MB")
    print(*(f"{count:6,} {what}" for what, count in sorted(counts.items())), *problems, sep="\n")
    return int(bool(problems))


sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
