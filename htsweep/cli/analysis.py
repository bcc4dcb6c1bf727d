"""The commands table, plot, compare, report, harvest and best."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from htsweep.cli import terminal
from htsweep.cli.argument_parser import COUNT, POSITIVE, Subcommands, add_sweep, add_sweeps, add_where, repeatable
from htsweep.cli.host_forwarding import RUNS_HERE, OnHost
from htsweep.model.constants import PLOT_BANDS, PLOT_CENTERS, PLOT_KINDS, TABLE_FORMATS
from htsweep.model.units import plural

if TYPE_CHECKING:
    from htsweep.analysis.best_configuration import Winner
    from htsweep.analysis.ranking import ConfigScores
    from htsweep.analysis.tables.table import Table


MAX_RIVALS = 3
_SOURCES_HELP = "each a name, a file, a bundle, LATEST, a folder of runs, or a pattern such as 'old/{algo}/seed{seed}'"


def add_analysis_commands(commands: Subcommands) -> None:
    command = commands.add(
        "table",
        table,
        "print each configuration's scores, or a table for a paper",
        "table train --sort iqm",
        "table train -m accuracy,f1,seconds --sort f1",
        "table ours sac ppo --pivot sweep --score last:10% -o scores.tex",
        "table ours sac ppo --aggregate --normalize minmax",
        on_host=RUNS_HERE,
    )
    _add_data_arguments(command)
    add_output_flags(command)
    command.add_argument("--runs", action="store_true", help="a row for each run")
    command.add_argument("--group", **repeatable("PARAM"), help="a row for each value of this parameter")
    command.add_argument("--pivot", metavar="PARAM", help="a column for each value of PARAM, with the best marked")
    command.add_argument("--aggregate", action="store_true", help="median, IQM and mean over the tasks")
    command.add_argument(
        "--sort", metavar="COLUMN", help="sort by this column: scores best first, parameters ascending"
    )
    command.add_argument("--metrics", action="store_true", help="list the metrics, and how each is read")

    command = commands.add(
        "plot",
        plot,
        "plot learning curves and other figures",
        "plot train -o curves.pdf",
        "plot train --include running",
        "plot train -x learning-rate",
        "plot ours sac ppo --kind aggregate --normalize minmax --size 3.25x2.5 --no-caption",
        on_host=RUNS_HERE,
    )
    _add_data_arguments(command)
    _add_figure_flags(command)
    _add_curve_flags(command)

    command = commands.add(
        "compare",
        compare,
        "test sweeps, configurations or sides against each other",
        "compare baseline new-loss",
        "compare train learning-rate=0.001 learning-rate=0.0001",
        on_host=RUNS_HERE,
    )
    _add_data_arguments(command, "sweeps, followed by any filters; each is one group", several=False)
    add_output_flags(command)

    command = commands.add(
        "report", report, "write one self-contained HTML page", "report train -o train.html", on_host=RUNS_HERE
    )
    _add_data_arguments(command)
    _add_curve_flags(command)
    command.add_argument("-o", "--output", metavar="FILE", help="default: results/NAME/report.html")

    command = commands.add(
        "harvest",
        harvest,
        "compare the resources that runs used with their requests",
        "harvest train --write",
        on_host=OnHost(writes_files=True),
    )
    add_sweep(command)
    add_output_flags(command)
    command.add_argument(
        "--write",
        action="store_true",
        help="write the measured memory and disk into the command file; store run times and scores",
    )
    command.add_argument(
        "--headroom", type=COUNT, default=30, metavar="PERCENT", help="margin over the largest use; default: 30"
    )

    command = commands.add(
        "best",
        best,
        "show each task's best configuration and its score",
        "best tune",
        "best train --for-each env-id -o commands/final.txt",
        on_host=RUNS_HERE,
    )
    add_sweep(command)
    command.add_argument(
        "--for-each", **repeatable("PARAM"), help="a winner for each value; default: as tuned, else the task"
    )
    add_where(command)
    _add_scoring_flags(command, several=False)
    command.add_argument("-o", "--output", metavar="FILE", help="write the winners as a command file")
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _add_scoring_flags(command: Any, several: bool) -> None:
    what = "a,b or a glob such as 'eval/*' shows several" if several else "one only"
    command.add_argument(
        "-m", "--metric", **repeatable("NAME"), help=f"the metric ({what}); default: the `metric` setting, else a guess"
    )
    command.add_argument("--score", help="a run's score: final (default), best, auc, last:K, last:10%% or at:STEP")
    command.add_argument(
        "--select-by", metavar="METRIC", help="the metric that picks configurations and, with --score best, the step"
    )
    command.add_argument(
        "--goal", choices=("max", "min"), help="whether higher or lower is better; default: from the name"
    )
    command.add_argument("--all", action="store_true", help="include stale configurations removed from the sweep file")


def _add_data_arguments(command: Any, sweeps_help: str = _SOURCES_HELP, several: bool = True) -> None:
    """Add the arguments that choose the sweeps, runs and metric to analyse."""
    add_sweeps(command, "+", sweeps_help)
    add_where(command)
    _add_scoring_flags(command, several)
    command.add_argument(
        "--step",
        metavar="COLUMN",
        help="the step axis: a column, `row`, or a formula such as 'row * eval_freq'; default: a guess",
    )
    command.add_argument(
        "--task", **repeatable("PARAM"), help="the parameter that names the task, or none; default: a guess"
    )
    command.add_argument(
        "--normalize", metavar="HOW", help="normalise scores: minmax, or a CSV file of task, low, high"
    )
    command.add_argument(
        "--best-over", **repeatable("PARAM"), help="use each method's best value of PARAM on each task"
    )
    command.add_argument(
        "--include", **repeatable("STATES"), help="also show running,failed,cancelled runs; they get no score"
    )
    add_no_provenance_flag(command)
    command.add_argument("--baseline", **repeatable("FILE"), help="a CSV file of published scores")
    command.add_argument(
        "--commands", action="append", metavar="FILE", help="for tarballs made without htsweep: their command file"
    )
    command.add_argument(
        "--seeds", action="append", type=POSITIVE, metavar="N", help="for such tarballs: the seeds of each command"
    )


def add_no_provenance_flag(command: Any) -> None:
    command.add_argument("--no-provenance", action="store_true", help="do not put the command and versions in the file")


def _add_figure_flags(command: Any) -> None:
    command.add_argument("--kind", choices=PLOT_KINDS, help="the kind of plot; default: curves")
    command.add_argument(
        "--panel", **repeatable("PARAM"), help="a panel for each value of PARAM, or none; default: the task"
    )
    command.add_argument(
        "--line", **repeatable("PARAM"), help="a line for each value of PARAM; default: all others that vary"
    )
    command.add_argument("-x", **repeatable("PARAM"), help="the parameter of a sensitivity plot")
    command.add_argument("-y", **repeatable("PARAM"), help="a second parameter, for a heat map")
    command.add_argument("--size", metavar="WxH", help="the figure's size in inches, such as 3.25x2.5")
    command.add_argument("--columns", type=POSITIVE, metavar="N", help="the number of panels in a row")
    command.add_argument("--no-caption", action="store_true", help="print the caption, and leave it out of the image")
    command.add_argument("-o", "--output", metavar="FILE", help=".png, .pdf or .svg; default: results/NAME/KIND.png")


def _add_curve_flags(command: Any) -> None:
    command.add_argument("--smooth", type=COUNT, metavar="N", help="a moving average of N points")
    command.add_argument("--center", choices=PLOT_CENTERS, help="how seeds are averaged; default: mean")
    command.add_argument("--band", choices=PLOT_BANDS, help="the shaded band; default: ci, the 95%% interval")
    command.add_argument("--each-seed", action="store_true", help="draw single runs too")
    for axis in "xy":
        command.add_argument(f"--log{axis}", action="store_true", help=f"a logarithmic {axis} axis")
        command.add_argument(
            f"--{axis}lim", nargs=2, type=str.strip, metavar=("LOW", "HIGH"), help="axis limits, such as 500k, or auto"
        )


def add_output_flags(command: Any) -> None:
    command.add_argument(
        "--format", choices=list(TABLE_FORMATS.values()), help="default: from FILE's extension, else text"
    )
    command.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of printing")


def _api_keywords(arguments: Namespace) -> dict[str, Any]:
    excluded = ("handler", "on_host", "host", "sweeps", "output", "format")
    return {name: value for name, value in vars(arguments).items() if name not in excluded}


def output_table(table: Table, arguments: Namespace, fit: bool = True) -> None:
    """Print a table, or write it to the file that `-o` names. `fit` narrows it to the terminal's width."""
    from pathlib import Path

    from htsweep.analysis.tables import formats
    from htsweep.util.console import log

    file_format = arguments.format or TABLE_FORMATS.get(Path(arguments.output or "").suffix[1:].lower())
    if not (arguments.output or file_format == "latex"):  # output that is only read on the screen needs no provenance
        table.provenance = ""
    if file_format:
        text = formats.FORMATTERS[file_format](table)
    else:
        cells, labels, _ = formats.to_text_rows(table, marked=formats.star_if_best)
        if fit and terminal.is_terminal():
            rows = terminal.format_split_table(cells, labels)
        else:
            rows = terminal.format_table(cells, labels, fit=False)
        notes = [line for note in table.footer for line in terminal.wrap(note)]
        if notes:
            notes.insert(0, "")
        text = "\n".join([*terminal.wrap(table.caption), "", *rows, *notes, ""])
    if file_format == "csv" or (file_format == "latex" and arguments.output):  # the user would not see the notes
        for note in table.footer:
            log.info(note)
    terminal.write_output(text, arguments.output, table.provenance)


