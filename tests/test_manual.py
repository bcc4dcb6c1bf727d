"""The docs say what the product does."""

import re
import shutil
import subprocess

import pytest
from conftest import REPOSITORY

from htsweep.backends.azure.options import Options as Azure
from htsweep.backends.osmo.workflow import Options as Osmo
from htsweep.backends.slurm.options import Options as Slurm
from htsweep.config.host import Host
from htsweep.config.schema import keys
from htsweep.config.searches import Tune, UntilDecided
from htsweep.config.settings import Environment, Recovery, Settings
from htsweep.config.site import Site

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_a_first_sweep_on_chtc_trains_from_a_built_environment(chtc):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/chtc.md").read_text(), re.S)
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks)], cwd=chtc.outside, env=chtc.env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    chtc.root = chtc.outside / "first-project"
    assert chtc.counts("first") == {"done": 4} and (chtc.root / "first.pdf").read_bytes().startswith(b"%PDF")
    chtc.sweep("python -c 'import train; print(train.torch.__file__, train.sb3.__file__)'", resources="1,1")
    assert "of disk" in chtc.cli("submit", "s", status=2)
    chtc.cli("submit", "s", "-s", "disk=12", "--wait")
    assert len(re.findall(r"/dir_\d+/env/lib/python3.11/", chtc.log(0))) == 2
    shutil.rmtree(chtc.root / "staging")


@pytest.mark.slow
def test_the_page_on_tuning_prints_what_it_shows(local):
    page = (REPOSITORY / "docs/tuning.md").read_text()
    shutil.copytree(REPOSITORY / "examples", local.root / "examples")
    script = re.findall(r"```sh\n(.*?)```", page, re.S)[0]
    done = subprocess.run(["bash", "-ec", script], cwd=local.root, env=local.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = [line for block in re.findall(r"```text\n(.*?)```", page, re.S) for line in block.splitlines()]
    assert [line for line in shown if not line.startswith(("$", "...")) and line not in done.stdout] == []


@pytest.mark.slow
def test_the_readmes_commands_for_tuning_work_as_typed(local):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)
    (script,) = [block for block in blocks if "htsweep best" in block]
    shutil.copytree(REPOSITORY / "examples", local.root / "examples")
    done = subprocess.run(["bash", "-ec", script], cwd=local.root, env=local.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "B is better" in local.cli("compare", "final")


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor


@pytest.mark.parametrize(
    "section", [Settings, Recovery, Environment, Site, Osmo, Azure, Slurm, Host, Tune, UntilDecided]
)
def test_every_setting_is_described(section):
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in keys(section) if not re.search(rf"`{name}\b", text)] == []
