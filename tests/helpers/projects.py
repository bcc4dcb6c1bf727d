"""Set up a test's project: programs, settings, the examples, and sweeps that earlier releases wrote."""

import json
import shutil
import subprocess
import sys

from conftest import REPOSITORY

NO_CHIRP = "submit: {My.WantIOProxy: false, My.WantRemoteUpdates: false, My.WantDelayedUpdates: false}\n"
SMALL_RESOURCES = "memory: 0.25\ndisk: 0.1\n"


def with_examples(lab):
    shutil.copytree(REPOSITORY / "examples", lab.root / "examples")
    for name in ("train.py", "evaluate.py"):
        shutil.copy(REPOSITORY / name, lab.root)
    return lab


def run_python(lab, *words):
    done = subprocess.run([sys.executable, *words], cwd=lab.root, env=lab.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


RELEASED_PROJECTS = {format: REPOSITORY / f"tests/data/kinds-{format}" for format in (1, 3)}
RELEASED_EXPECTATIONS = {
    format: json.loads((folder / "results/expected.json").read_text()) for format, folder in RELEASED_PROJECTS.items()
}


def copy_released_project(lab, format=1):
    """Copy in the project that the release with this storage format wrote."""
    shutil.copytree(RELEASED_PROJECTS[format], lab.root, dirs_exist_ok=True)
    (lab.root / "t.py").unlink(missing_ok=True)  # of these runs, the whole snapshot counts
    lab.expected = RELEASED_EXPECTATIONS[format]
    return lab


def write_at_second(name, second, content=None):
    """Return a shell line that writes a file, dated at the given second of a fixed minute."""
    write = f"head -c {content} /dev/zero" if isinstance(content, int) else f"echo {content or name}"
    return f"mkdir -p $(dirname {name}); {write} > {name}; touch -d '2026-01-01 00:00:{second:02}' {name};"


def staging_settings(lab):
    """Create a staging area, and return the settings that stage nearly every result there."""
    (lab.outside / "staging").mkdir()
    return f"staging: {lab.outside}/staging\nstage_results_above: 0.0001MB\n"
