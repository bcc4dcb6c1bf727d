"""Wheels, lock files and container definitions from which tests build environments."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

IMPORT = "python -c 'import only_here; print(only_here.ANSWER)'"
SMALL_BUILD = "environment: {build_memory: 1, build_disk: 1, build_cpus: 1}"


def wheel(folder, answer=42):
    path = folder / f"only_here-{answer}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: only_here\nVersion: {answer}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("only_here.py", f"ANSWER = {answer}")
        for name, text in files.items():
            archive.writestr(f"only_here-{answer}.dist-info/{name}", text)
    return path


def describe_a_container(lab):
    python = Path("/usr/bin/python3").resolve()
    programs = [*map(shutil.which, ("bash", "sh", "tar", "gzip", "mkdir", "env", "ls", "sleep", "cat"))]
    binaries = [python, *programs, *Path("/usr/lib", python.name, "lib-dynload").glob("*.so")]
    libraries = set(
        re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout)
    )
    files = [f"{path} /bin/{Path(path).name}" for path in programs] + [f"{python} /usr/bin/python3", *libraries]
    files += [f"/usr/lib/{python.name}", "/usr/bin/env"]
    lab.write("image.def", "Bootstrap: scratch\n%files\n" + "\n".join(files) + "\n")
    lab.settings(
        "environment: {definition: image.def, build_memory: 2, build_disk: 2}\n"
        f"env: {{PATH: '{os.environ['PATH']}', APPTAINER_IGNORE_SUBUID: 1}}"  # the pool's user has one uid only
    )


REPORT = """
import json, os, platform, subprocess
from importlib import metadata
names = {"six", "idna", "iniconfig", "only_here", "mine"}
versions = {one.name: one.version for one in metadata.distributions() if one.name in names}
print(json.dumps({"python": ".".join(platform.python_version_tuple()[:2]), **versions}))
"""


PROJECT = """
[project]
name = "mine"
version = "1.0"
requires-python = ">=3.9"
dependencies = ["six>=1.10"]
optional-dependencies = {web = ["idna==3.6"]}
[dependency-groups]
dev = ["iniconfig==2.0.0"]
"""


PACKAGED = """
[project.scripts]
greet = "mine:greet"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def uv_lock(lab, *words):
    command = [Path(sys.executable).with_name("uv"), "lock", "-q", "--no-cache", "--python", sys.executable, *words]
    subprocess.run(command, cwd=lab.root, check=True)


# A lock as uv writes one, without the places that its packages come from.
LOCK = """
version = 1
requires-python = ">=3.9"
[[package]]
name = "mine"
source = { virtual = "." }
[package.metadata]
requires-dist = [
    { name = "idna", marker = "extra == 'web'", specifier = "==3.6" },
    { name = "six", specifier = ">=1.10" },
]
[package.metadata.requires-dev]
dev = [{ name = "iniconfig", specifier = "==2.0.0" }]
"""
