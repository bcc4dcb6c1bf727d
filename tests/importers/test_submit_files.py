"""Importing HTCondor submit files."""

import re
import shlex
import subprocess
import textwrap

import pytest
from harness import RECIPE
from helpers.imported_sweeps import ImportedSweep

from htsweep import HtsweepError

FILES = ["data/a.csv", "data/b.tar.gz", "data/more/c.csv"]
# The lines of a submit file after its executable, and the arguments of each job
FORMS = {
    "count": ("arguments = --n $(ProcId)\nqueue 1+2", ["--n 0", "--n 1", "--n 2"]),
    "in": ("arguments = $(Item) $(Row) $(Step)\nqueue 2 in (a, b)", ["a 0 0", "a 0 1", "b 1 0", "b 1 1"]),
    "slice": ("arguments = $(x) $(ItemIndex)\nQUEUE x IN [1::2] a b c d", ["b 1", "d 3"]),
    "file": ("arguments = --x=$(x) $(y)\nqueue x, y from list.txt", ["--x=a b c", "--x=d e,f", "--x=g h"]),
    "key": ("queue arguments from (\n  --lr 1\n  --lr 2 -v\n)", ["--lr 1", "--lr 2 -v"]),
    "inline": ("args = $(x)_$(y)\nqueue x y from (\n  1 2\n  # no\n  3,4\n)", ["1_2", "3_4"]),
    "files": (
        "arguments = $(f) $Fn(f) $Fx(f) $Fdb(f) $BASENAME(f)\nqueue f matching files data/*",
        ["data/a.csv a .csv data a.csv", "data/b.tar.gz b.tar .gz data b.tar.gz"],
    ),
    "folders": ("arguments = $(f)\nqueue f matching dirs data/*", ["data/more/"]),
    "functions": (
        "n = $(Process) * 5 / 2\nall = u, v\narguments = $INT(n,%03d) $CHOICE(Process,all) $(m:7) $(DOLLAR)x\nqueue 2",
        ["000 u 7 '$x'", "002 v 7 '$x'"],
    ),
    "late": ("a = 1\na = $(a) \\\n  2\narguments = $(A) $(b)\nb = 3\nqueue", ["1 2 3"]),
    "if": ("if defined other\n x = 1\nelif ! false\n x = 2\nelse\n x = 3\nendif\narguments = $(x)\nqueue", ["2"]),
    "new quotes": ("""arguments = "a 'b c' ""d"" 'it''s'"\nqueue""", [shlex.join(["a", "b c", '"d"', "it's"])]),
    "old quotes": ("arguments = \\\"a\\\" 'b c'\nqueue", [shlex.join(['"a"', "'b", "c'"])]),
    "texts": ("arguments = $(x)\nqueue x in (true 010 1e-3 no null ~)", ["true", "010", "1e-3", "no", "null", "'~'"]),
}


@pytest.fixture
def imported(local):
    def imported(text, **values):
        local.write("run", "#!/bin/sh\n").chmod(0o755)
        local.write("list.txt", "a b c\nd, e,f\ng,h\n")
        for name in FILES:
            local.write(name, name)
        return ImportedSweep(local, "job.sub", f"executable = run\n{textwrap.dedent(text)}\n", **values)

    return imported


@pytest.mark.parametrize("form", FORMS)
def test_each_job_becomes_a_run(imported, form):
    text, arguments = FORMS[form]
    assert imported(text).commands == [f"./run {words}" for words in arguments]


@pytest.mark.pool
def test_the_runs_are_the_jobs_of_condor_submit(imported, local):
    sizes = "request_memory = 1.5 G\nrequest_disk = 20480\nRequestCpus = 2\n"
    for text, _ in FORMS.values():
        sweep = imported(sizes + text)
        (local.root / "experiments/s.yaml").unlink()
        ads = subprocess.check_output(["condor_submit", "-dry-run", "-", "job.sub"], cwd=local.root, text=True)
        jobs, job = [], {}
        for ad in filter(lambda ad: "ProcId=" in ad, re.split(r"\n[.\n]", ads)):
            job = job | dict(re.findall(r"^(\w+)=(.*)", ad, re.M))  # a later ad holds only what differs
            words = job.get("Arguments", job.get("Args"))[1:-1].replace('\\"', '"')
            if "Arguments" in job:
                words = words.replace("''''", "\0").replace('"', '\\"').replace("\0", "\\'")
            arguments = shlex.split(words) if "Arguments" in job else words.split()
            jobs.append((arguments, int(job["RequestMemory"]), int(job["RequestDisk"]), int(job["RequestCpus"])))
        rows = sweep.rows
        assert [
            (row["argv"][1:], row["memory_gb"] * 2**10, row["disk_gb"] * 2**20, row["cpus"]) for row in rows
        ] == jobs


