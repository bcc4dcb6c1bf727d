"""The files of popular libraries, and lines that a program prints, give the numbers that the program reported."""

import gzip
import json
import tarfile

import pytest
from helpers import wandb_files as wandb
from helpers.metric_files import ResultsFolder

import htsweep

RUN_IDS = ("a" * 31 + "{seed}", "0" * 31 + "{seed}")


def wandb_run(run_id, *records, time="000000"):
    return {f"wandb/offline-run-20270101_{time}-{run_id}/run-{run_id}.wandb": wandb.wandb_file(*records)}


def test_wandb_gives_its_history_over_the_step_that_the_program_defined(tmp_path):
    rows = [
        wandb.history({"loss": 2}, 0),
        wandb.history({"epoch": 1, "val/acc": 0.5}, 1),
        wandb.history({"loss": 1}, 2),
        wandb.history({"epoch": 2, "val/acc": 0.75}, 3),
    ]
    files = wandb_run("x{seed}", wandb.define_metric("val/*", "epoch"), *rows, wandb.summary({"test_acc": 0.25}))
    files["wandb/offline-run-20270101_000000-x{seed}/files/wandb-summary.json"] = '{"val/acc": 0.75, "_step": 3}'
    sweep = ResultsFolder(tmp_path, files, files)
    curves = sweep.curves()
    assert sweep.default() == curves["val/acc"] == ([1, 2], [0.5, 0.75])
    assert curves["loss"] == ([0, 2], [2, 1]) and curves["test_acc"] == ([0], [0.25])


def test_wandbs_summary_adds_no_copy_where_the_run_is_wandbs_own_folder(tmp_path):
    files = {
        "run-x.wandb": wandb.wandb_file(wandb.history({"acc": 0.25}, 0), wandb.history({"acc": 0.5}, 1)),
        "files/wandb-summary.json": '{"acc": 0.5, "_step": 1}',
    }
    curves = ResultsFolder(tmp_path, files).curves()
    assert {name: curves[name] for name in curves if "acc" in name} == {"acc": ([0, 1], [0.25, 0.5])}


def test_a_value_that_the_program_put_in_wandbs_summary_is_shown_beside_the_last_one(tmp_path):
    files = wandb_run(
        "x", wandb.history({"acc": 0.75}, 0), wandb.history({"acc": 0.5}, 1), wandb.summary({"acc": 0.75})
    )
    assert ResultsFolder(tmp_path, files).finals() == {"acc": 0.5, "summary.acc": 0.75}


def test_a_bundle_has_the_numbers_of_a_wandb_file_and_not_its_output(local):
    records = wandb.console("private words"), wandb.history({"acc": 0.5}, 0)
    local.write("p.sh", "mkdir -p wandb/run-20270101_000000-x; cp made.bin wandb/run-20270101_000000-x/run-x.wandb")
    (local.root / "made.bin").write_bytes(wandb.wandb_file(*records))
    local.sweep("bash p.sh")
    local.cli("submit", "s")
    local.cli("bundle", "s", "-o", "s.tar.gz")
    assert htsweep.runs(local.root / "s.tar.gz", project=local.root)["final"][0] == 0.5
    with tarfile.open(local.root / "s.tar.gz") as bundle:
        (results,) = (member for member in bundle if member.name.endswith("results_0.tar.gz"))
        assert b"private words" not in gzip.decompress(bundle.extractfile(results).read())


@pytest.mark.slow
def test_a_printed_log_is_kept_by_prune_and_bundle_only_where_it_is_read(local):
    local.write("p.sh", 'echo acc=5 > a.log; touch a.tfevents.1; [ "$2" = 0 ] || printf "step,acc\\n1,7\\n" > b.csv')
    local.sweep("bash p.sh")
    local.cli("submit", "s", 2)
    local.cli("bundle", "s", "-o", "s.tar.gz")
    local.cli("prune", "s", "--files", "*.log", "--yes")
    for source in ("s", local.root / "s.tar.gz"):
        assert htsweep.runs(source, project=local.root)["final"].tolist() == [5, 7]
    assert [path.read_text() for path in local.results().rglob("a.log")] == ["acc=5\n"]


