import numpy as np
import pytest

from tests.support.captures import write_video
from tests.support.commands import table, update
from tests.support.recordings import describe, write_events


def play(folder, events=None):
    """Moves for 100 frames, stands for 120, and moves again."""
    noise = np.random.default_rng(0).integers(60, 200, (9, 16), np.uint8).repeat(8, 0).repeat(8, 1)
    describe(folder / "session.json", **({"inputs": "inputs.jsonl"} if events else {}))
    shifts = [*range(100), *[100] * 120, *range(101, 201)]
    write_video(folder / "video.mp4", (np.roll(noise, 2 * shift, axis=1) for shift in shifts))
    if events:
        write_events(folder / "inputs.jsonl", events)


@pytest.mark.parametrize(
    ("rules", "events", "pieces"),
    [
        ({}, None, [(0, [])]),
        ({"idle": {"max_seconds": 3}}, None, [(0, []), (100, ["idle"]), (220, [])]),
        ({"idle": {}}, None, [(0, [])]),
        ({"idle": {"max_seconds": 3}}, [(0, {"mouse": [1, 0]})], [(0, []), (100, ["idle"]), (220, [])]),
        ({"idle": {"max_seconds": 3}}, [(5300, {"mouse": [1, 0]})], [(0, [])]),
        ({"idle": {"max_seconds": 3}}, [(0, {"down": "w"}), (9000, {"up": "w"})], [(0, [])]),
    ],
)
def test_a_long_stand_with_no_input_is_cut_out_if_asked(captures, out, rules, events, pieces):
    play(captures / "s", events)
    update(captures, out, {"filters": {"on_defect": "trim"}, "rules": rules})
    assert table(out, "filtered_samples").select("first_tick", "reasons").rows() == pieces
