"""Datasets that Minari itself writes, against what Minari reads back."""

import json

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from tests.support.commands import update, whole_samples, wildworld
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store

LENGTHS = (9, 14)
SHORT = {"filters": {"min_frames": 4}, "bench": {"test_share": 0}}
SCREEN, GREY = spaces.Box(0, 255, (36, 48, 3), np.uint8), spaces.Box(0, 255, (32, 40), np.uint8)
STICK = spaces.Box(-1, 1, (2,))
STATE = spaces.Box(-np.inf, np.inf, (3,))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def samples(space, count):
    if isinstance(space, spaces.Dict):
        return {name: samples(part, count) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(samples(part, count) for part in space)
    return np.stack([space.sample() for _ in range(count)])


@pytest.fixture
def write(captures, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(captures))

    def write(seen, done, name="play-v0", **options):
        seen.seed(0), done.seed(0)
        episodes = [
            EpisodeBuffer(
                observations=samples(seen, steps + 1),
                actions=samples(done, steps),
                rewards=list(np.arange(steps) / 4),
                terminations=[step == steps - 1 and not number for step in range(steps)],
                truncations=[step == steps - 1 and number == 1 for step in range(steps)],
                infos={"lives": list(range(steps + 1))},
            )
            for number, steps in enumerate(LENGTHS)
        ]
        minari.create_dataset_from_buffers(
            name, episodes, observation_space=seen, action_space=done, **options
        )
        return minari.load_dataset(name)

    return write


def flat(actions):
    parts = actions.values() if isinstance(actions, dict) else actions if isinstance(actions, tuple) else None
    return actions if parts is None else np.column_stack([flat(part) for part in parts])


@pytest.mark.parametrize(
    ("storage", "jpeg", "seen", "done"),
    [
        ("hdf5", True, SCREEN, spaces.Discrete(18)),
        ("hdf5", False, spaces.Tuple([GREY, STATE]), spaces.Dict(gear=spaces.Discrete(3), stick=STICK)),
        ("arrow", True, spaces.Dict(screen=SCREEN, state=STATE), spaces.MultiBinary(5)),
        ("arrow", False, SCREEN, STICK),
        ("parquet", True, GREY, spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([4, 4])])),
    ],
)
def test_every_frame_is_what_minari_reads(write, captures, out, storage, jpeg, seen, done):
    dataset = write(seen, done, data_format=storage, jpeg_encoding=jpeg)
    outcomes = update(captures / "play-v0", out, SHORT)
    assert {name: (o.status, o.warnings) for name, o in outcomes.items()} == {
        "episode_000000": ("ok", []),
        "episode_000001": ("ok", []),
    }
    for theirs, ours in zip(dataset, whole_samples(out).values(), strict=True):
        pictures = theirs.observations
        if not isinstance(pictures, np.ndarray):
            pictures, state = pictures.values() if isinstance(pictures, dict) else pictures
            (name,) = (name for name in ours["extras"] if name.startswith("observations."))
            np.testing.assert_array_equal(ours["extras"][name], state)
        np.testing.assert_array_equal(
            ours["rgb"], pictures if pictures.ndim == 4 else pictures[..., None].repeat(3, axis=3)
        )
        np.testing.assert_array_equal(ours["inputs"]["action"][:-1], flat(theirs.actions))
        np.testing.assert_array_equal(ours["reward"][:-1], theirs.rewards)
        np.testing.assert_array_equal(ours["done"][:-1], theirs.terminations | theirs.truncations)
        np.testing.assert_array_equal(ours["extras"]["infos.lives"].ravel(), theirs.infos["lives"])
        assert ours["inputs"]["known"].tolist() == [True] * len(theirs) + [False]


def test_several_datasets_under_one_root_take_its_rate_and_names(write, captures):
    write(SCREEN, spaces.Discrete(2), "atari/pong-v0")
    write(SCREEN, spaces.Discrete(2), "atari/tennis-v0", data_format="arrow")
    (captures / "captures.json").write_text(json.dumps({"fps": 15, "action_names": ["up", "down"]}))
    found = list_captures(open_store(captures))
    assert list(found) == [f"atari-{game}-v0-episode_00000{n}" for game in ("pong", "tennis") for n in (0, 1)]
    assert {(c.spec.fps, c.spec.action_names) for c in found.values()} == {(15, ("up", "down"))}


def test_observations_that_are_no_pictures(write, captures, out):
    write(STATE, STICK)
    done = wildworld("run", captures / "play-v0", "--out", out)
    assert (done.status, "is float32 (3,)" in " ".join(done.stderr.split())) == (2, True)


def test_a_damaged_episode_fails_alone(write, captures, out):
    write(SCREEN, STICK, data_format="arrow")
    file = captures / "play-v0/data/1/part-0.arrow"
    file.write_bytes(file.read_bytes()[:-99])
    good, bad = (outcome for _, outcome in sorted(update(captures / "play-v0", out, SHORT).items()))
    assert (good.status, bad.status) == ("ok", "failed")
    assert "data/1/part-0.arrow is not a whole Arrow file" in bad.error
