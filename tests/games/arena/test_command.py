import subprocess
import sys

import numpy as np
import pytest

from tests.recorder import reading
from tests.support.commands import WILDWORLD, document, update, wildworld
from wildworld_assets import open_dataset


def record_arena(captures, *options):
    return wildworld("record", "arena", "--to", captures, *options)


def test_a_recording_reaches_the_loader_with_depth_at_its_joints(captures, out):
    assert record_arena(captures, "--seconds", 3, "--encoder", "libx264").status == 0
    assert reading.file_names(captures / "arena-0000") == reading.SESSION_FILES
    update(captures, out)
    window = open_dataset(out).windows(frames=30, size=None, depth="world", split=None)[0]
    poses, (focal, _, *centre) = window["camera"]["camera_to_world"], window["camera"]["K"][0]
    chest = np.einsum("fi,fij->fj", window["joints"][:, 0, 1] - poses[:, :3, 3], poses[:, :3, :3])
    columns, rows = (chest[:, :2] / chest[:, 2:] * focal + centre).astype(int).T
    assert np.median(chest[:, 2] - window["depth"][range(30), rows, columns]) == pytest.approx(0.2, abs=0.05)
    assert window["inputs"]["held"].any()


def test_a_missing_extra_or_library_is_named_and_nothing_is_written(captures, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "panda3d", None)
        assert "--extra arena" in record_arena(captures).stderr
    # Without any driver's description, EGL finds none.
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(captures / "absent.json"))
    finished = subprocess.run(
        [WILDWORLD, "record", "arena", "--to", captures], capture_output=True, text=True
    )
    assert (finished.returncode, "apt-get install libegl1" in finished.stderr) == (2, True)
    assert not captures.exists()


@pytest.mark.slow
def test_the_demo_gives_a_benchmark_that_can_tell_models_apart(out):
    assert wildworld("demo", "--game", "arena", "--out", out).status == 0
    statistics = document(out, "statistics/statistics.json")
    assert statistics["kept_frames"] > 0.5 * statistics["recorded_frames"]
    assert wildworld("bench", "inputs", "--size", "272x480", "--out", out).status == 0
    results = wildworld("bench", "score", "--out", out, "--json").json
    true, frozen = (row["metrics"]["state_alignment"]["value"] for row in results["references"].values())
    assert true > frozen + 15
    assert results["cannot_tell_models_apart"] == []
    assert list(results["references"]["true_video"]["by_half"]) == ["cooperative", "one_on_one"]
