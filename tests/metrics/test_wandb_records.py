"""W&B's run files are parsed into plain records, whole or in pieces."""

import io
import math

import pytest
from helpers import wandb_files as wb
from helpers.wandb_files import field, wandb_file

from htsweep.engine.files.strip_wandb import copy_numbers
from htsweep.worker.metrics.readers.protobuf import read_fields
from htsweep.worker.metrics.readers.wandb_records import RecordParser


def parse(data, piece=10**9):
    parser = RecordParser()
    return [record for start in range(0, len(data), piece) for record in parser.feed(data[start : start + piece])]


def rows(data, piece=10**9):
    histories = (values for kind, values in parse(data, piece) if kind == "history")
    return [{name: value for name, value in row.items() if not name.startswith("_")} for row in histories]


def test_each_kind_of_record():
    data = wandb_file(
        wb.run("abc", {"lr": 0.1, "model": {"depth": 2, "_type": "mlp"}, "layers": [64, 32]}),
        wb.stats({"cpu": 50}),
        wb.define_metric("epoch"),
        wb.define_metric("val/*", "epoch"),
        wb.define_metric("acc", "frames"),
        wb.summary({("_wandb", "runtime"): 0, "_runtime": 0}),
        wb.summary({("loss",): 0.5}, from_history=True),
        wb.history({"loss": 0.5}, step=3),
        wb.console("loss 7"),
        field(16, field(4, "mailbox")) + wb.config({"lr": 0.2}),
        wb.summary({"best": {"acc": 0.9}}, removed=["old"]),
        wb.exit_(0),
        wb.exit_(-9),
    )
    assert parse(data) == [
        ("run", {"id": "abc"}),
        ("config", {"lr": 0.1, "model.depth": 2, "model._type": "mlp", "layers": [64, 32]}),
        ("metric", {"val/*": "epoch"}),
        ("metric", {"acc": "frames"}),
        ("history", {"loss": 0.5, "_step": 3, "_runtime": 0.3, "_timestamp": 1.7e9 + 3}),
        ("config", {"lr": 0.2}),
        ("summary", {"best.acc": 0.9, "old": None}),
        ("exit", {"code": 0}),
        ("exit", {"code": -9}),
    ]


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        ({"a": {"b": {"c": 1}, "none": {}}, "val/acc": 2}, {"a.b.c": 1, "val/acc": 2}),
        ({("a", "b", "c"): 1, ("a", "b"): 2, ("val/acc",): 3}, {"a.b.c": 1, "a.b": 2, "val/acc": 3}),
        ({("a", "x" * 200): 1, ("a", "y" * 200): 2, ("a",): 3}, {"a." + "x" * 200: 1, "a." + "y" * 200: 2, "a": 3}),
        ({"é": 'a,"b"]', "long": "z" * 300, "inf": -math.inf}, {"é": 'a,"b"]', "long": "z" * 300, "inf": -math.inf}),
        ({"image": {"_type": "image-file", "width": 8}, "images": 1}, {"images": 1}),
        ({("image", "width"): 8, ("image", "_type"): "image-file", ("images",): 1}, {"images": 1}),
    ],
)
def test_names_and_values(logged, expected):
    assert rows(wandb_file(wb.history(logged, 0), wb.history(logged, 1))) == [expected, expected]


def test_nan_stays_nan():
    assert math.isnan(rows(wandb_file(wb.history({"loss": math.nan}, 0)))[0]["loss"])


def test_a_file_with_only_typed_values_is_refused():
    with pytest.raises(ValueError, match="typed values"):
        parse(wandb_file(field(2, field(1, field(2, "a") + field(6, 0.1)))).replace(b"\xbe\0", b"\xbe\1", 1))


@pytest.mark.parametrize("piece", [1, 1000, wb.BLOCK_SIZE, 10**9])
def test_a_record_of_several_blocks_in_pieces(piece):
    logged = [{"a": 1}, {f"metric{number}": number for number in range(3500)}, {"a": 2}]
    data = wandb_file(*(wb.history(row, step) for step, row in enumerate(logged)))
    assert len(data) > 2 * wb.BLOCK_SIZE
    assert rows(data, piece) == logged


@pytest.mark.parametrize("room", range(9))
def test_the_end_of_a_block(room):
    filler = wb.console("x" * (wb.BLOCK_SIZE - 24 - room))
    assert len(wandb_file(filler)) == wb.BLOCK_SIZE - room
    data = wandb_file(filler, wb.history({"a": 1}, 0))
    assert rows(data) == rows(data, wb.BLOCK_SIZE - 3) == [{"a": 1}]


def test_a_file_may_end_anywhere_or_in_zeros():
    first = wb.history({"a": 1}, 0)
    data, size = wandb_file(first, wb.history({"a": 2}, 1)), len(wandb_file(first))
    for end in range(len(data)):
        assert rows(data[:end]) == [{"a": 1}] * (end >= size)
    assert rows(data + bytes(5000), 1000) == [{"a": 1}, {"a": 2}]


def test_no_changed_byte_gives_a_wrong_number():
    first = wb.history({"a": 1}, 0)
    data = wandb_file(first, wb.console("x" * wb.BLOCK_SIZE))
    for at in range(len(wandb_file(first))):
        with pytest.raises(ValueError, match=r"damaged|not a W&B"):
            parse(data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :])


@pytest.mark.parametrize("item", [field(16, "1,2"), field(16, "{"), field(16, 1), b"\x82\x01\x09"])
def test_a_bad_value_is_damage(item):
    with pytest.raises(ValueError, match="damaged"):
        parse(wandb_file(field(2, field(1, field(1, "a") + item))))


def test_protobuf_fields():
    data = field(1, -2) + field(200, b"x" * 300) + field(2, 1.0) + b"\x1dabcd"
    assert list(read_fields(data)) == [(1, -2), (200, b"x" * 300), (2, b"\0\0\0\0\0\0\xf0?"), (3, b"abcd")]
    for damaged in (data[:-1], b"\x08", b"\x08\x80", b"\x0b", b"\x0a" + wb.varint(-1)):
        with pytest.raises(ValueError, match="damaged"):
            list(read_fields(damaged))


def test_a_copy_for_a_bundle_has_the_numbers_and_no_text():
    secret, wide = "hunter2hunter2", {f"metric{number}": number for number in range(3500)}
    curves = [wb.history({"acc": step / 7}, step) for step in range(600)]
    kept = [wb.define_metric("val/*", "epoch"), wb.history(wide, 0), *curves, wb.exit_(-9)]
    original = wandb_file(
        wb.run("abc", {"key": secret}), wb.console(secret), wb.summary({"a": {"b": 1}, "text": secret}), *kept
    )
    copy = io.BytesIO()
    copy_numbers(io.BytesIO(original), copy)
    assert parse(copy.getvalue()) == parse(wandb_file(wb.run("abc"), wb.summary({"a.b": 1}), *kept))
    assert secret.encode() not in copy.getvalue()
