"""Give a run's curves the steps that a formula such as `row * eval_freq` computes from its parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import Curve, RunMetrics
from htsweep.model import step_formula
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import Params
from htsweep.model.step_formula import StepFormula
from htsweep.worker.metrics.name_heuristics import name_matches


def _compute_steps(metrics: RunMetrics, formula: StepFormula, params: Params, owner: str) -> RunMetrics:
    """Return a run's curves, in which those over the formula's base are over the formula instead."""

    def curve(index: int) -> Curve:
        base, values = metrics.curve(index)
        if not metrics.sources[index].over_step:
            return base, values
        try:
            with np.errstate(all="ignore"):
                steps = formula.compute(base, params, owner)
        except ZeroDivisionError:
            steps = base * np.nan
        problem = f"the step {formula.text!r}"
        if not np.isfinite(steps).all():
            raise HtsweepError(f"{problem} divides by zero or overflows in {owner}", "check the formula")
        if not (np.diff(steps) > 0).all():
            hint = f"it must grow with {formula.base}; check the formula, and the run's parameters"
            raise HtsweepError(f"{problem} does not rise in {owner}", hint)
        whole = steps.round()  # so that 3 * 0.1 * 1000 is the step 300
        return whole if np.allclose(steps, whole, rtol=1e-14, atol=0) else steps, values

    sources = [source._replace(axis=formula.text) if source.over_step else source for source in metrics.sources]
    return RunMetrics(sources, metrics.skipped, curve)


def base_setting(setting: Metric, params: Params) -> Metric:
    """Return the setting with which a run's files are read first. Readers and caches never see a formula."""
    base = step_formula.base_step(setting.step, params)
    return setting if base == setting.step else replace(setting, step=base)


def read_with_steps(read: Callable[[Metric], RunMetrics], setting: Metric, params: Params, owner: str) -> RunMetrics:
    """Return a run's curves over the setting's step. A column with the very name of a formula comes before it.

    `read` reads the run's files with a step that is a column or `row`. `owner` names the run in errors.
    """
    step = setting.step
    if not step_formula.may_be_formula(step):
        return read(setting)
    for formula in step_formula.find_readings(step, params):
        metrics = read(replace(setting, step=formula.base))
        if not metrics.sources:
            return metrics
        if _has_column(metrics, step):
            break
        if any(source.over_step for source in metrics.sources):
            return _compute_steps(metrics, formula, params, owner)
    metrics = read(setting)
    if metrics.sources and not any(source.over_step for source in metrics.sources):
        # A run that only lacks the column is left out, as it is with a plain step.
        is_column = functools.partial(_has_column, metrics)
        names = [name for name in params if not is_column(name)]
        if not step_formula.find_readings(step, names) and (
            error := step_formula.explain(step, names, is_column, owner)
        ):
            raise HtsweepError(f"{setting.place}{error}", error.hint)
    return metrics


def _has_column(metrics: RunMetrics, name: str) -> bool:
    return any(name_matches(source.column, name) or name_matches(source.axis, name) for source in metrics.sources)
