"""Installing this htsweep on a host. Each version keeps its own folder, for queued jobs.

Jobs run that htsweep and its Python. At some sites they cannot see the home folder, so a project that is kept outside
the home folder has its own installation.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from htsweep import __version__
from htsweep.model.constants import HOST_COPY_FOLDER
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.remote.ssh import SshConnection
from htsweep.util import shipped_files
from htsweep.util.console import log

PACKAGE = Path(__file__).resolve().parents[1]
EXTRAS = ("optuna",)  # each is also a module name; the host gets the extras that are installed here


def _package_files() -> dict[str, Path]:
    """Return the package's files, by the paths that they would have in a wheel."""
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.sh")]
    code = {path.relative_to(PACKAGE).as_posix(): path for path in paths}
    shipped = (name for name in shipped_files.project_files() if name.startswith(shipped_files.FOLDERS))
    return dict(sorted((code | {f"project/{name}": shipped_files.root_folder() / name for name in shipped}).items()))


def _installed_extras() -> list[str]:
    return [name for name in EXTRAS if importlib.util.find_spec(name)]


@functools.cache
def _version_name() -> str:
    sha = hashlib.sha256(repr(_installed_extras()).encode())
    for name, path in _package_files().items():
        sha.update(name.encode() + path.read_bytes())
    return f"{__version__}-{sha.hexdigest()[:12]}"


def _shell_word(path: str) -> str:
    """Return a path as a word in which bash expands only `~` and variables. All other text is written in octal."""
    home = re.match(r"(~[\w.-]*(/|$))?", path, re.A)
    assert home
    word = home[0]
    for index, part in enumerate(re.split(r"(\$\w+|\$\{\w+\})", path[home.end() :], flags=re.A)):
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(part))
        word += f'"{part}"' if index % 2 else f'"$(printf "{octal}")"'
    return word


def find_folder_script(host_dir: str) -> str:
    """Return the start of a bash script that sets `$installed` to this version's folder on the host.

    A `host_dir` that is not valid gives the home folder's installation, whose agent then reports the error.
    """
    return (
        f"copy=$(exec 2>/dev/null; set -u; realpath -m -- {_shell_word(host_dir)}); home=$(pwd -P); "
        'if [[ $copy/ == "$home"/* || $home/ == "${copy%/}"/* ]]; then installed=$HOME/.local/share/htsweep; '
        f"else installed=$copy/{HOST_COPY_FOLDER}/installed; fi; installed+=/{_version_name()}; "
    )


def _requirements() -> list[str]:
    from importlib import metadata

    try:
        declared = metadata.requires("htsweep") or []
    except metadata.PackageNotFoundError:
        message = "htsweep is not installed here, so it cannot copy itself to a host"
        raise HtsweepError(message, "install htsweep with pip") from None
    requirements = []
    for line in declared:  # environment markers are kept, for the host's Python to evaluate
        extra = re.search(r"; *extra == .(\w+).$", line)
        if "extra ==" not in line:
            requirements.append(line)
        elif extra and extra[1] in _installed_extras():
            requirements.append(line[: extra.start()])
    return requirements


def install(connection: SshConnection, host_dir: str) -> None:
    find_folder = find_folder_script(host_dir)
    with tempfile.TemporaryFile() as answer:
        connection.run(find_folder + 'echo; echo "${installed#"$HOME"/}"', stdin=subprocess.DEVNULL, stdout=answer)
        answer.seek(0)
        folder = os.fsdecode(answer.read().splitlines()[-1])
    log.info(f"installing htsweep {__version__} on {connection.name}, in {os.path.join('~', folder)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in _package_files().items():
            target = Path(scratch, "lib/htsweep", name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        Path(scratch, "requirements.txt").write_text("\n".join([*_requirements(), ""]))
        connection.upload(Path(scratch), folder, "--recursive")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        script = find_folder + 'cd -P "$installed" && bash lib/htsweep/remote/install.sh'
        if connection.run(script, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            output.seek(0)
            reason = " ".join(output.read().split()[-80:])
            hint = "it needs Python 3.9 or later, with venv and a pip that works; ~/.bash_profile there can load one"
            raise SchedulerError(f"htsweep could not be installed on {connection.name}: {reason}", hint)
