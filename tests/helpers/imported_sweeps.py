"""Import a file into a scratch project, and read the runs that `show` then gives."""

import os
import shlex

import yaml

from htsweep.model.input_placeholders import fill_for_run, shared_inputs
from htsweep.ops.import_sweep import import_sweep
from htsweep.ops.show import show


class ImportedSweep:
    def __init__(self, lab, file, text=None, folder=".", **values):
        if text is not None:
            lab.write(file, text)
        before = os.getcwd()
        os.chdir(lab.root / folder)
        try:
            self.imported = import_sweep(lab.root / file, values, name="s")
            self.status = show("s")
        finally:
            os.chdir(before)
        self.rows = list(self.status.rows())
        self.keys = yaml.safe_load(self.imported.text)
        self.notes = "\n".join(self.imported.notes)

    @property
    def commands(self):
        return [shlex.join(row["argv"]) for row in self.rows]

    @property
    def noted_places(self):
        return [line.partition(": ")[0] for line in self.imported.notes if not line.startswith(" ")]

    @property
    def inputs(self):
        entries, runs = self.keys.get("inputs", []), (item.run for item in self.status.runs)
        return [{*shared_inputs(entries), *fill_for_run(entries, run.command, run.seed)} for run in runs]

    def column(self, name):
        return [row[name] for row in self.rows]
