"""Parameters, read back from a command's arguments, so that any command file can be labelled and analysed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from htsweep.errors import HtsweepError, suggest
from htsweep.values import Command

Params = dict[str, Any]
NormalForm = tuple[tuple[str, ...], tuple[tuple[str, tuple[str, ...]], ...], tuple[tuple[str, int], ...]]
PER_RUN = frozenset({"seed", "run-id", "run_id"})  # these tell runs apart, not configurations
_NONE: Mapping[str, str] = MappingProxyType({})
_FLAG = re.compile(r"--?([^\W\d][\w.\-/:]*)(?:=(.*))?", re.S)
_ASSIGNMENT = re.compile(r"\+{0,2}([^\W\d][\w.\-/@:]*)=(.*)", re.S)
_PAIR = re.compile(r"([^\W\d][\w.\-]*):(?![/\\])(.+)", re.S)
_HOLDS_PAIRS = re.compile(r"(params?|args|opts|options?|overrides?|config|cfg|set|settings|\bhps?|^program)$", re.I)
_ADDRESS = re.compile(r"cuda|cpu|gpu|mps|xla|xpu|localhost|.*\..*", re.I)  # as in cuda:0
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d\d?)?", re.I)
_REPEAT = re.compile(r"(.*\.)?(fold(-(id|idx|index))?|(?!n-|num-)[^.]*seed)")
_PYTHON = re.compile(r"(.*/)?python[\d.]*")


def typed(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(word))


def program_end(argv: Sequence[str]) -> int:
    """Where the program's own arguments start: after `python -u train.py`, `python -m pkg` or the first word."""
    if not is_python(argv[0]):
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
        match = _FLAG.fullmatch(word)
        if not match and not awaited:
            match = _ASSIGNMENT.fullmatch(word)
        if not match:
            found[current] += (word,)
            continue
        name, value = match.groups()
        found.setdefault(name, ())
        if value is None:
            current = name
        else:
            found[name] += (value,)
            current = "program"
    return found


