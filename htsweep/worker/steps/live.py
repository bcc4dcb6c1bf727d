"""Beside the command: write progress reports to the sweep's folder. Nothing here can fail the run."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import EXIT_CHECKPOINT, slot
from ..context import Context, Launch
from ..ending import Ending
from . import Step

if TYPE_CHECKING:
    from ..live.digest import Digests
    from ..live.watch import Watch
    from ..spec import LiveSpec

SHARE_OF_A_CORE = 0.005  # polling takes at most this share of a core
HEAD_START = 0.15  # and this many CPU seconds in addition
MEMORY_MARKS = (0.8, 0.9, 1.0)  # shares of the slot's memory that trigger a report, since a kill may follow


class Live(Step):
    def __init__(self, context: Context, spec: LiveSpec) -> None:
        self.context, self.spec, self.home = context, spec, context.worker.home
        self.cwd, self.began = context.sandbox.work, time.time()
        self.readers: tuple[Watch, Digests] | None = None  # a short run does not even import them
        self.sent = b""
        self.marks = [share * slot.memory() for share in MEMORY_MARKS]

    def before(self, launch: Launch) -> Launch:
        self.cwd = launch.cwd
        return launch

    def beside(self) -> None:
        if self.context.worker.rank:
            return
        with suppress(Exception):
            urgent = self._passed_a_mark()
            if urgent or time.monotonic() >= self.home.pace.next_look:
                self._look()
                self._send(urgent)

    def after(self, launch: Launch, ending: Ending) -> Ending:
        """Remove the progress report. If the job is being stopped, write a last one, as its files may be lost."""
        if self.context.worker.rank or ending.status == EXIT_CHECKPOINT:
            return ending
        with suppress(Exception):
            if self.context.worker.alarm.stopping:
                self._look()
                self._send(urgent=True)
            elif self.readers:
                self.home.withdraw()
                latest = self._look().latest
                return ending._replace(step=latest["step"] if latest else None)
        return ending

    def _passed_a_mark(self) -> bool:
        used = self.context.memory() if self.marks and self.marks[0] < float("inf") else 0
        before, self.marks = self.marks, [mark for mark in self.marks if mark > used]
        return self.marks != before

    def _look(self) -> Digests:
        context, schedule = self.context, self.home.pace
        if not self.readers:
            from ..live.digest import Digests
            from ..live.watch import Watch

            watch = Watch(self.spec["metric"], context.sandbox.pristine, context.outbox.logs)
            self.readers = watch, Digests(context.run["run"], self.began)
        (watch, reports), began = self.readers, time.process_time()
        try:
            reports.update(watch.look(self.cwd))
        finally:
            schedule.worked += time.process_time() - began
            within_budget = schedule.began + (schedule.worked - HEAD_START) / SHARE_OF_A_CORE
            schedule.next_look = max(schedule.after(self.spec["interval"]), within_budget)
        return reports

    def _send(self, urgent: bool) -> None:
        assert self.readers
        reports, schedule = self.readers[1], self.home.pace
        is_first_point = bool(reports.latest) and not schedule.sent_a_point
        if not (urgent or is_first_point or time.monotonic() >= schedule.next_report):
            return
        schedule.next_report = schedule.after(self.spec["spacing"]) - 0.5  # or it would miss every second poll
        schedule.sent_a_point |= is_first_point
        text = reports.text(self.context.outbox.logs, self.context.sandbox.secrets.values())
        self.home.listen()
        if text != self.sent and self.home.report(text):
            self.sent = text
