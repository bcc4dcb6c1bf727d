"""Leave a Python that is too old for the worker, such as the `python3` of Enterprise Linux 8, which is 3.6.

This module and the package's __init__.py must stay readable by Python 2.7, so they use no newer syntax.
"""

import os
import subprocess
import sys

from . import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE

_NAMES = ["python3." + str(minor) for minor in range(30, 6, -1)] + ["python3", "python"]
_VERSION_CHECK = "import sys; sys.exit(sys.version_info < (3, 7))"


def restart_worker():  # type: () -> None
    """Start the worker again with the newest Python on PATH, or else exit with a message."""
    found = "Python " + sys.version.split()[0]
    if os.path.exists(".archive-unpacked"):  # the program needs the archive's Python, on any machine
        _exit(EXIT_GIVE_UP, "the environment archive has " + found, "build the archive again with a newer Python")
    folders = os.environ.get("PATH", "/usr/local/bin:/usr/bin:/bin").split(os.pathsep)
    for path in (os.path.join(folder, name) for name in _NAMES for folder in folders):
        if os.path.isfile(path) and os.access(path, os.X_OK) and _is_new_enough(path):
            os.execv(path, [path, "-E", "-S"] + sys.argv)  # noqa: RUF005
    step = "set environment.python and run `htsweep env build`, or use another container"
    _exit(EXIT_TRY_ELSEWHERE, "this machine or container has only " + found, step)


def _is_new_enough(python):  # type: (str) -> bool
    """Return whether a Python works and is new enough. Its name does not tell: it may be a shim of pyenv."""
    command = [python, "-E", "-S", "-c", _VERSION_CHECK]
    with open(os.devnull, "r+") as null:
        try:
            return subprocess.call(command, stdin=null, stdout=null, stderr=null) == 0
        except OSError:
            return False


def _exit(status, problem, step):  # type: (int, str, str) -> None
    sys.stderr.write("htsweep: " + problem + "; jobs need 3.7 or later\nhtsweep: " + step + "\n")
    sys.exit(status)
