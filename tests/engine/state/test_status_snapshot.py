"""A snapshot of a sweep is plain JSON, and gives the same status again."""

import json

import msgspec

import htsweep
from htsweep.engine.state.snapshot import SweepSnapshot, restore_status, take_snapshot
from htsweep.store import records


def test_a_status_with_done_failed_stale_and_new_runs_survives_json(local):
    local.settings("seed_args: --seed {seed} --id {run}")
    local.sweep("t.py --a 1", "t.py --a 2 --exit 3")
    local.cli("submit", "s", 2, status=1)
    local.sweep("t.py --a 1", "t.py --a 3")
    local.write("t.py", "print('edited')")
    status = htsweep.status("s", project=local.root)
    assert status.counts == {"done": 2, "failed": 2, "new": 2} and status.runs[0].stale and status.notes

    text = records.to_json(take_snapshot(status))
    restored = restore_status(msgspec.convert(json.loads(text), SweepSnapshot, str_keys=True), status.store)

    assert list(restored.rows()) == list(status.rows())
    assert (restored.notes, restored.unplanned, restored.live) == (status.notes, {2, 3}, False)
    assert restored.argv(restored.runs[-1])[-4:] == ["--seed", "1", "--id", "5"]
