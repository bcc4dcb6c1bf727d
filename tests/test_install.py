"""htsweep as a user installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import REPOSITORY

from htsweep.testing import PROGRAM


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_writes_a_working_project(tmp_path, source):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    env = {**os.environ, "PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    copy, project = tmp_path / "copy", tmp_path / "project"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", cwd=copy)  # by way of the sdist
        requirement = next(copy.glob("dist/*.whl"))
    else:
        run("sh", "-c", "git init -q; git add .; git -c user.name=t -c user.email=t@example.org commit -qm c", cwd=copy)
        requirement = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", "venv")
    run("pip", "install", "-q", "--no-compile", requirement)
    shutil.rmtree(copy)
    run("htsweep", "init", project)
    assert (project / "results").is_dir() and (REPOSITORY / "results/.gitkeep").exists()
    assert "train.txt: 12 lines" in run("python", "generate_commands.py", cwd=project)
    (project / "train.py").write_text(PROGRAM)
    run("./submit.sh", "demo", "1", "--wait", cwd=project)
    assert len(list(project.glob("results/demo/merged/*.json"))) == 4
