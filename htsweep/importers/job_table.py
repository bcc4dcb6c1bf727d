"""Describing a list of jobs as a sweep: what is the same in all is written once, and the rest become parameters."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from htsweep.importers.translation import Line, Translation, free_name, placeholder, refuse_secrets
from htsweep.model import command_line
from htsweep.model.parameters import PLACEHOLDER
from htsweep.model.units import plural
from htsweep.sweeps.seed_arguments import format_seeds

Column = tuple[str, ...]  # a value for each job
_FLAG = re.compile(r"--?[^\W\d][\w.-]*")
_ASSIGNMENT = re.compile(r"[-+]{0,2}[^\W\d][\w.-]*=")
SEED_ARGUMENT = re.compile(r"(?:^| )(?:--?(?:random[-_]|rng[-_])?seed[ =]|\+{0,2}seed=)(\S+)")


@dataclass
class Job:
    argv: list[str]
    variables: dict[str, str] = field(default_factory=dict)  # what the file's queue statement or array gave this job
    resources: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def texts(self) -> list[str]:
        return [*self.argv, *self.inputs, *self.setup, *self.env.values()]


class _Table:
    """Finds a template for each text that differs between jobs, and collects the parameters of those templates."""

    def __init__(self, jobs: Sequence[Job], templates: Sequence[str], seeds: Column | None) -> None:
        self.jobs, self.seeds, self.passed_seeds = jobs, seeds, _passed_seeds(jobs)
        names = [name for name in jobs[0].variables if all(name in job.variables for job in jobs)]
        self.variables = {name: tuple(job.variables[name] for job in jobs) for name in names}
        self.templates = [*templates, *map(placeholder, names)]
        self.parameters: dict[str, Column] = {}
        self.used: set[str] = set()  # the templates that a text has taken

    def template(self, column: Column, name: str) -> str:
        """Return a text that gives each job its value. `name` is for a new parameter, if one is needed."""
        if len(set(column)) == 1:
            return column[0]
        for template in sorted(self.templates, key=self.used.__contains__):  # two variables may have equal values
            if all(self._fill(template, job) == value for job, value in zip(self.jobs, column)):
                self.used.add(template)
                return PLACEHOLDER.sub(lambda match: self._add(match[1], self.variables[match[1]]), template)
        prefix = _key(column[0]) if len(set(map(_key, column))) == 1 and _key(column[0]).endswith("=") else ""
        return prefix + self._add(prefix.strip("-+=") or name, tuple(value[len(prefix) :] for value in column))

    def _fill(self, template: str, job: Job) -> str:
        return PLACEHOLDER.sub(lambda match: job.variables[match[1]] if match[1] in self.variables else "\0", template)

    def _add(self, name: str, column: Column) -> str:
        if column == self.seeds:
            return "{seed}"
        if len(set(column)) == 1:
            return column[0]
        equal = (other for other, values in self.parameters.items() if values == column)
        known = next((other for other in equal if name not in self.variables or other == free_name(name)), None)
        name = known or ("seed" if column == self.passed_seeds else free_name(name, self.parameters))
        self.parameters[name] = column
        return placeholder(name)

    def command(self) -> str | None:
        """Return one command for all jobs, or None if they differ in their programs or flags."""
        if len({(job.argv[0], *map(_key, job.argv)) for job in self.jobs}) > 1:
            return None
        words: list[str] = []
        for index, column in enumerate(zip(*(job.argv for job in self.jobs))):
            follows_flag = words and _FLAG.fullmatch(words[-1])
            words.append(self.template(column, words[-1].lstrip("-") if follows_flag else f"arg{index}"))
        return command_line.join(words, " ")

    def own_command(self, job: Job, seed: str) -> str:
        """Return one job's command, written out except for its seed."""
        words = list(job.argv)
        for index, word in enumerate(words[1:], 1):
            if seed and SEED_ARGUMENT.fullmatch(word if "=" in word else f"{words[index - 1]} {word}"):
                words[index] = re.sub(rf"(?<![^=]){seed}$", "{seed}", word)
        return command_line.join(words, " ")

    def settings(self, line: Line) -> dict[str, Any]:
        """Return the jobs' inputs, setup lines, variables and resources as keys of a sweep."""
        jobs = self.jobs
        if len({(len(job.inputs), len(job.setup), *job.env, *job.resources) for job in jobs}) > 1:
            problem = "the jobs differ in how many input files they have, or in which variables or resources they set"
            raise line.error(problem, "make a file for each kind of job, and import each")
        keys: dict[str, Any] = {}
        for name in jobs[0].resources:
            column = tuple(job.resources[name] for job in jobs)
            if len(set(column)) == 1:
                keys[name] = column[0]
            else:
                self.parameters[name] = column
        keys["inputs"] = [self.template(column, "input") for column in zip(*(job.inputs for job in jobs))]
        setup = (self.template(column, "setup") for column in zip(*(job.setup for job in jobs)))
        # A value is quoted as one word, so a line that is a value needs `eval`.
        keys["setup"] = [f"eval {text}" if PLACEHOLDER.fullmatch(text) else text for text in setup]
        columns = {name: tuple(job.env[name] for job in jobs) for name in jobs[0].env}
        keys["env"] = {name: self.template(column, name.lower()).replace("$", "$$") for name, column in columns.items()}
        return {name: value for name, value in keys.items() if value}


