"""Noisy gradient descent on a bowl: a program that is quick to tune. See race.yaml."""

import argparse
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--task", choices=["shallow", "steep"], default="shallow")
parser.add_argument("--algo", choices=["sgd", "momentum"], default="sgd")
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--run-id", default="0")
args = parser.parse_args()

noise = random.Random(f"{args.seed} {args.task} {args.algo} {args.lr}")
slope, inertia = {"shallow": 1, "steep": 10}[args.task], {"sgd": 0, "momentum": 0.8}[args.algo]
place, speed, rows = [3.0] * 20, [0.0] * 20, ["step,loss"]
for step in range(1, 61):
    speed = [inertia * v - args.lr * (slope * x + noise.gauss(0, 1)) for x, v in zip(place, speed)]
    place = [x + v for x, v in zip(place, speed)]
    rows.append(f"{step},{sum(x * x for x in place) / len(place)}")
Path("results").mkdir(exist_ok=True)
Path(f"results/{args.run_id}.csv").write_text("\n".join(rows) + "\n")
