"""Finding the best configuration of each group."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.analysis import best_configuration, notes, seed_roles
from htsweep.analysis.best_configuration import Winner
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.stats import samples
from htsweep.analysis.tables import comparison
from htsweep.config.project import Project
from htsweep.config.search_settings import SearchSettings
from htsweep.datasets import build
from htsweep.datasets.query import Goal, Name, Names, Query
from htsweep.datasets.shown_metrics import choose_one_metric
from htsweep.datasets.sources import RunSource, open_sources
from htsweep.engine.files import export_commands
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.engine.state import search_state
from htsweep.engine.state.search_state import SearchStatus
from htsweep.engine.state.status import Status
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING, SEED_ROLE
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import as_string_list
from htsweep.planners.search_records import grouping_parameters
from htsweep.sweeps.seed_arguments import first_fresh_seed
from htsweep.util.console import log


@dataclass
class BestConfigurations:
    """The best configurations, with the caption and notes that `best` prints."""

    caption: str
    winners: list[Winner]
    notes: list[str]
    metric_note: str  # how the metric was read
    unit: str  # what a run counts as: "seed", or "run" if there are other repeats too


def best(
    sweep: Name,
    *,
    for_each: Names | None = None,
    where: Names = (),
    metric: Names | None = None,
    score: str | None = None,
    goal: Goal | None = None,
    select_by: str | None = None,
    all: bool = False,
    output: Name | None = None,
    project: ProjectLike = None,
) -> list[dict[str, Any]]:
    """Return the best configuration of each group. Notes are logged as warnings.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        for_each: The parameters that define the groups. By default those that tuning used, or else the task.
        where: Filters, as for `table`.
        metric, score, goal, select_by, all: As for `table`.
        output: A command file to write the winners to.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        One dictionary for each group: the list that `htsweep best --json` prints under "best".

    Raises:
        HtsweepError: The sweep or an option is not valid, or no run has a score.
    """
    query = Query(where, metric, score, goal, project=project, select_by=select_by, all=all)
    result = find_best(sweep, for_each, query, output)
    warnings = dict.fromkeys(warning for winner in result.winners for warning in winner.warnings)
    for note in [*result.notes, *warnings]:
        log.warning(note)
    return [winner.as_json() for winner in result.winners]


def find_best(sweep: Name, for_each: Names | None, query: Query, output: Name | None) -> BestConfigurations:
    """Find the best configuration of each group, and write the commands to `output` if given.

    For a tuned sweep these are the search's own winners, unless the query asks for another measure.
    """
    (source,), project = open_sources(as_string_list(sweep), query), Project.find(query.project)
    status = source.status
    if output is not None and not status:
        raise HtsweepError(f"htsweep did not launch {source.name}, so its commands are not known", "leave out -o")
    tuning = search_state.last_search_status(status.store, status.runs, status.searching) if status else None
    if tuning and not tuning.search.tune:
        tuning = None
    data = _load_scored_runs(source, query)
    group_params = _group_parameters(data, project, tuning, as_string_list(for_each or ()))
    winners = best_configuration.find_winners(data, group_params)
    if not winners:
        raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "`htsweep table --runs` shows why")
    if output is not None and status:
        _write_winners(Path(output), winners, data, status, project, tuning)
    caption = f"{data.title}: the best configuration by {comparison.describe_score(data.selection_dataset)}"
    if group_params:
        caption += f" for each {', '.join(group_params)}"
    if data.selection_dataset is not data:
        caption += f", with its {data.score_label}"
    if any(winner.confirmed for winner in winners):
        caption += "; 95% t intervals"
    all_notes = [*_incomplete_notes(data, group_params, winners, tuning), *notes.collect_notes(data)]
    unit = "run" if data.repeats else "seed"
    return BestConfigurations(caption, winners, all_notes, notes.format_read_line(data), unit)


def _load_scored_runs(source: RunSource, query: Query) -> Dataset:
    data = choose_one_metric(build.build_plain_dataset([source], query), query.metric, "best")
    samples.check_switches(data)
    return data if ROLE_CHOOSING in data.param_values(SEED_ROLE) else seed_roles.keep_role(data, ROLE_CHOOSING)


def _group_parameters(
    data: Dataset, project: Project, tuning: SearchStatus | None, for_each: Sequence[str]
) -> list[str]:
    """Return the parameters that define the groups. Configurations compete only within a group."""
    if for_each:
        names = data.resolve_params(for_each)
    elif tuning:
        names = grouping_parameters(tuning.search.groups)
    else:
        names = _project_for_each(data, project) or [name for name in data.task_params if name in data.varying]
    return [name for name in dict.fromkeys([*names, *data.never_pooled]) if name != SEED_ROLE]


def _project_for_each(data: Dataset, project: Project) -> list[str]:
    """Return the parameters of the project's `tune.for_each` setting, if this sweep has them."""
    with suppress(HtsweepError):  # its `tune` may be meant for another sweep
        if (tune := project.settings.tune) and tune.for_each:
            return [parameters.resolve_name(name, data.param_names) for name in tune.for_each]
    return []


def _incomplete_notes(
    data: Dataset, group_params: list[str], winners: list[Winner], tuning: SearchStatus | None
) -> Iterator[str]:
    """Yield notes about unfinished tuning, and about groups without any score."""
    if tuning and (count := sum(not group.is_finished for group in tuning.groups)):
        yield f"the search is {tuning.state}, with {plural(count, 'group')} unfinished; winners may change"
    if count := len(data.group_for_display(data.runs, group_params)) - len(winners):
        yield f"left out: {plural(count, 'group')} in which no run has a score"


def _write_winners(
    path: Path, winners: list[Winner], data: Dataset, status: Status, project: Project, tuning: SearchStatus | None
) -> None:
    """Write the winners as a command file, whose seeds start above all seeds that were used to choose them."""
    last_used = max(run.seed or 0 for run in data.unfiltered if run.role == ROLE_CHOOSING)
    first_seed = first_fresh_seed(last_used)
    commands = [command for winner in winners for command in winner.best.commands]
    export_commands.write_chosen_commands(path, commands, status, project, first_seed)
    next_step = shlex.join(["htsweep", "submit", str(path), "10"])
    log.info(f"wrote {path}; `{next_step}` runs it on fresh seeds, from {first_seed}")
    rules = tuning.search.rules if tuning else None
    if rules and (rules.metric or rules.goal or rules.score != SearchSettings().score):
        log.warning(f"tuning used {data.selection_dataset.score_name}, which {path} does not record; set it again")
