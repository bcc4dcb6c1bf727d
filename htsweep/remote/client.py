"""The client side of `--host`: uploading a project, running commands on the host, and downloading what they write."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from htsweep.config.host_settings import LAST_HOST_FILE, HostSettings
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.model.constants import BUNDLE_SUFFIX, HOST_COPY_FOLDER, HOSTS_FOLDER
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.units import format_bytes, plural
from htsweep.remote import install, project_files, protocol
from htsweep.remote.host_copy import INCOMING
from htsweep.remote.protocol import HostAnswer, HostRequest, NeededFiles, PathInfo
from htsweep.remote.ssh import SshConnection, file_lock
from htsweep.staging import git
from htsweep.sweeps import loader
from htsweep.util import whoami
from htsweep.util.console import log, silenced
from htsweep.util.files import temporary_path

_AGENT = f"[[ -e $installed/ready && -x $installed/env/bin/python ]] || exit {protocol.NOT_INSTALLED}; "
_AGENT += 'exec "$installed/env/bin/python" -I -m htsweep.cli.host_agent "$1"'
LARGE_UPLOAD_BYTES = 10 * 1024**2
_OUTPUTS_FOLDER = f"{HOST_COPY_FOLDER}/outputs"
_MOVE = "--remove-source-files"


class RemoteProject:
    """A project's copy on a host. Sweep and settings files are uploaded before any command runs there."""

    def __init__(self, project: Project, host: HostSettings, sweep: str | None = None) -> None:
        self.project, self.name, self.connection = project, host.host, SshConnection(host)
        self._offer = project_files.offer_descriptions(project, sweep)
        self._code_hash_file = project.root / HOSTS_FOLDER / f"{self.name}.code"  # of the last upload
        working_folder = os.path.relpath(Path.cwd(), project.root) if Path.cwd().is_relative_to(project.root) else "."
        project_id, default_folder = project_files.identify_project(project.root)
        origin = f"{whoami.host()}:{project.root}"
        self._request = HostRequest("", self.name, host.host_dir or default_folder, project_id, origin, working_folder)

    def to_host_path(self, argument: str) -> str:
        """Translate an argument that is a project path for the host. A downloaded NAME@HOST becomes NAME."""
        if Path(argument).name.endswith(f"@{self.name}") and self._was_downloaded(Path(argument)):
            argument = os.path.abspath(argument).removesuffix(f"@{self.name}")
        if not (os.path.isabs(argument) and Path(argument).resolve().is_relative_to(self.project.root)):
            return argument
        return os.path.relpath(Path(argument).resolve(), self.project.root / self._request.working_folder)

    def _was_downloaded(self, folder: Path) -> bool:
        return folder.resolve().parent == self.project.results.resolve() and not (folder / "records").exists()

    def upload_code(self, sweep: str | None, overrides: Mapping[str, str], revisions: Iterable[str] = ()) -> None:
        """Upload the code, inputs and secrets, for a command that stages them."""
        file, overrides = self._resolve_sweep(sweep, overrides)
        self.upload_for(file, self._stage_settings(file, overrides), revisions)

    def _stage_settings(self, file: str | None, overrides: Mapping[str, str]) -> list[Settings]:
        """Return the settings of a sweep and of its earlier stages."""
        stages = loader.load_for_upload(self.project, file, overrides) if file else []
        return [stage.settings for stage in stages] or [self.project.settings]

    def upload_for(self, file: str | None, stages: Sequence[Settings], revisions: Iterable[str] = ()) -> None:
        """Upload what sweeps with these settings need."""
        self._offer = project_files.offer_project(self.project, file, stages, revisions)
        self._upload_changes()
        self._request.code_uploaded = True
        self._code_hash_file.write_text(project_files.hash_entries(self._offer.entries, self._offer.entries))
        (self.project.root / LAST_HOST_FILE).write_text(f"{self.name}\n")
        if secrets := {name: os.environ[name] for stage in stages for name in stage.secrets if os.environ.get(name)}:
            self._request.secrets_file = self.request("store_secrets", secrets)

    def sync_code(self, sweep: str | None) -> None:
        """Upload the files that changed since the last upload, so that the host can tell which runs are stale."""
        if not self._code_hash_file.exists():  # nothing was submitted from here, so the runs got the host's own files
            return
        try:
            with silenced():
                file = sweep if sweep and loader.find_sweep_file(self.project, sweep) else None
                offer = project_files.offer_project(self.project, file, self._stage_settings(file, {}), None)
        except HtsweepError:  # `submit` reports this error
            return
        digest = project_files.hash_entries(offer.entries, offer.entries)
        if self._code_hash_file.read_text() == digest:
            return
        previous, self._offer = self._offer, offer
        if name := self._upload_changes(max_bytes=LARGE_UPLOAD_BYTES):
            self._offer = previous
            log.warning(f"{name} changed here and is too large to upload now, so more runs may be stale than is shown")
        else:
            self._code_hash_file.write_text(digest)

    def _resolve_sweep(self, sweep: str | None, overrides: Mapping[str, str]) -> tuple[str | None, Mapping[str, str]]:
        """Return a sweep's file and options. For LATEST or a sweep named with -s, only the host knows them."""
        if not sweep or loader.find_sweep_file(self.project, sweep):
            return sweep, loader.normalize_overrides(self.project, None, overrides)
        file, overrides = self.request("resolve_sweep", [self.to_host_path(sweep), overrides])
        return (file if file and loader.find_sweep_file(self.project, file) else None), overrides

    def run(self, argv: list[str], stdout: IO[bytes] | None = None, needs_stdin: bool = False) -> int:
        """Run an htsweep command on the host with this process's streams. It gets stdin only if `needs_stdin`."""
        terminal = os.isatty(0) and (needs_stdin or (stdout is None and os.isatty(1) and os.isatty(2)))
        stdin = None if terminal or needs_stdin else subprocess.DEVNULL
        sys.stdout.flush()
        request = self._current_request(action="run", argv=list(map(self.to_host_path, argv)))
        return self._run_agent(request, lambda: {"stdin": stdin, "stdout": stdout, "terminal": terminal})

    def request(self, action: str, body: object = None, files: Path | None = None) -> Any:
        """Make a request and return the answer's value. If a tarball follows the answer, write it to `files`."""
        return self._exchange(self._current_request(action=action), body, files)

    def _current_request(self, **fields: Any) -> HostRequest:
        digest = project_files.hash_entries(self._offer.entries, self._offer.descriptions)
        return replace(self._request, descriptions_hash=digest, **fields)

    def _run_agent(self, request: HostRequest, streams: Callable[[], dict[str, Any]]) -> int:
        """Run the agent and return its exit status. Install htsweep or upload files first, if the host needs it."""
        script, argument = install.find_folder_script(request.folder) + _AGENT, protocol.encode_request(request)
        for _ in range(4):  # another command may upload other descriptions in between
            status = self.connection.run(script, argument, **streams())
            if status == protocol.NOT_INSTALLED:
                install.install(self.connection, request.folder)
            elif status == protocol.OUT_OF_DATE:
                self._upload_changes()
            elif status:
                return 0 if status == protocol.DONE else status
            else:
                break
        raise self._no_answer_error("")

    def _exchange(self, request: HostRequest, body: object, files: Path | None = None) -> Any:
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            stdin.write(protocol.encode(body))

            def streams() -> dict[str, Any]:
                stdin.seek(0)
                return {"stdin": stdin, "stdout": stdout, "stderr": stderr}

            status = self._run_agent(request, streams)
            stdout.seek(0)
            line = next((line for line in stdout if line.startswith(protocol.ANSWER_PREFIX)), None)
            if status or not line:
                stderr.seek(0)
                raise self._no_answer_error(stderr.read().decode(errors="replace"))
            answer = protocol.convert(HostAnswer, json.loads(line.removeprefix(protocol.ANSWER_PREFIX)))
            if files:
                with files.open("wb") as stream:
                    shutil.copyfileobj(stdout, stream)
        return _unwrap_answer(answer)

    def _no_answer_error(self, stderr: str) -> SchedulerError:
        problem = ": ".join(filter(None, [f"htsweep on {self.name} gave no answer", " ".join(stderr.split()[-60:])]))
        return SchedulerError(problem, f"check that `ssh {self.name} bash -lc date` prints the date")

    def _upload_changes(self, max_bytes: float = math.inf) -> str:
        """Upload what the host lacks, and return "".

        If that is more than `max_bytes`, upload nothing and return the name of the largest file.
        """
        offer, root = self._offer, self.project.root
        with file_lock(root / HOSTS_FOLDER / "lock"):
            needed = protocol.convert(NeededFiles, self._exchange(replace(self._request, action="check_offer"), offer))
            if needed.is_up_to_date:
                return ""
            if sum(offer.entries[name].size for name in needed.files) > max_bytes:
                return max(needed.files, key=lambda name: offer.entries[name].size)
            if needed.files:
                self._upload_files(needed)
            for commit in needed.commits:
                self._upload_commit(needed, commit)
            deleted = [name for name in needed.unlisted if not os.path.lexists(root / name)]
            self._exchange(replace(self._request, action="apply_offer"), replace(offer, deleted=deleted))
        return ""

    def _upload_files(self, needed: NeededFiles) -> None:
        """Upload files to the incoming folder. For a file that the host has, only the differences are sent."""
        size = sum(self._offer.entries[name].size for name in needed.files)
        if self._offer.git_state or size > LARGE_UPLOAD_BYTES:
            count = plural(len(needed.files), "file")
            log.info(f"uploading {count} ({format_bytes(size)}) to {self.name}:{needed.folder}")
        options = ["--copy-links", "--ignore-times", "--partial", "--compress", "--copy-dest=../../../"]
        self.connection.upload(self.project.root, f"{needed.folder}/{INCOMING}/files", *options, names=needed.files)

    def _upload_commit(self, needed: NeededFiles, commit: str) -> None:
        log.info(f"uploading commit {commit[:10]} to {self.name}")
        with git.open_revision(self.project.root, commit) as revision:
            assert revision.checkout_root
            target = f"{needed.folder}/{INCOMING}/commits/{commit}"
            self.connection.upload(revision.checkout_root, target, "--recursive", "--links", "--delete", "--compress")


