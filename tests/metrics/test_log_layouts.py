"""The logs of real programs give the right curve with no setting. Where a log is ambiguous, all readings are shown."""

import json
import math

import numpy as np
import pytest
from conftest import REPOSITORY
from helpers.metric_files import ResultsFolder, jsonl, npz

from htsweep.worker.outputs.metric_segments import SEGMENT_PREFIX

SAMPLES = [
    case
    for name in ("files", "formats")
    for case in json.loads((REPOSITORY / f"tests/data/metric-{name}.json").read_text())["cases"]
]
EVENTS = "events.out.tfevents.{}.host"
NAN = math.nan


@pytest.mark.parametrize("case", SAMPLES, ids=lambda case: case["name"])
def test_a_sample_gives_its_right_answer(tmp_path, case):
    sweep, right = ResultsFolder(tmp_path, case["files"], case["files"]), case["right"]
    if right.get("or_offers") == "physics":
        assert sweep.finals() == {"animals/acc": 0.3, "physics/acc": 0.9, "riddles/acc": 0.6}
        return
    steps, values = sweep.default()
    assert (steps, values) == (right.get("steps", steps), right.get("values", values))
    for kind in {"final", "best", "auc"} & right.keys():
        np.testing.assert_array_equal(sweep.runs()[kind], [NAN if right[kind] is None else right[kind]] * 2)
    if list(right) == ["or_says"]:
        assert any(right["or_says"] in note for note in sweep.notes())


def log(*lines, name="log.csv"):
    return {name: "".join(line + "\n" for line in " ".join(lines).split())}


def events(folder, time, *points):
    return {f"{folder}/{EVENTS.format(time)}": {"tensorboard": points}}


def trainer(reported):
    history = [{"step": 1, "eval_wer": 3}, {"step": 2, "eval_wer": 4}]
    files = {"trainer_state.json": {"log_history": history}, "eval_results.json": {"eval_wer": reported}}
    return {name: json.dumps(content) for name, content in files.items()}


def monitor(start, *episodes):
    return f'#{{"t_start": {start}, "env_id": "Toy-v0"}}\nr,l,t\n' + "".join(row + "\n" for row in episodes)


