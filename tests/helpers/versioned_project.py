"""A project whose scores show which version of its code and inputs each run used."""

import json

# Its score is the sum of all that it depends on.
PROGRAM = """
import argparse, glob, importlib, os, time
parser = argparse.ArgumentParser()
for flag, default in (("--algo", "base"), ("--seed", 0), ("--lr", 0.0), ("--until", "")):
    parser.add_argument(flag, type=type(default), default=default)
args, _ = parser.parse_known_args()
while args.until and args.seed and not os.path.exists(args.until):
    time.sleep(0.1)
score = importlib.import_module("methods." + args.algo).SCORE + int(os.environ.get("BONUS", 0))
score += sum(int(open(name).read()) for name in ["config.txt", *glob.glob("parts/*"), *glob.glob("extra.txt")])
open("log.csv", "w").write(f"step,return\\n1,0\\n2,{score + args.seed / 100}\\n")
"""


def project(lab, *lines, settings="", seeds=2):
    lab.write("p.py", PROGRAM)
    for name, text in {"methods/base.py": "SCORE = 1", "methods/ours.py": "SCORE = 2", "config.txt": "10"}.items():
        lab.write(name, text)
    lab.write("parts/a", "0"), lab.write("data/x", "0")
    lab.sweep(*(lines or ["p.py --algo base", "p.py --algo ours"]))
    lab.settings("inputs: [data]\nenv: {BONUS: 0}\n" + settings)
    if seeds:
        lab.cli("submit", "s", seeds, "--wait")
    return lab


def stale(lab, name="s"):
    return [run["stale"] for run in lab.runs(name)]


def rows(lab, *words):
    lab.cli("table", *(words or ["s"]), "--format", "json")
    return json.loads(lab.stdout)["rows"]


def means(lab, *words):
    return sorted((int(row["mean"]), row.get("seeds") or row["runs"]) for row in rows(lab, *words))
