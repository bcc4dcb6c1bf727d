"""The commands diff, provenance and usage."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from htsweep.cli import analysis, terminal
from htsweep.cli.argument_parser import COUNT, Subcommands, add_sweep, add_sweeps, add_where
from htsweep.cli.host_forwarding import OnHost, sync_code


def add_version_commands(commands: Subcommands) -> None:
    summary = "show what has changed since the stale runs, or between two versions"
    command = commands.add(
        "diff", diff, summary, "diff train", "diff train 5ad977ae 9b01c3f2", on_host=OnHost(before=sync_code)
    )
    add_sweep(command)
    command.add_argument(
        "old", metavar="OLD", nargs="?", help="a version or SWEEP/N; default: the stale runs' versions"
    )
    command.add_argument("new", metavar="NEW", nargs="?", help="a second version; default: the current files")
    add_where(command)

    summary = "show how a figure, a table or a run was made"
    command = commands.add(
        "provenance",
        provenance,
        summary,
        "provenance curves.pdf",
        "provenance train 7",
        on_host=OnHost(stays_here=_names_a_local_file, before=sync_code),
    )
    command.add_argument("sweep", metavar="FILE|SWEEP", help="a figure or table; or, before RUN, a sweep or bundle")
    command.add_argument("run", metavar="RUN", nargs="?", type=COUNT, help="a run's number")
    command.add_argument("--json", action="store_true", help="print one JSON object")

    command = commands.add(
        "usage",
        usage,
        "show CPU hours and GPU hours by hardware",
        "usage",
        "usage train tune -o use.tex",
        on_host=OnHost(writes_files=True),
    )
    add_sweeps(command, "*", "default: every sweep")
    analysis.add_output_flags(command)
    analysis.add_no_provenance_flag(command)
    command.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")


def diff(arguments: Namespace) -> None:
    from htsweep.ops.diff import diff
    from htsweep.util.console import log

    text = diff(arguments.sweep, arguments.old, arguments.new, where=arguments.where)
    if not text:
        log.info("nothing that the runs depended on differs" if arguments.old else "no run is stale")
    if terminal.is_terminal():
        text = "".join(terminal.strip_control_codes(line.expandtabs()) + "\n" for line in text.splitlines())
    print(text, end="")


def _names_a_local_file(arguments: Namespace) -> bool:
    """Return whether `provenance` is asked about a figure, a table or a bundle."""
    return arguments.run is None or (os.path.isfile(arguments.sweep) and arguments.sweep.endswith((".gz", ".zip")))


def provenance(arguments: Namespace) -> None:
    import json

    from htsweep.ops.provenance import file_provenance, run_provenance

    name, run = arguments.sweep, arguments.run
    record = file_provenance(name) if run is None else run_provenance(name, run)
    if arguments.json:
        print(json.dumps(record))
    else:
        terminal.print_lines(terminal.format_table(list(_provenance_rows(record)), 2, fit=False))


def _provenance_rows(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the (name, text) rows of a provenance record. A value with several lines shows its name once."""
    if record.get("edited"):
        record = record | {"commit": f"{record['commit']}, with uncommitted edits"}
    for name, value in record.items():
        if name == "command" and isinstance(value, list):
            lines = [shlex.join(value)]
        elif isinstance(value, dict):
            lines = [
                text if name == "settings" and key.startswith("env.") else f"{key} {text}"
                for key, text in value.items()
            ]
        elif name == "read" and value is None:
            lines = ["not known, so the whole snapshot counts"]
        elif isinstance(value, list):
            lines = value
        else:
            lines = [value] if isinstance(value, str) else []
        for index, line in enumerate(lines):
            yield name if index == 0 else "", line


def usage(arguments: Namespace) -> None:
    from htsweep.ops.usage import usage

    analysis.output_table(usage(arguments.sweeps, no_provenance=arguments.no_provenance), arguments, fit=False)