def test_several_queue_statements_keep_their_own_commands_and_resources(imported):
    sweep = imported("request_memory = 512\narguments = $(Process)\nqueue 2\nrequest_memory = 2GB\nargs = -v\nqueue")
    assert sweep.commands == ["./run 0", "./run 1", "./run -v"]
    assert sweep.column("memory_gb") == [0.5, 0.5, 2]


def test_a_seed_flag_gives_seeds_and_the_other_variables_give_parameters(imported):
    sweep = imported("arguments = --seed $(Step) --lr $(lr) --out $(lr)_$(Step)\nqueue 2 lr in (0.1 0.2)")
    assert sweep.commands == [
        f"./run --seed {seed} --lr {lr} --out {lr}_{seed}" for lr in (0.1, 0.2) for seed in (0, 1)
    ]
    assert sweep.column("seed") == [0, 1, 0, 1] and sweep.keys["sweep_params"] == {"lr": [0.1, 0.2]}


def test_seeds_that_count_on_over_configurations_are_kept(imported):
    sweep = imported("arguments = --lr $(lr) --seed $(Process)\nqueue 2 lr in (1 2)")
    assert sweep.commands == [f"./run --lr {lr} --seed {seed}" for seed, lr in enumerate([1, 1, 2, 2])]
    assert sweep.column("seed") == [0, 1, 2, 3] and sweep.column("params") == [{"lr": lr} for lr in (1, 1, 2, 2)]


def test_a_blank_line_is_no_job_and_a_missing_value_is_empty(imported, local):
    """HTCondor 25 fills the first from the line above, and HTCondor 23 the second."""
    local.write("gaps.txt", "a b\n\nc\n")
    assert imported("arguments = $(x) $(y)\nqueue x,y from gaps.txt").commands == ["./run a b", "./run c"]


def test_identical_jobs_stay_as_many_runs(imported):
    assert imported("queue 3").commands == ["./run"] * 3


def test_a_run_finds_its_inputs_and_variables_as_the_job_did(local):
    for name in FILES:
        local.write(name, name)
    local.write("run.sh", '#!/bin/sh\necho "$(cat "$1") $(cat c.csv) $(cat) $A $B"\n')
    text = """\
        executable = run.sh
        arguments = $(name)
        input = data/more/c.csv
        environment = "A='$1 and $(name)' B=$INT(Process,%02d)"
        transfer_input_files = data/$(name), data/more/
        request_memory = 100
        queue name in a.csv b.tar.gz
    """
    sweep = ImportedSweep(local, "job.sub", text)
    assert sweep.inputs == [{f"data/{name}", "data/more", "data/more/c.csv"} for name in ("a.csv", "b.tar.gz")]
    local.cli("submit", "s", "--wait")
    assert local.log(1).strip() == "data/b.tar.gz data/more/c.csv data/more/c.csv $1 and b.tar.gz 01"


def test_a_queue_variable_sets_the_key_of_its_name(imported, local):
    sweep = imported("arguments = $(env)\nqueue transfer_input_files, request_memory, env from (\ndata/a.csv 1G x\n)")
    assert (sweep.commands, sweep.inputs, sweep.column("memory_gb")) == (["./run x"], [{"data/a.csv"}], [1])


def test_an_input_with_a_calculated_name_gets_its_link(local):
    for number in (0, 1):
        local.write(f"my data/0{number}.txt", f"file {number}")
    local.write("run.sh", "#!/bin/sh\ncat *.txt\n")
    text = "executable = run.sh\ntransfer_input_files = my data/$INT(Process,%02d).txt\nrequest_memory = 100\nqueue 2"
    ImportedSweep(local, "job.sub", text)
    local.cli("submit", "s", "--wait")
    assert local.log(1).strip().endswith("file 1")


def test_every_other_line_is_a_setting_or_is_noted(imported):
    sweep = imported("""\
        docker_image = python:3.12
        max_retries = 2
        +WantGPULab = true
        requirements = OpSysMajorVer == $(os)
        log = $(Cluster).log
        request_memory = ifThenElse(MemoryUsage > 1, 2, 3)
        reqest_gpus = 1
        max_retries = 3
        queue
        arguments = late
    """, os="9")  # fmt: skip
    assert sweep.keys["environment"] == {"container": "docker://python:3.12"} and sweep.keys["retries"] == 3
    assert sweep.keys["submit"] == {"+WantGPULab": "true", "requirements": "OpSysMajorVer == 9"}
    assert sweep.noted_places == [f"job.sub:{number}" for number in (3, 6, 7, 8, 11)]


