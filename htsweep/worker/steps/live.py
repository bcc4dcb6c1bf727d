"""Beside the command: tell home how far the run has come. Nothing here can fail the run."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import EXIT_CHECKPOINT, slot
from . import Step

if TYPE_CHECKING:
    from ..context import Context, Launch
    from ..ending import Ending
    from ..live.digest import Digests
    from ..live.watch import Watch
    from ..spec import LiveSpec

SHARE_OF_A_CORE, HEAD_START = 0.005, 0.15  # looking takes no more than this share, and so many seconds besides
MEMORY_MARKS = (0.8, 0.9, 1.0)  # of the slot's. A scheduler may kill the job for memory without a word.


class Live(Step):
    def __init__(self, context: Context, spec: LiveSpec) -> None:
        self.context, self.spec, self.home = context, spec, context.worker.home
        self.cwd, self.began = context.sandbox.work, time.time()
        self.readers: tuple[Watch, Digests] | None = None  # a short run is spared even their import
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
        """A run that the scheduler stops may not get its files home, so its last digest goes first."""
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
        context, pace = self.context, self.home.pace
        if not self.readers:
            from ..live.digest import Digests
            from ..live.watch import Watch

            watch = Watch(self.spec["metric"], context.sandbox.pristine, context.outbox.logs)
            self.readers = watch, Digests(context.run["run"], self.began)
        (watch, digests), began = self.readers, time.process_time()
        try:
            digests.update(watch.look(self.cwd))
        finally:
            pace.worked += time.process_time() - began
            paid_for = pace.began + (pace.worked - HEAD_START) / SHARE_OF_A_CORE
            pace.next_look = max(pace.after(self.spec["interval"]), paid_for)
        return digests

    def _send(self, urgent: bool) -> None:
        assert self.readers
        digests, pace = self.readers[1], self.home.pace
        is_first_point = bool(digests.latest) and not pace.sent_a_point
        if not (urgent or is_first_point or time.monotonic() >= pace.next_report):
            return
        pace.next_report = pace.after(self.spec["spacing"]) - 0.5  # or it would miss every other look
        pace.sent_a_point |= is_first_point
        text = digests.text(self.context.outbox.logs, self.context.sandbox.secrets.values())
        self.home.listen()
        if text != self.sent and self.home.report(text):
            self.sent = text


create = Live
