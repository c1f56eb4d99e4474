"""Held-out footage stays held out, whatever it is renamed, copied or re-encoded as."""

import json
import shutil
from unittest import mock

import pytest

from tests.support.captures import make_capture
from tests.support.commands import (
    document,
    splits,
    update,
    wildworld,
)
from wildworld_assets import open_dataset
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation import measure
from wildworld_assets.curation.splits import split_of

_HALF = {"bench": {"test_share": 0.5}}


def names_in(split, count=1):
    names = (f"take{number}" for number in range(100))
    return [name for name in names if split_of(name, resolve_thresholds(_HALF).bench) == split][:count]


def test_windows_leave_out_the_test_split_unless_asked(captures, out):
    for name in ("a", "b"):
        make_capture(captures / name)
    update(captures, out, {"bench": {"pinned_splits": {"a": "train", "b": "test"}}})
    dataset = open_dataset(out)
    assert set(dataset.windows(frames=9).table["session"]) == {"a"}
    assert set(dataset.windows(frames=9, split=None).table["session"]) == {"a", "b"}
    with pytest.warns(UserWarning, match="every sample is held out"):
        assert len(dataset.filter(session="b").windows(frames=9)) == 0


def test_a_session_keeps_its_split_through_renames_and_swaps(captures, out):
    (test, other_test), (train, other_train) = names_in("test", 2), names_in("train", 2)
    make_capture(captures / test, 160)
    make_capture(captures / train)
    update(captures, out, _HALF)
    (captures / test).rename(captures / other_train)
    (captures / train).rename(captures / other_test)
    update(captures, out, _HALF)
    assert splits(out) == {other_train: "test", other_test: "train"}
    assert document(out, "bench_manifest/manifest.json")["test_sessions"] == [other_train]
    (captures / other_train).rename(captures / "spare")
    (captures / other_test).rename(captures / other_train)
    (captures / "spare").rename(captures / other_test)
    assert {outcome.status for outcome in update(captures, out, _HALF).values()} == {"ok"}
    assert splits(out) == {other_test: "test", other_train: "train"}
    assert not any(outcome.computed for outcome in update(captures, out, _HALF).values())


def test_copies_of_a_capture_are_looked_at_once_and_not_by_each_new_one(captures, out, tmp_path):
    original = make_capture(tmp_path / "original", 5)
    with mock.patch.object(measure, "_is_still_there", wraps=measure._is_still_there) as looks:
        for batch in ("old", "new"):
            for number in range(5):
                shutil.copytree(original, captures / f"{batch}{number}")
            update(captures, out)
    assert looks.call_count in range(5, 11), "once, or once by each of two threads"


def test_a_pin_follows_its_session_until_the_new_name_has_one(captures, out):
    make_capture(captures / "a")
    update(captures, out, pinned := {"bench": {"test_share": 0, "pinned_splits": {"a": "test"}}})
    (captures / "a").rename(tmp := captures.parent / "away")
    make_capture(captures / "a", 90)
    update(captures, out, pinned)
    tmp.rename(captures / "b")
    update(captures, out, pinned)
    assert splits(out)["b"] == "test"
    update(captures, out, {"bench": {"pinned_splits": {"a": "test", "b": "train"}}})
    assert splits(out) == {"a": "test", "b": "train"}


def test_a_release_that_is_read_back_keeps_its_splits(captures, out, tmp_path):
    for name in ("a", "b"):
        make_capture(captures / name)
    pins = {"bench": {"pinned_splits": {"a": "test", "b": "train"}}}
    update(captures, out, pins, on_request=["release_samples"])
    for share in (0, 1):
        update(out / "release", tmp_path / "again", {"bench": {"test_share": share}})
        assert splits(tmp_path / "again") == {"a-0000000": "test", "b-0000000": "train"}


def test_a_misspelt_pin_stops_the_run_and_one_for_a_later_session_does_not(captures, out, tmp_path):
    make_capture(captures / "Take-7", 5)
    for name, status in (("take-7", 2), ("Tkae-07", 2), ("Take-8", 0)):
        (tmp_path / "t.yaml").write_text(json.dumps({"bench": {"pinned_splits": {name: "test"}}}))
        done = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--dry-run")
        assert (done.status, "Correct it or" in done.stderr) == (status, status == 2)
