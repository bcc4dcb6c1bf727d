"""htsweep beside the hand-written recipe and other tools. `make bench` runs it on a pool of its own."""

from __future__ import annotations

import argparse
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from active_status import active_status
from aggregates import aggregates
from controller_job import controller_job
from harness import UNMATCHED, Benchmark, Results, Scratch
from pipelines import config_files, fan_in, one_line
from progress_reports import reporting, reporting_status
from reading_results import db_sync, large_csv, run_without_tarballs, table
from slurm_and_ssh import host, slurm
from versions import finding_stale_runs, recording_reads

TINY = {"t.sh": 'echo "step,score" > results/log_$$_$RANDOM.csv; echo 1,$RANDOM | tee -a results/* > /dev/null\n'}
EVENTS = """
import torch
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter("plain", max_queue=1000) as plain, SummaryWriter("media", max_queue=1000) as media:
    for step in range(11_000):
        for tag in range(12):
            for writer in (plain, media):
                writer.add_scalar(f"group/metric_{tag}", step * tag / 7, 128 * step)
        if step % 20 == 0:
            media.add_image("frame", torch.rand(3, 500, 500), 128 * step)
            media.add_histogram("weights", torch.randn(1000), 128 * step)
"""
READ_EVENTS = """
import glob, sys, time
reader, logs = sys.argv[1:]
if reader == "tbparse":
    from tbparse import SummaryReader
    began = time.perf_counter()
    count = len(SummaryReader(logs).scalars)
else:
    from htsweep.config.analysis_settings import Metric
    from htsweep.metrics.load import load_files
    began = time.perf_counter()
    found = load_files({path: path for path in glob.glob(logs + "/*")}, Metric(), {})
    count = sum(len(found.curve(index)[1]) for index in range(len(found.sources)))
open("seconds", "w").write(str(time.perf_counter() - began))
assert count == 132_000, count
"""
SUBMITIT = """
import submitit
executor, call = submitit.LocalExecutor("submitit"), submitit.helpers.CommandFunction(["true"])
for _ in range(10):
    for job in [executor.submit(call), executor.submit(call)]:
        job.result()
"""
PACK = """
import sys
from pathlib import Path
from htsweep.config.project import Project
from htsweep.staging.staging_area import StagingArea
from htsweep.worker.tarball import walk
StagingArea(Project(Path.cwd())).stage_tarball("packages", list(walk(sys.argv[1], "packages")), keep_times=True)
"""
# In a fresh process, as a job would: the import, the walk, the choice and the account of what is left.
FIND = """
import glob, json, os, subprocess, sys, time
os.mkdir("sandbox"), os.chdir("sandbox")
for path in glob.glob("../staging/*-*"):
    os.symlink(path, os.path.basename(path))
sys.path[:0] = glob.glob("worker-*.zip")
from worker.runtime.sandbox import Sandbox
sandbox = Sandbox(json.loads(open("../results/s/records/batch_1/jobs/jobs-0.txt").readlines()[1]))
sandbox.prepare({"inputs": {}, "files": [], "links": []})
os.symlink(sys.argv[1], sandbox.work + "/env")
subprocess.run("bash t.sh; mkdir runs; touch runs/a", shell=True, cwd=sandbox.work, check=True)
began = time.perf_counter()
from worker.outputs import select_files
found = select_files.ChangedFiles(sandbox, sandbox.work)
select_files.select_outputs(found, unfinished=False).summarize_unsaved()
open("../seconds", "w").write(str(time.perf_counter() - began))
"""


