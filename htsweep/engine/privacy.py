"""Keeping credentials out of a sweep's records, and out of what is made of it for other people."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep import credentials
from htsweep.config.project import SETTINGS_FILE
from htsweep.config.settings import Settings
from htsweep.credentials import Found, Masker
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.store.unpacking import Unreadable, reading
from htsweep.values import Command, distinct
from htsweep.worker import permissions

_FOR_JOBS = ("env", "setup", "inputs", "then", "services", "seed_args", "resume_args", "environment", "submit", "slurm")
_HOW = (
    f"export it in your shell and list the variable under `secrets` in {SETTINGS_FILE}; jobs then have it as $NAME, "
    "also in `setup` and in a `bash -c` command. If it is no secret, submit once with `-s preflight=false`"
)


def _in_settings(typed: Mapping[str, Any]) -> Iterator[tuple[str, Found]]:
    return ((name, found) for name in _FOR_JOBS for found in credentials.find_in_settings(typed.get(name)))


def _in_commands(commands: Iterable[Command]) -> Iterator[Found]:
    return credentials.find("\n".join(" ".join(command.argv) for command in commands))


def _on_record(batches: Iterable[Batch]) -> Iterator[str]:
    for batch in batches:
        yield from (found.value for _, found in _in_settings(batch.settings.typed))
        yield from (found.value for found in _in_commands(distinct(run.command for run in batch.runs)))


def refuse_new_secrets(settings: Settings, commands: Iterable[Command] = (), earlier: Sequence[Batch] = ()) -> bool:
    """Raise if a submission would record a credential. Returns whether it records one all the same.

    That is so of one that an `earlier` batch recorded, since a changed command would make all its runs new ones;
    and of a signed URL, which has no other way to a job.
    """
    found = [(f"`{name}`", one) for name, one in _in_settings(settings.typed)]
    found += [("the command", one) for one in _in_commands(commands)]
    recorded = set(_on_record(earlier)) if found else set()
    for place, one in found if settings.preflight else ():
        if one.value not in recorded and one.what != credentials.SIGNATURE:
            raise HtsweepError(f"{one.what} in {place} looks like a secret, and the records would keep it", _HOW)
    return bool(found)


def _with_credentials(batch: Batch) -> Iterator[tuple[Path, int | None]]:
    """Yield the tarballs in which jobs got credential files, and for inputs, which may be large, how many there are."""
    named = sum(map(credentials.is_credential_file, batch.settings.inputs))
    for file in batch.payload.files:
        if file.role == "code" or (file.role == "inputs" and named):
            yield batch.project.root / file.path, named if file.role == "inputs" else None


def _values_in_tarball(path: Path, files: int | None) -> Iterator[str]:
    """Yield the secrets in a tarball's credential files. Reading stops after `files` of them."""
    with reading(str(path)) as archive:
        small = (member for member in archive if member.isfile() and member.size < credentials.LARGEST_FILE)
        for member in itertools.islice((one for one in small if credentials.is_credential_file(one.name)), files):
            if stream := archive.extractfile(member):
                yield from credentials.values_in(stream.read().decode(errors="replace"))


def masker(stores: Iterable[Store]) -> Masker:
    """Return a masker that knows every secret which these sweeps' runs could have been given."""
    batches = [batch for store in stores for batch in store.batches()]
    known = [value for name, value in os.environ.items() if credentials.is_credential(name, value)]
    known += _on_record(batches)
    for payload, names in {(batch.payload, batch.settings.secrets) for batch in batches}:
        stored = payload.secrets()
        if stored is None and not all(name in os.environ for name in names):
            log.warning(f"{', '.join(names)} is not set here, so only values that look like secrets are masked")
        known += [*(stored or ()), *filter(None, map(os.environ.get, names))]
    for root, inputs in {(batch.project.root, batch.settings.inputs) for batch in batches}:
        for path in (*root.iterdir(), *(root / os.path.expanduser(name) for name in inputs)):
            with suppress(OSError):
                if credentials.holds_credentials(str(path), path.as_posix()):
                    known += credentials.values_in_file(str(path))
    for staged, files in {archive for batch in batches for archive in _with_credentials(batch)}:
        with suppress(FileNotFoundError, PermissionError, Unreadable):  # deleted or damaged since, or a colleague's
            known += _values_in_tarball(staged, files)
    return Masker(known, spared={batch.token for batch in batches})


def mode_for(target: Path, stores: Iterable[Store], others: Iterable[Path] = ()) -> int:
    """Return the mode for a file that is made of these sweeps' results, and of these other files."""
    results = (path for store in stores for path in (store.records, *store.folder.glob("results_*.tar.gz")))
    return permissions.allowed(map(str, (*others, *results)), str(target))
