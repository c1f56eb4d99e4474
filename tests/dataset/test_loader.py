import multiprocessing
import shutil
import subprocess
import sys

import av
import numpy as np
import polars as pl
import pytest

from tests.support.captures import ACTION_TICKS, ACTIONS, SIZE, make_capture, number_of, state, write_spec
from tests.support.commands import update
from wildworld_assets import open_dataset
from wildworld_assets.errors import CaptureError, UsageError

SPLITS = {"bench": {"test_share": 0, "pinned_splits": {"party": "test"}}}
SHORT = {"split": None, "frames": 9, "fps": 16, "size": None}


def other_monster(step):
    tick = state(step, party=3)
    tick["monster"]["list"][0]["type_id"] = 22
    return tick


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    repeats = [*range(41), 40, *range(41, 170)]
    make_capture(folder / "captures/repeats", 170, shown=repeats, depth=True)
    make_capture(folder / "captures/party", states=[other_monster(step) for step in range(100)])
    make_capture(folder / "captures/fast", 90, states=[state(step, 60) for step in range(180)])
    make_capture(folder / "captures/short", 30)
    update(folder / "captures", folder / "out", SPLITS)
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    return open_dataset(folder / "out")


def numbers(pictures):
    return [number_of(picture) for picture in pictures]


def test_samples_are_the_kept_ones_with_captions_and_splits(dataset):
    assert dataset.samples.select("sample_id", "frames", "split").rows() == [
        ("fast-0000000", 90, "train"),
        ("party-0000000", 100, "test"),
        ("repeats-0000000", 170, "train"),
    ]
    assert "stone boar" in dataset.samples["caption"][2]


@pytest.mark.parametrize(
    ("predicate", "sessions"),
    [
        (pl.col("monster_id") == 22, ["party"]),
        (pl.col("monsters").list.contains("stone boar"), ["fast", "repeats"]),
        (pl.col("weapon_ids").list.contains(5), []),
        (pl.col("actions").list.contains("thrust") & pl.col("has_depth"), ["repeats"]),
        (pl.col("action_ids").list.contains("4/0/7"), ["fast", "party", "repeats"]),
    ],
)
def test_filters_choose_samples_and_their_windows(dataset, predicate, sessions):
    windows = dataset.filter(predicate).windows(**SHORT, stride=1000)
    assert [window["session"] for window in windows] == sessions


def test_the_papers_window(dataset):
    windows = dataset.windows(split="train")
    window = windows[0]
    assert (len(windows), windows.too_short) == (1, 1)
    assert (window["rgb"].shape, window["rgb"].dtype) == ((81, 544, 960, 3), np.uint8)
    assert window["depth"].shape == (81, 544, 960)
    assert window["ticks"][[0, 1, 2, 80]].tolist() == [0, 2, 4, 150]
    assert window["depth_scale"] == 0.1


