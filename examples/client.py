"""Rolls out the policy of server.py."""

import argparse
from http.client import HTTPConnection
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--server", required=True)
parser.add_argument("--start", type=float, default=1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--run-id", type=int, default=0)
arguments = parser.parse_args()

position, rows = arguments.start, ["step,reward"]
for step in range(3):
    server = HTTPConnection(arguments.server)
    server.request("GET", f"/act/{position}")
    position += float(server.getresponse().read())
    rows.append(f"{step},{-abs(position)}")
Path(f"results/rollout_{arguments.run_id}.csv").write_text("\n".join(rows))
