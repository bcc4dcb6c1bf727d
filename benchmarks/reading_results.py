"""Reading results beside a pandas script: `table`, `db sync`, and the memory for one large file. No pool is needed."""

from __future__ import annotations

import csv
import shlex
import sys
from pathlib import Path

from harness import LONG, Results, Scratch

PANDAS = """
import glob, tarfile, pandas as pd
finals = []
for path in glob.glob("results/*/results_*.tar.gz"):
    with tarfile.open(path) as tar:
        finals.append(pd.read_csv(tar.extractfile(next(m for m in tar if m.isfile())))["return"].iloc[-1])
open("mean", "w").write(str(pd.Series(finals).mean()))
"""
SUBMIT_ALL = """
import glob, htsweep
for file in glob.glob("commands/*.txt"):
    htsweep.submit(file, 5, backend="local")
"""
# 145 MB, in 2.2 million rows of seven columns.
LARGE = {
    "t.sh": """awk 'BEGIN { print "step,return,loss,entropy,kl,value,norm"; while (bytes < 145e6) {
    row = sprintf("%d,%.7f,%.7f,%.7f,%.7f,%.7f,%.7f", 10 * n++, rand(), rand(), rand(), rand(), rand(), rand())
    print row; bytes += length(row) + 1 } }' > results/log.csv\n"""
}
SWEEPS = 300
FORGET = "rm -rf results/*/records/cache/metrics results/index.sqlite"


def table(folder: Path, results: Results, repeats: int) -> None:
    for runs in (2000, 10_000):
        lines = [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(runs // 10)]
        project = Scratch(folder, lines, **LONG, **{"script.py": PANDAS})
        project.run("htsweep submit s 10 --backend local && htsweep table s -o table.csv")
        for _ in range(repeats):
            project.run(FORGET)
            theirs, first = project.time(f"{sys.executable} script.py"), project.run("htsweep table s")
            results.add(f"the first `table` of {runs:,} runs / pandas script", first.seconds, theirs, 1)
            for options in ("", " -m loss", " --score auc"):
                again = project.time(f"htsweep table s{options}")
                results.add(f"`table{options}` again, of {runs:,} runs / pandas script", again, theirs, 0.25)
            results.add(f"the first `table` of {runs:,} runs: memory / limit", first.megabytes, 500, 1, "MB")
        run_without_tarballs(project, "table")
        with open(project.root / "table.csv") as file:
            means = [float(row["mean"]) for row in csv.DictReader(file)]
        if abs(sum(means) / len(means) - float((project.root / "mean").read_text())) > 1e-9:
            raise SystemExit("`table` and the pandas script have different means")
        project.run("rm -r results")


def run_without_tarballs(project: Scratch, command: str) -> None:
    """Run a command, and fail if it opens a tarball."""
    count = "n = []; sys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('.tar.gz') and n.append(1))"
    script = f"import sys; from htsweep.cli import main; {count}; sys.exit(main(['{command}', 's']) or len(n) > 0)"
    project.run(f"{sys.executable} -c {shlex.quote(script)}")
    print(f"`{command}` again opened no tarball", file=sys.stderr)


def db_sync(folder: Path, results: Results, repeats: int) -> None:
    files = {"t.sh": LONG["t.sh"].replace("1000", "100"), "script.py": PANDAS, "submit.py": SUBMIT_ALL}
    project = Scratch(folder, [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(4)], **files)
    project.run(f"for n in $(seq 2 {SWEEPS}); do cp commands/s.txt commands/s$n.txt; done; {sys.executable} submit.py")
    for _ in range(repeats):
        project.run(FORGET)
        theirs = project.time(f"{sys.executable} script.py")
        first = project.time(f"htsweep db sync | grep '^{20 * SWEEPS:,} added'")
        results.add(f"the first `db sync` of {SWEEPS} sweeps / pandas script", first, theirs, 0.45)
        unchanged = project.time(f"htsweep db sync | grep ' {20 * SWEEPS:,} unchanged'")
        results.add("`db sync` with nothing changed / pandas script", unchanged, theirs, 0.12)


def large_csv(folder: Path, results: Results, repeats: int) -> None:
    project = Scratch(folder, ["1,1,bash*t.sh"], **LARGE)
    project.run("htsweep submit s --backend local")
    megabytes = (project.root / "results/s/merged/log.csv").stat().st_size / 1024**2
    project.run(FORGET)
    first = project.run("htsweep table s -m return")
    results.add("`table` of one 145 MB CSV file: memory / the file's size", first.megabytes, megabytes, 5, "MB")
