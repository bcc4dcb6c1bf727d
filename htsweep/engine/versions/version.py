"""A version: the code, inputs, environment and settings that runs get, as stored for a batch or as they are now."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.versions.external_packages import ExternalPackages
from htsweep.model import input_placeholders
from htsweep.model.errors import HtsweepError
from htsweep.staging import environment, file_hashes, payload
from htsweep.staging.file_hashes import FileHashes, FileIndex
from htsweep.staging.git import Revision
from htsweep.staging.staging_area import PreviewArea, StagingArea
from htsweep.store.batch import Batch, Payload, StagedFile
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import silenced
from htsweep.worker.environment import installed_packages
from htsweep.worker.tarball import walk

_FUNCTION_RUNNER = (".htsweep/htsweep/", ".htsweep/cloudpickle/", ".htsweep/call.pickle", ".htsweep/plan.json")


class Version:
    """What runs depend on. Each part is loaded when it is first compared; None means that it is no longer known."""

    project: Project
    settings: Settings

    @property
    def files(self) -> FileIndex | None:
        """The hash of each file in the snapshot."""
        raise NotImplementedError

    def hash_of(self, name: str) -> str | None:
        return (self.files or {}).get(name)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of each of these snapshot files that can still be read."""
        raise NotImplementedError

    @property
    def inputs(self) -> FileIndex | None:
        """The hash of each file in the inputs that all runs get."""
        raise NotImplementedError

    def own_input(self, name: str) -> FileIndex | None:
        """Return the hash of each file in an input that only some runs get."""
        raise NotImplementedError

    @property
    def environment(self) -> Payload:
        """A payload with the staged environment, the image, and the packages of a Python that is not staged."""
        raise NotImplementedError

    def packages_in(self, file: StagedFile) -> FileIndex | None:
        raise NotImplementedError

    def external_packages_at(self, external: ExternalPackages) -> FileIndex | None:
        """Return the packages that this version has in the folders where another run found `external`."""
        return installed_packages.list_packages(external.folders) if external.folders else None


class StoredVersion(Version):
    """The version of a submitted batch. External packages can change between runs; each set makes its own version."""

    def __init__(self, batch: Batch, may_write: bool, external: ExternalPackages | None = None) -> None:
        self.batch, self.project, self.settings, self._may_write = batch, batch.project, batch.settings, may_write
        self.payload, self.external, self.checksum = batch.payload, external, external.checksum if external else ""

    def _index(self, file: StagedFile | None) -> FileIndex | None:
        return file_hashes.load_index(self.project, self.batch.folder.parent, file, self._may_write) if file else {}

    @cached_property
    def files(self) -> FileIndex | None:
        return self._index(self.payload.file("code"))

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        if not (names and (snapshot := self.payload.file("code"))):
            return
        with suppress(OSError, UnreadableTarball), open_tarball(str(self.project.root / snapshot.path)) as archive:
            for member in archive:
                if member.name in names and member.isfile() and (content := archive.extractfile(member)):
                    yield member.name, content.read()

    @cached_property
    def inputs(self) -> FileIndex | None:
        index = self._index(self.payload.file("inputs"))
        return index and {name: value for name, value in index.items() if not name.startswith(_FUNCTION_RUNNER)}

    def own_input(self, name: str) -> FileIndex | None:
        return self._index(self.payload.own[name]) if name in self.payload.own else None

    @property
    def environment(self) -> Payload:
        return self.payload

    def packages_in(self, file: StagedFile) -> FileIndex | None:
        return self._index(file)

    def external_packages_at(self, external: ExternalPackages) -> FileIndex | None:
        return self.external.packages if self.external else super().external_packages_at(external)


