"""The command that turns another tool's file into a sweep: import."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace

from htsweep.cli.argument_parser import Subcommands, parse_assignment
from htsweep.cli.host_forwarding import RUNS_HERE


def add_import_command(commands: Subcommands) -> None:
    command = commands.add(
        "import",
        import_sweep,
        "turn an HTCondor submit file, a Slurm array script or a W&B sweep file into a sweep",
        "import job.sub seeds=10 --name train",
        "import train.sbatch --dry-run",
        "import sweep.yaml run_cap=50",
        on_host=RUNS_HERE,
    )
    command.add_argument("file", metavar="FILE", help="the file; it is neither changed nor run")
    command.add_argument(
        "values",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        type=parse_assignment,
        help="a macro of condor_submit, a long option of sbatch, or W&B's run_cap",
    )
    command.add_argument("--name", help="write experiments/NAME.yaml; default: the file's name")
    command.add_argument("--dry-run", action="store_true", help="print the sweep, and write nothing")


def import_sweep(arguments: Namespace) -> None:
    from htsweep.ops.import_sweep import import_sweep

    imported = import_sweep(arguments.file, dict(arguments.values), name=arguments.name, dry_run=arguments.dry_run)
    if arguments.dry_run:
        sys.stdout.write(imported.text)
        return
    if imported.notes:
        print("\n  ".join(["not translated, or changed:", *imported.notes]))
    print(f"wrote {imported.path}\nnext: htsweep show {shlex.quote(imported.name)}")
