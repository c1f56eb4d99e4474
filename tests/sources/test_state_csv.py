import csv
import io
import os
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.dataset.released_samples import released_row
from tests.support.captures import state
from wildworld_assets.errors import CaptureError
from wildworld_assets.exports.release import write_skeletons, write_state_csv
from wildworld_assets.sources.logs.csv_cells import Sheet
from wildworld_assets.sources.logs.state_columns import Tick, state_columns
from wildworld_assets.sources.released.states import check_rows, read_skeletons, released_states

ROWS = [released_row(step) for step in (0, 3, 12, 25)]


def as_csv(rows=ROWS, *, cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [rows[0], *(map(cell, r.values()) for r in rows)]
    )
    return text.getvalue()


def read(content, skeletons=None):
    sheet = Sheet(content.encode() if isinstance(content, str) else content, "state.csv")
    check_rows(sheet)
    joints = read_skeletons(skeletons, sheet.rows) if skeletons else {}
    return pl.DataFrame(released_states(sheet, joints, fps=30, combat_distance=30))


def test_the_released_columns():
    states = read(as_csv())
    assert states.select("tick", "tick_us", "mode", "player", "weapon_id", "motion_id").rows() == [
        (0, 0, "travel", 1, 4, 3),
        (1, 33333, "travel", 1, 4, 3),
        (2, 66667, "combat", 1, 4, 3),
        (3, 100000, "travel", 1, 4, 4),
    ]
    assert np.isnan(states["camera_pos"].to_numpy()).any(axis=1).tolist() == [False, True, False, False]
    assert states["player_pos"][2].to_list() == [3, 0, 0]
    assert [[m["type_id"] for m in monsters] for monsters in states["monsters"].to_list()] == [
        [21],
        [21],
        [21],
        [],
    ]
    assert states["monsters"][0][0]["cond"] == "angry,tired"
    assert states["npcs"][0][1]["extra"] == [{"name": "sp", "value": [99.25], "text": None}]


def decimal_comma(value):
    return str(value).replace(".", ",") if isinstance(value, float) else str(value)


def numpy_tuple(value):
    return str(tuple(map(np.float32, value))) if isinstance(value, tuple) else str(value)


