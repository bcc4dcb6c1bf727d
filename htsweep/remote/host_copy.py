"""The copy of a project on a host: which project it belongs to, and how uploaded files are put in place."""

from __future__ import annotations

import filecmp
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from htsweep.model.constants import HOST_COPY_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list
from htsweep.remote.project_files import ID_FILE, hash_entries, stat_entry
from htsweep.remote.protocol import GitState, HostRequest, NeededFiles, PathInfo, UploadOffer
from htsweep.staging.git import UploadedGitState, uploaded_checkout_path, write_uploaded_state
from htsweep.store import records
from htsweep.util.console import log
from htsweep.util.files import temporary_path

INCOMING = f"{HOST_COPY_FOLDER}/incoming"  # holds files/ and commits/ until the upload is complete


@dataclass
class CopyOwner:
    """The project that a copy belongs to."""

    id: str
    origin: str


@dataclass
class ReceivedFiles:
    """The record of the files that were uploaded to a copy."""

    files: dict[str, tuple[PathInfo, PathInfo]] = field(default_factory=dict)  # as offered, and as stored here
    descriptions: list[str] = field(default_factory=list)


class HostCopy:
    """A project's copy, as seen on the host. Creating it claims the folder for the project."""

    def __init__(self, request: HostRequest) -> None:
        folder = os.path.expandvars(os.path.expanduser(request.folder))
        self.host, self.root = request.host, Path(Path.home(), folder).resolve()
        hint = "name one such as ~/projects/NAME"
        if "$" in folder:
            raise HtsweepError(f"host_dir, {request.folder}, has a variable that is not set on the host", hint)
        if Path.home().resolve().is_relative_to(self.root):
            raise HtsweepError(f"host_dir, {request.folder}, must not be the home folder or a folder above it", hint)
        self.records, self.incoming = self.root / HOST_COPY_FOLDER, self.root / INCOMING
        self._claim(CopyOwner(request.project_id, request.origin))

    def _claim(self, requester: CopyOwner) -> None:
        path = self.records / "project.json"
        if not path.exists():
            with temporary_path(path) as draft, suppress(FileExistsError):
                records.write(draft, requester)
                os.link(draft, path)  # of two projects that claim the folder at once, exactly one succeeds
        owner = records.read(path, CopyOwner) or requester
        if owner.id != requester.id:
            problem = f"{self.root} on {self.host} is the copy of another project, {owner.origin}"
            hint = f"give this one a `host_dir` of its own; or, if the two are one project: echo {owner.id} > {ID_FILE}"
            raise HtsweepError(problem, hint)

    def has_descriptions(self, digest: str) -> bool:
        """Return whether the copy has the sweep and settings files with this hash."""
        with suppress(FileNotFoundError):
            return (self.records / "descriptions.txt").read_text() == digest
        return False

    def read_received(self) -> ReceivedFiles:
        return records.read_if_valid(self.records / "received.json", ReceivedFiles) or ReceivedFiles()

    def _changed_files(self, offer: UploadOffer, received: ReceivedFiles) -> list[str]:
        """Return the offered files that have changed on either machine since the last upload."""
        offered = offer.entries.items()
        return [name for name, info in offered if received.files.get(name) != (info, stat_entry(self.root / name))]

    def find_needed(self, offer: UploadOffer) -> NeededFiles:
        received = self.read_received()
        differing = self._changed_files(offer, received)
        self._refuse_links(differing, offer, received)
        files = [name for name in differing if offer.entries[name].kind == "file"]
        commits = set(offer.git_state.revisions.values()) if offer.git_state else set()
        missing = [commit for commit in sorted(commits) if not uploaded_checkout_path(self.root, commit).exists()]
        earlier = received.files if offer.git_state else received.descriptions
        return NeededFiles(str(self.root), files, missing, [name for name in earlier if name not in offer.entries])

    def _refuse_links(self, names: list[str], offer: UploadOffer, received: ReceivedFiles) -> None:
        """Refuse to write through a link made on the host, which may lead to results or to shared data."""
        folders = {str(folder) for name in names for folder in Path(name).parents}
        folders |= {name for name in names if offer.entries[name].kind == "folder"}
        for name in sorted(folders):
            was_uploaded = name in received.files and received.files[name][1].kind == "link"
            if (self.root / name).is_symlink() and not was_uploaded:
                problem = f"{self.root / name} on {self.host} is a link, but is a folder on this machine"
                hint = "remove the link on the host; or, to use the link's target, remove the folder here"
                raise HtsweepError(problem, hint)

    def apply_offer(self, offer: UploadOffer) -> None:
        """Put the uploaded files in place, once all have arrived. Files edited on the host are moved aside."""
        received, edits = self.read_received(), _HostEdits(self)
        for name in sorted(offer.deleted, reverse=True):
            self._remove(name, received.files.pop(name)[1], edits)
        for name in sorted(self._changed_files(offer, received)):
            offered = offer.entries[name]
            _, stored = received.files.get(name, (None, None))
            self._place(name, offered, stored, edits)
            received.files[name] = (offered, stat_entry(self.root / name) or offered)
        descriptions = {*received.descriptions, *offer.descriptions}
        received.descriptions = [name for name in descriptions if name in received.files]
        records.write(self.records / "received.json", received)
        if offer.git_state:
            self._save_git_state(offer.git_state, received)
        (self.records / "descriptions.txt").write_text(hash_entries(offer.entries, offer.descriptions))
        shutil.rmtree(self.incoming, ignore_errors=True)
        edits.report()

    def _remove(self, name: str, stored: PathInfo, edits: _HostEdits) -> None:
        path = self.root / name
        if stored.kind == "folder":
            with suppress(OSError):
                path.rmdir()
        elif stat_entry(path) == stored:
            path.unlink()
        elif stat_entry(path):
            edits.move_aside(name)

    def _place(self, name: str, offered: PathInfo, stored: PathInfo | None, edits: _HostEdits) -> None:
        path, uploaded = self.root / name, self.incoming / "files" / name
        if offered.kind == "folder" and stat_entry(path) == offered:
            return
        if offered.kind == "file" and not uploaded.is_file():
            raise HtsweepError(f"{name} changed during the upload", "run the same command again")
        current = stat_entry(path)
        are_files = uploaded.is_file() and path.is_file()
        is_the_same = current == offered or (are_files and filecmp.cmp(uploaded, path, shallow=False))
        if current and (current.kind == "folder" or not (current == stored or is_the_same)):
            with suppress(OSError):
                path.rmdir()
            if os.path.lexists(path):
                edits.move_aside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if offered.kind == "file":
            shutil.move(uploaded, path)
            return
        path.unlink(missing_ok=True)
        if offered.kind == "link":
            path.symlink_to(offered.link)
        else:
            path.mkdir()

    def _save_git_state(self, state: GitState, received: ReceivedFiles) -> None:
        """Store the uploaded commits and git metadata, which replace a repository on the host."""
        stored = {name: received.files[name][1] for name in state.code if name in received.files}
        stamps = {name: (info.size, info.time) if info.kind == "file" else None for name, info in stored.items()}
        commits = uploaded_checkout_path(self.root, "")
        commits.mkdir(exist_ok=True)
        for path in commits.iterdir():
            if path.name not in state.revisions.values():
                shutil.rmtree(path)
        for commit in state.revisions.values():
            if not (commits / commit).exists():
                (self.incoming / "commits" / commit).rename(commits / commit)
        metadata = UploadedGitState(state.commit, state.dirty, stamps, state.revisions, state.prefix, state.outputs)
        write_uploaded_state(self.root, metadata)


class _HostEdits:
    """The files that were edited on the host, and are moved aside so that an upload does not destroy them."""

    def __init__(self, copy: HostCopy) -> None:
        self.host, self.root = copy.host, copy.root
        self.names: list[str] = []
        self.folder = copy.records / "edits" / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"

    def move_aside(self, name: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / name, self.folder / name)
        self.names.append(name)

    def report(self) -> None:
        if self.names:
            edited = f"{format_list(self.names)} had been edited on {self.host}"
            log.warning(f"{edited}; the local version replaced it, and the host's was moved to {self.folder}")
