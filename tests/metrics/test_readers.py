"""Each reader of metric files, in the ways that people and programs save them."""

import io
import json
import struct
import tarfile
import tracemalloc

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder, event_file, npy, npz, scalar, tensorboard

from htsweep import Command
from htsweep.config.analysis_settings import Metric
from htsweep.metrics import load
from htsweep.model import parameters

EVENTS = "events.out.tfevents.1.host"


def found(name, data):
    data = data if isinstance(data, bytes) else data.encode()
    return load.load_open_files(lambda: [(name, len(data), io.BytesIO(data))], Metric(), {})


def read(name, data):
    held = found(name, data)
    return {one.column: tuple(part.tolist() for part in held.curve(at)) for at, one in enumerate(held.sources)}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("evaluations.npz", npz(timesteps=[10, 20], results=[[1, 2], [3, 3]])),
        ("a.csv", "step,return\n10,1.5\n20,3\n"),
        ("a.CSV", "\ufeffMy run;\r\n\r\nreturn;Step\r\n1,5;10\r\n;\r\n3,0;20\r\n"),
        ("a.tsv", "global_step\treturn\tnote\n20\t9\tx\n10\t1.5\ty\n20\t3\tz\n"),
        ("progress.csv", "time/total_timesteps,return\n5,\n10,1.5\n20,3\n25,\n"),
        ("a.csv", "step,metric,value\n10,return,1.5\n20,return,3\n"),
        ("a.jsonl", '{"step": 10, "return": 1.5}\n\n{"step": 20, "return": 3, "note": "x"}'),
        ("a.jsonl", '{"step": 10, "return": "1.5"}\n{"step": 20, "return": 3}\n{"step": 30, "re'),
        ("a.txt", "Step\treturn\t\n10\t1.5\t\n20\t3\t\n"),
        ("a.csv", "lr,0.001\nstep,return\n\uff11\uff10,tensor(1.5000)\n20,\"tensor(3., device='cuda:0')\"\n"),
        ("a.csv", "date,step,return\n27.12.2026,10,1.5 %\n28.12.2026,20,3%\n"),
        ("a.npy", npy(np.array([(10, 1.5), (20, 3)], [("step", int), ("return", float)]))),
        (EVENTS, tensorboard([(10, "return", 1.5), (20, "return", 3)])),
        (EVENTS, tensorboard([(10, "return", 1.5, True), (20, "return", 3, True)])),
        ("a.json", '{"steps": [10, 20], "return": [1.5, 3]}'),
        ("a.json", '[{"step": 10, "return": 1.5}, {"step": 20, "return": 3}]'),
    ],
)
def test_each_format_gives_the_same_curve(name, data):
    assert read(name, data) == {"return": ([10, 20], [1.5, 3])}


def test_a_byte_that_is_no_utf_8_costs_no_number():
    assert read("a.csv", "step,note,acc\n1,caf\xe9,5\n2,th\xe9,6\n".encode("latin-1")) == {"acc": ([1, 2], [5, 6])}


@pytest.mark.parametrize(
    "text",
    [
        "step,split,acc\n" + "".join(f"{n},{role},{n / 8}\n" for n in range(40) for role in ("train", "val")),
        "step;acc\n" + "".join(f"{n};{'0,5' if n < 9 else '1.000'}\n" for n in range(40)),
        "step,note,acc\r\n" + "".join(f'{n},"a\r\nb, c",{"" if n % 3 else n}\r\n' for n in range(40)),
    ],
)
def test_a_file_reads_the_same_in_blocks_of_any_size(text, monkeypatch):
    whole = read("a.csv", text)
    for size in range(50, 70):
        monkeypatch.setattr(load, "BLOCK_BYTES", size)
        assert whole and read("a.csv", text) == whole


