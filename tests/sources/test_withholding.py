"""What was typed outside play is stored nowhere, and play loses nothing."""

import io
import json
import shutil
from unittest import mock

import numpy as np
import polars as pl
import pytest

from tests.support.captures import numbered_picture, write_log
from tests.support.commands import document, table, update, wildworld
from tests.support.recordings import (
    describe,
    numbered_video,
    spans,
    stored_inputs,
    vpt_line,
    write_events,
    write_owamcap,
    write_owl,
)
from wildworld_assets import open_dataset
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.recorder import Recorder
from wildworld_assets.sources.logs.events import read_events
from wildworld_assets.storage import open_store
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.versions.typed_keys import refuse_typed_keys, remove_typed_keys, typed_keys_in

SECRET = "hunk7"


def hold(key, start_s, end_s):
    return [(start_s, "down", key), (end_s, "up", key)]


def taps(keys, start_s, step_s=0.1):
    return [
        e for n, key in enumerate(keys) for e in hold(key, start_s + n * step_s, start_s + n * step_s + 0.06)
    ]


def alt_tab(start_s, tabs=1):
    return [*hold("left_alt", start_s, start_s + 0.1 + tabs / 10), *taps(["tab"] * tabs, start_s + 0.1)]


def as_events(events):
    return [(round(seconds * 1000, 3), {way: key}) for seconds, way, key in events]


def stored(*parts, seconds=20):
    lines = [json.dumps({"timestamp_ms": ms, **event}) for part in parts for ms, event in as_events(part)]
    return read_events(io.BytesIO("\n".join(lines).encode()), "inputs.jsonl").stored(0, seconds * 10**6).rows


def pressed(rows):
    return rows.filter(kind="key", x=1)["name"].to_list()


@pytest.mark.parametrize(
    ("away", "withheld"),
    [
        ([alt_tab(2), taps(SECRET, 3), alt_tab(5)], (2, 5.2)),
        ([alt_tab(2, tabs=3), taps("4711", 3), alt_tab(5, tabs=2)], (2, 5.3)),
        ([alt_tab(2), alt_tab(3), taps(SECRET, 4), alt_tab(5)], (2, 5.2)),
        ([alt_tab(2), alt_tab(3), taps([*"4712", "enter"], 4), alt_tab(5)], (2, 5.2)),
        ([alt_tab(2), taps(["mouse_left", *SECRET], 3), taps(["mouse_left"], 5)], (2, 5)),
        ([taps(["left_meta", *SECRET], 2)], (2, 6)),
        ([hold("cmd", 2, 2.2), taps(["tab"], 2.1), taps(SECRET, 3), hold("cmd", 5, 5.2), taps(["tab"], 5.1)], (2, 5.2)),
        ([[(2, "down", "alt"), (2.15, "down", "tab")], taps(SECRET, 3), alt_tab(5)], (2, 5.2)),
        ([[(2, "typing", True), (4, "typing", False)], taps("wasd", 3)], (2, 4)),
        ([[(2, "focused", False), (4, "focused", True)], taps(SECRET, 3)], (2, 4)),
        ([[(2, "known", False), (4, "known", True)], taps(SECRET, 3)], (2, 4)),
        ([taps(["t", *SECRET, "enter"], 2)], (2, 2.6)),
    ],
)  # fmt: skip
def test_time_away_is_unknown_and_play_goes_on_after_it(away, withheld):
    rows = stored(hold("w", 0.5, 1), *away, hold("d", 6, 7), taps("12", 8))
    assert [key for key in pressed(rows) if key != "mouse_left"] == ["w", "d", "1", "2"]
    assert spans(rows, "withheld") == [withheld]
    assert spans(rows, "known") == [(0, withheld[0]), (withheld[1], 20)]


def test_a_player_who_came_back_by_a_click_leaves_again_with_the_next_alt_tab():
    rows = stored(alt_tab(1), taps(["mouse_left"], 2), hold("w", 3, 4), alt_tab(5), taps("4711", 6))
    assert (pressed(rows), spans(rows, "withheld")) == (["mouse_left", "w"], [(1, 2), (5, 20)])


