"""Jobs on machines whose `python3` is 3.6, as on Enterprise Linux 8."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import standins
from conftest import REPOSITORY

SHOW_VERSION = "python3 -c 'import sys; print(sys.version_info[1])'"


@pytest.fixture
def el8(tmp_path):
    """A folder with all that such a machine has on its PATH."""
    python = Path(os.environ.get("HTSWEEP_RIGS", ""), "el8-python/bin/python3")
    standins.require("el8-python", python.exists())
    folder = tmp_path / "el8"
    folder.mkdir()
    (folder / "python3").symlink_to(python)
    for tool in ("bash", "mkdir", "tar", "gzip", "touch"):
        (folder / tool).symlink_to(shutil.which(tool))
    return folder


def run_on(lab, folder, condition="true"):
    """Give jobs this PATH where the condition holds. The submitter's Python is that machine's `python3` too."""
    lab.env["HTSWEEP_PYTHON"] = str(folder / "python3")
    machine = f"{condition} && PATH={folder} || PATH={Path(sys.executable).parent}:/usr/bin:/bin\nexport PATH\n"
    lab.write("condor/job.sh", (REPOSITORY / "condor/job.sh").read_text().replace("\n\n", f"\n{machine}", 1))
    lab.sweep(SHOW_VERSION)


@pytest.mark.slow
@pytest.mark.parametrize("has_python3", [True, False])
def test_a_newer_python_under_another_name_runs_the_worker_and_the_program(local, el8, has_python3):
    (el8 / f"python3.{sys.version_info[1]}").symlink_to(os.path.realpath(sys.executable))
    if has_python3:
        local.write(el8 / "python3.29", "#!/bin/sh\nexit 127").chmod(0o755)  # as pyenv leaves them
    else:
        (el8 / "python3").unlink()
    run_on(local, el8)
    local.cli("submit", "s", 2)
    assert local.log(0) == local.log(1) == f"{sys.version_info[1]}\n"


@pytest.mark.slow
def test_with_no_newer_python_another_machine_is_tried(queue, el8):
    run_on(queue, el8, f"mkdir {queue.outside}/first 2>/dev/null")
    queue.env["HTSWEEP_PYTHON"] = "/absent/python3"
    queue.cli("submit", "s", "--wait")
    assert [(run["state"], run["attempts"]) for run in queue.runs()] == [("done", 2)]


@pytest.mark.slow
def test_the_last_failure_names_the_cause_and_the_next_step(queue, el8):
    run_on(queue, el8)
    said = queue.said("submit", "s", "--wait", "-s", "recovery.machine_retries=0", status=1)
    assert "has only Python 3.6" in said and "htsweep env build" in said


@pytest.mark.slow
def test_an_archive_with_an_old_python_is_not_replaced_by_the_machines(local, el8):
    (local.outside / "env/bin").mkdir(parents=True)
    (local.outside / "env/bin/python").symlink_to((el8 / "python3").resolve())
    local.settings(
        f"environment: {{archive: {shutil.make_archive(local.outside / 'env', 'gztar', local.outside / 'env')}}}"
    )
    local.sweep(SHOW_VERSION)
    assert "the archive has Python 3.6" in local.said("submit", "s", status=1)