class CurrentVersion(Version):
    """The project as it is now. To be quick, it hashes only the files that runs have read, and asks no registry.

    `python` is the interpreter that the runs had, since `status` may be called from any other.
    """

    def __init__(self, project: Project, sweep: Sweep, hashes: FileHashes, may_write: bool, python: str = "") -> None:
        self.project, self.sweep, self.settings, self.hashes = project, sweep, sweep.settings, hashes
        self._may_write, self._python, self._folder = may_write, python, project.root

    @cached_property
    def _paths(self) -> dict[str, str]:
        with silenced():
            entries = payload.list_code(self.project, self.settings, self._folder, self.sweep.path)
        return {name: path for path, name in entries}

    @cached_property
    def files(self) -> FileIndex:
        return self.hashes.build_index((path, name) for name, path in self._paths.items())

    def hash_of(self, name: str) -> str | None:
        path = f"{self._folder}/{name}"
        if os.path.islink(path):  # the snapshot holds either the link or its target
            path = self._paths.get(name, "")
        return self.hashes.hash_file(path)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        for name in names:
            with suppress(OSError):
                yield name, (self._folder / name).read_bytes()

    @cached_property
    def snapshot_name(self) -> str:
        """The name that a snapshot would get now. A deleted snapshot can be compared only by name."""
        entries = [(path, name) for name, path in self._paths.items()]
        with tempfile.TemporaryDirectory() as scratch:
            return StagingArea(self.project, Path(scratch)).stage_tarball("code", entries).name

    def _hash_inputs(self, names: Sequence[str]) -> FileIndex:
        """Return the hash of each file in these inputs. A missing input has no files."""
        index: FileIndex = {}
        for name in names:
            with suppress(HtsweepError):
                index |= self.hashes.build_index(payload.list_inputs(self.project.root, [name]))
        return index

    @cached_property
    def inputs(self) -> FileIndex:
        extra_files = ((path, name) for path, name in self.sweep.files if not name.startswith(_FUNCTION_RUNNER))
        shared = self._hash_inputs(input_placeholders.shared_inputs(self.settings.inputs))
        return shared | self.hashes.build_index(extra_files)

    def own_input(self, name: str) -> FileIndex:
        return self._hash_inputs([name])

    @cached_property
    def environment(self) -> Payload:
        try:
            with silenced():
                preview = PreviewArea(self.project, Path(), loaded_hashes=self.hashes)
                files = environment.stage_files(preview, self.settings, Revision(self._folder, None))
        except HtsweepError:  # `submit` reports this error
            files = []
        return Payload(tuple(files), self._python, packages=installed_packages.python_packages(self._python))

    def packages_in(self, file: StagedFile) -> FileIndex | None:
        if not os.path.isdir(self.project.root / file.path):
            return file_hashes.load_index(self.project, self.project.staging, file, self._may_write)
        return file_hashes.package_versions(self.hashes.build_index(list(walk(file.path, file.role))))


class PlannedVersion(CurrentVersion):
    """Exactly what a submission is about to stage, from the project or from one of its revisions."""

    def __init__(
        self, area: StagingArea, sweep: Sweep, revision: Revision, hashes: FileHashes, may_write: bool
    ) -> None:
        super().__init__(area.project, sweep, hashes, may_write)
        self._area, self._revision, self._folder = area, revision, revision.folder

    def hash_of(self, name: str) -> str | None:
        return self.hashes.hash_file(self._paths[name]) if name in self._paths else None

    def _hash_inputs(self, names: Sequence[str]) -> FileIndex:
        """Return the hash of each file in these inputs. A missing input is an error."""
        return self.hashes.build_index(payload.list_inputs(self.project.root, names))

    def own_input(self, name: str) -> FileIndex:
        return super()._hash_inputs([name])  # an earlier run's input may be gone

    @cached_property
    def environment(self) -> Payload:
        runs_here, has_image = self._area.runs_here, self._area.has_image
        area = PreviewArea(self.project, Path(), runs_here=runs_here, has_image=has_image, loaded_hashes=self.hashes)
        with silenced():
            return payload.stage_environment_only(area, self.settings, self._revision)


class CombinedVersion(Version):
    """The current settings, with the code and environment of one version and the inputs of another."""

    def __init__(self, now: CurrentVersion, code: Version, inputs_from: Version) -> None:
        self.project, self.settings, self.code, self.inputs_from = now.project, now.settings, code, inputs_from

    @property
    def files(self) -> FileIndex | None:
        return self.code.files

    def hash_of(self, name: str) -> str | None:
        return self.code.hash_of(name)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        return self.code.contents(names)

    @property
    def inputs(self) -> FileIndex | None:
        return self.inputs_from.inputs

    def own_input(self, name: str) -> FileIndex | None:
        return self.inputs_from.own_input(name)

    @property
    def environment(self) -> Payload:
        return replace(self.code.environment, image="")

    def packages_in(self, file: StagedFile) -> FileIndex | None:
        return self.code.packages_in(file)