RESAVED = {
    "byte order mark and CRLF": as_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "semicolons and decimal commas": as_csv(delimiter=";", cell=decimal_comma),
    "UTF-16 with tabs": as_csv(delimiter="\t").encode("utf-16"),
    "carriage returns": as_csv(lineterminator="\r"),
    "empty rows": as_csv(delimiter=";", lineterminator="\r\n;;;\r\n\r\n"),
    "a title": "sep=,\nHunt 12,,\n\n" + as_csv(),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "empty for nan": as_csv(cell=lambda value: "" if value == "nan" else str(value)),
    "ids as floats": as_csv(cell=lambda value: str(float(value) if isinstance(value, int) else value)),
    "NumPy's reprs": as_csv(cell=numpy_tuple),
    "pandas' row numbers": as_csv([{"": number} | row for number, row in enumerate(ROWS)]),
    "an empty margin": as_csv(lineterminator=",,\n"),
    "rounded times": as_csv([row | {"timestamp_ms": "1.76666E+12"} for row in ROWS]),
    "titles as words": as_csv(
        [{title.replace("_", " ").title(): v for title, v in row.items()} for row in ROWS]
    ),
    "capitals": as_csv([{title.upper(): value for title, value in row.items()} for row in ROWS]).replace(
        ".SP", ".sp"
    ),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_reads_the_same(form):
    assert_frame_equal(read(RESAVED[form]), read(as_csv()))


def changed(**cells):
    return as_csv([*ROWS[:2], ROWS[2] | cells, ROWS[3]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a,b\n1,2\n", "no header"),
        (as_csv().splitlines()[0], "no rows"),
        (changed(**{"camera.pos": "(1.0, 2.0)"}), r"line 4: camera.pos is '\(1.0, 2.0\)', not a tuple of 3"),
        (changed(**{"camera.pos": "(1, 2, __import__('os'))"}), "not a tuple of 3"),
        (changed(**{"npc.list.1.hp": "1,500"}), "line 4: npc.list.1.hp is '1,500', not a plain number"),
        (changed(**{"npc.list.1.sp": "1,500"}), "not a plain number"),
        (changed(**{"npc.list.1.motion_id": "3.5"}), "not a whole number"),
        (changed(surplus=1), "more cells than titles"),
        (as_csv().replace("npc.count", "camera.K"), "two columns named camera.K"),
        (as_csv()[:-18], "quote that is not closed"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(content, message):
    with pytest.raises(CaptureError, match=message):
        read(content)


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    file.seek(0)
    return file


def test_joints_follow_the_type_that_holds_an_index():
    rows = [ROWS[0], ROWS[0] | {"monster.list.1.type_id": 22}, ROWS[3]]
    skeletons = archive(m1_21=np.full((3, 2, 3), 21), m1_22=np.full((3, 1, 3), 22), w2_900=np.ones((3, 1, 3)))
    states = read(as_csv(rows), skeletons)
    assert [[m["joints"] for m in ms] for ms in states["monsters"].to_list()] == [
        [[[21] * 3] * 2],
        [[[22] * 3]],
        [],
    ]
    assert [npc["weapon_joints"] for npc in states["npcs"].to_list()[0]] == [[], [[1, 1, 1]]]


def test_nothing_is_unpickled(tmp_path):
    class Tripwire:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(CaptureError, match="never unpickled"):
        read(as_csv(), archive(m1_21=np.array([Tripwire()], object)))
    with pytest.raises(CaptureError, match="no NumPy archive"):
        read(as_csv(), io.BytesIO(pickle.dumps(Tripwire())))
    assert read(as_csv(), archive(notes=np.array([Tripwire()], object))).height == 4
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((5, 2, 3), "5 frames, but state.csv has 4 rows"),
        ((4, 10**9, 3), "1,024 joints"),
        ((4, 2, 3), "damaged"),
    ],
)
def test_a_skeletons_header_is_judged_before_it_is_read(shape, message):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as npz, npz.open("m1_21.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(CaptureError, match=message):
        read(as_csv(), file)


def round_trip(ticks, folder):
    logged = pl.DataFrame(
        state_columns([Tick(n, 1766662504000125 + n * 33333, t) for n, t in enumerate(ticks)], "log")
    )
    write_state_csv(logged, folder / "state.csv")
    write_skeletons(logged, folder / "skeleton.npz")
    with (folder / "skeleton.npz").open("rb") as skeletons:
        assert_frame_equal(read((folder / "state.csv").read_bytes(), skeletons), logged)
    return (folder / "state.csv").read_text()


def test_an_export_reads_back_as_the_same_states(tmp_path):
    ticks = [state(step, party=1 + step % 3) for step in range(6)] + [{}]
    ticks[0]["npc"]["list"][0] |= {
        "velocity": [1e-9, None, -3e20],
        "weapon_joints": [[1, 2, 3]],
        "title": "12 o'clock",
    }
    ticks[1]["npc"]["list"][1] |= {"velocity": 2.5, "type_id": None, "member_id": 2**63 - 1, "buffs": []}
    ticks[2]["monster"]["list"] = [{"type_id": 5, "joints": [[0, 0, 1]]}, *ticks[2]["monster"]["list"]]
    ticks[3] |= {"weather": {"wind": [1, 2], "name": "(calm)"}, "seed": 2**60 + 1, "camera": None}
    round_trip(ticks, tmp_path)


@settings(max_examples=15)
@given(st.text("=+-@'\",;\t\r\n a(é", min_size=1, max_size=6).map(lambda text: text + "x"))
@example('=HYPERLINK("x")')
@example("a;=1+1")
@example("a,'=1")
@example("None")
def test_users_text_stays_text_and_comes_back(tmp_path_factory, text):
    tick = state(0) | {"mode": text, text: text}
    tick["monster"]["list"][0]["cond"] = text
    written = round_trip([tick], tmp_path_factory.mktemp("text"))
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(written), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_negative_number_in_brackets_does_not_turn_positive():
    cells = Sheet(b'x\n2\n(1.5)\n"(1.5,)"\n', "log.csv", ["x"]).anything("x")
    assert cells.rows() == [([2], None), (None, "(1.5)"), ([1.5], None)]