def test_a_resumed_wandb_run_is_one_curve_and_two_runs_are_two(tmp_path):
    first, second = ([wandb.history({"acc": acc + step}, step) for step in (0, 1)] for acc in (1, 3))
    resumed = ResultsFolder(tmp_path, wandb_run("x", *first) | wandb_run("x", *second, time="010000"))
    assert resumed.default() == ([0, 1, 2, 3], [1, 2, 3, 4])
    folds = wandb_run("z{seed}", *first) | wandb_run("b{seed}", *second, time="010000")
    assert ResultsFolder(tmp_path / "folds", folds, folds).finals() == {"run-1/acc": 2, "run-2/acc": 4}


def test_the_wandb_runs_that_a_program_starts_after_each_checkpoint_are_one_curve(tmp_path):
    first, second = ([wandb.history({"acc": acc + step}, step) for step in (0, 1)] for acc in (1, 3))
    files = wandb_run("zzz", *first) | wandb_run("yyy", *second, time="010000")
    files["before-checkpoint-files.json"] = json.dumps([list(files)])
    assert ResultsFolder(tmp_path, files).default() == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_two_results_that_are_equal_by_chance_are_both_kept(tmp_path):
    files = {f"{split}/metrics.json": '{"acc": 1}' for split in ("train", "val")}
    assert set(ResultsFolder(tmp_path, files).curves()) == {"train/acc", "val/acc"}


def test_mlflow_without_steps_out_of_order_with_data_sets_and_with_a_logged_model(tmp_path):
    run = f"mlruns/1/{RUN_IDS[0]}"
    files = {
        f"{run}/metrics/train/loss": "1600000000100 3.0 0\n1600000000200 2.0 0\n1600000000300 1.0 0\n",
        f"{run}/metrics/acc": "1600000000100 0.75 1 train d1\n1600000000200 0.5 1 test d2\n",
        f"{run}/metrics/late": "1600000000100 1.0 0\n1600000000200 2.0 5\n1600000000300 3.0 3\n",
        f"{run}/params/results.json": '{"val_acc": 9}',
        f"mlruns/1/models/m-{RUN_IDS[1]}/metrics/acc": f"1600000000100 0.75 1 {RUN_IDS[0]}\n",
    }
    assert ResultsFolder(tmp_path, files).curves() == {
        "train/loss": ([0, 1, 2], [3, 2, 1]), "train/acc": ([1], [0.75]), "test/acc": ([1], [0.5]),
        "late": ([0, 3, 5], [1, 3, 2]),
    }  # fmt: skip


def test_the_mlflow_runs_of_one_program_are_numbered_by_their_start(tmp_path):
    files = {f"mlruns/1/{run}/metrics/acc": f"16000000{n}0000 {n} 0\n" for n, run in enumerate(RUN_IDS, 1)}
    assert ResultsFolder(tmp_path, files, files).finals() == {"run-1/acc": 1, "run-2/acc": 2}


def test_dvclive_names_a_metric_by_its_path_and_keeps_what_only_the_summary_has(tmp_path):
    files = {
        "dvclive/plots/metrics/train/acc.tsv": "timestamp\tstep\tacc\n1600000000100\t0\t0.75\n",
        "dvclive/plots/metrics/val/acc.tsv": "step\tacc\n0\t0.25\n1\t0.5\n",
        "dvclive/metrics.json": '{"train": {"acc": 0.75}, "val": {"acc": 0.5}, "test_acc": 0.125}',
    }
    assert ResultsFolder(tmp_path, files).curves() == {
        "train/acc": ([0], [0.75]), "val/acc": ([0, 1], [0.25, 0.5]), "test_acc": ([0], [0.125]),
    }  # fmt: skip


def test_sacred_gives_its_result_and_nothing_about_the_machine(tmp_path):
    run = {"experiment": {"name": "a"}, "status": "COMPLETED", "host": {"gpus": {"score": 9}}, "result": 0.5}
    metrics = {"loss": {"steps": [5, 9], "timestamps": ["", ""], "values": [2, 1]}}
    sweep = ResultsFolder(tmp_path, {"1/run.json": json.dumps(run), "1/metrics.json": json.dumps(metrics)})
    assert sweep.curves() == {"loss": ([5, 9], [2, 1]), "result": ([0], [0.5])}
    assert sweep.runs(metric="loss.values")["final"][0] == 1


