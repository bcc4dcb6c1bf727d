"""Several runs in one job."""

import tarfile


def test_each_packed_run_keeps_its_own_results_logs_outcome_and_retry(anywhere):
    mended, tally = anywhere.outside / "mended", anywhere.outside / "tally"
    anywhere.settings("retries: 1")
    anywhere.sweep(f"t.py --bad-seeds 1 --mended {mended} --tally {tally}")
    anywhere.cli("submit", "s", 5, "--runs-per-job", 3, "--wait", status=1)
    assert [(run["failure"], run["attempts"]) for run in anywhere.runs()] == [(None, 1), ("crash", 2), *[(None, 1)] * 3]
    with tarfile.open(anywhere.results() / "results_2.tar.gz") as archive:
        assert archive.getnames() == ["results", "results/2.json"]
    assert (anywhere.results() / "logs/run_2.err").read_text() == "err of 2\n"
    assert anywhere.merged(0)["env"]["PWD"] == anywhere.merged(2)["env"]["PWD"]
    mended.touch()
    anywhere.cli("retry", "s", "--wait")
    assert sorted(tally.read_text().split()) == ["0", "1", "1", "1", "2", "3", "4"]


def test_a_checkpoint_in_a_packed_job_does_not_repeat_the_runs_before_it(lab):
    tally = lab.outside / "tally"
    lab.sweep(f"bash -c 'echo $HTSWEEP_RUN >> {tally}; [ -e saved ] || {{ touch saved; exit 85; }}'")
    lab.cli("submit", "s", 2, "--runs-per-job", 2, "--wait")
    assert tally.read_text().split() == ["0", "0", "1", "1"]


def test_runs_share_a_job_only_with_like_resources_and_packing_is_suggested(local):
    local.write("commands/s.txt", "1,1,t.py --a 1\n2,1,t.py --a 2\n1,1,t.py --a 3\n")
    local.cli("submit", "s", "--dry-run", "--backend", "condor", "--runs-per-job", 2)
    assert [line.split()[2] for line in local.stdout.split("items.txt\n")[-1].split("\n\n")[0].splitlines()] == [
        "1024",
        "2048",
    ]
    local.cli("submit", "s", 101, "--limit", 3)
    assert "--runs-per-job 30" in local.cli("submit", "s", "--dry-run", "--backend", "condor")
