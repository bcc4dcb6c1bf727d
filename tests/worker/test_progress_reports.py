"""The worker's progress reports match what analysis reads afterwards, and have a bounded cost."""

import json
import math
import os
import random

import numpy as np
import pytest
from helpers.metric_files import ResultsFolder, event_file, jsonl, npz, scalar, tensorboard
from helpers.wandb_files import history, wandb_file
from hypothesis import given
from hypothesis import strategies as st

from htsweep.worker import MAX_REPORT_BYTES
from htsweep.worker.logs import clean_tail
from htsweep.worker.progress import watch
from htsweep.worker.progress.report import ProgressReporter

EVENTS = "runs/a/events.out.tfevents.1700000000.host"
HISTORY = [{"step": 10, "loss": 2.0}, {"step": 10, "eval_accuracy": 0.5}, {"step": 20, "eval_accuracy": 0.75}]
WANDB = wandb_file(history({"val_acc": 0.5}, 0), history({"val_acc": 0.75}, 1))
LAYOUTS = {
    "a plain table": {"results/log.csv": "step,loss,return\n1,9,10\n2,8,20\n3,7,30\n"},
    "a title, semicolons and empty rows": {"log.csv": "My run\n\nStep;Return\n1;10\n\n2;20\n"},
    "a byte order mark and CRLF": {"log.csv": "\ufeffstep,return\r\n1,10\r\n2,20\r\n"},
    "a table in a .txt": {"progress.txt": "Epoch\tAverageEpRet\tTotalEnvInteracts\n0\t1.5\t4000\n1\t2.5\t8000\n"},
    "sparse rows": {
        "logs/version_0/metrics.csv": "epoch,step,train_loss,val_acc\n0,9,3,\n0,9,,0.5\n1,19,2,\n1,19,,0.75\n"
    },
    "decimal commas": {"log.csv": "step;return\n1;0,125\n2;10,5\n"},
    "thousands commas": {"log.csv": 'step,return\n"1,000",5\n"2,000","1,230.5"\n'},
    "tensors": {"log.csv": "epoch,loss\n1,tensor(0.5)\n2,tensor(0.25)\n"},
    "lengths that are no steps": {"log.csv": "episode,steps,reward\n1,30,1\n2,9,2\n3,200,3\n4,20,4\n"},
    "a length that never changes": {"log.csv": "episode,steps,reward\n1,200,5\n2,200,6\n"},
    "no step at all": {"log.csv": "loss\n3\n2\n1\n"},
    "a restart": {"log.csv": "step,return\n1,1\n2,2\n3,3\n4,4\nstep,return\n3,3.5\n4,4.5\n5,5\n"},
    "steps that start again": {"log.csv": "step,return\n10,1\n20,2\n30,3\n40,4\n10,4\n20,5\n30,6\n"},
    "one step twice": {"log.csv": "step,return\n10,1\n20,2\n20,4\n30,5\n"},
    "batches that restart each epoch": {"log.csv": "epoch,batch,loss\n1,1,8\n1,2,7\n2,1,6\n2,2,5\n"},
    "many epochs": {
        "log.csv": "epoch,step,val_acc\n"
        + "".join(f"{n // 50},{n % 50},{'nan' if n % 999 else n}\n" for n in range(9000))
    },
    "many examples": {"log.csv": "id,acc\n" + "".join(f"{n},{int(n > 1499)}\n" for n in range(2000))},
    "two versions": {"version_0/m.csv": "step,acc\n1,1\n2,2\n", "version_1/m.csv": "step,acc\n3,3\n"},
    "printed lines": {"train.log": "lr=0.1\nstep 10 loss: 0.5 val_acc=0.25\nstep 20 loss: 0.25 val_acc=0.75\n"},
    "MLflow": {f"mlruns/1/{'a' * 32}/metrics/val/acc": "1600000000100 0.5 0\n1600000000200 0.75 1\n"},
    "W&B": {"wandb/offline-run-20270101_000000-abc/run-abc.wandb": WANDB},
    "episodes of each evaluation": {"eval.csv": "step,episode,return\n10,0,1\n10,1,3\n20,0,5\n20,1,7\n"},
    "a row for each metric": {"log.csv": "step,metric,value\n1,loss,9\n1,return,2\n2,loss,8\n2,return,4\n"},
    "a column of splits": {"log.csv": "epoch,split,acc\n1,train,0.5\n1,val,0.25\n2,train,1\n2,val,0.75\n"},
    "training beside evaluation": {"train.csv": "step,reward\n1,1\n2,2\n", "eval.csv": "step,reward\n1,5\n2,6\n"},
    "a monitor": {"0.monitor.csv": '#{"t_start": 1, "env_id": "Toy"}\nr,l,t\n5,10,1\n6,20,2\n'},
    "JSON lines": {"m.jsonl": jsonl({"step": 1, "eval": {"return": 1}}, {"step": 2, "eval": {"return": 2}})},
    "JSON lines in a .log": {"m.log": jsonl({"iter": 1, "acc": 0.5}, {"iter": 2, "acc": 0.75})},
    "a JSON history": {"trainer_state.json": json.dumps({"max_steps": 90, "log_history": HISTORY})},
    "JSON columns": {"history.json": json.dumps({"loss": [3, 2, 1], "val_accuracy": [0.25, 0.5, 0.75]})},
    "evaluations.npz": {
        "evaluations.npz": npz(timesteps=[10, 20], results=[[1.0, 3], [5, 7]], ep_lengths=[[9, 9]] * 2)
    },
    "TensorBoard": {
        EVENTS: tensorboard((n, tag, n / 4) for n in (8, 16) for tag in ("losses/value", "charts/episodic_return"))
    },
    "options beside a log": {"config.json": '{"reward": 3}', "log.csv": "step,loss\n1,2\n2,1\n"},
}


