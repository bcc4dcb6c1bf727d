"""Backends of other packages. The one in plugin/ is the example of docs/backends.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY

from htsweep.backends import api
from htsweep.testing import ScratchProject

PLUGIN = Path(__file__).with_name("plugin")
ENTRY_POINTS = """
[htsweep.backends]
serial = htsweep_serial:SerialBackend
local = no_such_module:Backend
missing = no_such_module:Backend
incomplete = htsweep.backends.api:Backend
wrong = builtins:dict
"""
PRINT_NICE = "python -c 'import os; print(os.nice(0))'"


@pytest.fixture
def project(tmp_path):
    """A project whose commands see the plugin as an installed package."""
    site = tmp_path / "site"
    with ScratchProject(tmp_path / "project", "serial") as project:
        project.write(site / "htsweep_serial-1.0.dist-info/METADATA", "Name: htsweep-serial\nVersion: 1.0\n")
        project.write(site / "htsweep_serial-1.0.dist-info/entry_points.txt", ENTRY_POINTS)
        shutil.copy(PLUGIN / "htsweep_serial.py", site)
        project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), project.env.get("PYTHONPATH")]))
        project.sweep(PRINT_NICE)
        yield project


def python(project, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, timeout=380)


def added_nice(project, run, name="s"):
    return int(project.log(run, name=name)) - os.nice(0)


def test_a_plugin_reads_its_section_from_the_site_profile_the_settings_and_options(project):
    project.write("condor/ours.yaml", "serial: {nice: 1}")
    project.write("htsweep.yaml", "site: ours")
    project.cli("submit", "s", 1, "--backend", "serial", "--wait")
    project.settings("site: ours\nserial: {nice: 2}")
    project.cli("submit", "s", 2, "--wait")
    project.cli("submit", "s", 3, "-s", "serial.nice=3", "--wait")
    assert [added_nice(project, run) for run in range(3)] == [1, 2, 3]
    assert [batch["backend"] for batch in project.batches()] == ["serial"] * 3 and project.counts() == {"done": 3}
    assert "jobs start with setsid" in project.cli("doctor")


def test_a_yaml_sweep_can_set_a_plugins_section(project):
    project.write("experiments/y.yaml", f"command: {PRINT_NICE}\nmemory: 0.25\ndisk: 0.1\nserial: {{nice: 1}}")
    for seeds, options in enumerate([[], ["-s", "serial.nice=2"], ["-s", "settings.serial.nice=3"]], 1):
        project.cli("submit", "y", seeds, *options, "--wait")
    assert [added_nice(project, run, "y") for run in range(3)] == [1, 2, 3]
    assert project.counts("y") == {"done": 3}


def test_a_function_sweep_can_use_a_plugin(project):
    project.write("htsweep.yaml", "")
    launch = "import htsweep; htsweep.sweep_function(lambda *_: 0, {'a': [1]}, 'f', add_date_to_logname=False, mode=%r)"
    assert "choose from: here_no_doodad, condor" in python(project, "-c", launch % "serail").stderr
    assert "queued 1 run" in python(project, "-c", launch % "serial").stdout
    project.cli("status", "f", "--wait")
    assert project.counts("f") == {"done": 1} and project.batches("f")[0]["backend"] == "serial"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("submit s --backend serail", "cannot be 'serail'; did you mean 'serial'?"),
        ("submit s -s backend=serail", "backend cannot be 'serail'; did you mean 'serial'?"),
        ("submit s -s serial.nise=1", "serial.nise is not a known key hint: did you mean 'nice'?"),
        ("submit s -s other.nice=1", "other is not a known key"),
        ("submit s --backend missing", "'missing' could not be loaded from no_such_module:Backend: ModuleNotFound"),
        ("submit s --backend incomplete", "TypeError: Can't instantiate abstract class"),
        ("submit s --backend wrong", "it returned dict, not a Backend"),
        ("shell", "the serial backend has no interactive jobs"),
    ],
)
def test_errors_name_the_problem(project, arguments, message):
    assert message in project.said(*arguments.split(), status=2)
    assert project.batches() == []


def test_a_batch_whose_plugin_was_uninstalled_says_so(project):
    project.settings("serial: {nice: 1}")
    project.cli("submit", "s", "--wait")
    project.write("htsweep.yaml", "backend: local")
    shutil.rmtree(project.outside / "site")
    assert project.counts() == {"done": 1}
    assert "there is no sweep 'z'" in project.cli("status", "z", status=2)
    shutil.rmtree(project.results() / "records/cache")
    output = project.said("status", "s", status=2)
    assert "there is no backend 'serial'" in output and "install the package that provides it" in output


def test_a_secret_in_a_plugins_section_is_refused(project):
    project.settings("serial: {api_key: 8f3a9c1d7e5b4a2f9c0d}")
    assert "in `serial` looks like a secret" in project.said("submit", "s", status=2)
    assert not project.results().exists()


def test_the_option_of_an_uninstalled_plugin_does_not_become_a_parameter(project):
    project.write("experiments/y.yaml", "command: t.py\nmemory: 0.25\ndisk: 0.1")
    project.cli("submit", "y", "-s", "serial.nice=1", "--wait")
    project.write("htsweep.yaml", "backend: local")
    shutil.rmtree(project.outside / "site")
    status = project.json("status", "y")
    assert status["counts"] == {"done": 1} and "there is no backend 'serial'" in status["notes"][0]


def test_a_built_in_backend_wins_and_starts_no_search_for_plugins(project):
    project.write("htsweep.yaml", "backend: local\nslurm: {partition: short}\nlabels: {}")
    project.write("experiments/y.yaml", "command: t.py\nmemory: 0.25\ndisk: 0.1\nbase_params: {optim.lr: 1}")
    for arguments in ("submit s --backend local", "submit y -s optim.lr=2 -s new=1"):
        # A progress bar makes tqdm import importlib.metadata, so here the search itself is taken away.
        script = "from htsweep.config import backend_names; backend_names.find_plugins = None; import htsweep.__main__"
        result = python(project, "-c", script, *arguments.split())
        assert result.returncode == 0, result.stderr
    for arguments in ("--help", "submit s 2 --backend local --dry-run", "status s", "status"):
        result = python(project, "-X", "importtime", "-m", "htsweep", *arguments.split())
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0 and "htsweep.cli" in loaded, arguments
        assert not loaded & {"importlib.metadata", "htsweep.testing"}, arguments


def test_the_manual_shows_this_plugin_and_every_public_name():
    manual = (REPOSITORY / "docs/backends.md").read_text()
    assert (PLUGIN / "htsweep_serial.py").read_text() in manual
    assert (PLUGIN / "serial_contract.py").read_text().partition("\n")[2] in manual
    assert set(api.__all__) <= set(re.findall(r"`(\w+)[`(]", manual))


@pytest.mark.slow
def test_an_author_can_run_the_contract_outside_the_repository(project):
    shutil.copy(PLUGIN / "serial_contract.py", project.root / "test_serial.py")
    options = ["--strict-markers", "-Werror::pytest.PytestUnknownMarkWarning", f"--basetemp={project.outside}/runs"]
    result = python(project, "-m", "pytest", *options)
    assert result.returncode == 0 and int(re.search(r"(\d+) passed", result.stdout)[1]) >= 21, result.stdout


def test_a_broken_backend_fails_the_contract_with_the_compared_values(project):
    shutil.copy(PLUGIN / "serial_contract.py", project.root / "test_serial.py")
    project.write(
        "test_serial.py", (project.root / "test_serial.py").read_text().replace("return sum(", "return 7 + sum(")
    )
    result = python(project, "-m", "pytest", "--strict-markers", f"--basetemp={project.outside}/runs", "-k", "dry_run")
    assert result.returncode == 1 and "7 == 0" in result.stdout, result.stdout
