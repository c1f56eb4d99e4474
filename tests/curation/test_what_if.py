import json

import av
import pytest

from tests.support.captures import make_capture
from tests.support.commands import (
    PAPER,
    document,
    update,
    wildworld,
    write_times,
)


def test_a_what_if_gives_what_a_run_would_and_changes_nothing(captures, out, tmp_path):
    make_capture(captures / "night", 200, dark=range(100, 130))
    make_capture(captures / "shifted", 120, shown=[*range(5), 4, *range(5, 100), *range(101, 120)])
    update(captures, out, PAPER)
    candidate = {"alignment": {"match_reward_ms": 100}, "filters": {"min_frames": 60}}
    (tmp_path / "t.yaml").write_text(json.dumps(candidate))
    before = write_times(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(av, "open")
        cases = wildworld("what-if", "--out", out, "--thresholds", tmp_path / "t.yaml", "--json").json[
            "cases"
        ]
        assert "min_luma=1 " in wildworld("what-if", "--out", out, "--sweep", "min_luma=1,50").stdout
        assert (
            "filters.min_luma" in wildworld("what-if", "--out", out, "--sweep", "filters.min_luma=dim").stderr
        )
    assert write_times(out) == before
    assert [round(case["hours"]["kept"] * 3600 * 30) for case in cases] == [120, 100, 270]
    update(captures, out, candidate | {"filters": {"min_frames": 60, "on_defect": "trim"}})
    statistics = document(out, "statistics/statistics.json")
    assert statistics["kept_frames"] == 270
    for loss in statistics["loss"]:
        if loss["stage"] == "filters":
            assert cases[2]["hours"][loss["reason"]] == pytest.approx(loss["hours"], abs=1e-8)


def test_a_what_if_takes_several_sweeps_and_names_a_session_that_it_cannot_read(captures, out):
    for name in ("good", "broken"):
        make_capture(captures / name, 90)
    update(captures, out)
    (captures / "broken/session.json").write_text("{")
    done = wildworld(
        "what-if", "--out", out, "--json", "--sweep", "min_frames=91", "--sweep", "max_lag_ms=40"
    )
    assert "broken is left out of every row: session.json is not JSON" in done.stderr
    assert [round(case["hours"]["kept"] * 3600) for case in done.json["cases"]] == [3, 0, 0, 3, 3]
