"""Actions, rewards and episodes, from a log to `engine_states` and `player_inputs`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.commands import table, update
from tests.support.steps import BUTTONS, FIELDS, actions, step_rows, step_session
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.inputs import edges_of, session_inputs
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.engine.stage import Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.pipeline import open_project
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.sources.logs import reading
from wildworld_assets.tables.curation import ENGINE_STATES


@pytest.fixture
def read(captures, out):
    """Writes a session, and reads its log alone."""

    def read(rows, name="s", **keys):
        step_session(captures / name, rows, **keys)
        project = open_project(captures, out, resolve_thresholds({}))
        session = project.session(capture_at(project.captures, name))
        READ_LOG.compute(session, Writes(session, READ_LOG.fingerprint(session)))
        return session

    return read


def inputs_of(session, every=1):
    log, times_us = session.metadata(ENGINE_STATES), session.read(ENGINE_STATES)["tick_us"].to_numpy()
    edges_us = edges_of(times_us, 30)[::every]
    order = [[name for name in BUTTONS if name in log[kind]] for kind in ("keys", "axes")]
    return session_inputs(session.project.out, session.name, edges_us, *order)


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("kind", ["id", "name", "keys", "axes"])
def test_each_kind_of_action_is_stored_as_logged_and_as_an_input(read, monkeypatch, kind, form):
    monkeypatch.setattr("wildworld_assets.sources.inputs.actions._VALUES_AT_ONCE", 7)
    logged = actions(kind, 20)
    session = read(step_rows(logged, ends=[8]), form=form)
    states, inputs = session.read(ENGINE_STATES), inputs_of(session)
    numbers = actions("id", 20)[:, None] if kind in ("id", "name") else logged
    assert session.metadata(ENGINE_STATES)["action_space"]["kind"] == kind
    assert states["action"].to_list() == numbers.tolist()
    assert (states["reward"].to_list(), states["done"].arg_true().to_list()) == ([*range(1, 21)], [8])
    assert states["extra"][3].to_list() == [{"name": "step", "value": [3], "text": None}]
    assert inputs["known"].all()
    if kind == "axes":
        assert inputs["axes"] == pytest.approx(logged, abs=1e-7)
        return
    held = logged == 1 if kind == "keys" else numbers == np.arange(6)
    before = np.vstack([held[:1] & False, held[:-1]])
    before[9] = False
    assert inputs["held"].tolist() == held.tolist()
    assert inputs["presses"].tolist() == (held & ~before).tolist()
    assert inputs_of(session, 4)["presses"].tolist() == (held & ~before).reshape(5, 4, 6).sum(1).tolist()


def test_a_list_of_columns_has_default_names_beside_a_position(read):
    logged = actions("keys", 10)[:, :3]
    rows = pl.DataFrame(logged, ["a0", "a1", "a2"], orient="row").with_columns(x=1.5, lives=3)
    fields = {"action": ["a0", "a1", "a2"], "npc.list.1.pos": ["x", 0, 0]}
    session = read(rows, form="csv", fields=fields, action_names=None)
    states = session.read(ENGINE_STATES)
    assert session.metadata(ENGINE_STATES)["keys"] == ["action_0", "action_1", "action_2"]
    assert (states["action"].to_list(), states["player_pos"][0].to_list()) == (logged.tolist(), [1.5, 0, 0])
    assert states["extra"][0].struct["name"].to_list() == ["lives"]


def test_extras_are_the_same_by_column_and_by_row(read):
    extras = {
        "word": ["a", None, "7", "nan"],
        "flag": [True, False, None, True],
        "big": [2**60, 1, None, -5],
        "float": [1e300, np.nan, np.inf, None],
        "list": [[1.0, np.inf], [], None, [None, 2.0]],
        "info": [{"lives": 3}, {"lives": None}, None, {"lives": 1}],
    }
    rows = step_rows(actions("id", 4)).with_columns(pl.DataFrame(extras))
    by_column, by_row = read(rows, "a"), read(rows, "b", fields=FIELDS | {"stage": 1})
    assert (
        by_column.read(ENGINE_STATES)
        .drop("session", "stage")
        .equals(by_row.read(ENGINE_STATES).drop("session", "stage"))
    )


def test_the_picture_after_the_last_step_ends_its_episode_and_has_no_input(read):
    session = read(step_rows(actions("id", 10), ends=[3, 9]), frames=11)
    states = session.read(ENGINE_STATES)
    assert [states[name].arg_true().to_list() for name in ("done", "episode_end")] == [[3, 9], [3, 10]]
    assert states.select("tick", "action", "reward").row(-1) == (10, None, None)
    assert inputs_of(session)["known"].tolist() == [True] * 10 + [False]


def test_before_frame_moves_each_step_back_but_never_into_another_episode(read):
    rows = step_rows(np.arange(6)).with_columns(run=pl.Series(["x", "x", "x", "y", "y", "y"]))
    session = read(rows, fields=FIELDS | {"episode": "run"}, action_timing="before_frame")
    states = session.read(ENGINE_STATES)
    assert states["action"].to_list() == [[1], [2], None, [4], [5], None]
    assert states["reward"].to_list() == [2, 3, None, 5, 6, None]
    assert [states[name].arg_true().to_list() for name in ("done", "episode_end")] == [[1], [2]]
    assert "a reward of 5" in session.receipt(ENGINE_STATES).warnings[0]


def test_a_clock_that_starts_again_with_each_episode_runs_on(read):
    rows = step_rows(logged := actions("keys", 10), ends=[4]).with_columns(timestamp=pl.col("step") % 5 * 33)
    session = read(rows)
    assert session.read(ENGINE_STATES)["tick_us"][4:7].to_list() == [132_000, 165_333, 198_333]
    assert inputs_of(session)["held"].tolist() == (logged == 1).tolist()


def changed(column, values, kind="id"):
    return step_rows(actions(kind, len(values))).with_columns(pl.Series(column, values))


BAD_INPUT = {
    "id": (changed("a", [0, 6, 1]), {}, ["steps.parquet, row 2: a is '6'", "from 0 to 5"]),
    "name": (changed("a", ["left", "left", "fier"]), {}, ["row 3: a is 'fier'", "did you mean fire"]),
    "word": (changed("a", ["1", "2", "oops"]), {"form": "csv"}, ["steps.csv, row 3: a is 'oops'"]),
    "uneven": (changed("a", [[0, 1], [1], [1, 1]]), {"form": "jsonl"}, ["row 2", "a list of 2 numbers"]),
    "hole": (changed("a", [[0, 1], [1, None]]), {}, ["row 2", "Write 0"]),
    "names": (changed("a", [[0, 1], [1, 1]]), {}, ["action_names has 6 names", "2 numbers"]),
    "reward": (changed("r", ["1", "much"]), {}, ["row 2: r is 'much'", "a number"]),
    "infinite": (changed("r", [np.inf, 1.0]), {}, ["row 1: r is 'inf'"]),
    "done": (changed("terminated", [0, 2]), {}, ["row 2: terminated is '2'"]),
    "column": (changed("r", [1]), {"fields": FIELDS | {"reward": "steps"}}, ["steps.parquet lacks"]),
    "line": (changed("r", [1]), {"form": "jsonl", "fields": {"action": "aa"}}, ["steps.jsonl lacks"]),
    "time": (changed("timestamp", [0, 33, 5]), {}, ["row 3", "goes back", "fields.episode"]),
    "timing": (changed("r", [1, 2]), {"frames": 3, "action_timing": "before_frame"}, ["2 rows", "3 frames"]),
    "twice": (changed("r", [1]), {"action_names": ["a", "A"]}, ["action_names", "twice"]),
    "no action": (changed("r", [1]), {"fields": {"reward": "r"}}, ["fields.action names no column"]),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_steps_are_refused_with_their_place(read, case):
    rows, keys, words = BAD_INPUT[case]
    with pytest.raises(CaptureError) as refusal:
        read(rows, **keys)
    assert [word for word in words if word not in str(refusal.value)] == []


@pytest.mark.parametrize("kind", ["id", "name", "keys", "axes"])
def test_a_long_log_of_lines_gives_the_same_tables_read_whole_as_line_by_line(
    captures, tmp_path, monkeypatch, kind
):
    info = pl.struct(lives=pl.col("step") // 50, room=pl.lit("hall"), seen=pl.col("step") % 3 == 0)
    extras = {
        "info": info,
        "speed": pl.when(pl.col("step") % 7 > 0).then(0.5),
        "spot": pl.concat_list("r", "r"),
    }
    step_session(captures / "s", step_rows(actions(kind, 500), [199]).with_columns(**extras), form="jsonl")
    whole, found = reading._regular_steps, []
    monkeypatch.setattr(reading, "_regular_steps", lambda *given: found.append(whole(*given)) or found[-1])
    update(captures, tmp_path / "whole")
    assert found[-1].height == 500
    monkeypatch.setattr(reading, "_regular_steps", lambda *_: None)
    update(captures, tmp_path / "lines")
    for name in ("engine_states", "player_inputs"):
        assert_frame_equal(table(tmp_path / "whole", name), table(tmp_path / "lines", name))
