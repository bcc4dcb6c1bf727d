"""HTCondor's submit description language: macros, conditions and queue statements."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsweep.importers.arithmetic import calculate
from htsweep.importers.translation import SECRET_HINT, Line
from htsweep.model.values import check_run_count
from htsweep.util import credentials
from htsweep.util.files import read_text

_DEFINITION = re.compile(r"(\+?[\w.]+)\s*=\s*(.*)")
_MACRO = re.compile(r"(?<!\$)\$(\w*)\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")
_QUEUE = re.compile(
    r"""(?P<count>.*?) \s* (?P<names>(?:(?<![\w.])[A-Za-z_][\w.]*[\s,]*?)*?)
        \s* (?<![\w.])(?P<source>in|from|matching(?:\s+(?:files|dirs))?)(?![^\s(\[])
        \s* (?:\[(?P<slice>-?\d*(?::-?\d*){1,2})\])? \s* (?P<items>.*)""",
    re.I | re.X,
)
_SYNONYMS = {"procid": "process", "clusterid": "cluster", "itemindex": "row"}
_MAX_DEPTH = 20  # of macros in macros, and of included files
_MAX_LENGTH = 1024**2


@dataclass(frozen=True)
class Definition:
    name: str  # as it was typed
    value: str
    line: Line

    @property
    def extends_itself(self) -> bool:
        return f"$({self.name.lower()}" in self.line.text.lower()


def is_secret_variable(name: str) -> bool:
    return credentials.is_credential(name, "value")


def _normalize(name: str) -> str:
    name = re.sub(r"^\+", "my.", name.strip().lower())
    return _SYNONYMS.get(name, name)


@dataclass(frozen=True)
class Macros:
    """The definitions at one queue statement, and the variables of one of its jobs."""

    definitions: dict[str, Definition]
    variables: Mapping[str, str] = field(default_factory=dict)
    environment_uses: dict[Line, str] = field(default_factory=dict)  # the lines with $ENV(), shared by all jobs

    def expand(self, text: str, line: Line, depth: int = 0) -> str:
        if "$" not in text:
            return text
        if depth > _MAX_DEPTH or len(text) > _MAX_LENGTH:
            raise line.error("a macro refers to itself, or is too long", "check the macros of this line")
        try:
            expanded = _MACRO.sub(lambda match: self._call(match[1], match[2], line, depth + 1), text)
        except (ValueError, LookupError, TypeError) as error:
            problem = f"a macro function in {text!r} has no value: {error}"
            raise line.error(problem, "write its value, or list the values in the queue statement") from None
        if len(expanded) > _MAX_LENGTH:
            raise line.error("the line is too long once its macros are expanded", "check the macros of this line")
        return expanded

    def _value(self, reference: str, line: Line, depth: int) -> str:
        name, has_default, default = reference.partition(":")
        name = self.expand(name, line, depth)
        key = _normalize(name)
        if key in self.variables:
            return self.expand(self.variables[key], line, depth)
        if key in self.definitions and (self.definitions[key].value or not has_default):
            return self.expand(self.definitions[key].value, self.definitions[key].line, depth)
        if has_default or key == "dollar":
            return self.expand(default, line, depth) if has_default else "$"
        problem = "has no counterpart in a sweep" if key == "cluster" else "is not defined"
        raise line.error(f"the macro $({name}) {problem}", f"give its value after the file's name, as in {name}=VALUE")

    def _call(self, function: str, text: str, line: Line, depth: int) -> str:
        if not function:
            return self._value(text, line, depth)
        first, *others = (part.strip() for part in self.expand(text, line, depth).split(","))
        if function.upper() == "ENV":
            return self._environment_variable(first, line)

        def resolve(word: str) -> str:
            return self._value(word, line, depth) if re.fullmatch(r"[A-Za-z_][\w.]*", word) else word

        if function.upper().startswith("RANDOM_"):
            raise line.error(f"${function}() would give other runs each time", "use $(Step), or list the values")
        if function.upper() == "CHOICE":
            options = others if len(others) > 1 else resolve(others[0]).split(",")
            return options[int(calculate(resolve(first)))].strip()
        return _apply_function(function, resolve(first), others)

    def _environment_variable(self, reference: str, line: Line) -> str:
        name, has_default, default = reference.partition(":")
        if is_secret_variable(name) or credentials.is_credential(name, os.environ.get(name, "")):
            raise line.error(f"$ENV({name}) is a secret, which a sweep must not hold", SECRET_HINT)
        if name not in os.environ and not has_default:
            raise line.error(f"the environment variable {name} is not set", "export it, and import again")
        self.environment_uses[line] = name
        return os.environ.get(name, default)


def _apply_function(function: str, value: str, options: list[str]) -> str:
    if function.upper() == "INT":
        return (options[0] if options else "%d") % int(calculate(value))
    if function.upper() == "REAL":
        return (options[0] if options else "%.16G") % calculate(value)
    if function.upper() == "SUBSTR":
        return value[int(options[0]) :][: int(options[1]) if options[1:] else None]
    letters = {"BASENAME": "Fnx", "DIRNAME": "Fp"}.get(function.upper(), function)
    if options or not re.fullmatch(r"F[pdnxbq]*", letters) or "dd" in letters:
        raise ValueError(f"${function}() is not translated")
    return _path_parts(value, letters[1:])


def _path_parts(path: str, letters: str) -> str:
    """Return the parts of a path that $F selects: folders (p), last folder (d), name (n) and extension (x)."""
    name = path.rpartition("/")[2]
    folders = path.removesuffix(name)
    stem, extension = os.path.splitext(name)
    last_folder = re.sub(r".*/(?=.)", "", folders)
    parts = {"p": folders, "d": "" if "p" in letters else last_folder, "n": stem, "x": extension}
    selected = [letter for letter in parts if letter in letters]
    text = "".join(parts[letter] for letter in selected) if selected else path
    if "b" in letters:  # bare: without the last slash, or the dot of an extension alone
        text = text.removeprefix(".") if selected == ["x"] else text.removesuffix("/")
    return f'"{text}"' if "q" in letters else text


@dataclass(frozen=True)
class Queue:
    """A queue statement. It makes `count` jobs for each item."""

    line: Line
    macros: Macros
    count: int
    items: list[dict[str, str]]  # the variables of each item, with its row
    first_process: int

    def jobs(self) -> Iterator[Macros]:
        for index, item in enumerate(self.items):
            for step in range(self.count):
                process = self.first_process + index * self.count + step
                yield self.with_variables(item | {"process": str(process), "step": str(step)})

    def with_variables(self, variables: Mapping[str, str]) -> Macros:
        return replace(self.macros, variables=variables)


def _read_lines(text: str, file: str) -> Iterator[Line]:
    start, pending = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start, line = start if pending else number, line.strip(" \t\xa0\x1a")
        if line.startswith("#") and not pending:
            continue
        pending += line.removesuffix("\\")
        if pending and not line.endswith("\\"):
            yield Line(file, start, pending.strip())
            pending = ""


class SubmitFile:
    """A submit file that has been read. Paths in it are relative to `folder`."""

    def __init__(self, text: str, file: str, folder: Path, given: Mapping[str, str]) -> None:
        self.folder = folder
        self.macros = Macros({})
        self.definitions: list[Definition] = []  # all of them, also those that a later line replaces
        self.queues: list[Queue] = []
        self.skipped: list[Line] = []  # lines in a branch that is not taken
        self.references: set[str] = set()
        given_lines = {name.lower(): Line("command line", 0, f"{name}={value}") for name, value in given.items()}
        queue = given_lines.pop("queue", None)
        self._read(iter(given_lines.values()), 0)
        self._read(_read_lines(text, file), 0)
        if queue:
            self._read(iter([queue._replace(text=queue.text.replace("=", " ", 1))]), 0)
        if not self.queues:
            raise Line(file, 0, "").error("there is no queue statement", "add one, or give it as in queue=10")

    def _read(self, lines: Iterator[Line], depth: int) -> None:
        branches: list[list[bool]] = []  # for each open `if`, whether each of its branches so far is taken
        for line in lines:
            self.references.update(
                map(_normalize, re.findall(r"(?:\$\w*\(|defined\s|\$CHOICE\(\w+,)\s*([\w.]+)", line.text))
            )
            keyword, rest = re.findall(r"(\w*)\s*(.*)", line.text)[0]
            if keyword.lower() in ("if", "elif", "else", "endif") and not rest.startswith("="):
                self._branch(line, keyword.lower(), rest, branches)
            elif not all(branch[-1] for branch in branches):
                self.skipped.append(line)
            elif match := _DEFINITION.fullmatch(line.text):
                self._define(Definition(match[1], match[2], line))
            elif keyword.lower() == "queue":
                self._queue(line, self.macros.expand(rest, line), lines)
            elif keyword.lower() == "include" and rest.startswith(":") and depth < _MAX_DEPTH:
                name = self.macros.expand(rest[1:].strip(), line)
                self._read(_read_lines(self._read_file(name, line), name), depth + 1)
            else:
                problem = f"{line.text[:60]!r} is neither `name = value` nor a queue statement"
                raise line.error(problem, "fix the line, or start it with #")

    def _branch(self, line: Line, keyword: str, condition: str, branches: list[list[bool]]) -> None:
        if keyword == "if":
            branches.append([])
        if not branches:
            raise line.error(f"this `{keyword}` has no `if`", "add the `if`, or remove the line")
        if keyword == "endif":
            branches.pop()
            return
        may_be_taken = all(branch[-1] for branch in branches[:-1]) and not any(branches[-1])
        branches[-1].append(may_be_taken and (keyword == "else" or self._holds(condition, line)))

    def _holds(self, condition: str, line: Line) -> bool:
        if condition.startswith("!"):
            return not self._holds(condition[1:].strip(), line)
        if match := re.fullmatch(r"defined\s+([\w.]+)", condition, re.I):
            return bool(self.macros.expand(f"$({match[1]}:)", line))
        value = self.macros.expand(condition, line).lower()
        if not re.fullmatch(r"true|yes|false|no|\d+", value):
            raise line.error(f"the condition {condition!r} is not translated", "keep only the lines that apply")
        return value.strip("0") not in ("false", "no", "")

    def _define(self, definition: Definition) -> None:
        key, definitions = _normalize(definition.name), self.macros.definitions
        if key in definitions:  # a macro may extend itself
            earlier = definitions[key].value
            value = re.sub(rf"\$\({re.escape(key)}(:[^()]*)?\)", lambda _: earlier, definition.value, flags=re.I)
            definition = replace(definition, value=value[: _MAX_LENGTH + 1])
        else:
            own_default = rf"\$\({re.escape(key)}:([^()]*)\)"
            definition = replace(definition, value=re.sub(own_default, r"\1", definition.value, flags=re.I))
        definitions[key] = definition
        self.definitions.append(definition)

    def _read_file(self, name: str, line: Line) -> str:
        if name.endswith("|") or name == "-":
            problem = "the lines come from a command, which htsweep does not run"
            raise line.error(problem, "save the command's output in a file, and name that file here")
        if not (self.folder / name).is_file():
            raise line.error(f"there is no file {name!r}", "import from the folder in which you run condor_submit")
        return read_text(self.folder / name)

    def _queue(self, line: Line, text: str, lines: Iterator[Line]) -> None:
        match = _QUEUE.fullmatch(text)
        try:
            count = int(calculate((match["count"] if match else text) or "1"))
        except ValueError:
            hint = "write it as `queue 10`, `queue x in (a b)`, `queue x,y from FILE` or `queue x matching *.csv`"
            raise line.error("the queue statement is not valid", hint) from None
        items = self._items(line, match, lines) if match else [{"row": "0"}]
        first_process = sum(queue.count * len(queue.items) for queue in self.queues)
        check_run_count(first_process + count * len(items), line.place)
        if count < 1 or not items:
            raise line.error("the queue statement makes no job", "check its count, and its list or pattern")
        # A variable sets the key of its name, as in `queue arguments from FILE`. In a sweep, `env` names a task.
        keys = {name: Definition(name, f"$({name})", line) for name in items[0] if name != "env"}
        macros = replace(self.macros, definitions=self.macros.definitions | keys)
        self.queues.append(Queue(line, macros, count, items, first_process))

    def _items(self, line: Line, match: re.Match[str], lines: Iterator[Line]) -> list[dict[str, str]]:
        names = match["names"].lower().replace(",", " ").split() or ["item"]
        source, text = match["source"].lower().split(), match["items"]
        if text.startswith("("):
            text = _read_list(line, text[1:], lines)
        elif source == ["from"]:
            text = self._read_file(text, line)
        rows = [row.strip() for row in text.split("\n")] if source == ["from"] else re.split(r"[\s,]+", text)
        rows = [row for row in rows if row]
        if source[0] == "matching":
            rows = self._match_files(rows, source[-1])
        # One comma or blank ends a value, and the last variable gets the rest of the row.
        values = (re.split(r"[, \t][ \t]*", row, maxsplit=len(names) - 1) if names[1:] else [row] for row in rows)
        items = [dict(zip(names, row + [""] * len(names)), row=str(index)) for index, row in enumerate(values)]
        start, stop, step = (int(bound) if bound else None for bound in f"{match['slice'] or ''}::".split(":")[:3])
        return items[start : stop : step or 1]

    def _match_files(self, patterns: list[str], kind: str) -> list[str]:
        prefix = f"{self.folder}/"
        paths = []
        for pattern in patterns:
            for path in sorted(glob.glob(os.path.join(glob.escape(prefix), pattern))):
                if kind != ("files" if os.path.isdir(path) else "dirs"):
                    name = path if os.path.isabs(pattern) else path.removeprefix(prefix)
                    paths.append(os.path.join(name, "") if os.path.isdir(path) else name)
        return list(dict.fromkeys(paths))


def _read_list(start: Line, text: str, lines: Iterator[Line]) -> str:
    """Return the text between a queue statement's brackets."""
    if text.endswith(")"):
        return text[:-1]
    rows = [text]
    for line in lines:
        if line.text.startswith(")"):
            return "\n".join(rows)
        rows.append(line.text)
    raise start.error("the list is never closed", "end it with a line that holds only )")


def split_words(text: str, line: Line, old_separator: str | None = None) -> list[str]:
    """Split the value of `arguments` or `environment`, in the new syntax if it is in double quotes."""
    if not text.startswith('"'):
        return [word.strip().replace('\\"', '"') for word in text.split(old_separator) if word.strip()]
    inner = text[1:-1].replace('""', "\0")
    if not text.endswith('"') or '"' in inner or inner.count("'") % 2:
        raise line.error("the quotes do not match", "double a quote that is meant literally")
    words = re.findall(r"(?:'[^']*'|[^\s'])+", inner.replace("\0", '"'))
    return [re.sub(r"'((?:''|[^'])*)'", lambda match: match[1].replace("''", "'"), word) for word in words]
