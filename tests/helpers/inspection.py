"""Read back what htsweep produced: table rows, plotted lines, Slurm arrays and the command-line parsers."""

import argparse
import json

import htsweep


def json_rows(lab, *words):
    lab.cli(*words, "--format", "json")
    return json.loads(lab.stdout)["rows"]


def table_rows(lab, *words):
    lab.cli("table", "s", "--format", "json", *words)
    return json.loads(lab.stdout)["rows"]


def plotted_lines(lab, **options):
    figure = htsweep.plot("s", project=lab.root, **options)
    drawn = [line for line in figure.axes[0].lines if len(line.get_xdata())]
    return [(line.get_linestyle(), line.get_marker(), list(line.get_ydata())) for line in drawn], figure.caption


def slurm_arrays(lab, name="s", batch=1):
    """Return the id and the jobs of each Slurm array of a batch."""
    folders = sorted(lab.results(name).glob(f"records/batch_{batch}/arrays/[0-9]*"), key=lambda path: int(path.name))
    return [
        (json.loads((one / "receipt.json").read_text())["job"], json.loads((one / "array.json").read_text())["jobs"])
        for one in folders
    ]


def all_parsers(command):
    """Yield a parser and the parsers of all its subcommands."""
    yield command
    for action in command._actions:
        for inner in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from all_parsers(inner)
