"""What `htsweep import` prints and writes."""

import pytest
from helpers.imported_sweeps import ImportedSweep

from htsweep import HtsweepError
from htsweep.ops.import_sweep import import_sweep
from htsweep.ops.show import show

FILES = {
    "job.sub": "Executable = t.py\nlog = job.log\narguments = --n \\\n  $(Process)\nqueue $(count:2)\n",
    "job.sh": "#!/bin/bash\n#SBATCH -o job.log -a 0-1\npython t.py --n \\\n  $SLURM_ARRAY_TASK_ID\n",
    "job.yaml": "method: grid\nparameters:\n  n: {values: [0, 1]}\ncommand: [python, t.py, '${args_no_equals}']\n",
}


def test_the_command_writes_a_sweep_and_prints_what_it_left_out(local):
    local.settings("host: never-contacted\n")
    local.write("job.sub", FILES["job.sub"])
    preview = local.cli("import", "job.sub", "--dry-run", "count=3")
    assert not (local.root / "experiments").exists() and "# job.sub:2: log = job.log\n" in preview
    printed = local.cli("import", "job.sub", "count=3")
    assert "  job.sub:2: log = job.log\n" in printed and printed.endswith("next: htsweep show job\n")
    assert (local.root / "experiments/job.yaml").read_text() == preview
    assert len(show("job", project=local.root).runs) == 3


@pytest.mark.parametrize("file", FILES)
def test_a_file_may_be_saved_on_windows(local, file):
    (local.root / file).write_bytes(FILES[file].replace("\n", "\r\n").encode("utf-8-sig"))
    assert ImportedSweep(local, file).commands == ["python t.py --n 0", "python t.py --n 1"]


@pytest.mark.parametrize("other", ["experiments/job.yaml", "commands/job.txt", "sweeps/a.yml", "results/job/a"])
def test_a_name_that_is_taken_is_refused(local, other):
    path = local.write(other, "name: job\ncommand: mine\n")
    with pytest.raises(HtsweepError, match="the name job is taken"):
        import_sweep(local.write("job.sub", FILES["job.sub"]), project=local.root)
    assert path.read_text() == "name: job\ncommand: mine\n"


@pytest.mark.parametrize("file", ["job.sub", "job.sh"])
def test_show_points_to_import(local, file):
    with pytest.raises(HtsweepError) as caught:
        show(str(local.write(file, FILES[file])), project=local.root)
    assert "htsweep import" in caught.value.hint


def test_another_kind_of_file_is_refused(local):
    with pytest.raises(HtsweepError, match="is not an HTCondor submit file"):
        import_sweep(local.write("a.txt", "python t.py\n"), project=local.root)
