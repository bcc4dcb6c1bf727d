"""One run on several nodes.

The workers keep a connection to node 0's, which decides the outcome and sends home every node's logs and results.
So one node's failure ends the others, and nothing depends on what a scheduler does with the files of a second node.
"""

from __future__ import annotations

import json
import os
import re
import select
import socket
import subprocess
import time
from contextlib import suppress

from . import EXIT_TRY_ELSEWHERE, folders
from .sandbox import Interrupted, Unfit, untar
from .services import LOOPBACK, free_port, listen_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .attempt import Attempt

PATIENCE = 1800  # seconds for all nodes to fetch their inputs and report


def _master() -> str:
    if "HTSWEEP_MASTER" in os.environ:
        return os.environ["HTSWEEP_MASTER"]
    with suppress(OSError), open(os.environ.get("_CONDOR_JOB_AD", "")) as ad:
        for match in re.finditer(r'^(?:All)?RemoteHosts = "(?:[^",]*@)?([^",@]+)', ad.read(), re.M):
            return match[1]
    return LOOPBACK


def _ports(attempt: Attempt) -> range:
    """Where node 0 listens: the first of these that is free. The others try each, and know it by its answer."""
    first = 20000 + (int(attempt.spec["key"], 16) + 10 * attempt.run["run"]) % 12000
    return range(first, first + 10)


def _announce(attempt: Attempt, rank: int, port: int) -> None:
    size = attempt.spec["nodes"]
    attempt.tell(nodes=size, node_rank=rank, master_addr=_master(), master_port=port)
    variables = {"MASTER_ADDR": _master(), "MASTER_PORT": port, "NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": size}
    attempt.env.update({name: str(value) for name, value in variables.items()})


def _pause(attempt: Attempt, deadline: float, what: str) -> None:
    attempt.check()
    if time.monotonic() > deadline:
        raise Unfit("infrastructure", what, elsewhere=True)
    attempt.job.alarm.sleep(0.1)