def queue(folder: Path, results: Results, repeats: int) -> None:
    finished = Scratch(folder, [f"0.1,0.1,true*--lr*{n}" for n in range(1000)])
    finished.run("htsweep submit s 10 --runs-per-job 100 --wait")
    few = Scratch(folder, ["0.1,0.1,true"])
    few.run("htsweep submit s 10 --wait")
    for _ in range(repeats):
        project, small = (Scratch(folder, [*map(UNMATCHED.format, range(n))], **{"t.py": ""}) for n in (1000, 1))
        recipe = project.time("condor_submit job.sub seeds=10")
        finished.run("htsweep status s")
        for _ in range(3):
            query = project.time("condor_q -af ClusterId ProcId JobStatus")
            results.add(
                "`status` of 10,000 finished runs / `condor_q -af`",
                finished.time("htsweep status s"),
                query,
                11,  # about a second
            )
        finished.run("rm -r results/s/records/cache")
        results.add("the same, the first time", finished.time("htsweep status s"), query)
        results.add("the same, of 10 runs", few.time("htsweep status s"), query)
        reading = finished.time("find results/s/records/batch_1/outcomes -type f -exec cat {} + | wc -c")
        results.add("`cat` of the 10,000 outcomes / `condor_q -af`", reading, query)
        project.empty_the_queue()
        project.run("rm job.log; sleep 3")
        results.add("`submit` 10 runs / `condor_submit` of 10,000", small.time("htsweep submit s 10"), recipe)
        small.empty_the_queue()
        results.add("`submit` 10,000 runs / `condor_submit`", project.time("htsweep submit s 10"), recipe, 0.07)
        project.run("sleep 3")
        results.add("`status` of 10,000 queued runs / `condor_q -af`", project.time("htsweep status s"), query)
        project.empty_the_queue()


def collect(folder: Path, results: Results, repeats: int) -> None:
    project = Scratch(folder, [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(200)], **TINY)
    project.run("htsweep submit s 10 --backend local; mkdir old")
    for _ in range(repeats):
        project.run(
            "mv results/s/{merged,records/cache,records/merged.json} loop floor $(mktemp -dp old); mkdir loop floor"
        )
        loop = project.time("for f in results/s/*.tar.gz; do tar xzf $f -C loop; done")
        results.add("first `collect` of 2,000 tarballs / shell loop", project.time("htsweep collect s"), loop, 0.08)
        results.add("the same again, with nothing to do", project.time("htsweep collect s"), loop)
        results.add(
            "the floor, one `tar xzi` for all / shell loop",
            project.time("cat results/s/*.gz | tar xzi -C floor"),
            loop,
        )
    run_without_tarballs(project, "collect")


def tensorboard(folder: Path, results: Results, repeats: int) -> None:
    """Each reader is timed in a fresh process, after its imports."""
    project = Scratch(folder, [], **{"write.py": EVENTS, "read.py": READ_EVENTS})
    project.run(f"{sys.executable} write.py")
    for _ in range(repeats):
        seconds, taken = {}, {}
        for reader, logs in (("htsweep", "plain"), ("tbparse", "plain"), ("htsweep", "media")):
            taken[reader, logs] = project.run(f"{sys.executable} read.py {reader} {logs}")
            seconds[reader, logs] = float((project.root / "seconds").read_text())
        results.add(
            "132,000 TensorBoard scalars / tbparse", seconds["htsweep", "plain"], seconds["tbparse", "plain"], 0.1
        )
        with_media, without = (taken["htsweep", logs].megabytes for logs in ("media", "plain"))
        results.add("the same among 400 MB of images and histograms: memory / without", with_media, without, 1.1, "MB")


def tiny_runs(folder: Path, results: Results, repeats: int) -> None:
    for _ in range(repeats):
        recipe, single, packed = (Scratch(folder, ["0.1,0.1,bash*t.sh"], **TINY) for _ in range(3))
        theirs = recipe.time("condor_submit job.sub seeds=200 && condor_wait job.log && test -e results_199.tar.gz")
        ours = single.time("htsweep submit s 200 --wait")
        results.add("200 tiny runs, one a job / recipe", ours, theirs, 1.3)
        (single.root / "find.py").write_text(FIND)
        single.run(f"{sys.executable} -E -S find.py {sys.prefix}")
        finding, slot_time = float((single.root / "seconds").read_text()), ours / 200 * 2
        results.add("finding what a tiny run made / its time in a slot", 1000 * finding, 1000 * slot_time, 0.05, "ms")
        ours = packed.time("htsweep submit s 200 --wait --runs-per-job 50")
        results.add("200 tiny runs, 50 a job / recipe", ours, theirs, 1 / 3)


