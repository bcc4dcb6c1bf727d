"""The scalars in TensorBoard's event files."""

from __future__ import annotations

import tempfile

from htsweep.results.curves import Curves, of_rows


def read(data: bytes) -> Curves:
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise ValueError("TensorBoard's files need `pip install tensorboard`") from None
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(data)
        copy.flush()
        return of_rows(
            {"step": event.step, value.tag: float(make_ndarray(value.tensor))}
            for event in EventFileLoader(copy.name).Load()
            for value in event.summary.value
            if not value.tensor.tensor_shape.dim and not value.tensor.string_val
        )
