"""The command line: parsing and printing only. Handlers import what they need, which keeps `--help` quick."""

from __future__ import annotations

import argparse
import errno
import gc
import os
import sys

from htsweep import __version__
from htsweep.cli import analysis, best, db, environment, housekeeping, launch, listing, monitor, results, versions
from htsweep.cli.parsing import Commands, Usage, add_host
from htsweep.names import HOST_VARIABLE

# These fetch what they need of a host.
DRAWN_HERE = (analysis.table, analysis.plot, analysis.compare, analysis.report, best.best)
EXAMPLE = """example:
  python generate_commands.py   # writes commands/train.txt
  htsweep submit train 10       # 10 seeds of each line
  htsweep status train
  htsweep plot train"""
_DISK_HINTS = {
    errno.ENOSPC: "the disk is full; free some space and run the command again",
    errno.EDQUOT: "your quota is used up; free some space and run the command again",
    errno.EACCES: "check the owner and the permissions, and run the command again",
}


def parser() -> argparse.ArgumentParser:
    """Build the argument parser for all commands."""
    top = argparse.ArgumentParser(
        prog="htsweep",
        description="Run experiment sweeps on HTCondor or Slurm, or on this machine.",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"htsweep {__version__}")
    add_host(top)
    commands = Commands(top)
    launch.register(commands)
    monitor.register(commands)
    results.register(commands)
    analysis.register(commands)
    best.register(commands)
    versions.register(commands)
    housekeeping.register(commands)
    environment.register(commands)
    listing.register(commands)
    db.register(commands)
    command = commands.add(
        "completion",
        completion,
        "print the code that completes commands and sweeps in a shell",
        "completion bash >> ~/.bashrc",
    )
    command.add_argument("shell", choices=("bash", "zsh", "fish"), help="your shell")
    return top


def completion(arguments: argparse.Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["htsweep"], shell=arguments.shell))


def _carry_out(arguments: argparse.Namespace, words: list[str]) -> int:
    handler = arguments.handler
    if "host" in arguments:
        os.environ[HOST_VARIABLE] = arguments.host or "none"
    is_of_a_file = handler is versions.provenance and (
        arguments.run is None or (os.path.isfile(arguments.sweep) and arguments.sweep.endswith((".gz", ".zip")))
    )
    if not (isinstance(handler, Usage) or is_of_a_file or handler in (completion, launch.init, *DRAWN_HERE)):
        from htsweep.config import host
        from htsweep.config.project import Project

        if named := host.of(project := Project.find()):
            from htsweep.cli import forwarding

            return forwarding.run(project, named, arguments, words)
    return handler(arguments) or 0


def in_words(problem: OSError) -> tuple[str, str]:
    """And a hint."""
    place = f"{problem.filename}: " if problem.filename else ""
    if problem.errno in (errno.ENOENT, errno.ESTALE) and "/results/" in place:
        hint = "another command, such as remove, rename or prune, may have changed the sweep; run this one again"
        return f"{problem.filename} is gone", hint
    return f"{place}{problem.strerror or problem}", _DISK_HINTS.get(problem.errno or 0, "")


def main(argv: list[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:  # the shell is asking for completions
        import argcomplete

        argcomplete.autocomplete(parser())
    gc.set_threshold(1_000_000)  # a large sweep is many small objects, and none of them is in a cycle
    words = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(words)
    from htsweep.cli import screen
    from htsweep.errors import HtsweepError

    screen.set_up()
    try:
        status = _carry_out(arguments, words)
        sys.stdout.flush()
        gc.freeze()  # or Python walks through all of them once more on its way out
        return status
    except HtsweepError as problem:
        screen.error(str(problem), problem.hint)
        return problem.exit_status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as problem:
        screen.error(*in_words(problem))
        return 2
    except KeyboardInterrupt:
        screen.error("interrupted", "nothing that finished is lost; run the same command again to go on")
        return 130


def program() -> None:
    """Run `main` and exit with its status. This is the `htsweep` console script."""
    sys.exit(main())