@pytest.mark.parametrize("release", [[], [(3, "up", "w")], [(9, "up", "w")]])
def test_a_key_that_was_down_does_not_stay_down(release):
    motion = [(seconds, "mouse", [1, 0]) for seconds in (1, 3, 6)]
    rows = stored([(1, "down", "w")], release, motion, alt_tab(2), taps(SECRET, 3), alt_tab(5))
    assert (spans(rows, "key"), spans(rows, "mouse")) == ([("w", 1, 2)], [(1, 1), (6, 6)])


@pytest.mark.parametrize(
    "play",
    [
        [taps("wasdwdsaadws" * 8, 1, 0.07), taps(["enter"], 8)],
        [taps([*"1234567890" * 3, "enter"], 1)],
        [hold("w", 1, 9), taps(["tab"] * 5, 2), hold("shift", 3, 5), taps(["tab"], 4)],
        [taps(["alt", "tab", "alt", "tab"], 1), hold("tab", 3, 4), taps(["alt"], 3.5), taps("qerf", 5)],
        [taps("hjklyubn", 1), taps([*"hjklkj", "enter"], 5)],
        [[(0, "typing", False)], taps([*"typing", "enter"], 1)],
    ],
)
def test_play_loses_nothing(play):
    rows = stored(*play)
    assert len(pressed(rows)) == sum(way == "down" for part in play for _, way, _ in part)
    assert spans(rows, "known") == [(0, 20)]


def test_mashing_straight_after_the_return_is_play():
    rows = stored(alt_tab(1), taps(SECRET, 2), alt_tab(3), taps("wasd123qe", 3.3))
    assert "".join(pressed(rows)) == "wasd123qe"


def test_keys_from_before_and_after_the_footage_are_not_stored():
    rows = stored(taps(SECRET, -5), hold("w", -1, 1), taps(SECRET, 25))
    assert (spans(rows, "key"), spans(rows, "known")) == ([("w", -1, 1)], [(0, 20)])


def owa_keys(events):
    ways = {"down": "press", "up": "release"}
    return [(s, "keyboard", {"event_type": ways[way], "vk": ord(key.upper())}) for s, way, key in events]


def owa_windows(looks):
    rects = {"g": [0, 0, 900, 600], "b": [1000, 0, 1900, 600]}
    return [
        (second, "window", {"title": f"{look} {second}", "hWnd": ord(look), "rect": rects[look]})
        for second, look in enumerate(looks)
    ]


@pytest.mark.parametrize(("has_clicks", "withheld"), [(False, (2, 8)), (True, (2.5, 7.5))])
def test_owamcap_withholds_other_windows_even_if_they_had_most_of_the_time(captures, has_clicks, withheld):
    clicks = [
        (
            seconds + (not is_down) / 20,
            "mouse",
            {"event_type": "click", "x": x, "y": 9, "button": "left", "pressed": is_down},
        )
        for seconds, x in ((2.5, 1500), (7.5, 400))
        for is_down in (True, False)
        if has_clicks
    ]
    keys = owa_keys([*hold("w", 0.2, 0.9), *taps(SECRET, 2.7), *taps(SECRET, 6.9), *taps("e", 8.2)])
    listed = [(3, "keyboard/state", {"buttons": [ord("K")]})]
    write_owamcap(captures, list(range(9)), owa_windows("gggbbbbbg") + keys + clicks + listed)
    rows = stored_inputs(captures, "play", 9)
    assert set(rows["name"].drop_nulls()) - {"mouse_left"} == {"w", "e"}
    assert spans(rows, "withheld") == [withheld]


def test_owl_control_tells_of_the_focus_up_to_a_second_late(captures):
    keys = [*taps("w", 0.1), *taps(SECRET, 1.2), *taps("d", 3.1)]
    events = [(s, "KEYBOARD", f"[{ord(key.upper())},{json.dumps(way == 'down')}]") for s, way, key in keys]
    write_owl(captures / "s", sorted([(2, "UNFOCUS", "[]"), (3, "FOCUS", "[]"), *events]))
    rows = stored_inputs(captures, "s", 4)
    assert (pressed(rows), spans(rows, "withheld")) == (["w", "d"], [(1, 3)])


