"""Have a release write a project of small sweeps, one of each kind, for test_stored_formats.py to hold later code to.

    tests/slurm-cluster run tests/condor-pool run python tests/write_released.py RELEASE tests/data/kinds-FORMAT

RELEASE is a checkout of that release. Do this once for each released format, and never again for the same one.
"""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import standins
from conftest import Lab

FILES = {
    "w.py": """
        import os, sys
        lr, seed = int(sys.argv[sys.argv.index("--lr") + 1]), int(os.environ["HTSWEEP_SEED"])
        if (lr, seed) == (2, 1) and not os.environ.get("MENDED"):
            sys.exit("diverged")
        with open("results/log.csv", "w") as log:
            log.write(f"step,return\\n1,0\\n2,{10 * lr + seed}\\n")
        """,
    "e.py": """
        import os, sys
        trained = int(open(sys.argv[1]).read().split(",")[-1])
        if trained == 11 and not os.environ.get("MENDED"):
            sys.exit("diverged")
        with open("results/eval.csv", "w") as log:
            log.write(f"step,return\\n1,{trained + 100}\\n")
        """,
    "method.py": """
        import os
        def experiment(config, variant):
            if variant == {"lr": 2, "seed": 1} and not os.environ.get("MENDED"):
                raise SystemExit("diverged")
            with open(config.output_directory + "/log.csv", "w") as log:
                log.write(f"step,return\\n1,{10 * variant['lr'] + variant['seed']}\\n")
        """,
    "launch.py": """
        import sys, htsweep, method
        grid = {"lr": [1, 2], "seed": range(int(sys.argv[1]))}
        options = (None, False, False, "local")
        htsweep.sweep_function(method.experiment, grid, "function", *options, add_time_to_run_id=None)
        """,
    "commands/packed.txt": "0.25,0.1,w.py --lr 1\n0.5,0.1,w.py --lr 2\n0.25,0.1,w.py --lr 3\n",
    **{
        f"experiments/{name}.yaml": "sources: local\ncheckpoint: log.csv\ncommand: e.py {checkpoint}\n"
        for name in ("evaluation", "waiting")
    },
    **{
        f"commands/{name}.txt": "w.py --lr 1\nw.py --lr 2\n"
        for name in ("local", "ab", "osmo", "azure", "queued", "slurm")
    },
    "experiments/tuned.yaml": "command: w.py\nsweep_params: {lr: [1, 3, 4]}\ntune: {seeds: [1, 2], confirm: 2}\n",
    "experiments/pruned.yaml": "command: bash m.sh --lr 1\nmax_outputs: 20KB\n",
    "m.sh": """
        python w.py "$@" && mv results/log.csv . && echo "$@" > model.pt && head -c 30000 /dev/zero > large.pt
        """,
}
SETTINGS = "memory: 256MB\ndisk: 0.1\ntimeout: 1h\nfollow_interval: 1\nrecovery: {releases: 2}\n"
PYTHON, ROOT = "/home/user/venv/bin/python", "/home/user/project"


