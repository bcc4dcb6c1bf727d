"""Planning a sweep together with the earlier stages that its `sources` name, directly or indirectly."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from htsweep.config.project import Project
from htsweep.engine import resolve_sweep
from htsweep.engine.state import run_filter
from htsweep.engine.state.status import StageSummary, Status, submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import load_sweep, select_runs
from htsweep.engine.versions.changes import AcceptedChanges
from htsweep.engine.versions.stale_runs import SweepVersions
from htsweep.model.errors import HtsweepError, closest_match, suggest
from htsweep.model.filters import parse_filters
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Key, RunRequest, unique_commands
from htsweep.planners.base import Plan, SelectedRuns
from htsweep.run_status import RunStatus, find_unseeded_extras, identify_samples
from htsweep.store.batch import SubmitRequest, last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.seed_arguments import Seeds, first_fresh_seed
from htsweep.sweeps.sweep import SourceRuns, Sweep
from htsweep.util.console import silenced


def _read_state(store: Store) -> SweepState:
    return Tracker([store], may_write=False).poll(query_queue=False)[0]


@dataclass
class Stage:
    """An earlier stage of a pipeline."""

    state: SweepState
    sweep: Sweep | None  # None if its file is gone or has an error; then only its submitted runs count
    sources: list[str] = field(default_factory=list)
    plan: Plan | None = None
    runs: list[RunStatus] = field(default_factory=list)  # those that later stages may use, also unsubmitted ones
    planned: set[Key] = field(default_factory=set)  # the runs that its file describes
    is_open: bool = False  # whether a search, here or in an earlier stage, has yet to decide on some of its runs

    @property
    def name(self) -> str:
        return self.state.store.name


class Pipeline:
    """The earlier stages of one sweep. `stages` has each after its own sources.

    With `submits_stages`, later stages are planned as if the unsubmitted runs of earlier ones had been submitted.
    """

    def __init__(
        self,
        project: Project,
        sweep: Sweep,
        submits_stages: bool = False,
        read_state: Callable[[Store], SweepState] = _read_state,
    ) -> None:
        self.project, self.sweep, self._submits_stages, self._read_state = project, sweep, submits_stages, read_state
        self.stages: dict[str, Stage] = {}
        self.notes: list[str] = []
        self._targets: dict[SourceRuns, resolve_sweep.SweepTarget] = {}
        self._dropped: set[str] = set()  # the runs that later stages do not use, by `Input.name`
        self._sources = self._load_sources(sweep, [sweep.name])
        self._gathered = self._find_gathered()
        for stage in self.stages.values():
            self._plan_stage(stage)

    def plan(self, state: SweepState, seeds: Seeds | None = None, accepted: AcceptedChanges | None = None) -> Plan:
        """Plan the sweep itself, and mark its runs in `state` that are out of date or whose source is left out."""
        plan = load_sweep.make_plan(self.sweep, state, seeds, accepted, list(map(self._select, self.sweep.sources)))
        if self.stages:
            _update_parameters(state, plan)
        for key, item in state.runs.items() if self._dropped else ():
            if item.state == "done" and (source := item.run.command.source) and source.name in self._dropped:
                state.runs[key] = item._replace(superseded=True)
        return plan

    def require_submitted(self, runs: Iterable[RunRequest]) -> None:
        """Raise if these runs need runs of an earlier stage that nobody has submitted."""
        inputs = (item for command in unique_commands(command for command, _ in runs) for item in command.inputs)
        needed = {(item.sweep, item.run) for item in inputs if not item.is_optional}
        for name, stage in self.stages.items():
            if count := sum(not item.batch and (name, item.run.number) in needed for item in stage.runs):
                verb = "was" if count == 1 else "were"
                problem = f"{self.sweep.name} needs {plural(count, 'run')} of {name} that {verb} not submitted"
                raise HtsweepError(problem, "submit without --only, or add `partial: true` to its source")

    def summarize(self, runs: Iterable[RunStatus]) -> list[StageSummary]:
        """Return the counts of every stage, ending with the sweep's own `runs`. A lone sweep has no stages."""
        earlier = [StageSummary(item.name, _count(item.runs), item.sources) for item in self.stages.values()]
        return [*earlier, StageSummary(self.sweep.name, _count(runs), self._sources)] if earlier else []

    def _load_sources(self, sweep: Sweep, chain: list[str]) -> list[str]:
        """Load the stages before a sweep, and return the names of its own sources. `chain` leads to the sweep."""
        for source in sweep.sources:
            try:
                if source.manifest:
                    target = resolve_sweep.resolve_with_runs(self.project, None, source.manifest)
                else:
                    target = resolve_sweep.resolve(self.project, source.sweep)
            except HtsweepError as error:
                raise HtsweepError(f"{source.place}{error}", error.hint) from None
            self._targets[source], name = target, target.store.name
            if name == sweep.name:
                hint = "give the earlier sweep's name there, and not LATEST"
                raise HtsweepError(f"{source.place}{name} is among its own sources", hint)
            if name in chain:
                cycle = " <- ".join([*chain[chain.index(name) :], name])
                raise HtsweepError(f"{source.place}the stages form a cycle: {cycle}", "remove one of these `sources`")
            if name not in self.stages:
                stage = self._load_stage(target)
                stage.sources = self._load_sources(stage.sweep, [*chain, name]) if stage.sweep else []
                self.stages[name] = stage
        return list(dict.fromkeys(self._targets[source].store.name for source in sweep.sources))

    def _load_stage(self, target: resolve_sweep.SweepTarget) -> Stage:
        """Load a stage as it was last submitted. An error in its file is only a note if it has runs already."""
        stage = Stage(self._read_state(target.store), None)
        request = last_request(stage.state.batches) or SubmitRequest(target.file)
        try:
            if loader.find_sweep_file(self.project, request.file):
                with silenced():
                    stage.sweep = load_sweep.load_as_requested(stage.state, request)
        except HtsweepError as error:
            self._tolerate(stage, error)
        return stage

    def _tolerate(self, stage: Stage, error: HtsweepError) -> None:
        if not stage.state.runs:
            raise error
        self.notes.append(f"only the submitted runs of {stage.name} are used: {error}")

    def _find_gathered(self) -> set[str]:
        """Return the stages of which a later fan-in needs every run."""
        gathered: set[str] = set()
        for sweep in [self.sweep, *(stage.sweep for stage in reversed(self.stages.values()) if stage.sweep)]:
            for source in sweep.sources:
                if not source.partial and (source.group_by is not None or sweep.name in gathered):
                    gathered.add(self._targets[source].store.name)
        return gathered

    def _plan_stage(self, stage: Stage) -> None:
        state = stage.state
        if stage.sweep:
            try:
                sources = list(map(self._select, stage.sweep.sources))
                needs_all = stage.name in self._gathered
                stage.plan = load_sweep.make_plan(stage.sweep, state, None, None, sources, needs_all)
                _update_parameters(state, stage.plan)
            except HtsweepError as error:
                self._tolerate(stage, error)
        planned = select_runs.number_runs(stage.plan.runs if stage.plan else (), state)
        loaded = {request.key: stage.sweep} if stage.sweep and (request := last_request(state.batches)) else {}
        submitted = load_sweep.mark_stale(submitted_status(state), loaded).runs if state.runs else []
        runs = [*submitted, *(RunStatus(run) for run in planned if run.key not in state.runs)]
        stage.planned = {run.key for run in planned}
        stage.runs = self._still_wanted(stage, runs)
        dropped = {item.run.number for item in runs} - {item.run.number for item in stage.runs}
        self._dropped.update(f"{stage.name}/{number}" for number in dropped)
        if stale := sum(bool(item.stale) for item in stage.runs):
            command = f"htsweep submit {shlex.quote(stage.name)} --rerun-stale"
            self.notes.append(f"{stage.name} has {plural(stale, 'stale run')}; `{command}` repeats them")
        stage.is_open = self._is_open(stage)

    def _is_open(self, stage: Stage) -> bool:
        placeholders = [item for item in stage.runs if item.run.command.is_placeholder]
        if stage.state.searching or any(self._submits_stages or item.state in ACTIVE_STATES for item in placeholders):
            return True
        if not (self._submits_stages and stage.plan and stage.plan.search):
            return False
        from htsweep.engine.state import search_state

        return not search_state.search_has_finished(stage.state, stage.plan.search)

    def _still_wanted(self, stage: Stage, runs: list[RunStatus]) -> list[RunStatus]:
        """Return the runs without those that have left the stage's file and gave no current result."""
        worked = {item.run.command.key for item in runs if item.state == "done" or item.run.key in stage.planned}
        extras = find_unseeded_extras(runs, ACTIVE_STATES | ({"done", "new"} if self._submits_stages else {"done"}))

        def is_wanted(item: RunStatus) -> bool:
            command = item.run.command
            if (
                item.superseded
                or item.run.number in extras
                or (command.source and command.source.name in self._dropped)
            ):
                return False
            if item.run.key in stage.planned or item.state in ACTIVE_STATES | {"done"}:
                return True
            is_unfinished = item.state == "failed" or item.outdated or item.is_blocked
            return not command.is_placeholder and (not stage.plan or (is_unfinished and command.key in worked))

        return sorted(filter(is_wanted, runs), key=lambda item: item.run.number)

    def _select(self, source: SourceRuns) -> SelectedRuns:
        """Return the runs that one entry of `sources` selects."""
        target = self._targets[source]
        stage = self.stages[target.store.name]
        if source.is_best_of and not (stage.state.search or (stage.sweep and stage.sweep.settings.tune)):
            hint = f"give it `tune`, or write its best configurations to a file with `htsweep best {stage.name} -o`"
            raise HtsweepError(f"{source.place}{stage.name} is not tuned, so it has no winners", hint)
        if stage.is_open and target.selected_runs is None:
            return SelectedRuns(source, stage.name, [], is_open=True)
        takes_unsubmitted = self._submits_stages or (stage.name in self._gathered and stage.state.runs)
        runs = [item for item in stage.runs if item.batch or takes_unsubmitted]
        if not runs:
            raise HtsweepError(f"{source.place}{stage.name} has not been submitted", "submit it first")
        return self._filter(source, stage, runs)

    def _filter(self, source: SourceRuns, stage: Stage, runs: list[RunStatus]) -> SelectedRuns:
        status, target = Status(stage.state.store, runs, [], may_write=False), self._targets[source]
        status.versions = SweepVersions(stage.state.store, False, stage.sweep.settings if stage.sweep else None)
        _refuse_score_filters(source, status)
        runs = status.select(None, source.where)
        if target.selected_runs is not None:
            numbers = {run.number for run in target.selected_runs}
            runs = [item for item in runs if item.run.number in numbers]
        if source.group_by is not None:
            runs = _without_duplicates(runs, stage.planned, status.versions.defaults)
        if source.is_best_of:
            return _select_winners(source, stage, runs)
        return SelectedRuns(source, stage.name, runs, defaults=status.versions.defaults)