def test_the_trainer_without_evaluation_is_scored_by_its_last_loss_and_not_by_its_mean(tmp_path):
    totals = {"train_runtime": 9, "train_loss": 1.5, "step": 20}
    state = {"max_steps": 20, "log_history": [{"loss": 2, "step": 10}, {"loss": 1, "step": 20}, totals]}
    files = {"trainer_state.json": state, "train_results.json": totals, "all_results.json": totals}
    assert ResultsFolder(tmp_path, {name: json.dumps(files[name]) for name in files}).default() == ([10, 20], [2, 1])


def test_a_group_of_lm_eval_goes_before_its_subtasks(tmp_path):
    scores = {"quiz": 0.5, "quiz_test_a": 0.25, "quiz_b": 0.75}
    results = {task: {"alias": task, "acc,none": acc, "acc_stderr,none": "N/A"} for task, acc in scores.items()}
    document = {"results": results, "group_subtasks": {"quiz": list(scores)[1:]}, "versions": {}, "n-shot": {"quiz": 5}}
    files = {
        "m/results_2027-01-01T10-00-00.1.json": json.dumps(document),
        "m/samples_quiz_b_2027-01-01T10-00-00.1.jsonl": '{"doc_id": 0, "acc": 1}\n',
    }
    assert ResultsFolder(tmp_path, files).runs()[["metric", "final"]].values.tolist() == [["quiz/acc", 0.5]]


@pytest.mark.parametrize(
    ("name", "header"),
    [("progress.csv", "time/total_timesteps,rollout/ep_rew_mean,x"), ("version_0/metrics.csv", "step,val_acc,epoch")],
)
def test_an_empty_cell_of_stable_baselines_or_lightning_is_no_divergence(tmp_path, name, header):
    assert ResultsFolder(tmp_path, {name: f"{header}\n1,5,0\n2,6,1\n3,,2\n"}).default() == ([1, 2], [5, 6])


def test_a_monitor_is_scored_by_its_last_hundred_episodes(tmp_path):
    episodes = "".join(f"{12 if n == 149 else 500},500,{n}\n" for n in range(150))
    sweep = ResultsFolder(tmp_path, {"0.monitor.csv": '#{"t_start": 1}\nr,l,t\n' + episodes})
    assert sweep.runs()["final"][0] == pytest.approx(495.12) and sweep.default()[1][-1] == 12
    assert sweep.runs(score="last:1")["score"][0] == 12 and "last 100 episodes" in sweep.table()


