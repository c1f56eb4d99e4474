"""Of footage that sessions share, one copy is used: the held-out one, if there is one."""

import shutil
from functools import cache

import polars as pl
import pytest

from tests.support.captures import make_capture, write_video
from tests.support.commands import KEEP_COPIES, document, update, wildworld
from tests.support.recordings import describe, room_pictures, walk
from wildworld_assets import open_dataset
from wildworld_assets.engine.output import Output
from wildworld_assets.storage import open_store
from wildworld_assets.viewer.snapshot import Snapshots
from wildworld_assets.viewer.timeline import timeline


@cache
def play(seed):
    return list(room_pictures(*walk(240, seed)))


def record(captures, name, pictures, fps=30):
    describe(captures / name / "session.json", fps=fps)
    write_video(captures / name / "video.mp4", pictures, fps, options={"crf": "24"})


def pinned(*held_out, **more):
    return {"bench": {"test_share": 0, "pinned_splits": dict.fromkeys(held_out, "test")}} | more


def kept(out):
    return open_dataset(out).samples["session", "split", "first_tick", "last_tick"].rows()


def copies(out):
    return pl.read_parquet(out / "duplicates/duplicates.parquet")


def test_no_kind_of_copy_of_held_out_footage_is_trained_on_and_the_same_room_is_no_copy(captures, out):
    record(captures, "held", play(0))
    record(captures, "other", play(1))
    record(captures, "smaller", [picture[::2, ::2].copy() for picture in play(0)])
    record(captures, "trimmed", play(0)[37:200])
    record(captures, "brighter", [(picture * 0.9 + 25).astype("uint8") for picture in play(0)])
    record(captures, "slower-rate", play(0)[::2], fps=15)
    update(captures, out, pinned("held"))
    assert kept(out) == [("held", "test", 0, 239), ("other", "train", 0, 239)]
    assert {*copies(out)["of_session"]} == {"held"}
    assert copies(out).filter(session="trimmed")["of_first_tick"].min() == pytest.approx(37, abs=2)

    [shown] = timeline(Snapshots(Output(open_store(out)), None).latest(), "trimmed")["copies"]
    assert (shown["is_copy"], shown["other"]["session"]) == (True, "held")
    assert wildworld("freeze", "v1", "--out", out).status == 0
    assert "| Left out as copies of other footage | 29." in (out / "versions/v1/README.md").read_text()


@pytest.mark.parametrize("order", [("long", "clip"), ("clip", "long")])
def test_a_held_out_clip_takes_its_stretch_from_a_training_session_whichever_came_first(captures, out, order):
    for name in order:
        record(captures, name, play(0)[140:] if name == "clip" else play(0))
        update(captures, out, pinned("clip"))
    [clip, (*long, last_tick)] = kept(out)
    assert (clip, long, last_tick) == (
        ("clip", "test", 0, 99),
        ["long", "train", 0],
        pytest.approx(137, abs=2),
    )


def test_a_copy_of_excluded_footage_stays_excluded(captures, out):
    record(captures, "a", play(0))
    record(captures, "b", [picture[::2, ::2].copy() for picture in play(0)])
    out.mkdir()
    (out / "exclusions.yaml").write_text(
        "exclude: [{session: a, first_tick: 120, last_tick: 239, note: private}]"
    )
    update(captures, out, pinned())
    assert kept(out) == [("a", "train", 0, 119)]
    assert copies(out)["cause"].to_list() == ["train", "excluded"]


def test_the_copy_takes_over_when_a_training_original_goes_but_not_when_a_held_out_one_fails(captures, out):
    shutil.copytree(make_capture(captures / "a", 160), captures / "b")
    update(captures, out, {"bench": {"test_share": 1}})
    assert [clip["clip_id"] for clip in document(out, "bench_manifest/manifest.json")["clips"]] == [
        "a-c0000000"
    ]
    (captures / "a/session.json").write_text("{")
    update(captures, out, {"bench": {"pinned_splits": {"a": "test", "b": "train"}}})
    assert kept(out) == []
    update(captures, out, pinned())
    assert kept(out) == [("b", "train", 0, 159)]


def test_a_lost_index_is_made_again_and_keeping_copies_fails_the_check(captures, out, tmp_path):
    record(captures, "held", play(0))
    update(captures, out, pinned("held"))
    [shutil.rmtree(folder) for folder in {file.parent for file in out.rglob("*.arrow")}]
    record(captures, "copy", play(0)[50:])
    update(captures, out, pinned("held", **KEEP_COPIES))
    assert document(out, "duplicates/duplicates.json")["leaked_frames"] == pytest.approx(190, abs=5)
    [warning] = wildworld("run", "--out", out, "--json").json["warnings"]
    assert "copy (of held)" in warning