def table(arguments: Namespace) -> None:
    from htsweep.ops.table import build_table

    # Metric names are never shortened, because the user has to type them.
    output_table(build_table(arguments.sweeps, _api_keywords(arguments)), arguments, fit=not arguments.metrics)


def plot(arguments: Namespace) -> None:
    from pathlib import Path

    from htsweep.ops.plot import draw_figure, save_figure
    from htsweep.util.console import log

    result = draw_figure(arguments.sweeps, _api_keywords(arguments))
    path = Path(arguments.output or result.default_path)
    save_figure(result, path)
    if arguments.no_caption:
        print(terminal.strip_control_codes(result.caption))
    for note in [*(result.warnings if arguments.no_caption else result.plot.notes), result.metric_note]:
        log.info(note)
    print(f"wrote {path}")


def compare(arguments: Namespace) -> None:
    from htsweep.ops.compare import build_comparison

    output_table(build_comparison(arguments.sweeps, _api_keywords(arguments)), arguments)


def report(arguments: Namespace) -> None:
    from htsweep.ops.report import write_report

    print(f"wrote {write_report(arguments.sweeps, _api_keywords(arguments), arguments.output)}")


def harvest(arguments: Namespace) -> None:
    from htsweep.ops.harvest import measure_sweep, save_measurements
    from htsweep.util.console import log

    status, usages, usage_table = measure_sweep(arguments.sweep)
    output_table(usage_table, arguments)
    if arguments.write:
        log.info("wrote " + " and ".join(save_measurements(status, usages, arguments.headroom / 100)))