BOX = "---\n| rollout/ | |\n| ep_rew_mean | {} |\n| time/ | |\n| iterations | 1 |\n| total_timesteps | {} |\n---\n"
PRINTED = {
    "pairs": ("step 10 loss: 0.3 val_acc=0.5\nstep 20 loss: 0.2 val_acc=0.9\n", "val_acc", [10, 20], [0.5, 0.9]),
    "words": ("step 0: train loss 4.2, val loss 4.5\niter 1: loss 4.1, time 20ms\n", "val/loss", [0], [4.5]),
    "the epoch on a line of its own": (
        "Epoch 1/2\n9/9 - 2s 20ms/step - loss: 0.9 - val_loss: 0.8\nEpoch 2/2\n9/9 - loss: 0.7 - val_loss: 6e-01\n",
        "val_loss", [1, 2], [0.8, 0.6]),
    "a fraction, and a role for the whole line": (
        "Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.5\n\nTest set: Average loss: 0.1, Accuracy: 9800/10000 (98%)\n",
        "test/Accuracy", [1], [0.98]),
    "dictionaries": ("{'loss': 2.0, 'epoch': 0.5}\n{'eval_loss': '1.5', 'epoch': 1.0}\n", "eval_loss", [1], [1.5]),
    "a logger's prefix, colours and thousands": (
        "2027-01-01 10:00:00,123 INFO train.py:12 \x1b[1mstep=1,000\x1b[0m episodic_return=[22.]\n"
        "2027-01-01 10:00:09,456 INFO train.py:12 step=2k episodic_return=tensor(-3.5)\n",
        "episodic_return", [1000, 2000], [22, -3.5]),
    "options, and the best so far": (
        "Namespace(epochs=9, loss_weight=2)\nepoch 1 acc 0.5 best acc 0.5\nepoch 2 acc 0.25 best acc 0.5\n",
        "acc", [1, 2], [0.5, 0.25]),
    "a progress bar": ("epoch 1 loss=9\repoch 1 loss=2\nEpoch 2 loss=1\n", "loss", [1, 2], [2, 1]),
    "the program's source before its log": (
        "def f():\n    return 1.0\nstep:0/9 val_loss:9.5\nstep:9/9 val_loss:3.25\n", "val_loss", [0, 9], [9.5, 3.25]),
    "a heading for the next line": (
        "Epoch 1\nloss: .1 acc: .9\nValidation:\nloss: .5 acc: .6\nEpoch 2\nloss: .1 acc: 1\n",
        "validation/acc", [1], [0.6]),
    "a rank in a name": ("epoch 1, top 1 acc: 0.25\n", "top1_acc", [1], [0.25]),
    "batches, and then their epoch": (
        "epoch 1 AUC: 0.25\nepoch 1 done, AUC: 0.5\nepoch 2 AUC: 0\nepoch 2 done, AUC: 1\n", "AUC", [1, 2], [0.5, 1]),
    "a sentence": ("[1, 50] loss: 1.5\nAccuracy of the net on the 500 test images: 55 %\n", "test/Accuracy", [0], [55]),
    "is, in place of a colon": (
        "Epoch 1, val mse is 0.5.\nEpoch 2, the val mse is: 0.25.\n", "val/mse", [1, 2], [0.5, 0.25]),
    "source code in a warning": (
        "Starting epoch 0\n    def __len__(self):\n        return 10\nEpoch 0 loss 2\n", "loss", [0], [2]),
    "is, before a tensor": ("Epoch 1, loss is tensor(0.5)\nEpoch 2, loss is  .25\n", "loss", [1, 2], [0.5, 0.25]),
    "a tensor": ("Epoch 1, loss: tensor(0.5, grad_fn=<MeanBackward0>)\n", "loss", [1], [0.5]),
    "an indented return": ("Episode 1\n  return = 5\nEpisode 2\n  return : 7\n", "return", [1, 2], [5, 7]),
    "a number before its counter": ("1 epoch, LOSS 0.5\n2 epoch, LOSS 0.25\n", "LOSS", [1, 2], [0.5, 0.25]),
    "an acronym": ("Iter 1: SR 40%\nIter 2: SR 43.5%\n", "SR", [1, 2], [40, 43.5]),
    "evaluating": ("Episode: 1, Score: -7\nEvaluating...  Score: -3\n", "evaluating/Score", [1], [-3]),
    "a short word for validation": ("Epoch: 1 | Train Loss: 3 Vali Loss: 7 Test Loss: 4\n", "vali/Loss", [1], [7]),
    "a rate": ("epoch 1\nsuccess rate 0.25\nepoch 2\nsuccess rate 0.5\n", "success_rate", [1, 2], [0.25, 0.5]),
    "no-break spaces": ("Epoch\xa01, val\xa0mse is\xa00.5\n", "val/mse", [1], [0.5]),
    "one result": ("done\naccuracy: 91.5%\n", "accuracy", [0], [91.5]),
    "Stable-Baselines3's box": (
        BOX.format(21.5, 2048) + BOX.format(30, 4096), "rollout/ep_rew_mean", [2048, 4096], [21.5, 30]),
}  # fmt: skip


@pytest.mark.parametrize("case", PRINTED.values(), ids=PRINTED)
def test_printed_lines_are_read_without_a_pattern(tmp_path, case):
    text, name, *curve = case
    sweep = ResultsFolder(tmp_path, {"train.log": text})
    assert sweep.runs()["metric"][0] == name and list(sweep.default()) == curve


def test_the_rows_of_a_printed_metric_are_its_own_values(tmp_path):
    sweep = ResultsFolder(tmp_path, {"train.log": "loss: 3\nloss: 2\nval acc: 0.25\nloss: 1\nloss: 1\nval acc: 0.5\n"})
    assert sweep.curves(metric="val/acc", step="(row + 1) * 100") == {"val/acc": ([100, 200], [0.25, 0.5])}


