"""Metric files as loggers write them, and a folder of tarballs that is read through the public API."""

import contextlib
import io
import json
import os
import struct
import tarfile

import numpy as np

import htsweep
from htsweep.cli import main


def npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def event_file(*events):
    """Return an event file made by TensorBoard's own writer. Each argument has the fields of one event."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    stream = io.BytesIO()
    for fields in ({"file_version": "brain.Event:2"}, *events):
        RecordWriter(stream).write(Event(**{"wall_time": 1.7e9, **fields}).SerializeToString())
    return stream.getvalue()


def scalar(step, tag, value, tensor=False):
    held = {"simple_value": value}
    if tensor:
        content = {"dtype": 1, "tensor_shape": {}, "tensor_content": struct.pack("<f", value)}
        held = {"tensor": content, "metadata": {"plugin_data": {"plugin_name": "scalars"}}}
    return {"step": step, "summary": {"value": [{"tag": tag, **held}]}}


def tensorboard(points):
    return event_file(*(scalar(*point) for point in points))


def _bytes(content):
    if isinstance(content, dict):
        ((kind, held),) = content.items()
        return {"npy": npy, "tensorboard": tensorboard}[kind](held)
    return content if isinstance(content, bytes) else content.encode()


class ResultsFolder:
    """A folder with a tarball for each mapping of paths to contents. {seed} in a path is the run's number."""

    def __init__(self, folder, *runs):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "c.txt").write_text("1,1,python*t.py\n")
        self.options = {"commands": folder / "c.txt", "seeds": len(runs), "project": folder}
        for seed, files in enumerate(runs):
            with tarfile.open(folder / f"results_{seed}.tar.gz", "w:gz", compresslevel=1) as archive:
                for name, content in files.items():
                    member, data = tarfile.TarInfo("results/" + name.replace("{seed}", str(seed))), _bytes(content)
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))

    def configure(self, setting):
        (self.folder / "htsweep.yaml").write_text(f"metric: {setting}\n")
        return self

    def runs(self, **options):
        return htsweep.runs(str(self.folder), **self.options, **options)

    def curves(self, **options):
        """Each metric of the first run, as its steps and its values."""
        frame = htsweep.curves(str(self.folder), **self.options, **options).query("run == 0")
        return {name: (list(rows["step"]), list(rows["value"])) for name, rows in frame.groupby("metric", sort=False)}

    def default(self, **options):
        """The steps and values of the metric that is scored."""
        (curve,) = self.curves(metric=self.runs(**options)["metric"][0], **options).values()
        return curve

    def finals(self):
        """The mean final score of each metric that `table` shows by default."""
        self.cli("table", "-o", "table.json")
        (row,) = json.loads((self.folder / "table.json").read_text())["rows"]
        return {name: cell["mean"] for name, cell in row["metrics"].items()}

    def cli(self, command, *words, status=0):
        where = [self.folder, "--commands", self.options["commands"], "--seeds", self.options["seeds"]]
        said = io.StringIO()
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), inside(self.folder):
            assert main([command, *map(str, [*where, *words])]) == status, said.getvalue()
        return said.getvalue()

    def table(self, *words, status=0):
        return " ".join(self.cli("table", *words, status=status).split())

    def notes(self, *words):
        """Return the notes of `table`, except those about seeds and survivors."""
        notes = json.loads(self.cli("table", "--format", "json", *words))["notes"]
        of_seeds = ("with fewer than", "a configuration with a single seed", "the seed had no effect", "(N of M)")
        return [note for note in notes if not note.startswith(of_seeds)]


@contextlib.contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
