"""What progress reports cost a run, and what they cost `status`."""

from __future__ import annotations

import json
import time
from pathlib import Path

from harness import Results, Scratch

RUNS = 10_000
# It writes 200 MB of rows in 100 seconds, and measures all that its parent, the worker, computes meanwhile.
GROWS = """
import os, time
def worker_seconds():
    fields = open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
began, before, step = time.time(), worker_seconds(), 0
with open("results/log.csv", "w") as log:
    log.write("step,return,loss,entropy\\n")
    for second in range(1, 101):
        while log.tell() < second * 2 * 1024**2:
            log.write("".join(f"{n},{n / 7:.9f},0.123456789,0.987654321\\n" for n in range(step, step + 1000)))
            step += 1000
        time.sleep(max(began + second - time.time(), 0))
print((worker_seconds() - before) / (time.time() - began))
"""
WAITS = """
import time
open("results/log.csv", "w").write("step,return,a,b,c\\n" + "".join(f"{n},{n / 7},1,2,3\\n" for n in range(500)))
print("a line of the log\\n" * 200)
time.sleep(600)
"""
STARTED = "001 ({cluster:03}.{job:03}.000) {time} Job executing on host: <127.0.0.1:1>\n\tSlotName: slot1@a\n...\n"


def _until_it_reports(project: Scratch) -> None:
    project.run("""until htsweep status s --json | grep -q '"progress": {"step": [1-9]'; do sleep 2; done""")


def reporting(folder: Path, results: Results, repeats: int) -> None:
    for interval in (30, 1):
        project = Scratch(folder, ["1,1,python*t.py"], **{"t.py": GROWS})
        project.run(f"htsweep submit s -s live_interval={interval}")
        _until_it_reports(project)
        project.run("htsweep status s --wait")
        share = float((project.root / "results/s/logs/run_0.out").read_text())
        work = f"the worker beside a 200 MB metric file, `live_interval: {interval}` / a core"
        results.add(work, share, 1, 0.01, "cores")
        project.run("htsweep remove s --yes")


def reporting_status(folder: Path, results: Results, repeats: int) -> None:
    """No pool here runs 10,000 jobs at once. They are queued, their log says that they run, and a report is copied."""
    real = Scratch(folder, ["1,1,python*t.py"], **{"t.py": WAITS})
    real.run("htsweep submit s")
    _until_it_reports(real)
    summary, details = (real.root / "results/s/records/batch_1/jobs/0.digest").read_text().splitlines()
    real.run("htsweep remove s --yes")

    lines = [f"500,1,python*t.py*--lr*{n}*--steps*1000" for n in range(RUNS // 10)]
    reports, silent = (Scratch(folder, lines, **{"t.py": ""}) for _ in range(2))
    for project, options in ((reports, ""), (silent, "-s live_interval=off")):
        project.run(f"htsweep submit s 10 -s max_idle={RUNS} {options}")
        batch = project.root / "results/s/records/batch_1"
        cluster, now = json.loads((batch / "receipt.json").read_text())["cluster"], time.strftime("%F %T")
        with (batch / "events.log").open("a") as log:
            log.writelines(STARTED.format(cluster=cluster, job=job, time=now) for job in range(RUNS))
    for job in range(RUNS):
        own = json.dumps(json.loads(summary) | {"run": job})
        (reports.root / f"results/s/records/batch_1/jobs/{job}.digest").write_text(f"{own}\n{details}\n")
    reports.run(f"""test $(htsweep status s --json | grep -o '"step": 499' | wc -l) = {RUNS}""")
    for _ in range(2 * repeats):
        with_reports, without = (project.time("htsweep status s") for project in (reports, silent))
        results.add("`status` of 10,000 reporting runs / without reports", with_reports, without, 2)
    for project in (reports, silent):
        project.empty_the_queue()
