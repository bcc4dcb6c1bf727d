"""Beside the command: write progress reports to the sweep's folder. Nothing here can fail the run."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import EXIT_CHECKPOINT
from ..runtime import machine
from ..runtime.attempt_state import AttemptEnding
from ..runtime.context import AttemptContext, LaunchOptions
from . import Step

if TYPE_CHECKING:
    from ..progress.report import ProgressReporter
    from ..progress.watch import MetricWatcher
    from ..spec import ProgressReportSpec

MAX_CPU_SHARE = 0.005  # polling takes at most this share of a core
FREE_CPU_SECONDS = 0.15  # and this many CPU seconds in addition
MEMORY_THRESHOLDS = (0.8, 0.9, 1.0)  # shares of the slot's memory that trigger a report, since a kill may follow


class ProgressReportStep(Step):
    def __init__(self, context: AttemptContext, spec: ProgressReportSpec) -> None:
        self.context, self.spec, self.channel = context, spec, context.worker.channel
        self.cwd, self.began = context.sandbox.work, time.time()
        self.readers: tuple[MetricWatcher, ProgressReporter] | None = None  # a short run does not even import them
        self.last_report = b""
        self.thresholds = [share * machine.slot_memory() for share in MEMORY_THRESHOLDS]

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        self.cwd = launch.cwd
        return launch

    def beside(self) -> None:
        if self.context.worker.rank:
            return
        with suppress(Exception):
            urgent = self._crossed_threshold()
            if urgent or time.monotonic() >= self.channel.schedule.next_poll:
                self._poll()
                self._report_if_due(urgent)

    def after(self, launch: LaunchOptions, ending: AttemptEnding) -> AttemptEnding:
        """Remove the progress report. If the job is being stopped, write a last one, as its files may be lost."""
        if self.context.worker.rank or ending.status == EXIT_CHECKPOINT:
            return ending
        with suppress(Exception):
            if self.context.worker.signals.stopping:
                self._poll()
                self._report_if_due(urgent=True)
            elif self.readers:
                self.channel.remove_report()
                latest = self._poll().latest
                return ending._replace(step=latest["step"] if latest else None)
        return ending

    def _crossed_threshold(self) -> bool:
        used = self.context.current_memory() if self.thresholds and self.thresholds[0] < float("inf") else 0
        before, self.thresholds = self.thresholds, [mark for mark in self.thresholds if mark > used]
        return self.thresholds != before

    def _poll(self) -> ProgressReporter:
        context, schedule = self.context, self.channel.schedule
        if not self.readers:
            from ..progress.report import ProgressReporter
            from ..progress.watch import MetricWatcher

            watcher = MetricWatcher(self.spec["metric"], context.sandbox.initial_stamps, context.outbox.logs)
            self.readers = watcher, ProgressReporter(context.run["run"], self.began)
        (watcher, reporter), began = self.readers, time.process_time()
        try:
            reporter.update(watcher.poll(self.cwd))
        finally:
            schedule.cpu_seconds += time.process_time() - began
            within_budget = schedule.began + (schedule.cpu_seconds - FREE_CPU_SECONDS) / MAX_CPU_SHARE
            schedule.next_poll = max(schedule.next_deadline(self.spec["interval"]), within_budget)
        return reporter

    def _report_if_due(self, urgent: bool) -> None:
        assert self.readers
        reporter, schedule = self.readers[1], self.channel.schedule
        is_first_point = bool(reporter.latest) and not schedule.has_reported_point
        if not (urgent or is_first_point or time.monotonic() >= schedule.next_report):
            return
        schedule.next_report = schedule.next_deadline(self.spec["spacing"]) - 0.5  # or it would miss every second poll
        schedule.has_reported_point |= is_first_point
        text = reporter.encode(self.context.outbox.logs, self.context.sandbox.secrets.values())
        self.channel.fetch_cancellations()
        if text != self.last_report and self.channel.write_report(text):
            self.last_report = text
