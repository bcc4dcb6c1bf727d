"""Parameters, read back from a command's arguments, so that any command file can be labelled and analysed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from htsweep.errors import HtsweepError, suggest
from htsweep.values import Command

Params = dict[str, Any]
PER_RUN = frozenset({"seed", "run-id", "run_id"})  # these tell runs apart, not configurations
_FLAG = re.compile(r"--?([^\W\d][\w.\-/:]*)(?:=(.*))?", re.S)
_ASSIGNMENT = re.compile(r"\+{0,2}([^\W\d][\w.\-/@:]*)=(.*)", re.S)
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d\d?)?", re.I)
_PYTHON = re.compile(r"(.*/)?python[\d.]*")


def typed(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def program_end(argv: Sequence[str]) -> int:
    """Where the program's own arguments start: after `python -u train.py`, `python -m pkg` or the first word."""
    if not _PYTHON.fullmatch(argv[0]):
        return 1
    index = 1
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] in ("-W", "-X") else 1
    return index + 1


def words(argv: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each parameter's words as typed. Words that belong to no flag are filed under "program"."""
    start = program_end(argv)
    found: dict[str, tuple[str, ...]] = {"program": tuple(argv[start - 1 : start])}
    current = "program"
    for word in argv[start:]:
        awaited = current != "program" and not found[current]
        match = _FLAG.fullmatch(word) or (None if awaited else _ASSIGNMENT.fullmatch(word))
        if not match:
            found[current] += (word,)
            continue
        found[match[1]] = found.get(match[1], ()) + (() if match[2] is None else (match[2],))
        current = match[1] if match[2] is None else "program"
    return found


def of_command(command: Command) -> dict[str, tuple[str, ...]]:
    """An evaluation also has its training's parameters, under train.NAME where it has one of that name itself."""
    own = words(command.argv)
    trained = words(command.source.argv) if command.source else {}
    inherited = {f"train.{n}" if n in own else n: given for n, given in trained.items() if own.get(n) != given}
    if "train.program" in inherited:
        inherited["train.program"] = (" ".join(inherited["train.program"]),)
    return inherited | own | ({"side": (command.side,)} if command.side else {})


def _value(given: tuple[str, ...]) -> Any:
    if len(given) == 1:
        return typed(given[0])
    return tuple(map(typed, given)) or True


def configurations(commands: Iterable[Command]) -> dict[Command, Params]:
    """Typed parameters for each command. "program" is among them only where it differs between the commands."""
    spelled = {command: of_command(command) for command in dict.fromkeys(commands)}
    values: dict[str, dict[tuple[str, ...], Any]] = {}
    for found in spelled.values():
        for name, given in found.items():
            seen = values.setdefault(name, {})
            if given not in seen:
                seen[given] = " ".join(given) if name in ("program", "side") else _value(given)
    for name, seen in values.items():
        if len(set(seen.values())) < len(seen):  # 3.1 and 3.10 must not be pooled: keep both as text
            values[name] = {given: " ".join(given) for given in seen}
    hidden = PER_RUN | {name for name in ("program", "train.program") if len(values.get(name, ())) == 1}
    absent = {name: False for name, seen in values.items() if list(seen) == [()] and name not in hidden}
    return {
        command: {name: values[name][given] for name, given in found.items() if name not in hidden}
        | {name: off for name, off in absent.items() if name not in found}
        for command, found in spelled.items()
    }


def varying(rows: Iterable[Params]) -> list[str]:
    """The parameters that tell configurations apart, less folder names that only repeat what the others say."""
    rows = list(rows)
    names = [name for name in dict.fromkeys(key for row in rows for key in row) if _kinds(rows, [name]) > 1]
    for name in [name for name in names if re.search(r"(dir|path|folder|prefix|(run|exp)[-_]name)$", name)]:
        others = [other for other in names if other != name]
        if _kinds(rows, others) == _kinds(rows, names):
            names = others
    return names


def _kinds(rows: list[Params], names: list[str]) -> int:
    return len({tuple([row.get(name) for name in names]) for row in rows})


def show(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(show, value))
    if value is None or isinstance(value, bool):
        return {None: "-", True: "true", False: "false"}[value]
    return str(value)


def label(params: Mapping[str, Any], names: Iterable[str]) -> str:
    return " ".join(f"{name}={show(params[name])}" for name in names if name in params)


def resolve(name: str, known: Iterable[str]) -> str:
    """The parameter meant by `name`, where env_id, env-id and --env-id are one."""
    spellings = {key.replace("_", "-").lower(): key for key in known}
    try:
        return spellings[name.strip().lstrip("-").replace("_", "-").lower()]
    except KeyError:
        raise HtsweepError(f"there is no parameter {name!r}", suggest(name, spellings.values())) from None


def conditions(filters: Iterable[str], known: Iterable[str]) -> dict[str, set[Any]]:
    """Read KEY=VALUE filters. Values given for one key, repeated or with commas, are alternatives."""
    wanted: dict[str, set[Any]] = {}
    known = list(known)
    for item in filters:
        name, equals, text = item.partition("=")
        if not equals:
            raise HtsweepError(f"the filter {item!r} has no '='", "write it as KEY=VALUE, such as env-id=Ant-v4")
        parts = text.split(",")
        wanted.setdefault(resolve(name, known), set()).update({text, *parts, *map(typed, parts)})
    return wanted


def matches(params: Mapping[str, Any], wanted: Mapping[str, set[Any]]) -> bool:
    return all(params.get(name) in values or show(params.get(name)) in values for name, values in wanted.items())
