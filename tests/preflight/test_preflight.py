import json
import os

import numpy as np
import pytest

from tests.support.captures import (
    clock_picture,
    make_capture,
    state,
    time_ms,
    write_log,
    write_spec,
    write_video,
)
from tests.support.commands import wildworld, write_times

TICKS = 150


@pytest.fixture
def folder(captures):
    return make_capture(captures / "s", TICKS)


def faults(folder):
    done = wildworld("inspect", folder, "--json")
    found = [finding for finding in done.json["findings"] if finding["level"] != "ok"]
    assert all(finding["remedy"] for finding in found)
    assert done.status == (not done.json["sound"]) == any(finding["level"] == "error" for finding in found)
    return {finding["topic"]: f"{finding['message']} {finding['remedy']}" for finding in found}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sound_rig_has_no_faults_and_nothing_is_written(folder, encoding):
    (folder / "state.jsonl").write_text((folder / "state.jsonl").read_text(), encoding)
    before = write_times(folder.parent.parent)
    assert faults(folder) == {}
    assert "typically -3.0 ms off" in " ".join(wildworld("inspect", folder).stdout.split())
    assert write_times(folder.parent.parent) == before


def drifting(folder):
    write_video(folder / "clock.mkv", (clock_picture(f"{time_ms(s) + 10 - s / 6:.1f}") for s in range(TICKS)))


def logging(change):
    """Rewrites the log. `change` gives a step's tick, or None for none."""
    ticks = (change(step, state(step)) for step in range(TICKS))
    return lambda folder: write_log(folder / "state.jsonl", [tick for tick in ticks if tick is not None])


def in_centimetres(step, tick):
    tick["npc"]["list"][0]["pos"][0] = 15.0 * step
    return tick


def close_camera(step, tick):
    tick["camera"]["pos"][2] = 1.0
    return tick


def untagged_full_range(folder):
    planes = np.full((108, 128), 128, np.uint8)
    planes[:30] = 0
    header = b"YUV4MPEG2 W128 H72 F30:1 C420mpeg2\n"
    (folder / "rgb.y4m").write_bytes(header + (b"FRAME\n" + planes.tobytes()) * TICKS)
    write_spec(folder, rgb={"file": "rgb.y4m"})


@pytest.mark.parametrize(
    ("topic", "words", "spoil"),
    [
        ("frame rate", "30.00 a second", lambda folder: write_spec(folder, fps=25)),
        ("colour range", "looks full range", untagged_full_range),
        ("codes", "0.0%", lambda folder: write_spec(folder, clock={"file": "rgb.mp4"})),
        (
            "clock offset",
            "1 h 0 min behind",
            lambda f: write_log(f / "state.jsonl", [state(108_000), state(108_001)]),
        ),
        ("clock drift", "moves by", drifting),
        # A whole period in each stretch, so that all three have the same median offset.
        (
            "clock drift",
            "moves by -19.",
            logging(lambda s, t: t | {"timestamp_ms": time_ms(s) + s * 2 / 3}),
        ),
        ("log breaks", "3 gaps and 0 torn", logging(lambda step, tick: tick if step % 40 != 39 else None)),
        ("log breaks", "0 gaps and 3 torn", logging(lambda step, tick: tick if step % 40 != 39 else "torn")),
        (
            "log fields",
            "of ticks",
            logging(lambda step, tick: tick | {"camera": None} if step % 50 else tick),
        ),
        (
            "log breaks",
            "steps back 1 time",
            logging(lambda step, tick: state(step - 2) if step > 80 else tick),
        ),
        ("camera", "typically 1 units", logging(close_camera)),
        ("movement", "moves 15 units", logging(in_centimetres)),
        ("luma", "100% of frames", lambda folder: make_capture(folder, TICKS, dark=range(TICKS))),
        (
            "log rate",
            "66.7 ms",
            lambda folder: write_log(folder / "state.jsonl", map(state, range(0, TICKS, 2))),
        ),
        (
            "log fields",
            "lacks",
            lambda f: write_log(f / "state.jsonl", [state(s) | {"mode": None} for s in range(TICKS)]),
        ),
        ("capture", "rgb.mp4 will not open", lambda folder: os.truncate(folder / "rgb.mp4", 99)),
        (
            "capture",
            "fps is missing",
            lambda folder: (folder / "session.json").write_text(json.dumps({"format": 1})),
        ),
    ],
)
def test_each_fault_is_found(folder, topic, words, spoil):
    spoil(folder)
    assert words in faults(folder)[topic]


def test_late_depth_is_found_and_the_remedy_mends_it(folder):
    rng = np.random.default_rng(0)
    scene = np.tile((128 + 100 * np.sin(np.arange(2000) / 20)).astype(np.uint8), (72, 1))
    pictures = [scene[:, x : x + 128].copy() for x in np.repeat(rng.integers(0, 9, 50), 3).cumsum()]
    write_video(folder / "rgb.mp4", pictures)
    write_video(folder / "depth.mkv", pictures[:1] * 3 + pictures, codec="ffv1", pix_fmt="gray")
    write_spec(folder, depth={"file": "depth.mkv"})
    finding = faults(folder)["depth lag"]
    assert "3 frames after" in finding
    write_spec(folder, depth={"file": "depth.mkv", "start_ms": int(finding.split("Add ")[1].split()[0])})
    assert faults(folder) == {}


def test_depth_that_pairs_with_no_frame_is_an_error(folder):
    write_spec(folder, depth={"file": "rgb.mp4", "start_ms": 60_000})
    assert "0.0% of RGB frames" in faults(folder)["depth frames"]
    assert wildworld("inspect", folder).status == 1


@pytest.mark.parametrize("seed", range(3))
def test_jitter_is_not_taken_for_drift(folder, seed):
    jitter_ms = np.random.default_rng(seed).uniform(-7, 7, TICKS)
    logging(lambda step, tick: tick | {"timestamp_ms": time_ms(step) + jitter_ms[step].item()})(folder)
    assert faults(folder) == {}
