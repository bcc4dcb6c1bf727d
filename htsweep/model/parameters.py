"""The parameters of commands. A YAML sweep stores them; those of a command file are parsed from its arguments."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import Command, Input

Params = dict[str, Any]
Arguments = dict[str, tuple[str, ...]]  # the words of each parameter, as typed
NormalForm = tuple[tuple[str, ...], tuple[tuple[str, tuple[str, ...]], ...], tuple[tuple[str, int], ...]]
PER_RUN = frozenset({"seed", "run-id", "run_id"})  # these identify a run, not a configuration
_NO_DEFAULTS: Mapping[str, str] = MappingProxyType({})
_FLAG = re.compile(r"--?([^\W\d][\w.\-/:]*)(?:=(.*))?", re.S)
_ASSIGNMENT = re.compile(r"\+{0,2}([^\W\d][\w.\-/@:]*)=(.*)", re.S)
_PAIR = re.compile(r"([^\W\d][\w.\-]*):(?![/\\])(.+)", re.S)
_HOLDS_PAIRS = re.compile(r"(params?|args|opts|options?|overrides?|config|cfg|set|settings|\bhps?|^program)$", re.I)
_ADDRESS = re.compile(r"cuda|cpu|gpu|mps|xla|xpu|localhost|.*\..*", re.I)  # as in cuda:0
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d\d?)?", re.I)
_REPEAT = re.compile(r"(.*\.)?(fold(-(id|idx|index))?|(?!n-|num-)[^.]*seed)")
_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_SHELL = re.compile(r"(.*/)?(ba|da|z|k)?sh")
_SCRIPT_OPTION = re.compile(r"-[a-z]*c[a-z]*")
PLACEHOLDER = re.compile(r"\{param\.([^{}\0]+)\}")


def parse_value(text: str) -> Any:
    """Return text as an int, float or bool if it is one, or else unchanged."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(word))


def is_shell(word: str) -> bool:
    return bool(_SHELL.fullmatch(word))


def find_shell_script(argv: Sequence[str]) -> int:
    """Return the index of the script in a command such as `bash -c SCRIPT`, or 0 for any other command."""
    start = 0
    while start < len(argv) - 1 and (argv[start] == "env" or "=" in argv[start]):
        start += 1
    if not is_shell(argv[start]):
        return 0
    for index in range(start + 1, len(argv) - 1):
        if _SCRIPT_OPTION.fullmatch(argv[index]):
            return index + 1
        if not (argv[index].startswith("-") or argv[index - 1].endswith("o")):  # as in -eo pipefail
            break
    return 0


def find_arguments_start(argv: Sequence[str]) -> int:
    """Return the index of the program's first argument: after `python -u train.py`, `bash -c '...'` or `./run`."""
    if not is_python(argv[0]):
        return find_shell_script(argv) + 1
    index = 1
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] in ("-W", "-X") else 1
    return index + 1


def parse_arguments(argv: Sequence[str]) -> Arguments:
    """Return each parameter's arguments as typed. Arguments that belong to no flag are listed under "program"."""
    start = find_arguments_start(argv)
    arguments: Arguments = {"program": tuple(argv[start - 1 : start])}
    current = "program"
    for word in argv[start:]:
        needs_value = current != "program" and not arguments[current]
        match = _FLAG.fullmatch(word)
        if not match and not needs_value:
            match = _ASSIGNMENT.fullmatch(word)
        if not match:
            arguments[current] += (word,)
            continue
        name, value = match.groups()
        arguments.setdefault(name, ())
        if value is None:
            current = name
        else:
            arguments[name] += (value,)
            current = "program"
    return arguments


def without_placeholders(arguments: Arguments) -> Arguments:
    """Drop each {param.NAME} that is a whole value, and the flags that have no other. It repeats another parameter."""
    kept = {name: tuple(word for word in words if not PLACEHOLDER.fullmatch(word)) for name, words in arguments.items()}
    return {name: words for name, words in kept.items() if words or not arguments[name]}


