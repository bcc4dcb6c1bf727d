"""For MkDocs: the README is the site's first page, and the changelog one of the others."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: Any) -> Files:
    for source, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        files.append(File.generated(config, page, content=(ROOT / source).read_text().replace("](docs/", "](")))
    return files
