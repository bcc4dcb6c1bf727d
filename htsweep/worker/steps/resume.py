"""Before the command: restore an earlier attempt's files, and add the resume arguments to the command."""

from __future__ import annotations

import json
import os
import re
import shutil
import tarfile
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import RUN_TOP, WORK, checkpoints, folders, stretches
from ..context import Context, Launch
from ..ending import BadMachine
from ..made import Made
from ..metrics.endings import GLANCE, half_a_row
from ..metrics.formats import format_of
from ..sandbox import at_hand
from . import Step

if TYPE_CHECKING:
    from ..spec import ResumeSpec, Whereabouts


class Resume(Step):
    """Resumes a run. The earlier attempt then counts as a segment before a checkpoint."""

    in_shell = True

    def __init__(self, context: Context, spec: ResumeSpec) -> None:
        self.context, self.spec, self.progress = context, spec, context.progress

    def before(self, launch: Launch) -> Launch:
        if self.spec["tarball"] and not self.progress.checkpoints:
            try:
                self._put_back(at_hand(self.spec["tarball"]))
            except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
                raise BadMachine("infrastructure", f"cannot unpack the files to resume from: {error}") from None
        return launch._replace(more=self._arguments(launch)) if self.progress.checkpoints else launch

    def _put_back(self, tarball: str) -> None:
        sandbox, progress = self.context.sandbox, self.progress
        note: Whereabouts = {"places": {}, "stretches": 0, "begun": {}, "killed": False, "installed": {}}
        restored = []
        with tarfile.open(tarball, "r|gz") as archive:
            for member in archive:
                if "comment" in member.pax_headers:
                    note = json.loads(member.pax_headers["comment"])
                name = os.path.normpath(member.name).partition("/")[2]
                path = self._place(name, _in_this_sandbox(note["places"].get(name, "")))
                if path:
                    _extract(archive, member, path)
                    restored.append(path)
        if not restored:  # the program had written nothing yet
            return
        for path in restored:
            self._end_with_a_whole_row(path, note["killed"])
        progress.checkpoints = note["stretches"] + 1
        progress.packages = note.get("installed", {})
        progress.begun = {_in_this_sandbox(path): number for path, number in note["begun"].items()}
        progress.saved = sandbox.scan()
        stretches.keep(sandbox.changed(progress.saved), progress)
        progress.cut_off = {path: progress.saved[path][0] for path in progress.begun if path in progress.saved}

    def _end_with_a_whole_row(self, path: str, killed: bool) -> None:
        if format_of(path) not in ("csv", "jsonl") or os.path.islink(path) or not os.path.isfile(path):
            return
        status = os.stat(path)
        with suppress(OSError), open(path, "rb+") as log:
            start = log.read(GLANCE)
            log.seek(max(status.st_size - GLANCE, 0))
            excess = half_a_row(format_of(path), start, log.read(), killed)
            if excess:
                log.truncate(status.st_size - excess)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
                name = folders.name_below(path, folders.WORK_AND_ABOVE)
                self.context.outbox.say(f"removed an incomplete last row from {name}")

    def _place(self, name: str, earlier: str) -> str | None:
        """Return where to restore a file: its earlier path if that is in the job's folders, or else in results/."""
        if not name or name in (stretches.SEQUELS, stretches.RESUMED):
            return None
        roots = (RUN_TOP, "home", folders.STRETCHES, *self.context.sandbox.inputs)
        candidates = (path for path in (earlier, f"{WORK}/results/{name}") if "/" in path)
        return next(
            (path for path in candidates if folders.real(os.path.dirname(path)).partition("/")[0] in roots), None
        )

    def _newest_whole_checkpoint(self, launch: Launch) -> str | None:
        """Return the newest complete checkpoint. Delete newer truncated ones, which the program might load."""
        changes = Made(self.context.sandbox, launch.cwd)
        names = {**changes.results, **changes.others}
        patterns = checkpoints.preferring(changes.results.values(), self.spec["patterns"])
        truncated: list[str] = []
        while True:
            newest = checkpoints.newest_here(names, patterns)
            if not newest or newest in truncated:  # no checkpoint is complete
                return next(iter(truncated), None)
            if not checkpoints.is_cut_short(newest):
                break
            truncated.append(newest)
            names = {
                path: name for path, name in names.items() if not checkpoints.within(os.path.abspath(path), newest)
            }
        for path in truncated:
            self.context.outbox.say(f"{os.path.relpath(path, launch.cwd)} is incomplete; using an earlier checkpoint")
            folders.remove(path)
        return newest

    def _arguments(self, launch: Launch) -> tuple[str, ...]:
        arguments, checkpoint = self.spec["arguments"], self._newest_whole_checkpoint(launch)
        if not checkpoints.is_named(arguments):
            return tuple(arguments)
        if not checkpoint:
            self.context.outbox.say(f"there is no {' or '.join(self.spec['patterns'])}, so resume_args are not used")
            return ()
        return tuple(argument.replace("{checkpoint}", checkpoint) for argument in arguments)


def _in_this_sandbox(path: str) -> str:
    """Update a path from a tarball of format 3 or earlier, where the project's folder was work/."""
    return re.sub(rf"^({folders.STRETCHES}/\d+/)?work/", rf"\1{WORK}/", path)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
    if member.issym():
        folders.remove(path)
        os.symlink(member.linkname, path)
    elif member.isfile():
        folders.remove(path)
        with open(path, "wb") as target:
            shutil.copyfileobj(archive.extractfile(member), target)  # type: ignore[arg-type]
        os.chmod(path, member.mode)
        os.utime(path, (member.mtime, member.mtime))