# The files; the steps and the values of the default metric; and words of the only note, if there is to be one.
AXES = {
    "batches that restart each epoch, from 1": (
        log("epoch,batch,loss 1,50,8 1,100,7 2,50,6 2,100,5"), [50, 100, 150, 200], [8, 7, 6, 5], ""),
    "batches that restart, and an epoch logged again": (
        log("epoch,batch,loss 0,0,9 0,1,8 1,0,7 1,1,6 2,0,5 1,0,7.5 1,1,6.5 2,0,4 2,1,3"),
        range(6), [9, 8, 7.5, 6.5, 4, 3], "logged again"),
    "a counter that does rise beside one that restarts": (
        log("step,iteration,loss 0,0,4 1,1,3 0,2,2 1,3,1"), range(4), [4, 3, 2, 1], ""),
    "lengths that are all the same": (log("episode,steps,reward 1,200,5 2,200,6 3,200,7"), [1, 2, 3], [5, 6, 7], ""),
    "lengths that reach their limit": (
        log("episode,steps,reward 1,9,1 2,30,2 3,200,3 4,200,4 5,200,5 6,200,6"), range(1, 7), range(1, 7), ""),
    "lengths with no other counter": (
        log("steps,reward 12,1 200,2 35,3 150,4 20,5"), range(5), [1, 2, 3, 4, 5], ""),
    "a list of steps for each metric": (
        {"info.json": json.dumps(
            {"episode": [1, 9], "episode_T": [5, 90], "test_return_T": [6, 99], "test_return": [1, 2]})},
        [6, 99], [1, 2], ""),
    "an array of steps for each metric": (
        {"a.npz": npz(loss=[4, 3], loss_steps=[1, 2], val_acc=[5, 6], val_acc_steps=[10, 20])}, [10, 20], [5, 6], ""),
    "xs and ys": ({"return.json": json.dumps({"xs": [10, 20], "ys": [1, 5]})}, [10, 20], [1, 5], ""),
    "a value for each step, beside its mean": (
        log("return,return_step 3,0.5 4,0.75 5,1.5"), range(3), [3, 4, 5], ""),
    "NumPy's numbers as Sacred writes them": (
        {"info.json": json.dumps({"return": [{"py/object": "numpy.float64", "value": n} for n in (1, 2)],
                                  "return_T": [6, 99]})},
        [6, 99], [1, 2], ""),
    "a resume with a new counter": (
        log("step,return 0,1 100,2 200,3 0,4 100,5"), [0, 100, 200, 300, 400], [1, 2, 3, 4, 5], "are added up"),
    "a resume whose episodes end at other steps": (
        log("step,return 20,1 400,2 900,3 1000,4 31,4 500,5 990,6"),
        [20, 400, 900, 1000, 1031, 1500, 1990], [1, 2, 3, 4, 4, 5, 6], "are added up"),
    "a new start in the same file": (
        log("step,return 0,1 100,5 200,9 step,return 0,2 100,6 200,8 300,10"),
        [0, 100, 200, 300], [2, 6, 8, 10], "only the last segment"),
    "going back, and ending sooner": (
        log("step,return 0,1 100,2 200,3 300,4 400,5 200,6"), [0, 100, 200], [1, 2, 6], "logged again"),
    "the same stretch twice": (log("step,return 0,1 10,2 20,3 10,2 20,3 30,4"), [0, 10, 20, 30], [1, 2, 3, 4], ""),
    "one step twice": (log("step,return 0,1 10,2 10,4 20,5"), [0, 10, 20], [1, 4, 5], "logged again"),
    "checkpoints in the order of a listing": (
        log("step,return 1000,1 10000,4 2000,2 5000,3"), [1000, 2000, 5000, 10000], [1, 2, 3, 4], ""),
    "the newest row first": (log("epoch,acc 3,9 2,8 1,7"), [1, 2, 3], [7, 8, 9], ""),
    "episodes with no column to say so": (log("step,return 1,1 1,3 2,4 2,8"), [1, 2], [2, 6], "are averaged"),
    "episodes that are numbered through": (log("step,episode,return 5,0,1 5,1,3 9,2,4 9,3,8"), [5, 9], [2, 6], ""),
    "an evaluation that was done again": (
        log("step,episode,return 1,0,1 1,1,3 2,0,4 2,1,4 3,0,0 3,0,5 3,1,7"), [1, 2, 3], [2, 4, 6], "logged again"),
    "a single evaluation": (log("step,episode,return 9,0,1 9,1,5", name="eval.csv"), [9], [3], ""),
    "a row for each task": (log("step,task,return 1,a,1 1,b,3 2,a,4 2,b,8"), [1, 2], [2, 6], "the mean over task"),
    "folds one after another": (
        log("fold,epoch,val_acc 0,1,1 0,2,4 1,1,3 1,2,8"), [1, 2], [2, 6], "the mean over fold"),
    "a row for training and one for validation": (
        log("epoch,phase,acc 1,train,5 1,val,3 2,train,9 2,val,4"), [1, 2], [3, 4], ""),
    "a row for each metric and split": (
        log("step,split,metric,value 1,train,acc,5 1,test,acc,3 1,test,loss,1 2,train,acc,9 2,test,acc,4"),
        [1, 2], [3, 4], ""),
    "validation rows whose iteration is always the same": (
        {"a.log.json": jsonl(
            {"env": "x"},
            *({"mode": mode, "epoch": epoch, "iter": step, name: epoch} for epoch in (1, 2)
              for mode, step, name in (("train", 5, "loss"), ("train", 10, "loss"), ("val", 3, "acc"))),
        )}, [1, 2], [1, 2], ""),
    "validations whose counters both stand still": (
        {"a.log.json": jsonl(*(
            row for n, epoch in enumerate([1, 1, 1, 2, 2])
            for row in ({"mode": "train", "epoch": epoch, "iter": 4000 * (n + 1), "loss": 1},
                        {"mode": "val", "epoch": epoch, "iter": 250, "mIoU": n})))},
        range(1, 10, 2), range(5), ""),
    "a class that is called step": (log("mIoU,IoU.step 1,0.01 2,0.04 3,0.11"), range(3), [1, 2, 3], ""),
    "labels that are no roles": (log("step,status,return 1,valid,1 2,invalid,9"), [1, 2], [1, 9], ""),
    "folds that end at different epochs": (
        log("fold,epoch,acc 0,1,1 0,2,9 1,1,1 1,2,2 1,3,3 2,1,1 2,2,1 2,3,6"), [1, 2, 3], [1, 4, 6], "over fold"),
    "folds with no steps": (log("fold,val_acc 0,9 1,8 2,7"), [0], [8], "the mean over fold"),
    "tasks with no steps": (log("task,success reach,9 push,8 pick,4"), [0], [7], "the mean over task"),
    "an object for each epoch": (
        {"a.json": '{"0": {"val_acc": 5}, "10": {"val_acc": 9}}'}, [0, 10], [5, 9], ""),
    "columns as pandas writes them": (
        {"a.json": '{"epoch": {"0": 3, "1": 4}, "val_acc": {"0": 5, "1": 9}}'}, [3, 4], [5, 9], ""),
    "a history inside a single record": ({"a.json": '[{"lr": 1, "val_acc": [5, 7, 9]}]'}, range(3), [5, 7, 9], ""),
    "an evaluation with neither steps nor a trend": (
        {"eval.json": '{"returns": [10, 30, 20, 25, 15]}'}, range(5), [10, 30, 20, 25, 15], "one evaluation"),
    "an evaluation with no trend after each episode of training": (
        log("episode,reward,test_reward 0,1,10 1,2,30 2,3,20 3,4,25 4,5,15"), range(5), [10, 30, 20, 25, 15], ""),
    "a row of totals": (log("epoch,acc 1,5 2,7 mean,6"), [1, 2], [5, 7], "without a step"),
    "steps under another name": (
        log("training_iteration,timesteps_total,episode_reward_max,episode_reward_mean 1,40,9,2 2,80,9,3"),
        [40, 80], [2, 3], ""),
    "the evaluation's own steps": (
        {"progress.csv": "evaluation/num steps total,exploration/num steps total,evaluation/Average Returns\n"
         "5,100,1\n10,200,2\n"}, [100, 200], [1, 2], ""),
    "a scalar that was given no step": (
        events("tb", 1, (0, "loss", 3), (0, "loss", 2), (0, "loss", 1)),
        range(3), [3, 2, 1], ""),
    "each metric with steps of its own": (
        {"metrics.json": json.dumps(
            {"loss": {"steps": [1, 2], "values": [9, 8]}, "val.acc": {"steps": [10, 20], "values": [3, 4]}})},
        [10, 20], [3, 4], ""),
    "pairs of step and value": ({"a.json": '{"return": [[10, 0.5], [20, 3]]}'}, [10, 20], [0.5, 3], ""),
    "a list of episodes in each row": (
        {"a.jsonl": jsonl({"step": 1, "returns": [1, 3]}, {"step": 2, "returns": [4, 8]})}, [1, 2], [2, 6], ""),
}  # fmt: skip
GAPS = {
    "nan between validations": (
        log("epoch,loss,val_acc 0,4,nan 1,3,5 2,2,nan 3,1,7 4,1,nan"), [1, 3], [5, 7], "NaN between"),
    "nan at a validation": (
        log("epoch,loss,val_acc 0,4,NA 1,3,5 2,2,NA 3,1,nan 4,1,NA"), [1, 3], [5, NAN], "1 with NaN"),
    "nan for longer than between validations": (
        log("epoch,val_acc 0,nan 1,5 2,nan 3,7 4,nan 5,nan"), range(1, 6), [5, NAN, 7, NAN, NAN], "1 with NaN"),
    "one nan among values": (log("step,loss 0,3 1,nan 2,1"), range(3), [3, NAN, 1], ""),
    "blanks after a full column": (log("step,loss,lr 1,2,1 2,3,1 3,,1"), [1, 2, 3], [2, 3, NAN], "1 with NaN"),
    "blanks in a file with no steps": (log("loss,lr 3,1 2,1 ,1"), range(3), [3, 2, NAN], "1 with NaN"),
    "blanks in validations beside a loss that diverged": (
        log("epoch,loss,val_loss 0,9, 1,8,9 2,7, 3,6,7 4,, 5,,"), [1, 3, 5], [9, 7, NAN], "1 with NaN"),
    "blanks after a warm-up": (log("step,warm,val_acc 1,1,4 2,1, 3,,5 4,,"), [1, 3], [4, 5], ""),
    "NA after a full column": (log("epoch,val_acc,lr 1,2,1 2,3,1 3,NA,1"), [1, 2], [2, 3], ""),
    "blanks beside a last row of another kind": (log("step,return,test_loss 1,2, 2,3, 3,,1"), [1, 2], [2, 3], ""),
    "null between validations": (
        {"a.jsonl": jsonl(*({"epoch": n, "val_acc": n if n % 2 else None, "loss": 1} for n in range(5)))},
        [1, 3], [1, 3], ""),
    "a last line that was cut off": ({"a.csv": "step,return,fps\n1,50,9\n2,60,9\n3,7"}, [1, 2], [50, 60], ""),
    "other tables that pandas appended to the file": (
        log(",loss,lr 0,4,1 1,3,1 ,0,1 0,90,2 1,5,80 ,cat,dog recall,1,1 ,loss,lr 0,2,1 1,1,1"),
        [0, 1, 5, 6], [4, 3, 2, 1], ""),
    "an appended table of only numbers": (log(",loss,lr 0,4,1 1,3,1 ,0,1 0,90,2 1,5,80"), [0, 1], [4, 3], ""),
    "a header that gains a column": (log("step,return 1,5 step,lr,return 2,0.1,6"), [1, 2], [5, 6], ""),
}  # fmt: skip
FILES = {
    "versions past the ninth": (
        {f"version_{n}/metrics.csv": f"step,acc\n{n},{n}\n" for n in (10, 8, 9)}, [8, 9, 10], [8, 9, 10], ""),
    "a version that began anew": (
        log("step,acc 1,1 2,5", name="version_0/m.csv") | log("step,acc 1,2 2,6 3,7", name="version_1/m.csv"),
        [1, 2, 3], [2, 6, 7], "only the last segment"),
    "numbered parts that go on": (
        log("step,acc 1,1 2,2", name="log_1.csv") | log("step,acc 3,3 4,4", name="log_2.csv"),
        [1, 2, 3, 4], [1, 2, 3, 4], "are one curve"),
    "a file for each evaluation": (
        {f"eval_{n}.json": json.dumps({"step": n, "acc": n / 100}) for n in (1000, 200)},
        [200, 1000], [2, 10], "are one curve"),
    "a final state beside its checkpoints": (
        {path: json.dumps({"log_history": [{"step": n, "eval_loss": 9 - n} for n in range(1, count)]})
         for path, count in (("out/trainer_state.json", 4), ("out/checkpoint-2/trainer_state.json", 3))},
        [1, 2, 3], [8, 7, 6], ""),
    "folders named after the time": (
        {"runs/Mar31_23-00-00_a/events.out.tfevents.1711926000.a.7.0": {"tensorboard": [(1, "acc", 1), (2, "acc", 2)]},
         "runs/Apr01_01-00-00_b/events.out.tfevents.1711933200.b.9.0": {"tensorboard": [(3, "acc", 3)]}},
        [1, 2, 3], [1, 2, 3], ""),
    "a second event file that goes back": (
        events("tb", 9, (1, "acc", 1), (2, "acc", 2), (3, "acc", 3)) | events("tb", 10, (2, "acc", 5), (3, "acc", 6)),
        [1, 2, 3], [1, 5, 6], "logged again"),
    "monitors that began at different times": (
        {"env_0/monitor.csv": monitor(100, "1,10,1", "3,10,9"), "env_1/monitor.csv": monitor(105, "2,5,1", "4,5,9")},
        [10, 15, 25, 30], [1, 2, 3, 4], ""),
    "monitors that were written one after another": (
        {"0.monitor.csv": monitor(500, "1,10,1"), "1.monitor.csv": monitor(100, "2,5,1", "4,5,9")},
        [5, 10, 20], [2, 4, 1], ""),
    "an episode's score beside an agent's statistics": (log("step,train/ret,episode/score 1,0.3,90"), [1], [90], ""),
    "a term of the reward beside the reward in training": (
        log("iteration,Episode/rew_action_rate,Train/mean_reward 1,-1,7 2,-3,21"), [1, 2], [7, 21], ""),
    "a last evaluation of the last checkpoint": (trainer(4), [1, 2], [3, 4], ""),
    "folders with one time and a comment each": (
        events("Mar31_23-00-00_host_val", 1, (1, "acc", 2)) | events("Mar31_23-00-00_host_train", 1, (1, "acc", 9)),
        [1], [2], ""),
    "checkpoints that score the same": (
        {f"checkpoint-{n}/a.json": json.dumps({"acc": acc}) for n, acc in enumerate([5, 7, 7, 9])},
        range(4), [5, 7, 7, 9], ""),
    "versions of two trainings": (
        log("epoch,step,acc 0,3,1 1,7,9", name="version_0/m.csv")
        | log("epoch,step,acc 0,70,2", name="version_1/m.csv"),
        [3, 7, 70], [1, 9, 2], ""),
    "pairs with a step twice": (
        {"return.npy": {"npy": [[100, 1], [200, 2], [200, 2], [300, 3]]}}, [100, 200, 300], [1, 2, 3], ""),
    "a row of steps and a row of values": (
        {"return.npy": {"npy": [[100, 200, 300, 400], [1, 2, 3, 5]]}}, [100, 200, 300, 400], [1, 2, 3, 5], ""),
    "two episodes in each row": (
        {"return.npy": {"npy": [[10, 12], [50, 40], [200, 180]]}}, range(3), [11, 45, 190], ""),
    "a number on each line": ({"returns.txt": "1.5e+00\n2.5e+00\n"}, [0, 1], [1.5, 2.5], ""),
    "two columns with no header": (log("1000,10 2000,20", name="return.csv"), [1000, 2000], [10, 20], ""),
    "two columns with no header, decimal commas and a last separator": (
        log("1000;1,5; 2000;2,25;", name="return.csv"), [1000, 2000], [1.5, 2.25], ""),
    **{f"a cell with {mark} in every row": (
        log("episode,reward,board", *(f"{n},{2 * n},a{mark}b" for n in range(30)), name="a.txt"),
        range(30), range(0, 60, 2), "") for mark in ";|"},
    "a mean and a spread at each step": (
        {"a.npz": npz(steps=range(4), returns=[[9, 1]] * 4)}, range(4), [5] * 4, ""),
    "the size of the test set beside a curve": (
        {"a.json": '{"val_loss": [3, 2], "n_test_images": 99}'}, [0, 1], [3, 2], ""),
    "accuracies": ({"a.json": '{"losses": [3, 2], "accuracies": [5, 7]}'}, [0, 1], [5, 7], ""),
    "a cumulative reward beside one of its terms": (log("step,cumulative_reward,reward_ctrl 1,5,2"), [1], [5], ""),
    "a list of records in a .log": ({"a.log": json.dumps([{"acc": n, "epoch": n} for n in (1, 2)], indent=1)},
                                    [1, 2], [1, 2], ""),
    "a count of epochs beside the arrays": ({"a.npz": npz(epochs=3, acc=[1, 2, 3])}, range(3), [1, 2, 3], ""),
    "a monitor that was started again": (
        {"monitor.csv": monitor(0, "1,2,1") + monitor(9, "3,4,2")}, [2, 6], [1, 3], ""),
    "a table in a folder like DVCLive's": (
        {"plots/metrics/a.tsv": "step\tloss\tacc\n1\t2\t3\n"}, [1], [3], ""),
    "a table in a folder like MLflow's": (log("step,acc 2,4", name=f"{'a' * 32}/metrics/b.csv"), [2], [4], ""),
    "n/a in a list": ({"a.json": '{"epoch": [1, 2], "val_acc": ["n/a", 5]}'}, [2], [5], ""),
    "a role in two spellings": (log("epoch,split,acc 1,train,9 1,Val,1 2,train,9 2,val,2"), [1, 2], [1, 2], ""),
    "validation beside a split of an unknown name": (
        log("epoch,split,acc 1,tr,9 1,val,1 2,tr,8 2,val,2"), [1, 2], [1, 2], ""),
    "dashes between validations": (log("step,val_acc 1,-- 2,-- 3,5 4,--"), [3], [5], ""),
    "the evaluation's monitor": (
        {"train.monitor.csv": monitor(0, "1,10,1"), "eval.monitor.csv": monitor(0, "7,10,2")}, [10], [7], ""),
    "a table in a .log": (log("epoch,loss 0,3 1,2", name="training.log"), [0, 1], [3, 2], ""),
    "JSON lines in a .txt": ({"log.txt": jsonl({"epoch": 1, "test_acc1": 5, "train_loss": 2})}, [1], [5], ""),
    "a header as a comment": ({"a.txt": "# step return\n1.0e+01 5\n2.0e+01 6\n"}, [10, 20], [5, 6], ""),
    "prose beside the metrics": (
        log("step,return 1,5") | {"a.log": "Epoch 1, loss 3\nEpoch 2, loss 2\n", "classes.txt": "cat\ndog\n3\n"},
        [1], [5], ""),
    "arrays with no steps": ({"a.npz": npz(losses=[3, 2], returns=[5, 6, 7])}, range(3), [5, 6, 7], ""),
}  # fmt: skip
LISTS = {
    "a row for each example": (log("id,label,loss 0,1,1 1,0,2 2,1,6"), [0], [3], "examples"),
    "a row for each image": (log("FileName,psnr a.png,30 b.png,20 c.png,40"), [0], [30], "examples"),
    "predictions with no id": (
        log("label,y_pred,acc 1,1,1 0,1,0 0,0,1 0,1,0"), range(4), [1, 0, 1, 0], "one evaluation"),
    "seeds that differ in their last digit": (log("seed,acc 1700000001,1 1700000002,5"), [0], [3], "over seed"),
    "a line for each question": (
        {"a.jsonl": jsonl(*({"doc_id": n, "acc": acc} for n, acc in enumerate([1, 0, 0, 0])))},
        [0], [0.25], "examples"),
    "an answer that reads like a total": (log("id,answer,acc 0,no,1 1,total,0"), [0], [0.5], "examples"),
    "examples of one epoch": (log("epoch,image,psnr 9,epoch_9/a.png,30 9,epoch_9/b.png,20"), [0], [25], "examples"),
    "examples at each checkpoint": (
        log("img,acc a,0 b,1", name="checkpoint-1/a.csv") | log("img,acc a,1 b,1", name="checkpoint-2/a.csv"),
        [0, 1], [0.5, 1], "examples"),
    "a row for each checkpoint's file": (log("file,acc rl_1.zip,1 rl_2.zip,5"), [0, 1], [1, 5], ""),
    "an image that all rows share": (log("image,acc a,1 a,5"), [0, 1], [1, 5], ""),
    "an image for each step": (log("step,image,acc 1,a,1 2,b,5"), [1, 2], [1, 5], ""),
    "numbered rows": (log("id,acc 1,1 2,5"), [0], [3], "examples"),
    "episodes with their lengths": (
        log("id,steps,success", *(f"{n},{30 + n * 7 % 20},{int(n % 5 == 4)}" for n in range(20))),
        [0], [0.2], "examples"),
    "folds and only their spread": (log("fold,accuracy 0,8 1,9 2,10 std,1"), [0], [9], "mean over fold"),
    "a prediction in a log": (log("pred,img,loss 0.2,0.5,9 0.5,0.25,4"), [0, 1], [9, 4], ""),
    "a count of samples": (log("samples,acc 32,1 64,5"), [0, 1], [1, 5], ""),
    "folds, their mean and their spread": (log("fold,acc 0,9 1,8 2,7 mean,8 std,1"), [0], [8], "'mean'"),
    "folds in JSON": (
        {"a.jsonl": jsonl(*({"fold": n, "acc": acc} for n, acc in ((0, 9), (1, 5), (2, 7), ("mean", 7), ("ci", 1))))},
        [0], [7], "'mean'"),
    "folds as pandas writes them": (log(",acc 0,9 1,8 2,4 mean,7 std,2"), [0], [7], "'mean'"),
    "folds and their epochs": (log("fold,epochs,acc 0,12,9 1,30,8 2,17,4 mean,19.6,7 std,7.6,2"), [0], [7], "'mean'"),
    "a spread whose name has a role's word": (log("fold,acc 0,9 1,5 Mean,7 Std_Dev,2"), [0], [7], "'Mean'"),
    "a row for each subject": (log("subject,acc law,9 logic,8 virology,1"), [0], [6], "mean over subject"),
    "a label that ends in a zero byte": (
        {"a.jsonl": jsonl({"task": "a\0", "acc": 9}, {"task": "b", "acc": 1})}, [0], [5], "mean over task"),
    "a row for each environment": (log("env_id,acc Ant,9 Hopper,1"), [0], [5], "mean over env_id"),
    "a row for each dataset": (log("Dataset,acc Set5,9 Set14,1"), [0], [5], "mean over Dataset"),
    "only the mean and the spread": (log("stat,acc mean,8 std,1"), [0], [8], "'mean'"),
    "classes that are named like statistics": (log("class,acc min,9 max,8 add,1"), [0], [6], "mean over class"),
    "classes and their total at each step": (
        log("step,class,f1 1,all,6 1,cat,9 1,dog,1 2,all,7 2,cat,9 2,dog,2"), [1, 2], [6, 7], "rows of class 'all'"),
    "a setting that all rows share": (log("reduction,loss mean,9 mean,4"), [0, 1], [9, 4], ""),
    "classes under their total": (log("class,f1 All,6 cat,9 dog,1"), [0], [6], "'All'"),
    "a total beside the mean": (log("name,acc a,2 b,4 mean,3 total,6"), [0], [3], "'mean'"),
    "a class that is called all": (log("step,class,f1 1,all,6 2,all,7"), [1, 2], [6, 7], ""),
    "examples cut off in their first row": ({"a.csv": "image,psnr,ssim\na.png,3"} | log("step,acc 1,5"), [1], [5], ""),
    "examples with a title and no rows": (log("seed,3 epoch,image,psnr", name="a.csv") | log("acc 5"), [0], [5], ""),
    "classes by name": (log("class_name,acc cat,9 dog,5 cow,1"), [0], [5], "mean over class_name"),
    "folds whose epochs happen to rise": (log("fold,epochs,acc 0,12,9 1,17,8 2,30,1"), [0], [6], "mean over fold"),
    "folds and their best epoch": (
        log("fold,epoch,acc 0,12,9 1,30,8 2,17,1 3,9,2"), [9, 12, 17, 30], [2, 5.5, 4, 5], "mean over fold"),
    "images whose iterations happen to rise": (log("image,iters,psnr a,120,30 b,170,20"), [0], [25], "examples"),
    "tasks and their episodes": (log("task,n_episodes,success a,50,9 b,50,8 c,50,1"), [0], [6], "mean over task"),
    "datasets at one epoch": (log("epoch,dataset,acc 10,Set5,9 10,Set14,1"), [10], [5], "mean over dataset"),
    "a seed for each episode": (log("timesteps,seed,return 10,7,1 30,8,2 45,9,6"), [10, 30, 45], [1, 2, 6], ""),
}  # fmt: skip
# The files, and the final score of each metric that could be the main one.
TIES = {
    "two validation scores": (log("epoch,loss,val_acc,val_f1 1,9,3,4"), {"val_acc": 3, "val_f1": 4}),
    "two losses and nothing else": (log("step,g_loss,d_loss,lr 1,3,4,5"), {"g_loss": 3, "d_loss": 4}),
    "names that say nothing": (log("step,zeta,psi,seconds 1,1,2,3 2,3,4,5"), {"zeta": 3, "psi": 4}),
    "an unknown validation metric": (log("step,val_loss,val_zeta 1,3,4"), {"val_loss": 3, "val_zeta": 4}),
    "a score with an unknown word": (log("step,acc,coco/bbox_mAP 1,3,4"), {"acc": 3, "coco/bbox_mAP": 4}),
    "the epoch of the best value so far": (log("step,acc,acc_epoch 100,3,1 200,4,2"), {"acc": 4, "acc_epoch": 2}),
    "a list of statistics in each row": (
        {"a.jsonl": jsonl({"epoch": 1, "test_ap": [2, 9]})}, {"test_ap[0]": 2, "test_ap[1]": 9}),
    "numbered folders with the same steps": (
        events("tb/run_1", 1, (1, "acc", 1), (2, "acc", 2)) | events("tb/run_2", 2, (1, "acc", 3), (2, "acc", 4)),
        {"run_1/acc": 2, "run_2/acc": 4}),
    "folds whose epochs happen to rise": (
        {f"fold_{n}/result.json": json.dumps({"epoch": 5 + n, "acc": n}) for n in (0, 1)},
        {"fold_0/acc": 0, "fold_1/acc": 1}),
    "a column for each fold": (log("step,fold0_acc,fold1_acc 1,3,5"), {"fold0_acc": 3, "fold1_acc": 5}),
    "a last evaluation of the best checkpoint": (trainer(3), {"eval_wer": 3, "log_history.eval_wer": 4}),
    "one evaluation beside a curve of tests": (
        log("step,return,test_return 1,1,2 2,3,5") | log("return,length 7,9", name="eval.csv"),
        {"eval/return": 7, "test_return": 5}),
    "columns of a text file with no header": (
        {"rewards.txt": "5\t30\t7\n2\t10\t3\n8\t40\t9\n1\t20\t3\n"},
        {"rewards": 8, "rewards[0]": 1, "rewards[1]": 20, "rewards[2]": 3}),
    "one test beside an unknown validation of the same score": (
        log("step,val_zeta_acc 1,2 2,5") | {"b.json": '{"test_acc": 7}'}, {"val_zeta_acc": 5, "test_acc": 7}),
    "monitors of two tasks": (
        {f"Toy-v{n}/monitor.csv": monitor(0, f"{n},10,1").replace("v0", f"v{n}") for n in (3, 4)},
        {"Toy-v3/monitor/return": 3, "Toy-v4/monitor/return": 4}),
    "results for two data sets": (
        {f"cifar{n}/result.json": json.dumps({"epoch": n + 2, "acc": n}) for n in (10, 100)},
        {"cifar10/acc": 10, "cifar100/acc": 100}),
    "rows of step, mean and spread": (
        {"return.npy": {"npy": [[1000, 10, 1], [2000, 20, 2], [3000, 40, 2]]}}, {"return[1]": 40, "return[2]": 2}),
    "rows that may be evaluations or seeds": (
        {"returns.npy": {"npy": [[1.5, 2.5, 2], [4, 8, 6]]}}, {"returns[row means]": 6, "returns[column means]": 4}),
    "a history for each fold": (
        {"a.json": json.dumps([{"fold": n, "val_acc": [n, 5 + n]} for n in (0, 2)])},
        {"val_acc[0]": 1, "val_acc[1]": 6}),
    "a row for each model": (log("name,acc svm,5 tree,1"), {"name=svm/acc": 5, "name=tree/acc": 1}),
    "the scores of predictions beside a curve": (
        {"found.json": '[{"score": 0.5}, {"score": 0.25}]'} | log("step,acc 1,2 2,3"), {"score": 0.25, "acc": 3}),
}  # fmt: skip


