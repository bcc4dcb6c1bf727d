"""The `slurm` section of the settings, merged over the same section of the site profile."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Optional

from htsweep.config import site_profile
from htsweep.config.project import Project
from htsweep.config.schema import (
    boolean,
    choice,
    key,
    list_of,
    positive,
    read_dataclass,
    require_mapping,
    scalar,
    setting_error,
    text,
)
from htsweep.config.settings import Settings, matching, single_line
from htsweep.config.yaml_document import merge, with_origin
from htsweep.model import units
from htsweep.model.errors import HtsweepError
from htsweep.store.batch import Batch

SbatchOptions = dict[str, str]  # long options of sbatch without their dashes; a switch has the value ""
_OPTION_SETTINGS = ("options", "gpu_options", "wake_options")
_LONG_NAMES = {"A": "account", "C": "constraint", "L": "licenses", "p": "partition", "q": "qos", "t": "time"}
_LONG_NAMES |= {"w": "nodelist", "x": "exclude", "G": "gpus", "c": "cpus-per-task", "N": "nodes", "n": "ntasks"}
_LONG_NAMES |= {"M": "clusters"}
_PLACEMENT_OPTIONS = ("partition", "account", "qos")
# Options that users may not set, since status and retries depend on them, and what to use instead
_PROTECTED_OPTIONS = {
    r"mem|mem-per-[cg]pu": "the command file's columns, and `slurm.memory_as`",
    r"cpus-per-(task|gpu)": "the command file's columns",
    r"nodes|ntasks.*": "`nodes`",
    r"time": "`slurm.time`",
    r"export.*": "`env`",
    r"array": "`max_parallel`",
    r"clusters?": "`slurm.cluster`",
    r"chdir|comment|dependency|error|job-name|open-mode|output|parsable|quiet|signal|test-only|wait|wrap": "",
}
_ALLOWED_ANYWAY = {("time", "slurm.wake_options"), ("clusters", "slurm.options"), ("cluster", "slurm.options")}
_slurm_name = matching(r"[\w.,:@+-]*", "must be a name as Slurm knows it")


_cluster_name = matching(r"[\w.+-]*", "must be the name of one cluster")


def _parse_time_limit(value: str) -> float:
    """Parse a time limit into seconds. Slurm's formats are accepted, except ambiguous ones such as 60 and 12:00."""
    if days := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", value.strip()):
        return sum(int(part or 0) * unit for part, unit in zip(days.groups(), (86400, 3600, 60, 1)))
    if re.fullmatch(r"[\d.]+(:\d+)?", value.strip()):
        raise ValueError(f"needs a unit, as in 30m, 12h, 12:00:00 or 2-00:00:00, got {value!r}")
    return units.parse_duration(value)


_time_limit = scalar(_parse_time_limit, _parse_time_limit)


def _auto_or_boolean(value: Any, path: str) -> bool | None:
    word = choice("auto", "true", "false", "yes", "no", "on", "off")(value, path)
    return None if word == "auto" else bool(boolean(value, path))


def _to_mapping(value: Any, path: str) -> dict[str, Any]:
    """Return sbatch options as a mapping. Accept a mapping, an sbatch command line, or a list of such lines."""
    if isinstance(value, dict):
        return {with_origin(name, name.lstrip("-").replace("_", "-")): option for name, option in value.items()}
    table: dict[str, Any] = {}
    for option_line in list_of(lambda item, _: item)(value, path):
        for name, option in _parse_option_line(option_line, path):
            table[with_origin(option_line, name)] = with_origin(option_line, option)
    return table


