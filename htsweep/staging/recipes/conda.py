"""The recipe for conda's environment.yml. micromamba installs it, including its `pip:` section."""

from __future__ import annotations

import shlex
from pathlib import Path

from htsweep.config import document
from htsweep.config.schema import named, text
from htsweep.config.settings import Environment, variable
from htsweep.errors import HtsweepError
from htsweep.staging.recipes import pip
from htsweep.staging.recipes.steps import CREATE, PREFIX, Steps, typed


def steps(folder: Path, path: Path, environment: Environment) -> Steps:
    spec = document.load(path, path.name)
    if not isinstance(spec.get("dependencies"), list):
        raise HtsweepError(f"{path.name} has no list of `dependencies`", "`conda env export --from-history` writes one")
    files = pip.all_read(folder, path)
    # micromamba combines these with the file's specs, so the file's Python version still applies.
    extra_specs = [f"python={environment.python}" if environment.python else "python", "pip"]
    cuda = f"CONDA_OVERRIDE_CUDA={environment.cuda} " if environment.cuda else ""
    return Steps(
        python=[],
        dependencies=[f"{cuda}{CREATE} {PREFIX} --file {typed(folder, path)} {shlex.join(extra_specs)}"],
        files=files,
        variables=named(text, variable)(spec.get("variables") or {}, "variables"),
        stands_alone=pip.stand_alone(files),
    )
