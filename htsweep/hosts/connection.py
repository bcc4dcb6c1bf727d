"""The system's ssh and rsync, over one shared connection, so that the user logs in once a day."""

from __future__ import annotations

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htsweep.config.host import Host
from htsweep.errors import HtsweepError, NoAnswer, SchedulerError

PERSIST = "12h"  # since its last use
SSH_FAILED = 255
_RSYNC_CUT_OFF = (10, 12, 20, 30, SSH_FAILED)
_RSYNC_VANISHED = 24  # a file, while it was at work
# The command gets the environment of a login, and what the profile prints is dropped. Whatever the user's shell is,
# it passes this on unchanged, since there is no single quote, exclamation mark or line break in it.
_IN_A_LOGIN = r'exec 3>&1 4>&2 >/dev/null 2>&1; exec bash -lc "{script}" bash "$@"'
_WITH_STREAMS = "exec >&3 2>&4 3>&- 4>&-; cd; "


def _private_folder() -> Path:
    """For sockets, whose paths must be short."""
    folder = Path(f"/tmp/htsweep-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise HtsweepError(f"{folder} is not yours alone", "remove it, or have its owner do so")
    return folder


@contextmanager
def in_turn(lock: Path) -> Iterator[None]:
    """With this machine's other commands."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


class Connection:
    def __init__(self, host: Host) -> None:
        self.name = host.host
        for tool in (host.ssh[0], "rsync"):
            if not shutil.which(tool):
                raise HtsweepError(f"{tool} is not on PATH", f"install it; {self.name} is reached with ssh and rsync")
        self._ssh = [*host.ssh, "-oRemoteCommand=none"]
        if not re.search(r"^controlpath (?!none$)", self._locally("-G").stdout, re.M):
            self._ssh.append(f"-oControlPath={_private_folder()}/%C")
        if self._locally("-Ocheck").returncode:
            with in_turn(_private_folder() / f"{self.name}.lock"):
                if self._locally("-Ocheck").returncode:
                    self._log_in()

    def _locally(self, option: str) -> subprocess.CompletedProcess[str]:
        command = [*self._ssh, option, self.name]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")

    def _log_in(self) -> None:
        """A connection that outlives us must hold no pipe of ours. Questions are asked on the terminal."""
        lasting = ["-oControlMaster=auto", f"-oControlPersist={PERSIST}", "-oServerAliveInterval=15"]
        command = [*self._ssh, *lasting, "-oConnectTimeout=30", "-T", self.name, "true"]
        with tempfile.TemporaryFile("w+", errors="replace") as said:
            errors = None if sys.stderr.isatty() else said
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
            said.seek(0)
            reason = " ".join(said.read().split()[-60:]) or "ssh's reason is above"
        if status:
            hint = f"nothing was run; check that `ssh {self.name}` works, or say --host none to work on this machine"
            raise SchedulerError(f"cannot reach {self.name}: {reason}", hint)

    def run(self, script: str, *words: str, terminal: bool = False, **streams: Any) -> int:
        """Run lines of bash in the home folder. `words` are its arguments, and need no quotes."""
        escaped = re.sub(r'(["$])', r"\\\1", _WITH_STREAMS + script)
        remote = f"sh -c '{_IN_A_LOGIN.format(script=escaped)}' sh {' '.join(words)}"
        command = [*self._ssh, "-oControlMaster=no", "-q", "-t" if terminal else "-T", self.name, remote]
        status = subprocess.call(command, **streams)
        if status == SSH_FAILED or status < 0:
            raise self._lost()
        return status

    def send(self, source: Path, folder: str, *options: str, names: Sequence[str] | None = None) -> None:
        self._rsync(folder, [*options, f"{source}/", f"{self.name}:./"], names)

    def fetch(self, folder: str, target: Path, *options: str, names: Sequence[str] | None = None) -> None:
        target.mkdir(parents=True, exist_ok=True)
        self._rsync(folder, [*options, f"{self.name}:./", f"{target.absolute()}/"], names)

    def _rsync(self, folder: str, words: list[str], names: Sequence[str] | None) -> None:
        """The far folder is named in rsync's own command, since its versions quote a path in different ways."""
        escaped = re.sub(r"([^\w./+@-])", r"\\\1", folder)  # macOS's rsync would take quotes away
        there = f"mkdir -p {escaped} && cd {escaped} && rsync"
        shell = shlex.join([*self._ssh, "-oControlMaster=no", "-q", "-T"])
        command = ["rsync", "--times", "--perms", f"--rsh={shell}", f"--rsync-path={there}"]
        if names is not None:
            command += ["--from0", "--files-from=-"]
        if sys.stdout.isatty() and re.match(
            rb"rsync +version 3\.[1-9]", subprocess.check_output(["rsync", "--version"])
        ):
            command.append("--info=progress2")
        listed = b"".join(os.fsencode(f"./{name}") + b"\0" for name in names or ())
        done = subprocess.run([*command, *words], input=listed, stderr=subprocess.PIPE)
        said = " ".join(done.stderr.decode(errors="replace").split()[:60])
        if done.returncode in _RSYNC_CUT_OFF and not re.search(r"No space|quota|not found|denied", said):
            raise self._lost()
        if done.returncode not in (0, _RSYNC_VANISHED):
            hint = f"have ~/.bashrc on {self.name} print nothing" if "shell clean" in said else "mend that"
            raise SchedulerError(f"rsync failed: {said}", f"{hint}, and run the same command again")

    def _lost(self) -> NoAnswer:
        hint = "run the same command again; it goes on where this one stopped, and sends no run twice"
        return NoAnswer(f"the connection to {self.name} was lost", hint)