class Run:
    def __init__(self, **metric):
        os.makedirs("work/results")
        self.logs = ("out", "err")
        for log in self.logs:
            open(log, "w").close()
        self.watch = watch.MetricWatcher({"name": "", "file": "", "step": "", "pattern": "", **metric}, {}, self.logs)
        self.reporter = ProgressReporter(0, 0)

    def write(self, name, content, mode="wb"):
        os.makedirs(os.path.dirname(f"work/{name}"), exist_ok=True)
        with open(f"work/{name}", mode) as file:
            file.write(content if isinstance(content, bytes) else content.encode())

    def poll(self):
        """The main metric's steps and values."""
        self.reporter.update(self.watch.poll(os.path.abspath("work")))
        self.text = self.reporter.encode(self.logs, [])
        self.summary, self.details = map(json.loads, self.text.splitlines())
        return next(((curve["steps"], curve["values"]) for curve in self.details["curves"]), None)


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_the_reported_curve_is_the_one_that_analysis_finds(tmp_path, files):
    run = Run()
    for name, content in files.items():
        run.write(name, content)
    assert run.poll() == ResultsFolder(tmp_path / "home", files).default()


@pytest.mark.parametrize("layout", [name for name, files in LAYOUTS.items() if len(files) == 1 and "many" not in name])
def test_a_file_may_be_polled_at_any_byte(layout):
    ((name, content),) = LAYOUTS[layout].items()
    data, run = content if isinstance(content, bytes) else content.encode(), Run()
    for at in range(0, len(data), 7):
        run.write(name, data[at : at + 7], "ab")
        piecewise = run.poll()
    run.watch.files.clear()
    assert piecewise and piecewise == run.poll()


def test_half_a_number_is_no_value():
    run = Run()
    run.write("log.csv", "step,return\n1,100\n2,2")
    assert run.poll() == ([1], [100])
    run.write("log.csv", "00\n", "ab")
    assert run.poll() == ([1, 2], [100, 200])


def test_a_file_that_is_written_again_is_read_again():
    run = Run()
    run.write("log.csv", "step,loss\n1,5\n")
    run.poll()
    run.write("log.csv", "step,loss,return\n1,5,\n2,4,7\n")
    assert run.poll() == ([2], [7])


def test_the_metric_setting_is_used():
    run = Run(name="loss", step="tokens")
    run.write("log.csv", "step,tokens,loss,return\n1,50,9,1\n2,90,8,2\n")
    assert run.poll() == ([50, 90], [9, 8])


def test_what_a_program_prints_is_read_by_the_pattern():
    run = Run(name="score", pattern=r"it (?P<step>\d+): (?P<value>\S+)")
    run.write("log.csv", "step,return\n1,1\n")
    run.write("../err", "hello\nit 5: 0.5,\n\x1b[1mit 6: 0.75\x1b[0m\n")
    assert run.poll() == ([5, 6], [0.5, 0.75])


def test_the_pattern_searches_stderr_only_if_stdout_has_no_match():
    run = Run(name="score", pattern=r"got (?P<value>\S+)")
    run.write("../out", "got 1\n")
    run.write("../err", "got 2\n")
    assert run.poll() == ([0], [1]) and len(run.details["curves"]) == 1


def test_what_a_program_prints_is_read_until_it_writes_a_metric_file():
    run = Run()
    run.write("../out", "step 5 loss: 0.5\n")
    assert run.poll() == ([5], [0.5])
    run.write("log.csv", "step,zeta\n1,7\n")
    assert run.poll() == ([1], [7])


