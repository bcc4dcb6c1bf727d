"""Running the system's ssh and rsync over one shared connection, so that the user logs in only once a day."""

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

from htsweep.config.host_settings import HostSettings
from htsweep.model.errors import HtsweepError, SchedulerError, SchedulerNoAnswer

PERSIST = "12h"  # how long the connection stays open after its last use
SSH_FAILED = 255
_RSYNC_VANISHED = 24  # a file disappeared during the transfer
_RSYNC_WITH_PROGRESS = re.compile(rb"rsync +version 3\.[1-9]")
# Each rsync splits --rsh and --rsync-path by its own rules, and openrsync loses quotes. So both commands travel in a
# variable. sh gets rsync's name for the host as $0, which is not used, and the host's rsync command as its arguments.
_RSYNC_SHELL = """sh -c 'eval "$HTSWEEP_RSH"'"""
# The command runs in a login environment, and the profile's output is dropped. Every shell passes this text on
# unchanged, because it has no single quote, exclamation mark or line break.
_LOGIN_SHELL_WRAPPER = r'exec 3>&1 4>&2 >/dev/null 2>&1; exec bash -lc "{script}" bash "$@"'
_RESTORE_STREAMS = "exec >&3 2>&4 3>&- 4>&-; cd; "


def _make_socket_folder() -> Path:
    """Return a private folder for sockets. It is in /tmp because a socket's path must be short."""
    folder = Path(f"/tmp/htsweep-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if (stat := folder.lstat()).st_uid != os.getuid() or stat.st_mode & 0o077:
        raise HtsweepError(f"{folder} is not a private folder of yours", "remove it, or ask its owner to remove it")
    return folder


@contextmanager
def file_lock(lock: Path) -> Iterator[None]:
    """Hold a file lock, to take turns with other commands on this machine."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


class SshConnection:
    """A shared ssh connection to a host. Creating it logs in, unless a connection is already open."""

    def __init__(self, host: HostSettings) -> None:
        self.name = host.host
        for tool in (host.ssh[0], "rsync"):
            if not shutil.which(tool):
                raise HtsweepError(f"{tool} is not on PATH", f"install it; {self.name} is reached with ssh and rsync")
        self._ssh = [*host.ssh, "-oRemoteCommand=none"]
        if not re.search(r"^controlpath (?!none$)", self._query_ssh("-G").stdout, re.M):
            self._ssh.append(f"-oControlPath={_make_socket_folder()}/%C")
        if self._query_ssh("-Ocheck").returncode:
            with file_lock(_make_socket_folder() / f"{self.name}.lock"):
                if self._query_ssh("-Ocheck").returncode:
                    self._log_in()

    def _query_ssh(self, option: str) -> subprocess.CompletedProcess[str]:
        """Run ssh with an option that needs no login, such as -G or -Ocheck."""
        command = [*self._ssh, option, self.name]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")

    def _log_in(self) -> None:
        """Open the shared connection. ssh prompts on the terminal.

        The connection outlives this process, so it must not inherit any of our pipes.
        """
        persist_options = ["-oControlMaster=auto", f"-oControlPersist={PERSIST}", "-oServerAliveInterval=15"]
        command = [*self._ssh, *persist_options, "-oConnectTimeout=30", "-T", self.name, "true"]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            errors = None if sys.stderr.isatty() else output
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
            output.seek(0)
            reason = " ".join(output.read().split()[-60:]) or "ssh's reason is above"
        if status:
            hint = f"nothing was run; check that `ssh {self.name}` works, or say --host none to work on this machine"
            raise SchedulerError(f"cannot reach {self.name}: {reason}", hint)

    def run(self, script: str, *arguments: str, terminal: bool = False, **streams: Any) -> int:
        """Run a bash script in the home folder on the host, and return its exit status.

        The arguments are not quoted, so they must contain no special characters.
        """
        escaped = re.sub(r'(["$])', r"\\\1", _RESTORE_STREAMS + script)
        remote = f"sh -c '{_LOGIN_SHELL_WRAPPER.format(script=escaped)}' sh {' '.join(arguments)}"
        command = [*self._ssh, "-oControlMaster=no", "-q", "-t" if terminal else "-T", self.name, remote]
        status = subprocess.call(command, **streams)
        if status == SSH_FAILED or status < 0:
            raise self._lost_error()
        return status

    def upload(self, source: Path, folder: str, *options: str, names: Sequence[str] | None = None) -> None:
        self._rsync(folder, [*options, f"{source}/", "host:./"], names)

    def download(self, folder: str, target: Path, *options: str, names: Sequence[str] | None = None) -> None:
        target.mkdir(parents=True, exist_ok=True)
        self._rsync(folder, [*options, "host:./", f"{target.absolute()}/"], names)

    def _rsync(self, folder: str, arguments: list[str], names: Sequence[str] | None) -> None:
        """Run rsync in `folder` on the host.

        Old versions give options to the host's shell unquoted, so an option's value must have no special characters.
        """
        escaped = re.sub(r"([^\w./+@-])", r"\\\1", folder)  # every login shell reads backslashes alike
        ssh = [*self._ssh, "-oControlMaster=no", "-q", "-T", self.name, f"mkdir -p {escaped} && cd {escaped} &&"]
        env = {**os.environ, "HTSWEEP_RSH": f'exec {shlex.join(ssh)} "$@"'}
        command = ["rsync", "--times", "--perms", f"--rsh={_RSYNC_SHELL}"]
        if names is not None:
            command += ["--from0", "--files-from=-"]
        if sys.stdout.isatty() and _RSYNC_WITH_PROGRESS.match(subprocess.check_output(["rsync", "--version"])):
            command.append("--info=progress2")
        file_list = b"".join(os.fsencode(f"./{name}") + b"\0" for name in names or ())
        result = subprocess.run([*command, *arguments], input=file_list, stderr=subprocess.PIPE, env=env)
        if result.returncode in (0, _RSYNC_VANISHED):
            return
        # rsync has no exit status that means only a lost connection, so ssh is asked.
        if result.returncode == SSH_FAILED or self._query_ssh("-Ocheck").returncode:
            raise self._lost_error()
        message = " ".join(result.stderr.decode(errors="replace").split()[:60]) or f"exit status {result.returncode}"
        hint = "fix this error"
        if "shell clean" in message:
            hint = f"make sure that ~/.bashrc on {self.name} prints nothing"
        raise SchedulerError(f"rsync failed: {message}", f"{hint}, and run the same command again")

    def _lost_error(self) -> SchedulerNoAnswer:
        hint = "run the same command again; it continues where this one stopped, and submits no run twice"
        return SchedulerNoAnswer(f"the connection to {self.name} was lost", hint)
