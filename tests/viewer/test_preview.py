import av
import numpy as np
import pytest

from tests.support.captures import make_capture
from tests.support.commands import (
    update,
    wildworld,
)
from wildworld_assets.viewer import preview


def test_a_preview_has_skeletons_depth_and_words(captures, out, tmp_path):
    make_capture(captures / "s", depth=True)
    update(captures, out)
    assert (
        wildworld("preview", "s-0000000", "--out", out, "--to", tmp_path / "p.mp4", "--seconds", 0.2).status
        == 0
    )
    with av.open(str(tmp_path / "p.mp4")) as video:
        pictures = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert (len(pictures), pictures[0].shape) == (6, (492, 1280, 3))
    is_coloured = np.ptp(pictures[0][:360], axis=2) > 60
    # The player's left side, at x = -0.4 and 6 units away, in a picture scaled by 5.
    assert is_coloured[100, round(5 * (64 - 40 / 6))]
    assert is_coloured[:, :640].mean() < 0.05 < 0.5 < is_coloured[:, 640:].mean()
    assert pictures[0][390:].max() > 150
    rest = wildworld(
        "preview", "s-0000000", "--out", out, "--to", tmp_path / "p.mp4", "--start", 3, "--seconds", "inf"
    )
    assert "Wrote 10 frames" in rest.stdout
    assert wildworld("preview", "s-0000001", "--out", out).status == 2


def drawn(text, letters):
    picture = np.zeros((30, 400, 3), np.uint8)
    letters.draw(picture, text, (2, 20), (255, 255, 255))
    return picture


@pytest.mark.skipif(not preview._system_fonts("雷"), reason="no Chinese font is installed")
def test_each_character_of_a_name_gets_its_own_glyph():
    letters = preview.TextOverlay()
    assert len({drawn(character, letters).tobytes() for character in "雷狼ジ진é?"}) == 6
    assert letters.missing == []
    assert all(100 < letters.width_pixels(line) <= 150 for line in letters.wrap("雷狼竜" * 30, 150, 3))


def test_with_no_font_the_code_point_is_drawn_and_reported(monkeypatch):
    monkeypatch.setattr(preview, "_system_fonts", lambda _: [])
    letters = preview.TextOverlay()
    np.testing.assert_array_equal(drawn("雷", letters), drawn("<U+96F7>", letters))
    assert letters.missing == ["雷"]