def _unwrap_answer(answer: HostAnswer) -> Any:
    for level, note in answer.notes:
        log.log(level, note)
    if answer.error:
        message, hint, status = answer.error
        raise (SchedulerError if status == SchedulerError.exit_status else HtsweepError)(message, hint)
    return answer.value


def _list_host_files(remote: RemoteProject) -> tuple[str, dict[str, PathInfo]]:
    return protocol.convert(tuple[str, dict[str, PathInfo]], remote.request("list_files"))


def run_and_download(remote: RemoteProject, argv: list[str], output: str | None, needs_stdin: bool) -> int:
    """Run a command on the host, and apply its file changes here. `output` is the file that it was told to write."""
    folder, before = _list_host_files(remote)
    status = _run_with_output(remote, argv, folder, Path(output)) if output else remote.run(argv, None, needs_stdin)
    _, after = _list_host_files(remote)
    root = remote.project.root
    changed = {name: root / name for name, entry in after.items() if before.get(name) != entry}
    bundled = {name: changed.pop(name) for name in list(changed) if name.endswith(BUNDLE_SUFFIX)}
    _download_files(remote, folder, changed)
    _download_files(remote, folder, bundled, _MOVE)
    for name in before.keys() - after.keys():
        (root / name).unlink(missing_ok=True)
    return status


def _run_with_output(remote: RemoteProject, argv: list[str], folder: str, output: Path) -> int:
    """Run a command with its output file among the records of the host's copy, and move that file here."""
    name = f"{_OUTPUTS_FOLDER}/{os.urandom(4).hex()}-{output.name}"
    with tempfile.TemporaryFile() as stdout:
        status = remote.run([*argv, f"--output={folder}/{name}"], stdout=stdout)
        if not status:
            _download_files(remote, folder, {name: output}, _MOVE)
        stdout.seek(0)
        sys.stdout.write(os.fsdecode(stdout.read()).replace(f"{folder}/{name}", str(output)))
    return status


def _download_files(remote: RemoteProject, folder: str, targets: dict[str, Path], *options: str) -> None:
    if not targets:
        return
    with tempfile.TemporaryDirectory() as scratch:
        remote.connection.download(folder, Path(scratch), *options, names=list(targets))
        for name, target in targets.items():
            with temporary_path(target) as draft:
                shutil.move(Path(scratch, name), draft)
                draft.replace(target)
