"""A program that logs to W&B runs without an account, and stays online if it has a key."""

import json
import os
import tarfile

import pytest

from htsweep.worker.file_patterns import generalize

# A look-alike of how wandb fails without a key, and names its files.
WANDB = """
import os, random, time

def init():
    assert os.environ.get("WANDB_MODE") == "offline", "No API key configured"
    run = "".join(random.choices("ghijklmnop", k=8))
    folder = f"wandb/offline-run-{time.strftime('%Y%m%d_%H%M%S')}-{run}"
    os.makedirs(folder)
    with open(f"{folder}/run-{run}.wandb", "w") as file:
        file.write("rows")
    os.symlink(os.path.basename(folder), "wandb/link")
    os.replace("wandb/link", "wandb/latest-run")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "netrc", "mode"),
    [
        ("", "machine example.org", "offline"),
        ("", "machine api.wandb.ai", ""),
        ("secrets: [MY_WANDB_KEY]", "", ""),
        ("setup: ['export WANDB_BASE_URL=http://localhost']", "", ""),
        ("env: {WANDB_MODE: online}", "", "online"),
    ],
)
def test_only_a_missing_key_makes_wandb_offline(local, settings, netrc, mode):
    local.env |= {"HOME": str(local.outside), "MY_WANDB_KEY": "not-a-real-key"}
    (local.outside / ".netrc").write_text(netrc)
    local.write("p.sh", 'echo "${WANDB_MODE:-}"')
    local.sweep("bash p.sh")
    local.settings(settings)
    local.cli("submit", "s")
    assert local.log(0) == f"{mode}\n"


def saved_files(lab):
    with tarfile.open(lab.results() / "results_0.tar.gz") as archive:
        members = {member.name.removeprefix("results/"): member for member in archive}
        return {name: archive.extractfile(m).read() if m.isfile() else m.linkname for name, m in members.items()}


@pytest.mark.slow
def test_the_files_of_each_segment_are_saved_and_linked_even_above_max_outputs(local):
    local.write("lib/wandb.py", WANDB)
    local.write(
        "t.py",
        "import os, sys, wandb; wandb.init(); again = os.path.exists('model.pt')\n"
        "open('model.pt', 'w').write('x' * 30000); sys.exit(0 if again else 85)",
    )
    local.sweep("t.py")
    local.settings("setup: ['export PYTHONPATH=lib']\nmax_outputs: 20KB")
    local.cli("submit", "s", status=1)
    files = saved_files(local)
    [segments] = json.loads(files["before-checkpoint-files.json"])
    assert [files[name] for name in segments] == [b"rows", b"rows"] and "model.pt" not in files
    assert generalize(segments[0]) == "wandb/offline-run-*/run-*.wandb"


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="signal handlers are seen through /proc")
@pytest.mark.parametrize("handles", [True, False])
def test_the_service_outlives_a_program_that_saves_and_is_otherwise_stopped_with_it(local, handles):
    local.write(
        "t.py",
        f"""
import os, shutil, signal, subprocess, sys, time
os.symlink(shutil.which("sleep"), "wandb-core")
service = subprocess.Popen(["./wandb-core", "60"], start_new_session=True)
def save(*_):
    time.sleep(0.3)
    sys.exit(print(service.poll()))
signal.signal(signal.SIGTERM, save if {handles} else signal.SIG_IGN)
time.sleep(60) if {handles} else print(service.wait())
""",
    )
    local.sweep("t.py")
    local.settings("timeout: 2s\nretries: 0")
    local.cli("submit", "s", status=1)
    assert local.log(0) == ("None\n" if handles else "-15\n")
