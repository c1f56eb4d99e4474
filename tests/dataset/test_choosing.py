"""`windows.table`, its captions, and choosing by it."""

import shutil

import numpy as np
import polars as pl
import pytest

from tests.support.captures import make_capture, state
from tests.support.commands import document, update, wildworld, write_times
from tests.support.recordings import describe, numbered_video, write_events
from wildworld_assets import open_dataset
from wildworld_assets.dataset.window_table import without_repeats
from wildworld_assets.errors import UsageError

SECOND = {"frames": 30, "fps": None, "size": None}
SCENE = "The ranger, armed with the spear, fights the stone boar in the quarry."


def with_the_monster_behind(step):
    tick = state(step)
    tick["monster"]["list"][0] |= {"pos": [0, 0, 50], "joints": [[0, 0, 50]]}
    return tick


def with_a_kill(step):
    tick = state(step)
    tick["monster"]["list"][0]["hp"] = 10 * (step < 45)
    return tick


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choosing")
    make_capture(folder / "captures/hunt", 150)
    make_capture(folder / "captures/behind", states=[with_the_monster_behind(step) for step in range(100)])
    make_capture(folder / "captures/kill", states=[with_a_kill(step) for step in range(100)])
    numbered_video(folder / "captures/keys/video.mp4", 120)
    events = [(0, {"down": "w"}), (1990, {"up": "w"}), (2200, {"down": "space"}), (2210, {"up": "space"})]
    events += [(1001 + 10 * n, {"mouse": [-3, 4]}) for n in range(99)]
    write_events(folder / "captures/keys/inputs.jsonl", sorted(events, key=lambda event: event[0]))
    describe(folder / "captures/keys/session.json", inputs="inputs.jsonl")
    update(folder / "captures", folder / "out", {"bench": {"test_share": 0}})
    return folder


@pytest.fixture(scope="module")
def windows(folder):
    return open_dataset(folder / "out").windows(**SECOND)


def test_a_row_tells_what_happens_in_its_window(windows):
    hunt = windows.table.filter(session="hunt")
    assert hunt.select(
        "first_tick", "last_tick", "action", "actions", "damage_dealt", "damage_taken"
    ).rows() == [
        (0, 29, "jog", ["jog"], 0, 0),
        (30, 59, "thrust", ["jog", "thrust"], 25, 0),
        (60, 89, "thrust", ["thrust", "sidestep"], 0, 10),
        (90, 119, "sidestep", ["sidestep"], 25, 0),
        (120, 149, "jog", ["jog"], 0, 10),
    ]
    assert hunt["camera_travel"].to_list() == pytest.approx([0.29] * 5, abs=1e-4)
    assert hunt["luma"].to_list() == pytest.approx(
        [w["rgb"].mean() for w in windows.filter(session="hunt")], abs=1.5
    )
    assert hunt["entities_in_view"].to_list() == [1] * 5
    assert windows.table.filter(session="behind")["entities_in_view"].to_list() == [0] * 3
    assert windows.table.filter(session="kill")["deaths"].to_list() == [0, 1, 0]
    assert windows.table.filter(session="keys").select("keys", "mouse_travel").rows() == [
        (["w"], 0),
        (["w"], pytest.approx(495)),
        (["space"], 0),
        ([], 0),
    ]


@pytest.mark.parametrize("shape", [SECOND, {"frames": 7, "fps": 4, "size": (8, 8), "stride": 11}])
def test_the_rows_are_the_windows_in_order_and_need_no_video(folder, tmp_path, shape):
    table = open_dataset(folder / "out", captures=tmp_path).windows(**shape).table
    items = open_dataset(folder / "out").windows(**shape)
    assert table.select("session", "first_tick", "last_tick", "caption").rows() == [
        (item["session"], item["ticks"][0], item["ticks"][-1], item["caption"]) for item in items
    ]


def test_a_caption_has_the_scene_once_then_the_actions_then_the_outcome(windows):
    def captions(session):
        return windows.table.filter(session=session)["caption"].to_list()

    assert captions("hunt")[:2] == [
        f"{SCENE} We see the player jog.",
        f"{SCENE} We see the player jog, then thrust. The enemy takes 25 damage.",
    ]
    assert captions("kill")[1].endswith("The enemy takes 10 damage and a monster dies.")
    assert not any(word in captions("behind")[1] for word in ("boar", "damage"))
    assert captions("keys")[:3] == [
        "The player moves forward.",
        "The player moves forward and turns left.",
        "The player stands still. They press space.",
    ]


def test_model_captions_are_joined_without_repeats():
    assert (
        without_repeats(["A cave. He runs.", None, "A cave. He jumps!", "He runs."])
        == "A cave. He runs. He jumps!"
    )


def test_filters_chain_and_take_expressions_or_sql(windows):
    thrusts = windows.filter(pl.col("action") == "thrust")
    chosen = thrusts.filter("session = 'hunt' AND damage_taken > 0")
    assert [(item["session"], item["ticks"][0]) for item in chosen] == [("hunt", 60)]
    assert (len(windows), len(thrusts), chosen.table.height) == (15, 6, 1)
    assert len(windows.filter("array_contains(keys, 'space')")) == 1
    assert len(windows.filter(session="nobody")) == 0


def test_weights_give_each_action_the_same_chance(windows):
    shares = (
        windows.table.with_columns(weight=windows.weights(by="action"))
        .group_by("action")
        .agg(pl.col("weight").sum())
    )
    assert shares.height > 3
    np.testing.assert_allclose(shares["weight"], 1 / shares.height)
    with pytest.raises(UsageError, match="cannot be weighed by acton"):
        windows.weights(by="acton")
    with pytest.raises(UsageError, match="no window to weigh"):
        windows.filter(session="nobody").weights()


@pytest.mark.parametrize(
    "condition",
    ["moton > 1", "motion >", "motion > 1 luma", "motion", "", "true) OR (", "session > 1", "luma > 0) x --"],
)
def test_a_bad_condition_is_explained(windows, condition):
    with pytest.raises(UsageError, match=r"cannot be used.*The columns are session"):
        windows.filter(condition)


@pytest.mark.parametrize("export", ["clips", "release", "webdataset", "lerobot"])
@pytest.mark.parametrize(
    ("condition", "message"), [("motion >", "cannot be used"), ("luma < 0", "meets --where")]
)
def test_an_export_with_a_bad_or_empty_selection_changes_nothing(folder, export, condition, message):
    before = write_times(folder / "out")
    done = wildworld("export", export, "--out", folder / "out", "--where", condition)
    assert (done.status, message in done.stderr) == (2, True), done
    assert write_times(folder / "out") == before


def test_exports_take_the_same_selection(folder, out):
    shutil.copytree(folder / "out", out)
    shape = ("--frames", 30, "--fps", 30, "--size", "16x16", "--out", out)

    def clips():
        return [entry["file_path"].split("/")[2] for entry in document(out, "clips/metadata.json")]

    assert wildworld("export", "clips", *shape, "--where", "deaths > 0").status == 0
    assert clips() == ["kill-c0000030"]
    assert (
        wildworld("export", "clips", *shape, "--where", "session = 'hunt' AND damage_taken > 0").status == 0
    )
    assert clips() == ["hunt-c0000060", "hunt-c0000120"]
    assert wildworld("export", "release", "--out", out, "--where", "deaths > 0").status == 0
    assert [path.parent.name for path in out.glob("release/*/rgb.mp4")] == ["kill-0000000"]
