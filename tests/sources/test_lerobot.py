"""LeRobot's datasets as sources: in its layout as written here and, on request, as LeRobot writes them."""

import json
import os
import subprocess
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.support.captures import number_of, numbered_picture, write_video
from tests.support.commands import splits, update, whole_samples, wildworld
from tests.support.steps import BUTTONS, actions, step_rows, step_session
from wildworld_assets import open_dataset
from wildworld_assets.errors import UsageError
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store

LENGTHS, FPS, CAMERA = (13, 21, 17), 15, "observation.images.front"
STARTS = [0, *accumulate(LENGTHS)]
TASKS = ["Open the gate.", "Cross the yard."]
SHORT = {"filters": {"min_frames": 5}}
LOGGED = actions("axes", STARTS[-1])


def write_dataset(root, version="v3.0", **changes):
    """Frame k of all episodes together shows the number k."""
    episode = np.repeat(range(3), LENGTHS)
    frame = np.concatenate([np.arange(length) for length in LENGTHS])
    rows = pl.DataFrame(
        {
            "action": LOGGED,
            "next.reward": np.arange(len(frame), dtype=np.float32),
            "next.done": np.diff(episode, append=3) > 0,
            "timestamp": (frame / FPS).astype(np.float32),
            "frame_index": frame,
            "episode_index": episode,
            "task_index": episode % 2,
        }
    )
    features = {title: {"dtype": "float32", "shape": [1]} for title in rows.columns} | {
        CAMERA: {"dtype": "video", "shape": [72, 128, 3]},
        "action": {"dtype": "float32", "shape": [6], "names": {"motors": BUTTONS}},
    }
    info = {"codebase_version": version, "fps": FPS, "features": features, "chunks_size": 2}
    info |= {"total_episodes": 3, "splits": {"train": "0:2", "test": "2:3"}}
    listed = pl.DataFrame(
        {"episode_index": range(3), "length": LENGTHS, "tasks": [[TASKS[n % 2]] for n in range(3)]}
    )

    def path(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    if version == "v3.0":
        place = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        info |= {"data_path": f"data/{place}.parquet", "video_path": f"videos/{{video_key}}/{place}.mp4"}
        rows.write_parquet(path("data/chunk-000/file-000.parquet"), row_group_size=16)
        pictures = map(numbered_picture, range(STARTS[-1]))
        write_video(path(f"videos/{CAMERA}/chunk-000/file-000.mp4"), pictures, FPS)
        listed.with_columns(
            pl.Series(f"videos/{CAMERA}/from_timestamp", np.array(STARTS[:-1]) / FPS),
            **{f"{of}/{key}_index": 0 for of in ("data", f"videos/{CAMERA}") for key in ("chunk", "file")},
        ).write_parquet(path("meta/episodes/chunk-000/file-000.parquet"))
        pd.DataFrame({"task_index": [0, 1]}, TASKS).to_parquet(path("meta/tasks.parquet"))
    else:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number in range(3):
            names = {"episode_chunk": number // 2, "episode_index": number, "video_key": CAMERA}
            rows.filter(episode_index=number).write_parquet(path(info["data_path"].format_map(names)))
            pictures = map(numbered_picture, range(*STARTS[number : number + 2]))
            write_video(path(info["video_path"].format_map(names)), pictures, FPS)
        listed.write_ndjson(path("meta/episodes.jsonl"))
        pl.DataFrame({"task_index": [0, 1], "task": TASKS}).write_ndjson(path("meta/tasks.jsonl"))
    path("meta/info.json").write_text(json.dumps(info | changes))
    return info


def joined(samples, *keys):
    parts = list(samples.values())
    for key in keys:
        parts = [part[key] for part in parts]
    return np.concatenate(parts)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_each_episode_is_a_session_that_is_read_in_place(captures, out, version):
    write_dataset(captures, version)
    (captures / "images").mkdir()
    outcomes = update(captures, out, SHORT)
    assert [(outcome.status, outcome.warnings) for outcome in outcomes.values()] == [("ok", [])] * 3
    assert splits(out) == {"episode_000000": "train", "episode_000001": "train", "episode_000002": "test"}
    samples = whole_samples(out)
    assert list(map(number_of, joined(samples, "rgb"))) == list(range(STARTS[-1]))
    np.testing.assert_array_equal(joined(samples, "inputs", "action"), LOGGED, strict=True)
    assert joined(samples, "reward").tolist() == list(range(STARTS[-1]))
    assert (np.flatnonzero(joined(samples, "done")) + 1).tolist() == STARTS[1:]
    assert [sample["sample_caption"] for sample in samples.values()] == [*TASKS, TASKS[0]]
    assert sorted(open_dataset(out).axes) == sorted(BUTTONS)
    assert not list(out.rglob("*.mp4"))
    assert not any(outcome.computed for outcome in update(captures, out, SHORT).values())
    assert wildworld("freeze", "v1", "--out", out).status == 0
    frozen = open_dataset(out, version="v1").windows(frames=5, fps=None, size=None, split="test")
    assert number_of(frozen[0]["rgb"][0]) == STARTS[2]
    for place in (captures, captures / "episode_000001"):
        assert wildworld("inspect", place).status == 0


def test_of_several_cameras_one_must_be_chosen(captures):
    features = write_dataset(captures, "v2.1")["features"]
    write_dataset(captures, "v2.1", features={"observation.images.top": features[CAMERA]} | features)
    with pytest.raises(UsageError, match=rf'observation.images.top and {CAMERA}.*"rgb": {{"column": '):
        list_captures(open_store(captures))
    (captures / "captures.json").write_text(json.dumps({"rgb": {"column": CAMERA}}))
    assert CAMERA in list_captures(open_store(captures))["episode_000000"].spec.rgb.file


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6"}, "it is of v1.6, and we read v2 and v3"),
        ({"total_episodes": 4}, "counts 4 episodes, but meta/episodes lists 3"),
        ({"features": {}}, "has no feature of pictures"),
        ({"fps": None}, "is not as LeRobot writes it"),
    ],
)
def test_faulty_metadata_stops_the_command(captures, changes, message):
    write_dataset(captures, **changes)
    with pytest.raises(UsageError, match=message):
        list_captures(open_store(captures))


