"""`wildworld init` is right, or it asks."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from tests.sources.test_array_logs import write_arrays
from tests.sources.test_lerobot import write_dataset
from tests.sources.test_pictures import png, write_folder
from tests.support.commands import SHARED, needs_shared, table, update, wildworld
from tests.support.recordings import describe, numbered_video, vpt_line
from tests.support.steps import BUTTONS, SHORT_SAMPLES, actions, write_rows
from wildworld_assets.errors import UsageError
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store

STEPS = 20
IDS, NAMES, KEYS, AXES = (actions(kind, STEPS) for kind in ("id", "name", "keys", "axes"))
STEP = np.arange(STEPS)
PICTURES = np.random.default_rng(0).integers(60, 200, (STEPS + 1, 16, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return numbered_video(tmp_path_factory.mktemp("video") / "video.mp4", STEPS)


@pytest.fixture
def record(video, captures):
    def record(*files, **columns):
        for file in files:
            (path := captures / file).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".mp4":
                shutil.copy(video, path)
            elif path.suffix in (".npz", ".h5"):
                write_arrays(path, columns)
            else:
                write_rows(path, pl.DataFrame(columns))

    return record


def init(captures):
    """Saves the draft, as a shell would that empties the file first."""
    (captures / "captures.json").write_text("")
    done = wildworld("init", captures)
    (captures / "captures.json").write_text(done.stdout)
    return done


def places(prefix, values, names=None):
    return {f"{prefix}{name}": values[:, k] for k, name in enumerate(names or range(values.shape[1]))}


@pytest.mark.parametrize(
    ("form", "columns", "fields", "names"),
    [
        ("csv", {"buttons": KEYS}, {"action": "buttons"}, None),
        ("jsonl", {"keys": KEYS}, {"action": "keys"}, None),
        ("parquet", {"action": AXES, "prev_action": AXES}, {"action": "action"}, None),
        ("csv", {"Action": NAMES, "Reward": STEP}, {"action": "Action", "reward": "Reward"}, None),
        (
            "csv",
            places("action_", AXES[:, :3], [10, 2, 1]),
            {"action": ["action_1", "action_2", "action_10"]},
            None,
        ),
        ("csv", places("act.", KEYS[:, :2], "xy"), {"action": ["act.x", "act.y"]}, ["x", "y"]),
        (
            "csv",
            {"MOVE_LEFT": KEYS[:, 0], "ATTACK": KEYS[:, 1]},
            {"action": ["MOVE_LEFT", "ATTACK"]},
            ["move_left", "attack"],
        ),
        ("csv", {"a": IDS, "r": STEP, "d": STEP == 9}, {"action": "a", "reward": "r", "done": "d"}, None),
        (
            "h5",
            {"agent/actions": IDS, "episode_id": STEP // 10},
            {"action": "agent.actions", "episode": "episode_id"},
            None,
        ),
        (
            "npz",
            {
                "actions": IDS[1:],
                "terminals": STEP[1:] == 9,
                "timeouts": STEP[1:] < 0,
                "action_names": BUTTONS,
            },
            {"action": "actions", "done": ["terminals", "timeouts"]},
            BUTTONS,
        ),
        (
            "csv",
            {"keys": ["w+shift"] * STEPS, "anim": IDS},
            {"npc.list.1.motion_id": "anim", "input.keys": "keys"},
            None,
        ),
        (
            "csv",
            {"t": STEP, "anim": AXES[:, 0], "fire": STEP, "key_w": KEYS[:, 0]},
            {"input.keys.w": "key_w"},
            None,
        ),
        ("csv", {"time": STEP / 30, "action": IDS}, {"timestamp": "time", "action": "action"}, None),
        (
            "csv",
            {"timestamp": 1.7e9 + STEP / 400, "action": IDS},
            {"timestamp": False, "action": "action"},
            None,
        ),
    ],
)
def test_the_usual_titles(record, captures, form, columns, fields, names):
    record("take.mp4", f"take.{form}", **columns)
    done = init(captures)
    assert (done.status, done.json["fields"], done.json.get("action_names")) == (0, fields, names), (
        done.stderr
    )
    assert done.json["sync"] == "index"


@pytest.mark.parametrize(
    ("form", "columns", "words"),
    [
        (
            "csv",
            {"agent_action": IDS, "expert_action": IDS},
            "Which is the action: agent_action and expert_action?",
        ),
        ("csv", {"action_taken_by_bot": IDS}, "Which is the action: action_taken_by_bot?"),
        ("jsonl", {"action": [[0] * (2 + (k == 4)) for k in STEP]}, "take.jsonl, row 5: action is"),
        ("csv", {"action": IDS, "done": STEP}, "take.csv, row 3: done is '2'"),
        ("csv", {"action": IDS[3:]}, "take.csv has 17 rows for 20 pictures"),
        ("csv", {"action": IDS[2:], "done": STEP[2:] % 10 == 9}, "Each episode has a last picture"),
        ("npz", {"action": IDS, "is_first": STEP % 10 == 0}, "marks where episodes start"),
        ("npz", {"action": np.array([{}] * STEPS)}, "never unpickled"),
        ("npz", {"action": KEYS, "action_names": ["up", "down"]}, "action_names has 2 names"),
    ],
)
def test_what_it_cannot_settle_is_asked(record, captures, form, columns, words):
    record("take.mp4", f"take.{form}", **columns)
    done = init(captures)
    assert (done.status, words in done.stderr.partition("Settle first:")[2]) == (1, True), done.stderr


@pytest.mark.parametrize("file", ["take.npy", "elsewhere/actions.csv"])
def test_a_log_that_is_not_read_is_named(record, captures, file):
    record("take.mp4", "other.mp4", file, action=IDS)
    done = init(captures)
    assert (done.status, file in done.stderr) == (1, True)


def test_a_run_says_that_an_action_is_not_mapped(record, captures, out):
    record("take.mp4", "take.csv", action_0=IDS, action_1=IDS, action_mask=IDS)
    describe(captures / "captures.json", rgb={"file": "{session}.mp4"}, log="{session}.csv")
    (warning,) = update(captures, out, SHORT_SAMPLES)["take"].warnings
    assert "take.csv has action_0 and action_1, kept only as an extra" in warning


def test_one_bad_log_among_many_fails_alone(record, captures, out):
    for take in range(3):
        record(f"take{take}.mp4", f"take{take}.csv", action=IDS, done=(STEP == 5) * (1 + (take == 1)))
    done = init(captures)
    assert (done.status, "take1: " in done.stderr, done.json["fields"]["done"]) == (1, True, "done")
    statuses = {name: outcome.status for name, outcome in update(captures, out, SHORT_SAMPLES).items()}
    assert statuses == {"take0": "ok", "take1": "failed", "take2": "ok"}


def test_every_layout_of_a_root_is_covered(record, captures, out):
    """Each session's rewards are its number, which tells that it got its own log."""
    sessions = {
        "flat1": ["flat1.mp4", "flat1.csv"],
        "flat2": ["flat2.mp4", "flat2.csv"],
        "clocktower": ["clocktower.mp4", "clocktower.npz"],
        "run_a": ["run_a/video.mp4", "run_a/logs/steps.jsonl"],
        "run_b": ["run_b/run_b.mp4", "run_b/run_b.parquet"],
        "t1": ["videos/t1.mp4", "logs/t1_log.csv"],
        "t2": ["videos/t2.mp4", "logs/t2_log.csv"],
        "episode-0": ["gym/rl-video-episode-0.mp4", "gym/episode-0.h5"],
        "episode-1": ["gym/rl-video-episode-1.mp4", "gym/episode-1.h5"],
        "x": ["day1/x/video.mp4", "day1/x/log.csv"],
        "y": ["day1/y/video.mp4", "day1/y/log.csv"],
        "day2-x": ["day2/x/video.mp4", "day2/x/log.csv"],
        "day2-y": ["day2/y/video.mp4", "day2/y/log.csv"],
        "stills": ["stills/steps.csv"],
    }
    rewards = {name: number for number, name in enumerate([*sessions, "other", "arrays", "jpegs"])}
    for name, files in sessions.items():
        record(*files, action=IDS, reward=np.full(STEPS, rewards[name]))
    write_folder(captures / "stills/frames", PICTURES)
    record("other.mp4", "other.csv", buttons=KEYS, r=np.full(STEPS, rewards["other"]))
    record(
        "arrays.npz", observations=PICTURES, actions=IDS, rewards=np.full(STEPS, rewards["arrays"]), fps=15
    )
    record(
        "jpegs.parquet", frames=list(map(png, PICTURES[1:])), actions=IDS, reward=[rewards["jpegs"]] * STEPS
    )
    record("alone.mp4", "own/video.mp4", "vpt.mp4")
    describe(captures / "own/session.json")
    (captures / "vpt.jsonl").write_text(f"{json.dumps(vpt_line())}\n" * STEPS)
    write_dataset(captures / "robot")

    done = init(captures)
    assert (done.status, "It covers 18 of 18 recordings" in done.stderr) == (0, True), done.stderr
    found = list_captures(open_store(captures))
    assert found.keys() == {*rewards, "alone", "own", "vpt", *(f"robot-episode_00000{n}" for n in range(3))}
    assert (found["vpt"].kind.name, found["own"].spec.log, found["arrays"].spec.fps) == ("vpt", None, 15)
    (captures / "vpt.mp4").unlink()
    assert {outcome.status for outcome in update(captures, out, SHORT_SAMPLES).values()} == {"ok"}
    assert {name: table(out, "engine_states", name)["reward"][0] for name in rewards} == rewards
    assert wildworld("inspect", captures / "day2/x/video.mp4", "--json").json["session"] == "day2-x"


