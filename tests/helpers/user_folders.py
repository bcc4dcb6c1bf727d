"""Write folders of results as a user's own scripts would, outside any project."""

from pathlib import Path

import pytest


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """Work in an empty folder, with a cache of its own."""
    import matplotlib.font_manager  # noqa: F401  # before the cache moves, or the list of fonts is made again

    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def curve(score):
    return f"step,return\n0,0\n100,{score}\n"


def listing(folder):
    """Return every path under a folder, with the time of its last change."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path.relative_to(folder): path.lstat().st_ctime_ns for path in paths}


def said(caplog):
    return "\n".join(caplog.messages)
