"""Keeping credentials out of a sweep's records, and out of bundles and reports."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep.config.analysis_settings import PROJECT_ONLY_KEYS
from htsweep.config.project import SETTINGS_FILE
from htsweep.config.settings import CONFIG_KEY, SETTING_KEYS, Settings
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, unique_commands
from htsweep.store.batch import Batch
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.store.sweep_folder import Store
from htsweep.util import credentials
from htsweep.util.console import log
from htsweep.util.credentials import Credential, Masker
from htsweep.worker import filesystem

_JOB_SETTINGS = (
    "env", "setup", "inputs", "then", "services", "seed_args", "resume_args", "environment", "submit", "slurm",
)  # fmt: skip
_SECRET_HINT = (
    f"export it in your shell and list the variable under `secrets` in {SETTINGS_FILE}; jobs then have it as $NAME, "
    "also in `setup` and in a `bash -c` command. If it is no secret, submit once with `-s preflight=false`"
)


def _find_in_settings(raw_settings: Mapping[str, Any]) -> Iterator[tuple[str, Credential]]:
    plugin_sections = [name for name in raw_settings if name not in (*SETTING_KEYS, *PROJECT_ONLY_KEYS, CONFIG_KEY)]
    for name in (*_JOB_SETTINGS, *plugin_sections):
        yield from ((name, match) for match in credentials.find_in_settings(raw_settings.get(name)))


def _find_in_commands(commands: Iterable[Command]) -> Iterator[Credential]:
    return credentials.find("\n".join(" ".join(command.line) for command in commands))


def _recorded_secrets(batches: Iterable[Batch]) -> Iterator[str]:
    for batch in batches:
        yield from (match.value for _, match in _find_in_settings(batch.settings.raw))
        yield from (
            match.value for match in credentials.find(batch.settings.config.text if batch.settings.config else "")
        )
        yield from (match.value for match in _find_in_commands(unique_commands(run.command for run in batch.runs)))


def refuse_new_secrets(settings: Settings, commands: Iterable[Command], earlier: Sequence[Batch]) -> bool:
    """Raise an error if a submission would record a new credential. Return whether it records any.

    Two kinds are allowed. One is a credential that an `earlier` batch recorded, because changing the command would make
    all its runs new. The other is a signed URL, which has no other way to reach a job.
    """
    matches = [(f"`{name}`", match) for name, match in _find_in_settings(settings.raw)]
    matches += [("the command", match) for match in _find_in_commands(commands)]
    recorded = set(_recorded_secrets(earlier)) if matches else set()
    for place, match in matches if settings.preflight else ():
        if match.value not in recorded and match.description != credentials.SIGNATURE:
            problem = f"{match.description} in {place} looks like a secret, and the records would keep it"
            raise HtsweepError(problem, _SECRET_HINT)
    return bool(matches)


def _tarballs_with_credentials(batch: Batch) -> Iterator[tuple[Path, int | None]]:
    """Yield each staged tarball that may hold credential files, with their number if it is known.

    The number lets a reader stop early in an inputs tarball, which may be large.
    """
    named = sum(map(credentials.is_credential_file, batch.settings.inputs))
    for file in batch.payload.files:
        if file.role == "code" or (file.role == "inputs" and named):
            yield batch.project.root / file.path, named if file.role == "inputs" else None


def _values_in_tarball(path: Path, files: int | None) -> Iterator[str]:
    """Yield the secrets in a tarball's credential files. Reading stops after `files` of them."""
    with open_tarball(str(path)) as archive:
        small = (member for member in archive if member.isfile() and member.size < credentials.MAX_FILE_SIZE)
        credential_files = (member for member in small if credentials.is_credential_file(member.name))
        for member in itertools.islice(credential_files, files):
            if stream := archive.extractfile(member):
                yield from credentials.extract_secrets(stream.read().decode(errors="replace"))


def make_masker(stores: Iterable[Store]) -> Masker:
    """Return a masker that knows every secret that the runs of these sweeps could have received."""
    batches = [batch for store in stores for batch in store.batches()]
    secrets = [value for name, value in os.environ.items() if credentials.is_credential(name, value)]
    secrets += _recorded_secrets(batches)
    for payload, names in {(batch.payload, batch.settings.secrets) for batch in batches}:
        stored = payload.read_secrets()
        if stored is None and not all(name in os.environ for name in names):
            log.warning(f"{', '.join(names)} is not set here, so only values that look like secrets are masked")
        secrets += [*(stored or ()), *filter(None, map(os.environ.get, names))]
    for root, inputs in {(batch.project.root, batch.settings.inputs) for batch in batches}:
        for path in (*root.iterdir(), *(root / os.path.expanduser(name) for name in inputs)):
            with suppress(OSError):
                if credentials.holds_credentials(str(path), path.as_posix()):
                    secrets += credentials.read_secrets(str(path))
    for staged, files in {archive for batch in batches for archive in _tarballs_with_credentials(batch)}:
        with suppress(FileNotFoundError, PermissionError, UnreadableTarball):  # deleted, a colleague's, or damaged
            secrets += _values_in_tarball(staged, files)
    return Masker(secrets, spared={batch.token for batch in batches})


def output_mode(target: Path, stores: Iterable[Store], others: Iterable[Path] = ()) -> int:
    """Return the file mode for an output that is made from these sweeps' results and from the other files."""
    results = (path for store in stores for path in (store.records, *store.folder.glob("results_*.tar.gz")))
    return filesystem.widest_mode(map(str, (*others, *results)), str(target))
