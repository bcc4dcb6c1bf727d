"""Split a command line into arguments, and join them again. Only this module knows that `*` separates arguments."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

_SHELL_WORDS = frozenset({"&&", "||", "|", ";", ">", ">>", "<", "&", "&>", "2>", "2>&1"})
_PIECE = re.compile(
    r"""(?P<blank>[ \t\xa0]+) | (?P<star>\*) | \$'(?P<dollar>(?:[^'\\]|\\.)*)' | '(?P<single>[^']*)'
      | "(?P<double>(?:[^"\\]|\\.)*)" | \\(?P<escaped>.) | (?P<plain>[^ \t\xa0*'"\\$]+|\$) | (?P<open>.)""",
    re.X | re.S,
)
_QUOTING = re.compile(r"""['"\\]""")
_SAFE = re.compile(r"[\w@%+=:,./{}\[\]-]+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_ESCAPED = {character: name for name, character in _ESCAPES.items()} | {"\\": "\\", "'": "'"}


def split(text: str, check_mistakes: bool = True) -> tuple[str, ...]:
    """Split a line at stars or spaces, or raise ValueError with the reason.

    With `check_mistakes`, shell operators and a word processor's dashes and quotes are errors too.
    """
    text = text.strip(" \t")
    if _QUOTING.search(text):
        words = _split_quoted(text)
        unquoted = [word if plain else "" for word, plain in words]
        arguments = [word for word, _ in words]
    else:
        text = text.replace("\t", " ").replace("\xa0", " ")
        starred = "*" in text.partition(" ")[0]
        spaced = text.replace("*", " ") if starred else text
        arguments = unquoted = list(filter(None, spaced.split(" ")))
        if "#" in unquoted:
            del unquoted[unquoted.index("#") :]
    if check_mistakes:
        _check_mistakes(text, unquoted)
    return add_implied_program(arguments)


def _check_mistakes(text: str, unquoted: list[str]) -> None:
    if not _SHELL_WORDS.isdisjoint(unquoted):
        word = next(word for word in unquoted if word in _SHELL_WORDS)
        advice = "drop it" if word == "&" else "wrap the command in bash -c '...'"
        raise ValueError(f"no shell runs the line, so {word!r} would not work; {advice}")
    if text.isascii():
        return
    for word in unquoted:
        if re.match("[\u2013\u2014][a-zA-Z]|[\u2018\u201c]", word):
            raise ValueError(f"{word!r} starts with a word processor's {word[0]}; type a plain one, or quote the word")


def _split_quoted(text: str) -> list[tuple[str, bool]]:
    """Return each word, and whether it was written without quoting."""
    words: list[tuple[str, bool]] = []
    pieces: list[str] = []
    starred = False  # whether a star ended the first word, which makes every bare star a separator
    first = True
    plain = True
    for match in _PIECE.finditer(text + " "):
        kind = str(match.lastgroup)
        piece = match[kind]
        if first and kind == "star":
            starred = True
        if kind == "blank" or (kind == "star" and starred):
            if plain and pieces == ["#"]:
                return words
            if pieces:
                words.append(("".join(pieces), plain))
            pieces = []
            first = False
            plain = True
        elif kind in ("plain", "star"):
            pieces.append(piece)
        else:
            pieces.append(_unquote(kind, piece))
            plain = False
    if pieces:
        raise ValueError("the line ends in a backslash and blanks; remove the blanks to continue it")
    return words


def _unquote(kind: str, piece: str) -> str:
    if kind == "open":
        raise ValueError(f"the quote {piece} is never closed; for a literal one write \\{piece}")
    if kind == "double":
        return re.sub(r"""\\([$`"\\])""", r"\1", piece)
    if kind == "dollar":
        return re.sub(r"\\(U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|.)", _unescape, piece)
    return piece


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)


def add_implied_program(argv: Sequence[str]) -> tuple[str, ...]:
    """Add the program that the first word implies: `python` for a script, or `env` for VAR=value."""
    if not argv or not argv[0]:
        raise ValueError("the command is empty")
    if "\0" in "".join(argv):
        raise ValueError("an argument holds a NUL character, which no program can be given")
    if "=" in argv[0] and argv[0].partition("=")[0].isidentifier():
        return ("env", *argv)
    return ("python", *argv) if argv[0].endswith(".py") else tuple(argv)


def quote(word: str) -> str:
    if _SAFE.fullmatch(word) and not word.endswith(","):
        return word
    if word.isprintable():
        return "'" + word.replace("'", "'\\''") + "'"
    return "$'" + "".join(map(_escape, word)) + "'"


def _escape(character: str) -> str:
    if character in _ESCAPED:
        return "\\" + _ESCAPED[character]
    if character.isprintable():
        return character
    return f"\\U{ord(character):08x}"


def join(argv: Iterable[str], separator: str = "*") -> str:
    return separator.join(map(quote, argv))


def fill_in_script(script: str, pattern: str, words_for: Callable[[str], Sequence[str] | None]) -> str:
    """Replace each match of `pattern` in a shell script by its words, quoted as the quotes around the match require.

    If `words_for` returns None for {NAME}, the variable HTSWEEP_NAME takes its place.
    """
    open_quote = ""

    def fill(match: re.Match[str]) -> str:
        nonlocal open_quote
        if match["placeholder"]:
            if (words := words_for(match[0])) is None:
                variable = f"${{HTSWEEP_{match[0][1:-1].upper()}}}"
                return {"": f'"{variable}"', '"': variable, "'": f"'\"{variable}\"'"}[open_quote]
            if open_quote == '"':
                return re.sub(r'([$`"\\])', r"\\\1", " ".join(words))
            return " ".join(words).replace("'", "'\\''") if open_quote else shlex.join(words)
        mark = match[0][-1] if open_quote == "'" else match[0]  # a backslash does not escape a single quote
        if mark in ("'", '"') and open_quote in ("", mark):
            open_quote = "" if open_quote else mark
        return match[0]

    return re.sub(rf"""(?P<placeholder>{pattern})|\\[^{{]|['"]""", fill, script)
