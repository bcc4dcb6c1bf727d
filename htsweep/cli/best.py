"""The command best."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from htsweep.cli import analysis, parsing
from htsweep.units import plural

if TYPE_CHECKING:
    from htsweep.results.ranking import ConfigScores
    from htsweep.results.winners import Winner

MAX_RIVALS = 3


def add_best_command(commands: parsing.Subcommands) -> None:
    command = commands.add(
        "best",
        best,
        "show each task's best configuration and its score",
        "best tune",
        "best train --for-each env-id -o commands/final.txt",
    )
    parsing.add_sweep(command)
    command.add_argument(
        "--for-each", **analysis.REPEATABLE_PARAM, help="a winner for each value; default: as tuned, else the task"
    )
    parsing.add_where(command)
    analysis.add_scoring_flags(command)
    command.add_argument("-o", "--output", metavar="FILE", help="write the winners as a command file")
    command.add_argument("--json", action="store_true", help="print one JSON object")


def best(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.engine.query import Query
    from htsweep.ops.best import find_best

    query = Query(
        arguments.where,
        arguments.metric,
        arguments.score,
        arguments.goal,
        select_by=arguments.select_by,
        all=arguments.all,
    )
    result = find_best(arguments.sweep, arguments.for_each, query, arguments.output)
    if arguments.json:
        head = {"caption": result.caption, "read": result.metric_note, "notes": result.notes}
        return screen.print_json(head, "best", (winner.as_json() for winner in result.winners))
    screen.print_lines(screen.wrap(result.caption))
    for winner in result.winners:
        screen.print_lines(["", *_winner_lines(winner, result.unit)])
    screen.print_lines(["", *(line for note in [*result.notes, result.metric_note] for line in screen.wrap(note))])


def _format_run_count(results: ConfigScores, unit: str) -> str:
    """Return a count such as "5 seeds", or "3 of 5 seeds" if some failed."""
    return (f"{len(results.scores)} of " if results.failed else "") + plural(len(results.runs), unit)


def _winner_lines(winner: Winner, unit: str) -> Iterator[str]:
    """Yield the lines that describe one group's best configuration and its close rivals."""
    from htsweep import params
    from htsweep.cli import screen
    from htsweep.results.formats import format_cell

    configuration = winner.best
    yield from screen.wrap(
        ": ".join(filter(None, [params.format_label(winner.group, winner.group), configuration.title]))
    )
    score = (
        f"{format_cell(configuration.reported_scores.mean)} on {_format_run_count(configuration.reported_scores, unit)}"
    )
    if winner.confirmed:
        fresh_runs = _format_run_count(winner.confirming, f"fresh {unit}")
        score = f"{format_cell(winner.confirmed)} on {fresh_runs}; {score} used to choose it"
    yield from screen.wrap(score, "  ")
    for rival in winner.rivals[:MAX_RIVALS]:
        count = f" on {_format_run_count(rival.reported_scores, unit)}" if rival.reported_scores.failed else ""
        yield from screen.wrap(f"close: {format_cell(rival.reported_scores.mean)}{count} with {rival.title}", "  ")
    if more := winner.rivals[MAX_RIVALS:]:
        yield f"  and {len(more):,} more that are not significantly worse"
    for warning in winner.warnings:
        yield from screen.wrap(f"warning: {warning}", "  ")
