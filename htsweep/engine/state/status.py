"""The status of a sweep: its runs with their states and parameters, as commands and the Python API return it."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from htsweep.analysis.ranking import COUNTED_FAILURES
from htsweep.config.settings import Settings
from htsweep.engine.state import run_filter, unsaved_outputs
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.versions import external_packages
from htsweep.engine.versions.stale_runs import RunDependencies, SweepVersions, label_versions
from htsweep.model import parameters
from htsweep.model.constants import SEED_ROLE, VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.filters import Filter, parse_filters
from htsweep.model.units import plural
from htsweep.model.values import (
    ACTIVE_STATES,
    NO_SEED,
    Command,
    Input,
    Run,
    TuningInfo,
    as_string_list,
    unique_commands,
)
from htsweep.run_status import RunStatus
from htsweep.store.batch import SubmitRequest, last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import seed_arguments
from htsweep.util.console import log

if TYPE_CHECKING:
    from htsweep.engine.state.eta import RunProgress
    from htsweep.engine.state.search_state import SearchStatus


class Lineage(NamedTuple):
    """What analysis must know about a sweep's tuning and input sweeps. It cannot be derived from a part of the runs."""

    tuning: TuningInfo
    failed_sources: list[Input]
    source_versions: dict[str, str]


class StageSummary(NamedTuple):
    """One stage of a pipeline. Field names are JSON keys."""

    sweep: str
    counts: dict[str, int]
    sources: list[str]