def _without_duplicates(runs: list[RunStatus], planned: Container[Key], defaults: Mapping[str, str]) -> list[RunStatus]:
    """Drop the runs that have left their file, if a planned or later one has the same parameters and seed."""
    if all(item.run.key in planned for item in runs):
        return runs
    samples = identify_samples(runs, defaults)
    ranked = sorted(runs, key=lambda item: (item.run.key in planned, item.state == "done"))
    kept = set({samples[item.run.number]: item.run.number for item in ranked}.values())
    return [item for item in runs if item.run.key in planned or item.run.number in kept]


def _update_parameters(state: SweepState, plan: Plan) -> None:
    """Give submitted runs the parameters that they or their sources have gained, such as a newly swept key."""
    planned = {command.key: command for command in unique_commands(command for command, _ in plan.runs)}
    for key, item in state.runs.items():
        old = item.run.command
        if not (new := planned.get(old.key)):
            continue
        if new.from_base and new.params != old.params:
            old = replace(old, params=new.params, from_base=new.from_base)
        if old.source and new.source and old.source.params not in (None, new.source.params):
            old = replace(old, inputs=(replace(old.source, params=new.source.params), *old.inputs[1:]))
        if old is not item.run.command:
            state.runs[key] = item.with_command(old)


def _count(runs: Iterable[RunStatus]) -> dict[str, int]:
    return Counter(item.state for item in runs)