@pytest.mark.parametrize("case", TIES.values(), ids=TIES)
def test_on_a_tie_every_candidate_is_shown_and_none_is_chosen(tmp_path, case):
    files, finals = case
    sweep = ResultsFolder(tmp_path, files)
    assert sweep.finals() == finals
    assert "metric: " in sweep.cli("compare", status=2)


CASES = AXES | GAPS | FILES | LISTS


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_layout_gives_its_curve_and_says_what_was_decided(tmp_path, case):
    files, steps, values, note = case
    sweep = ResultsFolder(tmp_path, files)
    np.testing.assert_array_equal(sweep.default(), [steps, values])
    notes = [note for note in sweep.notes() if "last 100 episodes" not in note]
    assert (len(notes) == 1 and note in notes[0]) if note else notes == [], notes


@pytest.mark.parametrize(
    "files",
    [
        log("episode,return 0,2 1,1 2,8 3,1", name="eval.csv"),
        events(
            "tb",
            1,
            (90, "charts/episodic_return", 9),
            *((n, "eval/episodic_return", value) for n, value in enumerate([2, 1, 8, 1])),
        ),
    ],
)
def test_the_episodes_of_a_last_evaluation_are_scored_by_their_mean(tmp_path, files):
    sweep = ResultsFolder(tmp_path, files)
    assert sweep.runs()["final"][0] == 3 and "episodes of one evaluation" in sweep.table()
    assert sweep.runs(step="episode" if "eval.csv" in files else "step")["final"][0] == 1


