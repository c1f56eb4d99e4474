import json
import shutil

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tests.dataset.released_samples import make_released, released_row, write_state_csv
from tests.support.captures import NAMES, number_of, numbered_picture, write_video
from tests.support.commands import SHARED, document, needs_shared, table, update
from wildworld_assets import open_dataset
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store
from wildworld_assets.video.display import Display
from wildworld_assets.video.scan import StreamPass

EDGES = {"npc": [[0, 1]], "em_21": [[0, 2]]}
REAL = sorted((SHARED / "real/videos").glob("*"))


def test_a_sample_is_kept_whole_and_never_decoded(captures, out, monkeypatch):
    make_released(captures / "0001", 160, dark=range(40))
    make_released(captures / "0002", fps=25, depth=False, skeleton=False)
    (captures / "names.json").write_text(json.dumps(NAMES))
    with monkeypatch.context() as patch:
        patch.delattr(StreamPass, "frames")
        outcomes = update(captures, out)
    assert [outcome.status for outcome in outcomes.values()] == ["ok", "ok"]
    assert ["mode, so it is derived" in warning for warning in outcomes["0001"].warnings] == [True]
    statistics = document(out, "statistics/statistics.json")
    assert (statistics["kept_frames"], sum(loss["frames"] for loss in statistics["loss"])) == (190, 0)
    dataset = open_dataset(out)
    assert dataset.samples.select("frames", "fps", "has_depth").rows() == [(160, 30, True), (30, 25, False)]
    assert "thrust" in dataset.samples["caption"][0]
    window = dataset.windows(size=None)[0]
    assert (
        list(map(number_of, window["rgb"]))
        == list(map(number_of, window["depth"]))
        == window["ticks"].tolist()
    )
    assert window["joints"][:, 0, 0, 0] == pytest.approx(window["ticks"] * 0.25 - 0.4)
    assert not any(
        outcome.computed for outcome in update(captures, out, {"filters": {"max_jump": 1}}).values()
    )


def test_a_setting_asks_for_filtering(captures, out):
    make_released(captures / "0001", 140, dark=range(40))
    update(captures, out)
    update(captures, out, {"released": {"filter": True}, "filters": {"on_defect": "trim", "min_luma": 40}})
    assert table(out, "filtered_samples").select("frames", "kept").rows() == [(40, False), (100, True)]
    assert document(out, "statistics/statistics.json")["kept_frames"] == 100


def test_combat_reaches_the_manifest_by_the_distance_that_is_set(captures, out):
    folder = make_released(captures / "0001", 160, depth=False, skeleton=False)
    write_state_csv(folder / "state.csv", [released_row(0)] * 160)
    for distance, clips in ((30, 0), (60, 1)):
        update(captures, out, {"bench": {"test_share": 1}, "released": {"combat_distance": distance}})
        assert len(document(out, "bench_manifest/manifest.json")["clips"]) == clips


def test_counts_that_differ_are_both_named(captures, out):
    rows = make_released(captures / "rows", skeleton=False)
    write_state_csv(rows / "state.csv", [released_row(step) for step in range(29)])
    write_video(make_released(captures / "depth") / "depth.mkv", map(numbered_picture, range(31)))
    (make_released(captures / "video") / "rgb.mp4").write_bytes(b"cut off")
    outcomes = update(captures, out)
    assert "state.csv has 29 rows, but rgb.mp4 has 30 frames" in outcomes["rows"].error
    assert "depth.mkv has 31 frames, but rgb.mp4 has 30" in outcomes["depth"].error
    assert "rgb.mp4 will not open" in outcomes["video"].error


@pytest.mark.parametrize("place", ["captures", "."])
def test_bones_are_found_in_the_root_or_beside_it(captures, tmp_path, place):
    make_released(captures / "0001", 2)
    (tmp_path / place / "skeleton_edges.json").write_text(json.dumps(EDGES), encoding="utf-8-sig")
    spec = list_captures(open_store(captures))["0001"].spec
    assert spec.skeleton_edges == {"npc": [(0, 1)], "em_21": [(0, 2)]}
    assert sorted(spec.files.values()) == ["depth.mkv", "rgb.mp4", "skeleton.npz", "state.csv"]


@pytest.mark.parametrize(
    ("names", "message"),
    [("{", "not JSON"), ('{"monsters": {}}', "unknown key monsters"), ('{"npc": 3}', "names.npc")],
)
def test_a_wrong_names_file_is_named_until_it_is_mended(captures, out, names, message):
    make_released(captures / "0001", 2)
    (captures / "names.json").write_text(names)
    assert message in (error := update(captures, out)["0001"].error)
    assert "names.json" in error
    (captures / "names.json").write_text("{}")
    assert update(captures, out)["0001"].status == "ok"


def test_a_folder_waits_for_its_state_file(captures):
    (make_released(captures / "0001", 2) / "state.csv").unlink()
    assert list_captures(open_store(captures))["0001"].is_waiting


def as_shown(frame, pixel_aspect):
    picture = Display.of(frame).colours(frame, VideoReformatter())
    width = frame.width if pixel_aspect == 1 else 2 * round(frame.width * pixel_aspect / 2)
    return np.rot90(cv2.resize(picture, (width, frame.height)), frame.rotation // 90)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_every_window_of_a_real_video_equals_a_sequential_decode(path, captures, out):
    with av.open(str(path)) as container:
        pixel_aspect = container.streams.video[0].sample_aspect_ratio or 1
        pictures = np.array([as_shown(frame, pixel_aspect) for frame in container.decode(video=0)])
    (captures / "real").mkdir(parents=True)
    shutil.copy(path, captures / "real/rgb.mp4")
    write_state_csv(captures / "real/state.csv", [released_row(0)] * len(pictures))
    assert update(captures, out)["real"].error is None
    dataset = open_dataset(out)
    for frames, rate in ((1, 1), (2, 0.5), (len(pictures), 1)):
        windows = dataset.windows(
            frames=frames, fps=dataset.samples["fps"][0] * rate, size=None, stride=1, depth=False
        )
        assert len(windows) > 0
        for window in windows:
            assert np.array_equal(window["rgb"], pictures[window["frames"]])
