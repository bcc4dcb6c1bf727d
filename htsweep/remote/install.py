"""Installing this htsweep in the user's home on a host. Each version keeps its own folder, for queued jobs."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from htsweep import __version__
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
def install_folder() -> str:
    """Return this version's folder on a host, relative to the home folder."""
    sha = hashlib.sha256(repr(_installed_extras()).encode())
    for name, path in _package_files().items():
        sha.update(name.encode() + path.read_bytes())
    return f".local/share/htsweep/{__version__}-{sha.hexdigest()[:12]}"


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


def install(connection: SshConnection) -> None:
    log.info(f"installing htsweep {__version__} on {connection.name}, in ~/{install_folder()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in _package_files().items():
            target = Path(scratch, "lib/htsweep", name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        Path(scratch, "requirements.txt").write_text("\n".join([*_requirements(), ""]))
        connection.upload(Path(scratch), install_folder(), "--recursive")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        script = 'cd -P "$1" && bash lib/htsweep/remote/install.sh'
        if connection.run(script, install_folder(), stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            output.seek(0)
            reason = " ".join(output.read().split()[-80:])
            hint = "it needs Python 3.9 or later, with venv and a pip that works; ~/.bash_profile there can load one"
            raise SchedulerError(f"htsweep could not be installed on {connection.name}: {reason}", hint)
