"""A run's files are saved wherever the program puts them, and files that `outputs` leaves out are named."""

import os
import re

import pytest
import yaml
from conftest import REPOSITORY

from htsweep.worker.file_patterns import generalize, match_patterns

# Look-alikes of how three well-known trainers lay out their files. None of them takes --run-id.
TRAINERS = {
    "single_file.py": """
        import argparse, time
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
        parser = argparse.ArgumentParser()
        parser.add_argument("--gain", type=int), parser.add_argument("--seed", type=int)
        given = parser.parse_args()
        writer = EventFileWriter(f"runs/Pole-v1__ppo__{given.seed}__{int(time.time())}")
        for step in (1, 2):
            for tag, value in (("losses/value_loss", 0.5), ("charts/episodic_return", step * given.gain + given.seed)):
                summary = summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=tag, simple_value=value)])
                writer.add_event(event_pb2.Event(step=step, summary=summary))
        writer.close()
        """,
    "zoo.py": """
        import argparse, os, numpy
        parser = argparse.ArgumentParser()
        parser.add_argument("--gain", type=int), parser.add_argument("--seed", type=int)
        given = parser.parse_args()
        os.makedirs("logs/ppo/Pole-v1_1")
        numpy.savez("logs/ppo/Pole-v1_1/evaluations", timesteps=[1, 2], results=[[0], [2 * given.gain + given.seed]])
        open("logs/ppo/Pole-v1_1/0.monitor.csv", "w").write('#{"t_start": 1}\\nr,l,t\\n9,9,1\\n')
        """,
    "app.py": """
        import os, sys, time
        given = dict(word.split("=") for word in sys.argv[1:])
        folder = time.strftime("outputs/%Y-%m-%d/%H-%M-%S")
        os.makedirs(folder + "/.hydra")
        open(folder + "/.hydra/config.yaml", "w").write(str(given))
        open(folder + "/eval.csv", "w").write(f"step,reward\\n2,{2 * int(given['gain']) + int(given['seed'])}\\n")
        """,
}


@pytest.mark.slow
@pytest.mark.parametrize("program", TRAINERS)
def test_trainers_that_know_nothing_of_results_get_scores(pool, program):
    pool.write(program, TRAINERS[program])
    passing = "style: hydra" if program == "app.py" else ""
    sweep = f"command: {program}\n{passing}\nmemory: 0.5\ndisk: 0.1\nsweep_params: {{gain: [10, 20]}}"
    pool.write("experiments/s.yaml", sweep)
    pool.cli("submit", "s", 2, "--wait")
    assert pool.scores() == [20, 21, 40, 41]


@pytest.mark.slow
def test_the_suggested_outputs_line_saves_everything_and_an_empty_list_silences_it(local):
    offline = "wandb/offline-run-1"
    local.shell_sweep(
        f"mkdir -p {offline}; touch {offline}/r results/a model_$HTSWEEP_SEED.pt 'odd [name]'", outputs="x"
    )
    local.cli("submit", "s", 2)
    assert "s: 2 runs did not save" in local.said("status")
    pasted = re.search(r"outputs: .*", local.cli("status", "s"))[0]
    local.settings("seed_args: []\noutputs: []")
    assert local.json("status", "s")["notes"] == []
    local.settings(f"seed_args: []\n{pasted}")
    assert "`submit s --run 0,1 --rerun`" in local.said("status", "s")
    local.cli("submit", "s", 3, "--rerun")
    assert local.json("status", "s")["notes"] == []
    assert set(local.files()) == {"a", "odd [name]", "wandb/offline-run-1/r", *(f"model_{n}.pt" for n in range(3))}


@pytest.mark.slow
def test_all_but_caches_and_inputs_is_saved_whatever_its_size(local):
    local.write("notes.txt", "old"), local.write("results/given.csv", "step,return\n1,9\n")
    local.shell_sweep(
        "mkdir -p results/empty .cache .venv/lib wandb/run-1 ~/ray_results ~/.nv; echo new > notes.txt;"
        "touch .cache/a .venv/pyvenv.cfg .venv/lib/a wandb/run-1/a ~/.nv/a ~/ray_results/r.csv results/log.csv;"
        "truncate -s 110M model.pt; mkdir ../out ../../up; touch ../out/w ../../up/w",
        then={"play": "touch results/video"},
        env={"HOME": "/no/such/home"},
        inputs=["results/given.csv"],
    )
    local.cli("submit", "s")
    merged = local.results() / "merged"
    assert {path.relative_to(merged).as_posix() for path in merged.rglob("*") if path.is_file()} == {
        "notes.txt", "model.pt", "ray_results/r.csv", "video", "log.csv", "wandb/run-1/a", "out/w", "up/w",
    }  # fmt: skip
    assert (merged / "model.pt").stat().st_size == 110 * 1024**2 and not local.unsaved_outputs()


