"""Logs in NPZ and HDF5, and logs that hold their own pictures."""

import zipfile

import h5py
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.test_pictures import png
from tests.support.commands import table, update
from tests.support.recordings import describe, numbered_video
from tests.support.steps import BUTTONS, FIELDS, SHORT_SAMPLES, actions, step_rows, step_session
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.errors import CaptureError
from wildworld_assets.preflight.dry_run import with_its_log_read
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage import open_store
from wildworld_assets.tables.curation import ENGINE_STATES

STEPS = 20


def write_arrays(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values.astype("S") if np.asarray(values).dtype.kind == "U" else values


def steps(kind="id", **more):
    logged = actions(kind, STEPS)
    rows = step_rows(logged, ends=[9])
    return {title: rows[title].to_numpy() for title in rows.columns} | {"a": logged} | more


def array_session(folder, arrays, form="npz", frames=STEPS, **keys):
    numbered_video(folder / "video.mp4", frames)
    write_arrays(folder / f"steps.{form}", arrays)
    describe(
        folder / "session.json", **{"log": f"steps.{form}", "fields": FIELDS, "action_names": BUTTONS} | keys
    )
    return folder


def read(folder):
    """Its `engine_states`, and the warnings."""
    capture = capture_at(open_store(folder.parent), folder.name)
    with with_its_log_read(capture, resolve_thresholds(None)) as session:
        return session.read(ENGINE_STATES), session.required_receipt(ENGINE_STATES).warnings


def extra(states, name):
    entries = states["extra"].explode().struct.unnest().filter(name=name)
    return entries["value"].to_list() if entries["value"].count() else entries["text"].to_list()


@pytest.mark.parametrize("form", ["npz", "h5"])
@pytest.mark.parametrize("kind", ["id", "name", "keys", "axes"])
def test_arrays_give_what_parquet_gives(captures, kind, form):
    expected, _ = read(step_session(captures / "p", step_rows(actions(kind, STEPS), ends=[9])))
    states, warnings = read(array_session(captures / "s", steps(kind), form))
    assert_frame_equal(states.drop("session"), expected.drop("session"), check_exact=True)
    assert warnings == []


@pytest.mark.parametrize("spelling", ["agent/a", "agent.a"])
def test_groups_records_and_other_byte_orders(captures, spelling):
    arrays = steps(seed=7, grid=np.ones((STEPS, 2, 2), np.float16))
    arrays["agent/a"] = arrays.pop("a").astype(">i2")
    arrays["hero"] = np.rec.fromarrays([np.arange(STEPS)], names="ammo")
    states, _ = read(array_session(captures / "s", arrays, "h5", fields=FIELDS | {"action": spelling}))
    assert states["action"].list.first().to_list() == actions("id", STEPS).tolist()
    assert extra(states, "hero.ammo") == [[step] for step in range(STEPS)]
    assert (extra(states, "seed"), extra(states, "grid")) == ([[7]] * STEPS, [[1] * 4] * STEPS)


@pytest.mark.parametrize("fields", [{}, {"npc.list.1.hp": "health"}])
def test_the_last_observation_goes_with_the_last_picture(captures, fields):
    arrays = steps(health=np.arange(STEPS + 1), ammo=np.arange(STEPS + 1))
    states, warnings = read(array_session(captures / "s", arrays, frames=STEPS + 1, fields=FIELDS | fields))
    assert (extra(states, "ammo"), warnings) == ([[step] for step in range(STEPS + 1)], [])
    assert states["reward"].to_list() == [*range(1, STEPS + 1), None]


def test_what_is_not_kept_is_named(captures):
    arrays = steps(infos=np.array([{}] * STEPS), depth=np.zeros((STEPS, 40, 40)), goals=np.zeros(3), fps=30)
    _, (warning,) = read(array_session(captures / "s", arrays))
    assert warning.endswith(
        "infos (holds Python objects, which are never unpickled), depth (holds pictures, or the like) and "
        "goals (has 3 rows)."
    )


@pytest.mark.parametrize("form", ["npz", "h5", "parquet"])
def test_a_log_that_holds_its_pictures(captures, out, form):
    pictures = np.random.default_rng(0).integers(0, 256, (STEPS, 16, 24, 3), np.uint8)
    (captures / "s").mkdir(parents=True)
    if form == "parquet":
        seen = pl.struct(rgb=pl.Series(list(map(png, pictures))), ammo=pl.lit(5))
        step_rows(actions("id", STEPS)).with_columns(obs=seen).write_parquet(captures / "s/steps.parquet")
    else:
        write_arrays(captures / f"s/steps.{form}", steps(**{"obs/rgb": pictures, "obs/ammo": 5}))
    describe(captures / "s/session.json", rgb={"column": "obs.rgb"}, log=f"steps.{form}", fields=FIELDS)
    outcome = update(captures, out, SHORT_SAMPLES)["s"]
    assert (outcome.status, outcome.warnings) == ("ok", [])
    names = table(out, "engine_states")["extra"].explode().struct["name"]
    assert set(names) == {"step", "obs.ammo"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": np.array([{}] * STEPS)}, "the array a of steps.npz holds Python objects"),
        ({"r": np.zeros(STEPS - 1)}, "steps.npz has 19 rows of r, but 20 of"),
        ({"r": np.zeros(STEPS, complex)}, "holds complex128 values"),
        ({"terminated": np.arange(STEPS)}, "steps.npz, row 3: terminated is '2'"),
        ({name: np.zeros(0) for name in steps()}, "steps.npz has no rows"),
    ],
)
def test_a_faulty_array_is_refused(captures, changes, message):
    with pytest.raises(CaptureError, match=message):
        read(array_session(captures / "s", steps(**changes)))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**12,), "2,000,000 ticks"), ((10**6, 10**6), "cells"), ((10**6, 190), "unpacked")],
)
def test_a_declared_size_is_checked_before_anything_is_read(captures, shape, message):
    folder = array_session(captures / "s", {}, "h5", fields={"action": "a"})
    with h5py.File(folder / "steps.h5", "w") as file:
        file.create_dataset("a", shape, float, chunks=True, compression="gzip")[0] = 1
    with pytest.raises(CaptureError, match=message):
        read(folder)


def test_a_file_that_is_cut_off_or_links_to_another(captures):
    folder = array_session(captures / "s", steps())
    (folder / "steps.npz").write_bytes((folder / "steps.npz").read_bytes()[:-40])
    assert not zipfile.is_zipfile(folder / "steps.npz")
    with pytest.raises(CaptureError, match=r"steps\.npz is not a whole NPZ file"):
        read(folder)
    write_arrays(captures / "other.h5", steps())
    folder = array_session(captures / "t", steps(a=h5py.ExternalLink("../other.h5", "a")), "h5")
    with pytest.raises(CaptureError, match="is a link to another file"):
        read(folder)
