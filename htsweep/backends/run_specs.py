"""The part of a job file that describes one run: its arguments, inputs, variables and config values."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence

from htsweep.config.settings import BaseConfig
from htsweep.model import command_line, parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.values import IN_GROUP, NO_SEED, Command, Run, unique_commands
from htsweep.store.batch import Batch
from htsweep.sweeps.seed_arguments import fill_placeholders, run_arguments
from htsweep.worker import spec

_PATH_PLACEHOLDERS = ("{source}", "{sources}", "{checkpoint}", "{config}")
_RUN_PLACEHOLDER = r"(?<!\$)\{(?:seed|run|param\.[^{}]+)\}"  # ${seed} is a variable of the shell


def url_file_name(url: str) -> str:
    """Return the file name that an input URL gets in the sandbox."""
    return url.partition("?")[0].rstrip("/").rpartition("/")[2]


def setup_lines(batch: Batch) -> list[str]:
    built_by_htsweep = batch.payload.file("archive") and not batch.settings.environment.archive
    return [*([". ../env/bin/activate"] if built_by_htsweep else []), *batch.settings.setup]


def _resume_steps(batch: Batch, run: Run) -> list[spec.StepSpec]:
    """Return the run's resume step, if it needs one.

    The run's own earlier attempt comes first, because it already contains whatever came from another run.
    """
    settings = batch.settings
    tarballs = [batch.resume_link(run.number)] if run.number in batch.resumed else []
    tarballs += [batch.input_tarball(run_input) for run_input in run.command.inputs if run_input.resume]
    if not (tarballs or settings.resume_args):
        return []
    arguments = run_arguments(run, (), settings.resume_args) if settings.resume_args else []
    tarball = str(tarballs[0]) if tarballs else ""
    return [spec.ResumeSpec(kind="resume", tarball=tarball, arguments=arguments, patterns=list(settings.checkpoint))]


def _run_steps(batch: Batch, run: Run) -> list[spec.StepSpec]:
    settings = batch.settings
    steps: list[spec.StepSpec] = []
    if source := run.command.source:
        patterns = list(settings.checkpoint)
        steps.append(spec.FindCheckpointSpec(kind="pick", input=source.role, origin=source.name, patterns=patterns))
    steps += _resume_steps(batch, run)
    for name, service in settings.services.items():
        argv = run_arguments(run, (), service.command)
        ready, timeout = service.ready, service.ready_timeout
        steps.append(
            spec.ServiceSpec(kind="service", name=name, argv=argv, ready=ready, ready_timeout=timeout, elsewhere=None)
        )
    if settings.then:
        commands = {name: run_arguments(run, (), argv) for name, argv in settings.then.items()}
        steps.append(spec.FollowUpSpec(kind="follow_up", commands=commands, patterns=list(settings.checkpoint)))
    return steps


def _config_values(config: BaseConfig, command: Command, seed: int) -> dict[str, str]:
    """Return the values that a run sets in the config file, as JSON."""
    return dict(command.config) | dict.fromkeys(() if seed == NO_SEED else config.seed_keys, str(seed))


def config_templates(batch: Batch) -> spec.ConfigTemplates | None:
    if not (config := batch.settings.config):
        return None
    from htsweep.sweeps import config_file

    base = config_file.parse(config.name, config.text)
    seeds = {min(run.seed, 0) for run in batch.runs}  # with a seed, and without
    commands = unique_commands(run.command for run in batch.runs)
    key_sets = {tuple(_config_values(config, command, seed)) for command in commands for seed in seeds}
    return {"path": config.name, "pieces": {"\n".join(keys): base.template(keys) for keys in sorted(key_sets)}}


def _config_literals(config: BaseConfig, run: Run) -> dict[str, str]:
    from htsweep.sweeps import config_file

    def fill(match: re.Match[str]) -> str:
        return json.dumps(fill_placeholders(match[0], run))[1:-1]

    base, values = config_file.parse(config.name, config.text), _config_values(config, run.command, run.seed)
    return {key: base.literal(key, re.sub(_RUN_PLACEHOLDER, fill, value)) for key, value in values.items()}


def _group_members(batch: Batch, command: Command) -> list[tuple[str, spec.GroupMember]]:
    members = [run_input for run_input in command.inputs if run_input.role == IN_GROUP]
    configurations = [Command(member.argv, unlisted=((member.name, ""),), params=member.params) for member in members]
    rows = parameters.parse_configurations(configurations).values()
    return [
        (
            str(batch.group_link(member)),
            {
                "folder": f"{member.sweep}_{member.run}",
                "sweep": member.sweep,
                "run": member.run,
                "seed": None if member.seed == NO_SEED else member.seed,
                "params": {name: value for name, value in row.items() if value not in _PATH_PLACEHOLDERS},
            },
        )
        for member, row in zip(members, rows)
    ]


def _add_own_settings(result: spec.RunSpec, batch: Batch, run: Run) -> None:
    """Add the variables and setup lines that have placeholders, filled in so that every value stays plain text."""

    def words(placeholder: str) -> Sequence[str]:
        if not placeholder.startswith("{param."):
            return [fill_placeholders(placeholder, run)]
        try:
            return parameters.placeholder_words(placeholder[len("{param.") : -1], run.command)
        except HtsweepError as error:
            raise HtsweepError(f"{placeholder} in `env` or `setup` has no value: {error}", error.hint) from None

    for name, value in batch.settings.env.items():
        if "{" in value:
            filled = re.sub(_RUN_PLACEHOLDER, lambda match: " ".join(words(match[0])).replace("$", "$$"), value)
            result.setdefault("env", {})[name] = filled
    if any("{" in line for line in batch.settings.setup):
        paths = {f"{{{item.role}}}" for item in run.command.inputs} | ({"{config}"} if batch.settings.config else set())
        pattern = "|".join([_RUN_PLACEHOLDER, *(rf"(?<!\$){re.escape(path)}" for path in paths)])
        fill = functools.partial(
            command_line.fill_in_script, pattern=pattern, words_for=lambda text: None if text in paths else words(text)
        )
        result["setup"] = list(map(fill, setup_lines(batch)))


def _run_spec(batch: Batch, run: Run) -> spec.RunSpec:
    (staged, urls), source = batch.per_run_inputs(run), run.command.source
    result: spec.RunSpec = {
        "run": run.number,
        "seed": run.given_seed,
        "argv": run_arguments(run, batch.settings.seed_args),
        "cpus": run.command.resources.cpus,
        "gpus": run.command.resources.gpus,
        "timeout": batch.timeout(run),
        "inputs": {source.role: str(batch.input_tarball(source))} if source else {},
        "files": [str(batch.project.root / file.path) for file in staged],
        "links": list(map(url_file_name, urls)),
        "values": run.command.annotations,
        "steps": _run_steps(batch, run),
    }
    _add_own_settings(result, batch, run)
    if config := batch.settings.config:
        result["config"] = _config_literals(config, run)
    if run.command.group is not None:
        result["group"] = _group_members(batch, run.command)
    return result


def run_specs(batch: Batch, job: int) -> list[spec.RunSpec]:
    return [_run_spec(batch, run) for run in batch.jobs[job] if not run.command.is_placeholder]
