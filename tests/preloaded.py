"""Commands forked from a process that has done their imports, which are most of a short command's time.

That would hide a missing import, so test_cold_starts.py also starts every command as a user would.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import htsweep

HEAVY = ["jinja2", "pathspec", "tqdm", "yaml", "matplotlib.figure", "isal.igzip", "scipy.special"]
CLIENTS = ["azure.batch", "azure.storage.blob"]  # those that are not installed are passed over
PACKAGE = Path(htsweep.__file__).parent
MODULES = [path.relative_to(PACKAGE.parent).with_suffix("").parts for path in sorted(PACKAGE.rglob("*.py"))]
OURS = [".".join(parts) for parts in MODULES if not {"__init__", "__main__", "testing"} & set(parts)]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([*HEAVY, *CLIENTS, *OURS])


def _command(words, folder, env, files):
    from htsweep.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, os.fspath(folder))  # as `python -m` does
    for number, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), number)
    sys.exit(main(words))


def run(words, folder, env, timeout):
    """The exit status, stdout and stderr."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        child = FORKS.Process(target=_command, args=(words, folder, env, [out.name, err.name]), daemon=True)
        child.start()
        child.join(timeout)
        if child.is_alive():
            child.terminate()
            raise TimeoutError(f"{words} did not end")
        return child.exitcode, out.read(), err.read()
