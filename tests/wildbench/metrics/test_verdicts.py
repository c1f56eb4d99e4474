import pytest

from wildworld_assets.errors import UsageError
from wildworld_assets.wildbench.metrics.action_following import (
    agreement,
    estimate,
    read_verdict,
    read_verdicts,
)

A, B, C = SEGMENTS = [("=m", "s-c0000000", place) for place in range(3)]


@pytest.mark.parametrize(
    "reply",
    ["#", " #.\n", "**#**", "Answer: #", '```json\n{\n  "verdict": #\n}\n```', "Both take 10 steps.\n\n#"],
)
def test_a_verdict_is_read_through_its_decoration(reply):
    assert [read_verdict(reply.replace("#", digit)) for digit in "01"] == [0, 1]


@pytest.mark.parametrize("reply", ["10", "0.5", "-1", "2", "1 or 0", "1\n0", "In video 1 he runs.", "maybe"])
def test_anything_else_is_no_verdict(reply):
    with pytest.raises(ValueError, match="unreadable"):
        read_verdict(reply)


@pytest.mark.parametrize(
    "content",
    [
        b"model,clip_id,segment,verdict\n=m,s-c0000000,0,1\n=m,s-c0000000,0,0\n=m,s-c0000000,1,1\n=m,s-c0000000,2,\n",
        "Round 1\r\n\r\nClip ID;Model;Segment;Verdict 1;Verdict 2\r\ns-c0000000;'=m;0,0;YES;false\r\n;;;;\r\n"
        "s-c0000000;'=m; 1 ;1.0;\r\n".encode("utf-16"),
        b"model, clip_id, segment, verdict\n=m, s-c0000000, 0, 1\n=m, s-c0000000, 0, 0\n=m, s-c0000000, 2\n"
        b"=m, s-c0000000, 1, yes, a remark\n",
    ],
    ids=["plain", "spreadsheet", "typed"],
)
def test_peoples_verdicts_are_read_as_they_are_saved(content):
    assert read_verdicts(content, "v.csv", SEGMENTS) == {A: [1, 0], B: [1]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model,clip_id,verdict\n", "needs a header"),
        ("model,clip_id,segment,verdict\n", "no verdict"),
        ("model,clip_id,segment,verdict\n=m,s-c0000000,0,2\n", "line 2: the verdict is '2'"),
        ("model,clip_id,segment,verdict\n\n=m,s-c0000000,3,1\n", "line 3: no segment"),
    ],
)
def test_a_wrong_line_is_named(text, cause):
    with pytest.raises(UsageError, match=cause):
        read_verdicts(text.encode(), "v.csv", SEGMENTS)


def test_agreement_drops_the_segments_on_which_people_differ():
    found = agreement({A: [1, 1, 0], B: [0, 0, 0], C: [0, 0]}, {A: 1, B: 0, C: None})
    assert (found["discarded"], found["without_judge"], found["agreement"]["value"]) == (1, 1, 50)


def test_intervals_are_95_percent_and_resample_whole_clips():
    alone = estimate([[0.0], [100.0]] * 200)
    assert (alone["value"], alone["low"], alone["high"]) == pytest.approx((50, 45.1, 54.9), abs=0.5)
    together = estimate([[0.0] * 4, [100.0] * 4] * 50)
    assert (together["count"], together["low"]) == pytest.approx((400, 40.2), abs=1.3)
    assert estimate([[100.0, 0.0, 0.0], [], [100.0]])["value"] == 50
    assert estimate([[]]) is None