def test_vpt_withholds_text_fields_and_keeps_the_inventory(captures, out):
    def typed(text, **more):
        return [vpt_line([key], chars=key, isGuiOpen=True, **more) for key in text]

    walk, click = [vpt_line("w", chars="w")] * 20, vpt_line(buttons=[0], isGuiOpen=True, isGuiInventory=True)
    chat = [vpt_line("t"), *typed("sad"), vpt_line(["enter"], isGuiOpen=True), vpt_line(["enter"])]
    swaps = [
        vpt_line("e"),
        click,
        *typed("1234", isGuiInventory=True, dx=9),
        *typed("e", isGuiInventory=True),
    ]
    search = [click, *typed("hunk", isGuiInventory=True), click]
    lines = [*walk, *chat, *walk, *swaps, *walk, *search, *walk, *typed("8686"), *walk]
    numbered_video(captures / "p.mp4", len(lines), 20)
    write_log(captures / "p.jsonl", lines)
    update(captures, out)
    rows = table(out, "player_inputs")
    assert set(rows["name"].drop_nulls()) == {*"wte1234", "mouse_left"}
    assert spans(rows, "withheld") == [(1.05, 1.25), (3.7, 3.9), (4.95, 5.15)]


def test_a_log_of_ticks_and_its_extras_and_the_report(captures, out):
    def tick(k):
        is_away = 40 <= k < 70
        keys = ["alt", "tab"] if k in (40, 69) else [SECRET[k % 5]] if is_away else ["w"]
        extras = {"title": "Bank" if is_away else "Game", "last_key": ord(keys[0][0]), "ammo": 5}
        return {"input": {"keys": keys}, "keyboard": {"chars": keys[0]}, **extras}

    numbered_video(captures / "s/video.mp4")
    write_log(captures / "s/log.jsonl", map(tick, range(100)))
    describe(captures / "s/session.json", log="log.jsonl")
    assert "1.0 s of the input in log.jsonl is withheld" in update(captures, out)["s"].warnings[0]
    dataset = open_dataset(out)
    item = dataset.windows(frames=33, fps=10, size=(8, 8), split=None)[0]
    assert (dataset.keys, np.flatnonzero(~item["inputs"]["known"]).tolist()) == (["w"], list(range(13, 24)))
    assert (set(item["extras"]), set(item["extras"]["title"])) == (
        {"ammo", "last_key", "title"},
        {"Game", ""},
    )
    assert (np.nanmin(item["extras"]["last_key"]), item["extras"]["ammo"].min()) == (ord("w"), 5)
    assert document(out, "statistics/statistics.json")["withheld_input"] == {"seconds": 1, "sessions": 1}
    assert "1.0 s of input in 1 session is withheld" in (out / "statistics/report.html").read_text()


def test_the_games_word_holds_for_a_key_loggers_events(captures, out):
    numbered_video(captures / "s/video.mp4")
    pl.select(chat=pl.int_range(100).is_between(30, 59)).write_csv(captures / "s/log.csv")
    write_events(captures / "s/inputs.jsonl", as_events([*taps("w", 0.5), *taps("hu", 1.5)]))
    describe(
        captures / "s/session.json", log="log.csv", inputs="inputs.jsonl", fields={"input.typing": "chat"}
    )
    assert len(update(captures, out)["s"].warnings) == 1
    rows = table(out, "player_inputs")
    assert (pressed(rows), spans(rows, "withheld")) == (["w"], [(1, 2)])


