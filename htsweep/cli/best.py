"""The command best."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from htsweep.cli import analysis, parsing
from htsweep.units import plural

if TYPE_CHECKING:
    from htsweep.results.ranking import Results
    from htsweep.results.winners import Winner

RIVALS = 3


def register(commands: parsing.Commands) -> None:
    command = commands.add(
        "best",
        best,
        "show each task's best configuration and its score",
        "best tune",
        "best train --for-each env-id -o commands/final.txt",
    )
    parsing.add_sweep(command)
    command.add_argument(
        "--for-each", **analysis.PARAMS, help="a winner for each value; default: as tuned, else the task"
    )
    parsing.add_where(command)
    analysis.add_scoring(command)
    command.add_argument("-o", "--output", metavar="FILE", help="write the winners as a command file")
    command.add_argument("--json", action="store_true", help="print one JSON object")


def best(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.engine.query import Query
    from htsweep.ops.best import found

    query = Query(
        arguments.where,
        arguments.metric,
        arguments.score,
        arguments.goal,
        select_by=arguments.select_by,
        all=arguments.all,
    )
    result = found(arguments.sweep, arguments.for_each, query, arguments.output)
    if arguments.json:
        head = {"caption": result.caption, "read": result.reading, "notes": result.notes}
        return screen.show_json(head, "best", (winner.as_json() for winner in result.winners))
    screen.show(screen.wrap(result.caption))
    for winner in result.winners:
        screen.show(["", *_lines(winner, result.unit)])
    screen.show(["", *(line for note in [*result.notes, result.reading] for line in screen.wrap(note))])


def _count(results: Results, unit: str) -> str:
    """Return a count such as "5 seeds", or "3 of 5 seeds" if some failed."""
    return (f"{len(results.scores)} of " if results.failed else "") + plural(len(results.runs), unit)


def _lines(winner: Winner, unit: str) -> Iterator[str]:
    """Yield the lines that describe one group's best configuration and its close rivals."""
    from htsweep import params
    from htsweep.cli import screen
    from htsweep.results.formats import cell

    configuration = winner.setting
    yield from screen.wrap(": ".join(filter(None, [params.label(winner.group, winner.group), configuration.title])))
    score = f"{cell(configuration.shown.mean)} on {_count(configuration.shown, unit)}"
    if winner.confirmed:
        score = f"{cell(winner.confirmed)} on {_count(winner.fresh, f'fresh {unit}')}; {score} used to choose it"
    yield from screen.wrap(score, "  ")
    for rival in winner.rivals[:RIVALS]:
        count = f" on {_count(rival.shown, unit)}" if rival.shown.failed else ""
        yield from screen.wrap(f"close: {cell(rival.shown.mean)}{count} with {rival.title}", "  ")
    if more := winner.rivals[RIVALS:]:
        yield f"  and {len(more):,} more that are not significantly worse"
    for warning in winner.warnings:
        yield from screen.wrap(f"warning: {warning}", "  ")
