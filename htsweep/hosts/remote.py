"""The client side of `--host`: uploading a project, and running commands in its copy on the host."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from htsweep import whoami
from htsweep.config.host import LAST_HOST, Host
from htsweep.config.project import Project
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.hosts import identity, installing, listing, messages
from htsweep.hosts.connection import Connection, in_turn
from htsweep.hosts.copy import INCOMING
from htsweep.hosts.messages import Answer, Request, Wants
from htsweep.names import HOSTS
from htsweep.progress import log, silenced
from htsweep.staging import git
from htsweep.sweeps import catalog
from htsweep.units import plural, show_bytes

_AGENT = f'test -e "$1/ready" -a -x "$1/env/bin/python" || exit {messages.NOT_INSTALLED}; '
_AGENT += 'exec "$HOME/$1/env/bin/python" -I -m htsweep.cli.agent "$2"'
WORTH_A_WORD = 10 * 1024**2  # bytes


class Remote:
    """A project's copy on a host. Sweep and settings files are uploaded before any command runs there."""

    def __init__(self, project: Project, host: Host, sweep: str | None = None) -> None:
        self.project, self.name, self.connection = project, host.host, Connection(host)
        self._offer = listing.descriptions(project, sweep)
        self._last_sent = project.root / HOSTS / f"{self.name}.code"  # holds the hash of the last uploaded code
        inside = os.path.relpath(Path.cwd(), project.root) if Path.cwd().is_relative_to(project.root) else "."
        project_id, default_folder = identity.of(project.root)
        self._request = Request(
            "", self.name, host.host_dir or default_folder, project_id, f"{whoami.host()}:{project.root}", inside
        )

    def as_there(self, argument: str) -> str:
        """Translate an argument that is a project path for the host. A downloaded NAME@HOST becomes NAME."""
        if Path(argument).name.endswith(f"@{self.name}") and self._was_fetched(Path(argument)):
            argument = os.path.abspath(argument).removesuffix(f"@{self.name}")
        if not (os.path.isabs(argument) and Path(argument).resolve().is_relative_to(self.project.root)):
            return argument
        return os.path.relpath(Path(argument).resolve(), self.project.root / self._request.inside)

    def _was_fetched(self, folder: Path) -> bool:
        return folder.resolve().parent == self.project.results.resolve() and not (folder / "records").exists()

    def send_code(self, sweep: str | None, overrides: Mapping[str, str], revisions: Iterable[str] = ()) -> None:
        """Upload the code, inputs and secrets, for a command that stages them."""
        file, overrides = self._described(sweep, overrides)
        settings = catalog.load(self.project, file, overrides).settings if file else self.project.settings
        self._offer = listing.everything(self.project, file, settings, revisions)
        self._bring_up_to_date()
        self._request.stages = True
        self._last_sent.write_text(listing.digest(self._offer.entries, self._offer.entries))
        (self.project.root / LAST_HOST).write_text(f"{self.name}\n")
        if secrets := {name: os.environ[name] for name in settings.secrets if os.environ.get(name)}:
            self._request.secrets = self.ask("secrets", secrets)

    def sync_code(self, sweep: str | None) -> None:
        """Upload the files that changed since the last upload, so that the host can tell which runs are stale."""
        if not self._last_sent.exists():  # nothing was submitted from here, so the runs got the host's own files
            return
        try:
            with silenced():
                file = sweep if sweep and catalog.locate(self.project, sweep) else None
                settings = catalog.load(self.project, file).settings if file else self.project.settings
                offer = listing.everything(self.project, file, settings, None)
        except HtsweepError:  # `submit` reports this error
            return
        digest = listing.digest(offer.entries, offer.entries)
        if self._last_sent.read_text() != digest:
            previous, self._offer = self._offer, offer
            too_large = self._bring_up_to_date(at_most=WORTH_A_WORD)
            self._offer = previous if too_large else offer
            if too_large:
                log.warning(
                    f"{too_large} changed here and is too large to upload now, so more runs may be stale than is shown"
                )
            else:
                self._last_sent.write_text(digest)

    def _described(self, sweep: str | None, overrides: Mapping[str, str]) -> tuple[str | None, Mapping[str, str]]:
        """Return a sweep's file and options. For LATEST or a sweep named with -s, only the host knows them."""
        if not sweep or catalog.locate(self.project, sweep):
            return sweep, catalog.options(self.project, None, overrides)
        file, overrides = self.ask("described", [self.as_there(sweep), overrides])
        return (file if file and catalog.locate(self.project, file) else None), overrides

    def run(self, argv: list[str], stdout: IO[bytes] | None = None, reads: bool = False) -> int:
        """Run an htsweep command on the host with this process's streams. It gets stdin only if `reads` is true."""
        terminal = os.isatty(0) and (reads or (stdout is None and os.isatty(1) and os.isatty(2)))
        stdin = None if terminal or reads else subprocess.DEVNULL
        sys.stdout.flush()
        request = replace(self._current(), verb="run", words=list(map(self.as_there, argv)))
        return self._start(request, lambda: {"stdin": stdin, "stdout": stdout, "terminal": terminal})

    def ask(self, verb: str, body: object = None, files: Path | None = None) -> Any:
        """Make a request and return the answer's value. If a tarball follows the answer, write it to `files`."""
        return self._ask(replace(self._current(), verb=verb), body, files)

    def _current(self) -> Request:
        return replace(self._request, descriptions=listing.digest(self._offer.entries, self._offer.descriptions))

    def _start(self, request: Request, streams: Callable[[], dict[str, Any]]) -> int:
        """Run the agent and return its exit status. Install htsweep or upload files first, if the host needs it."""
        remedies: dict[int, Callable[[], object]] = {
            messages.NOT_INSTALLED: self._install,
            messages.OUT_OF_DATE: self._bring_up_to_date,
        }
        for _ in range(4):  # another command may upload other descriptions in between
            status = self.connection.run(_AGENT, installing.folder(), messages.as_a_word(request), **streams())
            if not status:
                break
            if status not in remedies:
                return 0 if status == messages.DONE else status
            remedies[status]()
        raise self._no_answer("")

    def _install(self) -> None:
        installing.install(self.connection)

    def _ask(self, request: Request, body: object, files: Path | None = None) -> Any:
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            stdin.write(messages.text(body))

            def streams() -> dict[str, Any]:
                stdin.seek(0)
                return {"stdin": stdin, "stdout": stdout, "stderr": stderr}

            status = self._start(request, streams)
            stdout.seek(0)
            line = next((line for line in stdout if line.startswith(messages.ANSWER)), None)
            if status or not line:
                stderr.seek(0)
                raise self._no_answer(stderr.read().decode(errors="replace"))
            answer = messages.as_a(Answer, json.loads(line.removeprefix(messages.ANSWER)))
            if files:
                with files.open("wb") as stream:
                    shutil.copyfileobj(stdout, stream)
        return _value(answer)

    def _no_answer(self, stderr: str) -> SchedulerError:
        problem = ": ".join(filter(None, [f"htsweep on {self.name} gave no answer", " ".join(stderr.split()[-60:])]))
        return SchedulerError(problem, f"check that `ssh {self.name} bash -lc date` prints the date")

    def _bring_up_to_date(self, at_most: float = math.inf) -> str:
        """Upload what the host lacks, and return "".

        If that is more than `at_most` bytes, upload nothing and return the name of the largest file.
        """
        offer, root = self._offer, self.project.root
        with in_turn(root / HOSTS / "lock"):
            wants = messages.as_a(Wants, self._ask(replace(self._request, verb="offer"), offer))
            if wants.is_content:
                return ""
            if sum(offer.entries[name].size for name in wants.files) > at_most:
                return max(wants.files, key=lambda name: offer.entries[name].size)
            if wants.files:
                self._send_files(wants)
            for commit in wants.commits:
                self._send_commit(wants, commit)
            gone = [name for name in wants.unlisted if not os.path.lexists(root / name)]
            self._ask(replace(self._request, verb="take"), replace(offer, gone=gone))
        return ""

    def _send_files(self, wants: Wants) -> None:
        """Upload files to the incoming folder. For a file that the host has, only the differences are sent."""
        size = sum(self._offer.entries[name].size for name in wants.files)
        if self._offer.source or size > WORTH_A_WORD:
            log.info(f"uploading {plural(len(wants.files), 'file')} ({show_bytes(size)}) to {self.name}:{wants.folder}")
        options = ["--copy-links", "--ignore-times", "--partial", "--compress", f"--copy-dest={'../' * 3}"]
        self.connection.send(self.project.root, f"{wants.folder}/{INCOMING}/files", *options, names=wants.files)

    def _send_commit(self, wants: Wants, commit: str) -> None:
        log.info(f"uploading commit {commit[:10]} to {self.name}")
        with git.revision(self.project.root, commit) as revision:
            assert revision.top
            target = f"{wants.folder}/{INCOMING}/commits/{commit}"
            self.connection.send(revision.top, target, "--recursive", "--links", "--delete", "--compress")


def _value(answer: Answer) -> Any:
    """Log an answer's notes, then raise its error or return its value."""
    for level, note in answer.notes:
        log.log(level, note)
    if answer.problem:
        message, hint, status = answer.problem
        raise (SchedulerError if status == SchedulerError.exit_status else HtsweepError)(message, hint)
    return answer.value