class Lead:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.peers: dict[socket.socket, int] = {}
        self.children = [self._spawn(rank) for rank in range(1, attempt.spec["nodes"])] if attempt.spec["spawn"] else []

    def _spawn(self, rank: int) -> subprocess.Popen[bytes]:
        """Without a scheduler, each node is a worker in a sandbox of its own on this machine."""
        sandbox, folder = self.attempt.job.sandbox, f"node-{rank}"
        folders.remove(folder)
        os.mkdir(folder)
        for name in (*(name for _, name in self.attempt.spec["files"]), *self.attempt.spec["links"], "jobs"):
            os.symlink(os.path.abspath(name), os.path.join(folder, name))
        command = ["bash", sandbox.staged("job")[0], *self.attempt.job.position]
        return subprocess.Popen(
            command, cwd=folder, env=dict(os.environ, HTSWEEP_NODE=str(rank)), stdin=subprocess.DEVNULL
        )

    def gather(self) -> None:
        attempt, deadline = self.attempt, time.monotonic() + PATIENCE
        host = listen_on(_master())
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            for port in _ports(attempt):
                with suppress(OSError):
                    listener.bind((host, port))
                    break
            listener.listen(attempt.spec["nodes"])
            while len(self.peers) < attempt.spec["nodes"] - 1:
                _pause(attempt, deadline, "not all nodes reached node 0; is there a firewall between them?")
                if select.select([listener], [], [], 0)[0]:
                    self._admit(listener.accept()[0])
        port = free_port(host)
        for peer in self.peers:
            peer.sendall(f"{port}\n".encode())
        _announce(attempt, 0, port)
        attempt.watched.append(self.check)

    def _admit(self, peer: socket.socket) -> None:
        peer.settimeout(10)
        with suppress(OSError, ValueError):
            key, run, rank = peer.recv(200).decode().split()
            if [key, run] == [self.attempt.spec["key"], str(self.attempt.run["run"])]:
                peer.sendall(b"+")
                peer.settimeout(600)
                self.peers[peer] = int(rank)
                return
        peer.close()

    def check(self, patience: float = 0) -> None:
        for peer in select.select(list(self.peers), [], [], patience)[0]:
            rank = self.peers.pop(peer)
            log = self.attempt.outbox.log(f"node{rank}.err")
            try:
                with peer, peer.makefile("rb") as stream:
                    report = self._receive(stream, rank)
            except (OSError, ValueError):
                raise Unfit("infrastructure", f"node {rank} was lost", elsewhere=True) from None
            if report["failure"]:
                self.attempt.outbox.quote(log, f"node {rank}")
                raise Interrupted(report["failure"], f"node {rank}: {report['detail']}", report["status"])

    def _receive(self, stream: Any, rank: int) -> dict[str, Any]:
        report, tarball = json.loads(stream.readline()), f"node-{rank}.tar.gz"
        logs = [self.attempt.outbox.log(f"node{rank}.{name}") for name in ("out", "err")]
        for path, size in zip([*logs, tarball], report["sizes"]):
            with open(path, "wb") as target:
                while target.tell() < size:
                    if not target.write(stream.read(min(size - target.tell(), 1024**2))):
                        raise OSError("cut short")
        self.attempt.left += report.get("left", [])
        folders.remove(f"from-{rank}")
        untar(tarball, f"from-{rank}")
        if os.listdir(f"from-{rank}/results"):
            os.renames(f"from-{rank}/results", os.path.join(self.attempt.cwd, "results", f"node_{rank}"))
        return report

    def wait(self) -> None:
        while self.peers:
            self.check(0.5)
            self.attempt.check()

    def close(self) -> None:
        """End the nodes that are still at work, and take their logs."""
        for peer in self.peers:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + self.attempt.spec["grace"] + 30
        while self.peers and time.monotonic() < deadline:
            with suppress(Interrupted):
                self.check(0.5)
        for child in self.children:
            child.terminate()
            child.wait()


class Peer:
    def __init__(self, attempt: Attempt, rank: int) -> None:
        self.attempt, self.rank = attempt, rank
        self.lead: socket.socket | None = None

    def join(self) -> None:
        attempt, deadline = self.attempt, time.monotonic() + PATIENCE
        while not (self.lead or any(self._try(port) for port in _ports(attempt))):
            _pause(attempt, deadline, f"node 0 cannot be reached at {_master()}")
        assert self.lead
        while not select.select([self.lead], [], [], 0)[0]:
            _pause(attempt, deadline, "not all nodes reached node 0")
        self.port = int(self.lead.recv(20) or 0)
        attempt.watched.append(self.check)

    def announce(self) -> None:
        _announce(self.attempt, self.rank, self.port)

    def _try(self, port: int) -> bool:
        with suppress(OSError):
            lead = socket.create_connection((_master(), port), timeout=15)
            lead.sendall(f"{self.attempt.spec['key']} {self.attempt.run['run']} {self.rank}".encode())
            if lead.recv(1) == b"+":
                self.lead = lead
        return self.lead is not None

    def check(self) -> None:
        if self.lead and select.select([self.lead], [], [], 0)[0]:
            raise Interrupted("infrastructure", "node 0 ended the run", EXIT_TRY_ELSEWHERE)

    def report(self, status: int, outcome: dict[str, Any]) -> None:
        outbox = self.attempt.outbox
        outcome.update(self.attempt.pack()[0])
        paths = [*outbox.logs, outbox.tarball]
        if self.lead:
            with suppress(OSError), self.lead:
                self.lead.settimeout(600)
                head = {**outcome, "status": status, "sizes": [os.path.getsize(path) for path in paths]}
                self.lead.sendall(json.dumps(head).encode() + b"\n")
                for path in paths:
                    with open(path, "rb") as stream:
                        self.lead.sendfile(stream)
