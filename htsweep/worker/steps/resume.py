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

from .. import RUN_ROOT, WORK_DIR, filesystem
from ..metrics.file_formats import guess_format
from ..metrics.name_heuristics import counter_rank
from ..outputs import checkpoints, metric_segments
from ..outputs.checkpoints import is_part_of
from ..outputs.select_files import ChangedFiles
from ..runtime.attempt_state import BadMachineError
from ..runtime.context import AttemptContext, LaunchOptions
from ..runtime.sandbox import locate_input
from . import Step

if TYPE_CHECKING:
    from ..spec import ResumeSpec, TarballNote

EDGE_BYTES = 65536  # bytes to read from each end of a file
_WRITE_BUFFER = 4096  # a smaller file cannot have been cut at the end of a write buffer


class ResumeStep(Step):
    """Resumes a run. The earlier attempt then counts as a segment before a checkpoint."""

    runs_in_shell = True

    def __init__(self, context: AttemptContext, spec: ResumeSpec) -> None:
        self.context, self.spec, self.progress = context, spec, context.progress

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        if self.spec["tarball"] and not self.progress.checkpoints:
            try:
                self._restore_files(locate_input(self.spec["tarball"]))
            except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
                raise BadMachineError("infrastructure", f"cannot unpack the files to resume from: {error}") from None
        return launch._replace(resume_args=self._resume_arguments(launch)) if self.progress.checkpoints else launch

    def _restore_files(self, tarball: str) -> None:
        sandbox, progress = self.context.sandbox, self.progress
        note: TarballNote = {"places": {}, "stretches": 0, "begun": {}, "killed": False, "installed": {}}
        restored = []
        with tarfile.open(tarball, "r|gz") as archive:
            for member in archive:
                if "comment" in member.pax_headers:
                    note = json.loads(member.pax_headers["comment"])
                name = os.path.normpath(member.name).partition("/")[2]
                path = self._destination(name, _migrate_path(note["places"].get(name, "")))
                if path:
                    _extract(archive, member, path)
                    restored.append(path)
        if not restored:  # the program had written nothing yet
            return
        for path in restored:
            self._trim_partial_row(path, note["killed"])
        progress.checkpoints = note["stretches"] + 1
        progress.packages = note.get("installed", {})
        progress.begun = {_migrate_path(path): number for path, number in note["begun"].items()}
        progress.saved = sandbox.scan()
        metric_segments.save_segment(sandbox.changed_files(progress.saved), progress)
        progress.cut_off = {path: progress.saved[path][0] for path in progress.begun if path in progress.saved}

    def _trim_partial_row(self, path: str, killed: bool) -> None:
        if guess_format(path) not in ("csv", "jsonl") or os.path.islink(path) or not os.path.isfile(path):
            return
        status = os.stat(path)
        with suppress(OSError), open(path, "rb+") as log:
            start = log.read(EDGE_BYTES)
            log.seek(max(status.st_size - EDGE_BYTES, 0))
            excess = _truncated_row_length(guess_format(path), start, log.read(), killed)
            if excess:
                log.truncate(status.st_size - excess)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
                name = filesystem.relative_name(path, filesystem.WORK_DIR_AND_PARENTS)
                self.context.outbox.write_message(f"removed an incomplete last row from {name}")

    def _destination(self, name: str, earlier: str) -> str | None:
        """Return where to restore a file: its earlier path if that is in the job's folders, or else in results/."""
        if not name or name in (metric_segments.CONTINUATIONS_FILE, metric_segments.RESUMED_FILE):
            return None
        roots = (RUN_ROOT, "home", filesystem.SEGMENTS_DIR, *self.context.sandbox.inputs)
        for path in (earlier, f"{WORK_DIR}/results/{name}"):
            if "/" in path and filesystem.resolve_path(os.path.dirname(path)).partition("/")[0] in roots:
                return path
        return None

    def _select_checkpoint(self, launch: LaunchOptions) -> str | None:
        """Return the newest complete checkpoint. Delete newer truncated ones, which the program might load."""
        changes = ChangedFiles(self.context.sandbox, launch.cwd)
        names = {**changes.results, **changes.others}
        patterns = checkpoints.narrow_patterns(changes.results.values(), self.spec["patterns"])
        truncated: list[str] = []
        while True:
            newest = checkpoints.find_newest_on_disk(names, patterns)
            if not newest or newest in truncated:  # no checkpoint is complete
                return next(iter(truncated), None)
            if not checkpoints.is_truncated(newest):
                break
            truncated.append(newest)
            names = {path: name for path, name in names.items() if not is_part_of(os.path.abspath(path), newest)}
        for path in truncated:
            name = os.path.relpath(path, launch.cwd)
            self.context.outbox.write_message(f"{name} is incomplete; using an earlier checkpoint")
            filesystem.remove(path)
        return newest

    def _resume_arguments(self, launch: LaunchOptions) -> tuple[str, ...]:
        arguments, checkpoint = self.spec["arguments"], self._select_checkpoint(launch)
        if not checkpoints.uses_checkpoint(arguments):
            return tuple(arguments)
        if not checkpoint:
            patterns = " or ".join(self.spec["patterns"])
            self.context.outbox.write_message(f"there is no {patterns}, so resume_args are not used")
            return ()
        return tuple(argument.replace("{checkpoint}", checkpoint) for argument in arguments)


def _migrate_path(path: str) -> str:
    """Update a path from a tarball of format 3 or earlier, where the project's folder was work/."""
    return re.sub(rf"^({filesystem.SEGMENTS_DIR}/\d+/)?work/", rf"\1{WORK_DIR}/", path)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
    if member.issym():
        filesystem.remove(path)
        os.symlink(member.linkname, path)
    elif member.isfile():
        filesystem.remove(path)
        with open(path, "wb") as target:
            shutil.copyfileobj(archive.extractfile(member), target)  # type: ignore[arg-type]
        os.chmod(path, member.mode)
        os.utime(path, (member.mtime, member.mtime))


def _truncated_row_length(file_format: str, start: bytes, end: bytes, killed: bool) -> int:
    """Return the length of a truncated last row, or 0. `start` and `end` are the first and last bytes of the file.

    Some programs never end a file with a newline, so a last line counts as complete unless shown otherwise.
    """
    before, newline, last = end.rpartition(b"\n")
    if not (newline and last):
        return 0
    if file_format == "jsonl":
        return 0 if _is_json(last) else len(last)
    names = re.split(r"[^\w/ .-]+", start.decode("utf-8", "replace"))
    if file_format != "csv" or not any(map(counter_rank, names)):  # without a step column it may not be a log
        return 0
    previous = before.rpartition(b"\n")[2]
    separator = next((mark for mark in (b"\t", b";", b"|", b",") if mark in previous), b" ")
    is_short = last.count(separator) < previous.count(separator)
    return len(last) if is_short or (killed and len(end) >= _WRITE_BUFFER) else 0


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
