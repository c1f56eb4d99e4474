from tests.support.captures import write_video
from tests.support.commands import update, wildworld
from tests.support.recordings import describe, room_pictures, walk


def test_a_test_session_that_was_trimmed_shrunk_and_encoded_again_is_found(captures, out):
    pictures = {seed: list(room_pictures(*walk(240, seed))) for seed in range(3)}
    videos = {
        "one": pictures[0],
        "two": pictures[1],
        "other": pictures[2],
        "copy": [p[::2, ::2].copy() for p in pictures[1][37:200]],
    }
    for name, shown in videos.items():
        describe(captures / name / "session.json")
        write_video(captures / name / "video.mp4", shown, options={"crf": "26" if name == "copy" else "14"})

    def warnings(**pins):
        update(captures, out, {"bench": {"test_share": 0, "pinned_splits": pins}})
        return wildworld("run", captures, "--out", out, "--thresholds", "last", "--json").json["warnings"]

    [warning] = warnings(copy="test", other="test")
    assert "the test session copy repeats about" in warning
    assert "of the train session two" in warning
    assert warnings(copy="test", two="test") == []