def own_parameters(command: Command | Input) -> Arguments:
    """Return the stored parameters, or else those in the arguments."""
    if command.params is not None:
        return dict(command.params)
    arguments = parse_arguments(command.argv)
    return without_placeholders(arguments) if "{param." in "".join(command.argv) else arguments


def split_flags(argv: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Return the name and the arguments of each flag of a command, as `parse_arguments` reads them."""
    flags: list[tuple[str, list[str]]] = []
    words: list[str] = []  # of the flag that is open for more values
    for word in argv[find_arguments_start(argv) :]:
        if match := _FLAG.fullmatch(word) or (len(words) != 1 and _ASSIGNMENT.fullmatch(word)):
            flags.append((match[1], [word]))
            words = flags[-1][1] if match[2] is None else []
        elif words:
            words.append(word)
    return flags


def _expand_pairs(arguments: Arguments) -> Arguments:
    """Add a parameter for each key:value, as in `--hyperparams lr:0.001`. A name in use gets the flag as prefix."""
    extended = dict(arguments)
    for flag, values in arguments.items():
        pairs = [match.groups() for word in values if ":" in word and (match := _PAIR.fullmatch(word))]
        for name, value in pairs:
            numeric = not isinstance(parse_value(value), str) and not _ADDRESS.fullmatch(name)
            if numeric or _HOLDS_PAIRS.search(flag):
                extended[f"{flag}.{name}" if name in extended else name] = (value,)
    return extended


def normal_form(argv: Sequence[str], defaults: Mapping[str, str]) -> NormalForm:
    """Return a key that is equal for commands that differ only in `--a=b` for `--a b`, or in writing out a default.

    It holds the interpreter's options, the parameters in order, and each flag as typed with its number of words.
    """
    start = find_arguments_start(argv)
    split = [part for word in argv[start:] for part in _split_flag(word)]
    arguments = parse_arguments([*argv[:start], *split])
    kept = {name: values for name, values in arguments.items() if not _is_default(name, values, defaults)}
    flag_starts = [index for index, word in enumerate(split) if word.partition("=")[0].lstrip("-+") in arguments]
    flags = []
    for index, end in zip(flag_starts, [*flag_starts[1:], len(split)]):
        flag = split[index].partition("=")[0]
        if flag.lstrip("-+") in kept:
            flags.append((flag, end - index))
    return tuple(argv[: start - 1]), tuple(kept.items()), tuple(flags)


def _split_flag(word: str) -> Sequence[str]:
    flag, _, value = word.partition("=")
    is_plain = value and not (_FLAG.fullmatch(value) or _ASSIGNMENT.fullmatch(value))
    return (flag, value) if word.startswith("--") and is_plain else (word,)


def unordered_key(argv: Sequence[str], defaults: Mapping[str, str] = _NO_DEFAULTS) -> tuple[object, ...]:
    """Return a key that is equal for commands with the same parameter values, in any order and spelling."""
    options, arguments, flags = normal_form(argv, defaults)
    values = frozenset((name, tuple(map(_parse_if_number, spelled))) for name, spelled in arguments)
    return options, values, tuple(sorted(flags, key=lambda flag: flag[0]))


def _parse_if_number(word: str) -> object:
    value = parse_value(word)
    return value if type(value) in (int, float) else word


def _find_default(name: str, defaults: Mapping[str, str]) -> tuple[str, ...] | None:
    return next((tuple(text.split()) or ("",) for key, text in defaults.items() if is_same_name(key, name)), None)


def _is_default(name: str, values: tuple[str, ...], defaults: Mapping[str, str]) -> bool:
    default = _find_default(name, defaults) if defaults else None
    if default is None:
        may_be_negation = bool(defaults) and not values
        return may_be_negation and _find_default(negated_switch(name), defaults) in (("false",), ("False",))
    value, default_value = _parse_words(_decode_json(values)), _parse_words(_decode_json(default))
    return value == default_value and isinstance(value, bool) == isinstance(default_value, bool)


def _decode_json(values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the words of a JSON string or flat list. A command's `line` has its config values in that form."""
    if len(values) == 1 and values[0].startswith(('"', "[")):
        with suppress(ValueError):
            value = json.loads(values[0])
            items = value if isinstance(value, list) and value[1:] else [value]
            words = tuple(map(format_value, items))
            return words if list(map(parse_value, words)) == items else values
    return values


def _add_defaults(by_command: dict[Command, Arguments], defaults: Mapping[str, str]) -> dict[Command, Arguments]:
    """Add the defaults that each command leaves out, and spell each default in one way."""
    names = {normalize_name(name): name for arguments in by_command.values() for name in arguments}
    default_arguments = {names.get(normalize_name(key), key): _find_default(key, defaults) or () for key in defaults}
    for arguments in reversed(by_command.values()):  # prefer the first spelling that a command has
        default_arguments |= {
            name: values
            for name, values in arguments.items()
            if name in default_arguments and _is_default(name, values, defaults)
        }
    result = {}
    for command, arguments in by_command.items():
        changed = {name: values for name, values in arguments.items() if not _is_default(name, values, defaults)}
        added = {name: values for name, values in default_arguments.items() if name not in changed}
        result[command] = arguments | added
    return result


def configuration_key(command: Command, defaults: Mapping[str, str], repeats: Sequence[str] | None) -> list[object]:
    """Return a key that is equal for commands whose runs are averaged.

    It holds the parameters except defaults, seeds and other repeats. `repeats` is the setting of that name.
    """
    kept = {}
    for name, values in parse_command(command).items():
        if repeats is None:
            is_repeat = bool(_REPEAT.fullmatch(normalize_name(name)))
        else:
            is_repeat = any(is_same_name(name, repeat) for repeat in repeats)
        if not (name in PER_RUN or is_repeat or _is_default(name, values, defaults)):
            kept[name] = values
    return [*sorted(kept.items()), *([command.source.sweep] if command.source else [])]


def parse_command(command: Command) -> Arguments:
    """Return a command's parameters as typed, with its identifying labels and the parameters of its source or group.

    A source's parameter is called train.NAME if the command has a different value for NAME.
    """
    own = _expand_pairs(own_parameters(command))
    if not (command.inputs or command.labels):
        return own
    inherited: Arguments = {}
    source, labels = command.source, identifying_labels(command)
    theirs = dict(command.group or ()) | (_expand_pairs(own_parameters(source)) if source else {})
    for name, value in theirs.items():
        if name not in own:
            inherited[name] = value
        elif value != own[name]:
            value = (" ".join(value),) if name == "program" else value
            while name in own or name in theirs:
                name = f"train.{name}"
            inherited[name] = value
    if source and source.has_other_seeds:
        inherited |= _source_seed(source)
    return inherited | own | {name: (value,) for name, value in labels.items()}


def _source_seed(source: Input) -> Arguments:
    return {f"{source.sweep}.seed": (str(source.seed),)}


def placeholder_words(name: str, command: Command) -> tuple[str, ...]:
    """Return the words that {param.NAME} stands for in a command's job."""
    arguments = parse_command(command)
    if command.source:
        arguments |= without_placeholders(parse_arguments(command.source.argv))
    words = arguments[resolve_name(name, arguments)]
    return tuple(dict(command.files).get(word, word) for word in words)


def fill_placeholders(text: str, command: Command) -> str:
    """Replace each {param.NAME} in a text by the command's value, as typed."""
    if "{param." not in text:
        return text
    return PLACEHOLDER.sub(lambda match: " ".join(placeholder_words(match[1], command)), text)


def identifying_labels(command: Command) -> dict[str, str]:
    """Return the parameters that come from identifying labels. Runs that differ in them are never pooled."""
    shadowed = command.source.shadowed if command.source else ()
    return command.identifying_labels | {f"train.{label.name}": label.value for label in shadowed}


def _parse_words(values: tuple[str, ...]) -> Any:
    if len(values) == 1:
        return parse_value(values[0])
    return tuple(map(parse_value, values)) or True


def _parse_spellings(
    name: str, spellings: Collection[tuple[str, ...]], as_text: Container[str]
) -> dict[tuple[str, ...], Any]:
    """Map each spelling of a parameter to its value. If two collide, as 3.1 and 3.10 do, all stay text."""
    values = {spelling: _parse_words(spelling) for spelling in spellings}
    if name in as_text or len(set(values.values())) < len(values):
        return {spelling: " ".join(spelling) for spelling in spellings}
    return values


def parse_configurations(
    commands: Iterable[Command], defaults: Mapping[str, str] = _NO_DEFAULTS
) -> dict[Command, Params]:
    """Return the typed parameters of each command. "program" is included only if it differs between them."""
    by_command = {command: parse_command(command) for command in dict.fromkeys(commands)}
    sources = {command: source for command in by_command if command.inputs and (source := command.source)}
    if any(source.has_other_seeds for source in sources.values()):  # the earliest runs may have had their source's seed
        by_command |= {command: _source_seed(source) | by_command[command] for command, source in sources.items()}
    by_command = with_defaults(_unify_negated_switches(by_command, _find_switches(by_command).__contains__), defaults)
    spellings: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for arguments in by_command.values():
        for name, spelling in arguments.items():
            spellings[name].add(spelling)
    as_text = {"program", *(name for command in by_command for name in identifying_labels(command))}
    names = [name for name, seen in spellings.items() if _is_in_configuration(name, seen)]
    values = {name: _parse_spellings(name, spellings[name], as_text) for name in names}
    switches = [name for name in values if spellings[name] == {()}]
    return {command: _build_row(arguments, values, switches) for command, arguments in by_command.items()}


def with_defaults(by_command: dict[Command, Arguments], defaults: Mapping[str, str]) -> dict[Command, Arguments]:
    """Return the parameters of a sweep's commands, with those that a command leaves at their defaults."""
    if not defaults:
        return by_command
    by_command = _unify_negated_switches(by_command, lambda name: bool(_find_default(name, defaults)))
    return _add_defaults(by_command, defaults)


def _find_switches(by_command: Mapping[Command, Arguments]) -> set[str]:
    return {name for arguments in by_command.values() for name, spelling in arguments.items() if not spelling}


def _unify_negated_switches(
    by_command: dict[Command, Arguments], is_switch: Callable[[str], bool]
) -> dict[Command, Arguments]:
    """Read --no-x as x=false, if x is a switch."""
    negated = {name: plain for name in _find_switches(by_command) if is_switch(plain := negated_switch(name))}
    if not negated:
        return by_command
    return {command: _replace_negations(arguments, negated) for command, arguments in by_command.items()}


def _is_program(name: str) -> bool:
    return name.replace("train.", "") == "program"


def _is_in_configuration(name: str, spellings: Collection[tuple[str, ...]]) -> bool:
    return len(spellings) > 1 if _is_program(name) else name not in PER_RUN


def _build_row(arguments: Arguments, values: Mapping[str, Mapping[Any, Any]], switches: list[str]) -> Params:
    row = {name: values[name][spelling] for name, spelling in arguments.items() if name in values}
    for name in switches:
        row.setdefault(name, False)
    return row


def negated_switch(name: str) -> str:
    """Return the switch that a flag such as --no-cuda turns off, or ""."""
    return name[2:].lstrip("-_") if name.startswith("no") else ""


def _replace_negations(arguments: Arguments, negated: Mapping[str, str]) -> Arguments:
    return {negated.get(name, name): ("false",) if name in negated else values for name, values in arguments.items()}


def omits_switch(command: Command, switch: str) -> bool:
    """Return whether a command has neither the flag of a switch nor its negation."""
    spellings = (spelling for name in parse_command(command) for spelling in (name, negated_switch(name)))
    return not any(is_same_name(switch, spelling) for spelling in spellings)


def find_repeats(
    rows: Sequence[Params], names: Sequence[str], setting: Sequence[str] | None, taken: Collection[str] = ()
) -> list[str]:
    """Return the varying parameters that are repeats, such as folds, according to the `repeats` setting.

    The values of the first are the statistical sample. By default a fold comes before a seed.
    `taken` are names that the user has given another purpose.
    """
    free = [name for name in names if not any(is_same_name(name, other) for other in taken)]
    if setting is None:
        named = [name for name in free if _REPEAT.fullmatch(normalize_name(name))]
        integers = [name for name in named if all(type(row.get(name, 0)) is int for row in rows)]
        candidates = sorted(integers, key=lambda name: name.lower().endswith("seed"))
    else:
        candidates = [name for typed_name in setting for name in free if is_same_name(name, typed_name)]
    others = [name for name in names if name not in candidates]
    return [name for name in candidates if _count_distinct(rows, [*others, name]) > _count_distinct(rows, others)]


def find_differing(rows: list[Params]) -> list[str]:
    """Return the parameters that have more than one value."""
    return [name for name in dict.fromkeys(key for row in rows for key in row) if _count_distinct(rows, [name]) > 1]


def find_varying(rows: Iterable[Params]) -> list[str]:
    """Return the parameters that tell configurations apart, except those that only repeat other parameters."""
    rows = list(rows)
    names = find_differing(rows)
    for name in [name for name in names if _may_be_redundant(name, rows)]:
        others = [other for other in names if other != name]
        if _count_distinct(rows, others) == _count_distinct(rows, names):
            names = others
    return names


def _may_be_redundant(name: str, rows: list[Params]) -> bool:
    """Return whether a parameter is a folder or run name, or a flag whose key:value pairs are parameters."""
    if re.search(r"(dir|path|folder|prefix|(run|exp)[-_]name)$", name):
        return True
    row = next(row for row in rows if name in row)
    return any(key in row for key in re.findall(r"([^\s,:]+):", format_value(row[name])))


def _count_distinct(rows: Sequence[Params], names: list[str]) -> int:
    return len({tuple([row.get(name) for name in names]) for row in rows})


def format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    if value is None or isinstance(value, bool):
        return {None: "-", True: "true", False: "false"}[value]
    return str(value)


def format_label(params: Mapping[str, Any], names: Iterable[str]) -> str:
    """Return text such as "lr=0.1 env=Ant"."""
    return " ".join(f"{name}={format_value(params[name])}" for name in names if name in params)


def normalize_name(name: str) -> str:
    """Return one spelling for env_id, env-id and --env-id."""
    return name.strip().lstrip("-").replace("_", "-").lower()


def is_same_name(first: str, second: str) -> bool:
    return normalize_name(first) == normalize_name(second)


def resolve_name(name: str, known: Iterable[str]) -> str:
    """Return the known parameter that `name` refers to, or raise an error that suggests one."""
    spellings = {normalize_name(key): key for key in known}
    try:
        return spellings[normalize_name(name)]
    except KeyError:
        raise HtsweepError(f"there is no parameter {name!r}", suggest(name, spellings.values())) from None


def is_task_name(parameter: str) -> bool:
    words = "env(ironment)?|gym|task|game|data(set)?|domain|benchmark|scenario|level|problem"
    return bool(re.fullmatch(rf"(?!log)(.*[./])?({words})([-_.](id|name))?", parameter, re.I))


def is_method_name(parameter: str) -> bool:
    return bool(re.fullmatch(r"(.*[./])?(alg(o|orithm)?|method|agent|model|approach)([-_.]name)?", parameter, re.I))
