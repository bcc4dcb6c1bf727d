"""The db commands, which manage a SQLite index of results across sweeps."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from htsweep.cli import terminal
from htsweep.cli.argument_parser import POSITIVE, Subcommands, repeatable
from htsweep.cli.host_forwarding import OnHost


def add_db_commands(commands: Subcommands) -> None:
    group = commands.add("db", None, "manage a SQLite index of results across sweeps", "db sync", "db summary")
    db = Subcommands(group)
    db.add("init", init, "create the empty index", "db init")

    command = db.add("sync", sync, "index sweeps; with no source, all of them", "db sync", "db sync --local ~/evals")
    command.add_argument("sweeps", metavar="SWEEP", nargs="*", help="default: every sweep")
    command.add_argument("--manifest", action="append", default=[], help="one batch: SWEEP/N, or its manifest.json")
    command.add_argument("--local", **repeatable("DIR"), help="a folder of eval_info.json files")
    command.add_argument("--rebuild", action="store_true", help="delete the index first")

    command = db.add("list", list_runs, "list runs, the newest first", "db list --task Hopper-v4 --limit 10")
    _add_filter_flags(command, limit=50)

    db.add("summary", summary, "print the scores of each configuration", "db summary")

    command = db.add(
        "export",
        export,
        "write runs with their parameters and metrics",
        "db export -o runs.csv",
        on_host=OnHost(writes_files=True),
    )
    _add_filter_flags(command, limit=None)
    command.add_argument("--format", choices=("json", "csv"), help="default: from FILE's extension, else json")
    command.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of printing")


def _add_filter_flags(command: Any, limit: int | None) -> None:
    command.add_argument("--task", help="only runs of this task")
    command.add_argument("--training-run", metavar="SWEEP[/RUN]", help="only evaluations of this sweep or run")
    command.add_argument(
        "--limit", type=POSITIVE, default=limit, metavar="N", help=f"at most N runs; default: {limit or 'all'}"
    )


def _print_rows(rows: list[dict[str, Any]], labels: tuple[str, ...], numbers: tuple[str, ...]) -> None:
    """Print the rows as a table. Label columns that are empty in every row are omitted."""
    from htsweep.analysis.tables import formats

    if not rows:
        print("no runs")
        return
    labels = tuple(name for name in labels if any(row[name] is not None for row in rows))
    cells = [[formats.format_cell(row[name]) for name in labels + numbers] for row in rows]
    terminal.print_lines(terminal.format_table([labels + numbers, *cells], len(labels), fit=terminal.is_terminal()))


def init(arguments: Namespace) -> None:
    from htsweep.ops import db

    db.create_index()
    print("results/index.sqlite is ready; `htsweep db sync` fills it")


def sync(arguments: Namespace) -> None:
    from htsweep.ops import db

    counts = db.sync(arguments.sweeps, arguments.manifest, arguments.local, arguments.rebuild)
    print(", ".join(f"{counts[change]:,} {change}" for change in ("added", "updated", "unchanged")))


def _select_runs(arguments: Namespace) -> list[dict[str, Any]]:
    from htsweep.ops import db

    return db.select_runs(arguments.task, arguments.training_run, arguments.limit)


def list_runs(arguments: Namespace) -> None:
    rows = _select_runs(arguments)
    _print_rows(rows, ("sweep", "run", "side", "task", "training_run", "state", "metric"), ("score",))


def summary(arguments: Namespace) -> None:
    from htsweep.ops import db

    rows = db.summarize()
    _print_rows(rows, ("sweep", "side", "task", "configuration", "metric"), ("runs", "unscored", "mean", "min", "max"))


def export(arguments: Namespace) -> None:
    import json

    from htsweep.analysis.tables import formats

    rows = _select_runs(arguments)
    if (arguments.format or (arguments.output or "").rpartition(".")[2].lower()) == "csv":
        for row in rows:
            for part in ("params", "metrics"):
                for name, value in row.pop(part).items():
                    row[f"{part}.{name}"] = tuple(value) if isinstance(value, list) else value
        header = list(dict.fromkeys(name for row in rows for name in row))
        text = formats.to_safe_csv([header, *([row.get(name) for name in header] for row in rows)])
    else:
        text = json.dumps(rows, indent=1) + "\n"
    terminal.write_output(text, arguments.output)
