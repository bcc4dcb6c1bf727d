"""The command line. It parses arguments, calls `ops` and prints the result.

Each command has a handler, which imports the rest of htsweep only when it runs, so that `--help` starts quickly.
"""

from __future__ import annotations

import argparse
import errno
import gc
import os
import sys

from htsweep import __version__
from htsweep.cli import analysis, db, environment, files, import_sweep, run, status, submit, terminal, versions
from htsweep.cli.argument_parser import Subcommands, add_host
from htsweep.cli.host_forwarding import RUNS_HERE, run_command
from htsweep.model.constants import HOST_VARIABLE

EXAMPLE = """example:
  python generate_commands.py   # writes commands/train.txt
  htsweep submit train 10       # 10 seeds of each line
  htsweep status train
  htsweep plot train"""
_ANALYSIS_COMMANDS = ("table", "plot", "best", "compare", "report", "db")
_DISK_HINTS = {
    errno.ENOSPC: "the disk is full; free some space and run the command again",
    errno.EDQUOT: "your quota is used up; free some space and run the command again",
    errno.EACCES: "check the owner and the permissions, and run the command again",
}


def build_parser(command: str = "") -> argparse.ArgumentParser:
    """Return the parser of all commands. Given the name of one, omit those that are declared after it."""
    top = argparse.ArgumentParser(
        prog="htsweep",
        description="Run experiment sweeps on HTCondor or Slurm, or on this machine.",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"htsweep {__version__}")
    add_host(top)
    commands = Subcommands(top)
    for add_commands in (
        run.add_run_command,
        submit.add_submit_commands,
        status.add_status_commands,
        files.add_collect_command,
        analysis.add_analysis_commands,
        versions.add_version_commands,
        files.add_housekeeping_commands,
        environment.add_environment_commands,
        submit.add_list_commands,
        import_sweep.add_import_command,
        db.add_db_commands,
        _add_completion_command,
    ):
        add_commands(commands)
        if command in commands.names:
            break
    return top


def _add_completion_command(commands: Subcommands) -> None:
    summary = "print a shell script for tab completion"
    command = commands.add("completion", completion, summary, "completion bash >> ~/.bashrc", on_host=RUNS_HERE)
    command.add_argument("shell", choices=("bash", "zsh", "fish"), help="your shell")


def completion(arguments: argparse.Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["htsweep"], shell=arguments.shell))


def describe_os_error(error: OSError) -> tuple[str, str]:
    """Return a message and a hint for an error of the operating system."""
    place = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOENT, errno.ESTALE) and "/results/" in place:
        hint = "another command, such as remove, rename or prune, may have changed the sweep; run your command again"
        return f"{error.filename} is gone", hint
    return f"{place}{error.strerror or error}", _DISK_HINTS.get(error.errno or 0, "")


def _import_numpy_without_threads() -> None:
    """Import NumPy without a thread for each core. They would only spin, and count towards a login node's limits."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        try:
            import numpy  # noqa: F401
        finally:
            del os.environ["OPENBLAS_NUM_THREADS"]  # a run's version may depend on it


def main(argv: list[str] | None = None) -> int:
    """Run one command, print any error, and return the exit status."""
    if "_ARGCOMPLETE" in os.environ:  # the shell is asking for completions
        import argcomplete

        argcomplete.autocomplete(build_parser())
    gc.set_threshold(1_000_000)  # a large sweep is many small objects, and none of them is in a cycle
    if argv is None:
        argv = sys.argv[1:]
    arguments = build_parser(*argv[:1]).parse_args(argv)
    from htsweep.model.errors import HtsweepError

    terminal.set_up()
    if "host" in arguments:
        os.environ[HOST_VARIABLE] = arguments.host or "none"
    try:
        if argv and argv[0] in _ANALYSIS_COMMANDS:
            _import_numpy_without_threads()
        exit_status = run_command(arguments, argv)
        sys.stdout.flush()
        gc.freeze()  # saves a last garbage collection at exit, a tenth of a short command's time
        return exit_status
    except HtsweepError as error:
        terminal.print_error(str(error), error.hint)
        return error.exit_status
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        terminal.print_error(*describe_os_error(error))
        return 2
    except KeyboardInterrupt:
        terminal.print_error("interrupted", "no finished run is lost; run the same command again to continue")
        return 130


def program() -> None:
    """Run `main` and exit with its status. This is the `htsweep` console script."""
    sys.exit(main())
