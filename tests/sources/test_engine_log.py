import io
import json

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from tests.support.captures import state
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.logs import engine_log
from wildworld_assets.sources.logs.engine_log import EngineLog

LINES = [json.dumps(state(step, party=2)) for step in range(3)]


def read(content):
    log = EngineLog(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "state.jsonl")
    return pl.DataFrame(pa.concat_tables(log.batches())), log.warnings


def one_tick(**fields):
    return read(json.dumps({"timestamp_ms": 1, **fields}))[0].row(0, named=True)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode("utf-8-sig"),
        "\r\n".join(LINES).encode("utf-16"),
        "\r\n".join(LINES).encode("utf-16-be"),
        "\n" + "\n  \n\n".join(LINES) + "\n\n",
        "\n".join(json.dumps(json.loads(line, parse_int=str, parse_float=str)) for line in LINES),
    ],
    ids=["byte order mark", "utf-16", "utf-16 with no mark", "blank lines", "numbers as strings"],
)
def test_other_spellings_give_the_same_table(content):
    table, warnings = read(content)
    assert_frame_equal(table, read("\n".join(LINES))[0])
    assert (table["tick_us"][1], warnings) == (1_766_662_504_033_333, [])


def test_torn_lines_keep_their_tick_numbers():
    lines = [LINES[0], "", LINES[1][:50], "[1]", '{"timestamp_ms": NaN}', LINES[2], "\0" * 5 * 2**20]
    table, [warning] = read("\n".join(lines))
    assert table["tick"].to_list() == [0, 4]
    assert "4 lines" in warning
    assert "line 3, 4, 5, 7" in warning


def test_what_is_absent_null_nan_or_misshapen_is_unknown():
    npc = {
        "hp": float("nan"),
        "pos": [1, None, "x"],
        "rot": [1],
        "motion_id": 3.0,
        "joints": [None, [1, 2, 3]],
    }
    tick = one_tick(stage="nowhere", camera=None, npc={"list": [npc, None]}, monster=7)
    [npc] = tick["npcs"]
    assert (tick["stage"], tick["monsters"], tick["motion_id"], npc["hp"]) == (None, [], 3, None)
    assert str((tick["camera_pos"], npc["pos"])) == "([nan, nan, nan], [1.0, nan, nan])"
    assert str(npc["joints"]) == "[[nan, nan, nan], [1.0, 2.0, 3.0]]"


@pytest.mark.parametrize(
    ("joint", "expected"),
    [
        ([0.5, -2, "3"], "[0.5, -2.0, 3.0]"),
        ([None, [1], 1], "[nan, nan, 1.0]"),
        ([1e39, float("-inf"), 1], "[nan, nan, 1.0]"),
        ([10**400, 1, 1], "[nan, 1.0, 1.0]"),
        *((joint, "[nan, nan, nan]") for joint in ([], [1, 2], [1, 2, 3, 4], "123", dict.fromkeys("123"), 7)),
    ],
)
def test_an_odd_joint_keeps_its_place_and_spoils_no_other(joint, expected):
    monsters = [{"weapon_joints": [joint, [4, 5, 6]], "joints": "none"}, {"weapon_joints": [[7, 8, 9]]}]
    first, second = one_tick(monster={"list": monsters})["monsters"]
    assert str(first["weapon_joints"]) == f"[{expected}, [4.0, 5.0, 6.0]]"
    assert (first["joints"], first["extra"], second["weapon_joints"]) == ([], [], [[7, 8, 9]])


@pytest.mark.parametrize(("tracking", "player"), [(None, 0), ("8", 1), (2**60 + 1, 2), (9, None)])
def test_the_player_is_the_tracked_entry(tracking, player):
    members = [{"member_id": member_id} for member_id in (2**60, 8, 2**60 + 1)]
    assert one_tick(npc={"tracking": tracking, "list": members})["player"] == player


def test_an_unsigned_handle_keeps_its_bits():
    assert one_tick(npc={"list": [{"member_id": 2**64 - 2}]})["npcs"][0]["member_id"] == -2


def test_undeclared_fields_are_kept():
    tick = one_tick(wind=[1, 2], sky={"kind": "rain"}, wet=True, seed=2**60, gone=None, camera={"fov": "90"})
    assert {entry["name"]: entry["value"] or entry["text"] for entry in tick["extra"]} == {
        "wind": [1, 2],
        "sky.kind": "rain",
        "wet": [1],
        "seed": str(2**60),
        "camera.fov": [90],
    }


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"note": "x" * 2**22}, "4 MiB"),
        ({"deep": json.loads("[" * 32 + "]" * 32)}, "32 levels"),
        ({"npc": {"list": [{}] * 200}, "monster": {"list": [{}] * 57}}, "256 entities"),
        ({"monster": {"list": [{"joints": [[0, 0, 0]] * 1025}]}}, "1,024 joints"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_is_named(fields, limit):
    with pytest.raises(CaptureError, match=rf"state\.jsonl is over the limit of {limit}"):
        one_tick(**fields)


def test_what_is_just_within_the_limits_is_read():
    tick = one_tick(deep=json.loads("[" * 31 + "]" * 31), note="[" * 99, npc={"list": [{}] * 256})
    assert len(tick["npcs"]) == 256


def test_too_many_ticks(monkeypatch):
    monkeypatch.setattr(engine_log, "MAX_TICKS", 2)
    with pytest.raises(CaptureError, match="limit of 2 ticks"):
        read("\n".join(LINES))


@pytest.mark.parametrize("content", ["", "\n\n", "time,x\n1,2\n"])
def test_no_usable_line(content):
    with pytest.raises(CaptureError, match=r"state\.jsonl has no usable line"):
        read(content)


def test_the_mode_is_read_in_any_case():
    assert [one_tick(mode=mode)["mode"] for mode in (" Combat", "", 3)] == ["combat", None, None]
