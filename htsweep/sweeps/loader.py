"""Finding a sweep's file by name, and loading the sweep or only its analysis settings."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep.config import backend_names, yaml_document
from htsweep.config.project import Project
from htsweep.config.schema import warn_about_typos
from htsweep.config.settings import KEY_ALIASES, Settings, read_settings
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import Command
from htsweep.store import harvest
from htsweep.store.batch import Batch, last_request
from htsweep.sweeps.command_file import RESOURCE_COLUMNS, read_commands, read_first_seed, read_style
from htsweep.sweeps.sweep import Sweep, validate_sweep_name
from htsweep.util.console import log

YAML_SUFFIXES = (".yaml", ".yml")
SWEEP_FILE_PATTERNS = (
    "commands/{}.txt",
    *(f"{folder}/{{}}{end}" for folder in ("experiments", "commands", "sweeps") for end in YAML_SUFFIXES),
)
ANALYSIS_KEYS = ("metric", "select_by", "repeats", "false_flag", "defaults", "version_ignore")


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES


def _scan_top_level_key(path: Path, key_pattern: str) -> str | None:
    """Return the value of a top-level key, without parsing the file, which may be invalid or not a sweep."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        match = re.search(rf"""^(?:{key_pattern}) *: *["']?([^\n#"']*)""", stream.read(yaml_document.MAX_BYTES), re.M)
    return match and match[1].strip()


def read_sweep_name(project: Project, path: Path) -> str:
    """Return the name of the sweep in a file. It is also the name of the sweep's results folder."""
    if not _is_yaml(path):
        return path.stem
    from htsweep.sweeps import yaml_sweep

    try:
        return yaml_sweep.read_name(project, path)
    except HtsweepError:  # an error in the file must not hide the runs that were submitted from it
        return _scan_top_level_key(path, "name") or path.stem


def list_sweep_files(project: Project) -> dict[str, Path]:
    """Return the project's sweep files, by sweep name."""
    paths = (path for pattern in reversed(SWEEP_FILE_PATTERNS) for path in project.root.glob(pattern.format("*")))
    files = {}
    for path in paths:
        if not _is_yaml(path) or _scan_top_level_key(path, "command|template|join|sources") is not None:
            files[read_sweep_name(project, path)] = path
    return dict(sorted(files.items()))


def find_sweep_file(project: Project, name: str) -> Path | None:
    """Return the file for a sweep's name or path, or None."""
    candidates = [project.root / pattern.format(name) for pattern in SWEEP_FILE_PATTERNS]
    if len(existing := [path for path in candidates if path.is_file()]) > 1:
        paths = " or ".join(map(project.display_path, existing))
        raise HtsweepError(f"{name!r} could be {paths}", "give the file's path")
    if Path(name).suffix:
        candidates += [Path(name), *(project.root / folder / name for folder in ("", "commands", "experiments"))]
    return next((path.absolute() for path in candidates if path.is_file()), None) or list_sweep_files(project).get(name)


def sweep_reference(project: Project, sweep: Sweep) -> str:
    """Return the path by which `load_sweep` finds this sweep again, even after the project has moved."""
    path = sweep.path or Path(sweep.name)
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)


def load_sweep(project: Project, name: str, overrides: Mapping[str, str] | None = None, **options: bool) -> Sweep:
    """Read a sweep's file and apply the `-s` overrides. `options` are those of `yaml_sweep.ReadOptions`."""
    path = find_sweep_file(project, name)
    if path is None:
        raise HtsweepError(f"there is no file for the sweep {name!r}", suggest(name, list_sweep_files(project)))
    overrides = {KEY_ALIASES.get(key, key): value for key, value in (overrides or {}).items()}
    if _is_yaml(path):
        from htsweep.sweeps import yaml_sweep

        def read_other(other: str) -> dict[str, Any]:
            file = find_sweep_file(project, other)
            return yaml_sweep.read_raw(project, file) if file and _is_yaml(file) else {}

        how = yaml_sweep.ReadOptions(harvest.read(project).lookup, read_other, **options)
        sweep = yaml_sweep.read(project, path, overrides, how)
    else:
        sweep = _load_command_file(project, path, overrides)
    commands = [with_resource_overrides(command, sweep.settings, overrides) for command in sweep.commands]
    if sweep.style == "hydra":
        commands = [replace(item, is_hydra=True) if "{" in "".join(item.argv) else item for item in commands]
    return replace(sweep, commands=commands)


