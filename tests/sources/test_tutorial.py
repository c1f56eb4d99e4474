"""docs/your-data.md, as a reader would follow it."""

import json
import math
from pathlib import Path

import pytest

from tests.support.captures import write_video
from tests.support.commands import code_blocks, run_commands_of
from tests.support.recordings import ROOM_FOCAL, ROOM_SIZE, camera_rows, room_pictures, walk

PAGE = "docs/your-data.md"


def test_from_a_video_and_a_csv_to_a_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("recordings")).mkdir()
    fov = math.degrees(2 * math.atan(ROOM_SIZE[0] / 2 / ROOM_FOCAL))
    for take in (1, 2):
        write_video(folder / f"take{take}.mp4", room_pictures(*walk(100, take)))
        log = camera_rows(*walk(100, take)).with_columns(fov=fov, key_w=1, mouse_dx=2, mouse_dy=0, ammo=9)
        log.select(code_blocks(PAGE, "csv")[0].strip().split(",")).write_csv(folder / f"take{take}.csv")
    drafted, *_ = run_commands_of(PAGE)
    assert drafted.json == json.loads(code_blocks(PAGE, "json")[0])

    pytest.importorskip("torch")
    exec(code_blocks(PAGE, "python")[0], names := {})
    batch = names["batch"]
    assert (batch["rgb"].shape, batch["extras"]["ammo"].shape) == ((4, 16, 72, 128, 3), (4, 16, 1))
    assert batch["inputs"]["mouse"][..., 0].tolist() == [[6] * 16] * 4