def commit_sides(lab):
    """Two tagged commits, whose ids are the same wherever and whenever they are made."""
    who = {"NAME": "t", "EMAIL": "t@example.org", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in who.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    script = "git init -q; git add w.py; for tag in a b; do git commit -qm $tag --allow-empty; git tag $tag; done"
    subprocess.run(["sh", "-ec", script], cwd=lab.root, env=env, check=True)


def repack(path, change):
    """Write a tarball again. `change(name, data)` gives each file's new bytes, or None to leave it out."""
    with tarfile.open(path) as archive:
        files = [
            (member, change(member.name, archive.extractfile(member).read())) for member in archive if member.isfile()
        ]
    with tarfile.open(path, "w:gz") as archive:
        for member, data in files:
            if data is not None:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def run_sweeps(lab):
    subprocess.run([sys.executable, "launch.py", "2"], cwd=lab.root, env=lab.env, check=True)
    lab.cli("submit", "local", 2, status=1)
    lab.cli("submit", "packed", 2, "--runs-per-job", 3, "--backend", "condor", "--wait", status=1)
    lab.cli("submit", "evaluation", "--backend", "condor", "--wait", status=1)
    for cloud in ("osmo", "azure"):
        with getattr(standins, cloud)(lab):
            lab.settings(SETTINGS.replace("follow_interval: 1\n", ""))
            lab.cli("submit", cloud, 2, "--backend", cloud, "--wait", status=1)
    lab.extra = ""
    lab.settings(SETTINGS)
    commit_sides(lab)
    lab.cli("submit", "ab", 2, "--commit", "a", "--commit", "b", status=1)


def run_newer_kinds(lab):
    """Format 1 had none of these."""
    lab.cli("submit", "slurm", 2, "--backend", "slurm", "--wait", status=1)
    lab.cli("submit", "tuned")
    lab.cli("submit", "pruned", 2)
    lab.cli("prune", "pruned", "--files", "model.pt", "--run", 0, "--yes")
    lab.cli("bundle", "tuned", "-o", "results/tuned.bundle.tar.gz")


def leave_in_queue(lab):
    """A batch and a waiting DAG as they are just after submission. The tests hand them to a pool of their own."""
    lab.shim("condor_submit", "echo 1.0 - 1.3")
    lab.shim("condor_submit_dag", "echo 1 job submitted to cluster 2.")
    lab.cli("submit", "queued", 2, "--backend", "condor")
    lab.write("experiments/waiting.yaml", FILES["experiments/waiting.yaml"].replace("local", "queued"))
    lab.cli("submit", "waiting", "--backend", "condor")


def only_what_a_job_needs(name, data):
    needed = ("call.pickle", "plan.json", "htsweep/__init__.py", "functions/__init__.py", "functions/__main__.py")
    return data if name.endswith((*needed, "functions/call.py")) else None


def store(lab, target):
    """Copy the project, with nothing in it of the machine that wrote it, nor of other packages."""
    (lab.root / "t.py").unlink(missing_ok=True)
    for path in lab.root.glob("staging/inputs-*"):
        repack(path, only_what_a_job_needs)
    shutil.rmtree(lab.root / "staging/cache", ignore_errors=True)
    shutil.rmtree(lab.root / "results/.live")  # links, which a test makes again if it needs them
    shutil.copytree(lab.root, target, ignore=shutil.ignore_patterns(".git", "__pycache__"))
    neutral = {sys.executable: PYTHON, str(lab.root): ROOT, os.path.dirname(os.environ["CONDOR_CONFIG"]): "/pool"}
    neutral[f'"{os.uname().nodename}"'] = '"ap"'

    def neutralized(text):
        for real, shown in neutral.items():
            text = text.replace(real, shown)
        return text

    def encoded(match):
        return base64.b64encode(neutralized(base64.b64decode(match[0]).decode()).encode()).decode()

    for path in target.glob("results/*.bundle.tar.gz"):
        repack(path, lambda name, data: neutralized(data.decode()).encode() if name.endswith(".json") else data)
    for path in target.glob("results/**/*"):
        if path.is_file() and path.suffix != ".gz":
            path.write_text(re.sub(r'(?<=contents: ")[^"]+', encoded, neutralized(path.read_text())))


def main(checkout, target):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch, "project"), "local")
        lab.env["PYTHONPATH"] = str(Path(checkout).resolve())
        (lab.root / "t.py").unlink()
        for name, text in FILES.items():
            lab.write(name, text.lstrip("\n"))
        lab.settings(SETTINGS)
        run_sweeps(lab)
        run_newer_kinds(lab)
        expected = {}
        for name in ("local", "packed", "ab", "evaluation", "function", "osmo", "azure", "slurm", "tuned", "pruned"):
            lab.cli("table", name, "--format", "json")
            expected[name] = {"table": json.loads(lab.stdout)["rows"], "runs": lab.runs(name)}
        leave_in_queue(lab)
        lab.write("results/expected.json", json.dumps(expected) + "\n")
        store(lab, Path(target))


if __name__ == "__main__":
    main(*sys.argv[1:])