def load_draft(project: Project, path: Path, text: str, description: str, **options: bool) -> Sweep:
    """Load a YAML sweep from a text that is meant for `path`. Errors call it by its `description`."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8")
        try:
            return replace(load_sweep(project, str(draft), None, **options), path=path)
        except HtsweepError as error:
            raise HtsweepError(
                re.sub(rf"{re.escape(str(draft))}(:\d+)?", lambda _: description, str(error)), error.hint
            ) from None


def load_for_upload(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> list[Sweep]:
    """Return a sweep, followed by those of its earlier stages whose files can be read here."""
    stages = [load_sweep(project, name, overrides, for_upload=True)]
    names = {stages[0].name}
    for stage in stages:
        for source in {source.sweep for source in stage.sources} - names:
            names.add(source)
            with suppress(HtsweepError):  # the host reports the error, if it matters
                stages.append(load_sweep(project, source, for_upload=True))
    return stages


def normalize_overrides(project: Project, path: Path | None, overrides: Mapping[str, str]) -> dict[str, str]:
    """Check newly typed `-s` options, and return them in their stored form, in which a bare name is a setting."""
    if overrides and path and _is_yaml(path):
        from htsweep.sweeps import yaml_sweep

        yaml_sweep.refuse_ambiguous_options(project, path, overrides)
    return {_strip_settings_prefix(name): text for name, text in overrides.items()}


def _strip_settings_prefix(name: str) -> str:
    bare = name.removeprefix("settings.")
    if bare == name or backend_names.is_plugin_option(bare):
        return bare
    from htsweep.sweeps.yaml_keys import KNOWN_KEYS

    return bare if bare.partition(".")[0] in (*KNOWN_KEYS, *KEY_ALIASES) else name


def _load_command_file(project: Project, path: Path, overrides: Mapping[str, str]) -> Sweep:
    raw = overrides_to_document(overrides)
    name = validate_sweep_name(raw.pop("name"), "name") if "name" in raw else path.stem
    settings = read_settings(yaml_document.merge(project.settings.raw, raw))
    commands = read_commands(project.display_path(path), settings.resources)
    return Sweep(name, commands, settings, path, overrides, style=read_style(path), first_seed=read_first_seed(path))


def with_resource_overrides(command: Command, settings: Settings, overridden: Container[str]) -> Command:
    """Return the command with the resources that were set with `-s`, which override its own."""
    amounts = {field: getattr(settings, name) for name, (field, _) in RESOURCE_COLUMNS.items() if name in overridden}
    return replace(command, resources=replace(command.resources, **amounts)) if amounts else command


def overrides_to_document(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Convert options such as `-s recovery.releases=5` to a nested mapping."""
    merged: dict[str, Any] = {}
    for name, text in overrides.items():
        value = yaml_document.parse_option_value(name, text)
        merged = yaml_document.merge(merged, yaml_document.nest_under(name, value))
    return merged


def load_analysis_settings(project: Project, batches: Sequence[Batch] = ()) -> Settings:
    """Return a sweep's current analysis settings, which users may change after the runs have finished.

    The last `-s` for a key overrides the sweep's file, which overrides htsweep.yaml. If the sweep's file is gone, the
    last batch's settings fill the gaps. Other keys are not read or validated.
    """
    submitted = batches[-1].settings.raw if batches else {}
    try:
        from_file = _raw_sweep_settings(project, batches)
        tables = [from_file or {}, project.raw_settings(), *([submitted] if from_file is None else [])]
    except HtsweepError as error:
        log.warning(f"using the `metric` setting that the runs were submitted with: {error}")
        return read_settings({name: submitted.get(name) for name in ANALYSIS_KEYS})
    raw = {}
    for name in ANALYSIS_KEYS:
        for table in tables[:2]:
            warn_about_typos(table, name)
        value = next((table[name] for table in tables if table.get(name) is not None), None)
        if options := _last_overrides(batches, name):
            value = _override_setting(name, value, options)
        raw[name] = value
    return read_settings(raw)


def _override_setting(name: str, value: Any, options: dict[str, Any]) -> Any:
    """Return a raw setting with `-s` options applied. One such as `metric.goal` changes the first metric of a list."""
    if name == "metric" and value and isinstance(value, list) and isinstance(options[name], dict):
        return [_override_setting(name, value[0], options), *value[1:]]
    is_a_name = name in ("metric", "select_by") and not isinstance(value, (dict, list))
    return yaml_document.merge({name: {"name": value} if is_a_name else value}, options)[name]


def _raw_sweep_settings(project: Project, batches: Sequence[Batch]) -> dict[str, Any] | None:
    """Return the raw settings in the sweep's file, or None if the file is gone."""
    request = last_request(list(batches))
    path = find_sweep_file(project, request.file) if request else None
    if not path or not _is_yaml(path):
        return {} if path else None
    from htsweep.sweeps import yaml_sweep

    return yaml_sweep.read_raw(project, path)


def _last_overrides(batches: Sequence[Batch], setting: str) -> dict[str, Any]:
    """Return the most recent `-s` options for a setting, as a nested mapping."""
    for batch in reversed(batches):
        overrides = batch.request.overrides if batch.request else {}
        if matching := {name: text for name, text in overrides.items() if name.partition(".")[0] == setting}:
            return overrides_to_document(matching)
    return {}
