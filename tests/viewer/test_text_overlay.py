import numpy as np
import pytest

from wildworld_assets.viewer import preview


def drawn(text, letters):
    picture = np.zeros((30, 400, 3), np.uint8)
    letters.draw(picture, text, (2, 20), (255, 255, 255))
    return picture


@pytest.mark.skipif(not preview._system_fonts("雷"), reason="no Chinese font is installed")
def test_each_character_of_a_name_gets_its_own_glyph():
    letters = preview.Lettering()
    assert len({drawn(character, letters).tobytes() for character in "雷狼ジ진é?"}) == 6
    assert letters.missing == []
    assert all(100 < letters.width_pixels(line) <= 150 for line in letters.wrap("雷狼竜" * 30, 150, 3))


def test_with_no_font_the_code_point_is_drawn_and_reported(monkeypatch):
    monkeypatch.setattr(preview, "_system_fonts", lambda _: [])
    letters = preview.Lettering()
    np.testing.assert_array_equal(drawn("雷", letters), drawn("<U+96F7>", letters))
    assert letters.missing == ["雷"]
