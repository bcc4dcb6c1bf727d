"""An epsilon-greedy bandit. Change EPSILON, and ab.yaml tells whether that helped."""

import json
import os
import random
from pathlib import Path

EPSILON = 0.9

random.seed(os.environ.get("HTSWEEP_SEED"))
payouts, pulls, won = [0.1, 0.5, 0.9], [1, 1, 1], [0, 0, 0]
for _ in range(2000):
    arm = random.randrange(3) if random.random() < EPSILON else max(range(3), key=lambda a: won[a] / pulls[a])
    pulls[arm] += 1
    won[arm] += random.random() < payouts[arm]
Path(f"results/{os.environ.get('HTSWEEP_RUN')}.json").write_text(json.dumps({"reward": sum(won) / 2000}))
