"""A training program that knows nothing of htsweep, and that a test can hold at any step."""

from htsweep.testing import until

# It logs a return of `rate` for each step. While the file GATE holds a number, it goes no further than that step.
TRAINER = """
import argparse, json, os, signal, sys, time
parser = argparse.ArgumentParser()
for flag, default in dict(seed=0, rate=1.0, total_steps=10, pause=0.0, slow_save=0.0, nan_from=99, hog_at=99).items():
    parser.add_argument("--" + flag.replace("_", "-"), type=type(default), default=default)
parser.add_argument("--resume", nargs="?", const="saved/state.ckpt")
parser.add_argument("--log-mode", default="a")
given, _ = parser.parse_known_args()
step = json.load(open(given.resume)) if given.resume else 0

def save(*stopped):
    time.sleep(given.slow_save if stopped else 0)
    os.makedirs("saved", exist_ok=True)
    with open("saved/state.ckpt", "w") as state:
        json.dump(step, state)
    if stopped:
        print("saved at", step)
        sys.exit(0)

def is_held():
    try:
        return step >= int(open(GATE).read())
    except (FileNotFoundError, ValueError):
        return os.path.exists(GATE)

signal.signal(signal.SIGTERM, save)
print("from step", step, os.environ.get("TOKEN", ""))
log = open("results/log.csv", given.log_mode if step else "w", buffering=1)
if not log.tell():
    log.write("step,loss,return\\n")
while step < given.total_steps:
    while is_held():
        time.sleep(0.05)
    step += 1
    log.write(f"{step},{1 / step},{given.rate * step + given.seed if step < given.nan_from else 'nan'}\\n")
    print("step", step)
    with open(GATE + ".tally", "a") as tally:
        tally.write(f"{given.rate:g} {given.seed} {step}\\n")
    held = b"x" * 300 * 1024**2 if step >= given.hog_at else b""
    time.sleep(400 if held else given.pause)
save()
"""


class PausableRuns:
    def __init__(self, lab, *options, settings="", resources="0.25,0.1"):
        self.lab, self.gate = lab, lab.outside / "gate"
        lab.write("walk.py", f"GATE = {str(self.gate)!r}\n{TRAINER}")
        lab.settings(f"live_interval: 1\n{settings}")
        lab.sweep(*(f"walk.py {words}" for words in options or [""]), resources=resources)

    def start(self, *words, held_at):
        """Submit, and return once the sweep is on record."""
        self.hold_at(held_at)
        self.submitter = self.lab.start(*(words or ["submit", "s"]))
        if self.lab.backend != "local":
            assert self.submitter.wait() == 0, self.submitter.stderr.read()
        until(lambda: self.lab.batches() and "running" in self.lab.counts())

    def hold_at(self, step):
        self.gate.write_text(str(step))

    def release(self):
        self.gate.unlink()

    def reported(self, *steps, runs=slice(None)):
        """Wait until the runs have reported these steps, and return them."""

        def arrived():
            found = self.lab.runs()[runs]
            return found if tuple((run["progress"] or {}).get("step") for run in found) == steps else None

        return until(arrived)

    def taken(self):
        """Every step that was ever taken, as (rate, seed, step)."""
        tally = self.lab.outside / "gate.tally"
        return (
            sorted(tuple(map(int, line.split())) for line in tally.read_text().splitlines()) if tally.exists() else []
        )
