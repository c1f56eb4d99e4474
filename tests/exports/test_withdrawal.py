"""After a run, no export holds for training what is held out, excluded, gone, typed or wrongly labelled."""

import io
import json
import shutil
import tarfile

import av
import dagster as dg
import numpy as np
import polars as pl
import pytest

from tests.support.captures import make_capture, number_of
from tests.support.commands import document, update, write_times
from tests.support.recordings import describe, numbered_video, write_events
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.defs.assets import exports as export_assets
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.resources import Locations
from wildworld_assets.engine.command import Command, Observer
from wildworld_assets.engine.remembered import LastRun, record_last_run
from wildworld_assets.exports.contents import Options
from wildworld_assets.exports.indexes import update_indexes
from wildworld_assets.exports.requests import job_of, write_export
from wildworld_assets.pipeline import reopen_project

SETTINGS = {
    "bench": {"test_share": 0, "pinned_splits": {"held": "test"}},
    "filters": {"min_frames": 10},
    "clips": {"frames": 10, "fps": 30, "height": 72, "width": 128},
}
HOLDING_OUT_B = SETTINGS | {"bench": {"test_share": 0, "pinned_splits": {"held": "test", "b": "test"}}}
EXPORTS = ("release", "clips", "webdataset", "lerobot", "sheet")
PLUGIN = """
from wildworld_assets import exporter

@exporter(version=1)
def sheet(dataset, folder):
    dataset.filter(split="train").samples.select("session").write_csv(folder / "train.csv")
"""
PLAY = [(100, {"down": "w"}), (150, {"up": "w"})]
TYPING = [(600, {"down": "z"}), (620, {"up": "z"})]


