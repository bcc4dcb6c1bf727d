"""The git state of a project, uploaded to its copy on a host, which has no repository."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.names import HOST_COPY_FOLDER, UPLOADED_VARIABLE
from htsweep.store import records

UPLOADED_STATE_FILE = f"{HOST_COPY_FOLDER}/git.json"


@dataclass
class UploadedGitState:
    """The git state of the user's own project, as recorded in its copy on a host."""

    commit: Optional[str]
    dirty: bool
    files: dict[str, Optional[tuple[int, int]]]  # the snapshot; regular files have their size and mtime
    revisions: dict[str, str]  # the commit of each revision name whose files were uploaded
    prefix: str  # the project's path inside its repository
    written: tuple[str, ...] = ()  # the hashes of the figures and tables written on the user's machine

    def is_edited(self, root: Path) -> bool:
        """Return whether any file has been changed on the host since the upload."""
        try:
            stats = {name: os.stat(root / name) for name, stamp in self.files.items() if stamp}
        except OSError:
            return True
        return any((info.st_size, info.st_mtime_ns) != self.files[name] for name, info in stats.items())


def read_uploaded_state(root: Path) -> UploadedGitState | None:
    """Return the uploaded git state, or None if the project is not a copy on a host."""
    return records.read_if_valid(root / UPLOADED_STATE_FILE, UploadedGitState)


def write_uploaded_state(root: Path, state: UploadedGitState) -> None:
    records.write(root / UPLOADED_STATE_FILE, state)


def files_not_uploaded(root: Path, names: Iterable[str]) -> set[str]:
    """Return the names that were not uploaded from the user's machine. Outside a host copy there are none."""
    uploaded = read_uploaded_state(root)
    return set(names).difference(uploaded.files) if uploaded else set()


def host_files_to_skip(root: Path, names: Iterable[str]) -> set[str]:
    """Return the names to leave out of a snapshot: after an upload, jobs must get only the uploaded files."""
    return files_not_uploaded(root, names) if os.environ.get(UPLOADED_VARIABLE) else set()


def uploaded_checkout_path(root: Path, commit: str) -> Path:
    return root / HOST_COPY_FOLDER / "commits" / commit