def test_a_text_file_of_numbers_is_read_if_the_setting_names_it(tmp_path):
    sweep = ResultsFolder(tmp_path, {"sac.txt": "200 400 600 800\n1.5 2.5 3.5 4.5\n"})
    assert "not read: sac.txt" in sweep.table(status=2)
    (tmp_path / "htsweep.yaml").write_text("metric: {file: sac.txt}")
    assert sweep.default() == ([200, 400, 600, 800], [1.5, 2.5, 3.5, 4.5])


def test_a_named_text_file_of_numbers_keeps_its_part_from_before_a_checkpoint(tmp_path):
    files = {f"{SEGMENT_PREFIX}1/logs/sac.txt": "200 1.5\n400 2.5\n", "logs/sac.txt": "600 3.5\n800 4.5\n"}
    sweep = ResultsFolder(tmp_path, files)
    (tmp_path / "htsweep.yaml").write_text("metric: {file: logs/sac.txt}")
    assert sweep.default() == ([200, 400, 600, 800], [1.5, 2.5, 3.5, 4.5])


def test_the_rows_of_a_list_can_still_be_had(tmp_path):
    sweep = ResultsFolder(
        tmp_path, log("class,f1 all,6 cat,9 dog,1", name="a.csv") | log("img,acc a,1 b,0", name="b.csv")
    )
    assert sweep.curves(metric="class=cat/f1") == {"class=cat/f1": ([0], [9])}
    assert sweep.curves(metric="acc", step="row") == {"acc": ([0, 1], [1, 0])}
    assert sweep.curves(metric="f1", step="row") == {"f1": ([0, 1, 2], [6, 9, 1])}


