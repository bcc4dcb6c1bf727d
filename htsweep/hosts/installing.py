"""This very htsweep, in the user's home on a host. Each version has a folder, since queued jobs may still call it."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from htsweep import __version__, assets
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.hosts.connection import Connection
from htsweep.progress import log

PACKAGE = Path(__file__).resolve().parents[1]
EXTRAS = ("optuna",)  # each is also the module that it brings. The host gets those that this machine has.


def _files() -> dict[str, Path]:
    """By their places in the package, as a wheel would have them."""
    code = {path.relative_to(PACKAGE).as_posix(): path for end in ("py", "sh") for path in PACKAGE.rglob(f"*.{end}")}
    shipped = (name for name in assets.project_files() if name.startswith(assets.FOLDERS))
    return dict(sorted((code | {f"project/{name}": assets.shipped() / name for name in shipped}).items()))


def _extras() -> list[str]:
    return [name for name in EXTRAS if importlib.util.find_spec(name)]


@functools.cache
def folder() -> str:
    """Below the home folder."""
    sha = hashlib.sha256(repr(_extras()).encode())
    for name, path in _files().items():
        sha.update(name.encode() + path.read_bytes())
    return f".local/share/htsweep/{__version__}-{sha.hexdigest()[:12]}"


def _requirements() -> list[str]:
    from importlib import metadata

    try:
        every = metadata.requires("htsweep") or []
    except metadata.PackageNotFoundError:
        raise HtsweepError("htsweep runs from a folder here, and so cannot copy itself", "pip install it") from None
    wanted = []
    for line in every:  # markers stay as they are, for the host's own Python to judge
        extra = re.search(r"; *extra == .(\w+).$", line)
        if "extra ==" not in line:
            wanted.append(line)
        elif extra and extra[1] in _extras():
            wanted.append(line[: extra.start()])
    return wanted


def install(connection: Connection) -> None:
    log.info(f"installing htsweep {__version__} on {connection.name}, in ~/{folder()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in _files().items():
            (target := Path(scratch, "lib/htsweep", name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        Path(scratch, "requirements.txt").write_text("\n".join([*_requirements(), ""]))
        connection.send(Path(scratch), folder(), "--recursive")
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        script = 'cd -P "$1" && bash lib/htsweep/hosts/install.sh'
        if connection.run(script, folder(), stdin=subprocess.DEVNULL, stdout=said, stderr=said):
            said.seek(0)
            reason = " ".join(said.read().split()[-80:])
            hint = "it needs Python 3.9 or later, with venv and a pip that works; ~/.bash_profile there can load one"
            raise SchedulerError(f"htsweep could not be installed on {connection.name}: {reason}", hint)
