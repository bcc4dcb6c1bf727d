"""A version: the code, inputs, environment and settings that runs get, as stored by a submission or as they are now."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.versions.external import External
from htsweep.errors import HtsweepError
from htsweep.progress import silenced
from htsweep.staging import indexes
from htsweep.staging.indexes import Hashes, Index
from htsweep.store import run_inputs
from htsweep.store.batch import Batch, Payload, Staged
from htsweep.store.unpacking import Unreadable, reading
from htsweep.worker import installed

if TYPE_CHECKING:
    from htsweep.staging.area import Area
    from htsweep.staging.git import Revision
    from htsweep.sweeps.sweep import Sweep

_FUNCTION_RUNNER = (".htsweep/htsweep/", ".htsweep/cloudpickle/", ".htsweep/call.pickle", ".htsweep/plan.json")


class Version:
    """Each part is loaded when it is first compared. None stands for a part that is no longer known."""

    project: Project
    settings: Settings

    @property
    def files(self) -> Index | None:
        """Return the hash of each file of the snapshot."""
        raise NotImplementedError

    def hash_of(self, name: str) -> str | None:
        return (self.files or {}).get(name)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield those of these files of the snapshot that can still be read."""
        raise NotImplementedError

    @property
    def inputs(self) -> Index | None:
        """Return the hash of each file of the inputs that all runs get."""
        raise NotImplementedError

    def own_input(self, name: str) -> Index | None:
        """Return an input that only some runs get."""
        raise NotImplementedError

    @property
    def environment(self) -> Payload:
        """A payload with the staged environment, the image and the packages of a Python that is not staged."""
        raise NotImplementedError

    def packages_in(self, file: Staged) -> Index | None:
        raise NotImplementedError

    def in_place_of(self, external: External) -> Index | None:
        """Return the packages that a run of this version finds where another found these."""
        return installed.packages_in(external.folders) if external.folders else None


class Stored(Version):
    """A submission's version. External packages can change between its runs, so each set of those makes its own."""

    def __init__(self, batch: Batch, may_write: bool, external: External | None = None) -> None:
        self.batch, self.project, self.settings, self._may_write = batch, batch.project, batch.settings, may_write
        self.payload, self.external, self.checksum = batch.payload, external, external.checksum if external else ""

    def _index(self, file: Staged | None) -> Index | None:
        return indexes.load(self.project, self.batch.folder.parent, file, self._may_write) if file else {}

    @cached_property
    def files(self) -> Index | None:
        return self._index(self.payload.file("code"))

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        if not (names and (snapshot := self.payload.file("code"))):
            return
        with suppress(OSError, Unreadable), reading(str(self.project.root / snapshot.path)) as archive:
            for member in archive:
                if member.name in names and member.isfile() and (content := archive.extractfile(member)):
                    yield member.name, content.read()

    @cached_property
    def inputs(self) -> Index | None:
        index = self._index(self.payload.file("inputs"))
        return index and {name: value for name, value in index.items() if not name.startswith(_FUNCTION_RUNNER)}

    def own_input(self, name: str) -> Index | None:
        return self._index(self.payload.own[name]) if name in self.payload.own else None

    @property
    def environment(self) -> Payload:
        return self.payload

    def packages_in(self, file: Staged) -> Index | None:
        return self._index(file)

    def in_place_of(self, external: External) -> Index | None:
        return self.external.packages if self.external else super().in_place_of(external)