def test_logs_that_start_at_different_times(record, captures):
    for take in (1, 2):
        record(
            f"take{take}.mp4",
            f"take{take}.csv",
            t=100 * take + np.arange(2 * STEPS) / 60,
            ammo=[1] * 2 * STEPS,
        )
    assert init(captures).status == 0
    assert [c.spec.rgb.first_frame_ms for c in list_captures(open_store(captures)).values()] == [1e5, 2e5]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"layouts": {}}, "layouts must be a list"),
        ({"layout": [{}]}, "Did you mean layouts"),
        ({"layouts": [{"log": "{session}.csv"}]}, "entry 1 of layouts in captures.json names no pictures"),
        ({"layouts": [{"session": ["take"]}]}, "Did you mean sessions"),
        ({"layouts": [{"name": "take"}]}, "name must have {session} in it"),
        (
            {"layouts": [{"rgb": {"file": f"{d}/{{session}}.mp4"}} for d in "ab"]},
            "two recordings that are the session",
        ),
    ],
)
def test_faulty_layouts(record, captures, description, message):
    record("a/take.mp4", "b/take.mp4")
    (captures / "captures.json").write_text(json.dumps(description))
    with pytest.raises(UsageError, match=message):
        list_captures(open_store(captures))


@needs_shared
def test_a_matroska_file_that_gives_no_rate_gets_that_of_its_frames(captures):
    (captures / "s").mkdir(parents=True)
    shutil.copy(SHARED / "real/videos/sample.mkv", captures / "s")
    assert wildworld("init", captures).json["fps"] == 30
