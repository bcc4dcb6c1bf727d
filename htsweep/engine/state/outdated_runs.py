"""Finding the done runs whose inputs have changed: source runs that were resubmitted, and globbed files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Optional

from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command
from htsweep.run_status import is_input_outdated
from htsweep.store.batch import Batch, current_batch_by_run
from htsweep.store.sweep_folder import Store

if TYPE_CHECKING:
    from htsweep.staging.file_hashes import FileHashes

StagedIndexes = dict[tuple[str, Batch], Optional[dict[str, str]]]  # the hashes of each globbed file that a batch got


class InputChecker:
    """Checks runs during one poll. `staged` is a cache that may outlast it."""

    def __init__(self, store_of: Callable[[str], Store], staged: StagedIndexes) -> None:
        self._store_of, self._staged = store_of, staged
        self._sweeps: dict[str, tuple[dict[int, Batch], dict[int, Command]]] = {}
        self._reasons: dict[tuple[int, Batch], str] = {}  # by the id of a command, which its seeds share
        self._hashes: FileHashes | None = None

    def why_outdated(self, command: Command, batch: Batch) -> str:
        """Name a direct or indirect input of the command that has changed since this batch got it, or return ""."""
        key = id(command), batch
        if key not in self._reasons:
            self._reasons[key] = next(self._find_changes(command, batch), "")
        return self._reasons[key]

    def save_hashes(self) -> None:
        if self._hashes:
            self._hashes.save()

    def _find_changes(self, command: Command, batch: Batch) -> Iterator[str]:
        # A search would repeat such a run with the old file, so there it is only stale.
        if command.files and not batch.is_for_search:
            yield from (f"{name} has changed" for name, _ in command.files if self._has_changed(name, batch))
        for source in command.inputs:
            current, commands = self._latest_attempts(source.sweep)
            if is_input_outdated(source, batch.created, current):
                yield f"{source.name} has been resubmitted"
            elif source.run in current and (reason := self.why_outdated(commands[source.run], current[source.run])):
                yield reason

    def _latest_attempts(self, sweep: str) -> tuple[dict[int, Batch], dict[int, Command]]:
        """Return the batch and the command of each run's latest attempt."""
        if sweep not in self._sweeps:
            batches = self._store_of(sweep).batches()
            commands = {run.number: run.command for batch in batches for run in batch.runs}
            self._sweeps[sweep] = current_batch_by_run(batches), commands
        return self._sweeps[sweep]

    def _has_changed(self, name: str, batch: Batch) -> bool:
        """Return whether an input differs from the copy that a batch got. A deleted input has not changed."""
        from htsweep.staging import file_hashes, payload

        self._hashes = self._hashes or file_hashes.FileHashes(batch.project)
        try:
            now = self._hashes.build_index(payload.list_inputs(batch.project.root, [name]))
        except HtsweepError:
            return False
        if (name, batch) not in self._staged:
            staged = batch.payload.own[name]
            self._staged[name, batch] = file_hashes.load_index(batch.project, batch.folder.parent, staged, False)
        return self._staged[name, batch] not in (None, now) and file_hashes.UNREADABLE not in now.values()
