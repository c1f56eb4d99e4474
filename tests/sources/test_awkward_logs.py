"""Logs with faults that people have met in other tools."""

import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import write_log
from tests.support.commands import update
from tests.support.recordings import describe, numbered_video
from wildworld_assets import open_dataset
from wildworld_assets.curation.inputs import held_keys, inputs_between
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.inputs.collecting import InputLog, input_pieces
from wildworld_assets.sources.logs.reading import table_rows


def rows_of(*lines):
    return list(table_rows(io.BytesIO("\n".join(lines).encode()), "log.csv", ["t"]))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("[1 2 3]", [1, 2, 3]),
        ("[ 1.  -2.5  3e+02]", [1, -2.5, 300]),
        ("[[1 2]\n [3 4]]", [1, 2, 3, 4]),
        ("[1, 2 , 3]", [1, 2, 3]),
        ("(np.float32(1.5), np.float32(2))", [1.5, 2]),
        ("[1, 2 3]", "[1, 2 3]"),
        ("[1 2 ... 9]", "[1 2 ... 9]"),
    ],
)
def test_an_array_keeps_its_numbers_apart(cell, value):
    assert rows_of("t,v", f'0,"{cell}"') == [{"t": 0, "v": value}]


@pytest.mark.parametrize("header", ["t,a,b", "t,a,b,"])
def test_a_separator_may_end_each_row(header):
    assert rows_of(header, '0,"x,y",2,', "1,z,,") == [
        {"t": 0, "a": "x,y", "b": 2},
        {"t": 1, "a": "z", "b": None},
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["t,a,b", "0,1,", "", "1,2", "2,3"], "line 4 has 2 cells for 3 titles"),
        (["t,a,b", "0,1,2,", "1,2,"], "line 3 has 2 cells for 3 titles"),
        (["t,a,b,", "0,1,2,", "1,2,"], "line 3 has 2 cells for 3 titles"),
        (["t;a;b", '0;"1;2";3', '1;"2;3"'], "line 3 has 2 cells for 3 titles"),
        (["t,a,b", "0,1,2", "1,2,3,4"], "more cells than titles in line 3"),
    ],
)
def test_an_uneven_row_is_named(lines, message):
    with pytest.raises(CaptureError, match=message):
        rows_of(*lines)


def test_times_that_do_not_advance_are_called_that(captures, out):
    numbered_video(captures / "s/video.mp4")
    pl.DataFrame({"t": (1.79e9 + np.arange(100) / 30).astype(np.float32)}).write_parquet(
        captures / "s/log.parquet"
    )
    describe(captures / "s/session.json", log="log.parquet", time_unit="s", fields={"timestamp": "t"})
    assert "do not advance" in update(captures, out)["s"].error


def test_an_extra_that_is_text_anywhere_is_text_everywhere(captures, out):
    logs = {
        "a": [{"level": 7 if k < 95 else "boss", "room": 2.5, "ammo": k or "N/A"} for k in range(100)],
        "b": [{"level": 8, "room": "hall", "ammo": 1}] * 100,
    }
    for first, (name, log) in enumerate(logs.items()):
        numbered_video(captures / name / "video.mp4", first=first)
        write_log(captures / name / "log.jsonl", log)
        describe(captures / name / "session.json", log="log.jsonl")
    update(captures, out)
    a, b = (
        item["extras"] for item in open_dataset(out).windows(frames=100, fps=None, size=(8, 8), split=None)
    )
    assert (a["level"][94:96], a["room"][0], b["level"][0], b["room"][0]) == (
        ["7", "boss"],
        "2.5",
        "8",
        "hall",
    )
    np.testing.assert_equal(a["ammo"][:2, 0], [np.nan, 1])


@given(
    holds=st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 90), st.integers(0, 30)), max_size=12),
    edges=st.lists(st.integers(0, 100), min_size=2, max_size=12),
)
def test_the_sparse_keys_are_the_dense_ones(holds, edges):
    log = InputLog("inputs.jsonl", is_exact=True)
    for key, start_us, length_us in holds:
        log.down(start_us, key)
        log.up(start_us + length_us, key)
    rows, edges_us = pl.concat(input_pieces(log.stored(0, 100).rows)).to_arrow(), np.sort(edges)
    dense = inputs_between(rows, edges_us, ["c", "a"])["held"]
    np.testing.assert_equal(held_keys(rows, edges_us, ["c", "a"]), np.nonzero(dense))
