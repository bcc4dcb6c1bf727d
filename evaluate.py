"""Evaluate a model that train.py saved, and write eval_info.json. It imports nothing from htsweep."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import gymnasium
import numpy as np

from train import ALGORITHMS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, required=True, help="a model.zip, with its config.json beside it")
    parser.add_argument("--env-id", help="by default, the one that it was trained on")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument(
        "--video", action="store_true", help="film the first episode; MuJoCo needs MUJOCO_GL=egl or osmesa"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run-id", type=int, default=int(os.environ.get("HTSWEEP_RUN", 0)))
    parser.add_argument("--results-dir", type=Path, default=Path("results"))
    arguments = parser.parse_args()

    trained = json.loads(arguments.checkpoint.with_name("config.json").read_text())
    task = arguments.env_id or trained["env_id"]
    model = ALGORITHMS[trained["algo"]].load(arguments.checkpoint, device="cpu")
    env = gymnasium.make(task, render_mode="rgb_array" if arguments.video else None)
    episodes, frames = [], []
    for index in range(arguments.episodes):
        observation, info = env.reset(seed=2_000_000 + 1000 * arguments.seed + index)  # none that training saw
        total, length, over = 0.0, 0, False
        while not over:
            if arguments.video and index == 0:
                frames.append(np.asarray(env.render()))
            observation, reward, ended, cut, info = env.step(model.predict(observation, deterministic=True)[0])
            total, length, over = total + float(reward), length + 1, ended or cut
        success = {"success": bool(info["is_success"])} if "is_success" in info else {}
        episodes.append({"episode_ix": index, "sum_reward": total, "length": length, **success})

    aggregated = {"avg_sum_reward": np.mean([episode["sum_reward"] for episode in episodes])}
    if "success" in episodes[0]:
        aggregated["pc_success"] = 100 * np.mean([episode["success"] for episode in episodes])
    folder = arguments.results_dir / "eval" / task / f"run_{arguments.run_id}"
    folder.mkdir(parents=True, exist_ok=True)
    about = {"task": task, "training_run": os.environ.get("HTSWEEP_TRAINING_RUN")}
    (folder / "eval_info.json").write_text(json.dumps({**about, "aggregated": aggregated, "per_episode": episodes}))
    print(f"{task}: mean return {aggregated['avg_sum_reward']:.1f} over {arguments.episodes} episodes")
    if frames:
        import imageio.v2 as imageio

        imageio.mimsave(folder / "episode.mp4", list(frames), fps=env.metadata.get("render_fps", 30))


if __name__ == "__main__":
    main()
