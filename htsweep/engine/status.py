"""A sweep's runs with their states and parameters, as commands and the Python API give them."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from htsweep import params
from htsweep.config.settings import Settings
from htsweep.engine import leftovers
from htsweep.engine.tracker import Survey, Tracker
from htsweep.engine.versions import external
from htsweep.engine.versions.runs import Dependencies, Versions, label
from htsweep.errors import HtsweepError
from htsweep.names import CODE, ROLE
from htsweep.results.ranking import OWN_FAULTS
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, Request, last_request
from htsweep.store.folder import Store
from htsweep.sweeps import seeds
from htsweep.values import LIVE, Command, Input, Raced, Run, distinct, texts

if TYPE_CHECKING:
    from htsweep.engine.pace import Progress
    from htsweep.engine.searches.standing import Standing


def run_filter(where: list[str], rows: Iterable[params.Params]) -> Callable[[params.Params, int, Batch | None], bool]:
    """A test of a run's parameters, seed and version. `rows` are all the parameters that there are.

    `code` matches the start of the run's own ID or commit, and of the ID under which a table shows it.
    """
    wanted = params.conditions(where, {"seed", CODE, *(name for row in rows for name in row)})
    words = [word for word in wanted.get(CODE, ()) if isinstance(word, str)]

    def passes(row: params.Params, seed: int, batch: Batch | None) -> bool:
        shown = str(row.get(CODE, ""))
        named = [word for word in words if batch and (batch.is_named_by(word) or (word[3:] and shown.startswith(word)))]
        return params.matches({**row, "seed": seed, **({CODE: named[0]} if named else {})}, wanted)

    return passes


@dataclass
class Status:
    store: Store
    runs: list[RunStatus]
    notes: list[str]
    settings: Settings = field(default_factory=Settings)  # those of runs that are in no batch yet
    unread: str = ""  # what is wrong with the sweep's file, if its settings could not be used
    unplanned: frozenset[int] = frozenset()  # runs that were sent, and that the sweep no longer stands for
    searching: bool = False  # whether a search is going on, and so more runs may come
    search: Standing | None = None
    may_write: bool = True  # caches
    consulted: Collection[str] = ()  # the project's files that show whether its runs are stale

    @property
    def sweep(self) -> str:
        return self.store.name

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(item.state for item in self.runs)

    def __repr__(self) -> str:
        return f"<Status of {self.sweep}: {dict(self.counts)}>"

    @property
    def live(self) -> bool:
        return self.searching or not LIVE.isdisjoint(self.counts)

    @property
    def unsent(self) -> list[RunStatus]:
        """The new and cancelled runs that submitting again would send."""
        idle = (item for item in self.runs if item.state in ("new", "cancelled"))
        return [item for item in idle if item.run.number not in self.unplanned]

    @cached_property
    def params(self) -> dict[Command, params.Params]:
        return params.configurations(distinct(item.run.command for item in self.runs), self.versions.defaults)

    @cached_property
    def versions(self) -> Versions:
        return Versions(self.store, self.may_write)

    @cached_property
    def dependencies(self) -> dict[int, Dependencies]:
        """Return what each submitted run depended on, by run number."""
        return self.versions.together([item for item in self.runs if item.batch])

    @cached_property
    def version_keys(self) -> set[tuple[str, str]]:
        """Runs that share one of these keys have the same version."""
        return {(item.batch.version, external.key(item)) for item in self.runs if item.batch}

    @cached_property
    def version_ids(self) -> dict[int, str]:
        """The ID under which each done run is shown, by number. It is empty if one version stands for them all."""
        if len(self.version_keys) < 2:
            return {}
        done = {item.run.number: self.dependencies[item.run.number] for item in self.runs if item.state == "done"}
        ids = label(done.values()).ids
        return {number: ids[one] for number, one in done.items()} if ids else {}

    @cached_property
    def varying(self) -> list[str]:
        return params.varying(self.params.values())

    @cached_property
    def progress(self) -> dict[int, Progress]:
        """Of the running runs that have reported, by number."""
        if "running" not in self.counts:
            return {}
        from htsweep.engine import pace

        return pace.of(self.runs, self.params)

    @cached_property
    def raced(self) -> Raced:
        from htsweep.engine.searches import roles

        return roles.of(self.store, self.runs)

    @cached_property
    def _sources(self) -> list[Status]:
        """The sweeps whose files this one takes."""
        names = {given.sweep for command in self.params for given in command.inputs}
        stores = [Store.of(self.store.project, name) for name in sorted(names)]
        return list(map(submitted, Tracker(stores, write=False).look(ask=False)))

    @cached_property
    def failed_sources(self) -> list[Input]:
        """The runs that crashed in those sweeps, each with its identifying labels."""
        found = []
        for source in self._sources:
            for number, command, seed in (item.run for item in source.runs if item.failure in OWN_FAULTS):
                labels = tuple(label for label in command.labels if label.identifies)
                found.append(Input(source.sweep, number, seed, command.argv, shadowed=labels))
        return found

    @cached_property
    def source_versions(self) -> dict[str, str]:
        """The `version_ids` of those sweeps, by `Input.name`."""
        return {f"{one.sweep}/{number}": id for one in self._sources for number, id in one.version_ids.items()}

    def label(self, item: RunStatus) -> str:
        return f"{params.label(self.params[item.run.command], self.varying)} seed={item.run.seed}".strip()

    def argv(self, item: RunStatus) -> list[str]:
        return seeds.arguments(item.run, (item.batch.settings if item.batch else self.settings).seed_args)

    def select(self, numbers: Iterable[int] | None = None, where: Iterable[str] = ()) -> list[RunStatus]:
        """The runs that have one of these numbers, and pass every KEY=VALUE filter. None stands for any number."""
        chosen = self._matching(texts(where))
        if numbers is None:
            return chosen
        numbers = set(numbers)
        if missing := numbers - {item.run.number for item in self.runs}:
            raise HtsweepError(f"{self.sweep} has no run {min(missing)}", f"`htsweep show {self.sweep}` lists them")
        return [item for item in chosen if item.run.number in numbers]

    def _matching(self, where: list[str]) -> list[RunStatus]:
        if not where:
            return list(self.runs)
        rows = [self.params[item.run.command] for item in self.runs]
        if any(params.is_same_name(item.partition("=")[0], ROLE) for item in where) and self.raced.roles:
            rows = [row | {ROLE: self.raced.roles.get(item.run.number)} for item, row in zip(self.runs, rows)]
        if any(params.is_same_name(item.partition("=")[0], CODE) for item in where) and self.version_ids:
            rows = [{CODE: self.version_ids.get(item.run.number, "")} | row for item, row in zip(self.runs, rows)]
        passes = run_filter(where, rows)
        chosen = [item for item, row in zip(self.runs, rows) if passes(row, item.run.seed, item.batch)]
        if not chosen:
            raise HtsweepError(f"no run of {self.sweep} has {' and '.join(where)}", "`htsweep status` shows the values")
        return chosen

    @property
    def request(self) -> Request:
        batches = sorted({item.batch for item in self.runs if item.batch}, key=lambda batch: batch.number)
        return last_request(batches) or Request(self.sweep)

    @property
    def resubmission(self) -> str:
        """The command that submits this sweep as it was last submitted."""
        words = ["htsweep", "submit", self.sweep]
        if self.settings.typed.get("tune") == "off" and not self.request.named:  # with no count, it would be raced
            words.append(str(self.request.seeds))
        if "name" not in self.request.overrides:  # such a sweep keeps its options
            for name, value in self.request.overrides.items():
                words += ["-s", f"{name}={value}"]
        return shlex.join(words)

    def without(self, runs: Iterable[RunStatus]) -> Status:
        """What is known of the sweep as a whole stays, since a bundle cannot work it out again."""
        numbers = {item.run.number for item in runs}
        rest = replace(self, runs=[item for item in self.runs if item.run.number not in numbers])
        rest.raced, rest.failed_sources, rest.source_versions = self.raced, self.failed_sources, self.source_versions
        return rest

    def only(self, runs: Iterable[Run] | None) -> Status:
        if runs is None:
            return self
        numbers = {run.number for run in runs}
        return replace(self, runs=[item for item in self.runs if item.run.number in numbers])

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each run, as `--json` prints it."""
        for item in self.runs:
            number, command, seed = item.run
            yield {
                "run": number,
                "seed": seed,
                "argv": self.argv(item),
                **vars(command.resources),
                "params": self.params[command],
                "state": item.state,
                "failure": item.failure,
                "exit_code": item.exit_code,
                "attempts": item.attempts,
                "detail": item.detail,
                "progress": self.progress[number].as_json() if number in self.progress else None,
                "machine": item.machine or None,
                "batch": item.batch and item.batch.number,
                "code": item.batch and item.batch.code,
                "stale": list(item.stale),
                "training_run": command.remarks.get("training_run"),  # a key of format 1's, from before `labels`
                "labels": {label.name: label.value for label in command.labels},
                "steps": item.outcome.get("steps", []) if item.outcome else [],
                "left_behind": [
                    {"name": one.name, "bytes": one.size, "files": one.files, "why": one.why}
                    for one in leftovers.left(item)
                ],
            }


class Summary(NamedTuple):
    sweep: str
    counts: dict[str, int]
    notes: list[str]


def summary(status: Status) -> Summary:
    searches = [f"its search is {status.search.state}"] if status.search else []
    return Summary(status.sweep, status.counts, [*status.notes, *searches])


def submitted(survey: Survey) -> Status:
    """The runs that were ever sent. No file of the user's is read for this."""
    runs = sorted(survey.runs.values(), key=lambda item: item.run.number)
    return Status(survey.store, runs, list(survey.notes), searching=survey.searching, may_write=survey.may_write)
