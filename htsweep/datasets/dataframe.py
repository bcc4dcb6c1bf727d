"""Return a table as a DataFrame, for the Python API."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from htsweep.analysis.tables import formats
from htsweep.analysis.tables.table import Table
from htsweep.config.project import Project
from htsweep.datasets.query import Name
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.model.constants import TABLE_FORMATS
from htsweep.model.errors import HtsweepError, suggest
from htsweep.staging import output_provenance
from htsweep.util.console import log
from htsweep.util.files import write_text

if TYPE_CHECKING:
    import pandas as pd


def to_dataframe(table: Table, output: Name | None, kind: str | None, project: ProjectLike = None) -> pd.DataFrame:
    """Return the table as a DataFrame, and write it to `output` if given.

    The notes are also logged as warnings, since printing a DataFrame does not show them.
    """
    import pandas as pd

    if output is not None or kind:
        kind = kind or TABLE_FORMATS.get(Path(output or "").suffix[1:].lower())
        if output is None or kind not in formats.FORMATTERS:
            hint = "end `output` in .csv, .json, .md or .tex; " + suggest(str(kind), formats.FORMATTERS)
            raise HtsweepError(f"cannot write {output} in the format {kind}", hint)
        write_text(Path(output), formats.FORMATTERS[kind](table))
        output_provenance.record_file(Project.find(project), Path(output), table.provenance)
    for note in table.notes:
        log.warning(note)
    header, rows = formats.to_value_rows(table)
    dataframe = pd.DataFrame(rows, columns=header)
    dataframe.attrs.update(caption=table.caption, notes=table.notes, read=table.read_line)
    return dataframe
