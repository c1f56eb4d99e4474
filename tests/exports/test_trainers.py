"""The WebDataset and LeRobot exports, read by those libraries."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import polars as pl
import pytest
import webdataset

from tests.support.captures import make_capture, number_of, numbered_picture, write_video
from tests.support.commands import (
    KEEP_COPIES,
    SHARED,
    code_blocks,
    document,
    needs_shared,
    update,
    wildworld,
    write_times,
)
from tests.support.recordings import describe, numbered_video, write_events
from tests.support.steps import BUTTONS, SHORT_SAMPLES, actions, step_rows, step_session
from wildworld_assets import open_dataset
from wildworld_assets.exports import webdataset as shards

TRAIN = {"bench": {"test_share": 0, "pinned_splits": {"held": "test"}}}
SHARDS = (
    "export",
    "webdataset",
    "--frames",
    10,
    "--fps",
    30,
    "--size",
    "72x128",
    "--shard-mb",
    0.06,
    "--json",
)


def numbers(video):
    with av.open(video) as container:
        return [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def with_inputs(folder):
    numbered_video(folder / "video.mp4", 90)
    write_events(folder / "inputs.jsonl", [(0, {"mouse": [7, -1]}), (505, {"down": "e"}), (510, {"up": "e"})])
    describe(folder / "session.json", inputs="inputs.jsonl")


@pytest.fixture
def made(captures, out):
    make_capture(captures / "take 1.5", 100, shown=[*range(41), 40, *range(41, 100)])
    make_capture(captures / "held", 85)
    with_inputs(captures / "keys")
    update(captures, out, TRAIN)


def read_shards(out):
    return list(
        webdataset.WebDataset(sorted(map(str, out.glob("webdataset/train-*.tar"))), shardshuffle=False)
    )


def test_shards_hold_every_training_clip_once_and_shuffled(made, out):
    totals = wildworld(*SHARDS, "--out", out).json["totals"]
    assert len(totals["shards"]) > 2
    order, presses = [], 0
    for clip in read_shards(out):
        about, arrays = json.loads(clip["json"]), np.load(io.BytesIO(clip["npz"]))
        assert numbers(io.BytesIO(clip["mp4"])) == about["ticks"] == arrays["ticks"].tolist()
        order.append((about["session"], about["ticks"][0]))
        presses += arrays["inputs.presses"].sum()
        if about["session"] != "keys":
            assert arrays["camera.camera_to_world"][:, 0, 3] == pytest.approx(arrays["ticks"] * 0.01)
            assert (arrays["entities.hp"][0, 0], "ranger" in about["caption"]) == (
                150 - 10 * (about["ticks"][0] // 70),
                True,
            )
    table = open_dataset(out).windows(frames=10, fps=30, split="train").table
    assert order != sorted(order) == table.select("session", "first_tick").rows()
    assert presses == 1


def test_an_interrupted_export_goes_on_and_the_seed_decides_the_order(made, out, monkeypatch):
    files, calls = shards._files, iter(range(1000))

    def until_interrupted(*arguments):
        if next(calls) == 14:
            raise KeyboardInterrupt
        return files(*arguments)

    def keys():
        return [clip["__key__"] for clip in read_shards(out)]

    monkeypatch.setattr(shards, "_files", until_interrupted)
    assert wildworld(*SHARDS, "--out", out).status == 130
    first = {name: time for name, time in write_times(out).items() if name.endswith(".tar")}
    assert wildworld(*SHARDS, "--out", out).status == 0
    assert first
    assert first.items() < write_times(out).items()
    resumed = keys()
    assert len(set(resumed)) == len(resumed) == 19
    wildworld(*SHARDS, "--out", out, "--seed", 1)
    assert keys() != resumed
    wildworld(*SHARDS, "--out", out, "--shard-mb", 500)
    assert keys() == resumed


def test_a_shard_ends_at_its_size_once_there_are_enough(made, out, monkeypatch):
    monkeypatch.setattr(shards, "_FEWEST_SHARDS", 2)
    assert list(wildworld(*SHARDS, "--out", out, "--shard-mb", 500).json["totals"]["shards"].values()) == [
        10,
        9,
    ]
    assert len(wildworld(*SHARDS, "--out", out).json["totals"]["shards"]) > 2


@pytest.mark.slow
def test_the_documented_lines_give_each_clip_once_to_two_ranks_of_two_workers(made, out):
    pytest.importorskip("torch")
    wildworld(*SHARDS, "--out", out, "--shard-mb", 500)
    [lines] = [block for block in code_blocks("docs/training-data.md", "python") if "WebDataset(" in block]
    program = f"{lines}\nfor clip in loader: print(clip['__key__'])"
    keys = [
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=out.parent,
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"},
            text=True,
        ).splitlines()
        for rank in "01"
    ]
    assert (list(map(len, keys)), len({*keys[0], *keys[1]})) == ([10, 9], 19)


def test_an_episode_is_a_kept_sample_with_its_inputs(made, out):
    assert wildworld("export", "lerobot", "--out", out).status == 0
    info = document(out, "lerobot/meta/info.json")
    assert (info["splits"], info["total_frames"], info["fps"]) == ({"train": "0:2"}, 190, 30)
    held = document(out, "lerobot_test/meta/info.json")
    assert (held["splits"], held["total_frames"], held["features"]) == ({"test": "0:1"}, 85, info["features"])
    assert info["features"]["action"]["names"] == ["keys.e", "mouse.x", "mouse.y", "wheel"]
    rows = pl.read_parquet(out / "lerobot/data/chunk-000/*.parquet")
    assert rows["index"].to_list() == list(range(190))
    assert rows["action"].to_numpy()[[0, 15]].tolist() == [[0, 7, -1, 0], [1, 0, 0, 0]]
    videos = sorted(out.glob("lerobot/videos/*/chunk-000/*.mp4"))
    assert [number for video in videos for number in numbers(str(video))] == rows["game.tick"].to_list()
    assert wildworld("export", "lerobot", "--out", out, "--where", "session = 'held'").status == 0
    assert [path.parts[-5] for path in out.glob("lerobot*/videos/*/chunk-000/*.mp4")] == ["lerobot_test"]
    assert not (out / "lerobot/meta/info.json").exists()
    assert pl.read_parquet(out / "lerobot_test/data/chunk-000/*.parquet")["action"].to_numpy()[
        [0, 40]
    ].tolist() == [[4, 0, 1], [4, 20, 3]]


def test_what_seldom_happens_is_normalised_within_bounds_and_each_episode_has_statistics(made, out):
    wildworld("export", "lerobot", "--out", out)
    stats, actions = (
        document(out, "lerobot/meta/stats.json"),
        pl.read_parquet(out / "lerobot/data/*/*.parquet"),
    )
    for lower, upper in (("q01", "q99"), ("q10", "q90")):
        assert (stats["action"][lower], stats["action"][upper]) == ([0, 0, -1, 0], [1, 7, 0, 0])
    episodes = pl.read_parquet(out / "lerobot/meta/episodes/*/*.parquet")
    assert {f"stats/{name}/{figure}" for name in stats for figure in stats[name]} < {*episodes.columns}
    means = actions["action"].to_numpy()[:90].mean(axis=0)
    assert episodes["stats/action/mean"][0].to_list() == pytest.approx(means)
    assert episodes["stats/action/count"].to_list() == [[90], [100]]


def test_the_rate_is_a_whole_number_and_no_time_is_lost_to_that(captures, out):
    describe(captures / "take/session.json", fps=12.4)
    write_video(captures / "take/video.mp4", map(numbered_picture, range(124)), 12.4)
    update(captures, out, TRAIN)
    assert wildworld("export", "lerobot", "--out", out, "--fps", 12.4).status == 2
    assert wildworld("export", "lerobot", "--out", out).status == 0
    fps = document(out, "lerobot/meta/info.json")["fps"]
    rows = pl.read_parquet(out / "lerobot/data/*/*.parquet")
    assert (fps, type(fps), rows.height) == (12, int, 120)
    assert rows["timestamp"].to_numpy() == pytest.approx(
        rows["game.tick"].to_numpy() / 12.4, abs=0.5 / 12.4 + 1e-4
    )


def by_lerobot(script, *arguments):
    if not (python := os.environ.get("LEROBOT_PYTHON")):
        pytest.fail("Set LEROBOT_PYTHON to the Python of an environment that has lerobot[dataset].")
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def read_by_lerobot(out, every=1, folder="lerobot"):
    """Rows of the number shown, the tick, the episode and the task, by each video backend."""
    return by_lerobot("lerobot_reader.py", out / folder, every)


@pytest.mark.lerobot
def test_lerobot_reads_every_frame_and_task_of_each_split_after_a_session_has_moved(made, captures, out):
    wildworld("export", "lerobot", "--out", out)
    update(captures, out, {"bench": {"test_share": 0, "pinned_splits": {"held": "test", "keys": "test"}}})
    for split, folder in (("train", "lerobot"), ("test", "lerobot_test")):
        expected = [
            [tick, tick, episode, row["caption"]]
            for episode, row in enumerate(open_dataset(out).samples.filter(split=split).iter_rows(named=True))
            for tick in range(row["frames"])
        ]
        for rows in read_by_lerobot(out, folder=folder).values():
            assert rows == expected


@pytest.mark.lerobot
def test_lerobot_normalises_a_rare_key_and_its_tools_keep_the_statistics(made, out, tmp_path):
    wildworld("export", "lerobot", "--out", out)
    sound = {"largest": 1, "has_all_stats": True, "has_true_mean": True, "last_picture": [3, 72, 128]}
    assert by_lerobot("lerobot_tools.py", out / "lerobot", tmp_path) == [sound] * 4


@pytest.mark.lerobot
@pytest.mark.parametrize("kind", ["id", "keys", "axes"])
def test_lerobot_gives_back_an_agents_steps(captures, out, kind):
    logged = actions(kind, 40)
    step_session(captures / "play", step_rows(logged, ends=[19, 39]))
    update(captures, out, TRAIN | SHORT_SAMPLES)
    assert wildworld("export", "lerobot", "--out", out).status == 0
    assert by_lerobot("lerobot_actions.py", out / "lerobot") == {
        "action": logged.tolist(),
        "next.reward": list(range(1, 41)),
        "next.done": [step % 20 == 19 for step in range(40)],
        "episode_index": [0] * 20 + [1] * 20,
        "names": BUTTONS,
    }


@pytest.mark.lerobot
@needs_shared
def test_lerobot_reads_the_conformance_frames_in_order(out):
    update(SHARED / "conformance/captures", out, TRAIN | KEEP_COPIES)
    wildworld("export", "lerobot", "--out", out, "--where", "session = 'clean'")
    for rows in read_by_lerobot(out).values():
        assert [row[0] for row in rows] == [row[1] for row in rows] == list(range(len(rows)))
        assert len(rows) == open_dataset(out).filter(session="clean").samples["frames"].sum()


@pytest.mark.lerobot
def test_lerobot_reads_an_episode_of_over_an_hour(captures, out):
    fps, frames = 30000 / 1001, 130_000
    describe(captures / "long/session.json", fps="30000/1001")
    write_video(
        captures / "long/video.mp4", (numbered_picture(k % 4096, size=(96, 16)) for k in range(frames)), fps
    )
    update(captures, out, TRAIN | {"filters": {"max_extreme_frames": frames, "min_cut_score": None}})
    assert wildworld("export", "lerobot", "--out", out).status == 0
    for rows in read_by_lerobot(out, every=127).values():
        ticks = [int(frame * fps / 30 + 0.5) for frame in range(0, int(frames * 30 / fps), 127)]
        assert [row[:2] for row in rows] == [[tick % 4096, tick] for tick in ticks]
