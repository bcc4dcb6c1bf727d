"""A project in a temporary folder, driven through the real command line."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tarfile
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

T = TypeVar("T")

# The project's t.py. It saves its arguments and environment, and does what its flags say.
PROGRAM = """
import json, os, sys, time
from pathlib import Path
def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default
run, seed = os.environ["HTSWEEP_RUN"], os.environ.get("HTSWEEP_SEED")
Path("results").mkdir(exist_ok=True)
Path(f"results/{run}.json").write_text(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "version": 1}))
print("out of", run)
print("err of", run, file=sys.stderr)
while flag("--until") and not os.path.exists(flag("--until")):
    time.sleep(0.1)
if flag("--tally"):
    with open(flag("--tally"), "a") as tally:
        tally.write(run + "\\n")
if seed in flag("--bad-seeds", "").split(",") and not os.path.exists(flag("--mended", "")):
    raise KeyError("reward")
sys.exit(int(flag("--exit", 0)))
"""


def until(condition: Callable[[], T], seconds: float = 180) -> T:
    """Wait until `condition` returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came"
        time.sleep(0.25)
    return result


def alive(pid: int | str) -> bool:
    """Return whether a process of this machine is running. A zombie is not."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def restore_ctrl_c() -> None:
    """Stop ignoring SIGINT. Tests that a script starts in the background ignore it, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class ScratchProject:
    """A new project for one test. As a context manager, it ends the commands that are still running.

    Methods that take the `name` of a sweep default to "s".

    Args:
        root: The project's folder. Its parent is `outside`, where tests and their jobs share files.
        backend: The project's `backend` setting.
        extra: Whole lines of htsweep.yaml that the backend needs. They stay whatever a test passes to `settings`.
    """

    def __init__(self, root: Path, backend: str, extra: str = "") -> None:
        self.root, self.backend, self.extra, self.outside = root, backend, extra, root.parent
        self.env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.env["XDG_STATE_HOME"] = str(self.outside / "state")
        self.children: list[subprocess.Popen[str]] = []
        self.write("t.py", PROGRAM)
        self.settings("")

    def __enter__(self) -> ScratchProject:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for child in self.children:
            if child.poll() is None:
                child.terminate()
                child.wait()

    # Writing the project

    def write(self, name: str | Path, text: str) -> Path:
        """Write a file, without the text's common indentation, and return its path."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def settings(self, text: str) -> None:
        """Replace htsweep.yaml with these settings, after `backend` and `extra`."""
        self.write("htsweep.yaml", f"backend: {self.backend}\n{self.extra}" + textwrap.dedent(text))

    def sweep(self, *commands: str, name: str = "s", resources: str = "0.25,0.1") -> None:
        """Write a command file."""
        self.write(f"commands/{name}.txt", "".join(f"{resources},{command}\n" for command in commands))

    def shell_sweep(self, *scripts: str, **settings: Any) -> None:
        """Write a sweep with a run for each bash script, and replace the settings."""
        self.settings(yaml.safe_dump({"seed_args": [], **settings}))
        for number, script in enumerate(scripts):
            self.write(f"{number}.sh", f"set -e\n{script}\n")
        self.sweep(*(f"bash {number}.sh" for number in range(len(scripts))))

    # Running commands

    def start(self, *arguments: object, **options: Any) -> subprocess.Popen[str]:
        """Start an htsweep command in the background. `options` are for `Popen`."""
        command = [sys.executable, "-m", "htsweep", *map(str, arguments)]
        pipe = subprocess.PIPE
        options = {"stdout": pipe, "stderr": pipe, "text": True, "preexec_fn": restore_ctrl_c, **options}
        self.children.append(subprocess.Popen(command, cwd=self.root, env=self.env, **options))
        return self.children[-1]

    def _run(self, arguments: list[str], timeout: float) -> tuple[int, str, str]:
        child = self.start(*arguments)
        out, err = child.communicate(timeout=timeout)
        return child.returncode, out, err

    def cli(self, *arguments: object, status: int | None = 0, timeout: float = 420) -> str:
        """Run an htsweep command, check its exit status unless that is None, and return its stdout and stderr.

        The attribute `stdout` keeps the first alone.
        """
        code, self.stdout, err = self._run([*map(str, arguments)], timeout)
        assert "Traceback (most recent call last):\n  File" not in err, err
        assert status is None or code == status, self.stdout + err
        return self.stdout + err

    def said(self, *arguments: object, **options: Any) -> str:
        """Do as `cli`, and join the wrapped lines of the output."""
        return " ".join(self.cli(*arguments, **options).split())

    def json(self, *arguments: object) -> Any:
        """Run a command with --json, and return what it printed."""
        self.cli(*arguments, "--json")
        return json.loads(self.stdout)

    def runs(self, name: str = "s") -> list[dict[str, Any]]:
        return self.json("status", name)["runs"]

    def counts(self, name: str = "s") -> dict[str, int]:
        return self.json("status", name)["counts"]

    def unsaved_outputs(self, run: int = 0) -> dict[str, tuple[int, str]]:
        """Return the size of each file that a run did not save, and the reason."""
        return {row["name"]: (row["bytes"], row["why"]) for row in self.runs()[run]["left_behind"]}

    def scores(self, name: str = "s", *options: object) -> list[float]:
        """Return the score of each done run, from `htsweep table`."""
        self.cli("table", name, "--runs", "--format", "json", *options)
        return [row["score"] for row in json.loads(self.stdout)["rows"] if row["state"] == "done"]

    # Reading files

    def results(self, name: str = "s") -> Path:
        return self.root / "results" / name

    def merged(self, run: int, name: str = "s") -> Any:
        """Return the JSON that a run saved as RUN.json, as PROGRAM does."""
        return json.loads((self.results(name) / "merged" / f"{run}.json").read_text())

    def files(self, name: str = "s") -> dict[str, str]:
        """Return the text of each file in merged/."""
        top = self.results(name) / "merged"
        return {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*") if path.is_file()}

    def tarball(self, path: str | Path, name: str = "s") -> dict[str, str]:
        """Return the text of each file in one of the sweep's tarballs."""
        with tarfile.open(self.results(name) / path) as archive:
            streams = {member.name: archive.extractfile(member) for member in archive if member.isfile()}
            return {file: stream.read().decode() for file, stream in streams.items() if stream}

    def log(self, run: int, stream: str = "out", name: str = "s") -> str:
        return (self.results(name) / f"logs/run_{run}.{stream}").read_text()

    def batches(self, name: str = "s") -> list[dict[str, Any]]:
        """Return the manifests of the batches that reached the scheduler, in order."""
        paths = sorted(self.results(name).glob("records/batch_*/manifest.json"), key=lambda p: int(p.parent.name[6:]))
        return [json.loads(path.read_text()) for path in paths if not path.with_name("void.json").exists()]

    def tallied(self) -> list[int]:
        """Return the runs that wrote their number to the file `tally` in `outside`, once for each time."""
        return sorted(map(int, (self.outside / "tally").read_text().split()))

    def tree(self) -> dict[Path, bytes | None]:
        """Return every path in the project, with each file's bytes."""
        return {path: path.read_bytes() if path.is_file() else None for path in self.root.rglob("*")}
