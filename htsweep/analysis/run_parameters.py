"""The roles of the parameters of a set of runs: which vary, which repeat a configuration, and which name the task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from htsweep.analysis.run_result import (
    SWEEP,
    GroupKey,
    RunResult,
    group_by,
    still_varying,
    value_sort_key,
)
from htsweep.config.analysis_settings import DisplayNames
from htsweep.model import parameters
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.parameters import is_same_name


class RunParameters:
    """The part of a `Dataset` that depends only on its runs' parameters, and not on any metric."""

    runs: list[RunResult]
    task_option: list[str] | None
    display_names: DisplayNames
    narrowed: list[str]

    @cached_property
    def param_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.params))

    @cached_property
    def _param_rows(self) -> list[parameters.Params]:
        """The parameters of each configuration. Its seeds share one dictionary."""
        return list({id(run.params): run.params for run in self.runs}.values())

    @cached_property
    def _varying_or_repeats(self) -> list[str]:
        return parameters.find_varying(self._param_rows)

    @cached_property
    def repeats(self) -> list[str]:
        """The varying parameters, such as `fold`, that repeat a configuration as the seed does."""
        settings = {run.repeats: None for run in self.runs if not run.is_baseline}
        tasks = self.task_option or ()
        names = []
        for setting in settings:
            names += parameters.find_repeats(self._param_rows, self._varying_or_repeats, setting, tasks)
        return list(dict.fromkeys(names))

    @cached_property
    def varying(self) -> list[str]:
        """The parameters that tell configurations apart, from each other or from those that a filter left out."""
        names = {*self._varying_or_repeats, *self.narrowed}.difference(self.repeats)
        return [name for name in self.param_names if name in names]

    @cached_property
    def never_pooled(self) -> list[str]:
        """The varying parameters that are never averaged over, such as the code version."""
        names = {name for run in self.runs for name in run.never_pooled}
        return [name for name in self.varying if name in names]

    @cached_property
    def tuned_params(self) -> list[str]:
        """The parameters that tuning chose, except those that other runs vary within one task."""
        chosen = {parameters.normalize_name(name) for run in self.runs for name in run.tuned_params}
        names = [name for name in self.param_names if parameters.normalize_name(name) in chosen]
        return [name for name in names if not self._is_varied_elsewhere(name)]

    def _is_varied_elsewhere(self, name: str) -> bool:
        """Return whether runs that did not tune this parameter have several values of it on one task."""
        others = [run for run in self.runs if not any(is_same_name(name, tuned) for tuned in run.tuned_params)]
        return bool(still_varying(others, [SWEEP, *self.task_params], [name]))

    @cached_property
    def task_params(self) -> list[str]:
        """The parameters that name the environment or data set."""
        return self.guessed_task_params if self.task_option is None else self.task_option

    @cached_property
    def guessed_task_params(self) -> list[str]:
        """The varying parameters that are named like a task, or else the first constant one."""
        named = [name for name in self.param_names if parameters.is_task_name(name) and name not in self.repeats]
        varying = [name for name in named if name in self.varying]
        return varying or named[:1]

    @property
    def task_param(self) -> str | None:
        return next(iter(self.task_params), None)

    def param_values(self, name: str) -> set[Any]:
        return {run.params.get(name) for run in self.runs}

    def group_for_display(self, runs: Iterable[RunResult], names: Sequence[str]) -> dict[GroupKey, list[RunResult]]:
        """Group runs in display order: by the `labels` setting, then sweeps as given, then by value."""
        sweeps = self._sweep_order

        def rank(key: GroupKey) -> list[Any]:
            return [
                (self.display_names.position(name, value), sweeps.get(value, 0) if name == SWEEP else 0, size)
                for name, value, size in zip(names, key, value_sort_key(key))
            ]

        groups = group_by(runs, names)
        return {key: groups[key] for key in sorted(groups, key=rank)}

    def format_title(self, names: Sequence[str], key: GroupKey) -> str:
        """Return a title for these parameter values. A number or a switch is shown with its parameter's name."""
        parts: list[str] = []
        for name, value in zip(names, key):
            shown = self.display_names.value_label(name, value)
            if name == VERSION_PARAMETER and name in self.never_pooled and value is not None:
                parts.append(f"({name} {shown})" if parts else f"{name} {shown}")
            elif value is not None and isinstance(shown, str):
                parts.append(shown)
            elif value is not None:
                parts.append(f"{self.display_names.name_label(name)}={parameters.format_value(shown)}")
        return " ".join(parts) or parameters.format_value(None)

    @cached_property
    def _sweep_order(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(dict.fromkeys(run.sweep for run in self.runs))}

    def resolve_params(self, names: Iterable[str]) -> list[str]:
        """Return the parameters that the user typed, in the dataset's spelling. Commas separate names."""
        parts = [part for name in names for part in name.split(",") if part != "none"]
        return [parameters.resolve_name(part, self.param_names) for part in parts]
