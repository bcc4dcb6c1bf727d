"""Sending, watching and cancelling batches."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from htsweep.backends.base import HELD_FOR_ROOM, TAIL_BYTES, Backend, View, queue_name
from htsweep.backends.condor import by_hand, events, home, submit_file, tools
from htsweep.backends.condor.cluster import NO_ROOM, Cluster
from htsweep.backends.condor.policy import HELD, IDLE
from htsweep.backends.condor.waiting import Dag
from htsweep.config import site
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import Finding, NoAnswer, SchedulerError
from htsweep.store import digests, owner
from htsweep.store.batch import Batch, Receipt
from htsweep.values import Wanted, distinct
from htsweep.worker import MAX_DIGEST, PEEK_FILE

Queue = dict[str, dict[int, str]]  # by token: each process's JobStatus, with -1 for the cluster itself
REMOVED_AT_ONCE = 5000
PEEK_PATIENCE = 5  # seconds
_IS_HELD_FOR_ROOM = f'JobStatus =?= {HELD} && regexp("^{HELD_FOR_ROOM}", HoldReason) =?= true'


def _query(clusters: Sequence[Cluster]) -> Queue:
    """Clusters are listed only in a query for factories, and that query lists no other jobs."""
    factories = ["-factory:late_materialize"] if all(one.is_factory for one in clusters) else []
    tokens = ",".join(one.batch.token for one in clusters)
    command = ["condor_q", *factories, "-constraint", f'stringListMember(HtsweepBatch, "{tokens}")']
    patience = max(one.batch.settings.scheduler_timeout for one in clusters)
    status = f'ifThenElse({_IS_HELD_FOR_ROOM}, "{NO_ROOM}", JobStatus)'
    answer = tools.call([*command, "-af", "HtsweepBatch", "ProcId", status], patience)
    queue: Queue = {}
    for token, process, status in re.findall(r"^(\w+) (\w+) (\w+)$", answer, re.M):
        queue.setdefault(token, {})[int(process) if process.isdigit() else -1] = status
    return queue


def _check(clusters: Sequence[Cluster], sending: Collection[Cluster]) -> Queue:
    """Ask the queue, and note what it lacks. Those that are `sending` may arrive just after the query.

    A job has vanished only if the log shows it live both before and after a query that does not find it.
    """
    if not clusters:
        return {}
    queue, lists_factories = _query(clusters), all(one.is_factory for one in clusters)
    for cluster in clusters:
        rows = queue.get(cluster.batch.token, {})
        cluster.lost = set(cluster.log.jobs) - set(rows)
        would_be_listed = lists_factories or not cluster.is_factory
        cluster.gone = would_be_listed and not rows and cluster not in sending
        cluster.log.catch_up()
    return queue


def _may_be_queued(cluster: Cluster) -> bool:
    try:
        return cluster.batch.token in _query([cluster])
    except SchedulerError:
        return True


class Condor(Backend):
    uses_site = wakes = holds = True
    peeks = "condor_tail"

    def __init__(self) -> None:
        self._clusters: dict[str, Cluster] = {}

    def _cluster(self, batch: Batch) -> Cluster:
        if batch.token not in self._clusters:
            self._clusters[batch.token] = Dag(batch) if batch.waits else Cluster(batch)
        return self._clusters[batch.token]

    def settled(self, project: Project, settings: Settings) -> Settings:
        """With the staging area as it is found now. What later acts for a batch, such as DAGMan, lacks $STAGING."""
        folder = site.load(project, settings).staging
        moves_with_the_project = Path(folder).is_relative_to(project.root)
        return settings if moves_with_the_project or not os.path.isdir(folder) else settings.but({"staging": folder})

    def apart(self, project: Project, settings: Settings, runs: Sequence[Wanted]) -> list[Sequence[Wanted]]:
        """A cluster has one number of GPUs and one class.

        The scheduler derives the requirements of all its jobs from the first, and a site's rules look at that alone.
        """
        if settings.nodes > 1:  # the parallel universe places a whole cluster as one unit
            return [[run] for run in runs]
        profile = site.load(project, settings)
        commands = distinct(command for command, _ in runs)
        kinds = {id(one): (one.resources.gpus, profile.job_length(settings, one)) for one in commands}
        groups: dict[tuple[int, str], list[Wanted]] = {}
        for run in runs:
            groups.setdefault(kinds[id(run[0])], []).append(run)
        return [groups[kind] for kind in sorted(groups, reverse=True)]

    def render(self, batch: Batch) -> dict[str, str]:
        return self._cluster(batch).render()

    def submit(self, batch: Batch) -> Receipt:
        cluster = self._cluster(batch)
        command, folder = cluster.prepare()
        try:
            answer = tools.call(command, 3 * batch.settings.scheduler_timeout, cwd=folder, owning=batch.folder)
        except NoAnswer:
            raise
        except SchedulerError as problem:
            # Only a failure at the commit can leave jobs behind; the queue then knows which it was.
            if "commit" in str(problem) and _may_be_queued(cluster):
                raise NoAnswer(str(problem)) from None
            home.remove(batch)
            raise
        number = re.search(r"(?:^|cluster )(\d+)\.", answer, re.M)
        return Receipt(cluster=int(number[1]) if number else None)

    def make_way(self, batch: Batch) -> Iterator[Finding]:
        alike = f'HtsweepBatch isnt undefined && JobBatchName == "{queue_name(batch)}"'
        command = ["condor_q", "-constraint", alike, "-af", "ClusterId", "Out", "Iwd"]
        try:
            answer = tools.call(command, batch.settings.scheduler_timeout)
        except SchedulerError:  # the submission will meet the same trouble, and say so
            return
        yield from home.strays(batch, re.findall(r"^(\d+) (\S+) (.*)$", answer, re.M))

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        clusters = [self._cluster(batch) for batch in batches]
        for cluster in clusters:
            cluster.log.catch_up()
        unfinished = [cluster for cluster in clusters if ask and cluster.unfinished]
        asked = [cluster for cluster in unfinished if cluster.is_here]
        sending = [cluster for cluster in asked if owner.alive(cluster.batch.folder)]
        queue, trouble = {}, ""
        try:
            queue = _check(asked, sending)
        except SchedulerError as problem:
            trouble = f"{problem}; this is what the event log says"
        views = {cluster: cluster.view(queue.get(cluster.batch.token, {})) for cluster in clusters}
        for cluster in unfinished:
            if trouble:
                views[cluster].notes.append(trouble)
                views[cluster].unconfirmed = cluster not in sending and not cluster.arrived
            views[cluster].notes += cluster.notes()
        return list(views.values())

    def fetch(self, batch: Batch, view: View) -> View:
        """HTCondor has brought the files home itself."""
        cluster = self._cluster(batch)
        if cluster.unfinished:
            cluster.log.mark()
        else:
            home.remove(batch)
            cluster.drop_checkpoints()
        return view

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """A job that the scheduler has not made yet cannot be removed; its worker will skip the cancelled runs.

        So will that of a packed job which is to go on, if it is in touch.
        """
        self._tell(["condor_rm"], batch, None if whole else jobs)
        spared = (job for job, runs in enumerate(batch.jobs) if len(runs) > 1 and job not in jobs)
        return {*jobs, *(job for job in spared if digests.is_in_touch(batch, job))}

    def starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        return events.starts(batch.folder / "events.log")

    def hurry(self, batch: Batch, jobs: Collection[int]) -> None:
        self._tell(["condor_vacate_job", "-fast"], batch, jobs)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        self._tell(["condor_hold", "-reason", HELD_FOR_ROOM], batch, None, f"JobStatus == {IDLE}")

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        self._tell(["condor_release"], batch, None, _IS_HELD_FOR_ROOM)

    def _tell(self, command: list[str], batch: Batch, jobs: Collection[int] | None, condition: str = "true") -> None:
        cluster = self._cluster(batch)
        if not cluster.is_here:
            raise SchedulerError(f"batch {batch.number} is in the queue of {batch.host}", "cancel it from there")
        # Cluster numbers start again when a scheduler is reinstalled, so jobs are always picked by token.
        ours = f'HtsweepBatch =?= "{batch.token}" && {condition}'
        if jobs is None:
            _act(command, ours, batch)
            return
        processes = cluster.processes(jobs)
        for start in range(0, len(processes), REMOVED_AT_ONCE):
            some = ",".join(map(str, processes[start : start + REMOVED_AT_ONCE]))
            _act(command, f"{ours} && member(ProcId, {{{some}}})", batch)

    def render_shell(self, batch: Batch) -> dict[str, str]:
        by_hand.require_shell(batch)
        return submit_file.render_interactive(batch)

    def shell(self, batch: Batch) -> None:
        by_hand.shell(batch)

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return by_hand.examine(batch)

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        log = self._cluster(batch).log
        log.catch_up()
        which = ["-no-stdout", "-stderr"] if stream == "err" else []
        command = ["condor_tail", "-maxbytes", str(TAIL_BYTES), *which, f"{log.cluster}.{job}"]
        return tools.call(command, batch.settings.scheduler_timeout)

    def peek(self, batch: Batch, job: int) -> bytes:
        cluster = self._cluster(batch)
        if not (cluster.is_here and (batch.folder / PEEK_FILE).exists()):  # jobs of 0.1.0 write none
            return b""
        command = ["condor_tail", "-maxbytes", str(MAX_DIGEST), "-no-stdout", f"{cluster.log.cluster}.{job}", PEEK_FILE]
        return tools.call(command, PEEK_PATIENCE).encode()


def _act(command: list[str], constraint: str, batch: Batch) -> None:
    try:
        tools.call([*command, "-constraint", constraint], batch.settings.scheduler_timeout)
    except SchedulerError as problem:
        if not re.search(r"Couldn't find/|no jobs", str(problem), re.I):
            raise
