"""Install and pack packages, for build jobs and interactive shells."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
import subprocess
import sys
import zlib
from contextlib import suppress

from . import PLATFORM_FILE, slot
from .pack import pack, walk


def pack_folder(folder: str, tarball: str) -> int:
    """Add this machine's platform to a folder of packages, and pack the folder. Return the exit status."""
    try:
        from isal import isal_zlib as engine
    except ImportError:
        engine = zlib  # type: ignore[misc]
    with suppress(FileNotFoundError), open(os.path.join(folder, PLATFORM_FILE), "r+") as stream:
        platform = json.load(stream)
        stream.seek(0)
        json.dump({**platform, **slot.pool_platform()}, stream)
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
