"""Depth that is not a multiple of one scale."""

import json

import numpy as np
import pytest

from tests.support.captures import make_capture, number_of, numbered_picture
from tests.support.commands import code_blocks, update, wildworld
from wildworld_assets import open_dataset
from wildworld_assets.dataset.depth_scale import fit_depth_scale
from wildworld_assets.errors import UsageError
from wildworld_assets.recorder import Recorder


def window(out, frames=81):
    return open_dataset(out).windows(frames=frames, fps=None, size=None, split=None)[0]


@pytest.mark.parametrize(
    ("given", "at_110"),
    [
        ({"scale": 0.1}, 11),
        ({}, np.nan),
        ({"curve": [code / 2 for code in range(256)]}, 55),
        ({"curve": {"formula": "inverse", "near": 1, "far": 100}}, 1 / (1 - 0.99 * 110 / 255)),
        ({"curve": "WildWorld"}, 55 * 109.452 / (270 - 109.452)),
    ],
)
def test_depth_units_follow_the_curve_and_codes_stay(captures, out, tmp_path, given, at_110):
    folder = make_capture(captures / "s", depth=True)
    (folder / "session.json").write_text(
        json.dumps(
            json.loads((folder / "session.json").read_text()) | {"depth": {"file": "depth.mkv", **given}}
        )
    )
    update(captures, out)
    assert wildworld("export", "release", "--out", out).status == 0
    update(out / "release", tmp_path / "again")
    for item in map(window, (out, tmp_path / "again")):
        assert (item["depth"][0, 30, 30], item["depth_units"].dtype) == (110, np.float32)
        assert item["depth_units"][0, 30, 30] == pytest.approx(at_110, rel=1e-4, nan_ok=True)


def test_no_scale_is_fitted_to_the_near_end_of_a_curve():
    chance = np.random.default_rng(0)
    distances = chance.uniform(3, 12, 2000)
    surfaces = distances - chance.uniform(0, 0.2, 2000)
    curved = fit_depth_scale(distances, np.rint(270 * surfaces / (55 + surfaces)), 200)
    assert (curved.scale, "depth.curve" in curved.verdict) == (None, True)
    assert fit_depth_scale(distances, np.rint(surfaces / 0.2), 200).scale == pytest.approx(0.2, rel=0.05)


def test_a_simulator_is_recorded_with_float_depth_inputs_and_no_clock(captures, out):
    depth = np.geomspace(0.05, 5000, 72 * 128, dtype=np.float32).reshape(72, 128)
    depth[0, :2] = np.nan, np.inf
    with Recorder(captures / "s", fps=30, sync="index") as recorder:
        for step in range(90):
            recorder.tick({}, inputs={"keys": {"w"} if step == 5 else [], "mouse": np.array([step, 0])})
            recorder.frame(np.dstack([numbered_picture(step)] * 3), depth)
    assert not (captures / "s/clock.mkv").exists()
    update(captures, out)
    item = window(out)
    assert list(map(number_of, item["rgb"])) == item["inputs"]["mouse"][:, 0].tolist() == list(range(81))
    assert np.flatnonzero(item["inputs"]["presses"]).tolist() == [5]
    assert item["depth_units"][3].ravel()[2:] == pytest.approx(depth.ravel()[2:], rel=2e-4)
    assert np.isnan(item["depth_units"][3, 0, :2]).all()


def test_by_index_a_tick_needs_its_frame(captures):
    with pytest.raises(UsageError, match="Tick 0 got no frame"), pytest.warns(UserWarning, match="left out"):  # noqa: PT012, PT031, SIM117
        with Recorder(captures / "s", fps=30, sync="index") as recorder:
            recorder.tick({})
            recorder.tick({})


def test_the_released_dataset_takes_its_curve_by_name(captures, out, tmp_path):
    make_capture(captures / "s", depth=True)
    update(captures, out)
    assert wildworld("export", "release", "--out", out).status == 0
    (out / "release/captures.json").write_text(code_blocks("docs/sources.md", "json")[-1])
    update(out / "release", tmp_path / "again")
    assert window(tmp_path / "again")["depth_units"][0, 30, 30] == pytest.approx(37.496, abs=0.01)
