"""Building a container image of the project at one commit."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import EnvironmentSettings
from htsweep.model.errors import HtsweepError
from htsweep.staging import environment, git, recipes
from htsweep.staging.git import Revision
from htsweep.staging.images import dockerfile, pin_digest
from htsweep.staging.images.builders import ImageBuilder
from htsweep.staging.images.pin_digest import ImageRecord
from htsweep.staging.images.registry import ImageName
from htsweep.staging.recipes.install_steps import MACHINE_PYTHON
from htsweep.util.console import log
from htsweep.util.files import read_text, temporary_path, write_text


@dataclass(frozen=True)
class _ImagePlan:
    """The name and the Dockerfiles of an image that is to be built."""

    name: ImageName
    generated_dockerfile: str
    project_dockerfile: Path | None = None  # the project's Dockerfile, whose image is the base of the generated one
    activation: str = ""
    micromamba: str | None = None


def _base_image_name(name: ImageName) -> str:
    """Return the local name of the image that is built from the project's own Dockerfile."""
    return f"localhost/htsweep-base/{name.path}:{name.tag}"


def render_dockerfile(commit: str, tag: str) -> str:
    """Return the text of the Dockerfile that `build` would use."""
    project = Project.find()
    with git.open_revision(project.root, commit or "HEAD") as revision:
        plan = _plan_image(project, revision, tag)
        if not plan.project_dockerfile:
            return plan.generated_dockerfile
        heading = f"# {plan.project_dockerfile.name}, built as {_base_image_name(plan.name)}"
        return f"{heading}\n{read_text(plan.project_dockerfile)}\n# Then:\n{plan.generated_dockerfile}"


def build(commit: str, tag: str, *, push: bool, sif: bool) -> ImageRecord:
    """Build the image. `push` uploads it to its registry, and `sif` converts it for Apptainer."""
    project = Project.find()
    with git.open_revision(project.root, commit or "HEAD") as revision, tempfile.TemporaryDirectory() as scratch:
        plan = _plan_image(project, revision, tag)
        if push and "/" not in plan.name.repository:
            raise HtsweepError("--push needs a name that includes a registry", "add --tag REGISTRY/OWNER/NAME")
        if sif and not shutil.which("apptainer"):
            raise HtsweepError("--sif needs apptainer, which is not on PATH", "install it, or use --push")
        builder = ImageBuilder.find(Path(scratch))
        if not commit and git.working_tree(project.root).dirty:
            log.warning("the project has uncommitted changes, which the image will not include")
        image = ImageRecord(str(plan.name), str(revision.commit), _run_builder(builder, plan, revision))
        pin_digest.save_image_record(project, image)
        if push:
            image.digest = builder.push(plan.name)
            pin_digest.save_image_record(project, image)
        if sif:
            image.sif = f"staging/images/{plan.name.path.rpartition('/')[2]}-{plan.name.tag}.sif"
            with temporary_path(project.root / image.sif) as draft:
                builder.convert_to_sif(plan.name, draft)
                draft.replace(project.root / image.sif)
    return image


def _plan_image(project: Project, revision: Revision, tag: str) -> _ImagePlan:
    configured = project.settings.environment
    default = "-".join(re.findall(r"[a-z0-9]+", project.root.name.lower())) or "project"
    name = ImageName.parse(tag or default, default_tag=str(revision.commit)[:12])
    if own_file := _find_project_dockerfile(revision, configured):
        return _ImagePlan(name, dockerfile.render_for_user_image(_base_image_name(name), revision), own_file)
    # An image contains only its base, so it cannot use a machine's Python.
    python = "" if configured.python == MACHINE_PYTHON else configured.python
    bare = replace(configured, container="", definition="", archive="", python=python)
    recipe = recipes.find_recipe(revision.folder, bare, own_python=True)
    micromamba = environment.find_micromamba() if sys.platform == "linux" else None
    base = configured.base_image or dockerfile.DEFAULT_BASE
    text = dockerfile.render_for_recipe(base, revision, recipe, bool(micromamba))
    return _ImagePlan(name, text, activation=recipe.activate_script, micromamba=micromamba)


def _find_project_dockerfile(revision: Revision, configured: EnvironmentSettings) -> Path | None:
    """Return the project's own Dockerfile, if the image should start from it."""
    path = revision.folder / (configured.dockerfile or "Dockerfile")
    if configured.dockerfile and not path.is_file():
        raise HtsweepError(f"that commit has no {configured.dockerfile}", "commit it, or fix `environment.dockerfile`")
    return path if configured.dockerfile or (path.is_file() and not configured.base_image) else None


def _run_builder(builder: ImageBuilder, plan: _ImagePlan, revision: Revision) -> str:
    """Write the build context, run the builder, and return the image's ID."""
    assert revision.checkout_root, "a revision that is named has a checkout"
    context = revision.checkout_root.parent
    write_text(builder.scratch / "secret", dockerfile.installer_script(environment.installer_variables()), mode=0o600)
    secret = f"id={dockerfile.SECRET_ID},src={builder.scratch}/secret"
    if plan.project_dockerfile:
        builder.build(plan.project_dockerfile, revision.folder, _base_image_name(plan.name), secret)
    write_text(context / "Dockerfile", plan.generated_dockerfile)
    write_text(context / "activate", plan.activation)
    if plan.micromamba:
        shutil.copy(plan.micromamba, context / "micromamba")
    elif not plan.project_dockerfile:
        log.info(f"there is no micromamba for Linux on PATH, so the builder pulls {dockerfile.MICROMAMBA_IMAGE}")
    return builder.build(context / "Dockerfile", context, str(plan.name), secret)
