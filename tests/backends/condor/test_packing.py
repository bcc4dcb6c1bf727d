"""Several runs in one job."""

import contextlib
import io
from types import SimpleNamespace

import pytest

from htsweep.worker.runtime import report_channel


def test_runs_share_a_job_only_with_like_resources_and_packing_is_suggested(local):
    local.write("commands/s.txt", "1,1,t.py --a 1\n2,1,t.py --a 2\n1,1,t.py --a 3\n")
    local.cli("submit", "s", "--dry-run", "--backend", "condor", "--runs-per-job", 2)
    assert [line.split()[2] for line in local.stdout.split("items.txt\n")[-1].split("\n\n")[0].splitlines()] == [
        "1024",
        "2048",
    ]
    local.cli("submit", "s", 101, "--limit", 3)
    assert "--runs-per-job 30" in local.cli("submit", "s", "--dry-run", "--backend", "condor")


@pytest.mark.parametrize(
    ("request_that_fails", "answer", "goes_by_transfer"),
    [("getfile", b"-2\n", True), ("open", b"-6\n", False), ("write", b"1\n", False), ("write", b"", True)],
    ids=["chirp is forbidden", "no room for a file", "no room for all of it", "the line breaks"],
)
def test_the_list_of_ended_runs_is_kept_from_a_full_disk(
    tmp_path, monkeypatch, request_that_fails, answer, goes_by_transfer
):
    """A pool cannot be made to give these answers at will. test_packed_recovery.py has a real refusal."""

    def sendall(sent):
        request, _, data = sent.partition(b"\n")
        verb = request.split()[0].decode()
        usual = {"open": b"3\nits status\n", "write": b"%d\n" % len(data)}.get(verb, b"0\n")
        line.answers = io.BytesIO(answer if verb == request_that_fails else usual)

    line = report_channel.ChirpClient(SimpleNamespace(sendall=sendall, makefile=lambda mode: io.BytesIO()))
    monkeypatch.setattr(report_channel, "connect_chirp", lambda: contextlib.nullcontext(line))
    monkeypatch.chdir(tmp_path)
    for folder in ("out", "large"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/results_0.tar.gz").write_text("a run")
    report_channel.ChirpChannel({"batch": 1}, 0).return_runs([0])
    assert (tmp_path / "out/results_0.tar.gz").exists()
    assert (tmp_path / "out/records/batch_1/jobs/0.ended").exists() == goes_by_transfer
