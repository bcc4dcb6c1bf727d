"""The recipe for conda's environment.yml. micromamba installs it, including its `pip:` section."""

from __future__ import annotations

import shlex
from pathlib import Path

from htsweep.config import yaml_document
from htsweep.config.schema import dict_of, text
from htsweep.config.settings import EnvironmentSettings, variable_name
from htsweep.model.errors import HtsweepError
from htsweep.staging.recipes import pip
from htsweep.staging.recipes.install_steps import CREATE, PREFIX, InstallSteps, quote_path


def make_steps(folder: Path, path: Path, environment: EnvironmentSettings) -> InstallSteps:
    spec = yaml_document.load(path, path.name)
    if not isinstance(spec.get("dependencies"), list):
        raise HtsweepError(f"{path.name} has no list of `dependencies`", "`conda env export --from-history` writes one")
    files = pip.files_read_by_install(folder, path)
    # micromamba combines these with the file's specs, so the file's Python version still applies.
    extra_specs = [f"python={environment.python}" if environment.python else "python", "pip"]
    cuda = f"CONDA_OVERRIDE_CUDA={environment.cuda} " if environment.cuda else ""
    return InstallSteps(
        python=[],
        dependencies=[f"{cuda}{CREATE} {PREFIX} --file {quote_path(folder, path)} {shlex.join(extra_specs)}"],
        files=files,
        variables=dict_of(text, variable_name)(spec.get("variables") or {}, "variables"),
        is_self_contained=pip.are_self_contained(files),
    )
