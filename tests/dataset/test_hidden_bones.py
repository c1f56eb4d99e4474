import av
import numpy as np
import pytest

from tests.support.captures import SIZE, make_capture, write_video
from tests.support.commands import update, wildworld
from wildworld_assets import open_dataset


def behind_a_wall(folder):
    make_capture(folder, 160, depth=True)
    write_video(folder / "depth.mkv", [np.full(SIZE[::-1], 10, np.uint8)] * 160, codec="ffv1", pix_fmt="gray")


def test_the_loader_leaves_out_hidden_bones_unless_all_are_asked_for(captures, out):
    behind_a_wall(captures / "walled")
    make_capture(captures / "without_depth", 160)
    update(captures, out)
    drawn = {
        way: [
            window["skeleton"].any()
            for window in open_dataset(out).windows(size=None, depth=False, skeleton=way)
        ]
        for way in (True, "all")
    }
    assert drawn == {True: [False, True], "all": [True, True]}


@pytest.mark.parametrize(
    ("split", "command"), [("train", ("export", "clips")), ("test", ("bench", "inputs", "--size=72x128"))]
)
def test_clips_follow_the_setting(captures, out, split, command):
    behind_a_wall(captures / "walled")
    for way in ("visible", "all", "visible"):
        clips = {"height": 72, "width": 128, "skeleton": way}
        update(captures, out, {"bench": {"pinned_splits": {"walled": split}}, "clips": clips})
        assert wildworld(*command, "--out", out).status == 0
        with av.open(next(out.rglob("skeleton.mp4"))) as video:
            assert (next(video.decode()).to_ndarray(format="rgb24").max() > 50) == (way == "all")