def test_a_total_for_each_fold_is_averaged(tmp_path):
    sweep = ResultsFolder(tmp_path, log("fold,class,f1 0,cat,9 0,all,8 1,cat,7 1,all,6 2,cat,3 2,all,1"))
    assert sweep.default() == ([0], [5]) and "mean over fold" in sweep.table()
    assert sweep.curves(metric="fold=1/f1") == {"fold=1/f1": ([0], [6])}


@pytest.mark.parametrize(
    "files",
    [
        log("epoch,loss,val_acc,seconds 1,3,0,10 2,2,0,10 3,1,1,10 ,,Total,30"),
        log("epoch,loss,val_zeta,seconds 1,3,0.5,10 2,2,0.5,10 3,1,1,10 ,,Average:,30"),
        {"a.jsonl": jsonl({"epoch": 1, "val_acc": 0}, {"epoch": 2, "val_acc": 1}, {"val_acc": "total", "time": 30})},
    ],
)
def test_the_word_total_among_its_numbers_does_not_hide_a_metric(tmp_path, files):
    (values,) = (
        values for name, (_, values) in ResultsFolder(tmp_path, files).curves().items() if name.startswith("val_")
    )
    assert values[-1] == 1


def test_workers_that_log_a_little_out_of_order_lose_no_value(tmp_path):
    steps = (np.arange(300) * 7 + np.tile([0, 9, 0], 100)).tolist()
    sweep = ResultsFolder(tmp_path, log("step,return", *(f"{step},{step}" for step in steps)))
    assert sweep.default() == (sorted(steps), sorted(steps))