def _with_pairs(found: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """And a parameter for each k:v, as in `--hyperparams learning_rate:0.001`. A name that is taken gets the flag's."""
    more = dict(found)
    for flag, given in found.items():
        pairs = [match.groups() for word in given if ":" in word and (match := _PAIR.fullmatch(word))]
        for name, value in pairs:
            numeric = not isinstance(typed(value), str) and not _ADDRESS.fullmatch(name)
            if numeric or _HOLDS_PAIRS.search(flag):
                more[f"{flag}.{name}" if name in more else name] = (value,)
    return more


def normal_form(argv: Sequence[str], defaults: Mapping[str, str]) -> NormalForm:
    """Return what is the same for commands that differ only in `--a=b` for `--a b`, or in writing out a default.

    That is the interpreter's options, the parameters in their order, and each flag as typed with its count of words.
    """
    start = program_end(argv)
    split = [part for word in argv[start:] for part in _flag_and_value(word)]
    found = words([*argv[:start], *split])
    kept = {name: given for name, given in found.items() if not _is_the_default(name, given, defaults)}
    places = [place for place, word in enumerate(split) if word.partition("=")[0].lstrip("-+") in found]
    flags = [(split[place].partition("=")[0], end - place) for place, end in zip(places, [*places[1:], len(split)])]
    return tuple(argv[: start - 1]), tuple(kept.items()), tuple(one for one in flags if one[0].lstrip("-+") in kept)


def _flag_and_value(word: str) -> Sequence[str]:
    flag, _, value = word.partition("=")
    is_plain = value and not (_FLAG.fullmatch(value) or _ASSIGNMENT.fullmatch(value))
    return (flag, value) if word.startswith("--") and is_plain else (word,)


def unordered(argv: Sequence[str], defaults: Mapping[str, str] = _NONE) -> tuple[object, ...]:
    """Return what two commands share if they give each parameter the same value, in any order and spelling."""
    options, given, flags = normal_form(argv, defaults)
    values = frozenset((name, tuple(map(_number, spelled))) for name, spelled in given)
    return options, values, tuple(sorted(flags, key=lambda flag: flag[0]))


def _number(word: str) -> object:
    value = typed(word)
    return value if type(value) in (int, float) else word


def _default(name: str, defaults: Mapping[str, str]) -> tuple[str, ...] | None:
    return next((tuple(text.split()) or ("",) for key, text in defaults.items() if is_same_name(key, name)), None)


def _is_the_default(name: str, given: tuple[str, ...], defaults: Mapping[str, str]) -> bool:
    default = _default(name, defaults) if defaults else None
    if default is None:
        return not given and bool(defaults) and _default(_negated(name), defaults) in (("false",), ("False",))
    value, usual = _value(given), _value(default)
    return value == usual and isinstance(value, bool) == isinstance(usual, bool)


def _with_defaults(
    spelled: dict[Command, dict[str, tuple[str, ...]]], defaults: Mapping[str, str]
) -> dict[Command, dict[str, tuple[str, ...]]]:
    """Give each command the parameters that it leaves out, and give each default one spelling."""
    names = {plain_name(name): name for found in spelled.values() for name in found}
    usual = {names.get(plain_name(key), key): _default(key, defaults) or () for key in defaults}
    filled = {}
    for command, found in spelled.items():
        own = {name: given for name, given in found.items() if not _is_the_default(name, given, defaults)}
        filled[command] = found | {name: given for name, given in usual.items() if name not in own}
    return filled


def configuration(command: Command, defaults: Mapping[str, str], repeats: Sequence[str] | None) -> list[object]:
    """Return what commands share whose runs are averaged: the parameters less defaults, seeds and other repeats.

    `repeats` is the setting of that name.
    """
    found = of_command(command)
    for name, given in list(found.items()):
        is_a_repeat = (
            _REPEAT.fullmatch(plain_name(name)) if repeats is None else any(is_same_name(name, one) for one in repeats)
        )
        if name in PER_RUN or is_a_repeat or _is_the_default(name, given, defaults):
            del found[name]
    return [*sorted(found.items()), *(given.sweep for given in command.inputs)]


def of_command(command: Command) -> dict[str, tuple[str, ...]]:
    """Its own parameters, its identifying labels, and those of its inputs: as train.NAME where it has a NAME itself."""
    own, inherited = _with_pairs(words(command.argv)), {}
    for given in command.inputs:
        for name, value in _with_pairs(words(given.argv)).items():
            if name not in own:
                inherited[name] = value
            elif value != own[name]:
                inherited[f"train.{name}"] = (" ".join(value),) if name == "program" else value
    return inherited | own | {name: (value,) for name, value in apart(command).items()}


def filled(text: str, command: Command) -> str:
    """With each {param.NAME} as the command spells it."""
    if "{param." not in text:
        return text
    known = of_command(command)
    for given in command.inputs:
        known |= words(given.argv)
    return re.sub(r"\{param\.([^{}\0]+)\}", lambda match: " ".join(known[resolve(match[1], known)]), text)


def apart(command: Command) -> dict[str, str]:
    """The parameters that come from identifying labels, and so are never pooled over."""
    shadowed = {f"train.{label.name}": label.value for given in command.inputs for label in given.shadowed}
    return command.variant | shadowed


def _value(given: tuple[str, ...]) -> Any:
    if len(given) == 1:
        return typed(given[0])
    return tuple(map(typed, given)) or True


def _meanings(name: str, spellings: Collection[tuple[str, ...]], as_text: Container[str]) -> dict[tuple[str, ...], Any]:
    """A parameter's value for each of its spellings. 3.1 and 3.10 must not be pooled, so then all stay text."""
    values = {given: _value(given) for given in spellings}
    if name in as_text or len(set(values.values())) < len(values):
        return {given: " ".join(given) for given in spellings}
    return values


def configurations(commands: Iterable[Command], defaults: Mapping[str, str] = _NONE) -> dict[Command, Params]:
    """Typed parameters for each command. "program" is among them only where it differs between the commands."""
    spelled = {command: of_command(command) for command in dict.fromkeys(commands)}
    bare = {name for found in spelled.values() for name, given in found.items() if not given}
    if negated := {name: plain for name in bare if (plain := _negated(name)) in bare or _default(plain, defaults)}:
        spelled = {command: _with_false(found, negated) for command, found in spelled.items()}
    spelled = _with_defaults(spelled, defaults) if defaults else spelled
    spellings: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for found in spelled.values():
        for name, given in found.items():
            spellings[name].add(given)
    as_text = {"program", *(name for command in spelled for name in apart(command))}
    values = {name: _meanings(name, seen, as_text) for name, seen in spellings.items() if _tells(name, seen)}
    switches = [name for name in values if spellings[name] == {()}]
    return {command: _row(found, values, switches) for command, found in spelled.items()}


def _negated(name: str) -> str:
    """Return the switch that a flag such as --no-cuda turns off, or nothing."""
    return name[2:].lstrip("-_") if name.startswith("no") else ""


def _with_false(found: dict[str, tuple[str, ...]], negated: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    return {negated.get(name, name): ("false",) if name in negated else given for name, given in found.items()}


def omits(command: Command, switch: str) -> bool:
    """Return whether a command has neither the flag of a switch nor its negation."""
    return not any(is_same_name(switch, one) for name in of_command(command) for one in (name, _negated(name)))


def repeats(
    rows: Sequence[Params], names: Sequence[str], setting: Sequence[str] | None, taken: Collection[str] = ()
) -> list[str]:
    """Return those of the varying parameters that are repeats and not choices, by the `repeats` setting.

    The first is the one whose values are the sample. By default that is a fold before a seed.
    `taken` are names that the user has given another purpose.
    """
    free = [name for name in names if not any(is_same_name(name, other) for other in taken)]
    if setting is None:
        named = [name for name in free if _REPEAT.fullmatch(plain_name(name))]
        whole = [name for name in named if all(type(row.get(name, 0)) is int for row in rows)]
        found = sorted(whole, key=lambda name: name.lower().endswith("seed"))
    else:
        found = [name for typed_name in setting for name in free if is_same_name(name, typed_name)]
    others = [name for name in names if name not in found]
    return [name for name in found if _kinds(list(rows), [*others, name]) > _kinds(list(rows), others)]


def _tells(name: str, spellings: Collection[tuple[str, ...]]) -> bool:
    """Whether a parameter says anything of a configuration."""
    return len(spellings) > 1 if name in ("program", "train.program") else name not in PER_RUN


def _row(found: Mapping[str, tuple[str, ...]], values: Mapping[str, Mapping[Any, Any]], switches: list[str]) -> Params:
    row = {name: values[name][given] for name, given in found.items() if name in values}
    for name in switches:
        row.setdefault(name, False)
    return row


def differing(rows: list[Params]) -> list[str]:
    return [name for name in dict.fromkeys(key for row in rows for key in row) if _kinds(rows, [name]) > 1]


def varying(rows: Iterable[Params]) -> list[str]:
    """The parameters that tell configurations apart, less those that only repeat what the others say."""
    rows = list(rows)
    names = differing(rows)
    for name in [name for name in names if _may_repeat(name, rows)]:
        others = [other for other in names if other != name]
        if _kinds(rows, others) == _kinds(rows, names):
            names = others
    return names


def _may_repeat(name: str, rows: list[Params]) -> bool:
    """A folder's name, or a flag whose k:v are parameters themselves."""
    if re.search(r"(dir|path|folder|prefix|(run|exp)[-_]name)$", name):
        return True
    row = next(row for row in rows if name in row)
    return any(key in row for key in re.findall(r"([^\s,:]+):", show(row[name])))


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


def plain_name(name: str) -> str:
    """env_id, env-id and --env-id are one."""
    return name.strip().lstrip("-").replace("_", "-").lower()


def is_same_name(one: str, other: str) -> bool:
    return plain_name(one) == plain_name(other)


def resolve(name: str, known: Iterable[str]) -> str:
    """The parameter meant by `name`."""
    spellings = {plain_name(key): key for key in known}
    try:
        return spellings[plain_name(name)]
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