def test_the_recorder_never_writes_them(tmp_path):
    given = [{"keys": ["w"]}, {"keys": ["w", "h"], "mouse": [1, 1], "typing": True}, {"keys": {"w", "h"}}]
    with Recorder(tmp_path / "s", fps=30, sync="index") as recorder:
        for step, inputs in enumerate([*given, {"keys": ["k"], "focused": False}]):
            recorder.tick({}, inputs)
            recorder.frame(np.dstack([numbered_picture(step)] * 3)[..., :3])
    written = [json.loads(line)["input"] for line in (tmp_path / "s/state.jsonl").read_text().splitlines()]
    assert written == [{"keys": ["w"]}, {"typing": True}, {"keys": ["w"]}, {"focused": False}]


def key_names_in(out):
    names = set()
    for path in out.rglob("*.parquet"):
        rows = pl.read_parquet(path)
        names.update(rows["keys"].explode() if "keys" in rows else ())
        names.update(*(rows[column] for column in ("name", "key") if column in rows))
    return names


def test_an_older_output_is_cleaned_and_its_version_says_what_it_holds(captures, out):
    for first, name in enumerate(["stays", "goes"]):
        numbered_video(captures / name / "video.mp4", first=first)
        events = [*hold("w", 0, 0.5), *alt_tab(1), *taps(SECRET, 1.5), *alt_tab(2.5)]
        write_events(captures / name / "inputs.jsonl", as_events(events))
        describe(captures / name / "session.json", inputs="inputs.jsonl")
    with (
        mock.patch.dict(vars(READ_LOG), code_version=2),
        mock.patch("wildworld_assets.sources.inputs.collecting.not_play", return_value=[]),
    ):
        update(captures, out)
        assert wildworld("freeze", "v1", "--out", out).status == 0
    live = Output(open_store(out))
    assert typed_keys_in(live, open_version(live, "v1")).is_certain

    shutil.rmtree(captures / "goes")
    update(captures, out)
    frozen = {path: path.read_bytes() for path in (out / "versions").rglob("*.*")}
    (warning,) = remove_typed_keys(live)
    assert "version v1 holds keys that were typed" in warning
    assert {path: path.read_bytes() for path in frozen} == frozen
    with pytest.raises(UsageError, match="wildworld freeze NEW_NAME"):
        refuse_typed_keys(live, open_version(live, "v1"))

    assert wildworld("freeze", "v2", "--out", out).status == 0
    shutil.rmtree(out / "versions/v1")
    assert remove_typed_keys(live) == []
    assert key_names_in(out) & {"w", *"hunk"} == {"w"}
    assert open_dataset(out, version="v2").keys == ["w"]


@pytest.mark.parametrize(
    ("events", "held", "known"),
    [
        ([(1, "down", "KeyW"), (2, "up", "w")], [("w", 1, 2)], [(0, 20)]),
        ([(1, "down", "!"), (2, "up", "1")], [("!", 1, 2)], [(0, 20)]),
        ([(1, "down", "\x17"), (2, "up", "w")], [("w", 1, 2)], [(0, 20)]),
        ([(1, "down", "shift"), (2, "up", "Key.shift_r")], [("shift", 1, 2)], [(0, 20)]),
        ([*hold("LShift", 1, 3), *hold("RShift", 2, 4)], [("shift", 1, 3), ("shift", 2, 4)], [(0, 20)]),
        ([(s, "down", "w") for s in (1, 1.5, 1.55, 1.6)], [("w", 1, 1.65)], [(0, 20)]),
        ([(1, "down", "e"), *hold("e", 6, 7)], [("e", 1, 1.1), ("e", 6, 7)], [(0, 1.1), (6, 20)]),
        ([(1, "down", "e")], [("e", 1, 1.1)], [(0, 1.1)]),
        ([(15, "down", "w")], [("w", 15, 20)], [(0, 20)]),
        ([*hold("w", 1, 1.5), *hold("w", 1.5, 1.54), *hold("w", 1.54, 2)], [("w", 1, 2)], [(0, 20)]),
        ([*hold("w", 1, 1.5), *hold("w", 1.53, 2)], [("w", 1, 1.5), ("w", 1.53, 2)], [(0, 20)]),
    ],
)
def test_releases_that_were_renamed_lost_or_only_a_repeat(events, held, known):
    rows = stored(events)
    assert (spans(rows, "key"), spans(rows, "known")) == (held, known)