def export(out, name, observer=None, **options):
    return write_export(
        job_of(reopen_project(out, jobs=1, command=Command(observer or Observer())), name, Options(**options))
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("withdrawal")
    for name, ticks in (("a", 40), ("b", 31), ("held", 22)):
        make_capture(folder / "captures" / name, ticks)
    numbered_video(folder / "captures/keys/video.mp4", 33)
    write_events(folder / "captures/keys/inputs.jsonl", PLAY + TYPING)
    describe(folder / "captures/keys/session.json", inputs="inputs.jsonl")
    (folder / "mine.py").write_text(PLUGIN)
    update(folder / "captures", folder / "out", SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WILDWORLD_PLUGINS", str(folder / "mine.py"))
        patch.setattr("wildworld_assets.exports.webdataset._FEWEST_SHARDS", 3)
        for name in EXPORTS:
            export(folder / "out", name)
    return folder


@pytest.fixture(autouse=True)
def copied(original, tmp_path, captures, out):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    record_last_run(reopen_project(out).out, LastRun(str(captures), resolve_thresholds(SETTINGS)))


def shown(video):
    with av.open(video) as container:
        return [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def shard_clips(out):
    for path in sorted(out.glob("webdataset/train-*.tar")):
        with tarfile.open(path) as shard:
            files = {member.name: shard.extractfile(member).read() for member in shard}
        for key in (name.removesuffix(".json") for name in files if name.endswith(".json")):
            yield (
                json.loads(files[f"{key}.json"]),
                np.load(io.BytesIO(files[f"{key}.npz"])),
                files[f"{key}.mp4"],
            )


def episodes(root):
    """Each one's session, ticks and the numbers that its video shows. None unless the dataset opens."""
    if not (root / "meta/info.json").exists():
        assert not list(root.glob("data/*/*.parquet"))
        return []
    listed = pl.read_parquet(root / "meta/episodes/chunk-000/file-000.parquet").to_dicts()
    rows = pl.read_parquet(root / "data/*/*.parquet")
    assert rows["index"].to_list() == list(range(document(root, "meta/info.json")["total_frames"]))
    assert len(list(root.glob("videos/*/*/*.mp4"))) == len(listed)
    video = "videos/observation.images.rgb"
    return [
        (
            episode["session"],
            rows.filter(episode_index=episode["episode_index"])["game.tick"].to_list(),
            shown(str(root / video / f"chunk-000/file-{episode[f'{video}/file_index']:03d}.mp4")),
        )
        for episode in listed
    ]


def trainable(out):
    """By export, each session and tick that it offers for training."""
    found = {name: set() for name in EXPORTS[:4]}
    for about, _, _ in shard_clips(out):
        found["webdataset"] |= {(about["session"], tick) for tick in about["ticks"]}
    for session, ticks, numbers in episodes(out / "lerobot"):
        assert numbers == ticks
        found["lerobot"] |= {(session, tick) for tick in ticks}
    for clip in document(out, "clips/metadata.json"):
        ticks = np.load(out / "clips" / clip["state_file_path"])["ticks"].tolist()
        found["clips"] |= {(clip["file_path"].split("/")[1], tick) for tick in ticks}
    for state in out.glob("release/*/state.csv"):
        if (sample := document(state.parent, "sample.json"))["split"] == "train":
            ticks = pl.read_csv(state.parent / "source_frames.csv")["tick"]
            found["release"] |= {(sample["session"], tick) for tick in ticks}
    return found


def without(found, session):
    return {name: {pair for pair in pairs if pair[0] != session} for name, pairs in found.items()}


def videos_written(out):
    return sorted(
        time for key, time in write_times(out).items() if key.endswith(".mp4") and "clips/" not in key
    )


def test_a_session_that_is_held_out_leaves_training_and_all_else_stays(captures, out):
    before, videos = trainable(out), videos_written(out)
    assert all({session for session, _ in pairs} == {"a", "b", "keys"} for pairs in before.values())
    for name in ("webdataset", "lerobot", "sheet"):
        (out / name / "notes.txt").write_text("mine")
    update(captures, out, HOLDING_OUT_B)
    assert trainable(out) == without(before, "b")
    assert [episode[0] for episode in episodes(out / "lerobot_test")] == ["b", "held"]
    assert document(out, "release/b-0000000/sample.json")["split"] == "test"
    assert document(out, "webdataset/index.json")["totals"]["clips"] == len(list(shard_clips(out))) == 7
    assert [path.name for path in (out / "sheet").iterdir()] == ["notes.txt"]
    assert (len(list(out.glob("*/notes.txt"))), videos_written(out)) == (3, videos)
    mended = write_times(out)
    update(captures, out, HOLDING_OUT_B)
    assert write_times(out) == mended


def test_the_user_is_told_what_went_and_how_to_make_it_again(captures, out):
    record_last_run(reopen_project(out).out, LastRun(str(captures), resolve_thresholds(HOLDING_OUT_B)))
    update_indexes(project := reopen_project(out))
    [warning] = project.observer.warnings
    assert all(part in warning for part in ("3 clips", "held out", "(b)", "`wildworld export webdataset`"))
    [why] = [why for why, keys in project.command.guard.removed.items() if "sheet/train.csv" in keys]
    assert "`wildworld export sheet`" in why


@pytest.mark.parametrize("is_seen", [True, False])
def test_excluded_ticks_leave_and_the_clips_beside_them_stay(captures, out, is_seen):
    before = trainable(out)
    (out / "exclusions.yaml").write_text("exclude: [{session: a, first_tick: 25, last_tick: 27, note: menu}]")
    if not is_seen:
        (captures / "a/session.json").unlink()
    update(captures, out, SETTINGS)
    after = trainable(out)
    assert without(after, "a") == without(before, "a")
    assert not [name for name, pairs in after.items() if ("a", 26) in pairs]
    assert {("a", tick) for tick in range(20)} <= after["webdataset"] & after["clips"]
    assert not (out / "sheet").exists()


def test_a_session_that_cannot_be_seen_stays_until_it_is_held_out_or_removed(captures, out):
    before = trainable(out)
    for name in ("a", "b"):
        (captures / name / "session.json").unlink()
    update(captures, out, SETTINGS)
    assert (trainable(out), (out / "sheet/train.csv").exists()) == (before, True)
    shutil.rmtree(captures / "a")
    update(captures, out, HOLDING_OUT_B)
    assert trainable(out) == without(without(before, "a"), "b")


def test_a_threshold_that_changes_no_footage_costs_no_export(captures, out):
    before = trainable(out)
    update(captures, out, SETTINGS | {"filters": {"min_frames": 11}, "alignment": {"match_reward_ms": 90}})
    assert (trainable(out), (out / "sheet/train.csv").exists()) == (before, True)


def test_pictures_that_now_belong_to_other_ticks_leave(captures, out):
    before = trainable(out)
    describe(captures / "keys/session.json", inputs="inputs.jsonl", lag_frames=2)
    assert update(captures, out, SETTINGS)["keys"].status == "ok"
    assert trainable(out) == without(before, "keys")
    assert not [*out.glob("release/keys-*"), *out.glob("clips/sessions/keys/*"), *out.glob("sheet")]


def key_names(out):
    """By export. Each lists the names of its columns."""
    events = map(json.loads, (out / "release/keys-0000000/inputs.jsonl").read_text().splitlines())
    infos = (document(out, f"{root}/meta/info.json") for root in ("lerobot", "lerobot_test"))
    return {
        "release": {event["down"] for event in events if "down" in event},
        "clips": {key for path in out.glob("clips/*/*/*/inputs.npz") for key in np.load(path)["key_names"]},
        "webdataset": {key for about, _, _ in shard_clips(out) for key in about["keys"]},
        "lerobot": {name[5:] for info in infos for name in info["features"]["game.presses"]["names"]},
    }


def test_keys_that_turn_out_to_be_typed_leave_even_the_columns_of_other_sessions(captures, out):
    assert list(key_names(out).values()) == [{"w", "z"}] * 4
    videos = videos_written(out)
    write_events(
        captures / "keys/inputs.jsonl", [*PLAY, (550, {"typing": True}), *TYPING, (700, {"typing": False})]
    )
    update(captures, out, SETTINGS)
    assert list(key_names(out).values()) == [{"w"}] * 4
    assert {(about["session"], arrays["inputs.held"].shape) for about, arrays, _ in shard_clips(out)} == {
        ("a", (10, 1)),
        ("b", (10, 1)),
    }
    assert (videos_written(out), (out / "sheet").exists()) == (videos, False)


def test_exports_that_do_not_say_what_they_hold_are_cleaned_too(captures, out):
    """As an earlier release made them."""
    before = trainable(out)
    for name in ("webdataset", "lerobot"):
        (out / name / "contents.json").unlink()
    index = document(out, "sheet/index.json")
    (out / "sheet/index.json").write_text(
        json.dumps({key: index[key] for key in index.keys() - {"contents"}})
    )
    update(captures, out, HOLDING_OUT_B)
    assert (trainable(out), (out / "sheet").exists()) == (without(before, "b"), False)


def test_a_file_that_the_user_changed_or_copied_is_left(captures, out):
    shutil.copytree(out / "sheet", out / "sheet_copy")
    (out / "release/b-0000000/sample.json").write_text('{"split": "mine"}')
    update(captures, out, HOLDING_OUT_B)
    assert (out / "sheet_copy/train.csv").exists()
    assert document(out, "release/b-0000000/sample.json") == {"split": "mine"}


class StopsAfter(Observer):
    def __init__(self, frames):
        super().__init__()
        self.frames = frames

    def frames_done(self, session, frames):
        self.frames -= frames
        if self.frames < 0:
            raise KeyboardInterrupt


def heights(videos):
    found = set()
    for video in videos:
        with av.open(video) as container:
            found.add(container.streams.video[0].height)
    return found


@pytest.mark.parametrize("name", ["clips", "webdataset", "lerobot"])
def test_an_interrupted_second_export_neither_mixes_with_the_first_nor_looks_whole(captures, out, name):
    smaller = {"height": 36, "width": 64}
    with pytest.raises(KeyboardInterrupt):
        export(out, name, StopsAfter(55), clips=smaller)
    assert not [
        *out.glob(f"{name}*/index.json"),
        *out.glob(f"{name}*/meta/info.json"),
        *out.glob(f"{name}/*data*.json"),
    ]
    update(captures, out, HOLDING_OUT_B)
    if name == "clips":
        assert (
            len(heights(str(out / name / clip["file_path"]) for clip in document(out, "clips/metadata.json")))
            == 1
        )
        assert document(out, "clips/index.json")["totals"]["unfinished_sessions"]
    elif name == "webdataset":
        assert heights(io.BytesIO(video) for _, _, video in shard_clips(out)) == {36}
        assert "b" not in {about["session"] for about, _, _ in shard_clips(out)}
        assert not (out / "webdataset/index.json").exists()
    else:
        assert episodes(out / "lerobot") == []
    export(out, name, clips=smaller)
    assert (out / name / "index.json").exists()


@pytest.fixture
def definitions(captures, out, tmp_path, monkeypatch):
    monkeypatch.setenv("WILDWORLD_PLUGINS", str(tmp_path / "mine.py"))
    return build_definitions(Locations(captures=str(captures), out=str(out)))


def metadata_of(result):
    [event] = result.get_asset_materialization_events()
    return {key: value.value for key, value in event.materialization.metadata.items()}


@pytest.mark.parametrize(("name", "rows"), list(zip(EXPORTS, (4, 10, 10, 4, 4), strict=True)))
def test_each_export_has_a_job_whose_asset_shows_its_folder(definitions, out, name, rows):
    shutil.rmtree(out / name)
    metadata = metadata_of(definitions.resolve_job_def(f"export_{name}").execute_in_process())
    assert (metadata["folder"], metadata["dagster/row_count"]) == (str(out / name), rows)
    assert (out / name / "index.json").exists()


def test_materializing_everything_keeps_an_exports_options_and_starts_no_large_one(
    definitions, out, monkeypatch
):
    export(out, "webdataset", where="session = 'a'", seed=3)
    shutil.rmtree(out / "lerobot")
    monkeypatch.setattr(export_assets, "_MOST_UNASKED_S", 1)
    before = write_times(out / "webdataset").items()
    selection = [dg.AssetKey(name) for name in ("webdataset_export", "lerobot_export", "dataset_versions")]
    assert (
        definitions.resolve_implicit_global_asset_job_def()
        .get_subset(asset_selection={*selection})
        .execute_in_process()
        .success
    )
    assert {item for item in before if item[0].endswith(".tar")} <= write_times(out / "webdataset").items()
    assert not (out / "lerobot").exists()


def test_a_run_over_one_session_from_the_ui_cleans_the_exports(definitions, out):
    before = trainable(out)
    (out / "exclusions.yaml").write_text("exclude: [{session: b, note: menu}]")
    with dg.instance_for_test() as instance:
        instance.add_dynamic_partitions("sessions", ["b"])
        definitions.resolve_job_def("update_sessions").execute_in_process(
            partition_key="b", instance=instance
        )
    assert trainable(out) == without(before, "b")
