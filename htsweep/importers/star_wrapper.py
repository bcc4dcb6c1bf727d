"""The job script of a hand-written workflow, which turns a command's stars into blanks, adds a seed and runs it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsweep.importers import job_table, shell
from htsweep.importers.job_table import Job
from htsweep.importers.submit_language import Queue
from htsweep.importers.translation import Line, Translation

_MAX_SIZE = 65536  # bytes; a larger executable is a program
_REPLACES_STARS = re.compile(rf"{shell.STARS_TO_BLANKS}|//\\?\*/ \}}")
_REASONS = {
    r".*\btar +-?\w*c.*|mv .*\.tar.*|mkdir (-p )?results/?": "htsweep saves what a run writes, and makes results/",
    r".*\.(tar|tgz)\b.*": "jobs get the project's code as a snapshot, and its packages from `htsweep env build`",
    r".*\b(pip3?|conda) install .*": "`htsweep env build` installs the project's packages once, for all jobs",
    r"cd .*": "a run starts at the top of the project's snapshot",
    r".*": "the job script is not run any more; if runs need this line, put it under `setup` or `then`",
}


@dataclass
class StarWrapper:
    path: Path
    lines: list[Line]
    translated: set[Line] = field(default_factory=set)
    exported: dict[Line, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, display_name: str) -> StarWrapper | None:
        """Return the script at `path` if it turns stars into blanks."""
        if not path.is_file() or path.stat().st_size > _MAX_SIZE:
            return None
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return cls(path, list(shell.read_lines(text, display_name))) if _REPLACES_STARS.search(text) else None

    def command(self, arguments: list[str]) -> tuple[list[str], list[str]]:
        """Return the command that the script runs, and the arguments that it appends. Raise ValueError if unsure."""
        bash = shell.Shell(self.path.parent, {}, arguments)
        commands = [argument.replace("*", " ").split() for argument in arguments if "*" in argument]
        found: list[tuple[Line, int, list[str], list[str]]] = []
        depth = 0  # of blocks, such as `if`
        for line in self.lines:
            depth += shell.is_compound(line) - bool(re.search(r"(^|; *)(fi|done|esac|\})$", line.text))
            if depth and (match := re.search(r"(\w+)=", line.text)):
                bash.variables.pop(match[1], None)
            with suppress(ValueError):
                if not self._is_assignment(line, bash, bool(depth or found)):
                    words = _read_call(bash, line)
                    found += [(line, depth, argv, words) for argv in commands if words[: len(argv)] == argv]
        if len(found) != 1 or found[0][1]:
            raise ValueError("the script does not run its command exactly once")
        line, _, argv, words = found[0]
        self.translated.add(line)
        return argv, words[len(argv) :]

    def _is_assignment(self, line: Line, bash: shell.Shell, is_ignored: bool) -> bool:
        if is_ignored:
            return False
        bash.exported.clear()
        if not bash.assign(line.text):
            return False
        if self.exported.setdefault(line, dict(bash.exported)) != bash.exported or "{run}" in str(bash.exported):
            self.exported[line] = {"": ""}  # it differs between jobs
        if "" in self.exported[line]:
            self.translated.discard(line)
        else:
            self.translated.add(line)
        return True

    def unpacks(self, name: str) -> bool:
        return any(re.search(r"\btar +-?\w*x", line.text) and name in line.text for line in self.lines)

    def add_jobs(self, result: Translation, queue: Queue, jobs: list[Job], appended: list[str]) -> None:
        """Add the commands with their seeds, and note the lines of the script that are not carried over."""
        for line in self.lines:
            if line not in self.translated:
                result.note(line, next(text for pattern, text in _REASONS.items() if re.fullmatch(pattern, line.text)))
            elif variables := result.without_secrets(line, self.exported.get(line, {})):
                for job in jobs:
                    job.env |= variables
        text = " ".join(appended)
        if (match := job_table.SEED_ARGUMENT.search(text)) and match[1] == "{run}":
            appended = (text[: match.start(1)] + "{seed}" + text[match.end(1) :]).split()
            if len(jobs) > 1:
                seeds = f"the seeds 0 to {queue.count - 1}" if queue.count > 1 else "the seed 0"
                result.note(queue.line, f"every command gets {seeds}, where $(Process) counted on over all commands")
        if any("{seed}" in word for job in jobs for word in job.argv):  # nothing is appended to such a command
            jobs, appended = [replace(job, argv=[*job.argv, *appended]) for job in jobs], []
        job_table.add_jobs(result, queue.line, jobs)
        if appended or queue.count > 1 or "{seed}" in str(jobs):
            if result.keys["seeds"] != "none":
                raise queue.line.error("the list repeats its commands or sets seeds", "list each once, without a seed")
            result.keys |= {"seeds": queue.count, "seed_args": appended}


def _read_call(bash: shell.Shell, line: Line) -> list[str]:
    text = (
        line.text[2:-1]
        if re.fullmatch(r"\$\([^(].*\)", line.text) and not _REPLACES_STARS.search(line.text)
        else line.text
    )
    words = bash.split(re.sub(r"^(time|exec) +", "", text))
    return bash.split(" ".join(words[1:])) if words[:1] == ["eval"] else words
