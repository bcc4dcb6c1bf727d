"""Importing Slurm array scripts."""

import shlex
import subprocess
import textwrap

import pytest
from helpers.imported_sweeps import ImportedSweep

from htsweep import HtsweepError


@pytest.fixture
def imported(local):
    def imported(code, options="--array=1-3", **values):
        local.write("list.txt", "--a 1\n--a 2 --b\n--a 3\n")
        text = f"#!/bin/bash\n#SBATCH {options}\n{textwrap.dedent(code)}\n"
        return ImportedSweep(local, "job.sh", text, **values)

    return imported


@pytest.mark.parametrize(
    "code",
    [
        "./show --n $SLURM_ARRAY_TASK_ID --of ${SLURM_ARRAY_TASK_COUNT}  # of all",
        'args=$(sed -n "${SLURM_ARRAY_TASK_ID}p" list.txt)\n./show $args "$args"',
        'i=$((SLURM_ARRAY_TASK_ID - 1))\nA=(\n  x # 1\n  "y z"\n)\n./show "${A[$((i % ${#A[@]}))]}" \\\n  ${A[i/2]}',
        'A=(1 "2 3")\nB=\n./show "${A[@]}" $B "$B" \'$B\' a\\ b "\\$$SLURM_ARRAY_TASK_ID" ${B:-c}',
    ],
)
def test_a_simple_script_gives_the_commands_that_bash_runs(imported, local, code):
    local.write("show", "#!/bin/bash\nprintf '%s\\n' ./show \"$@\"").chmod(0o755)
    commands = imported(code).commands
    for task, command in zip("123", commands):
        env = {"SLURM_ARRAY_TASK_ID": task, "SLURM_ARRAY_TASK_COUNT": "3", "PATH": local.env["PATH"]}
        printed = subprocess.check_output(["bash", "job.sh"], cwd=local.root, env=env, text=True)
        assert shlex.split(command) == printed.splitlines()
    assert len(commands) == 3


def test_arrays_become_a_grid_with_seeds(imported):
    code = """\
        module load cuda
        export OMP_NUM_THREADS=1
        export HF_TOKEN=abcdef123456
        rates=(0.1 0.2)
        echo starting
        LR=${rates[$SLURM_ARRAY_TASK_ID / 2]}
        S=$((SLURM_ARRAY_TASK_ID % 2))
        srun python t.py --lr $LR --seed $S -o ${LR}_$S
    """
    sweep = imported(code, "-a 0-3%2")
    assert sweep.commands == [
        f"python t.py --lr {lr} --seed {seed} -o {lr}_{seed}" for lr in (0.1, 0.2) for seed in (0, 1)
    ]
    assert sweep.column("seed") == [0, 1, 0, 1] and sweep.keys["max_parallel"] == 2
    assert sweep.keys["sweep_params"] == {"lr": [0.1, 0.2]}
    assert sweep.keys["setup"] == ["module load cuda"] and sweep.keys["env"] == {"OMP_NUM_THREADS": 1}
    assert sweep.keys["secrets"] == ["HF_TOKEN"] and "abcdef" not in sweep.imported.text
    assert sweep.noted_places == ["job.sh:2", "job.sh:5", "job.sh:7"]


@pytest.mark.parametrize(
    "code",
    [
        "a=$(touch ran)\n./t $a",
        "./t > out",
        "./t\n./u",
        "for a in 1; do\n./t\ndone",
        "./t $HOME",
        "./t *.csv",
        "A=1\nexport A\n./t",
        "source run.sh $SLURM_ARRAY_TASK_ID",
    ],
)
def test_any_other_script_is_run_whole(imported, local, code):
    sweep = imported(code, "--array=5,0-2:2")
    assert sweep.commands == ["bash job.sh"] * 3 and sweep.column("params") == [{"task": task} for task in (0, 2, 5)]
    assert sweep.keys["env"]["SLURM_ARRAY_TASK_ID"] == "{param.task}" and not (local.root / "ran").exists()


def test_a_setup_line_may_differ_between_tasks(imported, local):
    local.write("t.py", "import os; print(os.listdir('out'))")
    code = "mkdir -p out/$SLURM_ARRAY_TASK_ID\npython t.py --seed $SLURM_ARRAY_TASK_ID"
    assert imported(code, "--array=0-1 --mem=100").column("params") == [{}, {}]
    local.cli("submit", "s", "--wait")
    assert local.log(1).strip() == "['1']"


def test_conda_run_is_the_command(imported):
    sweep = imported("conda activate a\nconda run -n b python t.py $SLURM_ARRAY_TASK_ID", "--array=1")
    assert sweep.commands == ["conda run -n b python t.py 1"] and sweep.keys["setup"] == ["conda activate a"]


def test_a_program_that_reads_the_task_id_gets_it(imported, local):
    local.write("t.py", "import os; print('task', os.environ['SLURM_ARRAY_TASK_ID'])")
    imported("python t.py --n $SLURM_ARRAY_TASK_ID", "--array=7,9 --mem=100")
    local.cli("submit", "s", "--wait")
    assert local.log(1).strip() == "task 9"


@pytest.mark.parametrize(
    ("options", "resources", "slurm"),
    [
        ("--mem 2048 -c4 -t 90 -p gpu", (2, 4, 0), {"time": "90m", "partition": "gpu"}),
        ("-n 2 -c 2 --mem-per-cpu=1G --time=1-12", (4, 4, 0), {"time": "36h"}),
        ("--gres=gpu:a40:2 --mem-per-gpu=3g --time=1:30:01", (6, 1, 2), {"gpu_type": "a40", "time": "91m"}),
        (
            "--mem=1G -G 1 -C avx --exclusive",
            (1, 1, 1),
            {"gpus_as": "gpus", "options": {"constraint": "avx", "exclusive": True}},
        ),
    ],
)
def test_options_become_resources_and_settings(imported, options, resources, slurm):
    sweep = imported("./t", options)
    assert [(row["memory_gb"], row["cpus"], row["gpus"]) for row in sweep.rows] == [resources]
    assert sweep.keys["slurm"] == slurm


def test_the_command_line_gives_options_and_arguments(imported):
    sweep = imported("./t $1 $SLURM_ARRAY_TASK_ID\n#SBATCH --mem=1G", "-o log", array="4-5", args="x")
    assert sweep.commands == ["./t x 4", "./t x 5"] and {"job.sh:2", "job.sh:4"} < set(sweep.noted_places)


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("./t $SLURM_ARRAY_TASK_ID", "--mem=1G", "job.sh:3: the script has no --array"),
        ("./t $1", "-a 1", "job.sh:3: the script takes arguments"),
        ("./t", "--array=1-$N", "job.sh:2: --array=1-.N is not valid"),
        ("./t", "--array=0-99999999", "job.sh:2"),
        ("./t", "--mem=lots", "job.sh:2: --mem=lots is not valid"),
        ("srun ./t", "-n 4", "job.sh:2: a job of several"),
    ],
)
def test_what_would_give_other_runs_is_refused(imported, code, options, message):
    with pytest.raises(HtsweepError, match=message):
        imported(code, options)
