"""Memory limits that the kernel enforces with cgroup v2, as at most sites.

These tests need tests/cgroup-guest, so the file has a name that only `make test-cgroups` collects.
"""

import os
import subprocess

import pytest
from conftest import TIGHT_SLOT

pytestmark = pytest.mark.cgroup

# It does not wait after filling its memory, so a scheduler that only polls would miss it.
# Further sizes go to a child, because one process of the guest cannot safely have 250 MB.
HOG = """
import os, subprocess, sys
held = b"x" * (int(sys.argv[1]) << 20)
if sys.argv[2:]:
    subprocess.run([sys.executable, __file__, *sys.argv[2:]], check=True)
os.makedirs("results", exist_ok=True)
open(f"results/{os.environ['HTSWEEP_RUN']}", "w").write("whole")
"""
SMALL, LARGE, TOO_LARGE = "python hog.py 1", "python hog.py 150", "python hog.py 150 150"
WRAPPERS = {
    "a script that goes on": f"{LARGE}\necho finished",
    "a launcher that fails": "python hog.py 1 150",
    "a launcher that does not look": f"""python -c 'import os; os.system("{LARGE}")'""",
    "a pool that waits for ever": """python -c 'import multiprocessing, runpy, sys
sys.argv = ["hog.py", "150"]
def work(): runpy.run_path("hog.py")
multiprocessing.get_context("fork").Pool(1).apply(work)'""",
}


def run_scripts(lab, *scripts, settings=""):
    """Run each bash script with 128 MB, which may grow to 256 MB. Return each run's failure, or else its state."""
    lab.write("hog.py", HOG)
    for number, script in enumerate(scripts):
        lab.write(f"{number}.sh", f"echo $HTSWEEP_RUN >> {lab.outside}/tally\n{script}\n")
    lab.sweep(*(f"bash {number}.sh" for number in range(len(scripts))), resources="128MB,1")
    slot = f"submit:\n  {TIGHT_SLOT}" if lab.backend == "condor" else ""
    lab.settings(f"seed_args: []\nrecovery: {{max_memory: 256MB}}\n{settings}\n{slot}")
    lab.cli("submit", "s")
    print(lab.cli("status", "s", "--wait", status=None))  # shown if the test fails
    return [run["failure"] or run["state"] for run in lab.runs()]


def test_a_run_is_repeated_with_more_memory_until_it_fits_or_reaches_the_ceiling(queue):
    assert run_scripts(queue, f"exec {LARGE}", f"exec {TOO_LARGE}") == ["done", "out_of_memory"]
    assert queue.tallied() == [0, 0, 1, 1] and queue.files() == {"0": "whole"}


def test_a_packed_job_repeats_only_the_run_that_was_killed(queue):
    assert run_scripts(queue, SMALL, f"exec {LARGE}", SMALL, settings="runs_per_job: 3") == ["done"] * 3
    assert queue.tallied() == [0, 1, 1, 2] and queue.files() == dict.fromkeys("012", "whole")


def test_a_child_that_is_killed_behind_a_wrapper_gets_more_memory(queue):
    verdicts = run_scripts(queue, *WRAPPERS.values())
    assert dict(zip(WRAPPERS, verdicts)) == dict.fromkeys(WRAPPERS, "done")
    assert queue.tallied() == [0, 0, 1, 1, 2, 2, 3, 3] and queue.files() == dict.fromkeys("0123", "whole")


def test_a_crash_and_a_programs_own_sigkill_are_not_taken_for_memory(queue):
    child = "python -c 'import os; os.kill(os.getpid(), 9)'"
    assert run_scripts(queue, "exit 3", "kill -KILL $$", f"{child} || exit") == ["crash"] * 3
    assert queue.tallied() == [0, 1, 2]


def test_a_large_input_does_not_count_as_memory_where_tmp_is_memory(slurm):
    assert subprocess.check_output(["stat", "-f", "-c", "%T", "/tmp"], text=True).strip() == "tmpfs"
    del slurm.env["TMPDIR"]  # the fixture's, which is on a disk
    with slurm.write("data/large.bin", "").open("wb") as large:
        large.writelines(os.urandom(1 << 20) for _ in range(300))
    script = "mkdir -p results; wc -c < data/large.bin > results/size"
    assert run_scripts(slurm, script, settings="inputs: [data/large.bin]") == ["done"]
    assert slurm.tallied() == [0] and int(slurm.files()["size"]) == 300 << 20
