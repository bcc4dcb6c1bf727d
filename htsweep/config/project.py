"""A user's project: its folder and its settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from htsweep.config import yaml_document
from htsweep.config.analysis_settings import PROJECT_ONLY_KEYS
from htsweep.config.settings import Settings, read_settings
from htsweep.model.errors import HtsweepError
from htsweep.util import shipped_files
from htsweep.util.files import read_text

SETTINGS_FILE = "htsweep.yaml"


def _marks_project(folder: Path) -> bool:
    return (folder / SETTINGS_FILE).is_file() or any(folder.glob("commands/*.txt"))


@dataclass(frozen=True)
class Project:
    """A folder with a user's code, sweeps and results."""

    root: Path

    @classmethod
    def find(cls, start: Project | str | os.PathLike[str] | None = None) -> Project:
        """Return the project in the folder `start`.

        By default, search upwards from the current folder for htsweep.yaml or a command file, and fall back to the
        current folder.
        """
        if start is not None:
            return start if isinstance(start, Project) else cls(Path(start).resolve())
        here = Path.cwd()
        for folder in (here, *here.parents):
            if _marks_project(folder):
                return cls(folder)
        return cls(here)

    @property
    def is_set_up(self) -> bool:
        """Whether htsweep is used in this folder, which may otherwise be just the current one."""
        return _marks_project(self.root) or any(self.results.glob("*/records/batch_*"))

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def staging(self) -> Path:
        return self.root / "staging"

    @cached_property
    def settings(self) -> Settings:
        """The settings of htsweep.yaml, without the keys that batches do not store."""
        raw = self.raw_settings()
        return read_settings({name: value for name, value in raw.items() if name not in PROJECT_ONLY_KEYS})

    def raw_settings(self) -> dict[str, Any]:
        """Return the contents of htsweep.yaml, without validating any key."""
        path = self.root / SETTINGS_FILE
        return yaml_document.load(path, SETTINGS_FILE) if path.exists() else {}

    def display_path(self, path: Path) -> str:
        """Return a path as the user would type it: relative if both it and the user are inside the project."""
        if Path.cwd().is_relative_to(self.root) and path.is_relative_to(self.root):
            return os.path.relpath(path)
        return str(path)

    def render_template(self, template: str, /, *, html: bool = False, **context: Any) -> str:
        """Render a Jinja template from templates/. The project's copy overrides the built-in one."""
        import jinja2

        path = shipped_files.find(self.root, f"templates/{template}")
        jinja = jinja2.Environment(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            autoescape=html,
        )
        try:
            return jinja.from_string(read_text(path)).render(context)
        except jinja2.TemplateError as error:
            location = f"{self.display_path(path)}:{getattr(error, 'lineno', '')}".rstrip(":")
            raise HtsweepError(f"{location}: {error}", "fix the template, or delete it to use the built-in") from None
