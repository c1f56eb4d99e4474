"""An agent's actions, rewards and episodes in windows, queries, captions and exports."""

import io
import json
import tarfile

import numpy as np
import polars as pl
import pytest

from tests.support.commands import document, table, update, wildworld
from tests.support.steps import BUTTONS, FIELDS, SHORT_SAMPLES, actions, step_rows, step_session
from wildworld_assets import open_dataset
from wildworld_assets.curation.timeline import Timeline
from wildworld_assets.errors import UsageError

KINDS = ["id", "name", "keys", "axes"]
TRAIN = SHORT_SAMPLES | {"bench": {"test_share": 0}}
STEPS, ENDS = 100, [39, 99]
EXTRAS = {"lives": 3 - pl.col("step") // 40, "info.room": pl.format("room {}", pl.col("step") // 70)}


def as_numbers(kind):
    return actions("id" if kind == "name" else kind, STEPS)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A session of each kind, with two episodes and the picture after the last step."""
    root = tmp_path_factory.mktemp("steps")
    for number, kind in enumerate(KINDS):
        rows = step_rows(actions(kind, STEPS), ENDS).with_columns(**EXTRAS)
        step_session(root / "captures" / kind, rows, frames=STEPS + 1, first=200 * number, game=kind)
    outcomes = update(root / "captures", root / "out", TRAIN)
    assert {name: outcome.error for name, outcome in outcomes.items()} == dict.fromkeys(KINDS)
    return root / "out"


def windows_of(out, session, **options):
    return open_dataset(out).filter(session=session).windows(size=None, depth=False, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_at_a_lower_rate_has_its_own_steps_actions_and_all_rewards(made, kind):
    windows, logged = windows_of(made, kind, frames=5, fps=10), as_numbers(kind)
    assert windows.action_space.names == tuple(BUTTONS)
    # The last window of the first episode has moved on to hold its end.
    assert windows.table["first_tick"].to_list() == [0, 25, 40, 55, 70, 85]
    for item, row in zip(windows, windows.table.iter_rows(named=True), strict=True):
        ticks = item["ticks"]
        assert item["inputs"]["action"].dtype == logged.dtype
        assert item["inputs"]["action"].tolist() == logged[ticks].tolist()
        assert item["reward"].tolist() == (3 * ticks + 6).tolist()
        assert item["done"].tolist() == np.isin(ticks + 2, ENDS).tolist()
        assert (row["reward"], row["done"]) == (item["reward"].sum(), item["done"].any())


@pytest.mark.parametrize("fps", [7, 10, 16, 30, 50])
def test_no_window_reaches_into_the_next_episode(made, fps):
    windows = windows_of(made, "id", frames=3, fps=fps, stride=1).filter("done")
    assert len(windows) >= 2
    for item in windows:
        first, end = item["ticks"][0], 40 if item["ticks"][0] < 40 else 100
        assert item["reward"].sum() == sum(range(first + 1, end + 1))
        assert (item["done"].sum(), item["inputs"]["known"][0]) == (1, True)
        assert item["inputs"]["held"][0, open_dataset(made).keys.index(BUTTONS[actions("id")[first]].lower())]


@pytest.mark.parametrize("jitter_us", [0, 30_000])
@pytest.mark.parametrize(("source_fps", "fps"), [(35, 10), (30, 16), (10, 16), (30, None)])
def test_windows_share_no_step_and_the_last_holds_the_end(source_fps, fps, jitter_us):
    steps_us = 1e6 / source_fps + np.random.default_rng(0).uniform(0, jitter_us, 200)
    timeline = Timeline(np.cumsum(steps_us).astype(np.int64), source_fps)
    starts = timeline.step_starts(9, fps, done_frame=198)
    ends = [timeline.place_after_row(timeline.window(start, 9, fps)[-1], fps) for start in starts]
    assert starts[:-1] == [0, *ends[:-2]]
    assert (starts[-1] >= ends[-2], ends[-1] > 198) == (True, True)


def test_the_last_picture_has_no_action_and_no_reward(made):
    item = windows_of(made, "id", frames=2, fps=None, stride=1)[-1]
    assert (item["ticks"].tolist(), item["inputs"]["action_known"].tolist()) == ([99, 100], [True, False])
    assert (item["inputs"]["action"][1], item["reward"].tolist()) == (-1, [100, 0])


def test_unlike_actions_stack_as_keys_and_axes(made):
    windows = open_dataset(made).windows(frames=2, size=None)
    with pytest.warns(UserWarning, match="differ in kind"):
        inputs = windows[0]["inputs"]
    assert ("action" in inputs, inputs["held"].shape, inputs["axes"].shape) == (False, (2, 6), (2, 6))
    assert windows.filter(session="keys")[0]["inputs"]["action"].shape == (2, 6)


def test_queries_know_rewards_actions_and_the_logs_other_fields(made):
    def starts(*conditions, session="id"):
        return (
            windows_of(made, session, frames=10, fps=None).filter(*conditions).table["first_tick"].to_list()
        )

    assert starts("reward > 900") == [90]
    assert starts("lives = 1") == starts(pl.col("lives_max") < 2) == [80, 90]
    assert starts("info.room = 'room 1' AND NOT done") == [70, 80]
    fired = (actions("name").reshape(10, 10) == "fire").any(axis=1)
    assert starts("array_contains(actions, 'fire')") == (10 * np.flatnonzero(fired)).tolist()
    leaning = actions("axes")[:, 2].reshape(10, 10).mean(axis=1) > 0
    assert starts("action.left > 0", session="axes") == (10 * np.flatnonzero(leaning)).tolist()
    assert open_dataset(made).where("lives_min < 3").samples["first_tick"].to_list() == [40] * 4
    with pytest.raises(UsageError, match=r"The log also has .*lives"):
        starts("life > 0")


def test_captions_and_statistics_name_what_was_done(made):
    names = actions("name")
    assert windows_of(made, "id", frames=4, fps=None)[0]["caption"] == (
        f"The player performs {names[0]}, then {names[2]}."
    )
    held = " + ".join(np.array(BUTTONS)[actions("keys")[0] == 1])
    assert table(made, "segment_captions", "keys")["caption"][0] == f"The player performs {held}."
    assert "positive" in table(made, "sample_captions", "axes")["caption"].str.join().item()
    statistics = document(made, "statistics/statistics.json")
    counted = {
        entry["name"]: entry["frames"] for entry in statistics["actions"]["top"] if entry["game"] == "id"
    }
    assert counted == dict(zip(*np.unique(names, return_counts=True), strict=True))
    assert statistics["steps"] == {"episodes_ended": 8, "reward": 4 * 5050}


def test_inspect_asks_for_no_camera(made):
    findings = wildworld("inspect", made.parent / "captures/id")
    assert (findings.status, "lacks" in findings.stdout, "Each row is a step" in findings.stdout) == (
        0,
        False,
        True,
    )


@pytest.mark.parametrize(("kind", "fps"), [("id", 30), ("keys", 10), ("axes", 7)])
def test_lerobot_has_the_logged_actions_and_every_reward(made, kind, fps):
    exported = wildworld("export", "lerobot", "--out", made, "--fps", fps, "--where", f"session = '{kind}'")
    assert exported.status == 0, exported
    rows = pl.read_parquet(made / "lerobot/data/*/*.parquet")
    known = rows.filter("game.action_known")
    assert known["action"].to_list() == as_numbers(kind)[known["game.tick"]].tolist()
    episodes = rows.group_by("episode_index", maintain_order=True).agg(
        pl.col("next.reward", "next.done").sum()
    )
    assert episodes.rows() == [(0, 820, 1), (1, 4230, 1)]
    feature = document(made, "lerobot/meta/info.json")["features"]["action"]
    assert (feature["info"]["names"], feature["names"]) == (BUTTONS, ["action"] if kind == "id" else BUTTONS)


def test_clips_and_shards_hold_what_a_window_does(made):
    options = (
        "--out",
        made,
        "--frames",
        5,
        "--fps",
        10,
        "--size",
        "72x128",
        "--where",
        "session = 'keys' AND done",
    )
    item = windows_of(made, "keys", frames=5, fps=10)[1]
    assert [wildworld("export", kind, *options).status for kind in ("clips", "webdataset")] == [0, 0]
    clip = np.load(made / "clips/sessions/keys/keys-c0000025/inputs.npz")
    files = {}
    for path in made.glob("webdataset/*.tar"):
        with tarfile.open(path) as shard:
            files |= {member.name: shard.extractfile(member).read() for member in shard}
    sharded = np.load(io.BytesIO(files["keys-c0000025.npz"]))
    assert clip["action"].tolist() == sharded["inputs.action"].tolist() == item["inputs"]["action"].tolist()
    for name in ("reward", "done"):
        assert clip[name].tolist() == sharded[name].tolist() == item[name].tolist()
    assert (
        clip["action_names"].tolist()
        == json.loads(files["keys-c0000025.json"])["action_space"]["names"]
        == BUTTONS
    )


def test_a_release_reads_back_with_the_same_steps(made, out):
    assert wildworld("export", "release", "--out", made).status == 0
    update(made / "release", out, TRAIN)
    columns = ["action", "action_name", "reward", "done", "episode_end"]
    for kind in KINDS:
        before = table(made, "engine_states", kind).select(columns)[40:]
        assert table(out, "engine_states", f"{kind}-0000040").select(columns).equals(before)
    item = windows_of(out, "axes-0000040", frames=5, fps=10)[0]
    assert item["inputs"]["action"].tolist() == actions("axes")[40:55:3].tolist()


def test_a_column_is_axes_in_every_session_if_it_is_in_one(captures, out):
    step_session(captures / "idle", step_rows(np.ones((20, 6))))
    update(captures, out, TRAIN)
    assert (len(open_dataset(out).keys), open_dataset(out).axes) == (6, [])
    step_session(captures / "moving", step_rows(actions("axes", 20)), first=50)
    update(captures, out, TRAIN)
    assert (open_dataset(out).keys, open_dataset(out).axes) == ([], sorted(BUTTONS))
    assert windows_of(out, "idle", frames=2)[0]["inputs"]["axes"].tolist() == [[1] * 6] * 2
    assert [outcome.computed for outcome in update(captures, out, TRAIN).values()] == [[], []]


def test_words_without_a_list_are_numbered_alike_in_all_sessions_and_a_task_is_the_caption(captures, out):
    described = {"action_names": None, "fields": FIELDS | {"caption": "task"}}
    for first, words in ((0, ["up", "jump"]), (50, ["up", "wait"])):
        rows = step_rows(np.array(words * 5)).with_columns(task=pl.lit("Find the key"))
        step_session(captures / words[1], rows, first=first, **described)
    update(captures, out, TRAIN)
    dataset = open_dataset(out)
    items = list(dataset.windows(frames=10, fps=None, size=None))
    assert dataset.action_names == ["jump", "up", "wait"]
    assert [item["inputs"]["action"][:2].tolist() for item in items] == [[1, 0], [1, 2]]
    assert items[0]["sample_caption"] == "Find the key"
    assert items[0]["caption"] == "Find the key. The player performs up, then jump."
