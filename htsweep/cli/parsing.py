"""What the commands' parsers have in common."""

from __future__ import annotations

import argparse
import os
import re

from htsweep.names import BACKENDS

TYPE_CHECKING = False  # importing typing would slow `--help`
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar


class _Parser(argparse.ArgumentParser):
    """Takes positional arguments wherever they stand, as in `submit train --wait 10`."""

    every_flag: ClassVar[set[str]] = set()  # of all commands

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e3 and -2k are no flags

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._subparsers or getattr(self, "_inside", False) or "_ARGCOMPLETE" in os.environ:
            return super().parse_known_args(args, namespace)
        self._refuse_foreign_flags(args)
        self._inside = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._inside = False

    def _refuse_foreign_flags(self, words: list[str]) -> None:
        """A flag may be shortened, but the whole name of another command's flag never stands for a longer one."""
        for word in words[: words.index("--")] if "--" in words else words:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag in self.every_flag and flag not in self._option_string_actions:
                self.error(f"{flag} is not a flag of this command")

    def add_argument(self, *names: Any, **options: Any) -> Any:
        self.every_flag.update(names)
        return super().add_argument(*names, **options)


class Usage:
    """The handler of a group whose command is not named."""

    def __init__(self, group: argparse.ArgumentParser) -> None:
        self.group = group

    def __call__(self, _: argparse.Namespace) -> int:
        self.group.print_help()
        return 2


class Commands:
    def __init__(self, parent: argparse.ArgumentParser) -> None:
        parent.set_defaults(handler=Usage(parent))
        self._choices = parent.add_subparsers(title="commands", metavar="COMMAND", parser_class=_Parser)

    def understand(self, words: list[str]) -> bool:
        """A flag that is shortened or foreign can be judged only beside those of all commands."""
        command = self._choices.choices.get(words[0])
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        return command is not None and flags <= command._option_string_actions.keys()

    def add(self, name: str, handler: Callable[[Any], int | None] | None, summary: str, *examples: str) -> Any:
        command = self._choices.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog="\n  ".join(["example:", *(f"htsweep {example}" for example in examples)]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(handler=handler)
        add_host(command)
        return command


def add_host(command: Any) -> None:
    command.add_argument(
        "--host", metavar="NAME", default=argparse.SUPPRESS, help="the access point, as ssh knows it; or none"
    )
    command.add_argument("--h", action="help", help=argparse.SUPPRESS)  # which --host would make ambiguous


def unit(name: str) -> Callable[[str], Any]:
    """An argument type: one of the readers in htsweep.units."""

    def convert(text: str) -> Any:
        from htsweep import units

        try:
            return getattr(units, name)(text)
        except ValueError as problem:
            raise argparse.ArgumentTypeError(str(problem)) from None

    return convert


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, got {text!r}")
    return name, value


def sweep_names(**_: Any) -> list[str]:
    from htsweep.config.project import Project
    from htsweep.store.folder import Store
    from htsweep.sweeps import catalog

    project = Project.find()
    return [*catalog.described(project), *(store.name for store in Store.every(project))]


def add_sweep(command: Any, **options: Any) -> None:
    command.add_argument(
        "sweep", metavar="SWEEP", help="a sweep's name, its file, or LATEST", **options
    ).completer = sweep_names


def add_manifest(command: Any) -> None:
    command.add_argument("--manifest", help="only this batch's runs: SWEEP/N, or the path of its manifest.json")


def add_set(command: Any) -> None:
    command.add_argument(
        "-s", "--set", type=_assignment, action="append", default=[], metavar="KEY=VALUE", help="override a setting"
    )


def add_backend(command: Any) -> None:
    command.add_argument(
        "--backend", choices=BACKENDS, help="default: the setting, else condor if it is here, else local"
    )


def add_where(command: Any) -> None:
    command.add_argument(
        "-w", "--where", action="append", default=[], metavar="KEY=VALUE", help="only runs with this parameter value"
    )


def add_selection(command: Any) -> None:
    command.add_argument("--run", type=unit("numbers"), action="extend", metavar="N", help="such as 3,8,10-12")
    add_where(command)
