"""Beside the command: run the same command on several nodes.

Each node's worker keeps a connection to node 0, which decides the outcome and returns every node's logs and results.
So one node's failure ends the others, and nothing depends on what a scheduler does with the files of a second node.
This step comes first, so that node 0 learns when another node fails to prepare.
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
from io import BufferedReader
from typing import TYPE_CHECKING

from .. import filesystem
from ..runtime.attempt_state import AttemptEnding, AttemptInterrupted, BadMachineError
from ..runtime.context import AttemptContext, LaunchOptions
from ..runtime.machine import LOOPBACK, bind_address, find_free_port
from ..runtime.sandbox import untar
from . import Step

if TYPE_CHECKING:
    from ..spec import NodesSpec, Outcome

CONNECT_TIMEOUT = 1800  # seconds for all nodes to fetch their inputs and report


def _master_host() -> str:
    if "HTSWEEP_MASTER" in os.environ:
        return os.environ["HTSWEEP_MASTER"]
    with suppress(OSError), open(os.environ.get("_CONDOR_JOB_AD", "")) as ad:
        for match in re.finditer(r'^(?:All)?RemoteHosts = "(?:[^",]*@)?([^",@]+)', ad.read(), re.M):
            return match[1]
    return LOOPBACK


def _is_readable(connection: socket.socket) -> bool:
    return bool(select.select([connection], [], [], 0)[0])


class _NodeStep(Step):
    no_restart_reason = "a run on several nodes cannot be restarted from a checkpoint"

    def __init__(self, context: AttemptContext, spec: NodesSpec) -> None:
        self.context, self.spec = context, spec
        self.password = f"{spec['key']} {context.run['run']}"
        self.deadline = time.monotonic() + CONNECT_TIMEOUT
        # Node 0 listens on the first free port of these. The others try each port, and recognise node 0 by its reply.
        first = 20000 + (int(spec["key"], 16) + 10 * context.run["run"]) % 12000
        self.ports = range(first, first + 10)

    def _pause(self, timeout_detail: str) -> None:
        self.context.check()
        if time.monotonic() > self.deadline:
            raise BadMachineError("infrastructure", timeout_detail)
        self.context.worker.signals.sleep(0.1)

    def _add_node_variables(self, launch: LaunchOptions, port: int) -> LaunchOptions:
        size, rank, host = self.spec["count"], self.context.worker.rank, _master_host()
        launch = launch.with_values({"nodes": size, "node_rank": rank, "master_addr": host, "master_port": port})
        for_torch = {"MASTER_ADDR": host, "MASTER_PORT": port, "NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": size}
        return launch.with_variables(for_torch)


class LeadNodeStep(_NodeStep):
    """The step on node 0."""

    def __init__(self, context: AttemptContext, spec: NodesSpec) -> None:
        super().__init__(context, spec)
        self.children: list[subprocess.Popen[bytes]] = []
        self.peers: dict[socket.socket, int] = {}  # the rank at the other end of each connection
        self.outcomes: dict[int, Outcome] = {}

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        if self.spec["spawn"]:
            self.children = [self._spawn(rank) for rank in range(1, self.spec["count"])]
        host = bind_address(_master_host())
        self._wait_for_peers(host)
        port = find_free_port(host)
        for peer in self.peers:
            peer.sendall(f"{port}\n".encode())
        return self._add_node_variables(launch, port)

    def _spawn(self, rank: int) -> subprocess.Popen[bytes]:
        """Start another node on this machine, as a worker in its own sandbox. This is used without a scheduler."""
        header, folder = self.context.header, f"node-{rank}"
        filesystem.remove(folder)
        os.mkdir(folder)
        for name in (*(name for _, name in header["files"]), *header["links"], "jobs"):
            os.symlink(os.path.abspath(name), os.path.join(folder, name))
        command = ["bash", self.context.sandbox.staged_files("job")[0], *self.context.worker.job_args]
        env = dict(os.environ, HTSWEEP_NODE=str(rank))
        return subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL)

    def _wait_for_peers(self, host: str) -> None:
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            for port in self.ports:
                with suppress(OSError):
                    listener.bind((host, port))
                    break
            listener.listen(self.spec["count"])
            while len(self.peers) < self.spec["count"] - 1:
                self._pause("not all nodes reached node 0; is there a firewall between them?")
                if _is_readable(listener):
                    self._admit(listener.accept()[0])

    def _admit(self, peer: socket.socket) -> None:
        peer.settimeout(10)
        with suppress(OSError, ValueError):
            password, _, rank = peer.recv(200).decode().rpartition(" ")
            if password == self.password:
                peer.sendall(b"+")
                peer.settimeout(600)
                self.peers[peer] = int(rank)
                return
        peer.close()

    def beside(self, timeout: float = 0) -> None:
        for peer in select.select(list(self.peers), [], [], timeout)[0]:
            rank = self.peers.pop(peer)
            try:
                with peer, peer.makefile("rb") as stream:
                    status = self._receive(stream, rank)
            except (OSError, ValueError):
                raise BadMachineError("infrastructure", f"node {rank} was lost") from None
            outcome, outbox = self.outcomes[rank], self.context.outbox
            if outcome["failure"]:
                outbox.quote_log(outbox.log_path(f"node{rank}.err"), f"node {rank}")
                raise AttemptInterrupted(outcome["failure"], f"node {rank}: {outcome['detail']}", status)

    def _receive(self, stream: BufferedReader, rank: int) -> int:
        """Receive a node's outcome, logs and results, and return its exit status."""
        outcome, status, sizes = json.loads(stream.readline())
        logs = [self.context.outbox.log_path(f"node{rank}.{name}") for name in ("out", "err")]
        tarball = f"node-{rank}.tar.gz"
        for path, size in zip([*logs, tarball], sizes):
            with open(path, "wb") as target:
                while target.tell() < size:
                    if not target.write(stream.read(min(size - target.tell(), 1024**2))):
                        raise OSError("cut short")
        filesystem.remove(f"from-{rank}")
        untar(tarball, f"from-{rank}")
        self.outcomes[rank] = outcome
        return status

    def finish(self) -> None:
        while self.peers:
            self.beside(0.5)
            self.context.check()

    def after(self, launch: LaunchOptions, ending: AttemptEnding) -> AttemptEnding:
        self._stop_peers()
        for rank, outcome in sorted(self.outcomes.items()):
            if os.listdir(f"from-{rank}/results"):
                os.renames(f"from-{rank}/results", os.path.join(launch.cwd, "results", f"node_{rank}"))
            ending = ending._replace(unsaved=(*ending.unsaved, *outcome.get("left", ())))
        return ending

    def _stop_peers(self) -> None:
        """Tell the nodes that are still running to stop, and receive their files."""
        for peer in self.peers:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + self.context.header["grace"] + 30
        while self.peers and time.monotonic() < deadline:
            with suppress(AttemptInterrupted):
                self.beside(0.5)
        for child in self.children:
            child.terminate()
            child.wait()


