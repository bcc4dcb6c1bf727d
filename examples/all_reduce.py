"""Adds up a number from each node with torch.distributed."""

import os
import socket
from pathlib import Path

import torch
import torch.distributed as distributed

rank, size = int(os.environ["NODE_RANK"]), int(os.environ["WORLD_SIZE"])
address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
# A plain init_process_group("gloo") works as well, but it listens on every network interface.
listener = socket.create_server(address).detach() if rank == 0 else None
store = distributed.TCPStore(*address, size, rank == 0, master_listen_fd=listener)  # type: ignore[attr-defined]
distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)

total = torch.tensor([rank + 1.0])
distributed.all_reduce(total)
print(f"node {rank} of {size} has {total.item()}")
Path("results/total.txt").write_text(str(total.item()))
distributed.destroy_process_group()
