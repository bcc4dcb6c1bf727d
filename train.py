"""Train an agent with Stable-Baselines3. This is an ordinary script: it imports nothing from htsweep.

It writes config.json, evaluations.npz and model.zip to RESULTS_DIR/<env>/<algo>/<subdir>/run_<id>. If that folder
holds a checkpoint, training goes on from there.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

ALGORITHMS: dict[str, Any] = {"ddpg": sb3.DDPG, "td3": sb3.TD3, "sac": sb3.SAC, "ppo": sb3.PPO, "dqn": sb3.DQN}
EXIT_CHECKPOINT = 85  # asks HTCondor, and htsweep on any backend, to keep the files and start the script again


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--env-id", default="InvertedPendulum-v4", help="a Gymnasium environment")
    parser.add_argument("--algo", default="ddpg", type=str.lower, choices=ALGORITHMS)
    parser.add_argument("--num-timesteps", type=int, default=10_000, help="steps to train for")
    parser.add_argument("--eval-freq", type=int, default=1000, help="steps between evaluations")
    parser.add_argument("--eval-episodes", type=int, default=10, help="episodes in each evaluation")
    parser.add_argument("--learning-rate", type=float, default=0.001)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run-id", type=int, default=os.environ.get("HTSWEEP_RUN"), help="default: the next free one")
    parser.add_argument("--results-dir", type=Path, default=Path("results"))
    parser.add_argument("--results-subdir", default="")
    parser.add_argument(
        "--checkpoint-seconds", type=float, default=4 * 3600, help="save and exit with status 85 after this long"
    )
    arguments = parser.parse_args()
    if min(arguments.num_timesteps, arguments.eval_freq, arguments.eval_episodes) < 1:
        parser.error("--num-timesteps, --eval-freq and --eval-episodes must be at least 1")
    return arguments


def run_folder(arguments: argparse.Namespace) -> Path:
    parent = arguments.results_dir / arguments.env_id / arguments.algo / arguments.results_subdir
    for run_id in itertools.count() if arguments.run_id is None else [arguments.run_id]:
        try:
            (parent / f"run_{run_id}").mkdir(parents=True, exist_ok=arguments.run_id is not None)
            break
        except FileExistsError:
            continue
    arguments.run_id = run_id
    return parent / f"run_{run_id}"


def new_model(arguments: argparse.Namespace, env: Any) -> Any:
    options: dict[str, Any] = {}
    if arguments.algo == "ppo":
        # Whole rollouts fit between evaluations, so every evaluation sees an update and lands on its step.
        rollouts = -(-arguments.eval_freq // 2048)
        options["n_steps"] = max(-(-arguments.eval_freq // rollouts), 2)
    else:
        options["buffer_size"] = min(arguments.num_timesteps, 1_000_000)
    if arguments.algo in ("ddpg", "td3"):
        shape = env.action_space.shape
        options["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, 0.1))
    algorithm = ALGORITHMS[arguments.algo]
    return algorithm("MlpPolicy", env, learning_rate=arguments.learning_rate, seed=arguments.seed, **options)


def save_checkpoint(folder: Path, model: Any, history: dict[str, list[Any]]) -> None:
    """The checkpoint appears whole or not at all."""
    draft = folder / "checkpoint.part"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    model.save(draft / "model.zip")
    if hasattr(model, "replay_buffer"):
        model.save_replay_buffer(draft / "replay_buffer.pkl")
    (draft / "history.json").write_text(json.dumps(history))
    shutil.rmtree(folder / "checkpoint", ignore_errors=True)
    draft.rename(folder / "checkpoint")


def load_checkpoint(saved: Path, arguments: argparse.Namespace, env: Any) -> tuple[Any, dict[str, list[Any]]]:
    model = ALGORITHMS[arguments.algo].load(saved / "model.zip", env=env)
    if hasattr(model, "load_replay_buffer"):
        model.load_replay_buffer(saved / "replay_buffer.pkl")
    model.set_random_seed((arguments.seed * 1_000_003 + model.num_timesteps) % 2**32)  # not the first episodes again
    print(f"resuming from step {model.num_timesteps}")
    return model, json.loads((saved / "history.json").read_text())


class Progress(BaseCallback):
    """Evaluates between updates, and pauses training when a checkpoint is due."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, history: dict[str, list[Any]], deadline: float):
        super().__init__()
        self.arguments, self.folder, self.history, self.deadline = arguments, folder, history, deadline
        self.env = make_vec_env(arguments.env_id)
        self.told_to_stop = self.due = self.paused = False

    def stop_now(self, *_: object) -> None:
        self.told_to_stop = True

    def _on_step(self) -> bool:
        self.paused = self.told_to_stop or self.due
        return not self.paused

    def _on_rollout_start(self) -> None:
        every, last = self.arguments.eval_freq, max(self.history["timesteps"], default=0)
        if self.model.num_timesteps // every > last // every:
            self.evaluate()
            self.due = time.monotonic() > self.deadline

    def _on_training_end(self) -> None:
        if not self.paused and self.model.num_timesteps not in self.history["timesteps"]:
            self.evaluate()

    def evaluate(self) -> None:
        """Add a row to evaluations.npz, which has the layout that Stable-Baselines3's EvalCallback writes."""
        step = self.model.num_timesteps
        self.env.seed(self.arguments.seed + 1_000_000)
        returns, lengths = evaluate_policy(
            self.model, self.env, self.arguments.eval_episodes, return_episode_rewards=True
        )
        for name, value in (("timesteps", step), ("results", returns), ("ep_lengths", lengths)):
            self.history[name].append(np.asarray(value).tolist())
        np.savez(self.folder / "evaluations.npz", **self.history)  # type: ignore[arg-type]
        print(f"step {step}: mean return {np.mean(returns):.1f}")


def main() -> int:
    arguments, began = parse_arguments(), time.monotonic()
    torch.set_num_threads(1)  # the sums of several threads differ from run to run
    env = make_vec_env(arguments.env_id, seed=arguments.seed)
    folder = run_folder(arguments)
    if (folder / "model.zip").exists():
        sys.exit(f"{folder} holds a finished run; choose another --run-id, or none")
    (folder / "config.json").write_text(json.dumps(vars(arguments), indent=2, default=str) + "\n")
    history: dict[str, list[Any]] = {"timesteps": [], "results": [], "ep_lengths": []}
    if (folder / "checkpoint").is_dir():
        model, history = load_checkpoint(folder / "checkpoint", arguments, env)
    else:
        model = new_model(arguments, env)

    progress = Progress(arguments, folder, history, deadline=began + arguments.checkpoint_seconds)
    signal.signal(signal.SIGTERM, progress.stop_now)
    model.learn(arguments.num_timesteps - model.num_timesteps, callback=progress, reset_num_timesteps=False)
    if progress.paused:
        model.num_timesteps -= 1  # the step that paused training was counted, but not learned from
        save_checkpoint(folder, model, history)
        print(f"saved a checkpoint at step {model.num_timesteps}")
        return EXIT_CHECKPOINT
    model.save(folder / "model.zip")
    shutil.rmtree(folder / "checkpoint", ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
