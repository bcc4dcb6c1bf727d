"""A build job: make an environment with a Python of its own, and pack it so that it works in any folder."""

from __future__ import annotations

import glob
import inspect
import json
import mmap
import os
import re
import shutil
import subprocess
import sys

from . import PLATFORM_FILE, relocate, slot
from .pack import pack, walk

PREFIX_LENGTH = 200  # a path that is compiled into a program can only be replaced by a shorter one
OLDEST_GLIBC = 28  # 2.28, of EL8
_VERSION_CHECK = (
    "import sys; sys.version_info >= (3, 7) or sys.exit('jobs need Python 3.7 or later, not ' + sys.version[:6])"
)


def build_environment(installer: str, script: str, tarball: str) -> int:
    """Build and pack an environment, and return the exit status. Call this in the project's folder.

    `script` holds the recipe's shell commands.
    """
    work = os.getcwd()
    scratch = os.path.join(os.path.dirname(work), "build")
    prefix = os.path.join(scratch, "env").ljust(PREFIX_LENGTH, "_")
    os.makedirs(scratch, exist_ok=True)
    micromamba = os.path.join(scratch, "micromamba")
    shutil.copyfile(installer, micromamba)
    os.chmod(micromamba, 0o755)
    env = _build_variables(scratch)
    env.update(HTSWEEP_PREFIX=prefix, HTSWEEP_MICROMAMBA=micromamba)
    for command in (["bash", "-ec", script], [os.path.join(prefix, "bin/python"), "-c", _VERSION_CHECK]):
        if subprocess.call(command, env=env, stdout=sys.stderr):
            return 1
    _make_relocatable(prefix, work)
    pack((entry for entry in walk(prefix, "") if entry[1]), tarball + ".part")
    os.replace(tarball + ".part", tarball)
    return 0


def _build_variables(scratch: str) -> dict[str, str]:
    env = {"CONDA_OVERRIDE_GLIBC": f"2.{OLDEST_GLIBC}"}
    for name, value in os.environ.items():
        # The submitter's settings may name files that this machine does not have.
        absent = name != "PATH" and value.startswith("/") and not os.path.exists(value)
        if not absent and name not in ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
            env[name] = value
    mamba = os.path.join(scratch, "mamba")
    env.update(MAMBA_ROOT_PREFIX=mamba, CONDA_PKGS_DIRS=mamba, MAMBA_REGISTER_ENVS="false", PYTHONNOUSERSITE="1")
    return env


def _make_relocatable(prefix: str, work: str) -> None:
    """Make the environment relocatable: note the files that hold its path, and add the script that rewrites them."""
    files = []
    for path, name in walk(prefix, ""):
        if os.path.islink(path):
            _make_relative(path, prefix)
        elif os.path.isfile(path) and not name.endswith(".pyc") and _contains_path(path, prefix, work):
            files.append(name)
    platform = slot.pool_platform()
    if is_portable(prefix):
        platform["pool_system"] = ""
    notes = {
        relocate.PATHS_FILE: json.dumps({"prefix": prefix, "work": work, "files": files}),
        PLATFORM_FILE: json.dumps(platform),
        "bin/conda-unpack": inspect.getsource(relocate),
    }
    for name, text in notes.items():
        with open(os.path.join(prefix, name), "w") as stream:
            stream.write(text)


def _make_relative(link: str, prefix: str) -> None:
    target = os.readlink(link)
    if target.startswith(prefix):
        os.unlink(link)
        os.symlink(os.path.relpath(target, os.path.dirname(link)), link)


def _contains_path(path: str, *places: str) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(os.fsencode(place)) >= 0 for place in places)


def is_portable(prefix: str) -> bool:
    """Return whether no package was compiled here or chosen for this machine's C library. conda's never are."""
    for wheel in glob.glob(os.path.join(glob.escape(prefix), "lib/python*/site-packages/*.dist-info/WHEEL")):
        installer = _read_text(os.path.join(os.path.dirname(wheel), "INSTALLER")).strip()
        tags = " ".join(re.findall(r"^Tag: (.*)", _read_text(wheel), re.M))
        old_enough = any(int(minor) <= OLDEST_GLIBC for minor in re.findall(r"manylinux_2_(\d+)", tags))
        if installer.startswith(("pip", "uv", "Poetry")) and not (old_enough or re.search(r"-any\b|manylinux\d", tags)):
            return False
    return True


def _read_text(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, errors="replace") as stream:
        return stream.read()
