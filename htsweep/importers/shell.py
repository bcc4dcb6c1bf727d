"""Reading the simple parts of a bash script, without running it. Whatever is not understood raises ValueError."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from htsweep.importers.arithmetic import calculate
from htsweep.importers.translation import Line
from htsweep.util.files import read_text

_CLOSERS = {"$(": ")", "${": "}", "(": ")", '"': '"', "`": "`"}
_ATOM = re.compile(r"""\\.|\$[({]|\$[A-Za-z_]\w*|\$[\d@*#?$!']|.""", re.S)
_ASSIGNMENT = re.compile(r"(export +)?([A-Za-z_]\w*)=(.*)", re.S)
_COMPOUND = re.compile(r"(if|for|while|until|case|function)\b|\w+ *\(\)|[{(]|.*(?<!<)<<(?!<)")
STARS_TO_BLANKS = r"""tr ['"]\\?\*['"] ['"] ['"]|sed (?:-e )?['"]s/\\?\*/ /g['"]"""


def _piece_end(text: str, start: int, in_quotes: bool) -> int:
    """Return the end of the character, variable, quoted text or bracketed text that begins at `start`."""
    atom = _ATOM.match(text, start)
    if not atom or (atom[0] == "'" and not in_quotes and "'" not in text[start + 1 :]):
        raise ValueError("a quote or bracket is not closed on this line")
    if atom[0] == "'" and not in_quotes:
        return text.index("'", start + 1) + 1
    if atom[0] not in _CLOSERS or (in_quotes and atom[0] == "("):
        return atom.end()
    end = atom.end()
    while not text.startswith(_CLOSERS[atom[0]], end):
        end = _piece_end(text, end, atom[0] == '"')
    return end + 1


@functools.lru_cache(maxsize=1024)  # each job reads the same lines
def _pieces(text: str, in_quotes: bool = False) -> tuple[str, ...]:
    """Split a line into pieces, up to its comment."""
    pieces: list[str] = []
    start = 0
    while start < len(text):
        if text[start] == "#" and not in_quotes and (not pieces or pieces[-1].isspace()):
            break
        end = _piece_end(text, start, in_quotes)
        pieces.append(text[start:end])
        start = end
    return tuple(pieces)


def read_lines(text: str, file: str) -> Iterator[Line]:
    """Yield a script's lines without comments. Continued lines and arrays of several lines are joined."""
    start, pending = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if pending else number
        if line.endswith("\\") and not line.lstrip().startswith("#"):
            pending += line[:-1]
        elif re.match(r"\s*\w+=\([^)]*$", pending + line) and not re.search(r"['\"].*#.*['\"]", line):
            pending += re.sub(r"(^|\s)#.*", "", line) + " "
        else:
            line, pending = (pending + line).strip(), ""
            if line and not line.startswith("#"):
                yield Line(file, start, _without_comment(line))
    if pending:
        yield Line(file, start, pending)


def _without_comment(line: str) -> str:
    try:
        return "".join(_pieces(line)).strip()
    except ValueError:
        return line


def is_compound(line: Line) -> bool:
    """Return whether a line starts a block, whose lines may run never or many times."""
    return bool(_COMPOUND.match(line.text))


def is_simple(line: Line) -> bool:
    """Return whether a line is one command, without pipes or redirections."""
    return not is_compound(line) and set(_pieces(line.text)).isdisjoint("|&;<>")


def start_script(path: Path, name: str) -> list[str]:
    """Return the arguments that start a script or program called `name`, even if it may not be executed."""
    if name.endswith(".py"):
        return ["python", name]
    if path.is_file() and not path.stat().st_mode & 0o100:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            first = stream.readline(200)
        if first.startswith("#!") or name.endswith(".sh"):
            return [*(first[2:].split() if first.startswith("#!") else ["bash"]), name]
    return [name if "/" in name else f"./{name}"]


@functools.lru_cache(maxsize=8)
def _file_lines(path: Path, modified: int) -> list[str]:
    return read_text(path).split("\n")


class Shell:
    """The variables of a script at one of its lines. A variable is a list, as a bash array is."""

    def __init__(self, folder: Path, variables: dict[str, str], arguments: list[str]) -> None:
        self.folder = folder
        self.variables = {name: [value] for name, value in variables.items()}
        self.variables |= {str(number): [value] for number, value in enumerate(arguments, 1)} | {"@": arguments}
        self.exported: dict[str, str] = {}

    def assign(self, text: str) -> bool:
        """Apply a line if it sets a variable, and return whether it does. After an error the variable is unknown."""
        if not (match := _ASSIGNMENT.fullmatch(text)):
            return False
        export, name, value = match.groups()
        pieces = _pieces(value)
        try:
            if any(piece.isspace() or piece in "|&;<>~" for piece in pieces):
                raise ValueError("the line is more than a plain assignment")
            self.variables[name] = self.split(value[1:-1]) if value.startswith("(") else [self._join(value)]
        except ValueError:
            self.variables.pop(name, None)
            raise
        if export or name in self.exported:
            self.exported[name] = "".join(self.variables[name][:1])
        return True

    def split(self, text: str) -> list[str]:
        """Return the arguments that bash would make of a simple command."""
        marked = ""  # with a NUL between arguments, and \1 where quotes keep even an empty argument
        for piece in _pieces(text):
            if piece[0] in "|&;<>(*?[{~":
                raise ValueError(f"{piece[0]} needs a shell")
            value = self._expand(piece, "\0")
            if piece[0] in "'\"\\":
                marked += "" if piece in ('"$@"', '"${@}"') and not value else f"\1{value}"
            elif re.search(r"[*?]", value):
                raise ValueError("a pattern needs a shell")
            else:
                marked += re.sub(r"\s", "\0", value)
        return [word.replace("\1", "") for word in marked.split("\0") if word]

    def _join(self, text: str, in_quotes: bool = False, separator: str = " ") -> str:
        return "".join(self._expand(piece, separator, in_quotes) for piece in _pieces(text, in_quotes))

    def _expand(self, piece: str, separator: str, in_quotes: bool = False) -> str:
        """Return the value of one piece. `separator` goes between the items of an array."""
        if len(piece) == 1:
            return piece
        if piece[0] == "\\":
            return piece if in_quotes and piece[1] not in '$`"\\' else piece[1]
        if piece[0] in "'\"":
            return piece[1:-1] if piece[0] == "'" else self._join(piece[1:-1], True, separator)
        if piece.startswith("$(("):
            return self._calculate(piece[3:-2])
        if piece.startswith(("$(", "`")):
            return self._output(piece[1:-1].removeprefix("(").strip())
        return separator.join(self._parameter(piece[1:].removeprefix("{").removesuffix("}")))

    def _parameter(self, text: str) -> list[str]:
        match = re.fullmatch(r"(#)?(\w+|@)(?:\[(.+)\])?(//\\?\*/ |:-.*)?", text)
        if not match or match[2] not in self.variables:
            raise ValueError(f"the value of ${text} is not known")
        length, name, index, operation = match.groups("")
        values = self.variables[name]
        if "@" not in (name, index):
            values = values[int(self._calculate(index or "0")) :][:1]
        if not values and name != "@":
            raise ValueError(f"${{{text}}} is past the end of its array")
        if length:
            return [str(len(values if "@" in (name, index) else values[0]))]
        if operation.startswith(":-"):
            return values if any(values) else [self._join(operation[2:])]
        return [value.replace("*", " ") for value in values] if operation else values

    def _calculate(self, text: str) -> str:
        numbers = re.sub(r"[A-Za-z_]\w*", lambda match: self._parameter(match[0])[0], self._join(text, True))
        if "." in numbers:
            raise ValueError("bash calculates with whole numbers only")
        return str(calculate(numbers))

    def _output(self, command: str) -> str:
        """Return what a command would print, if it turns stars into blanks or prints one line of a file."""
        stars = re.fullmatch(rf"(?:{STARS_TO_BLANKS}) *<<< *(\S+)|echo (\S+) *\| *(?:{STARS_TO_BLANKS})", command)
        if stars:
            return self._join(stars[1] or stars[2]).replace("*", " ")
        words = self.split(command)
        if match := re.fullmatch(r"sed -n ([1-9]\d*)p (\S+)", shlex.join(words)):
            path, number = self.folder / words[-1], int(match[1])
            if path.is_file() and any(lines := _file_lines(path, path.stat().st_mtime_ns)[number - 1 : number]):
                return lines[0]
            raise ValueError(f"{words[-1]} has no line {number}")
        raise ValueError(f"the output of `{command}` is not known")
