"""Jobs import the snapshot's copy of the project's packages."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest
from conftest import REPOSITORY

from htsweep.staging import import_paths


def install_editable(site, name, project, folder, finder):
    """What `pip install -e` leaves: a path file, or setuptools' finder."""
    (site / f"{name}-1.0.dist-info").mkdir()
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (site / f"{name}-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    if finder:
        (site / f"__editable___{name}_1_0_finder.py").write_text(f"MAPPING: dict = { ({name: f'{folder}/{name}'})!r}\n")
    else:
        (site / f"__editable__.{name}-1.0.pth").write_text(f"{folder}\n")


@pytest.mark.slow
def test_editable_packages_come_from_the_snapshot_or_are_named(local):
    venv = local.outside / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/*/site-packages"))
    (site / "ours.pth").write_text(f"{REPOSITORY}\n{sysconfig.get_path('purelib')}\n")
    for name in ("src/plain", "lib/installed", "python/mapped", "../other/apart"):
        local.write(f"{name}/__init__.py", "")
    local.write("pyproject.toml", "")
    install_editable(site, "installed", local.root, local.root / "lib", finder=False)
    install_editable(site, "mapped", local.root, local.root / "python", finder=True)
    install_editable(site, "apart", local.outside / "other", local.outside / "other", finder=False)
    local.write("w.py", "import plain, installed, mapped\nfor m in (plain, installed, mapped): print(m.__file__)")
    local.sweep("w.py")
    command = [venv / "bin/python", "-m", "htsweep", "submit", "s"]
    said = subprocess.run(command, cwd=local.root, env=local.env, capture_output=True, text=True, check=True).stderr
    assert f"as they are when each job starts: apart ({local.outside}/other);" in said
    imported = (local.results() / "logs/run_0.out").read_text().splitlines()
    assert len(imported) == 3 and not any(path.startswith(os.fspath(local.root)) for path in imported)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["src/mine/__init__.py"], ("src",)),
        (["src/mine/__init__.py", "src/__init__.py", "setup.py"], ()),
        (["src/mine/__init__.py", "src/random.py"], ()),
        (["src/mine.py", "setup.cfg"], ("src",)),
    ],
)
def test_src_is_importable_unless_it_would_shadow_something(tmp_path, names, expected):
    assert import_paths.pythonpath_folders(tmp_path, ["src", *names]) == expected
