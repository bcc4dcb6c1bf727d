"""A known curve that is written in any layout is read back unchanged."""

import io
import json

import numpy as np
import pytest
from helpers.metric_files import jsonl, npy, npz, tensorboard
from hypothesis import example, given, settings
from hypothesis import strategies as st

from htsweep.config.analysis_settings import Metric
from htsweep.metrics import load

# Quarters are exact in every format, and as the mean of two.
VALUES = st.integers(-4000, 4000).map(lambda quarters: quarters / 4)
CURVES = st.lists(st.tuples(st.integers(1, 50), VALUES), min_size=4, max_size=30).map(
    lambda moves: list(zip(np.cumsum([10 * stride for stride, _ in moves]).tolist(), (value for _, value in moves)))
)


def table(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in (header.split(), *rows))


def rows(header, of_point, name="a.csv", separator=","):
    return lambda points, _: {name: table(header, [row for point in points for row in of_point(*point)], separator)}


def history(points):
    return json.dumps({"global_step": points[-1][0], "log_history": [{"step": s, "acc": v} for s, v in points]})


def events(points, tensor=False):
    return tensorboard([one for step, value in points for one in ((step, "acc", value, tensor), (1, "x/step", step))])


def overwritten(points):
    """Return the points as they were logged before the program went back to a checkpoint."""
    return [(step, value + 1) for step, value in points]


def monitors(points, count):
    lengths = np.diff([0, *(step for step, _ in points)])
    rows = [(value, length, index + 1) for index, ((_, value), length) in enumerate(zip(points, lengths))]
    return {f"{env}.monitor.csv": '#{"t_start": 5}\n' + table("r l t", rows[env::count]) for env in range(count)}


# Each takes the points, and a place to cut them at, with two or more on its left and one or more on its right.
LAYOUTS = {
    "csv": lambda p, _: {"a.csv": table("step acc", p)},
    "tabs in a .txt": rows("Epoch TotalEnvSteps acc", lambda s, v: [(s // 10, s, v)], "a.txt", "\t"),
    "decimal commas": lambda p, _: {"a.csv": table("step acc", p, ";").replace(".", ",")},
    "a row for each metric": rows("step tag value", lambda s, v: [(s, "acc", v), (s, "x", 1)]),
    "blanks between": rows("step acc x", lambda s, v: [(s - 1, "", 1), (s, v, "")]),
    "NA between and after": rows("step acc", lambda s, v: [(s, v), (s + 1, "NA")]),
    "episodes": rows("step episode acc", lambda s, v: [(s, 0, v - 1), (s, 1, v + 1)]),
    "phases": rows("step phase acc", lambda s, v: [(s, "train", 0), (s, "val", v)]),
    "going back": lambda p, cut: {"a.csv": table("step acc", [*p[:cut], *overwritten(p[cut:]), *p[cut:]])},
    "json lines": lambda p, _: {"a.jsonl": jsonl(*({"step": s, "acc": v} for s, v in p))},
    "json lists": lambda p, _: {"a.json": json.dumps(dict(zip(("steps", "acc"), zip(*p))))},
    "npz": lambda p, _: {"a.npz": npz(timesteps=[s for s, _ in p], acc=[(v - 1, v + 1) for _, v in p])},
    "versions": lambda p, cut: {
        "version_9/a.csv": table("step acc", [*p[:cut], *overwritten(p[cut:])]),
        "version_10/a.csv": table("step acc", p[cut:]),
    },
    "checkpoints": lambda p, cut: {f"checkpoint-{p[n - 1][0]}/state.json": history(p[:n]) for n in (len(p), cut)},
    "events": lambda p, _: {"events.out.tfevents.1.h": events(p)},
    "events of a restart": lambda p, cut: {
        "events.out.tfevents.10.a": events(p[cut:], tensor=True),
        "events.out.tfevents.9.b": events([*p[:cut], *overwritten(p[cut:])], tensor=True),
    },
    "monitors": lambda p, cut: monitors(p, cut),
}


def read(files):
    contents = {name: data if isinstance(data, bytes) else data.encode() for name, data in files.items()}
    return load.load_open_files(
        lambda: [(name, len(data), io.BytesIO(data)) for name, data in contents.items()], Metric(), {}
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=25)
@given(points=CURVES, share=st.floats(0, 1))
def test_a_curve_is_read_back_unchanged(layout, points, share):
    cut = 2 + int(share * (len(points) - 4))
    held = read(LAYOUTS[layout](points, cut))
    names = ("acc", "val/acc", "log_history.acc", "monitor/return")
    (index,) = [index for index, source in enumerate(held.sources) if source.column in names]
    assert list(zip(*held.curve(index))) == points and not held.skipped


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=6, max_size=30), st.integers(2, 3), st.integers(0, 1))
def test_a_counter_that_restarts_each_epoch_is_counted_through(values, length, first):
    held = read(
        {"a.csv": table("epoch batch acc", [(n // length, first + n % length, v) for n, v in enumerate(values)])}
    )
    assert list(zip(*held.curve(0))) == list(enumerate(values, first))


CELLS = st.sampled_from([0, 1, 2, 3, 10, -1, 0.5, "", "nan", "inf", "NA", "val", "train", "a"])
NAMES = st.lists(
    st.sampled_from(["step", "epoch", "episode", "iter", "fold", "phase", "value", "name", "acc", "r", "l", "t"]),
    min_size=1,
    max_size=4,
)


@example(["step", "acc", "phase"], [[["", 0, "a"]] * 3 + [[10, 0, "b"]], [["", 0, "a"]]])
@example(["step", "acc"], [[[1, 0], [2, 1], [3, 1], [4, 2], [5, 2], [6, 2], [1, 2], [0, 2], [1, 2], [2, 2]]])
@given(NAMES, st.lists(st.lists(st.lists(CELLS, min_size=4, max_size=4), max_size=9), min_size=1, max_size=2))
def test_whatever_a_table_holds_the_steps_of_its_curves_rise(names, files):
    header = " ".join(names)
    held = read(
        {f"version_{n}/eval.csv": table(header, [row[: len(names)] for row in rows]) for n, rows in enumerate(files)}
    )
    for index in range(len(held.sources)):
        steps, values = held.curve(index)
        assert len(steps) == len(values) > 0 and np.isfinite(steps).all() and (np.diff(steps) > 0).all()


@settings(max_examples=25)
@given(CURVES, st.booleans())
def test_an_array_is_read_back_with_or_without_its_steps(points, paired):
    points = [(10_000 * step, value) if paired else (row, value) for row, (step, value) in enumerate(points)]
    held = read({"a.npy": npy(points if paired else [value for _, value in points])})
    assert list(zip(*held.curve(0))) == points
