"""What every importer returns: the keys of a YAML sweep, and notes on the lines that were not translated."""

from __future__ import annotations

import itertools
import json
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.model import command_line, parameters
from htsweep.model.errors import HtsweepError
from htsweep.sweeps.yaml_keys import RESERVED_NAMES
from htsweep.util import credentials

SECRET_HINT = "have the program read it from a variable, and list that variable under `secrets`"


class Line(NamedTuple):
    """A line of an imported file, with its continuation lines."""

    file: str
    number: int  # 0 for what was given on the command line
    text: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.number}" if self.number else self.file

    def error(self, problem: str, hint: str) -> HtsweepError:
        return HtsweepError(_mask(f"{self.place}: {problem}"), hint)


def _mask(text: str) -> str:
    return credentials.Masker([]).mask_text(text)


@dataclass
class Translation:
    keys: dict[str, Any] = field(default_factory=dict)
    notes: dict[tuple[Line, str], None] = field(default_factory=dict)  # an ordered set of lines, each with a reason

    def note(self, line: Line, reason: str) -> None:
        self.notes[line, reason] = None

    def section(self, name: str) -> dict[str, Any]:
        return self.keys.setdefault(name, {})

    def add_secret(self, line: Line, name: str) -> None:
        self.keys["secrets"] = sorted({*self.keys.get("secrets", ()), name})
        reason = f"{name} is listed under `secrets`, without its value; export it before you submit"
        self.note(line._replace(text=f"{name}=..."), reason)

    def without_secrets(self, line: Line, variables: dict[str, str]) -> dict[str, str]:
        """Return the environment variables that are no secrets, and list the others under `secrets`."""
        kept = {}
        for name, value in variables.items():
            if any(credentials.find_in_settings({name: value})):
                self.add_secret(line, name)
            else:
                kept[name] = value
        return kept

    def format_notes(self) -> list[str]:
        """Return the notes as text, by file and line. Neighbours with the same reason share it."""
        files = list(dict.fromkeys(line.file for line, _ in self.notes))
        notes = sorted(self.notes, key=lambda note: (files.index(note[0].file), note[0].number))
        lines = []
        for reason, group in itertools.groupby(notes, key=lambda note: note[1]):
            lines += [*(f"{line.place}: {line.text}" for line, _ in group), f"    {reason}"]
        return ["".join(filter(str.isprintable, _mask(line).replace("\t", " "))) for line in lines]

    def format_sweep(self, source: str) -> str:
        comments = [f"Imported from {command_line.quote(source)}."]
        body = yaml_document.dump(_quote_keywords(self.keys))
        notes = ["Not translated, or changed:", *self.format_notes()] if self.notes else []
        return "\n".join(filter(None, [_as_comments(comments) + body, _as_comments(notes)]))


def _as_comments(lines: Iterable[str]) -> str:
    return "".join(f"# {line}\n" for line in lines)


def _quote_keywords(value: Any) -> Any:
    """Put quotes around the texts that a sweep would read as a switch or as no value."""
    if isinstance(value, dict):
        return {name: _quote_keywords(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_quote_keywords, value))
    if not isinstance(value, str):
        return json.dumps(value)
    text = yaml_document.YamlString(value)
    text.quoted = value.lower() in ("true", "false", "null", "~", "")
    return text


def find_start_folder(project: Project) -> tuple[Path, list[str]]:
    """Return the current folder if it is in the project, else the project's, and the setup lines that lead there."""
    if project.root not in Path.cwd().parents:
        return project.root, []
    return Path.cwd(), [f"cd {shlex.quote(str(Path.cwd().relative_to(project.root)))}"]


def placeholder(name: str) -> str:
    return f"{{param.{name}}}"


def free_name(name: str, taken: Collection[str] = ()) -> str:
    """Return a name for a parameter that is not taken, and that a sweep does not read as a resource or a setting."""
    name = re.sub(r"[^\w.-]", "", name) or "value"
    if name in RESERVED_NAMES:
        name += "_value"
    candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    return next(other for other in candidates if not any(parameters.is_same_name(other, used) for used in taken))


def refuse_secrets(line: Line, words: Iterable[str]) -> None:
    for credential in credentials.find(" ".join(words)):
        raise line.error(f"a sweep must not hold a secret, such as {credential.description}", SECRET_HINT)


def refuse_placeholders(line: Line, words: Iterable[str]) -> None:
    if match := re.search(r"(?<!\$)\{(seed|run|param\.[^{}]+)\}", " ".join(words)):
        raise line.error(f"htsweep would replace {match[0]}, which the program gets as it is now", "spell it otherwise")
