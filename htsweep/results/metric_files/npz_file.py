"""NumPy's archives, such as Stable-Baselines3's evaluations.npz."""

from __future__ import annotations

import io
import zipfile

import numpy as np

from htsweep.results.curves import MAX_BYTES, Curves, ordered, step_name


def read(data: bytes) -> Curves:
    """Arrays that have a row for each step. A row, such as one evaluation's episodes, counts as its mean."""
    members = zipfile.ZipFile(io.BytesIO(data)).filelist
    sizes = {member.filename.removesuffix(".npy"): member.file_size for member in members}
    step = step_name(sizes)
    if not step:
        return {}
    if sum(sizes.values()) > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES >> 20} MB")
    curves = {}
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        steps = arrays[step].reshape(-1)
        for name in sizes.keys() - {step}:
            try:
                values = np.atleast_1d(arrays[name])
            except ValueError:
                raise ValueError(f"{name!r} holds pickled objects, which are never loaded") from None
            numeric = values.dtype.kind in "biuf"
            if numeric and len(values) == len(steps) and values.size:
                metric = "return" if name == "results" else name
                curves[metric] = ordered(steps, values.reshape(len(steps), -1).mean(1))
    return curves