def test_secrets_are_not_copied(imported, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-shell")
    sweep = imported(
        'environment = "WANDB_API_KEY=abcdef123456 HF_TOKEN=$ENV(HF_TOKEN) A=1"\npassword = x1y2z3w4\nqueue'
    )
    assert sweep.keys["secrets"] == ["HF_TOKEN", "WANDB_API_KEY"] and sweep.keys["env"] == {"A": 1}
    assert not re.search("abcdef|from-the-shell|x1y2", sweep.imported.text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queue $(seeds)", r"job.sub:2: the macro \$\(seeds\) is not defined"),
        ("arguments = $(Cluster)\nqueue", r"job.sub:2: the macro \$\(Cluster\)"),
        ("a = $(b)\nb = $(a)\narguments = $(a)\nqueue", "refers to itself"),
        ("arguments = $RANDOM_INTEGER(1,9)\nqueue", r"job.sub:2: \$RANDOM_INTEGER"),
        ("arguments = $$(Memory)\nqueue", "job.sub:2: .* machine"),
        ("arguments = --hf-token abcdef123456\nqueue", "secret, such as the value of --hf-token"),
        ("arguments = {seed}\nqueue", "would replace {seed}"),
        ('arguments = "a \'b"\nqueue', "job.sub:2: the quotes"),
        ("queue x from ls |", "job.sub:2: .* does not run"),
        ("queue x from none.txt", "job.sub:2: there is no file 'none.txt'"),
        ("queue x matching *.none", "job.sub:2: .* no job"),
        ("queue x in (\na", "job.sub:2: the list is never closed"),
        ("queue 99999999", "job.sub:2"),
        ("queue 1e999", "job.sub:2: the queue statement is not valid"),
        ("arguments = $(x)\nqueue x in a \0", "job.sub:3: .* NUL"),
        ("queue many", "job.sub:2: the queue statement is not valid"),
        ("arguments = 1", "no queue statement"),
        ("python train.py\nqueue", "job.sub:2: .* is neither"),
        ("universe = parallel\nqueue", "job.sub:2: the parallel universe"),
        ("max_retries = some\nqueue", "job.sub: .*retries"),
    ],
)
def test_what_would_give_other_runs_is_refused(imported, local, text, message):
    with pytest.raises(HtsweepError, match=message):
        imported(text)
    assert not (local.root / "experiments").exists()


def test_our_own_workflow_becomes_its_commands_with_seeds(local):
    local.write("job.sh", RECIPE["job.sh"])
    local.write("commands/old.txt", "1,2,python*t.py*--net*64,64\n0.5,3,python*u.py\n")
    sweep = ImportedSweep(local, "job.sub", RECIPE["job.sub"].replace("s.txt", "old.txt"), seeds="2")
    lines = ["python t.py --net 64,64", "python u.py"]
    assert sweep.commands == [f"{line} --seed {seed}" for line in lines for seed in (0, 1)]
    assert sweep.column("memory_gb") == [1, 1, 0.5, 0.5] and sweep.column("disk_gb") == [2, 2, 3, 3]
    assert sweep.inputs == [set()] * 4
    assert [place for place in sweep.noted_places if "job.sh" in place] == ["job.sh:2", "job.sh:3", "job.sh:5"]


WRAPPER = """\
    #!/bin/bash
    id=$1  # of the job
    line=$(echo "$3" | tr '*' ' ')
    export MUJOCO_GL=egl
    line="$line --run-id $id"
    {}
"""
WRAPPED = "executable = w.sh\narguments = $(Process) $(Step) $(c)\nqueue 2 c from (\npython*t.py*--lr*1\n)"


def test_a_wrapper_may_build_its_command_in_steps(local):
    local.write("w.sh", WRAPPER.format("$line --seed ${2}"))
    sweep = ImportedSweep(local, "job.sub", WRAPPED)
    assert sweep.commands == [f"python t.py --lr 1 --run-id {run} --seed {run}" for run in (0, 1)]
    assert sweep.keys["env"] == {"MUJOCO_GL": "egl"}


@pytest.mark.parametrize("call", ["if true; then\n    $line\n    fi", "$line > out.txt", "$line --at $(date)"])
def test_a_wrapper_that_does_more_is_kept(local, call):
    local.write("w.sh", WRAPPER.format(call))
    assert ImportedSweep(local, "job.sub", WRAPPED).commands[1] == "/bin/bash w.sh 1 1 'python*t.py*--lr*1'"


def test_variables_that_happen_to_be_equal_stay_two_parameters(local):
    text = "executable = /bin/echo\narguments = $(x) $(y) $(x)\nqueue x, y from (\n1 1\n2 2\n)\n"
    assert ImportedSweep(local, "job.sub", text).keys["command"].endswith("{param.x} {param.y} {param.x}")
