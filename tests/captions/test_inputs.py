import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildworld_assets.captions.model_captions import once_a_second
from wildworld_assets.errors import UsageError
from wildworld_assets.llm import jpeg, model_settings
from wildworld_assets.llm.prompt import load_prompt, read_caption

CAPTION = {
    "CAPTION_BASE_URL": "http://localhost:1/v1/ ",
    "CAPTION_MODEL": "eyes",
    "CAPTION_API_KEY": "secret",
}


@pytest.fixture
def summary_settings(monkeypatch):
    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"WILDWORLD_{name}", value)
        return model_settings("SUMMARY", fallback="CAPTION")

    return read


def test_summaries_fall_back_but_a_key_never_goes_to_another_server(summary_settings):
    assert summary_settings(CAPTION_BASE_URL="") is None
    assert summary_settings(**CAPTION) == model_settings("CAPTION")
    same_server = summary_settings(SUMMARY_MODEL="pen")
    assert (same_server.base_url, same_server.api_key) == ("http://localhost:1/v1", "secret")
    assert summary_settings(SUMMARY_BASE_URL="http://localhost:2").api_key == ""
    assert "secret" not in repr(same_server)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CAPTION_MODEL", "", "WILDWORLD_CAPTION_MODEL is not set"),
        ("SUMMARY_BASE_URL", "http://localhost:2", "WILDWORLD_SUMMARY_MODEL is not set"),
        ("CAPTION_BASE_URL", "localhost:8000", "WILDWORLD_CAPTION_BASE_URL must be an address"),
        ("CAPTION_BASE_URL", "http://me:secret@localhost", "must hold no password"),
        ("CAPTION_API_KEY", "secret\u200b", "WILDWORLD_CAPTION_API_KEY holds a character"),
        ("SUMMARY_CONCURRENCY", "0", "WILDWORLD_SUMMARY_CONCURRENCY must be greater than or equal to 1"),
        ("CAPTION_BASEURL", "x", "did you mean WILDWORLD_CAPTION_BASE_URL"),
    ],
)
def test_a_wrong_setting_is_named(summary_settings, name, value, message):
    with pytest.raises(UsageError, match=message) as raised:
        summary_settings(**CAPTION | {name: value})
    assert "secret" not in str(raised.value)


def test_the_way_that_a_prompt_is_saved_makes_no_new_version(tmp_path, monkeypatch):
    shipped = load_prompt("segment")
    monkeypatch.setenv("WILDWORLD_PROMPTS", str(tmp_path))
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "segment.txt").write_bytes(f"{shipped.text}\n\n".replace("\n", " \r\n").encode(encoding))
        assert load_prompt("segment") == shipped


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("segment.txt", b"Describe {data}.", "has no {{data}}"),
        ("segment.txt", b"D\xe9cris {{data}}", "not UTF-8"),
        ("segment.txt.txt", b"{{data}}", "Name it segment.txt"),
    ],
)
def test_a_wrong_prompt_file_is_named(tmp_path, monkeypatch, name, content, message):
    (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("WILDWORLD_PROMPTS", str(tmp_path))
    with pytest.raises(UsageError, match=message):
        load_prompt("segment")


@pytest.mark.parametrize("reply", ["The hunter" + "!" * 40, "The hunter runs. " * 30])
def test_a_looping_reply_is_junk(reply):
    with pytest.raises(ValueError, match="junk"):
        read_caption(reply)


def test_frames_are_a_second_apart_until_the_limit_spreads_them():
    assert once_a_second(range(100, 103), 30, 16) == [101]
    assert once_a_second(range(71), 35, 16) == [0, 35, 70]
    assert once_a_second(range(3000), 30, 3) == [500, 1500, 2500]


@given(st.integers(1, 2000), st.floats(0.2, 240), st.integers(1, 20))
def test_any_segment_gets_rising_frames_of_its_own(length, fps, limit):
    chosen = once_a_second(range(length), fps, limit)
    assert 1 <= len(chosen) <= limit
    assert chosen == sorted(set(chosen))


@pytest.mark.parametrize(("given", "sent"), [((720, 1280), (480, 853)), ((1280, 720), (853, 480))])
def test_a_picture_is_sent_at_480p_in_its_own_colours(given, sent):
    content = jpeg(np.full((*given, 3), (200, 100, 20), np.uint8))
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert picture.shape[:2] == sent
    assert picture[0, 0].tolist() == pytest.approx((200, 100, 20), abs=3)