def best(arguments: Namespace) -> None:
    from htsweep.datasets.query import Query
    from htsweep.ops.best import find_best

    names = ("where", "metric", "score", "goal", "select_by", "all")
    query = Query(**{name: getattr(arguments, name) for name in names})
    result = find_best(arguments.sweep, arguments.for_each, query, arguments.output)
    if arguments.json:
        head = {"caption": result.caption, "read": result.metric_note, "notes": result.notes}
        return terminal.print_json(head, "best", (winner.as_json() for winner in result.winners))
    terminal.print_lines(terminal.wrap(result.caption))
    for winner in result.winners:
        terminal.print_lines(["", *_winner_lines(winner, result.unit)])
    terminal.print_lines(["", *(line for note in [*result.notes, result.metric_note] for line in terminal.wrap(note))])


def _format_run_count(results: ConfigScores, unit: str) -> str:
    """Return a count such as "5 seeds", or "3 of 5 seeds" if some failed."""
    return (f"{len(results.scores)} of " if results.failed else "") + plural(len(results.runs), unit)


def _winner_lines(winner: Winner, unit: str) -> Iterator[str]:
    from htsweep.analysis.tables.formats import format_cell
    from htsweep.model import parameters

    group, scores = parameters.format_label(winner.group, winner.group), winner.best.reported_scores
    yield from terminal.wrap(": ".join(filter(None, [group, winner.best.title])))
    score = f"{format_cell(scores.mean)} on {_format_run_count(scores, unit)}"
    if winner.confirmed:
        fresh_runs = _format_run_count(winner.confirming, f"fresh {unit}")
        score = f"{format_cell(winner.confirmed)} on {fresh_runs}; {score} used to choose it"
    yield from terminal.wrap(score, "  ")
    for rival in winner.rivals[:MAX_RIVALS]:
        count = f" on {_format_run_count(rival.reported_scores, unit)}" if rival.reported_scores.failed else ""
        yield from terminal.wrap(f"close: {format_cell(rival.reported_scores.mean)}{count} with {rival.title}", "  ")
    if more := winner.rivals[MAX_RIVALS:]:
        yield f"  and {len(more):,} more that are not significantly worse"
    for warning in winner.warnings:
        yield from terminal.wrap(f"warning: {warning}", "  ")
