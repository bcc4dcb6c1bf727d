"""The program that `--host` runs on the host, over ssh.

It handles one request in the host's copy of the project, and exits.
"""

from __future__ import annotations

import json
import logging
import os
import select
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import htsweep
from htsweep import cli
from htsweep.cli import terminal
from htsweep.model.constants import PYTHON_VARIABLE, UPLOADED_VARIABLE
from htsweep.model.errors import HtsweepError
from htsweep.remote import project_files, protocol
from htsweep.remote.host_copy import HostCopy
from htsweep.remote.protocol import HostAnswer, HostRequest, UploadOffer
from htsweep.util.console import log
from htsweep.util.files import state_folder, write_text


class HostAgent:
    """The request handlers. A request's `action` names the method, which takes the body and returns the result."""

    def __init__(self, request: HostRequest, scratch: Path) -> None:
        """Enter the working folder. Exit with OUT_OF_DATE if the copy's sweep and settings files are old."""
        self.request, self.copy, self.scratch = request, HostCopy(request), scratch
        if request.descriptions_hash:
            if not self.copy.has_descriptions(request.descriptions_hash):
                raise SystemExit(protocol.OUT_OF_DATE)
            folder = self.copy.root / request.working_folder
            folder.mkdir(parents=True, exist_ok=True)
            os.chdir(folder)

    def set_up_user_environment(self) -> None:
        """Put the uploaded secrets into the environment, and make jobs use the login's Python, not htsweep's own."""
        if self.request.secrets_file:
            path = state_folder() / self.request.secrets_file
            os.environ.update(json.loads(path.read_bytes()))
            path.unlink()
        if not self.request.code_uploaded:
            return
        os.environ[UPLOADED_VARIABLE] = "1"
        python = shutil.which("python3")
        version_check = "import sys; sys.exit(sys.version_info < (3, 7))"
        if python and subprocess.call([python, "-IS", "-c", version_check]) == 0:
            os.environ[PYTHON_VARIABLE] = python

    def check_offer(self, body: Any) -> object:
        """Return which of the offered files the host needs. If it needs none, apply the offer at once."""
        offer = protocol.convert(UploadOffer, body)
        needed = self.copy.find_needed(offer)
        if needed.is_up_to_date:
            self.copy.apply_offer(offer)
        return needed

    def apply_offer(self, body: Any) -> None:
        self.copy.apply_offer(protocol.convert(UploadOffer, body))

    def store_secrets(self, values: dict[str, str]) -> str:
        """Store secrets for the next request, whose standard input belongs to the user, and return the file's name."""
        for path in state_folder().glob("passing-*.json"):
            if time.time() - path.stat().st_mtime > 3600:  # its request never came
                path.unlink(missing_ok=True)
        name = f"passing-{os.urandom(8).hex()}.json"
        write_text(state_folder() / name, json.dumps(values), mode=0o600)
        return name

    def resolve_sweep(self, body: Any) -> object:
        """Return the file that describes a sweep, and the sweep's overrides."""
        from htsweep.engine.resolve_sweep import resolve

        with suppress(HtsweepError):  # the command itself reports the error
            target = resolve(None, *body)
            return os.path.relpath(target.file, self.copy.root), target.overrides
        return None, {}

    def list_files(self, _: Any) -> object:
        """Return the copy's folder, and a listing of the files that commands may write there."""
        uploaded = self.copy.read_received().descriptions
        return str(self.copy.root), project_files.list_writable_files(self.copy.root, uploaded)

    def plan_download(self, sweep: str) -> object:
        from htsweep.remote.download import DownloadPlan

        return DownloadPlan.for_sweep(sweep)

    def pack_metrics(self, body: Any) -> object:
        """Pack the metrics that the local mirror of a sweep lacks."""
        from htsweep.remote.mirror import MirrorRequest, write_mirror_update

        return write_mirror_update(protocol.convert(MirrorRequest, body), self.scratch)

    def call_api(self, body: Any) -> object:
        """Call a function of the Python API, and return its encoded result."""
        from htsweep.remote import api_results

        self.set_up_user_environment()
        value = getattr(htsweep, body["name"])(**body["arguments"])
        return api_results.encode_result(value, dry_run=bool(body["arguments"].get("dry_run")))


class _AnswerLogHandler(logging.Handler):
    """A log handler that adds each message to the answer."""

    def __init__(self, answer: HostAnswer) -> None:
        super().__init__()
        self.answer = answer

    def emit(self, record: logging.LogRecord) -> None:
        self.answer.notes.append((record.levelno, record.getMessage()))


def _exit_on_disconnect() -> None:
    """Interrupt this process when the ssh connection closes.

    Without a terminal there is no SIGHUP, so a command that waits would keep running on the access point.
    """

    def watch() -> None:
        hung_up = select.poll()
        hung_up.register(sys.stdout.fileno(), select.POLLERR)
        hung_up.poll()
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()


def _capture_result(work: Callable[[], Any], answer: HostAnswer) -> None:
    try:
        answer.value = work()
    except HtsweepError as error:
        answer.error = (str(error), error.hint, error.exit_status)
    except OSError as error:
        answer.error = (*cli.describe_os_error(error), HtsweepError.exit_status)


def _run_command_line(request: HostRequest) -> int:
    answer = HostAnswer()
    _capture_result(lambda: HostAgent(request, Path()).set_up_user_environment(), answer)
    if answer.error:
        terminal.print_error(*answer.error[:2])
        return answer.error[2]
    return cli.main(request.argv)


def _answer_request(request: HostRequest) -> int:
    """Read a request's body from stdin. Write the answer to stdout, followed by a tarball of any files."""
    answer, body = HostAnswer(), json.load(sys.stdin)
    log.handlers = [_AnswerLogHandler(answer)]
    log.setLevel(logging.INFO)
    with tempfile.TemporaryDirectory(prefix="htsweep-") as scratch:
        _capture_result(lambda: getattr(HostAgent(request, Path(scratch)), request.action)(body), answer)
        sys.stdout.flush()
        sys.stdout.buffer.write(b"\n" + protocol.ANSWER_PREFIX + protocol.encode(answer) + b"\n")
        if os.listdir(scratch):
            with tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as archive:
                archive.add(scratch, ".")
    return 0


if __name__ == "__main__":
    _exit_on_disconnect()
    with suppress(KeyboardInterrupt):
        request = protocol.decode_request(sys.argv[1])
        exit_status = _run_command_line(request) if request.action == "run" else _answer_request(request)
        sys.exit(exit_status or protocol.DONE)
    sys.exit(130)
