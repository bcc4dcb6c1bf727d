"""The example experiment, with real training."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import REPOSITORY

from htsweep.testing import until

pytestmark = pytest.mark.slow
SMALL = "--num-timesteps 200 --eval-freq 100 --eval-episodes 2"


def test_two_seeds_train_a_mujoco_task_on_the_pool(pool):
    shutil.copy(REPOSITORY / "train.py", pool.root)
    pool.sweep(f"python*-u*train.py*--results-subdir*a*--env-id*Hopper-v4 {SMALL}", resources="1,1")
    pool.cli("submit", "s", 2, "--wait")
    folders = [pool.results() / f"merged/Hopper-v4/ddpg/a/run_{run}" for run in (0, 1)]
    curves = [np.load(folder / "evaluations.npz") for folder in folders]
    assert [curve["timesteps"].tolist() for curve in curves] == [[100, 200]] * 2
    assert curves[0]["results"].shape == (2, 2) and (curves[0]["results"] != curves[1]["results"]).any()
    assert all((folder / "model.zip").exists() and (folder / "config.json").exists() for folder in folders)


@pytest.mark.heavy
@pytest.mark.parametrize(("algo", "task"), [("sac", "Pendulum-v1"), ("ppo", "Pendulum-v1"), ("dqn", "CartPole-v1")])
def test_one_seed_gives_one_result_under_the_next_free_id(tmp_path, algo, task):
    command = [sys.executable, REPOSITORY / "train.py", "--algo", algo, "--env-id", task, *SMALL.split()]
    for _ in range(2):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    first, second = (np.load(tmp_path / f"results/{task}/{algo}/run_{n}/evaluations.npz")["results"] for n in (0, 1))
    assert first.tolist() == second.tolist()


def test_an_evicted_run_resumes_from_its_checkpoint(pool):
    shutil.copy(REPOSITORY / "train.py", pool.root)
    gate, legs = pool.outside / "gate", pool.outside / "legs"
    pool.write(
        "paced.sh",
        f"""
        echo >> {legs}
        while [[ $(wc -l < {legs}) == 2 && ! -e {gate} ]]; do sleep 0.1; done
        exec python train.py "$@"
        """,
    )
    pool.sweep(f"bash paced.sh --env-id Pendulum-v1 {SMALL} --checkpoint-seconds 0", resources="1,1")
    pool.cli("submit", "s")
    until(lambda: legs.exists() and legs.read_text() == "\n\n", 300)
    pool.condor("condor_vacate_job", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert pool.runs()[0]["attempts"] == 2
    said = (pool.results() / "logs/run_0.out").read_text()
    assert "resuming from step 100" in said and said.count("step 100: mean return") == 1
    assert np.load(pool.results() / "merged/Pendulum-v1/ddpg/run_0/evaluations.npz")["timesteps"].tolist() == [100, 200]
