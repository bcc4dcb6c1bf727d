"""A matplotlib figure that saves with fonts fit for a paper, and needs no display."""

from __future__ import annotations

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

PLAIN_TEXT_RC: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}  # show $ as typed
_SAVE_RC: Any = {
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "ps.fonttype": 42,
    "svg.hashsalt": "htsweep",
}


class PaperFigure(Figure):
    """A figure that applies our settings on saving, which is when matplotlib reads them."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_SAVE_RC):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """Return the image that a notebook shows."""
        return encode_figure(self, "png", dpi=120)


def encode_figure(figure: Figure, kind: str, dpi: int = 300, provenance: str = "") -> bytes:
    """Return the figure as a file's bytes. They hold no date, so the same results give the same file."""
    stream = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    described = {"Subject" if kind == "pdf" else "Description": provenance} if provenance else {}
    with matplotlib.rc_context(_SAVE_RC):
        figure.savefig(stream, format=kind, dpi=dpi, metadata={**undated.get(kind, {}), **described})
    return stream.getvalue()
