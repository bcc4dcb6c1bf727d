"""Timing whole commands side by side, in scratch projects."""

from __future__ import annotations

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

RIGS = Path(__file__).resolve().parents[1] / "tests"
# The usual hand-written recipe: stars become blanks, and tar runs last.
RECIPE = {
    "job.sh": "#!/bin/bash\ntar -xzf code.tar.gz\nmkdir -p results\n"
    '${1//\\*/ } --seed "$2"\ntar -czf "results_$2.tar.gz" results\n',
    "job.sub": """executable = job.sh
arguments = $(cmd) $(Process)
should_transfer_files = YES
transfer_input_files = code.tar.gz
transfer_output_files = results_$(Process).tar.gz
log = job.log
output = logs/$(Process).out
error = logs/$(Process).err
request_memory = $(mem)GB
request_disk = $(disk)GB
queue $(seeds) mem,disk,cmd from commands/s.txt
""",
}
UNMATCHED = "500,1,python*t.py*--lr*{}"  # no slot is this large, so the jobs stay queued
LONG = {
    "t.sh": """awk -v seed=$RANDOM 'BEGIN { srand(seed); print "step,return,loss"
    for (n = 0; n < 1000; n++) print 100 * n "," rand() "," rand() }' > results/log_$HTSWEEP_RUN.csv\n"""
}


@contextmanager
def rig(script: str, *names: str, **settings: str) -> Iterator[list[str]]:
    """While one of the tests' rigs runs, the values that it gives these variables."""
    command = [str(RIGS / script), "run", "bash", "-c", f"printenv {' '.join(names)}; cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=os.environ | settings, stdin=pipe, stdout=pipe, text=True) as running:
        assert running.stdout
        values = [running.stdout.readline().strip() for _ in names]
        if not all(values):
            raise SystemExit(f"tests/{script} did not come up")
        yield values


@dataclass
class Taken:
    seconds: float
    megabytes: float


class Scratch:
    """A project with one sweep, `s`, which the recipe can run too."""

    def __init__(self, parent: Path, lines: list[str], **files: str) -> None:
        self.root = Path(tempfile.mkdtemp(dir=parent))
        for name, text in {**RECIPE, **files, "commands/s.txt": "\n".join(lines) + "\n", "logs/.keep": ""}.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).write_text(text)
        self.run(f"tar -czf code.tar.gz job.sh {' '.join(files)}")

    def run(self, command: str) -> Taken:
        """The time of a shell command, and the memory of its largest process.

        GNU time measures that, because the peak of a child of ours would start at our own.
        """
        with tempfile.TemporaryFile() as said, tempfile.NamedTemporaryFile() as kilobytes:
            words = ["time", "--format", "%M", "--output", kilobytes.name, "bash", "-c", command]
            began = time.perf_counter()
            status = subprocess.call(words, cwd=self.root, stdout=said, stderr=said)
            seconds = time.perf_counter() - began
            if status:
                said.seek(0)
                raise SystemExit(f"`{command}` failed:\n{said.read()[-2000:].decode()}")
            return Taken(seconds, int(kilobytes.read()) / 1024)

    def time(self, command: str) -> float:
        return self.run(command).seconds

    def empty_the_queue(self) -> None:
        ours = f"""-constraint 'regexp("^{self.root}", Iwd)'"""
        self.run(f"condor_rm {ours}; while [[ -n $(condor_q {ours} -limit 1 -af ProcId) ]]; do sleep 0.5; done")


@dataclass
class Results:
    samples: dict[tuple[str, float | None, str], list[tuple[float, float]]] = field(default_factory=dict)

    def add(self, work: str, ours: float, theirs: float, target: float | None = None, unit: str = "s") -> None:
        self.samples.setdefault((work, target, unit), []).append((ours, theirs))

    def print(self) -> None:
        print("| Work | Measured | Against | Median ratio | Target | |\n|---|---|---|---|---|---|")
        for (work, target, unit), pairs in self.samples.items():
            ours, theirs = (statistics.median(side) for side in zip(*pairs))
            ratio = statistics.median(a / b for a, b in pairs)
            verdict = "| |" if target is None else f"{target:.3g} | {'met' if ratio <= target else '**missed**'} |"
            amounts = [f"{amount:.3g} {unit}" if unit else f"{amount:,.0f}" for amount in (ours, theirs)]
            print(f"| {work} | {' | '.join(amounts)} | {ratio:.3g} | {verdict}", flush=True)


Benchmark = Callable[[Path, Results, int], None]