@pytest.mark.parametrize(
    ("columns", "default"),
    [
        ("accuracy loss val_accuracy val_loss", "val_accuracy"),
        ("accuracy loss val_loss", "val_loss"),
        ("value_loss interval_score episode_return", "episode_return"),
        ("val_loss q_val return", "return"),
        ("return eval_return", "eval_return"),
        ("MaxEpRet AverageEpRet StdTestEpRet AverageTestEpRet TestEpLen LossQ", "AverageTestEpRet"),
        ("eval_runtime eval_samples_per_second best_val_acc eval_f1 eval_loss", "eval_f1"),
        ("loss/approxkl eplenmean eprewmean", "eprewmean"),
        ("Evaluation/AverageDiscountedReturn Evaluation/AverageReturn", "Evaluation/AverageReturn"),
        ("DiscountedReturn/Average Return/Average", "Return/Average"),
        ("lr grad_norm train/loss", "train/loss"),
        ("batch_reward episode_reward", "episode_reward"),
        ("Episode/rew_action_rate Run/mean_reward", "Run/mean_reward"),
        ("acc_class_0 acc_class_1 acc", "acc"),
        ("train/box_loss metrics/mAP50(B) val/box_loss", "metrics/mAP50(B)"),
        ("train_loss eval_loss eval_top1", "eval_top1"),
        ("eval_samples eval_runtime acc", "acc"),
        ("reward_ctrl mean_reward", "mean_reward"),
        ("val_kl_loss val_recon_loss val_loss", "val_loss"),
        ("test_acc val_acc", "val_acc"),
        ("Loss/train Loss/val", "Loss/val"),
        ("feature_map val_acc_std loss", "loss"),
        ("loss val_loss val_sparse_categorical_accuracy", "val_sparse_categorical_accuracy"),
    ],
)
def test_the_default_is_the_evaluations_headline(tmp_path, columns, default):
    files = {"test_run/log.csv": f"step {columns}\n".replace(" ", ",") + "1" + ",1" * len(columns.split()) + "\n"}
    assert ResultsFolder(tmp_path, files).runs()["metric"][0] == default


