"""A simulated user who works on three sweeps, from a laptop and on the access point, and records the output."""

import json
import subprocess
import sys
import time
from pathlib import Path

SEEDS = 10
PLAIN = {"single": 31, "packed": 54}  # each one's configurations
SWEEPS = (*PLAIN, "race")
OWN_SETTINGS = {
    "single": "max_idle: 20",
    "packed": "runs_per_job: 9",
    "race": "tune: {keep: [12, 4], confirm: 18}",  # with 100 configurations, 150 runs
}
PATIENCE = 300  # seconds for a command


class Researcher:
    def __init__(self, laptop, there, diary, seed):
        self.laptop, self.there = laptop, there
        self.seeds = 1  # raised as the storm goes on, so that there is something to submit throughout
        self.said = []  # each command that was not killed, with its output
        self.done = {}  # when each run was first shown as done
        self.failed = {}  # the last cause of each run that was ever shown as failed
        self.undone = set()  # the runs that were shown as something else afterwards
        laptop.write("program.py", Path(__file__).with_name("program.py").read_text())
        laptop.settings(f"""
            host_dir: {there}
            env: {{DIARY: {diary}, FATE: "{seed}"}}
            memory: 128MB
            disk: 20MB
            merge_as: "{{param.x}}-{{seed}}"
            follow_interval: 5
        """)
        for sweep in SWEEPS:
            values = list(range(PLAIN.get(sweep, 100)))
            text = f"command: python program.py --sweep {sweep}\nsweep_params: {{x: {values}}}\n{OWN_SETTINGS[sweep]}\n"
            laptop.write(f"experiments/{sweep}.yaml", text)

    def submission(self, sweep):
        return ["submit", sweep, *([str(self.seeds)] if sweep in PLAIN else [])]

    def start(self, words, from_laptop):
        folder, env = (self.laptop.root, self.laptop.env) if from_laptop else (self.there, None)
        command, pipe = [sys.executable, "-m", "htsweep", *words], subprocess.PIPE
        return subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=pipe, text=True)

    def finish(self, command):
        """Return the output of a command that succeeded. It may fail on a full disk, or without a scheduler."""
        out, err = command.communicate(timeout=PATIENCE)
        self.said.append((" ".join(command.args[3:]), command.returncode, err))
        return None if command.returncode else out

    def run(self, *words, from_laptop=False):
        return self.finish(self.start(words, from_laptop))

    def poll(self):
        """Return the status of each sweep that has one."""
        found = {}
        for sweep in SWEEPS:
            if said := self.run("status", sweep, "--json"):
                found[sweep] = json.loads(said)
                self._remember(sweep, found[sweep]["runs"])
        return found

    def _remember(self, sweep, runs):
        for run in runs:
            name = f"{sweep}-{run['params']['x']}-{run['seed']}"
            if run["state"] == "failed":
                self.failed[name] = f"{run['failure']}: {run['detail']}"
            if run["state"] == "done":
                self.done.setdefault(name, time.time())
            elif name in self.done:
                self.undone.add(f"{name} ({run['state']}: {run['detail']})")
