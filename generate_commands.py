"""Write the command files: one line for each configuration. Edit this for your own experiments."""

from pathlib import Path

from htsweep import grid

COMMANDS = Path(__file__).parent / "commands"
TASKS = [
    "Hopper-v4",
    "HalfCheetah-v4",
    "Walker2d-v4",
    "Ant-v4",
    "InvertedPendulum-v4",
    "InvertedDoublePendulum-v4",
]
# In GB, from `htsweep harvest`. Most of both is for torch's CUDA build, which `htsweep env build` packs for each job.
# With its CPU build, on a disk that the machines share, 0.5 and 0.25 will do.
MEMORY, DISK = 1.25, 11

sweeps = {
    "train": grid(env_id=TASKS, num_timesteps=10_000, eval_freq=1000, learning_rate=[0.001, 0.0001]),
    "demo": grid(
        env_id=["InvertedPendulum-v4", "CartPole-v1"],
        algo="ppo",
        num_timesteps=8192,
        eval_freq=1024,
        eval_episodes=3,
        learning_rate=[0.001, 0.0001],
    ),
}

for name, points in sweeps.items():
    points = points.derive(results_subdir=lambda point: f"lr_{point['learning_rate']}").first("results_subdir")
    lines = points.write(COMMANDS / f"{name}.txt", "python -u train.py", memory=MEMORY, disk=DISK)
    print(f"commands/{name}.txt: {lines} lines")