@dataclass
class Status:
    """The state of every run of a sweep.

    Attributes:
        runs: A `RunStatus` for each run.
        counts: The number of runs in each state, as in `counts["failed"]`.
        notes: Remarks on the sweep as a whole.
    """

    store: Store
    runs: list[RunStatus]
    notes: list[str]
    settings: Settings = field(default_factory=Settings)  # for runs that are not submitted yet
    load_error: str = ""  # the error in the sweep file, if its settings could not be used
    unplanned: frozenset[int] = frozenset()  # submitted runs that are no longer part of the sweep
    searching: bool = False  # whether a search is active, so that more runs may come
    search: SearchStatus | None = None
    may_write: bool = True  # whether caches may be written
    lineage: Lineage | None = None  # given where it cannot be derived, as in a bundle
    stages: Sequence[StageSummary] = ()  # the pipeline that ends in this sweep, if it has sources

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
        """Whether any run is still active, or a search may submit more runs."""
        return self.searching or not ACTIVE_STATES.isdisjoint(self.counts)

    @property
    def unsubmitted(self) -> list[RunStatus]:
        """The new and cancelled runs that another `submit` would submit."""
        idle = (item for item in self.runs if item.state in ("new", "cancelled"))
        return [item for item in idle if item.run.number not in self.unplanned]

    @cached_property
    def params(self) -> dict[Command, parameters.Params]:
        commands = unique_commands(item.run.command for item in self.runs)
        return parameters.parse_configurations(commands, self.versions.defaults)

    @cached_property
    def versions(self) -> SweepVersions:
        return SweepVersions(self.store, self.may_write)

    @cached_property
    def dependencies(self) -> dict[int, RunDependencies]:
        """What each submitted run depended on, by run number."""
        return self.versions.dependencies_by_run([item for item in self.runs if item.batch])

    @cached_property
    def version_keys(self) -> set[tuple[str, str]]:
        """The distinct version keys of the submitted runs. Runs with the same key have the same version."""
        return {(item.batch.version_hash, external_packages.external_key(item)) for item in self.runs if item.batch}

    @cached_property
    def version_ids(self) -> dict[int, str]:
        """The version ID under which each done run is shown. It is empty if they all share one version."""
        if len(self.version_keys) < 2:
            return {}
        numbers = [item.run.number for item in self.runs if item.state == "done"]
        done = {number: self.dependencies[number] for number in numbers}
        ids = label_versions(done.values()).ids
        return {number: ids[dependencies] for number, dependencies in done.items()} if ids else {}

    @cached_property
    def varying(self) -> list[str]:
        """The names of the parameters that differ between configurations."""
        return parameters.find_varying(self.params.values())

    @cached_property
    def progress(self) -> dict[int, RunProgress]:
        """The progress of each running run that has reported, by run number."""
        if "running" not in self.counts:
            return {}
        from htsweep.engine.state import eta

        return eta.read_progress(self.runs, self.params)

    @cached_property
    def tuning(self) -> TuningInfo:
        from htsweep.engine.state import search_state

        return self.lineage.tuning if self.lineage else search_state.tuning_info(self.store, self.runs)

    @cached_property
    def _input_sweeps(self) -> list[Status]:
        names = {command.source.sweep for command in self.params if command.source}
        stores = [Store.for_sweep(self.store.project, name) for name in sorted(names)]
        return list(map(submitted_status, Tracker(stores, may_write=False).poll(query_queue=False)))

    @cached_property
    def failed_sources(self) -> list[Input]:
        """The runs of the input sweeps that failed through their own fault, with their identifying labels."""
        if self.lineage:
            return self.lineage.failed_sources
        failed = []
        for source in self._input_sweeps:
            for number, command, seed in (item.run for item in source.runs if item.failure in COUNTED_FAILURES):
                labels = tuple(label for label in command.labels if label.identifies)
                params = tuple(parameters.parse_command(command).items())
                failed.append(Input(source.sweep, number, seed, command.argv, shadowed=labels, params=params))
        return failed

    @cached_property
    def source_versions(self) -> dict[str, str]:
        """The `version_ids` of the input sweeps, by `Input.name`."""
        if self.lineage:
            return self.lineage.source_versions
        return {
            f"{source.sweep}/{number}": version
            for source in self._input_sweeps
            for number, version in source.version_ids.items()
        }

    def label(self, run_status: RunStatus) -> str:
        """Return a run's varying parameters and its seed, as text."""
        configuration = parameters.format_label(self.params[run_status.run.command], self.varying)
        if run_status.run.seed == NO_SEED:
            return configuration or "no seed"
        return f"{configuration} seed={run_status.run.seed}".strip()

    def argv(self, run_status: RunStatus) -> list[str]:
        """Return a run's full command line, with the seed arguments."""
        settings = run_status.batch.settings if run_status.batch else self.settings
        if run_status.run.command.is_placeholder:  # its sources' parameters are not known yet
            return list(run_status.run.command.argv)
        return seed_arguments.run_arguments(run_status.run, settings.seed_args)

    def select(self, numbers: Iterable[int] | None = None, where: Iterable[str] = ()) -> list[RunStatus]:
        """Return the runs that have one of the numbers and pass every filter on parameters. None means any number."""
        conditions = parse_filters(as_string_list(where))
        names = self.filter_names(conditions)
        chosen = self.filter_runs(
            [item._replace(name=parameters.resolve_name(item.name, names)) for item in conditions]
        )
        if numbers is None:
            return chosen
        numbers = set(numbers)
        if missing := numbers - {item.run.number for item in self.runs}:
            raise HtsweepError(f"{self.sweep} has no run {min(missing)}", f"`htsweep show {self.sweep}` lists them")
        return [item for item in chosen if item.run.number in numbers]

    def filter_names(self, conditions: Sequence[Filter]) -> list[str]:
        """Return the names that are parameters in these filters."""
        if not conditions:
            return []
        has_roles = any(parameters.is_same_name(item.name, SEED_ROLE) for item in conditions) and self.tuning.roles
        return [*run_filter.filter_names(self.params.values()), *([SEED_ROLE] if has_roles else [])]

    def filter_runs(self, conditions: Sequence[Filter]) -> list[RunStatus]:
        """Return the runs that surely pass all the filters, whose names are from `filter_names`."""
        if not conditions:
            return list(self.runs)
        names = {condition.name for condition in conditions}
        rows = [self.params[item.run.command] for item in self.runs]
        if SEED_ROLE in names and self.tuning.roles:
            rows = [row | {SEED_ROLE: self.tuning.roles.get(item.run.number)} for item, row in zip(self.runs, rows)]
        if VERSION_PARAMETER in names and self.version_ids:
            ids = self.version_ids
            rows = [{VERSION_PARAMETER: ids.get(item.run.number, "")} | row for item, row in zip(self.runs, rows)]
        facts = [run_filter.RunFacts(row, item.run.given_seed, item.batch) for item, row in zip(self.runs, rows)]
        answers = list(zip(*(run_filter.match_runs(condition, facts) for condition in conditions)))
        if unsure := [own for own in answers if None in own and False not in own]:
            name = conditions[unsure[0].index(None)].name
            log.warning(f"left out: {plural(len(unsure), 'run')} without {name}; -w {name}=- selects those")
        chosen = [item for item, own in zip(self.runs, answers) if all(own)]
        if not chosen:
            raise run_filter.no_match_error(f" of {self.sweep}", conditions, rows)
        return chosen

    @property
    def request(self) -> SubmitRequest:
        """The arguments of the last `submit` of these runs."""
        batches = sorted({item.batch for item in self.runs if item.batch}, key=lambda batch: batch.number)
        return last_request(batches) or SubmitRequest(self.sweep)

    @property
    def resubmit_command(self) -> str:
        """The command that submits this sweep as it was last submitted."""
        argv = ["htsweep", "submit", self.sweep]
        # without a count, the sweep would be tuned
        if self.settings.raw.get("tune") == "off" and not self.request.named:
            argv.append(str(self.request.seeds))
        if "name" not in self.request.overrides:  # such a sweep keeps its options
            for name, value in self.request.overrides.items():
                argv += ["-s", f"{name}={value}"]
        return shlex.join(argv)

    def without(self, runs: Iterable[RunStatus]) -> Status:
        """Return the status without some runs, but with the lineage of the whole sweep."""
        numbers = {item.run.number for item in runs}
        rest = [item for item in self.runs if item.run.number not in numbers]
        return replace(self, runs=rest, lineage=Lineage(self.tuning, self.failed_sources, self.source_versions))

    def only(self, runs: Iterable[Run] | None) -> Status:
        """Return the status of the given runs alone, or of all runs if `runs` is None."""
        if runs is None:
            return self
        numbers = {run.number for run in runs}
        return replace(self, runs=[item for item in self.runs if item.run.number in numbers])

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield each run as a dictionary.

        Returns:
            An iterator over the entries of `runs` in the output of `htsweep status --json`.
        """
        for run_status in self.runs:
            number, command, _ = run_status.run
            yield {
                "run": number,
                "seed": run_status.run.given_seed,
                "argv": self.argv(run_status),
                **vars(command.resources),
                "params": self.params[command],
                "state": run_status.state,
                "failure": run_status.failure,
                "exit_code": run_status.exit_code,
                "attempts": run_status.attempts,
                "detail": run_status.detail,
                "progress": self.progress[number].as_json() if number in self.progress else None,
                "machine": run_status.machine or None,
                "batch": run_status.batch and run_status.batch.number,
                "code": run_status.batch and run_status.batch.version_id,
                "stale": list(run_status.stale),
                "training_run": command.annotations.get("training_run"),  # kept from format 1, which had no `labels`
                "labels": {label.name: label.value for label in command.labels},
                "steps": run_status.outcome.get("steps", []) if run_status.outcome else [],
                "left_behind": [
                    {"name": output.name, "bytes": output.size, "files": output.files, "why": output.why}
                    for output in unsaved_outputs.skipped_outputs(run_status)
                ],
            }


class SweepSummary(NamedTuple):
    """One line of the overview of all sweeps."""

    sweep: str
    counts: dict[str, int]
    notes: list[str]


def summarize(status: Status) -> SweepSummary:
    searches = [f"its search is {status.search.state}"] if status.search else []
    return SweepSummary(status.sweep, status.counts, [*status.notes, *searches])


def submitted_status(state: SweepState) -> Status:
    """Return the status of the runs that were ever submitted, without reading the user's files."""
    runs = sorted(state.runs.values(), key=lambda item: item.run.number)
    notes = list(state.notes)
    return Status(state.store, runs, notes, searching=state.searching, may_write=state.may_write)
