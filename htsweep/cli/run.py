"""The command `run`: a sweep from one command line."""

from __future__ import annotations

import argparse
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from htsweep.cli.argument_parser import SEEDS, Subcommands, add_set, parse_assignment, repeatable
from htsweep.cli.host_forwarding import OnHost
from htsweep.cli.submit import (
    CHANGE_FLAGS,
    add_change_flags,
    add_submission_flags,
    ask_until_submitted,
    report_submission,
)

if TYPE_CHECKING:
    from htsweep.ops.run import OneLineSweep
    from htsweep.remote.client import RemoteProject

_RESOURCES = {"memory": "GB", "disk": "GB", "cpus": "N", "gpus": "N"}


def add_run_command(commands: Subcommands) -> None:
    command = commands.add(
        "run",
        run,
        "sweep one command line, with no file to write first",
        "run --name lr --seeds 5 -P lr=0.1,0.01 -P env=Hopper,Ant -- python train.py",
        "run -P 'file=glob:data/*.csv' -- python count.py {param.file}",
        "run --name jobs - < commands.txt",
        on_host=OnHost(before=_upload, writes_files=True, reads_stdin=True),
    )
    command.takes_a_command = True
    command.add_argument(
        "command",
        metavar="COMMAND",
        nargs=argparse.REMAINDER,
        help="the program and its arguments, or - to read one command from each line of stdin",
    )
    command.add_argument(
        "-P",
        "--param",
        **repeatable("NAME=A,B"),
        type=parse_assignment,
        help="a parameter and its values; NAME=glob:PATTERN lists files",
    )
    command.add_argument("--name", help="the sweep's name; default: the script's")
    command.add_argument("--seeds", type=SEEDS, help="a count, or seeds such as 100-109; default: pass no seed")
    for name, unit in _RESOURCES.items():
        command.add_argument(f"--{name}", metavar=unit, help=f"the {name} of each run")
    add_set(command)
    add_submission_flags(command)
    add_change_flags(command)


def _describe(arguments: Namespace, for_upload: bool = False) -> OneLineSweep:
    from htsweep.model.errors import HtsweepError
    from htsweep.ops.run import describe
    from htsweep.sweeps.one_line import read_shell_lines

    argv = arguments.command[arguments.command[:1] == ["--"] :]
    if not argv:
        raise HtsweepError("there is no command to run", "end the line with it, as in: htsweep run -- python train.py")
    misplaced = [word for word in argv[1:] if argv[0] == "-" or word in ("-P", "--seeds")]
    if misplaced and arguments.command[0] != "--":
        hint = "put htsweep's own flags first; if this one is the program's, put -- before the command"
        raise HtsweepError(f"{misplaced[0]} comes after the command", hint)
    commands: Sequence[Sequence[str]] = [argv]
    if argv == ["-"] and for_upload:  # the host reads the lines; any command that passes the checks will do here
        commands = [["echo", dict(arguments.set).get("config_file", "-")]]
    elif argv == ["-"]:
        commands = read_shell_lines(sys.stdin.buffer.read().decode("utf-8-sig", "replace").splitlines())
    flags = {name: getattr(arguments, name) for name in (*_RESOURCES, "max_parallel", "runs_per_job")}
    options = dict(arguments.set) | {name: str(value) for name, value in flags.items() if value is not None}
    return describe(commands, arguments.param, arguments.name, arguments.seeds, options, for_upload)


def _upload(remote: RemoteProject, arguments: Namespace) -> None:
    remote.upload_for(None, [_describe(arguments, for_upload=True).sweep.settings])


def run(arguments: Namespace) -> int:
    from htsweep.ops.run import write_for_submission
    from htsweep.ops.submit import submit

    described = _describe(arguments)
    options = {name: getattr(arguments, name) for name in ("backend", "dry_run", *CHANGE_FLAGS)}
    with write_for_submission(described, arguments.dry_run):
        sent = ask_until_submitted(
            lambda **answer: submit(described.sweep, described.seeds, **options | answer), arguments.dry_run
        )
    if arguments.dry_run:
        print(f"# ---- {described.project.display_path(described.path)}\n{described.file_text}")
    exit_status = report_submission(sent, arguments, "nothing to submit: every run is done or active")
    if not arguments.dry_run and (sent.finished or arguments.wait or not sent.count):
        _print_table(sent.store.name)
    return exit_status


def _print_table(sweep: str) -> None:
    """Print the sweep's table, or why there is none. Not every program has a score."""
    from htsweep.cli import analysis, build_parser, terminal
    from htsweep.model.errors import HtsweepError

    print()
    try:
        analysis.table(build_parser("table").parse_args(["table", f"results/{sweep}"]))
    except HtsweepError as error:
        terminal.print_lines(terminal.format_note(f"there is no table: {error}"))