def coco_summary(kind, *values):
    limits = ("0.50:0.95 | area=   all", "0.50      | area=   all", "0.50:0.95 | area= small")
    lines = (f" Average Precision  (AP) @[ IoU={at} | maxDets=100 ] = {value}\n" for at, value in zip(limits, values))
    return f"IoU metric: {kind}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "finals"),
    [
        (
            "Epoch: 1 loss: 3\n" + coco_summary("bbox", 0.5, 0.75, 0.25) + coco_summary("segm", 0.375, 0.625, 0.125),
            {"val/bbox/AP": 0.5, "val/bbox/AP50": 0.75, "val/segm/AP": 0.375, "val/segm/AP50": 0.625},
        ),
        ("Epoch 1\nINFO - accuracy | 0.75 | 0.5\n", {"accuracy": 0.75, "accuracy (2)": 0.5}),
        ("Epoch 1\nreward | 1 | 2\nEpoch 2\nreward | -1 | 2e-3", {"reward": -1, "reward (2)": 0.002}),
        ("1 epoch, ACC 91%, EER 5.5%, bestEER 4%\n", {"ACC": 91, "EER": 5.5}),
    ],
    ids=["COCO's summary", "two values side by side", "any two numbers", "an error rate"],
)
def test_printed_scores_that_tie_are_all_shown(tmp_path, text, finals):
    assert ResultsFolder(tmp_path, {"train.log": text}).finals() == finals


@pytest.mark.parametrize("line", ["val mse is {}", "val mse | 1 | {}"])
def test_a_printed_nan_stays_in_the_curve(tmp_path, line):
    text = f"Epoch 1\n{line.format(0.5)}\nEpoch 2\n{line.format('nan')}\n"
    *_, (steps, values) = ResultsFolder(tmp_path, {"train.log": text}).curves(metric="*").values()
    assert steps == [1, 2] and str(values) == "[0.5, nan]"


def test_a_score_for_which_coco_had_no_objects_is_no_value(tmp_path):
    sweep = ResultsFolder(tmp_path, {"train.log": coco_summary("bbox", 0.5, 0.75, "-1.000")})
    assert set(sweep.curves()) == {"val/bbox/AP", "val/bbox/AP50"}


def test_the_line_of_one_class_is_a_metric_of_its_own(tmp_path):
    assert ResultsFolder(tmp_path, {"a.log": "f1: 0.5\ncat: f1: 0.25\n"}).finals() == {"f1": 0.5, "cat/f1": 0.25}


def test_the_value_of_one_batch_is_not_taken_for_the_score(tmp_path):
    text = "Epoch: [0][9/10]\tAcc@1 80.0 (78.0)\nTest: [9/10]\tAcc@1  58.00 ( 51.45)\n * Acc@1 50.8\n"
    assert ResultsFolder(tmp_path, {"train.log": text}).finals() == {"test/Acc@1_of_batch": 58, "Acc@1": 50.8}


@pytest.mark.parametrize(
    "text",
    [
        "Using 4 GPUs, version 2.1.0\nThe loss did not improve from 0.3\nsaved at 12:30:01\n",
        "{'val_acc': [0.25, 0.5]}\n",
        "train/val loss: 0.33/3.00\n",
        "loss: 0,512\n",
    ],
)
def test_prose_and_unclear_numbers_are_no_metrics(tmp_path, text):
    assert "no metrics were found" in ResultsFolder(tmp_path, {"train.log": text}).table(status=2)


@pytest.mark.slow
def test_what_a_run_printed_is_read_unless_it_has_a_metric_file_and_goes_into_a_bundle(local):
    lines = "for n in $(seq 300); do echo step $n val_acc=$((n + $2)) >&2; done\n"
    local.write("p.sh", lines + '[ "$2" = 0 ] || printf "step,val_acc\\n1,7\\n" > results/log.csv')
    local.sweep("bash p.sh")
    local.cli("submit", "s", 2)
    local.cli("bundle", "s", "-o", "s.tar.gz")
    for source in ("s", local.root / "s.tar.gz"):
        curves = htsweep.curves(source, project=local.root)
        assert curves.groupby("run")["value"].agg(["count", "last"]).values.tolist() == [[300, 300], [1, 7]]