def test_the_default_is_no_models_vocabulary_or_videos_metadata(tmp_path):
    others = {"vocab.json": '{"return": 7}', "eval/video-episode-0.meta.json": '{"episode_id": 0, "score": 1}'}
    assert list(ResultsFolder(tmp_path, log("step,loss 1,2") | others).curves()) == ["loss"]


def test_a_short_name_does_not_choose_the_test_set_over_validation(tmp_path):
    sweep = ResultsFolder(tmp_path, log("epoch,acc_val,test/accuracy,test/f1 1,3,4,5"))
    for options in (("-m", "accuracy"), ("-w", "accuracy>1")):
        assert "choose from: test/accuracy, acc_val" in sweep.table(*options, status=2)
    assert sweep.runs(metric="test/accuracy")["final"][0] == 4 and sweep.runs(metric="f1")["final"][0] == 5
    assert "the filter f1>1 is on test/f1" in sweep.table("-w", "f1>1")


def test_a_metric_that_few_runs_have_is_no_default(tmp_path):
    plain = log("step,return 1,2")
    assert set(ResultsFolder(tmp_path, log("step,return,eval_return 1,2,3"), plain, plain).runs()["metric"]) == {
        "return"
    }


@pytest.mark.parametrize(
    "paths",
    [
        ("train_seed{seed}.csv", "eval.csv"),
        ("2026-01-0{seed}_10-11-12_train.csv", "2026-01-0{seed}_10-11-4{seed}_eval.csv"),
        ("{name}/train.csv", "{name}_eval.csv"),
        ("train/{name}-{seed}/log.csv", "eval/{name}-10{seed}/log.csv"),
    ],
)
def test_what_differs_between_runs_in_a_path_is_no_part_of_a_name(tmp_path, paths):
    def run(name):
        return {path.replace("{name}", name): f"step,return\n1,{n}\n" for n, path in enumerate(paths)}

    sweep = ResultsFolder(tmp_path, run("Ant"), run("Hopper"))
    assert list(sweep.curves()) in (["train/return", "eval/return"], ["eval/return", "train/return"])
    assert list(sweep.runs()["final"]) == [1, 1]


def test_a_seed_does_not_pass_for_a_fold(tmp_path):
    files = {f"fold_{n}_seed_{{seed}}.csv": f"step,acc\n1,{n}\n" for n in (0, 1)}
    assert list(ResultsFolder(tmp_path, files, files).runs(metric="fold_0/acc")["final"]) == [0, 0]


def test_arrays_that_are_named_after_their_runs_are_one_metric(tmp_path):
    sweep = ResultsFolder(tmp_path, {"TD3_Ant_0.npy": {"npy": [1, 2]}}, {"DDPG_Hopper_1.npy": {"npy": [3, 4]}})
    assert list(sweep.runs()["final"]) == [2, 4]