class PeerNodeStep(_NodeStep):
    """The step on every node except node 0."""

    lead: socket.socket | None = None  # set once node 0 has told this node to start

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        lead = self._connect()
        while not _is_readable(lead):
            self._pause("not all nodes reached node 0")
        port = int(lead.recv(20) or 0)
        self.lead = lead
        return self._add_node_variables(launch, port)

    def _connect(self) -> socket.socket:
        while True:
            for port in self.ports:
                with suppress(OSError):
                    lead = socket.create_connection((_master_host(), port), timeout=15)
                    lead.sendall(f"{self.password} {self.context.worker.rank}".encode())
                    if lead.recv(1) == b"+":
                        return lead
            self._pause(f"node 0 cannot be reached at {_master_host()}")

    def beside(self) -> None:
        if self.lead and _is_readable(self.lead):
            raise BadMachineError("infrastructure", "node 0 ended the run")

    def deliver(self, outcome: Outcome, status: int) -> None:
        """Upload the files to node 0, and exit with 0: this node's job must not fail or be retried on its own."""
        paths = [*self.context.outbox.logs, self.context.outbox.tarball]
        if self.lead:
            with suppress(OSError), self.lead:
                self.lead.settimeout(600)
                self.lead.sendall(json.dumps([outcome, status, list(map(os.path.getsize, paths))]).encode() + b"\n")
                for path in paths:
                    with open(path, "rb") as stream:
                        self.lead.sendfile(stream)
        raise SystemExit(0)
