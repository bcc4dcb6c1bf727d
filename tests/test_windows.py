"""On Windows, htsweep says to use WSL."""

import subprocess
import sys

import pytest

AS_ON_WINDOWS = "import runpy, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; sys.argv[1:] = ['list']"


@pytest.mark.parametrize(
    "start", ["import htsweep", "from htsweep.cli import program", "runpy.run_module('htsweep', run_name='__main__')"]
)
def test_every_entry_point_gives_one_message_and_no_traceback(start, tmp_path):
    command = [sys.executable, "-c", f"{AS_ON_WINDOWS}; {start}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    problem, hint = done.stderr.splitlines()
    assert done.returncode == 1 and problem.startswith("error: ") and "WSL" in hint
