"""Translating the configuration of a Weights & Biases sweep."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.importers.translation import (
    Line,
    Translation,
    find_start_folder,
    free_name,
    placeholder,
    refuse_placeholders,
    refuse_secrets,
)
from htsweep.model import command_line
from htsweep.model.values import check_run_count
from htsweep.sweeps.seed_arguments import find_fixed_seed, format_seeds
from htsweep.util.files import read_text

KeyPath = tuple[Any, ...]
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_ARGUMENT_FORMS = {
    "${args}": ["--{0}={1}"],
    "${args_no_boolean_flags}": ["--{0}={1}"],
    "${args_no_equals}": ["--{0}", "{1}"],
    "${args_no_hyphens}": ["{0}={1}"],
    "${args_append_hydra}": ["+{0}={1}"],
    "${args_override_hydra}": ["++{0}={1}"],
}
# Each distribution's counterpart, and what turns its `min` and `max` into bounds of the value itself
_DISTRIBUTIONS: dict[str, tuple[str, Callable[[float], float]]] = {
    "uniform": ("uniform", float),
    "int_uniform": ("int_uniform", int),
    "log_uniform": ("log_uniform", math.exp),
    "log_uniform_values": ("log_uniform", float),
    "inv_log_uniform": ("log_uniform", lambda bound: math.exp(-bound)),
    "inv_log_uniform_values": ("log_uniform", float),
}
_TRANSLATED_KEYS = ("program", "command", "method", "metric", "parameters", "run_cap", "description")
_VARIABLES = {"project": "WANDB_PROJECT", "entity": "WANDB_ENTITY"}
_REASONS = {
    "name": "the sweep is named after its file, or by --name",
    "early_terminate": "no run is stopped early; `tune` saves runs by giving weak configurations fewer seeds",
}


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _find_yaml_form(values: list[Any], spell: Callable[[Any], str]) -> str:
    """Return a format that makes YAML read each value back from its text, or an empty string if there is none."""
    for form in ("{}", "!!float {}", "'{}'"):
        with suppress(yaml.YAMLError, ValueError):
            if yaml.safe_load("[" + " , ".join(form.format(spell(value)) for value in values) + " ]") == values:
                return form
    return ""


class _Translator:
    def __init__(self, path: Path, file: str, given: Mapping[str, str]) -> None:
        self.file, self.given, self.result = file, given, Translation()
        self.document = yaml_document.load(path, file)  # it knows the line of each key
        text = read_text(path)
        self.lines = text.split("\n")
        try:
            self.config: dict[str, Any] = yaml.load(text, _Loader) | dict(given)
        except (yaml.YAMLError, ValueError) as error:
            raise self.line().error(f"W&B cannot read this: {' '.join(str(error).split())}", "fix the value") from None
        self.method = str(self.config.get("method")).lower()
        command = self.config.get("command") or _DEFAULT_COMMAND
        if not isinstance(command, list):
            raise self.line("command").error("`command` must be a list", "write one argument on each line")
        self.command = [str(word) for word in command]
        self.names: list[str] = []
        self.as_yaml: dict[KeyPath, str] = {}  # for each parameter, the text that gives its value to wandb.config

    def line(self, *keys: Any) -> Line:
        """Return the line of a key, or of the nearest key above it that the file has."""
        table, number = self.document, 0
        for key in keys:
            if found := next((name for name in table if name == str(key)), None) if isinstance(table, dict) else None:
                table, number = table[found], int(found.place.rpartition(":")[2])
        return Line(self.file, number, self.lines[number - 1].strip() if 0 < number <= len(self.lines) else "")

    def translate(self) -> Translation:
        if self.method not in ("grid", "random", "bayes"):
            raise self.line("method").error("`method` must be grid, random or bayes", "write one of these")
        keys = self.result.keys
        keys |= {"command": "", "style": "none", "seeds": "none"}
        if self.method != "grid":
            self._add_search()
        argv = list(self._arguments())
        refuse_secrets(self.line("parameters"), argv)
        if self.method == "bayes" and find_fixed_seed(argv, ()) is not None:
            hint = "write it as in `seed: {value: 1}` under `parameters`"
            raise self.line("method").error("a bayes search can give --seed only listed values", hint)
        keys["command"] = command_line.join(argv, " ")
        self._add_metric()
        self._add_other_keys()
        self._add_config_file()
        return self.result

    def _add_config_file(self) -> None:
        """Write each run's parameters where wandb.init() finds those of an agent. Many programs read only these."""
        entries = self._config_entries(("parameters",), self.config["parameters"])
        text = "{" + ", ".join(f"{name}: {{value: {value} }}" for name, value in entries) + "}"
        quoted = re.sub(r'([$`"\\])', r"\\\1", text)
        export = 'export WANDB_SWEEP_PARAM_PATH="$PWD/wandb-sweep.yaml"  # fills wandb.config'
        self.result.keys["setup"] = [export, f'echo "{quoted}" > "$WANDB_SWEEP_PARAM_PATH"']

    def _config_entries(self, path: KeyPath, table: Any) -> Iterator[tuple[str, str]]:
        for key, entry in self._entries(path, table):
            name = "'" + str(key[-1]).replace("'", "''") + "'"
            if "parameters" in entry:
                inner = self._config_entries((*key, "parameters"), entry["parameters"])
                yield name, "{" + ", ".join(f"{other}: {value} " for other, value in inner) + "}"
            elif self.as_yaml.get(key):
                yield name, self.as_yaml[key]
            elif set(self.command).isdisjoint([*_ARGUMENT_FORMS, "${args_json}"]):
                problem = f"the values of {key[-1]} cannot be given to wandb.config, since their types differ"
                raise self.line(*key).error(problem, "give them all one type, or put ${args} in the command")
            else:
                self.result.note(self.line(*key), "the program gets this as an argument, but not in wandb.config")

    def _add_search(self) -> None:
        cap = str(self.config.get("run_cap"))
        if not cap.isdecimal():
            hint = "give the number of runs after the file's name, as in run_cap=50"
            raise self.line("method").error(f"a {self.method} search has no end without a number as `run_cap`", hint)
        if self.method == "random":
            self.result.section("random")["samples"] = cap
            return
        del self.result.keys["seeds"]  # tuning counts in seeds, but the program is passed none
        self.result.keys["seed_args"] = []
        self.result.keys["tune"] = {"sampler": "optuna", "trials": cap, "for_each": [], "seeds": [1], "confirm": 0}
        self.result.note(self.line("method"), "Optuna's TPE sampler chooses the configurations; pip install optuna")

    def _arguments(self) -> Iterator[str]:
        forms = [word for word in self.command if word in (*_ARGUMENT_FORMS, "${args_json}")]
        if len(forms) > 1:
            raise self.line("command").error("the command passes the parameters twice", f"remove {forms[1]}")
        if not forms:  # they reach the program through wandb.config alone
            self._mapping(("parameters",), self.config.get("parameters"), str)
        for word in self.command:
            if word == "${args_json}":
                yield self._mapping(("parameters",), self.config.get("parameters"), partial(json.dumps, default=str))
            elif word in _ARGUMENT_FORMS:
                yield from self._flags(word)
            elif word != "${env}":
                yield self._fixed_argument(word)

    def _fixed_argument(self, word: str) -> str:
        values = {"interpreter": "python", "program": self.config.get("program")}
        values |= {f"envvar:{name}": value for name, value in self.given.items()}
        refuse_placeholders(self.line("command"), [word])
        # Other text in ${}, such as one of Hydra's interpolations, reaches the program unless it is a whole argument.
        for name in re.findall(r"\$\{(envvar:\w+)\}", word) or re.findall(r"^\$\{(.*)\}$", word):
            if values.get(name) is None:
                hint = f"give its value after the file's name, as in {name.removeprefix('envvar:')}=VALUE"
                is_known = name == "program" or name.startswith("envvar:")
                raise self.line("command").error(f"${{{name}}} has no value", hint if is_known else "use ${args}")
            word = word.replace(f"${{{name}}}", str(values[name]))
        return word

    def _entries(self, path: KeyPath, table: Any) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
        if not isinstance(table, dict) or not table:
            raise self.line(*path).error("`parameters` must be a mapping", "write it as in `lr: {values: [1, 2]}`")
        for name, entry in table.items():
            if not isinstance(entry, dict):
                raise self.line(*path, name).error(f"{name} has no `value` or `values`", "write {values: [1, 2]}")
            yield (*path, name), entry

    def _flags(self, form: str) -> Iterator[str]:
        for path, entry in self._entries(("parameters",), self.config.get("parameters")):
            values = self._listed_values(path, entry) or []
            if form == "${args_no_boolean_flags}" and any(isinstance(value, bool) for value in values):
                yield from self._switch(path, values)
            else:
                value = self._value(path, entry, repr if "parameters" in entry else str)
                yield from (part.format(path[-1], value) for part in _ARGUMENT_FORMS[form])

    def _switch(self, path: KeyPath, values: list[Any]) -> list[str]:
        """Return the flag of a fixed switch. A swept one is appended by the sweep, in the runs where it is true."""
        name = str(path[-1])
        if len(values) == 1:
            self.as_yaml[path] = str(values[0])
            return [f"--{name}"] if values[0] else []
        if any("parameters" in entry for entry in self.config["parameters"].values() if isinstance(entry, dict)):
            raise self.line(*path).error("switches are not translated beside nested parameters", "use dotted names")
        self.result.keys["style"] = "underscore"
        self.result.section("false_flag")[name] = ""
        self._add_choice(name, [value if isinstance(value, bool) else str(value) for value in values])
        return []

    def _mapping(self, path: KeyPath, table: Any, spell: Callable[[Any], str]) -> str:
        """Return nested parameters as W&B passes them: as one dictionary."""
        entries = self._entries(path, table)
        return "{" + ", ".join(f"{spell(key[-1])}: {self._value(key, entry, spell)}" for key, entry in entries) + "}"

    def _value(self, path: KeyPath, entry: dict[str, Any], spell: Callable[[Any], str]) -> str:
        """Add a parameter to the sweep, and return what stands for its value in the command."""
        if "parameters" in entry:
            return self._mapping((*path, "parameters"), entry["parameters"], spell)
        for key in entry.keys() - {"value", "values", "distribution", "min", "max", "q"}:
            self.result.note(self.line(*path, key), "htsweep has no counterpart of this; all values are equally likely")
        values = self._listed_values(path, entry)
        texts = list(dict.fromkeys(map(spell, values or [])))
        refuse_placeholders(self.line(*path), texts)
        refuse_secrets(self.line(*path), [f"--{path[-1]}={text}" for text in texts])
        if path == ("parameters", "seed") and self.method != "random" and texts and all(map(str.isdecimal, texts)):
            self.result.keys |= {"seeds": format_seeds(map(int, texts)), "seed_args": []}
            text = "{seed}"
            if self.method == "bayes" and texts[1:]:
                self.result.note(self.line(*path), "every trial gets the first seed; for more, raise `tune.seeds`")
        elif len(texts) == 1:
            text = texts[0]
        else:
            name = free_name(".".join(map(str, path[1::2])), self.names)
            self.names.append(name)
            text = placeholder(name)
            if values is None:
                values = [self._add_range(name, self.line(*path), entry)]
            else:
                self._add_choice(name, texts)
        self.as_yaml[path] = _find_yaml_form(values or [], spell).format(text)
        return text

    def _listed_values(self, path: KeyPath, entry: dict[str, Any]) -> list[Any] | None:
        if "value" in entry:
            return [entry["value"]]
        if "values" in entry and not (isinstance(entry["values"], list) and entry["values"]):
            raise self.line(*path).error("`values` must be a list of values", "write it as in `values: [1, 2]`")
        return entry.get("values")

    def _add_choice(self, name: str, values: list[Any]) -> None:
        if self.method == "grid":
            self.result.section("sweep_params")[name] = values
        else:
            self.result.section("random").setdefault("params", {})[name] = {"choice": values}

    def _add_range(self, name: str, line: Line, entry: dict[str, Any]) -> float:
        """Add a parameter that has bounds, and return an example of its kind of value."""
        is_whole = type(entry.get("min")) is type(entry.get("max")) is int
        distribution = str(entry.get("distribution", "int_uniform" if is_whole else "uniform"))
        if distribution.removeprefix("q_") not in _DISTRIBUTIONS:
            raise line.error(f"the distribution {distribution} is not translated", "use a uniform one, or `values`")
        kind, convert = _DISTRIBUTIONS[distribution.removeprefix("q_")]
        try:
            low, high = sorted(convert(entry[key]) for key in ("min", "max"))
            step = entry.get("q", 1)
            size = math.ceil((high - low) / step)
        except (KeyError, TypeError, ValueError, ArithmeticError):
            raise line.error(f"{name} needs `values`, or numbers as `min` and `max`", "add them") from None
        if self.method == "grid":
            if distribution not in ("int_uniform", "q_uniform"):
                raise line.error(f"a grid cannot hold the distribution {distribution}", "list `values`")
            check_run_count(size, line.place)
            count = size + (distribution == "int_uniform")  # W&B's grid leaves out the `max` of q_uniform
            self._add_choice(name, [f"{low + index * step:.12g}" for index in range(count)])
            return entry["min"] + step
        self.result.section("random").setdefault("params", {})[name] = {kind: [f"{low:.12g}", f"{high:.12g}"]}
        if distribution.startswith("q_"):
            multiple = f"({re.sub(r'[.-]', '_', name)} / {step}) | round | int * {step}"
            self.result.section("derived")[name] = f"{{{{ ({multiple}) | round(12) }}}}"
            return step
        return 1 if kind == "int_uniform" else 1e-9  # YAML would read that one as text

    def _add_metric(self) -> None:
        metric = self.config.get("metric")
        if not isinstance(metric, dict) or not metric.get("name"):
            if metric or self.method == "bayes":
                raise self.line("metric").error("the metric has no `name`", "write `metric: {name: loss}`")
            return
        goal = str(metric.get("goal", "minimize")).lower()
        self.result.keys["metric"] = {"name": str(metric["name"]), "goal": re.sub(r"imi[sz]e$", "", goal)}
        for key in metric.keys() - {"name", "goal"}:
            self.result.note(self.line("metric", key), "htsweep has no counterpart of this")

    def _add_other_keys(self) -> None:
        if self.method == "grid" and "run_cap" in self.config:
            self.result.note(self.line("run_cap"), "the sweep has the whole grid; `submit --limit` runs a part of it")
        if self.config.get("description"):
            self.result.keys["description"] = str(self.config["description"])
        for key, value in self.config.items():
            if key in _VARIABLES:
                self.result.section("env")[_VARIABLES[key]] = str(value).replace("$", "$$")
            elif key not in _TRANSLATED_KEYS and not any(f"${{envvar:{key}}}" in word for word in self.command):
                line = Line("command line", 0, f"{key}={value}") if key in self.given else self.line(key)
                self.result.note(line, _REASONS.get(key, "htsweep has no counterpart of this"))


def translate(project: Project, path: Path, given: Mapping[str, str]) -> Translation:
    """Translate a sweep configuration. `given` holds top-level keys, such as `run_cap`, and environment variables."""
    result = _Translator(path, project.display_path(path), given).translate()
    result.keys["setup"] += find_start_folder(project)[1]
    return result