def test_a_run_without_its_evaluation_is_not_scored_by_its_training(tmp_path):
    train, evaluation = log("step,return 1,9", name="train.csv"), log("step,return 1,2", name="eval.csv")
    sweep = ResultsFolder(tmp_path, train | evaluation, train | evaluation, train)
    assert "1 without eval/return (run 2)" in sweep.table()
    assert list(sweep.runs(metric="train/return")["final"]) == [9, 9, 9]


def test_runs_that_were_read_differently_are_named(tmp_path):
    sweep = ResultsFolder(tmp_path, log("step,return 1,1 2,2", name="eval.csv"), log("epoch,return 1,1 2,2"))
    assert sweep.notes() == [
        "the runs' steps are not the same thing: epoch, step; choose one with --step",
        "some runs' return is from eval.csv, and others' from log.csv",
    ]


def test_a_name_that_was_printed_with_a_seed_in_it_still_finds_its_metric(tmp_path):
    files = {f"{role}_log_seed{{seed}}.csv": f"step,return\n1,{n}\n" for n, role in enumerate(["train", "eval"])}
    assert list(ResultsFolder(tmp_path, files, files).runs(metric="train_log_seed0/return")["final"]) == [0, 0]


def test_one_curve_in_several_formats_is_not_ambiguous(tmp_path):
    files = log("step,acc 1,0.1", name="log/progress.csv") | {"log/progress.json": jsonl({"step": 1, "acc": 0.1})}
    assert list(ResultsFolder(tmp_path, files).curves()) == ["acc"]
    assert ResultsFolder(tmp_path, files | events("tb", 1, (1, "acc", 0.1))).notes() == []


def test_a_learning_curve_over_episodes_is_no_evaluation_whatever_it_is_called(tmp_path):
    converging = log("episode,eval_loss", *(f"{n},{39 + 100 / n**2}" for n in range(1, 99)), "99,39")
    for files in (
        converging,
        log("ep,val_acc 1,1 2,5 3,8 4,39"),
        log("episode,return 0,1 1,50 2,39", name="test/a.csv"),
    ):
        assert ResultsFolder(tmp_path, files).runs()["final"][0] == 39


def test_all_runs_are_judged_together_on_whether_they_are_one_evaluation(tmp_path):
    rising, falling = (log("episode,return", rows, name="eval.csv") for rows in ("0,1 1,2 2,6", "0,6 1,2 2,1"))
    assert list(ResultsFolder(tmp_path, rising, falling).runs()["final"]) == [3, 3]


def test_lists_of_predictions_are_no_default(tmp_path):
    others = log("row,truth 0,1 1,0", name="test_output.csv") | {"test_logits.npy": {"npy": [0.5, 0.25]}}
    assert ResultsFolder(tmp_path, log("epoch,loss 1,2") | others).runs()["metric"][0] == "loss"


def test_validation_in_one_run_and_test_in_another_are_named(tmp_path):
    sweep = ResultsFolder(tmp_path, log("step,acc 1,1", name="val.csv"), log("step,acc 1,1", name="test.csv"))
    assert sweep.notes() == ["some runs' acc is from test.csv, and others' from val.csv"]


def test_one_segment_of_a_joined_curve_can_be_asked_for_by_its_folder(tmp_path):
    files = {f"version_{n}/m.csv": f"step,loss\n{n},{n + 5}\n" for n in (0, 1)}
    assert ResultsFolder(tmp_path, files).curves(metric="version_0/loss") == {"version_0/loss": ([0], [5])}


def test_a_step_changes_the_axis_and_never_the_metric(tmp_path):
    lines = jsonl({"loss": 2, "epoch": 1, "step": 69}, {"loss": 1, "epoch": 2, "step": 138}, {"acc": 90, "step": 2})
    said = ResultsFolder(tmp_path, {"scalars.json": lines}).table("--step", "epoch", status=2)
    assert (
        "no column 'epoch' that rises like a step, beside acc hint: acc is logged by step; -m loss is logged by" in said
    )


def test_a_step_chooses_among_the_files_of_a_metric(tmp_path):
    files = log("step,acc 10,1 20,2", name="a.csv") | log("epoch,acc 1,1 2,2", name="b.csv")
    assert ResultsFolder(tmp_path, files).default(step="epoch") == ([1, 2], [1, 2])


def test_copies_of_a_log_leave_no_doubt_about_a_name(tmp_path):
    files = log("step,a/top1 1,5 2,6", name="run.csv") | log("step,a/top1 1,5 2,6", name="vis/scalars.csv")
    assert ResultsFolder(tmp_path, files).runs(metric="top1")["final"][0] == 6
    alike_by_chance = log("step,train/success,eval/success 1,0,0")
    assert "several metrics" in ResultsFolder(tmp_path / "other", alike_by_chance).table("-m", "success", status=2)


def test_metrics_that_agree_in_one_run_are_no_copies(tmp_path):
    runs = (log(f"step,val/success,test/success 1,0,0 2,{ends}") for ends in ("0,0", "9,1"))
    assert "several metrics" in ResultsFolder(tmp_path, *runs).table("-m", "success", status=2)
    assert len(ResultsFolder(tmp_path / "other", trainer(4), trainer(3)).finals()) == 2


def test_a_step_chooses_no_other_column_that_ends_alike(tmp_path):
    files = log("step,acc 10,1 20,2", name="a.csv") | log("epoch,aux/acc 1,3 2,4", name="b.csv")
    assert "-m aux/acc is logged by epoch" in ResultsFolder(tmp_path, files).table("--step", "epoch", status=2)


def test_a_single_number_that_sacred_wraps_keeps_its_name(tmp_path):
    info = json.dumps({"acc": {"py/object": "numpy.float64", "value": 5}})
    assert ResultsFolder(tmp_path, {"info.json": info}).curves() == {"acc": ([0], [5])}
