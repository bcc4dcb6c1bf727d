"""Building a container image of the project at one commit."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Environment
from htsweep.engine.resolve import Where
from htsweep.errors import HtsweepError
from htsweep.files import drafting, read_text, write_text
from htsweep.progress import log
from htsweep.staging import environment, git, recipes
from htsweep.staging.git import Revision
from htsweep.staging.images import dockerfile, pinning
from htsweep.staging.images.builders import Builder
from htsweep.staging.images.pinning import Image
from htsweep.staging.images.registry import Name
from htsweep.staging.recipes.steps import MACHINE


@dataclass(frozen=True)
class _Plan:
    """The name and the Dockerfiles of an image that is to be built."""

    name: Name
    text: str  # the generated Dockerfile
    own: Path | None = None  # the project's Dockerfile, whose image is the base of the generated one
    activation: str = ""
    micromamba: str | None = None


def _own_image(name: Name) -> str:
    """Return the local name of the image that is built from the project's own Dockerfile."""
    return f"localhost/htsweep-base/{name.path}:{name.tag}"


def describe(commit: str = "", tag: str = "", *, project: Where = None) -> str:
    """Return the text of the Dockerfile that `build` would use."""
    project = Project.find(project)
    with git.revision(project.root, commit or "HEAD") as revision:
        plan = _plan(project, revision, tag)
        if not plan.own:
            return plan.text
        return f"# {plan.own.name}, built as {_own_image(plan.name)}\n{read_text(plan.own)}\n# Then:\n{plan.text}"


def build(commit: str = "", tag: str = "", *, push: bool = False, sif: bool = False, project: Where = None) -> Image:
    """Build the image. `push` uploads it to its registry, and `sif` converts it for Apptainer."""
    project = Project.find(project)
    with git.revision(project.root, commit or "HEAD") as revision, tempfile.TemporaryDirectory() as scratch:
        plan = _plan(project, revision, tag)
        if push and "/" not in plan.name.repository:
            raise HtsweepError("--push needs a name that includes a registry", "add --tag REGISTRY/OWNER/NAME")
        if sif and not shutil.which("apptainer"):
            raise HtsweepError("--sif needs apptainer, which is not on PATH", "install it, or use --push")
        builder = Builder.find(Path(scratch))
        if not commit and git.as_it_is(project.root).dirty:
            log.warning("the project has uncommitted changes, which the image will not include")
        image = Image(str(plan.name), str(revision.commit), _build(builder, plan, revision))
        pinning.remember(project, image)
        if push:
            image.digest = builder.push(plan.name)
            pinning.remember(project, image)
        if sif:
            image.sif = f"staging/images/{plan.name.path.rpartition('/')[2]}-{plan.name.tag}.sif"
            with drafting(project.root / image.sif) as draft:
                builder.to_sif(plan.name, draft)
                draft.replace(project.root / image.sif)
    return image


def _plan(project: Project, revision: Revision, tag: str) -> _Plan:
    configured = project.settings.environment
    default = "-".join(re.findall(r"[a-z0-9]+", project.root.name.lower())) or "project"
    name = Name.parse(tag or default, default_tag=str(revision.commit)[:12])
    if own_file := _own_dockerfile(revision, configured):
        return _Plan(name, dockerfile.on_own(_own_image(name), revision), own_file)
    # An image contains only its base, so it cannot use a machine's Python.
    python = "" if configured.python == MACHINE else configured.python
    bare = replace(configured, container="", definition="", archive="", python=python)
    recipe = recipes.find(revision.folder, bare, own_python=True)
    micromamba = environment.find_micromamba() if sys.platform == "linux" else None
    text = dockerfile.generated(configured.base_image or dockerfile.DEFAULT_BASE, revision, recipe, bool(micromamba))
    return _Plan(name, text, activation=recipe.activation, micromamba=micromamba)


def _own_dockerfile(revision: Revision, configured: Environment) -> Path | None:
    """Return the project's own Dockerfile, if the image should start from it."""
    path = revision.folder / (configured.dockerfile or "Dockerfile")
    if configured.dockerfile and not path.is_file():
        raise HtsweepError(f"that commit has no {configured.dockerfile}", "commit it, or fix `environment.dockerfile`")
    return path if configured.dockerfile or (path.is_file() and not configured.base_image) else None


def _build(builder: Builder, plan: _Plan, revision: Revision) -> str:
    """Write the build context, run the builder, and return the image's ID."""
    assert revision.top, "a revision that is named has a checkout"
    context = revision.top.parent
    write_text(builder.scratch / "secret", dockerfile.secret(environment.installer_variables()), mode=0o600)
    secret = f"id={dockerfile.SECRET},src={builder.scratch}/secret"
    if plan.own:
        builder.build(plan.own, revision.folder, _own_image(plan.name), secret)
    write_text(context / "Dockerfile", plan.text)
    write_text(context / "activate", plan.activation)
    if plan.micromamba:
        shutil.copy(plan.micromamba, context / "micromamba")
    elif not plan.own:
        log.info(f"there is no micromamba for Linux on PATH, so the builder pulls {dockerfile.MICROMAMBA_IMAGE}")
    return builder.build(context / "Dockerfile", context, str(plan.name), secret)
