"""Where parameters go: into the command, variables and setup lines, and as one file for each run."""

import json
import os

import pytest

COUNT = """
import glob, sys
print("accuracy:", len(open(sys.argv[1]).read()))
print(sorted(glob.glob("data/*")), sys.argv[2:], file=sys.stderr)
"""


def shown(lab, text):
    lab.write("experiments/s.yaml", text)
    return [(item["argv"][1:], item["params"]) for item in lab.json("show", "s")["runs"]]


def test_a_parameter_with_a_place_in_the_command_is_not_appended(local):
    command = "command: t {param.file} --n={param.n} --out runs/{param.lr}"
    ((argv, params),) = shown(local, command + "\nseeds: none\nbase_params: {file: a b, n: 2, lr: 1}")
    assert argv == ["a b", "--n=2", "--out", "runs/1", "--lr", "1"]
    assert (params["file"], params["n"], params["lr"]) == ("a b", 2, 1)


def test_a_sweep_of_an_earlier_release_keeps_its_arguments(local):
    local.write("experiments/s.yaml", "command: python t.py {param.x}\nsweep_params: {x: [1]}")
    local.sweep("python t.py {param.x} --x 1", name="old")
    local.cli("submit", "old", "-s", "name=s")
    manifest = local.results() / "records/batch_1/manifest.json"
    record = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(record | {"first_format": 3, "request": {"file": "experiments/s.yaml"}}))
    assert [item["state"] for item in local.json("show", "s")["runs"]] == ["done"]


def test_the_parameters_of_a_yaml_sweep_are_not_guessed_from_its_arguments(local):
    ((_, params),) = shown(local, "command: bash -c 'echo $@' sh\nbase_params: {opts: [a=1, b=2], sign: [-x, -y]}")
    assert params == {"opts": ["a=1", "b=2"], "sign": ["-x", "-y"]}


def test_variables_and_setup_lines_get_their_placeholders_as_plain_text(lab):
    value = "a $HOME 'b' \"c\" `d`; e"
    lab.write(
        "experiments/s.yaml",
        f"""
        command: python t.py {{master_port}}
        style: none
        memory: 0.25
        disk: 0.1
        sweep_params: {{text: [{json.dumps(value)}, other]}}
        env: {{TEXT: "{{param.text}}", CACHE: "$HOME/c_{{seed}}", PRICE: "$$5 $UNSET_NAME", PORT: "{{master_port}}"}}
        setup:
          - export BARE={{param.text}} DOUBLE="<{{param.text}}>" SINGLE='<{{param.text}}>'
          - seed=mine; export OWN=${{seed}}
        """,
    )
    lab.cli("submit", "s", "7,", "--wait")
    (port, *seed), env = lab.merged(0)["argv"], lab.merged(0)["env"]
    assert [env[name] for name in ("TEXT", "BARE", "DOUBLE", "SINGLE")] == [value, value, f"<{value}>", f"<{value}>"]
    assert (env["CACHE"], env["PRICE"], env["OWN"]) == (f"{env['HOME']}/c_7", "$5 $UNSET_NAME", "mine")
    assert int(port) > 1024 and env["PORT"] == port and seed == ["--seed", "7"]
    assert lab.merged(1)["env"]["TEXT"] == "other"


def test_an_unknown_parameter_in_a_variable_is_refused(local):
    local.write("experiments/s.yaml", "command: t.py\nsweep_params: {lr: [1]}\nenv: {X: '{param.lrr}'}")
    assert "did you mean 'lr'" in local.said("submit", "s", status=2) and not local.batches()


def test_hydra_gets_a_checkpoint_in_quotes(local):
    local.shell_sweep("touch results/epoch=3-step=40.ckpt")
    local.cli("submit", "s")
    local.write("experiments/e.yaml", "command: t.py ckpt={checkpoint}\nstyle: hydra\nsources: s\nbase_params: {n: 1}")
    local.cli("submit", "e")
    checkpoint, other = local.merged(0, "e")["argv"]
    assert checkpoint.startswith("ckpt='/") and checkpoint.endswith("/epoch=3-step=40.ckpt'") and other == "n=1"


def test_an_input_under_results_is_not_an_output(local):
    local.write("results/earlier/data.csv", "step,loss\n1,5\n")
    local.shell_sweep("cat results/earlier/data.csv; echo 1 > results/own.txt", inputs=["results/earlier/data.csv"])
    local.cli("submit", "s")
    assert local.files() == {"own.txt": "1\n"}


def test_each_job_gets_only_its_file_and_a_new_or_changed_file_runs_alone(lab):
    lab.write("count.py", COUNT)
    lab.write("data/a.csv", "1")
    lab.write("data/b c.csv", "12")
    line = ("run", "--wait", "--memory", 0.25, "--disk", 0.1, "-P", "file=glob:data/*.csv", "count.py", "{param.file}")
    lab.cli(*line)
    assert [lab.log(run, "err", "count") for run in (0, 1)] == ["['data/a.csv'] []\n", "['data/b c.csv'] []\n"]
    lab.write("data/0.csv", "123")
    lab.write("data/a.csv", "1234")
    assert lab.scores("count") == [2]  # the score of the old a.csv is not shown
    lab.cli(*line)
    assert [item["attempts"] for item in lab.runs("count")] == [2, 1, 1] and sorted(lab.scores("count")) == [2, 3, 4]
    os.utime(lab.root / "data/a.csv")
    assert "nothing to submit" in lab.cli("submit", "count")
    assert "code" not in lab.cli("table", "count")


def test_any_file_name_is_one_word_in_a_shell_and_outside_files_stay_apart(local):
    for folder, name in (("x", "it's $(a); b"), ("x", "same"), ("y", "same")):
        local.write(local.outside / folder / name, f"{folder}/{name}")
    command = """bash -c 'cat {param.f} "{param.f}"'"""
    local.write("experiments/s.yaml", f"command: {command}\nseeds: none\nsweep_params: {{f: {{glob: '../[xy]/*'}}}}")
    local.cli("submit", "s")
    assert [local.log(run) for run in range(3)] == ["x/it's $(a); b" * 2, "x/same" * 2, "y/same" * 2]


@pytest.mark.parametrize("command", ["show", "submit"])
def test_a_glob_that_matches_nothing_is_refused_with_its_place(local, command):
    local.write("results/old/merged/a.csv", "")
    local.write("experiments/s.yaml", "command: t.py\nsweep_params:\n  file: {glob: '**/*.csv'}")
    assert "experiments/s.yaml:3: no file matches the glob **/*.csv" in local.said(command, "s", status=2)


def test_the_earlier_version_does_not_stand_in_for_a_changed_file(local):
    local.write("count.py", COUNT)
    local.write("data/a", "1")
    local.write("experiments/s.yaml", "command: count.py {param.file}\nsweep_params: {file: {glob: data/*}}")
    local.cli("submit", "s")
    local.write("data/a", "12")
    local.cli("submit", "s", 2, "--like", "s/1", status=None)
    assert [(item["state"], item["attempts"]) for item in local.runs()] == [("new", 1), ("new", 1)]
