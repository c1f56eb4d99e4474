"""Recordings of an agent: a video, and a log with a row for each step."""

import json

import numpy as np
import polars as pl

from tests.support.recordings import describe, numbered_video

BUTTONS = ["forward", "back", "left", "right", "fire", "run"]
FIELDS = {"action": "a", "reward": "r", "done": ["terminated", "truncated"]}
SHORT_SAMPLES = {"filters": {"min_frames": 5}}


def actions(kind, count=100, seed=0):
    chance = np.random.default_rng(seed)
    ids = chance.integers(len(BUTTONS), size=count).repeat(2)[:count]
    return {
        "id": ids,
        "name": np.array(BUTTONS)[ids],
        "keys": chance.integers(2, size=(count, len(BUTTONS))),
        "axes": chance.uniform(-1, 1, size=(count, len(BUTTONS))).astype(np.float32),
    }[kind]


def step_rows(logged, ends=()):
    """Step k has the reward k + 1, so that a sum tells which steps are in it."""
    step = np.arange(len(logged))
    return pl.DataFrame(
        {"step": step, "a": logged, "r": step + 1.0, "terminated": np.isin(step, ends), "truncated": False}
    )


def write_rows(path, rows):
    if path.suffix == ".csv":
        lists = [name for name, dtype in rows.schema.items() if dtype.is_nested()]
        rows.with_columns(pl.Series(n, map(json.dumps, rows[n].to_list())) for n in lists).write_csv(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows.iter_rows(named=True)))
    else:
        rows.write_parquet(path)


def step_session(folder, rows, /, *, frames=None, first=0, form="parquet", **keys):
    numbered_video(folder / "video.mp4", frames or rows.height, first=first)
    write_rows(folder / f"steps.{form}", rows)
    describe(
        folder / "session.json", **{"log": f"steps.{form}", "fields": FIELDS, "action_names": BUTTONS} | keys
    )
    return folder
