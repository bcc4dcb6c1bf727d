"""Config files and fan-in beside plain sweeps of the same size, and the first result of `htsweep run`."""

from __future__ import annotations

from pathlib import Path

from harness import Results, Scratch, Taken

GRID = f"sweep_params: {{optimizer.lr: {list(range(1000))}, model.depth: {list(range(100))}}}\n"
BASE = "optimizer: {lr: 0.1}\nmodel: {depth: 2}\nseed: 0\n" + "".join(f"option_{n}: {n}\n" for n in range(100))
SMALL = "memory: 0.1\ndisk: 0.1\nruns_per_job: 100\n"
STAGES = {
    "experiments/many.yaml": f"command: bash t.sh\nsweep_params: {{lr: {list(range(100))}}}\nseeds: 10\n{SMALL}",
    "experiments/all.yaml": f"command: bash count.sh {{sources}}\nsources: {{sweep: many, group_by: []}}\n{SMALL}",
    "t.sh": 'echo "score: $*" > results/log.txt\n',
    "count.sh": 'test "$(cat "$1"/*/log.txt | sort -u | wc -l)" = 1000\n',
}


def _add(results: Results, work: str, ours: Taken, plain: Taken) -> None:
    results.add(work, ours.seconds, plain.seconds, 2)
    results.add(f"{work}: memory", ours.megabytes, plain.megabytes, 2, "MB")


def config_files(folder: Path, results: Results, repeats: int) -> None:
    files = {
        "base.yaml": BASE,
        "experiments/config.yaml": "command: python t.py {config}\nconfig_file: base.yaml\n" + GRID,
        "experiments/flags.yaml": "command: python t.py\n" + GRID,
    }
    project = Scratch(folder, [], **files)
    for _ in range(repeats):
        ours, plain = project.run("htsweep show config"), project.run("htsweep show flags")
        _add(results, "`show` of 100,000 config-file runs / as flags", ours, plain)


def fan_in(folder: Path, results: Results, repeats: int) -> None:
    for _ in range(repeats):
        project = Scratch(folder, [], **STAGES)
        plain, ours = project.run("htsweep submit many --wait"), project.run("htsweep submit all --wait")
        _add(results, "a fan-in of 1,000 runs / those runs, 100 a job", ours, plain)
        _add(results, "its `status` / theirs", project.run("htsweep status all"), project.run("htsweep status many"))


def one_line(folder: Path, results: Results, repeats: int) -> None:
    for _ in range(repeats):
        project = Scratch(folder, [], **{"t.py": "import random\nprint('accuracy:', random.random())\n"})
        line = "htsweep run --backend local --seeds 5 -P lr=0.1,0.01 -P env=Hopper,Ant -- python t.py"
        seconds = project.time(f"{line} | grep 'final accuracy'")
        results.add("`htsweep run` of 20 tiny runs, to its table / limit", seconds, 5, 1)