def _key(word: str) -> str:
    """Return the part of an argument that names a parameter, if it has one."""
    match = _ASSIGNMENT.match(word) or _FLAG.fullmatch(word)
    return match[0] if match else ""


def _passed_seeds(jobs: Sequence[Job]) -> Column:
    """Return the value of each job's seed flag, if all have one."""
    matches = [SEED_ARGUMENT.search(" ".join(job.argv)) for job in jobs]
    seeds = tuple(match[1] for match in matches if match and re.fullmatch(r"0|[1-9]\d{0,17}", match[1]))
    return seeds if len(seeds) == len(jobs) else ()


def _repeats(jobs: Sequence[Job]) -> Column:
    """Return for each job how many identical ones come before it."""
    counters: dict[Column, Iterator[int]] = defaultdict(itertools.count)
    return tuple(str(next(counters[tuple(job.texts)])) for job in jobs)


def _as_grid(names: list[str], rows: list[Column]) -> dict[str, Any]:
    """Return `sweep_params` if the rows are every combination of their values, and else `paired`."""
    columns = dict(zip(names, map(list, zip(*rows))))
    axes = {name: list(dict.fromkeys(values)) for name, values in columns.items()}
    if math.prod(map(len, axes.values())) != len(rows):
        return {"paired": columns}
    slowest_first = sorted(axes, key=lambda name: -columns[name].index(axes[name][:2][-1]))
    return {"sweep_params": {name: axes[name] for name in slowest_first}} if axes else {}


def _describe(line: Line, table: _Table) -> tuple[dict[str, Any], int] | None:
    """Return a sweep's keys and its number of runs, or None if not every configuration has all of the seeds."""
    command, settings = table.command(), table.settings(line)
    seeds = table.seeds or ("",) * len(table.jobs)
    commands = [command or table.own_command(job, seed) for job, seed in zip(table.jobs, seeds)]
    rows = list(zip(commands, *table.parameters.values()))
    distinct, names = list(dict.fromkeys(rows)), list(table.parameters)
    count = len(set(zip(rows, seeds)))
    if count != len(distinct) * len(set(seeds)):
        return None
    keys: dict[str, Any] = {"command": command} if command else {}
    keys |= {"style": "none", "seeds": "none"}
    if table.seeds:
        keys |= {"seeds": format_seeds(map(int, seeds)), "seed_args": []}
    elif table.passed_seeds:  # a command that sets its own seed is one run, with that seed
        keys |= {"seeds": 1, "seed_args": []}
    if command:
        return keys | _as_grid(names, [row[1:] for row in distinct]) | settings, count
    parts = [{"command": row[0]} | ({"base_params": dict(zip(names, row[1:]))} if names else {}) for row in distinct]
    return keys | settings | {"join": parts}, count


def add_jobs(result: Translation, line: Line, jobs: Sequence[Job], templates: Sequence[str] = ()) -> None:
    """Add the keys of a sweep that has these jobs as its runs.

    Args:
        result: The translation to add to.
        line: The line that queues the jobs, for messages.
        jobs: The jobs.
        templates: Texts in which placeholders stand for the jobs' variables. They are used where they fit all jobs.
    """
    for job in jobs:
        refuse_secrets(line, job.texts)
        if "\0" in "".join(job.texts):
            raise line.error("a value holds a NUL character, which no program can be given", "remove it")
    candidates = [seeds for seeds in (_passed_seeds(jobs), _repeats(jobs)) if len(set(seeds)) > 1]
    attempts = (_describe(line, _Table(jobs, templates, seeds)) for seeds in [*candidates, None])
    keys, count = next(filter(None, attempts))
    result.keys = keys | result.keys
    if count < len(jobs):
        result.note(line, f"{plural(len(jobs) - count, 'job')} would only repeat another, and a run is done once")
