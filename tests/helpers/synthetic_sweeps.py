"""Sweeps with known curves, as folders of tarballs, and the analysis commands that read them."""

import contextlib
import io

import numpy as np
from matplotlib.colors import to_hex

import htsweep
from helpers.metric_files import ResultsFolder, inside
from htsweep.cli import main

NOISE = [0, 3, 1, 4, 2]


def around(score):
    """Return the scores of five seeds whose mean and median is `score`."""
    return [score - 2 + noise for noise in NOISE]


class Paper:
    """A folder of synthetic sweeps, with methods that call table, plot and compare on them."""

    def __init__(self, root):
        self.root, self.seeds = root, {}
        self.configure("")

    def configure(self, settings):
        return self.write("htsweep.yaml", settings)

    def write(self, name, text):
        (self.root / name).write_text(text, encoding="utf-8")
        return str(self.root / name)

    def sweep(self, name, configurations, metric="return"):
        """Write a sweep. Each configuration has, per seed, a last value, {step: value}, or None for a lost run."""
        seeds = self.seeds[name] = max(map(len, configurations.values()))
        runs = [run for own in configurations.values() for run in [*own, *[None] * (seeds - len(own))]]
        curves = [run if isinstance(run, dict) else {0: 0, 100: run} for run in runs]
        logs = ["".join(f"{step},{value}\n" for step, value in curve.items()) for curve in curves]
        ResultsFolder(self.root / name, *({"log.csv": f"step,{metric}\n{log}"} for log in logs))
        for number in (number for number, run in enumerate(runs) if run is None):
            (self.root / name / f"results_{number}.tar.gz").unlink()
        self.write(f"{name}/c.txt", "".join(f"1,1,t.py {line}\n" for line in configurations))
        return self

    def _call(self, function, names, options):
        sweeps = [name for name in names if name in self.seeds] or list(self.seeds)
        folders = {"commands": [f"{name}/c.txt" for name in sweeps], "seeds": [self.seeds[name] for name in sweeps]}
        with inside(self.root):
            return function(sweeps, *(name for name in names if name not in self.seeds), **folders, **options)

    def table(self, *names, **options):
        """Return the table of the named sweeps, or of all."""
        return self._call(htsweep.table, names, options)

    def plot(self, *names, **options):
        return self._call(htsweep.plot, names, options)

    def compare(self, *names, **options):
        return self._call(htsweep.compare, names, options)

    def cli(self, command, *words, status=0):
        """Run a command on all sweeps and return its output. `stdout` keeps that stream alone."""
        folders = [
            word
            for name, count in self.seeds.items()
            for word in (name, "--commands", f"{name}/c.txt", "--seeds", count)
        ]
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), inside(self.root):
            assert main([command, *map(str, [*folders, *words])]) == status, out.getvalue() + err.getvalue()
        self.stdout = out.getvalue()
        return " ".join((self.stdout + err.getvalue()).split())


def rows(frame, *columns):
    return frame[list(columns)].values.tolist()


def notes(frame):
    return "; ".join(frame.attrs["notes"])


def legend(figure):
    """Return each label's colour."""
    (own,) = figure.legends
    return {text.get_text(): to_hex(line.get_color()) for text, line in zip(own.get_texts(), own.get_lines())}


def marked_lines(axes):
    """Return the x and y values of each line that has markers."""
    marked = [line for line in axes.lines if line.get_marker() not in ("None", "_", ".", "")]
    return [(np.asarray(line.get_xdata(), float), np.asarray(line.get_ydata(), float)) for line in marked]


def band(axes, index=0):
    """Return the band's low and high end at the last step."""
    x, y = axes.collections[index].get_paths()[0].vertices.T
    return y[x == x.max()].min(), y[x == x.max()].max()
