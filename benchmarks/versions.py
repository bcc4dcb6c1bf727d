"""What it costs to record what a run read, and to find stale runs. Each is timed beside the same code without it."""

from __future__ import annotations

import sys
from pathlib import Path

from harness import Results, Scratch

FILES = RUNS = 10_000
INPUT_MB = 1024
# A whole job in a new sandbox, from the worker's start to its end.
JOB = """
import glob, json, os, sys
is_recorded = sys.argv[1] == "with"
os.mkdir("sandbox"), os.chdir("sandbox"), os.mkdir("out"), os.mkdir("large")
for path in glob.glob("../staging/*-*"):
    os.symlink(path, os.path.basename(path))
sys.path[:0], sys.argv[1:] = glob.glob("worker-*.zip"), ["../results/s/records/batch_1/jobs/jobs-0.txt", "0"]
from worker import job, write_outcome
from worker.environment import installed_packages
from worker.runtime import machine, read_tracking
if not is_recorded:
    read_tracking.list_paths = lambda folder: []
    installed_packages.packages_for_run = lambda *_: {}
    machine.cpu_model = str
    write_outcome._sees_all_reads = lambda attempt: False
    read_job = job.read_job
    def unwatched(*arguments):
        header, runs = read_job(*arguments)
        return {**header, "steps": [step for step in header["steps"] if step["kind"] != "leftovers"]}, runs
    job.read_job = unwatched
assert job.main() == 0
assert ("read" in json.load(open("out/records/batch_1/outcomes/0.json"))) == is_recorded
os._exit(0)
"""
STATUS = """
import sys
from htsweep import cli
from htsweep.engine.submit import load_sweep
if sys.argv[1] == "without":
    load_sweep.mark_stale = lambda status, loaded: status
sys.exit(cli.main(["status", "s"]))
"""


def recording_reads(folder: Path, results: Results, repeats: int) -> None:
    for count in (0, 10, FILES):
        files = {f"data{n // 100}/{n}.txt": "1" for n in range(count)}
        project = Scratch(folder, ["0.1,0.1,bash*t.sh"], **{"t.sh": "echo 1 > results/a", "../job.py": JOB})
        for name, text in files.items():
            (project.root / name).parent.mkdir(exist_ok=True)
            (project.root / name).write_text(text)
        project.run("rm -r job.sub code.tar.gz; htsweep submit s --backend local")
        for turn in range(10 * repeats):
            times = {}
            for how in ("with", "without")[:: 1 if turn % 2 else -1]:
                times[how] = project.time(f"{sys.executable} -E -S ../job.py {how}")
                project.run("rm -r sandbox; sync")
            work = f"a tiny job with {count:,} more files in its snapshot / without recording what it read"
            results.add(work, times["with"], times["without"], 1.05)


def finding_stale_runs(folder: Path, results: Results, repeats: int) -> None:
    modules = {f"lib/m{n}.sh": f"x={n}" for n in range(100)}
    files = {"t.sh": "for m in lib/*; do . $m; done", "htsweep.yaml": "inputs: [big]", "../status.py": STATUS}
    project = Scratch(folder, [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(RUNS // 10)], **modules, **files)
    project.run(f"truncate -s {INPUT_MB}M big; sleep 1; htsweep submit s 10 --backend local")
    for case in ("none", "all"):
        project.run(f"{sys.executable} ../status.py with | grep -c 'are stale' | grep -x {int(case == 'all')}")
        for _ in range(5 * repeats):
            ours, theirs = (project.time(f"{sys.executable} ../status.py {how}") for how in ("with", "without"))
            results.add(f"`status` of 10,000 runs, {case} stale / without looking for stale runs", ours, theirs, 1.2)
        project.run("echo x=1 > lib/m7.sh")
    project.run("strace -f -P big -e trace=read -o ../reads htsweep status s --all")
    reads = (folder / "reads").read_text().count("read(")
    project.run("touch big; strace -f -P big -e trace=read -o ../reads htsweep status s --all")
    work = "`status`: reads of a 1 GB input / after it was touched"
    results.add(work, reads, (folder / "reads").read_text().count("read("), 0, "")
