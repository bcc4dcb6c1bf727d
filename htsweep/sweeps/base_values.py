"""What a run gets from its base config file, for a key that other runs of the sweep set.

With `depth: 1` in the base file, a run that does not set `depth` is the same as one that sets it to 1.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from htsweep.config.settings import BaseConfig
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, Key, unique_commands
from htsweep.sweeps import config_file
from htsweep.sweeps.point_to_command import to_json, to_words

_SET_BY_THE_RUN = "htsweep_set_by_the_run"


def config_keys(command: Command) -> frozenset[str]:
    return frozenset(dict(command.config))


@lru_cache(maxsize=1024)
def _base_value(base: BaseConfig | None, keys: frozenset[str], key: str) -> str | None:
    """Return, as JSON, the value of `key` in all copies that set `keys`. Return None if there is no such value."""
    if not base:
        return None
    try:
        config = config_file.parse(base.name, base.text)
        # An alias follows the value that a run sets, so look at a copy.
        text = config.dump_with({config.entries[name][0]: _SET_BY_THE_RUN for name in (*keys, *base.seed_keys)})
        value = json.dumps(config_file.parse(base.name, text).entries[key][1], default=str, separators=(",", ":"))
    except (KeyError, HtsweepError):
        return None
    return None if _SET_BY_THE_RUN in value else value


@lru_cache(maxsize=4096)
def _is_base_value(base: BaseConfig, keys: frozenset[str], key: str, value: str) -> bool:
    """Return whether setting `key` to a value, given as JSON, leaves the copies that set `keys` as they are."""
    if not (own := _base_value(base, keys - {key}, key)):
        return False
    config = config_file.parse(base.name, base.text)
    try:
        return config.literal(key, value) == config.literal(key, own)
    except HtsweepError:
        return False


def copy_key(command: Command, base: BaseConfig) -> Key:
    """Return a key that is equal for commands whose jobs get the same arguments and the same copy of `base`."""
    keys = config_keys(command)
    changed = frozenset(item for item in command.config if not _is_base_value(base, keys, *item))
    return command.argv, command.unlisted, changed


def has_current_values(command: Command, used: BaseConfig | None, current: BaseConfig, swept: Collection[str]) -> bool:
    """Return whether the base file that a run `used` gave it the `current` value of each swept key that it left out."""
    keys = config_keys(command)
    return all(_base_value(used, keys, key) == _base_value(current, keys, key) for key in swept if key not in keys)


def with_explicit_values(command: Command, base: BaseConfig | None) -> Command:
    """Return a command that sets the parameters that it has from this base file, so that it can use another."""
    values = ((key, _base_value(base, config_keys(command), key)) for key in command.from_base)
    return replace(command, config=(*command.config, *((key, value) for key, value in values if value)), from_base=())


def add_base_values(runs: Sequence[tuple[Command, BaseConfig | None]], swept: Iterable[str] = ()) -> list[Command]:
    """Return the runs' commands, with the value in their own base file of each key that they leave out.

    The keys are those that other runs have, and `swept`. A command whose runs got several values stays without one.
    """
    commands = unique_commands(command for command, _ in runs)
    key_sets = {(config_keys(command), command.from_base) for command in commands}
    names = sorted({*swept, *(name for keys, added in key_sets for name in (*keys, *added))})
    if all(len(keys) == len(names) for keys, _ in key_sets):
        return [command for command, _ in runs]
    bases: dict[Key, set[BaseConfig | None]] = defaultdict(set)
    spellings: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)
    for command, base in runs:
        bases[command.key].add(base)
        for name, words in command.params or ():
            spellings[name][words] = None

    @cache
    def spell(base: BaseConfig, keys: frozenset[str], name: str, value: str) -> tuple[str, ...]:
        """Return a value as other runs spell it, since tables keep 1e-3 and 0.001 apart."""
        as_json = {words: to_json(list(words) if value[0] == "[" else " ".join(words), {}) for words in spellings[name]}
        alike = (words for words, text in as_json.items() if _is_base_value(base, keys, name, text))
        return next(alike, None) or to_words(json.loads(value))

    def complete(command: Command) -> Command:
        keys, (base, *others) = config_keys(command), bases[command.key]
        if not base or command.params is None:
            return command
        own = {name: words for name, words in command.params if name not in command.from_base}
        values = ((name, _base_value(base, keys, name)) for name in names if name not in own)
        added = {
            name: spell(base, keys, name, value)
            for name, value in values
            if value and all(_base_value(other, keys, name) == value for other in others)
        }
        return replace(command, params=tuple((own | added).items()), from_base=tuple(added))

    completed = {id(command): complete(command) for command in commands}
    return [completed[id(command)] for command, _ in runs]
