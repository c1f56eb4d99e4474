import json

import pytest

from tests.support.captures import make_capture
from tests.support.commands import (
    table,
    update,
    wildworld,
    write_times,
)
from wildworld_assets import open_dataset
from wildworld_assets.errors import UsageError


def test_exclusions_cost_only_their_ticks_and_outlast_a_threshold_change(captures, out):
    make_capture(captures / "0042", 200)
    make_capture(captures / "other")
    make_capture(captures / "untouched")
    update(captures, out)
    (out / "exclusions.yaml").write_text(
        "exclude:\n- {session: 0042, first_tick: 90, last_tick: 99, note: a menu}\n- {session: other, note: HUD}\n"
    )
    assert update(captures, out)["untouched"].computed == []
    update(captures, out, {"filters": {"min_frames": 5, "on_defect": "trim"}})
    assert table(out, "filtered_samples").select("sample_id", "reasons", "note").rows() == [
        ("0042-0000000", [], None),
        ("0042-0000090", ["excluded"], "a menu"),
        ("0042-0000100", [], None),
        ("other-0000000", ["excluded"], "HUD"),
        ("untouched-0000000", [], None),
    ]
    (out / "exclusions.yaml").write_text("exclude:\n- {session: other}\n")
    done = wildworld("run", captures, "--out", out)
    assert (done.status, "exclude.0.note is missing" in done.stderr) == (2, True)


def excluding(out, *entries):
    out.mkdir(exist_ok=True)
    (out / "exclusions.yaml").write_text(json.dumps([{"note": "bad", **entry} for entry in entries]))


def kept(out):
    return open_dataset(out).samples["sample_id", "frames"].rows()


@pytest.mark.parametrize("has_run", [True, False])
@pytest.mark.parametrize("key", ["session", "sample", "sample_id"])
def test_a_samples_id_excludes_its_ticks_under_any_thresholds(captures, out, key, has_run):
    make_capture(captures / "Take-7", 200, dark=range(90, 110))
    if has_run:
        update(captures, out)
    excluding(out, {key: "take-7-0000000"})
    update(captures, out)
    assert kept(out) == [("Take-7-0000110", 90)]
    assert update(captures, out)["Take-7"].computed == []
    update(captures, out, {"filters": {"max_extreme_frames": 50}})
    assert kept(out) == [("Take-7-0000090", 110)]


def test_an_exclusion_ignores_letter_case_and_follows_a_rename(captures, out):
    make_capture(captures / "Take-7")
    make_capture(captures / "other")
    excluding(out, {"session": "take-7"})
    update(captures, out)
    assert kept(out) == [("other-0000000", 100)]
    (captures / "Take-7").rename(captures / "boss")
    update(captures, out)
    assert kept(out) == [("other-0000000", 100)]
    assert not any(outcome.computed for outcome in update(captures, out).values())


def test_an_exclusion_that_means_nothing_stops_the_run(captures, out):
    make_capture(captures / "Take-7")
    update(captures, out)
    for name, said in (
        ("Tkae-7", "did you mean Take-7"),
        ("Take-7-0000005", "no sample of Take-7 starts at tick 5"),
    ):
        excluding(out, {"session": name})
        before = write_times(out)
        done = wildworld("run", "--out", out)
        assert (done.status, said in done.stderr, write_times(out)) == (2, True, before)
    excluding(out, {"session": "Take-7", "first_tick": 5000})
    assert "starts at tick 5,000, but the log ends at tick 99" in update(captures, out)["Take-7"].error
    (out / "exclusions.yaml").rename(out / "exclude.yml")
    with pytest.raises(UsageError, match=r"only exclusions\.yaml is read"):
        update(captures, out)