def test_everything_in_a_window_is_of_the_same_instant(dataset):
    for window in dataset.filter(session="repeats").windows(**SHORT, stride=13):
        ticks = window["ticks"]
        assert numbers(window["rgb"]) == numbers(window["depth"]) == ticks.tolist()
        assert window["frames"].tolist() == (ticks + (ticks > 40)).tolist()
        assert window["camera"]["camera_to_world"][:, 0, 3] == pytest.approx(ticks * 0.01)
        assert window["joints"][:, 0, 0, 0] == pytest.approx(ticks * 0.01 - 0.4, abs=1e-6)
        assert window["actions"].tolist() == [[4, *ACTIONS[tick // ACTION_TICKS % 3]] for tick in ticks]


def test_a_fast_log_gives_the_ticks_that_have_a_frame(dataset):
    window = dataset.filter(session="fast").windows(frames=4, fps=None, size=None)[1]
    assert (window["ticks"].tolist(), numbers(window["rgb"])) == ([8, 10, 12, 14], [4, 5, 6, 7])
    assert not window["has_depth"]


def test_a_caption_tells_of_the_window_alone(dataset):
    windows = dataset.filter(session="repeats").windows(**SHORT, stride=30)
    told = [[word for word in ("jog", "thrust", "sidestep") if word in w["caption"]] for w in windows]
    assert told[:4] == [["jog"], ["jog", "thrust"], ["thrust"], ["sidestep"]]


def shapes(item):
    return {key: shapes(value) for key, value in item.items()} if isinstance(item, dict) else np.shape(item)


def test_windows_of_different_samples_have_the_same_shapes(dataset):
    fast, party, repeats = dataset.windows(**SHORT, stride=1000, skeleton=True)
    assert shapes(fast) == shapes(party) == shapes(repeats)
    assert fast["entities"]["present"][0].tolist() == [True, False, False, True]
    assert party["entities"]["type_id"][0].tolist() == [2, 2, 2, 22]
    assert fast["skeleton"].shape == (9, *SIZE[::-1], 3)


def test_indexes_behave_as_a_lists(dataset):
    windows = dataset.windows(**SHORT)
    assert windows[-1]["ticks"].tolist() == windows[np.int64(len(windows) - 1)]["ticks"].tolist()
    with pytest.raises(IndexError):
        windows[len(windows)]


@pytest.mark.parametrize(
    "wrong", [{"frames": 0}, {"fps": -1}, {"size": (5,)}, {"stride": 0}, {"split": "val"}]
)
def test_impossible_settings_are_refused_by_name(dataset, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        dataset.windows(**wrong)


def test_a_folder_without_a_dataset_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no dataset"):
        open_dataset(tmp_path)


def test_moved_and_changed_captures(folder, tmp_path):
    def first_window():
        return open_dataset(folder / "out", captures=tmp_path).filter(session="party").windows(**SHORT)[0]

    with pytest.raises(UsageError, match="captures="):
        first_window()
    shutil.copytree(folder / "captures/party", tmp_path / "party", copy_function=shutil.copy)
    assert numbers(first_window()["rgb"])[:3] == [0, 2, 4]
    shutil.copy(folder / "captures/repeats/rgb.mp4", tmp_path / "party")
    with pytest.raises(CaptureError, match="has changed since it was scanned"):
        first_window()


def test_a_cropped_pane(captures, out):
    write_spec(make_capture(captures / "pane"), rgb={"file": "rgb.mp4", "crop": [0, 0, 100, 40]})
    update(captures, out)
    rgb = open_dataset(out).windows(**SHORT)[1]["rgb"]
    assert (rgb.shape, number_of(rgb[0])) == ((9, 40, 100, 3), 16)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_processes_read_the_same(dataset, method):
    windows = dataset.windows(frames=5, size=(272, 480), stride=60, skeleton=True)
    here = list(windows)
    with multiprocessing.get_context(method).Pool(1) as pool:
        there = pool.map_async(windows.__getitem__, range(len(windows))).get(timeout=120)
    np.testing.assert_equal(there, here)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_torch_data_loader_batches_windows(dataset, method):
    data = pytest.importorskip("torch.utils.data")
    windows = dataset.windows(**SHORT)
    here = {(window["session"], window["ticks"][0]): window for window in windows}
    loader = data.DataLoader(
        windows, 4, shuffle=True, num_workers=2, multiprocessing_context=method, timeout=120
    )
    for batch in loader:
        for place, session in enumerate(batch["session"]):
            window = here.pop((session, int(batch["ticks"][place, 0])))
            np.testing.assert_equal(batch["rgb"][place].numpy(), window["rgb"])
            np.testing.assert_equal(batch["camera"]["K"][place].numpy(), window["camera"]["K"])
    assert not here


def test_imports_stay_light(folder):
    script = """
import sys, wildworld_assets
assert not {"numpy", "polars", "av"} & set(sys.modules)
wildworld_assets.open_dataset(sys.argv[1]).windows(frames=2)[0]
print({"dagster", "torch", "great_expectations"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script, folder / "out"], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr


def test_any_mix_of_depths_batches(captures, out):
    collate = pytest.importorskip("torch.utils.data").default_collate
    make_capture(captures / "bytes", depth=True)
    make_capture(captures / "none")
    deep = make_capture(captures / "words", depth=True)
    with av.open(str(deep / "depth.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=30, width=SIZE[0], height=SIZE[1], pix_fmt="gray16le")
        for _ in range(100):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full(SIZE[::-1], 40_000, np.uint16), "gray16le"))
            )
        container.mux(stream.encode())
    update(captures, out)
    for depth in (True, "codes"):
        batch = collate(list(open_dataset(out).windows(**SHORT, stride=1000, depth=depth)))
        assert batch["depth"].numpy()[:, 0, -1, -1].tolist() == [110, 0, 40_000]
