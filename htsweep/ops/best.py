"""Each group's best setting."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep import params
from htsweep.config.project import Project
from htsweep.config.searches import Rules
from htsweep.engine import command_files, datasets, selection
from htsweep.engine.query import Goal, Name, Names, Query
from htsweep.engine.resolve import Where
from htsweep.engine.searches import standing
from htsweep.engine.searches.standing import Standing
from htsweep.engine.status import Status
from htsweep.errors import HtsweepError
from htsweep.names import CHOOSING, ROLE
from htsweep.planners.search_values import shared_names
from htsweep.progress import log
from htsweep.results import comparison, notes, samples, seed_roles, winners
from htsweep.results.dataset import Dataset
from htsweep.results.winners import Winner
from htsweep.units import plural
from htsweep.values import texts


@dataclass
class Best:
    caption: str
    winners: list[Winner]
    notes: list[str]
    reading: str
    unit: str  # of a configuration's runs: seed, or run where there are other repeats too


def best(
    sweep: Name,
    *,
    for_each: Names | None = None,
    where: Names = (),
    metric: str | None = None,
    score: str | None = None,
    goal: Goal | None = None,
    select_by: str | None = None,
    all: bool = False,
    output: Name | None = None,
    project: Where = None,
) -> list[dict[str, Any]]:
    """What `htsweep best --json` prints under "best". Each flag is a keyword. Its notes are warnings."""
    query = Query(where, metric, score, goal, project=project, select_by=select_by, all=all)
    made = found(sweep, for_each, query, output)
    for note in [*made.notes, *dict.fromkeys(warning for one in made.winners for warning in one.warnings)]:
        log.warning(note)
    return [winner.as_json() for winner in made.winners]


def found(sweep: Name, for_each: Names | None, query: Query, output: Name | None) -> Best:
    """A race's own winners; or, of any other sweep or by any other measure, the settings that lead."""
    (typed,) = texts(sweep)
    status, project = datasets.status_of(typed, query), Project.find(query.project)
    race = standing.of(status.store, status.runs, status.searching)
    if race and not race.search.tune:
        race = None
    data = _scored(status, query)
    names = _groups(data, project, race, texts(for_each or ()))
    leaders = winners.of(data, names)
    if not leaders:
        raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "`htsweep table --runs` shows why")
    if output is not None:
        _write(Path(output), leaders, data, status, project, race)
    caption = f"{data.title}: the best setting by {comparison.subject(data.selector)}"
    if names:
        caption += f" for each {', '.join(names)}"
    if data.selector is not data:
        caption += f", with its {data.score_label}"
    if any(one.confirmed for one in leaders):
        caption += "; 95% t intervals"
    said = [*_of_what_is_missing(data, names, leaders, race), *notes.of(data)]
    return Best(caption, leaders, said, notes.reading(data), "run" if data.repeats else "seed")


def _scored(status: Status, query: Query) -> Dataset:
    found = datasets.loaded(status.sweep, status, query)
    data = selection.filtered(selection.of_sweeps([status.sweep], [found], query), query)
    samples.refuse_idle_switches(data)
    return data if CHOOSING in data.values(ROLE) else seed_roles.only(data, CHOOSING)


def _groups(data: Dataset, project: Project, race: Standing | None, typed: Sequence[str]) -> list[str]:
    """The parameters that do not compete."""
    if typed:
        names = data.resolve(typed)
    elif race:
        names = shared_names(race.search.groups)
    else:
        names = _as_the_project_says(data, project) or [name for name in data.tasks if name in data.varying]
    return [name for name in dict.fromkeys([*names, *data.apart]) if name != ROLE]


def _as_the_project_says(data: Dataset, project: Project) -> list[str]:
    with suppress(HtsweepError):  # its `tune` may be meant for another sweep
        if (tune := project.settings.tune) and tune.for_each:
            return [params.resolve(name, data.names) for name in tune.for_each]
    return []


def _of_what_is_missing(data: Dataset, names: list[str], leaders: list[Winner], race: Standing | None) -> Iterator[str]:
    if race and (count := sum(not course.is_over for course in race.courses)):
        yield f"the search is {race.state}, with {plural(count, 'race')} unfinished; those show what leads so far"
    if count := len(data.grouped(data.records, names)) - len(leaders):
        yield f"left out: {plural(count, 'group')} in which no run has a score"


def _write(
    path: Path, leaders: list[Winner], data: Dataset, status: Status, project: Project, race: Standing | None
) -> None:
    """The file's seeds begin above all that had a say in choosing."""
    first = (max(record.seed for record in data.unfiltered if record.role == CHOOSING) // 100 + 1) * 100
    commands = [command for winner in leaders for command in winner.setting.commands]
    command_files.write_chosen(path, commands, status, project, first)
    log.info(
        f"wrote {path}; `{shlex.join(['htsweep', 'submit', str(path), '10'])}` runs it on fresh seeds, from {first}"
    )
    if race and (race.search.rules.metric or race.search.rules.goal or race.search.rules.score != Rules().score):
        log.warning(
            f"the race went by {data.selector.score_name}, which {path} does not hold; say it again where you judge it"
        )