def test_a_long_curve_is_thinned_and_its_rare_evaluations_are_kept(monkeypatch):
    monkeypatch.setattr(watch, "MAX_CELLS", 2000)
    run = Run()
    for start in range(0, 9000, 1000):
        rows = (f"{n},{n / 4},{'' if n % 1000 else n}\n" for n in range(start, start + 1000))
        run.write("log.csv", "step,loss,val_acc\n" * (not start) + "".join(rows), "ab")
        curve = run.poll()
    assert curve == (list(range(0, 9000, 1000)),) * 2
    (file,) = run.watch.files.values()
    assert len(file.reader.table.numbers["step"].rows) < 2000


def test_the_monitors_of_a_vector_count_the_steps_of_all():
    run = Run()
    for number in range(4):
        run.write(f"{number}.monitor.csv", "r,l,t\n5,10,1\n6,10,2\n")
    assert run.poll() == (list(range(10, 90, 10)), [5] * 4 + [6] * 4) and not run.details["curves"][0]["estimated"]


def test_files_that_the_run_was_given_and_pipes_are_not_read():
    run = Run()
    run.write("data.csv", "step,return\n1,1\n")
    status = os.stat("work/data.csv")
    run.watch.initial_stamps["work/data.csv"] = [status.st_size, status.st_mtime_ns, status.st_mode]
    os.mkfifo("work/pipe.csv")
    assert run.poll() is None


LARGE = {
    "log.csv": lambda steps: "step,return\n" + "".join(f"{n},{n % 1000}\n" for n in steps),
    "log.jsonl": lambda steps: jsonl(*({"step": n, "return": n % 1000} for n in steps[::4])),
    EVENTS: lambda steps: event_file(*(scalar(n, "return", n % 1000) for n in steps[::20])),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_file_is_sampled_all_along_and_its_end_is_exact(name, monkeypatch):
    run, read, plan = Run(), [], watch._plan_reads
    monkeypatch.setattr(watch, "_plan_reads", lambda *given: [read.append(one[1]) or one for one in plan(*given)])
    monkeypatch.setattr(watch, "BYTES_PER_POLL", 32768)
    run.write(name, LARGE[name](range(60_001)))
    steps, values = run.poll()
    assert 0 < sum(read) <= 32768 < os.path.getsize(f"work/{name}") / 4
    assert values == [step % 1000 for step in steps] and steps[-1] == 60_000
    assert len(steps) <= 100 and max(np.diff(steps)) < 3000


def test_skipped_rows_are_estimated():
    run = Run()
    run.write("log.csv", "loss\n" + "0.123456\n" * 100_000)
    assert run.poll()[0][-1] == pytest.approx(100_000, rel=0.01) and run.details["curves"][0]["estimated"]


def test_a_report_has_a_bounded_size_whatever_the_run_writes():
    run, names = Run(), ["return", *("\u00e9" * 150 + str(n) for n in range(300))]
    run.write("log.jsonl", jsonl(*({"step": n, **dict.fromkeys(names[: 20 if n else 301], n / 7)} for n in range(9))))
    for log in run.logs:
        run.write(f"../{log}", random.Random(0).randbytes(50_000).replace(b"\r", b""))
    assert run.poll()[0][-1] == 8 and len(run.text) <= MAX_REPORT_BYTES


@pytest.mark.parametrize(
    ("rows", "broken"),
    [("1,1,1 2,1,nan", "return"), ("1,1,1 2,inf,1", "loss"), ("1,nan,1 2,nan,1", ""), ("1,1,nan 2,1,1", "")],
)
def test_a_metric_that_has_turned_nan_is_named(rows, broken):
    run = Run()
    run.write("log.csv", "\n".join(["step,loss,return", *rows.split(), ""]))
    run.poll()
    assert run.summary["latest"]["broken"] == broken
    assert run.summary["latest"]["value"] == (None if broken == "return" else 1)


def test_the_rate_is_measured_since_the_latest_start(monkeypatch):
    run = Run()
    for now, rows in ((100, "step,return\n5000,1\n"), (110, "5200,1\n"), (150, ""), (160, "5600,1\n"), (170, "")):
        monkeypatch.setattr("time.time", lambda now=now: now)
        run.write("log.csv", rows, "ab")
        run.poll()
    assert math.isclose(run.summary["latest"]["rate"], 10) and run.summary["moved"] == 160


@given(st.integers(0, 60), st.integers(0, 60))
def test_no_part_of_a_secret_is_at_either_edge_of_a_reported_log(start, end):
    log = b"key=ABCDEFGHIJKL and again ABCDEFGHIJKL\nand ABCDEFGHIJKL"
    piece = log[start:end]
    if piece not in b"BCDEFGHIJK":  # a window that lies within a secret is far smaller than any that is shown
        assert not set(clean_tail(piece, ["ABCDEFGHIJKL"], cut=start > 0)) & set("ABCDEFGHIJKL")