def test_a_large_table_takes_less_memory_than_five_times_its_size():
    steps = [*range(9999), *range(9000, 150_000)]  # with a restart
    data = ("step,loss,acc\n" + "".join(f"{n},{n / 7:.6f},{n / 9:.6f}\n" for n in steps)).encode()
    tracemalloc.start()
    held = found("a.csv", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(held.curve(0)[1]) == 150_000 and peak < 5 * len(data)


def test_files_that_were_not_read_are_named_if_nothing_else_was_found(tmp_path):
    files = {"history.pkl": b"\x80\x04K\x01.", "model.pt": b"x"}
    assert "not read: history.pkl" in ResultsFolder(tmp_path, files).table(status=2)
    assert ResultsFolder(tmp_path / "other", files | {"a.csv": "step,acc\n1,2\n"}).notes() == []


def test_a_full_column_that_ends_in_blanks_has_diverged():
    assert np.isnan(read("a.csv", "step,loss,lr\n1,2,1\n2,3,1\n3,,1\n")["loss"][1][-1])
    assert read("a.csv", "step,loss,test\n1,2,\n2,3,\n3,,1\n")["loss"][1] == [2, 3]


def test_monitor_files_count_steps_from_episode_lengths():
    found = read("0.monitor.csv", '#{"t_start": 1}\nr,l,t\n1.5,10,0.1\n3,5,0.2\n')
    assert found["monitor/return"] == ([10, 15], [1.5, 3])


def test_eval_info(tmp_path):
    episodes = [{"episode_ix": n, "sum_reward": 49 + 2 * n, "success": True} for n in (0, 1)]
    info = {"per_episode": episodes, "aggregated": {"avg_sum_reward": 50.0, "pc_success": 100.0}}
    assert ResultsFolder(tmp_path, {"eval_info.json": json.dumps(info)}).default() == ([0], [50.0])


def test_pickles_are_never_loaded():
    objects = np.array([{}], dtype=object)
    for held in (found("a.npz", npz(step=[1], value=objects)), found("a.npy", npy(objects))):
        assert not held.sources and "pickled" in held.skipped[0]


def test_a_damaged_array_is_named():
    assert found("a.npy", b"\x93NUMPY\x01\x00\x10\x00{'descr': '<f8' \n").skipped[0].startswith("a.npy: ")


def test_an_array_that_is_cut_off_gives_no_number():
    assert found("a.npy", npy(np.ones((10, 4)))[:-160]).skipped == ["a.npy: the array is cut off"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.log", "step 1 acc=0.5\nstep 2 acc=0."), ("a.txt", "step acc\n1 0.5\n2 0.")]
)
def test_the_last_line_of_a_killed_run_counts_only_if_it_is_whole(name, text):
    held = load.load_open_files(lambda: [(name, len(text), io.BytesIO(text.encode()))], Metric(), {}, killed=True)
    assert held.curve(0)[1].tolist() == [0.5]


def test_tensorboard_files(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(tmp_path))
    for step, value in ((10, 1.5), (20, 3)):
        writer.add_event(Event(step=step, summary={"value": [{"tag": "return", "simple_value": value}]}))
    writer.close()
    (path,) = tmp_path.iterdir()
    assert read(path.name, path.read_bytes()) == {"return": ([10, 20], [1.5, 3])}


def test_only_the_scalars_of_an_event_file_are_read():
    image = {"tag": "i", "image": {"encoded_image_string": b"x" * 999}}
    others = [{"tag": "h", "histo": {"min": 1}}, {"tag": "t", "tensor": {"dtype": 7, "string_val": [b"abcd"]}}, image]
    vector = {"tag": "v", "tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 1}]}, "float_val": [1]}}
    tensors = [
        {"tag": "f", "tensor": {"dtype": 1, "float_val": [2]}},
        {"tag": "d", "tensor": {"dtype": 2, "double_val": [0.1]}},
    ]
    several = {"step": 2**40, "summary": {"value": [*others, vector, *tensors, {"tag": "é" * 99, "simple_value": 0}]}}
    data = event_file(scalar(0, "a", 1), several, {"graph_def": b"g"}, scalar(300, "a", 2), scalar(-1, "b", 3))
    assert read(EVENTS, data) == {
        "a": ([0, 300], [1, 2]), "f": ([2**40], [2]), "d": ([2**40], [0.1]), "é" * 99: ([2**40], [0]), "b": ([-1], [3]),
    }  # fmt: skip


def test_an_event_file_may_be_cut_off_anywhere_but_damage_is_named():
    first, whole = (tensorboard([(step, "a", step) for step in range(1, count)]) for count in (2, 3))
    for cut in (*(whole[:end] for end in range(len(first), len(whole) - 4)), first + bytes(99)):
        assert read(EVENTS, cut) == {"a": ([1], [1])} and not found(EVENTS, cut).skipped
    damaged = first + struct.pack("<Q", 2**40) + whole[len(first) + 8 :]
    assert read(EVENTS, damaged) == {"a": ([1], [1])} and "damaged record" in found(EVENTS, damaged).skipped[0]


def test_images_in_an_event_file_are_not_held_and_count_for_no_limit(tmp_path):
    image = event_file(
        {"step": 1, "summary": {"value": [{"tag": "i", "image": {"encoded_image_string": bytes(2**18)}}]}}
    )
    (tmp_path / EVENTS).write_bytes(image * 100 + tensorboard([(7, "a", 1)]))
    tracemalloc.start()
    with open(tmp_path / EVENTS, "rb") as file:
        held = load.load_open_files(lambda: [(EVENTS, 2**40, file)], Metric(), {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [source.column for source in held.sources] == ["a"] and peak < 8 * len(image)


@pytest.mark.parametrize(
    "text",
    [
        'step,return\n500,0.25\n"1,000","1,234.5"\n',
        "step;return\n500;0,25\n1.000;1.234,5\n",
        "step\treturn\n500\t0,25\n1\u202f000\t1\xa0234,5\n",
        "step;return\n500;0.25\n1'000;1'234.5\n",
        'step,return\n500,"2,5E-01"\n1000,"1234,5"\n',
    ],
)
def test_numbers_as_spreadsheets_save_them(text):
    assert read("a.csv", text) == {"return": ([500, 1000], [0.25, 1234.5])}


def test_a_number_that_reads_two_ways_follows_the_other_columns_or_is_named():
    assert read("a.csv", "step;return;lr\n1;1,234;0,5\n")["return"][1] == [1.234]
    assert read("a.csv", "step;return;lr\n1;1,234;0.5\n")["return"][1] == [1234]
    assert read("a.csv", 'step,return\n"1,000",5\n') == {"return": ([1000], [5])}
    held = found("a.csv", "step;return\n1;1,234\n")
    assert not held.sources and "'1,234' under return could be 1234 or 1.234" in held.skipped[0]


def test_rows_that_are_wider_than_the_header_give_no_number():
    text = "step,return\n0,1\n100,0.03,2\n"
    assert np.isnan(read("a.csv", text)["return"][1][-1]) and "line 3" in found("a.csv", text).skipped[0]


def test_a_cell_that_is_no_number_is_named():
    text = "step,return\n1,(1.5)\n2,2-\n3,#DIV/0!\n"
    np.testing.assert_array_equal(read("a.csv", text)["return"][1], [-1.5, -2, np.nan])
    assert found("a.csv", text).skipped == ["a.csv: '#DIV/0!' under return, which is not a number and counts as NaN"]


def test_half_a_line_from_before_a_resume_costs_only_that_line():
    text = '{"step": 1, "a": 5}\n{"step": 2, "a{"step": 2, "a": 6}\n{"step": 3, "a": 7}\n'
    assert read("a.jsonl", text) == {"a": ([1, 3], [5, 7])} and "line 2" in found("a.jsonl", text).skipped[0]


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_a_headers_letter_case_changes_nothing(tmp_path, case):
    text = case("Epoch,LossQ,AverageEpRet,AverageTestEpRet,TotalEnvInteracts\n0,1,2,3,40\n1,1,2,4,80\n")
    assert ResultsFolder(tmp_path, {"a.csv": text}).default() == ([40, 80], [3, 4])


def test_a_single_column_keeps_the_blank_in_its_name():
    assert list(read("a.csv", "test return\n" + "1\n" * 30)) == ["test return"]


def test_two_columns_of_one_name_are_both_kept():
    assert read("a.csv", "step,loss,loss\n1,2,3\n") == {"loss": ([1], [2]), "loss (2)": ([1], [3])}


def test_a_name_in_two_files_is_told_apart_by_their_paths(tmp_path):
    files = {f"run_7/{name}.csv": "step,loss\n1,2\n" for name in ("train", "val")}
    assert set(ResultsFolder(tmp_path, files).curves()) == {"train/loss", "val/loss"}


def test_pairs_with_a_colon_are_parameters_and_addresses_are_not():
    line = "python t.py --device cuda:0 --env pkg:Toy-v0 --url s3://b/c --gamma 1 --hyperparams gamma:0.9 policy:Mlp"
    commands = [Command((*line.split(), f"learning_rate:{rate}")) for rate in ("1e-3", "0.01")]
    rows = parameters.parse_configurations(commands)
    first = rows[commands[0]]
    assert first.pop("hyperparams") == ("gamma:0.9", "policy:Mlp", "learning_rate:1e-3")
    own = {"device": "cuda:0", "env": "pkg:Toy-v0", "url": "s3://b/c", "gamma": 1}
    assert first == own | {"hyperparams.gamma": 0.9, "policy": "Mlp", "learning_rate": 0.001}
    assert parameters.find_varying(parameters.parse_configurations(commands).values()) == ["learning_rate"]


def test_parameters_are_typed():
    line = "python -u t.py --lr 1e-3 --n=3 --net 64 32 --shift -1.5 a.b=x --id 010 --seed 4 --py"
    first, second = (Command(tuple(f"{line} {rest}".split())) for rest in ("3.10 --amp", "3.1"))
    found = parameters.parse_configurations([first, second])
    assert found[first] == {
        "lr": 0.001,
        "n": 3,
        "net": (64, 32),
        "shift": -1.5,
        "a.b": "x",
        "id": "010",
        "py": "3.10",
        "amp": True,
    }
    assert parameters.find_varying(found.values()) == ["py", "amp"] and found[second]["amp"] is False


def test_a_tarball_that_ends_inside_a_metric_file_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("step,a\n" + "".join(f"{n},{n**3 % 99991}\n" for n in range(200_000)))
    tarball = tmp_path / "results_0.tar.gz"
    with tarfile.open(tarball, "w:gz", compresslevel=1) as archive:
        archive.add(tmp_path / "log.csv", "results/log.csv")
    tarball.write_bytes(tarball.read_bytes()[: tarball.stat().st_size // 2])
    held = load.load_tarball(str(tarball), Metric(), {})
    assert not held.sources and "damaged" in held.skipped[0]


@pytest.mark.slow
def test_an_event_file_of_many_blocks_gives_what_was_written():
    """Tags of one length, in both forms, among summaries of that size that are no scalars and one too large to hold."""
    text = {"summary": {"value": [{"tag": "t", "tensor": {"dtype": 7, "string_val": [b"x"]}}]}}
    video = event_file({"summary": {"value": [{"tag": "v", "image": {"encoded_image_string": bytes(9 * 2**20)}}]}})
    image = event_file({"summary": {"value": [{"tag": "i", "image": {"encoded_image_string": bytes(2**19 + 7)}}]}})
    tags, steps = ["a" * count + end for count in range(12) for end in "xy"], [0, 1, 127, 128, 2**14, 2**33]
    pieces = [
        event_file(text, *(scalar(step, tag, n + step % 5, n % 3 == 0) for n, tag in enumerate(tags))) for step in steps
    ]
    expected = {tag: (steps, [n + step % 5 for step in steps]) for n, tag in enumerate(tags)}
    assert read(EVENTS, image.join(pieces[:3]) + video + image.join(pieces[3:])) == expected