def _parse_option_line(option_line: Any, path: str) -> Iterator[tuple[str, str]]:
    plain = " ".join(text(option_line, path).split())  # text pasted from a web page may have unusual whitespace
    try:
        arguments = shlex.split(plain.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        raise setting_error(option_line, path, "has a quote that is not closed") from None
    while arguments:
        word = arguments.pop(0)
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-"):
            name, value = _LONG_NAMES.get(word[1:2], word), word[2:]
        else:
            raise setting_error(option_line, path, f"has {word!r}, which is not an option", "write --NAME=VALUE")
        value_follows = not value and arguments and not arguments[0].startswith("-")
        yield name, arguments.pop(0) if value_follows else value


def _validate_options(table: Any, path: str) -> SbatchOptions:
    """Validate a mapping of sbatch options. `true` sets a switch, and `false` drops the option."""
    options = {}
    for name, value in table.items():
        key_path = f"{path}.{name}"
        if not re.fullmatch(r"[a-z][a-z-]+", name):
            hint = "write its whole name, as in constraint"
            raise setting_error(name, key_path, "is not a long option of sbatch", hint)
        for pattern, instead in _PROTECTED_OPTIONS.items():
            if re.fullmatch(pattern, name) and (name, path) not in _ALLOWED_ANYWAY:
                raise setting_error(name, key_path, "is set by htsweep", f"use {instead}" if instead else "remove it")
        option = single_line("" if value is None else value, key_path)
        if name == "time":
            option = str(math.ceil(_time_limit(value, key_path) / 60))
        if option.lower() != "false":
            options[str(name)] = "" if option.lower() == "true" else option
    return options


@dataclass(frozen=True)
class SlurmOptions:
    cluster: str = key(_cluster_name, "")
    """The cluster of all jobs, where a site requires `--clusters`; by default `$SBATCH_CLUSTERS`, `$SLURM_CLUSTERS`, or
    the login node's own."""
    partition: str = key(_slurm_name, "")
    """The partition of all jobs; by default Slurm's default, or `$SBATCH_PARTITION`."""
    account: str = key(_slurm_name, "")
    """The account of all jobs; by default Slurm's default, or `$SBATCH_ACCOUNT`."""
    qos: str = key(_slurm_name, "")
    """The QoS of all jobs; by default Slurm's default, or `$SBATCH_QOS`."""
    time: float = key(_time_limit, 0)
    """A job's [time limit](slurm.md#time-limits): `30m`, `12h`, `12:00:00` or `2-00:00:00`. `60` and `12:00` are
    refused as ambiguous."""
    options: SbatchOptions = key(_validate_options, {})
    """Further options of `sbatch` for runs: a line, a list of lines, or `{constraint: avx2, exclusive: true}`."""
    gpu_partition: str = key(_slurm_name, "")
    """The partition of runs that ask for GPUs."""
    gpu_type: str = key(_slurm_name, "")
    """The type of GPU. Runs with GPUs get `--gres=gpu:TYPE:N`."""
    gpu_options: SbatchOptions = key(_validate_options, {})
    """Like `options`, but only for runs with GPUs. A `gres` or `gpus...` here replaces htsweep's GPU request."""
    gpus_as: str = key(choice("gres", "gpus", "none"), "gres")
    """How jobs request GPUs: `gres` uses `--gres`, and `gpus` uses `--gpus-per-node`. With `none`, they make no
    request; use it only where a job gets all the GPUs of its node anyway."""
    controller: Optional[bool] = key(_auto_or_boolean)
    """Whether to use [controller jobs](slurm.md#the-controller-job). By default, or with `auto`, they are used
    unless they would take a whole node, a GPU or more than four CPUs."""
    wake_options: SbatchOptions = key(_validate_options, {})
    """Like `options`, but for controller jobs. It may also set their `time`."""
    scratch: str = key(matching(r"([/$].*)?", "must be an absolute path, or start with a $VARIABLE"), "")
    """The folder where runs work; by default the first of `$SLURM_TMPDIR`, `$TMPDIR` and `/tmp` that is writable and
    not memory, or else a folder in the sweep's records.
    Variables are expanded on the node. The folder is created if needed; failing that counts as a node failure."""
    apptainer: str = key(single_line, "apptainer")
    """The program that runs containers, such as `singularity`."""
    memory_as: str = key(choice("node", "cpu", "none"), "node")
    """For sites that refuse `--mem`: `cpu` asks with `--mem-per-cpu`, and `none` not at all."""
    max_array: int = key(positive, 0)
    """The maximum number of jobs in an array; by default the cluster's limit."""

    @property
    def placement(self) -> SbatchOptions:
        """The partition, account and QoS of runs without GPUs, as sbatch options."""
        options = {name: self.options.get(name, getattr(self, name)) for name in _PLACEMENT_OPTIONS}
        return {name: value for name, value in options.items() if value}

    def for_runs(self, gpus: int) -> SbatchOptions:
        """Return the user's sbatch options for runs with this many GPUs."""
        if not gpus:
            return self.placement | self.options
        partition = {"partition": self.gpu_partition} if self.gpu_partition else {}
        return self.with_gpus(self.placement | self.options | partition | self.gpu_options, gpus)

    def with_gpus(self, options: SbatchOptions, gpus: int) -> SbatchOptions:
        """Return the options with a request for GPUs, unless they have one."""
        amount = ":".join(filter(None, [self.gpu_type, str(gpus)]))
        if asks_for_gpus(options) or self.gpus_as == "none":
            return options
        if self.gpus_as == "gpus":
            return options | {"gpus-per-node": amount}
        return options | {"gres": ",".join(filter(None, [f"gpu:{amount}", options.get("gres")]))}


def asks_for_gpus(options: SbatchOptions) -> bool:
    return "gpu" in options.get("gres", "") or any(name.startswith("gpus") for name in options)


def read_options(batch: Batch) -> SlurmOptions:
    return read_section(batch.project, batch.settings)


def read_section(project: Project, settings: Settings) -> SlurmOptions:
    merged: dict[str, Any] = {}
    for source in (site_profile.load(project, settings).sections, settings.raw):
        section = require_mapping(source.get("slurm") or {}, "slurm")
        tables = {name: _to_mapping(section[name], f"slurm.{name}") for name in _OPTION_SETTINGS if section.get(name)}
        merged = merge(merged, section | tables)
    config = read_dataclass(SlurmOptions, merged, "slurm")
    # Every command needs the cluster, so it is taken out of the options, where a line from a site's guide puts it.
    options = dict(config.options)
    named = [options.pop("clusters", ""), options.pop("cluster", ""), config.cluster]
    named += [os.environ.get(variable, "") for variable in ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")]
    cluster = next(filter(None, named), "")
    if "," in cluster or cluster == "all":
        raise HtsweepError(f"a batch runs on one cluster, and --clusters is {cluster}", "name one in `slurm.cluster`")
    return replace(config, cluster=cluster, options=options)


def to_flags(options: SbatchOptions) -> list[str]:
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]


def size_options(megabytes: int, cpus: int, memory_as: str) -> SbatchOptions:
    """Return the options that request CPUs and memory. Some sites refuse --mem, and some any memory request."""
    memory = {"node": {"mem": f"{megabytes}M"}, "cpu": {"mem-per-cpu": f"{math.ceil(megabytes / cpus)}M"}, "none": {}}
    return {"cpus-per-task": str(cpus), **memory[memory_as]}
