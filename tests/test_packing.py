"""Several runs in one job."""


def test_runs_share_a_job_only_with_like_resources_and_packing_is_suggested(local):
    local.write("commands/s.txt", "1,1,t.py --a 1\n2,1,t.py --a 2\n1,1,t.py --a 3\n")
    local.cli("submit", "s", "--dry-run", "--backend", "condor", "--runs-per-job", 2)
    assert [line.split()[2] for line in local.stdout.split("items.txt\n")[-1].split("\n\n")[0].splitlines()] == [
        "1024",
        "2048",
    ]
    local.cli("submit", "s", 101, "--limit", 3)
    assert "--runs-per-job 30" in local.cli("submit", "s", "--dry-run", "--backend", "condor")
