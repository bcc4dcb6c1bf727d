"""The limits that a cluster sets: in slurm.conf, on its partitions, and on the user's accounts and QoS.

They must be read, because `sbatch --test-only` accepts many a job that would then wait for ever.
"""

from __future__ import annotations

import getpass
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from htsweep.backends.slurm.commands import RequestRefused, Slurm
from htsweep.backends.slurm.options import SbatchOptions, to_flags
from htsweep.model.errors import SchedulerError

_Record = dict[str, str]  # one line of `scontrol --oneliner show`


class JobLimits(NamedTuple):
    """The limits on the user's jobs with one partition, account and QoS."""

    seconds: float = math.inf
    min_cpus: int = 1
    min_gpus: int = 0
    running_jobs: float = math.inf
    queued_jobs: float = math.inf
    spent: str = ""  # the account or QoS that has used up its allocation


class Site:
    """One cluster. Each query is made at most once, and only when its answer is needed."""

    def __init__(self, slurm: Slurm) -> None:
        self.slurm = slurm

    @cached_property
    def _config(self) -> dict[str, str]:
        return dict(re.findall(r"^(\w+) *= (\S+)", self.slurm.call("scontrol", "show", "config"), re.M))

    @property
    def name(self) -> str:
        return self._config.get("ClusterName", "")

    @property
    def kill_wait(self) -> int:
        return int(self._config.get("KillWait", 30))

    @property
    def max_array(self) -> int:
        """The most tasks in an array. MaxArraySize limits their index, and max_array_tasks their number."""
        counts = re.findall(r"max_array_tasks=(\d+)", self._config.get("SchedulerParameters", ""), re.I)
        return min(map(int, [self._config.get("MaxArraySize", "1001"), *counts]))

    def limits(self, options: SbatchOptions) -> JobLimits:
        """Return the limits for jobs with these options. Of several partitions, the one with the most time counts."""
        return max((self._limits_in(partition, options) for partition in self._select(options)), default=JobLimits())

    def node_sizes(self, options: SbatchOptions) -> set[int]:
        """Return the CPUs of each kind of node that jobs with these options can get."""
        names = {partition["PartitionName"] for partition in self._select(options)}
        return {int(cpus) for name, cpus in self._node_sizes if name in names}

    def allocated_cpus(self, options: SbatchOptions) -> int:
        """Return the CPUs that Slurm would give a job, or 0 if that is not known. A refusal is raised."""
        try:
            if cpus := self.slurm.test(to_flags(options)):
                return cpus
        except RequestRefused:
            raise
        except SchedulerError:  # as at the limit on queued jobs
            pass
        settings = [self._config.get("SelectType", "")]
        settings += [row.get(key, "") for row in self._select(options) for key in ("OverSubscribe", "Exclusive")]
        is_exclusive = "exclusive" in options or not {"select/linear", "EXCLUSIVE", "NODE", "TOPO"}.isdisjoint(settings)
        return max(self.node_sizes(options), default=0) if is_exclusive else 0

    def _select(self, options: SbatchOptions) -> list[_Record]:
        if names := _option(options, "partition"):
            return [row for row in self._partitions if row["PartitionName"] in names.split(",")]
        return [row for row in self._partitions if row.get("Default") == "YES"]

    def is_whole_node(self, options: SbatchOptions, cpus: int) -> bool:
        """Return whether a job that is allocated this many CPUs would have a node of its partition to itself."""
        return cpus > 1 and cpus in self.node_sizes(options)

    def _limits_in(self, partition: _Record, options: SbatchOptions) -> JobLimits:
        rules = list(self._rules(partition, options))

        def first(*keys: str) -> float:
            values = (re.match(r"\d+", rule.get(key, "")) for rule in rules for key in keys)
            return next((int(value[0]) for value in values if value), math.inf)

        minimum = ",".join(rule.get("MinTRESPJ", "") for rule in rules)
        min_cpus, min_gpus = (re.search(rf"\b{resource}=(\d+)", minimum) for resource in ("cpu", "gres/gpu[^=,]*"))
        return JobLimits(
            seconds=min(_parse_seconds(partition.get("MaxTime", "")), 60 * first("MaxWallPJ")),
            min_cpus=int(min_cpus[1]) if min_cpus else 1,
            min_gpus=int(min_gpus[1]) if min_gpus else 0,
            running_jobs=first("MaxJobsPU", "MaxJobs"),
            queued_jobs=first("MaxSubmitJobsPU", "MaxSubmitJobs"),
            spent=next(filter(None, map(_name_if_spent, rules)), ""),
        )

    def _rules(self, partition: _Record, options: SbatchOptions) -> Iterator[_Record]:
        """Yield the records that limit a job, in Slurm's order: the first that sets a limit decides it."""
        records, name = self._accounting_records, partition["PartitionName"]
        default = next((record["DefAccount"] for record in records if "DefAccount" in record), "")
        account = _option(options, "account").lower() or default
        associations = [record for record in records if record.get("Account") == account]
        associations = [record for record in associations if record.get("Partition") in (name, "")]
        if not associations:
            return
        for qos in (partition.get("QoS", ""), _option(options, "qos") or self._default_qos(account, name)):
            yield from (record for record in records if record.get("QOS", "").startswith(f"{qos.lower()}("))
        yield from sorted(associations, key=lambda record: (not record["Partition"], not record.get("UserName")))

    def _default_qos(self, account: str, partition: str) -> str:
        """Return the QoS of a job that names none: the association's default, else its only one, else `normal`."""
        for wanted in (partition, ""):
            for _, _, allowed, default in (row for row in self._associations if row[:2] == [account, wanted]):
                return default or (allowed if allowed and "," not in allowed else "normal")
        return "normal"

    @cached_property
    def _partitions(self) -> list[_Record]:
        rows = _parse_records(self.slurm.call("scontrol", "--all", "--oneliner", "show", "partition"))
        return [row for row in rows if "PartitionName" in row]

    @cached_property
    def _node_sizes(self) -> list[tuple[str, str]]:
        output = self.slurm.call("sinfo", "--all", "--exact", "--noheader", "--format=%R|%c")
        return re.findall(r"^([^|\n]+)\|(\d+)", output, re.M)

    @cached_property
    def _accounting_records(self) -> list[_Record]:
        """The user, the user's associations with their parents, and every QoS. A site may keep them private."""
        if "limits" in self._config.get("AccountingStorageEnforce", ""):
            with suppress(SchedulerError):
                filters = [f"users={getpass.getuser()}", "flags=users,assoc,qos"]
                return _parse_records(self.slurm.call("scontrol", "--oneliner", "show", "assoc_mgr", *filters))
        return []

    @cached_property
    def _associations(self) -> list[list[str]]:
        with suppress(SchedulerError):
            filters = [f"user={getpass.getuser()}", f"cluster={self.name}", "format=account,partition,qos,defaultqos"]
            output = self.slurm.call("sacctmgr", "--noheader", "--parsable2", "show", "associations", *filters)
            return [line.split("|") for line in output.splitlines() if line.count("|") == 3]
        return []


def _option(options: SbatchOptions, name: str) -> str:
    return options.get(name) or os.environ.get(f"SBATCH_{name.upper()}", "")


def _parse_records(output: str) -> list[_Record]:
    """Parse lines of KEY=VALUE words. A QoS lists each user's limits inside braces, which are read as words too."""
    return [dict(re.findall(r"(\w+)=([^\s{}]*)", line)) for line in output.splitlines()]


def _name_if_spent(record: _Record) -> str:
    """Name an account or QoS if it has used all its minutes of CPU or of billing. Slurm prints LIMIT(USED)."""
    budgets = re.findall(r"\b(?:cpu|billing)=(\d+)\((\d+)\)", record.get("GrpTRESMins", ""))
    if not any(int(used) >= int(limit) for limit, used in budgets):
        return ""
    return f"the QoS {record['QOS'].partition('(')[0]}" if "QOS" in record else f"the account {record['Account']}"


def _parse_seconds(limit: str) -> float:
    """Parse a partition's time limit: [DAYS-]HOURS:MINUTES:SECONDS, or a word for no limit."""
    parts = reversed(re.findall(r"\d+", limit))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or math.inf