def local(folder: Path, results: Results, repeats: int) -> None:
    for _ in range(repeats):
        project = Scratch(folder, ["0.1,0.1,true"], **{"other.py": SUBMITIT})
        ours = project.time("htsweep submit s 500 --backend local -p 2") / 500 * 1000
        results.add(
            "a local no-op run / submitit", ours, project.time(f"{sys.executable} other.py") / 20 * 1000, 1 / 20, "ms"
        )
        results.add(
            "a local no-op run / GNU parallel",
            ours,
            project.time("seq 500 | parallel -j2 true") / 500 * 1000,
            None,
            "ms",
        )


def start(folder: Path, results: Results, repeats: int) -> None:
    project = Scratch(folder, [])
    for _ in range(10 * repeats):
        ours, bare = (1000 * project.time(command) for command in ("htsweep --help", f"{sys.executable} -c pass"))
        results.add("`htsweep --help` / a bare Python", ours, bare, 4, "ms")


def scale(folder: Path, results: Results, repeats: int) -> None:
    for _ in range(repeats):
        taken = []
        for lines in (1000, 10_000):
            project = Scratch(folder, [*map(UNMATCHED.format, range(lines))], **{"t.py": ""})
            taken.append([project.run(f"htsweep {words}") for words in ("show s 10", "submit s 10", "status s")])
            project.empty_the_queue()
        for name, small, large in zip(("show", "submit", "status"), *taken):
            results.add(f"`{name}` of 100,000 runs / 10,000", large.seconds, small.seconds, 12)
            results.add(f"`{name}` of 100,000 runs: memory / limit", large.megabytes, 500, 1, "MB")


def large_result(folder: Path, results: Results, repeats: int) -> None:
    project = Scratch(folder, ["1,5,bash*t.sh"], **{"t.sh": "head -c 2G /dev/urandom > results/big\n"})
    taken = project.run("htsweep submit s --backend local && test $(stat -c %s results/s/merged/big) = 2147483648")
    results.add("a 2 GB result, packed and collected: memory / limit", taken.megabytes, 200, 1, "MB")
    project.run("rm -r results")


def environment(folder: Path, results: Results, repeats: int) -> None:
    packages, project = sysconfig.get_path("purelib"), Scratch(folder, [], **{"pack.py": PACK})
    files = [path for path in Path(packages).rglob("*") if path.is_file()]
    size = f"{sum(path.stat().st_size for path in files) / 1024**3:.1f} GB, {len(files):,} files"
    project.run(f"tar -c -C {packages} . | wc -c")  # so that both read from memory
    for _ in range(repeats):
        project.run("rm -rf staging")
        ours = project.run(f"{sys.executable} pack.py {packages}")
        results.add(
            f"packing an environment ({size}) / `tar czf`",
            ours.seconds,
            project.time(f"tar czf t.tgz -C {packages} ."),
            1 / 5,
        )
        results.add("the same: memory / limit", ours.megabytes, 200, 1, "MB")
    project.run("tar -tzf staging/packages-*.tar.gz > /dev/null")


ALL: list[Benchmark] = [
    queue,
    active_status,
    collect,
    tensorboard,
    table,
    db_sync,
    large_csv,
    aggregates,
    reporting,
    reporting_status,
    recording_reads,
    finding_stale_runs,
    controller_job,
    slurm,
    host,
    tiny_runs,
    local,
    start,
    scale,
    config_files,
    fan_in,
    one_line,
    large_result,
    environment,
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(one.__name__ for one in ALL)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, results = parser.parse_args(), Results()
    chosen = [benchmark for benchmark in ALL if benchmark.__name__ in arguments.names or not arguments.names]
    tools = (
        ("time",)
        if {table, db_sync, large_csv, config_files, fan_in, one_line}.issuperset(chosen)
        else ("parallel", "strace", "time")
    )
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        parser.error(f"install these first: {', '.join(missing)}")
    try:
        for benchmark in chosen:
            print(f"measuring {benchmark.__name__}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch), results, arguments.repeats)
    finally:
        results.print()
