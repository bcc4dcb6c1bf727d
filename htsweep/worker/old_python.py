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
    found = "Python " + ".".join(map(str, sys.version_info[:2])) + "; jobs need 3.7 or later"
    if os.path.exists(".archive-unpacked"):  # the program needs the archive's Python, on any machine
        _exit(EXIT_GIVE_UP, "the archive has " + found, "make environment.archive again with a newer Python")
    folders = os.environ.get("PATH", "/usr/local/bin:/usr/bin:/bin").split(os.pathsep)
    for path in (os.path.join(folder, name) for name in _NAMES for folder in folders):
        if os.path.isfile(path) and os.access(path, os.X_OK) and _is_new_enough(path):
            os.execv(path, [path, "-E", "-S"] + sys.argv)  # noqa: RUF005
    steps = ["use a container that has a newer Python,", "or set environment.python and run `htsweep env build`"]
    _exit(EXIT_TRY_ELSEWHERE, "this machine has only " + found, *steps)


def _is_new_enough(python):  # type: (str) -> bool
    """Return whether a Python works and is new enough. Its name does not tell: it may be a shim of pyenv."""
    command = [python, "-E", "-S", "-c", _VERSION_CHECK]
    with open(os.devnull, "r+") as null:
        try:
            return subprocess.call(command, stdin=null, stdout=null, stderr=null) == 0
        except OSError:
            return False


def _exit(status, *lines):  # type: (int, *str) -> None
    """Print the lines and exit. They are short, because `status` cuts long ones."""
    sys.stderr.writelines("htsweep: " + line + "\n" for line in lines)
    sys.exit(status)