def test_a_run_over_max_outputs_fails_and_returns_its_logs_and_metrics(local):
    work = "echo hello; printf 'step,return\\n1,5\\n' > log.csv; head -c 30000 /dev/zero > results/model.pt"
    local.shell_sweep(work, "echo 1 > small", max_outputs="20KB")
    local.cli("submit", "s", status=1)
    large, small = local.runs()
    assert (large["failure"], small["state"]) == ("bad_output", "done") and "results/model.pt" in large["detail"]
    assert set(local.tarball("results_0.tar.gz")) == {"results/log.csv"} and local.log(0) == "hello\n"
    local.cli("retry", "s", "-s", "max_outputs=1MB")
    assert set(local.files()) == {"log.csv", "model.pt", "small"}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"max_log": "1MB"}])
def test_a_metric_in_the_middle_of_a_long_log_counts(local, settings):
    noise = "yes $(printf %0999d 0) | head -n 10000"
    printing = f"echo return=0; {noise}; echo return=100; {noise}; echo return=0"
    local.shell_sweep(printing, metric={"name": "return", "pattern": r"return=(?P<value>\d+)"}, **settings)
    local.cli("submit", "s")
    assert local.scores("s", "--score", "best") == [100]


@pytest.mark.parametrize("name", ["accuracy", "TD3_Hopper"])
def test_a_downloaded_table_is_not_taken_for_the_score_in_results(local, name):
    data = "mkdir -p data; printf 'step,eval_return\\n1,7\\n2,8\\n' > data/offline.csv"
    local.shell_sweep(f"{data}; printf 'step,{name}\\n1,0.25\\n2,0.5\\n' > results/log.csv")
    local.cli("submit", "s")
    assert local.scores() == [0.5] and local.scores("s", "-m", "eval_return") == [8]


def test_a_score_outside_results_is_read_though_results_has_other_files(local):
    local.shell_sweep("""echo '{"width": 3}' > results/net.json; printf 'step,return\\n1,1\\n2,5\\n' > log.csv""")
    local.cli("submit", "s")
    assert local.scores() == [5]


def test_the_outputs_line_suggested_after_one_run_suits_the_next(local):
    local.shell_sweep("mkdir run_$$ $$-7; echo 1 | tee run_$$/a $$-7/b v$$.mp4", outputs="big")
    pasted = yaml.safe_load(re.search(r"outputs: .*", local.cli("submit", "s"))[0])["outputs"]
    assert set(pasted) == {"big", "[0-9]*/", "run_*/", "v*.mp4"}


def test_a_home_directory_that_is_the_sandbox_is_replaced(local):
    local.write("condor/job.sh", (REPOSITORY / "condor/job.sh").read_text().replace("\nexec ", "\nHOME=$PWD exec "))
    local.shell_sweep("touch ~/made")
    local.cli("submit", "s")
    assert set(local.files()) == {"made"}


def test_links_are_kept_or_named(local):
    local.shell_sweep(
        "mkdir -p results/step9 saved; echo 9 > results/step9/w; echo s > saved/w; cd results;"
        "ln -s step9 latest; ln -s latest newest; ln -s newest/w best; ln -s step9/w a; ln -s a b; ln -s $PWD/b c;"
        f"ln -s ../saved kept; ln -s {local.outside} data; ln -s nothing broken; ln -s . loop; ln -s x x",
    )
    said = local.said("submit", "s")
    copies = dict.fromkeys(("step9/w", "latest/w", "newest/w", "best", "a", "b", "c"), "9\n")
    assert local.files() == copies | {"kept/w": "s\n", "saved/w": "s\n"}
    assert {name.split()[0] for name in local.unsaved_outputs()} == {
        f"results/{name}" for name in ("data", "broken", "loop", "x")
    }
    assert "is a link" in said


def test_a_name_that_results_has_too_is_kept_beside_it(local):
    local.shell_sweep("mkdir a; echo 1 | tee results/a results/b; echo 2 | tee a/x b", outputs=["a", "b"])
    local.cli("submit", "s")
    assert local.files() == {"a": "1\n", "b": "1\n", "beside-results/a/x": "2\n", "beside-results/b": "2\n"}


