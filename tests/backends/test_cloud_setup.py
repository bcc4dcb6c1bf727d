"""Setting up OSMO and Azure Batch, against their stand-ins."""

import re
import subprocess

import pytest
from conftest import REPOSITORY, lab_for
from helpers import manual_examples

pytestmark = pytest.mark.slow


@pytest.fixture(params=["osmo", "azure"])
def cloud(request, tmp_path):
    yield from lab_for(tmp_path, request.param)


def test_the_site_profile_gives_defaults_and_a_later_edit_hides_no_result(cloud):
    place = {"osmo": "bucket: s3://lab/{}", "azure": "container: {}"}[cloud.backend]
    name = cloud.env.pop("AZURE_STORAGE_CONTAINER", "runs")
    limit = {"osmo": "exec_timeout", "azure": "task_timeout"}[cloud.backend]
    profile = f"{cloud.backend}:\n  image: example.org/lab/train:1\n  {limit}: 1h\n  {place}\n"
    cloud.write("condor/lab.yaml", profile.format(name))
    cloud.extra = "follow_interval: 0.5\nsite: lab\n"
    cloud.settings(f"timeout: 2h\n{cloud.backend}: {{{limit}: 3h}}")
    cloud.sweep(f"t.py --until {cloud.outside}/gate")
    cloud.cli("doctor", "s")
    cloud.cli("submit", "s")
    cloud.write("condor/lab.yaml", profile.format("another"))
    (cloud.outside / "gate").touch()
    cloud.cli("status", "s", "--wait")
    assert cloud.counts() == {"done": 1} and cloud.merged(0)


def test_the_manuals_check_of_an_account_prints_what_it_shows(cloud):
    section = (REPOSITORY / "docs/backends.md").read_text().partition("## Checking your account")[2]
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", section.partition("\n## ")[0], re.M)
    assert len(steps) > 4
    for typed, shown in steps:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
        printed = subprocess.run(["bash", "-c", typed], cwd=cloud.root, env=cloud.env, **options).stdout
        assert manual_examples.shows(shown, printed), f"$ {typed}\n{printed}"
