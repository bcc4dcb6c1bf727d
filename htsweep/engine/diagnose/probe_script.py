"""The program of the probe job. It prints one line of JSON with facts about the machine that it runs on.

It is copied into the job, so it imports only the standard library, and runs on Python 3.7.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Any

MARKER = "htsweep probe: "
NETWORK_SECONDS, COMMAND_SECONDS = 15, 300


def run(argv: list[str], env: dict[str, str] | None = None) -> tuple[int | None, str]:
    """Return a command's exit status, or None if it timed out, and its output."""
    try:
        result = subprocess.run(
            argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        return None, f"no answer in {COMMAND_SECONDS} seconds"
    except OSError as error:
        return 127, str(error)
    return result.returncode, result.stdout.decode(errors="replace").strip()


def find_missing(packages: list[str]) -> list[str]:
    def normalize(name: str) -> str:
        return re.sub(r"[-_.]+", "_", name).lower()

    names = [name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)]
    matches = (re.fullmatch(r"([^-]+?)(-.*)?\.(dist-info|egg-info|egg-link|egg)", name) for name in names)
    installed = {normalize(match[1]) for match in matches if match}
    return [name for name in packages if normalize(name) not in installed]


def try_writing(folder: str) -> str:
    """Return why no file can be written in a folder, or "" if one can."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-", buffering=0) as stream:
            stream.write(b"probe")
    except OSError as error:
        return error.strerror or str(error)
    return ""


def try_package_index() -> dict[str, str] | None:
    """Return the error, or "", for each index that pip tries. Return None if there is no pip.

    pip itself connects, so that its own index, proxy and certificates apply. No version matches, so none is downloaded.
    """
    # The submitter's pip settings may name files that this machine does not have.
    env = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("PIP_") and value.startswith("/") and not os.path.exists(value))
    }
    pips = [[sys.executable, "-m", "pip"], *([path] for path in map(shutil.which, ("pip3", "pip")) if path)]
    pip = next((command for command in pips if run([*command, "--version"], env)[0] == 0), None)
    if not pip:
        return None
    options = ["--retries=0", f"--timeout={NETWORK_SECONDS}", "--no-cache-dir", "--disable-pip-version-check"]
    _, output = run([*pip, "download", "-vv", "--no-input", *options, "pip<0"], env)
    host = r"https?://(?:[^/\s]*@)?([^/\s]+)\S*"  # without a user and a password
    errors = dict.fromkeys(re.findall(rf"Getting page {host}", output), "")
    for name, error in re.findall(rf"Could not fetch URL {host} (.*) - skipping", output):
        errors[name] = "" if re.match(r"4\d\d ", error) else error  # an index need not have pip
    return errors


def collect_facts(request: dict[str, Any]) -> dict[str, Any]:
    status, filesystem = run(["stat", "-f", "-c", "%T", "."])
    sandbox = os.path.dirname(os.environ["HTSWEEP_WORKER"])
    return {
        "machine": os.environ.get("HTSWEEP_MACHINE") or platform.node(),
        "version": platform.python_version(),
        "python": os.path.realpath(sys.executable) if sys.executable.startswith(sandbox) else sys.executable,
        "absent_python": "" if os.access(request["python"], os.X_OK) else request["python"],
        "missing": find_missing(request["packages"]),
        "sandbox": sandbox,
        "filesystem": "" if status else filesystem,
        "write_error": try_writing(request["folder"]) if request["folder"] else "",
        "indexes": try_package_index() if request["internet"] else None,
        "submit": run(request["submit"]) if request["submit"] else None,
    }


if __name__ == "__main__":
    print(f"\n{MARKER}{json.dumps(collect_facts(json.loads(bytes.fromhex(sys.argv[1]))))}")
