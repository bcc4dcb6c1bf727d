"""table, plot, compare, report and harvest."""

from __future__ import annotations

from htsweep.cli import parsing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import Any

    from htsweep.engine.datasets import Query
    from htsweep.results.tables import Table

FORMATS = {"csv": "csv", "json": "json", "md": "markdown", "tex": "latex"}  # by a file's ending


def register(commands: parsing.Commands) -> None:
    command = commands.add(
        "table", table, "a row of scores for each configuration", "table train", "table train --sort iqm -o scores.tex"
    )
    parsing.add_sweep(command)
    _add_data(command)
    _add_format(command)
    command.add_argument("--runs", action="store_true", help="a row for each run")
    command.add_argument("--group", action="append", default=[], metavar="PARAM", help="a row for each value of these")
    command.add_argument("--sort", metavar="COLUMN", help="scores best first, parameters in rising order")
    command.add_argument("--metrics", action="store_true", help="list the metrics, and how each is read")

    command = commands.add(
        "plot", plot, "draw the results", "plot train -o curves.pdf", "plot train --kind sensitivity -x learning-rate"
    )
    parsing.add_sweep(command)
    _add_data(command)
    command.add_argument("--kind", choices=("curves", "sensitivity", "profile"), help="default: curves")
    command.add_argument("--panel", action="append", default=[], metavar="PARAM", help="default: the task; or none")
    command.add_argument("--line", action="append", default=[], metavar="PARAM", help="default: the rest that vary")
    command.add_argument("-x", metavar="PARAM", help="the parameter of a sensitivity plot")
    command.add_argument("-o", "--output", metavar="FILE", help=".png, .pdf or .svg; default: results/NAME/KIND.png")

    command = commands.add(
        "compare",
        compare,
        "test two sweeps, configurations or sides against each other",
        "compare baseline new-loss",
        "compare train learning-rate=0.001 learning-rate=0.0001",
    )
    command.add_argument(
        "names", metavar="SWEEP", nargs="+", help="two sweeps, or one and then two filters"
    ).completer = parsing.sweep_names
    command.add_argument(
        "--task", action="append", default=[], metavar="PARAM", help="default: what the sides have in common; or none"
    )
    _add_data(command)
    _add_format(command)

    command = commands.add("report", report, "write one self-contained HTML page", "report train -o train.html")
    parsing.add_sweep(command)
    _add_data(command)
    command.add_argument("-o", "--output", metavar="FILE", help="default: results/NAME/report.html")

    command = commands.add(
        "harvest", harvest, "compare what runs used with what they asked for", "harvest train --write"
    )
    parsing.add_sweep(command)
    _add_format(command)
    command.add_argument("--write", action="store_true", help="resize the command file; store budgets and baselines")
    command.add_argument("--headroom", type=parsing.unit("count"), default=30, metavar="PERCENT", help="default: 30")


def _add_data(command: Any) -> None:
    parsing.add_where(command)
    command.add_argument("-m", "--metric", help="default: the `metric` setting, else a guess")
    command.add_argument("--step", metavar="COLUMN", help="the metric's step axis, or `row`; default: a guess")
    command.add_argument("--score", choices=("final", "best", "auc"), default="final", help="of each run's curve")
    command.add_argument("--goal", choices=("max", "min"), help="which way is better; default: by the metric's name")
    command.add_argument("--commands", metavar="FILE", help="for a folder of plain tarballs: its command file")
    command.add_argument("--seeds", type=parsing.unit("positive"), metavar="N", help="and its seed count")


def _add_format(command: Any) -> None:
    command.add_argument("--format", choices=list(FORMATS.values()), help="default: by FILE's ending, else text")
    command.add_argument("-o", "--output", metavar="FILE", help="default: print it")


def _query(arguments: Namespace) -> Query:
    from htsweep.engine.datasets import Query

    options = ("where", "metric", "score", "goal", "commands", "seeds", "step")
    return Query(**{name: getattr(arguments, name) for name in options})


def _destination(arguments: Namespace, name: str) -> Any:
    from pathlib import Path

    from htsweep.engine.resolve import resolve

    if arguments.output or arguments.commands:
        return Path(arguments.output or Path(arguments.sweep, name))
    store = resolve(None, arguments.sweep).store
    return Path(store.project.shown(store.folder / name))


def show(table: Table, arguments: Namespace, fit: bool = True) -> None:
    from pathlib import Path

    from htsweep.cli import screen
    from htsweep.progress import log
    from htsweep.results import formats

    kind = arguments.format or FORMATS.get(Path(arguments.output or "").suffix[1:].lower())
    if kind:
        text = formats.FORMATS[kind](table)
    else:
        rows = screen.table(formats.worded(table), len(table.labels), fit=fit and screen.is_terminal())
        notes = [line for note in table.remarks for line in screen.wrap(note)]
        if notes:
            notes.insert(0, "")
        text = "\n".join([*screen.wrap(table.caption), "", *rows, *notes, ""])
    if kind == "csv":  # which has no place for them
        for note in table.remarks:
            log.info(note)
    screen.deliver(text, arguments.output)


def table(arguments: Namespace) -> None:
    from htsweep.engine.datasets import dataset
    from htsweep.results import tables

    data = dataset(arguments.sweep, _query(arguments))
    if arguments.metrics:
        made = tables.of_metrics(data)
    elif arguments.runs:
        made = tables.by_run(data)
    else:
        made = tables.by_configuration(data, arguments.group)
    if arguments.sort:
        made.sort(arguments.sort, descending=arguments.sort.lower() in ("mean", "iqm", "score") and not data.lower)
    show(made, arguments, fit=not arguments.metrics)  # a name must stay whole, to be typed


def plot(arguments: Namespace) -> None:
    from htsweep.engine.datasets import dataset
    from htsweep.errors import HtsweepError
    from htsweep.progress import log
    from htsweep.results import drawing, notes, plots

    kind = arguments.kind or ("sensitivity" if arguments.x else "curves")
    data, path = dataset(arguments.sweep, _query(arguments)), _destination(arguments, f"{kind}.png")
    if (ending := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise HtsweepError(f"cannot tell the format of {path}", "end the name in .png, .pdf or .svg")
    image = drawing.render(
        plots.figure(data, kind, panels=arguments.panel, lines=arguments.line, x=arguments.x), ending
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image)
    for note in [*notes.of(data, of_curves=kind == "curves"), notes.reading(data)]:
        log.info(note)
    print(f"wrote {path}")


def compare(arguments: Namespace) -> None:
    from htsweep.ops.compare import compare

    show(compare(arguments.names, _query(arguments), arguments.task), arguments)


def report(arguments: Namespace) -> None:
    from htsweep.config.project import Project
    from htsweep.engine import datasets
    from htsweep.engine.resolve import resolve
    from htsweep.files import write_text
    from htsweep.ops.report import html

    project, data = Project.find(), datasets.dataset(arguments.sweep, _query(arguments))
    status = None if arguments.commands else datasets.finished(resolve(project, arguments.sweep).store)
    path = _destination(arguments, "report.html")
    write_text(path, html(data, status, project.render))
    print(f"wrote {path}")


def harvest(arguments: Namespace) -> None:
    from htsweep.engine import datasets, usage
    from htsweep.engine.resolve import resolve
    from htsweep.ops.harvest import write
    from htsweep.progress import log

    status = datasets.finished(resolve(None, arguments.sweep).store)
    usages = usage.measure(status)
    show(usage.table(status, usages), arguments)
    if arguments.write:
        log.info("wrote " + " and ".join(write(status, usages, arguments.headroom / 100)))
