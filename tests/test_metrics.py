import io
import json
import tarfile

import numpy as np
import pytest

from htsweep import Command, params
from htsweep.results import metrics, readers


def read(name, data):
    curves = readers.reader_for(name)(data if isinstance(data, bytes) else data.encode())
    return {metric: (steps.tolist(), values.tolist()) for metric, (steps, values) in curves.items()}


def npz(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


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
        ("a.json", '{"steps": [10, 20], "return": [1.5, 3]}'),
        ("a.json", '[{"step": 10, "return": 1.5}, {"step": 20, "return": 3}]'),
    ],
)
def test_each_format_gives_the_same_curve(name, data):
    assert read(name, data) == {"return": ([10, 20], [1.5, 3])}


def test_a_full_column_that_ends_in_blanks_has_diverged():
    assert np.isnan(read("a.csv", "step,loss,lr\n1,2,1\n2,3,1\n3,,1\n")["loss"][1][-1])
    assert read("a.csv", "step,loss,test\n1,2,\n2,3,\n3,,1\n")["loss"][1] == [2, 3]


def test_monitor_files_count_steps_from_episode_lengths():
    found = read("0.monitor.csv", '#{"t_start": 1}\nr,l,t\n1.5,10,0.1\n3,5,0.2\n')
    assert found["monitor/return"] == ([10, 15], [1.5, 3])


def test_eval_info():
    info = {"per_episode": [{"episode_ix": 0, "sum_reward": 2, "success": True}], "aggregated": {"pc_success": 50.0}}
    found = read("eval_info.json", json.dumps(info))
    assert found[metrics.guess(found)] == ([0], [50.0])


def test_pickles_are_never_loaded():
    with pytest.raises(ValueError, match="pickled"):
        read("a.npz", npz(step=[1], value=np.array([{}], dtype=object)))


def test_tensorboard_files(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(tmp_path))
    for step, value in ((10, 1.5), (20, 3)):
        writer.add_event(Event(step=step, summary={"value": [{"tag": "return", "simple_value": value}]}))
    writer.close()
    (path,) = tmp_path.iterdir()
    assert read(path.name, path.read_bytes()) == {"return": ([10, 20], [1.5, 3])}


def test_a_name_in_two_files_is_told_apart_by_their_paths():
    curve = {"loss": (np.array([1.0]), np.array([2.0]))}
    assert set(metrics.of_files({"run_7/train.csv": curve, "run_7/val.csv": curve}, []).packed) == {
        "train/loss",
        "val/loss",
    }


def test_parameters_are_typed():
    line = "python -u t.py --lr 1e-3 --n=3 --net 64 32 --shift -1.5 a.b=x --id 010 --seed 4 --py"
    first, second = (Command(tuple(f"{line} {rest}".split())) for rest in ("3.10 --amp", "3.1"))
    found = params.configurations([first, second])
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
    assert params.varying(found.values()) == ["py", "amp"] and found[second]["amp"] is False


def test_a_tarball_that_ends_inside_a_metric_file_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("step,a\n" + "".join(f"{n},{n**3 % 99991}\n" for n in range(200_000)))
    tarball = tmp_path / "results_0.tar.gz"
    with tarfile.open(tarball, "w:gz", compresslevel=1) as archive:
        archive.add(tmp_path / "log.csv", "results/log.csv")
    tarball.write_bytes(tarball.read_bytes()[: tarball.stat().st_size // 2])
    found = metrics.load(str(tarball), None)
    assert not found.packed and "damaged" in found.skipped[0]
