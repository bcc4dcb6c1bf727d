"""The limits in the scheduler's configuration, compared with the settings and the site profile for `doctor`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from htsweep.backends.condor.schedd import ScheddConfig
from htsweep.config import site_profile
from htsweep.model import units
from htsweep.model.errors import CheckResult
from htsweep.store.batch import Batch
from htsweep.util import shipped_files

_PRODUCT = r"\d+(?:\*\d+)*"
# Only rules that apply to every job. The text has no spaces or parentheses when it is matched.
_DURATION_RULE = rf"(?:SET|EVALSET)Allowed(?:Execute|Job)Duration=?({_PRODUCT})"
_PERIODIC_RULE = rf"JobStatus==2&&(?:time|CurrentTime)-(?:EnteredCurrentStatus|JobCurrentStart\w*Date)>=?({_PRODUCT})"


def check_limits(batch: Batch, config: ScheddConfig) -> Iterator[CheckResult]:
    """Yield each limit of the scheduler. One that `submit` does not know is a warning, with the setting to paste."""
    if not config.values:
        yield CheckResult("warning", "the scheduler did not tell its limits", "look them up in the site's guide")
        return
    settings, site = batch.settings, site_profile.load(batch.project, batch.settings)
    profile = _profile_to_edit(batch)
    if jobs := min(filter(None, (_number(config, f"MAX_JOBS_PER_{x}") for x in ("SUBMISSION", "OWNER"))), default=0):
        text = f"the scheduler takes {jobs:,} jobs at once"
        yield _compare(text, settings.max_idle <= jobs, f"put `max_idle: {jobs}` in htsweep.yaml", max_idle=jobs)
    if config.values.get("SCHEDD_ALLOW_LATE_MATERIALIZE", "").lower() == "false":
        text = "the scheduler cannot create jobs gradually, so it refuses `max_parallel` and batches above `max_idle`"
        most = min(settings.max_idle, jobs or math.inf)
        is_known = site.max_jobs <= most and not settings.max_parallel
        yield _compare(text, is_known, f"do without `max_parallel`, and put `max_jobs: {most}` in {profile}")
    if seconds := _time_limit(config):
        text = f"the scheduler ends a job after {units.format_duration(seconds)}"
        exact = f"{seconds // 3600}h" if seconds % 3600 == 0 else f"{seconds}s"
        yield _compare(text, site.max_runtime <= seconds, f"put `max_runtime: {exact}` in {profile}")
    if megabytes := _number(config, "MAX_TRANSFER_INPUT_MB"):
        text = f"the scheduler sends a job at most {megabytes:,} MB"
        sent_by_scheduler = max((route.up_to for route in site.transfer if not route.url), default=0)
        is_known = min(site.max_transfer, sent_by_scheduler) <= megabytes / 1024
        yield _compare(text, is_known, f"put `max_transfer: {megabytes}MB` in {profile}")
    if megabytes := _number(config, "MAX_TRANSFER_OUTPUT_MB"):
        text = f"the scheduler takes at most {megabytes:,} MB back from a job"
        half, is_known = f"{max(megabytes // 2, 1)}MB", 0 < settings.stage_results_above <= megabytes / 1024
        fix = f"if runs write more, put `stage_results_above: {half}` in htsweep.yaml"
        yield _compare(text, is_known, fix, **({"stage_results_above": half} if site.staging else {}))


def _compare(limit: str, is_known: bool, fix: str, **settings: object) -> CheckResult:
    return CheckResult("ok", limit) if is_known else CheckResult("warning", limit, fix, settings)


def _profile_to_edit(batch: Batch) -> str:
    name = f"condor/{batch.settings.site}.yaml"
    if (batch.project.root / name).exists():
        return name
    return f"{name}, after copying that file from {shipped_files.root_folder() / 'condor'}"


def _multiply(product: str) -> int:
    return math.prod(map(int, product.split("*")))


def _number(config: ScheddConfig, name: str) -> int:
    """Return a limit, or 0 if there is none or it is an expression that depends on the job."""
    text = re.sub(r"[\s()]", "", config.values.get(name, ""))
    return _multiply(text) if re.fullmatch(_PRODUCT, text) else 0


def _time_limit(config: ScheddConfig) -> int:
    """Return the seconds after which the scheduler ends every job, or 0 if it has no such rule."""
    unconditional = [text for text in config.transforms if not re.search(r"(?im)^\s*(requirements|if)\b", text)]
    policies = [text for name, text in config.values.items() if re.match(r"SYSTEM_PERIODIC_(HOLD|REMOVE)", name)]
    rules = [(_DURATION_RULE, line) for text in unconditional for line in text.splitlines()]
    rules += [(_PERIODIC_RULE, text) for text in policies]
    matches = (re.fullmatch(pattern, re.sub(r"[\s()]", "", text), re.I) for pattern, text in rules)
    return min((_multiply(match[1]) for match in matches if match), default=0)
