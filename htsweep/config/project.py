"""A user's project: its folder and its settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from htsweep import assets
from htsweep.config import document
from htsweep.config.settings import Settings, read_settings
from htsweep.config.wording import OF_THE_PROJECT
from htsweep.errors import HtsweepError
from htsweep.files import read_text

SETTINGS_FILE = "htsweep.yaml"


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls, start: Project | str | os.PathLike[str] | None = None) -> Project:
        """The given folder; else the nearest one above the current that has settings or sweeps; else the current."""
        if start is not None:
            return start if isinstance(start, Project) else cls(Path(start).resolve())
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / SETTINGS_FILE).is_file() or any(folder.glob("commands/*.txt")):
                return cls(folder)
        return cls(here)

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def staging(self) -> Path:
        return self.root / "staging"

    @cached_property
    def settings(self) -> Settings:
        return read_settings({name: value for name, value in self.typed().items() if name not in OF_THE_PROJECT})

    def typed(self) -> dict[str, Any]:
        """What htsweep.yaml says, with no key judged."""
        path = self.root / SETTINGS_FILE
        return document.load(path, SETTINGS_FILE) if path.exists() else {}

    def shown(self, path: Path) -> str:
        """A path as the user would type it."""
        return os.path.relpath(path) if all(one.is_relative_to(self.root) for one in (Path.cwd(), path)) else str(path)

    def render(self, template: str, /, *, html: bool = False, **context: Any) -> str:
        import jinja2

        path = assets.find(self.root, f"templates/{template}")
        jinja = jinja2.Environment(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            autoescape=html,
        )
        try:
            return jinja.from_string(read_text(path)).render(context)
        except jinja2.TemplateError as problem:
            where = f"{self.shown(path)}:{getattr(problem, 'lineno', '')}".rstrip(":")
            raise HtsweepError(f"{where}: {problem}", "mend the template, or delete it to use the built-in") from None