def test_an_episode_that_is_missing_or_damaged_is_alone_in_that(captures, out):
    write_dataset(captures / "drive", "v2.1")
    next(captures.rglob("episode_000000.mp4")).unlink()
    log = next(captures.rglob("episode_000001.parquet"))
    pl.read_parquet(log).with_columns(pl.col("timestamp") * 2).write_parquet(log)
    outcomes = update(captures, out, SHORT)
    waiting, failed, good = (outcomes[f"drive-episode_00000{number}"] for number in range(3))
    assert (waiting.status, failed.status, good.status) == ("waiting", "failed", "ok")
    assert "row 2 of the episode: timestamp is 0.133" in failed.error


@pytest.mark.parametrize("kind", ["id", "name", "keys", "axes"])
def test_our_export_comes_back_as_it_went(captures, out, tmp_path, kind):
    for name, first in (("a", 0), ("b", 100)):
        rows = step_rows(actions(kind, 20, seed=first), ends=[8, 19])
        step_session(captures / name, rows, frames=21, first=first)
    update(captures, out, SHORT | {"bench": {"pinned_splits": {"a": "train", "b": "test"}}})
    assert wildworld("export", "lerobot", "--out", out).status == 0
    before, was = whole_samples(out), open_dataset(out)
    (shared := tmp_path / "shared").mkdir()
    for folder in ("lerobot", "lerobot_test"):
        (out / folder).rename(shared / folder)
    update(shared, again := tmp_path / "again", SHORT)
    after, now = whole_samples(again), open_dataset(again)
    for keys in (["reward"], ["done"], *(["inputs", key] for key in ("action", "known", "held", "axes"))):
        # LeRobot's policies take a vector as floats.
        is_same_type = (kind, keys[-1]) != ("keys", "action")
        np.testing.assert_array_equal(joined(after, *keys), joined(before, *keys), strict=is_same_type)
    assert list(map(number_of, joined(after, "rgb"))) == list(map(number_of, joined(before, "rgb")))
    assert (now.keys, now.axes) == (was.keys, was.axes)
    assert now.samples["split", "caption"].rows() == was.samples["split", "caption"].rows()


@pytest.mark.lerobot
def test_every_frame_is_what_lerobot_reads(tmp_path):
    """With lerobot 0.3.3 this proves v2.1, and with a later one v3."""
    if not (python := os.environ.get("LEROBOT_PYTHON")):
        pytest.fail("Set LEROBOT_PYTHON to the Python of an environment that has lerobot[dataset].")
    command = [python, Path(__file__).with_name("lerobot_writer.py"), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    for stored in ("video", "image"):
        camera, theirs = "observation.images.rear", np.load(tmp_path / f"{stored}.npz")
        (tmp_path / stored / "captures.json").write_text(json.dumps({"rgb": {"column": camera}}))
        outcomes = update(tmp_path / stored, out := tmp_path / f"out-{stored}", SHORT)
        assert [(outcome.status, outcome.warnings) for outcome in outcomes.values()] == [("ok", [])] * 3
        ours = whole_samples(out)
        pictures = np.rint(theirs[camera].transpose(0, 2, 3, 1) * 255)
        # Decoders differ in how they round colours.
        assert np.abs(joined(ours, "rgb") - pictures).mean(axis=(1, 2, 3)).max() <= (stored == "video") * 2
        np.testing.assert_array_equal(joined(ours, "inputs", "action"), theirs["action"], strict=True)
        np.testing.assert_array_equal(
            joined(ours, "extras", "observation.state"), theirs["observation.state"]
        )
        np.testing.assert_array_equal(joined(ours, "reward"), theirs["next.reward"])
        np.testing.assert_array_equal(joined(ours, "done"), theirs["next.done"])
        tasks = [sample["sample_caption"] for sample in ours.values() for _ in sample["ticks"]]
        assert tasks == theirs["task"].tolist()
        assert sorted(open_dataset(out).axes) == ["brake", "gas", "steer"]
