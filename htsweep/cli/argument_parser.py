"""The argument parser, and the arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from htsweep.cli.host_forwarding import RUNS_HERE, RUNS_THERE, OnHost
from htsweep.model import units
from htsweep.model.constants import BACKENDS


class _CommandParser(argparse.ArgumentParser):
    """The parser of one command. Positional arguments may follow flags, as in `submit train --wait 10`."""

    takes_a_command = False  # whether the first positional argument begins another program's command line
    _has_subcommands = False
    _is_parsing = False  # parse_known_intermixed_args calls parse_known_args again

    def add_subparsers(self, **options: Any) -> Any:
        self._has_subcommands = True
        return super().add_subparsers(**options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Intermixed parsing supports neither subcommands nor shell completion.
        if self._has_subcommands or self._is_parsing or "_ARGCOMPLETE" in os.environ:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            parse = self.parse_known_args if self.takes_a_command else self.parse_known_intermixed_args
            namespace, unknown = parse(_escape_negative_limits(args), namespace)
        finally:
            self._is_parsing = False
        for argument in unknown:
            if argument.startswith("--") and argument != "--":
                self.error(f"{argument.partition('=')[0]} is not a flag of this command")
        return namespace, unknown


def _escape_negative_limits(argv: list[str]) -> list[str]:
    """Put a space before an axis limit such as -2k or -1e3, which argparse would otherwise read as a flag."""
    escaped = list(argv)
    for index, argument in enumerate(argv):
        previous_two = argv[max(index - 2, 0) : index]
        if re.match(r"-\.?\d", argument) and ("--xlim" in previous_two or "--ylim" in previous_two):
            escaped[index] = " " + argument
    return escaped


class Subcommands:
    """The subcommands of a parser."""

    def __init__(self, parent: argparse.ArgumentParser) -> None:
        def print_help(_: argparse.Namespace) -> int:  # if no command is named, as in `htsweep db`
            parent.print_help()
            return 2

        parent.set_defaults(handler=print_help, on_host=RUNS_HERE)
        self.names: set[str] = set()
        self._subparsers = parent.add_subparsers(title="commands", metavar="COMMAND", parser_class=_CommandParser)

    def add(
        self,
        name: str,
        handler: Callable[[Any], int | None] | None,
        summary: str,
        *examples: str,
        on_host: OnHost = RUNS_THERE,
    ) -> Any:
        """Add a command, and return its parser. A group of subcommands has no `handler`."""
        command = self._subparsers.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog="\n  ".join(["example:", *(f"htsweep {example}" for example in examples)]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.names.add(name)
        command.set_defaults(handler=handler, on_host=on_host)
        add_host(command)
        return command


def repeatable(metavar: str) -> dict[str, Any]:
    """Return the `add_argument` options of a flag that may be given several times."""
    return {"action": "append", "default": [], "metavar": metavar}


def add_host(command: Any) -> None:
    command.add_argument(
        "--host", metavar="NAME", default=argparse.SUPPRESS, help="run on this access point (its ssh name), or `none`"
    )


def _argument_type(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parsing function as an argparse type, so that argparse prints the text of its ValueError."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


COUNT = _argument_type(units.parse_count)
POSITIVE = _argument_type(units.parse_positive)
GIGABYTES = _argument_type(units.parse_gigabytes)
SEEDS = _argument_type(units.parse_seeds)
_NUMBERS = _argument_type(units.parse_number_list)


def parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, got {text!r}")
    return name, value


def _complete_sweep_names(**_: Any) -> list[str]:
    from htsweep.config.project import Project
    from htsweep.store.sweep_folder import Store
    from htsweep.sweeps import loader

    project = Project.find()
    return [*loader.list_sweep_files(project), *(store.name for store in Store.all_sweeps(project))]


def add_sweep(command: Any, **options: Any) -> None:
    argument = command.add_argument("sweep", metavar="SWEEP", help="a sweep's name, its file, or LATEST", **options)
    argument.completer = _complete_sweep_names


def add_sweeps(command: Any, nargs: str, help: str) -> None:
    argument = command.add_argument("sweeps", metavar="SWEEP", nargs=nargs, help=help)
    argument.completer = _complete_sweep_names


def add_manifest(command: Any) -> None:
    command.add_argument("--manifest", help="only this batch's runs: SWEEP/N, or the path of its manifest.json")


def add_set(command: Any) -> None:
    command.add_argument(
        "-s", "--set", **repeatable("KEY=VALUE"), type=parse_assignment, help="change a setting or a parameter"
    )


def add_backend(command: Any) -> None:
    command.add_argument(
        "--backend",
        type=_argument_type(_parse_backend),
        help=f"{', '.join(BACKENDS)} or a plugin's name; default: the setting, else condor if installed, else local",
    ).completer = _complete_backends


def _parse_backend(word: str) -> str:
    from htsweep.config.backend_names import parse_backend

    return parse_backend(word)


def _complete_backends(**_: Any) -> list[str]:
    from htsweep.config.backend_names import all_backends

    return all_backends()


def add_where(command: Any) -> None:
    command.add_argument(
        "-w",
        "--where",
        **repeatable("FILTER"),
        help="only runs that pass, as in algo=ppo, 'algo!=sac', 'env=Hopper*', 'lr<0.01' or 'return>100'",
    )


def add_selection(command: Any) -> None:
    """Add `--run` and `--where`."""
    command.add_argument(
        "--run", type=_NUMBERS, action="extend", metavar="N", help="only these runs, such as 3,8,10-12"
    )
    add_where(command)
