"""Build and pack environments, in build jobs and interactive shells.

An environment is either a folder of packages, or has its own Python and is packed so that it works in any folder.
"""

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
import zlib
from contextlib import suppress

from .. import PLATFORM_FILE
from ..runtime import machine
from ..tarball import pack, walk
from . import relocate

PREFIX_LENGTH = 200  # a path that is compiled into a program can only be replaced by a shorter one
OLDEST_GLIBC = 28  # 2.28, of EL8
_VERSION_CHECK = (
    "import sys; sys.version_info >= (3, 7) or sys.exit('jobs need Python 3.7 or later, not ' + sys.version[:6])"
)


def pack_folder(folder: str, tarball: str) -> int:
    """Add this machine's platform to a folder of packages, and pack the folder. Return the exit status."""
    try:
        from isal import isal_zlib as engine
    except ImportError:
        engine = zlib  # type: ignore[misc]
    with suppress(FileNotFoundError), open(os.path.join(folder, PLATFORM_FILE), "r+") as stream:
        platform = json.load(stream)
        stream.seek(0)
        json.dump({**platform, **machine.pool_platform()}, stream)
    pack(walk(folder, "packages"), tarball + ".part", engine=engine)
    os.replace(tarball + ".part", tarball)
    return 0


def run_pip(folder: str, *arguments: str) -> int:
    """Run pip so that it installs into `folder` as it would into an environment. Return its exit status.

    Plain `pip install --target` either keeps an old version's files or upgrades every dependency, and it leaves the old
    version's metadata in place.
    """
    os.environ.pop("PIP_TARGET", None)  # it would reach the pip that builds a source package
    command = [sys.executable, "-m", "pip", *arguments]
    if "install" not in arguments:
        return subprocess.call(command)

    def normalize(text: str) -> str:
        return re.sub(r"[-_.]+", "_", text).lower()

    def installed() -> dict[str, list[str]]:
        paths = glob.glob(os.path.join(glob.escape(folder), "*.dist-info"))
        return {path: os.path.basename(path)[: -len(".dist-info")].split("-", 1) for path in paths}

    before, requested = installed(), "_".join(re.findall(r"\w+", normalize(" ".join(arguments))))
    with open(folder + ".pins", "w") as pins:
        for name, version in before.values():
            if f"_{normalize(name)}_" not in f"_{requested}_":
                pins.write(f"{name}=={version}\n")
    pinned = [] if {"-r", "--requirement"} & set(arguments) else ["--constraint", pins.name]
    status = subprocess.call([*command, "--target", folder, "--upgrade", *pinned])
    replaced = {normalize(name) for path, (name, _) in installed().items() if path not in before}
    for path, (name, _) in before.items():
        if normalize(name) in replaced:
            shutil.rmtree(path)
    return status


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
    platform = machine.pool_platform()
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