def _refuse_score_filters(source: SourceRuns, status: Status) -> None:
    """Raise if `where` names no parameter. Scores change as seeds finish, and the runs of a sweep must not."""
    conditions = parse_filters(source.where)
    names = status.filter_names(conditions)
    for condition in run_filter.split_by_kind(conditions, names)[1]:
        problem = f"{source.place}{status.sweep} has no parameter {condition.name!r}, and `sources` cannot use a score"
        scores = f"`htsweep table {status.sweep} -w {shlex.quote(condition.text)}` shows which values to list"
        raise HtsweepError(problem, suggest(condition.name, names) if closest_match(condition.name, names) else scores)


def _select_winners(source: SourceRuns, stage: Stage, runs: Sequence[RunStatus]) -> SelectedRuns:
    """Return the runs of a finished tuning's winners, and a first seed above those that chose them."""
    from htsweep.engine.state import search_state

    tuning = search_state.last_search_status(stage.state.store, list(stage.state.runs.values()), False)
    if not (tuning and tuning.search.tune and all(group.is_finished and group.winner for group in tuning.groups)):
        hint = f"`htsweep status {shlex.quote(stage.name)}` says why"
        raise HtsweepError(f"{source.place}the tuning of {stage.name} has not finished", hint)
    key = tuning.search.configuration_key
    winners = {key(group.winner) for group in tuning.groups if group.winner}
    if not (runs := [item for item in runs if key(item.run.command) in winners]):
        raise HtsweepError(f"{source.place}no winner of {stage.name} passes `where`")
    return SelectedRuns(source, stage.name, runs, first_seed=first_fresh_seed(max(tuning.search.seeds)))