def test_outputs_are_found_where_setup_lines_went(local):
    local.write("sub/go.sh", "mkdir logs; echo 1 | tee logs/a top; echo 2 > ../top; touch pyvenv.cfg")
    local.settings("setup: cd sub\nseed_args: []")
    local.sweep("bash go.sh")
    local.cli("submit", "s")
    assert local.files() == {"logs/a": "1\n", "top": "1\n", "beside-results/top": "2\n"}


@pytest.mark.slow
def test_each_nodes_outputs_are_returned(local):
    local.shell_sweep("mkdir logs; echo $NODE_RANK > logs/rank", nodes=2)
    local.cli("submit", "s")
    assert local.files() == {"logs/rank": "0\n", "node_1/logs/rank": "1\n"}


def test_an_unreadable_file_is_named_and_the_rest_is_returned(pool):
    pool.shell_sweep("cd results; mkdir shut; echo 1 | tee a secret shut/b; chmod 000 secret shut", outputs=[])
    assert "did not save results/secret, which could not be read" in pool.said("submit", "s", "--wait")
    assert pool.files() == {"a": "1\n"} and set(pool.unsaved_outputs()) == {"results/secret", "results/shut"}


def test_the_environment_is_not_walked(local):
    local.write("packages/pkg/__init__.py", "")
    local.shell_sweep("touch ../packages/pkg/new made", environment={"packages": os.fspath(local.root / "packages")})
    local.cli("submit", "s")
    assert set(local.files()) == {"made"} and not local.unsaved_outputs()


@pytest.mark.parametrize(
    ("patterns", "name", "expected"),
    [
        (["runs/"], "a/runs/b/c", True),
        (["runs"], "runs2/a", None),
        (["./runs"], "a/runs/b", None),
        (["logs/*.csv"], "logs/deep/a.csv", None),
        (["logs/**/*.csv"], "logs/a.csv", True),
        (["logs/", "!*.mp4"], "logs/a.mp4", False),
        (["."], "a/b", True),
        (["~/ray_results"], "~/ray_results/a", True),
    ],
)
def test_patterns(patterns, name, expected):
    assert match_patterns(patterns, name) is expected


@pytest.mark.parametrize(
    ("one", "another"),
    [("run-4f5c3233/", "run-c26cb58a/"), ("4f5c3233/", "f26cb58a/"), ("a_seed0_17.h5", "a_seed12_9.h5")],
)
def test_a_pattern_made_of_one_runs_name_suits_anothers(one, another):
    assert match_patterns([generalize(one)], another) and not match_patterns([generalize(one)], "notes.txt")


def test_the_outputs_line_is_suggested_for_the_sweeps_own_file_if_it_can_hold_it(local):
    local.write("experiments/s.yaml", "command: touch a b results/c\nseed_args: []\noutputs: a")
    assert "in experiments/s.yaml" in local.said("submit", "s")


def test_the_suggested_outputs_line_keeps_exclusions_and_is_never_for_a_command_file(local):
    local.shell_sweep("mkdir logs; touch a logs/b logs/c.mp4")
    said = local.said("submit", "s", "-s", "outputs=[a, '!*.mp4']")
    assert 'outputs: [a, logs/, "!*.mp4"]' in said and "in htsweep.yaml" in said


@pytest.mark.slow
def test_what_an_evaluation_writes_beside_its_checkpoint_is_returned(lab):
    lab.shell_sweep("mkdir logs; touch logs/w.pt")
    lab.cli("submit", "s", "--wait")
    lab.write("e.sh", 'cd "$(dirname "$1")"; [ -e half ] || { touch half; exit 85; }; echo 7 > score')
    lab.write("experiments/e.yaml", "sources: s\ncommand: bash e.sh {checkpoint}")
    lab.cli("submit", "e", "--wait")
    assert lab.files("e") == {"source/logs/half": "", "source/logs/score": "7\n"}


@pytest.mark.slow
def test_the_newest_checkpoint_is_told_within_a_second(local):
    local.shell_sweep("touch -d '2026-01-01 00:00:00.2' a2.pt b.pt; touch -d '2026-01-01 00:00:00.7' a1.pt")
    local.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {checkpoint} results")
    local.cli("submit", "s"), local.cli("submit", "e")
    assert set(local.files("e")) == {"a1.pt"}


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("outputs: runs/, ../up", "htsweep.yaml:2: outputs[1] must be a path or pattern inside"),
        ("merge_as: '{sed}'", "not {sed}"),
    ],
)
def test_bad_settings_submit_nothing(local, setting, words):
    local.settings(setting)
    local.sweep("t.py --lr 1")
    assert words in local.cli("submit", "s", status=2) and not local.batches()
