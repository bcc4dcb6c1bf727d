"""Check that each run was done exactly once, by the program's diary and the pool's log and not by htsweep's."""

import hashlib
import json
import re
import tarfile
import time
from collections import Counter, defaultdict

from .researcher import PLAIN, SEEDS, SWEEPS

EVENT = re.compile(r"^(\d{3}) \((\d+)\.(\d+)\.\d+\) (\S+ \S+) (.*?)^\.\.\.$", re.M | re.S)
INTERRUPTIONS = {"004": "evicted", "007": "shadow failed", "012": "held", "024": "not reconnected"}


class Evidence:
    def __init__(self, diary, pool_log):
        self.entries = defaultdict(list)  # by run
        for line in (diary / "entries").read_text().splitlines():
            entry = json.loads(line)
            self.entries[entry["run"]].append(entry)
        self.interrupted = defaultdict(list)  # when, by job
        self.counts = Counter(entry["what"] for entries in self.entries.values() for entry in entries)
        for kind, cluster, process, when, text in EVENT.findall(pool_log.read_text()):
            if kind in INTERRUPTIONS and not _is_a_needless_repeat(text):
                job = f"{int(cluster)}.{int(process)}"
                self.interrupted[job].append(time.mktime(time.strptime(when, "%Y-%m-%d %H:%M:%S")))
                self.counts[_cause(kind, text)] += 1

    def finishes(self, run):
        return [entry for entry in self.entries[run] if entry["what"] == "finished"]


def _is_a_needless_repeat(text):
    """Return whether a job that had ended was requeued for a reason other than a bad machine."""
    return "requeued" in text and not re.search(r"return value (132|213)\)", text)


def _cause(kind, text):
    if "requeued" in text:
        return "sent to another machine"
    if "No space" in text:
        return "stopped by the full disk"
    return "held for memory" if kind == "012" and "memory" in text else INTERRUPTIONS[kind]


def find_problems(researcher, evidence):
    """Yield a line for each thing that is wrong."""
    statuses = researcher.poll()
    yield from _check_sweeps(researcher, statuses)
    for sweep, status in statuses.items():
        scores = json.loads(researcher.run("table", sweep, "--runs", "--format", "json", from_laptop=True))["rows"]
        scores = {row["run"]: row["score"] for row in scores}
        for run in status["runs"]:
            name = f"{sweep}-{run['params']['x']}-{run['seed']}"
            if run["state"] != "done":
                yield f"{name} is {run['state']}: {run['detail']}"
                continue
            yield from check_attempts(name, evidence, researcher.done[name])
            yield from _check_files(researcher, name, run["run"], evidence.finishes(name)[-1], scores[run["run"]])
    yield from (f"{run} ran, and is not done" for run in evidence.entries.keys() - researcher.done.keys())
    yield from (f"{run} had been shown as done" for run in researcher.undone)
    yield from (f"`{words}` crashed:\n{err}" for words, _, err in researcher.said if "Traceback" in err)


def _check_sweeps(researcher, statuses):
    if len(statuses) < len(SWEEPS):
        yield "a sweep has no status"
        return
    for sweep, configurations in PLAIN.items():
        if len(statuses[sweep]["runs"]) != configurations * SEEDS:
            yield f"{sweep} has {len(statuses[sweep]['runs'])} runs"
    (best,) = json.loads(researcher.run("best", "race", "--json"))["best"]
    if (best["params"], best["confirming_seeds"]) != ({"x": 37}, 18):
        yield f"tuning ended with {best}"


def check_attempts(name, evidence, shown_done):
    """Yield needless repeats. Only an attempt that was interrupted before it returned its files may be repeated."""
    entries, (*earlier, last) = evidence.entries[name], evidence.finishes(name)
    if any(entry["what"] == "overlapped" for entry in entries):
        yield f"{name} ran twice at once"
    if any(entry["time"] > min(shown_done, last["time"]) for entry in entries):
        yield f"{name} began again after it was done"
    for entry in earlier:
        evidence.counts["finished, and were interrupted before their files were returned"] += 1
        if not any(entry["time"] - 5 <= when <= last["time"] for when in evidence.interrupted[entry["job"]]):
            yield f"{name} was done twice, though its job {entry['job']} was not interrupted"


def _check_files(researcher, name, number, written, score):
    sweep, _, folder = name.partition("-")
    with tarfile.open(researcher.there / f"results/{sweep}/results_{number}.tar.gz") as tarball:
        copies = {"tarball": tarball.extractfile("results/weights").read()}
    for place, root in (("merged/", researcher.there), ("the laptop's merged/", researcher.laptop.root)):
        copies[place] = (root / f"results/{sweep}/merged/{folder}/weights").read_bytes()
    for place, weights in copies.items():
        if hashlib.sha256(weights).hexdigest() != written["weights"]:
            yield f"{name} has other bytes in {place} than it wrote"
    if score != written["score"]:
        yield f"{name} scored {written['score']}, and the table says {score}"