class Current(Version):
    """The project as it is now. This is quick, and asks no registry: only the files that runs have read are looked at.

    `python` is the one that the runs had, since `status` may be called from any other.
    """

    def __init__(self, project: Project, sweep: Sweep, hashes: Hashes, may_write: bool, python: str = "") -> None:
        self.project, self.sweep, self.settings, self.hashes = project, sweep, sweep.settings, hashes
        self._may_write, self._python, self._folder = may_write, python, project.root
        self.consulted: set[str] = set()  # the paths on which the answers so far depend

    @cached_property
    def _entries(self) -> dict[str, str]:
        from htsweep.staging import payload

        with silenced():
            found = payload.code_files(self.project, self.settings, self._folder, self.sweep.path)
        self.consulted.update([str(self._folder)], (path for path, _ in found))
        return {name: path for path, name in found}

    @cached_property
    def files(self) -> Index:
        return self.hashes.index((path, name) for name, path in self._entries.items())

    def hash_of(self, name: str) -> str | None:
        path = f"{self._folder}/{name}"
        self.consulted.add(path)
        if os.path.islink(path):  # the snapshot has either the link, or the file that it leads to
            path = self._entries.get(name, "")
        return self.hashes.of(path)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        for name in names:
            with suppress(OSError):
                yield name, (self._folder / name).read_bytes()

    @cached_property
    def snapshot_name(self) -> str:
        """The name that its snapshot would get. That is all there is to compare with one that was deleted."""
        from htsweep.staging.area import Area

        with tempfile.TemporaryDirectory() as scratch:
            return Area(self.project, Path(scratch)).pack("code", [pair[::-1] for pair in self._entries.items()]).name

    def _of_inputs(self, names: Sequence[str]) -> Index:
        """An input that is missing has no files."""
        index: Index = {}
        for name in names:
            from htsweep.staging import payload

            with suppress(HtsweepError):
                entries = payload.inputs(self.project.root, [name])
                self.consulted.update(path for path, _ in entries)
                index |= self.hashes.index(entries)
        return index

    @cached_property
    def inputs(self) -> Index:
        more = ((path, name) for path, name in self.sweep.files if not name.startswith(_FUNCTION_RUNNER))
        return self._of_inputs(run_inputs.shared(self.settings.inputs)) | self.hashes.index(more)

    def own_input(self, name: str) -> Index:
        return self._of_inputs([name])

    @cached_property
    def environment(self) -> Payload:
        from htsweep.staging import environment
        from htsweep.staging.area import Preview
        from htsweep.staging.git import Revision

        try:
            with silenced():
                files = environment.files(
                    Preview(self.project, Path(), known=self.hashes), self.settings, Revision(self._folder, None)
                )
        except HtsweepError:  # which `submit` reports
            files = []
        names = ("staging/packages.json", "staging/container.json", environment.OWN_PACKAGES)
        self.consulted.update(str(self.project.root / name) for name in (*names, *(file.path for file in files)))
        self.consulted.update(installed.site_folders(self._python) if self._python else ())
        return Payload(tuple(files), self._python, packages=installed.of_python(self._python))

    def packages_in(self, file: Staged) -> Index | None:
        from htsweep.worker.pack import walk

        if not os.path.isdir(self.project.root / file.path):
            return indexes.load(self.project, self.project.staging, file, self._may_write)
        entries = list(walk(file.path, file.role))
        self.consulted.update(path for path, _ in entries)
        return indexes.packages(self.hashes.index(entries))

    def in_place_of(self, external: External) -> Index | None:
        self.consulted.update(external.folders)
        return super().in_place_of(external)


class Planned(Current):
    """Exactly what a submission is about to stage, from the project or from one revision of it."""

    def __init__(self, area: Area, sweep: Sweep, revision: Revision, hashes: Hashes, may_write: bool) -> None:
        super().__init__(area.project, sweep, hashes, may_write)
        self._area, self._revision, self._folder = area, revision, revision.folder

    def hash_of(self, name: str) -> str | None:
        return self.hashes.of(self._entries[name]) if name in self._entries else None

    def _of_inputs(self, names: Sequence[str]) -> Index:
        """An input that is missing is an error."""
        from htsweep.staging import payload

        return self.hashes.index(payload.inputs(self.project.root, names))

    def own_input(self, name: str) -> Index:
        return super()._of_inputs([name])  # of an earlier run, which need not be there any more

    @cached_property
    def environment(self) -> Payload:
        from htsweep.staging import payload
        from htsweep.staging.area import Preview

        given = self._area
        area = Preview(self.project, Path(), runs_here=given.runs_here, has_image=given.has_image, known=self.hashes)
        with silenced():
            return payload.with_environment(area, self.settings, self._revision)


class Combined(Version):
    """Today's settings, with the code and environment of one version and the inputs of another."""

    def __init__(self, now: Current, code: Version, given: Version) -> None:
        self.project, self.settings, self.code, self.given = now.project, now.settings, code, given
        self._now = now

    @property
    def files(self) -> Index | None:
        return self.code.files

    def hash_of(self, name: str) -> str | None:
        return self.code.hash_of(name)

    def contents(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        return self.code.contents(names)

    @property
    def inputs(self) -> Index | None:
        return self.given.inputs

    def own_input(self, name: str) -> Index | None:
        return self.given.own_input(name)

    @property
    def environment(self) -> Payload:
        return replace(self.code.environment, image="")

    def packages_in(self, file: Staged) -> Index | None:
        return self.code.packages_in(file)

    def in_place_of(self, external: External) -> Index | None:
        return self._now.in_place_of(external)
