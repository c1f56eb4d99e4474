"""The browser's routes, as a script uses them."""

import html
import io
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import av
import pytest

from tests.support.captures import make_capture
from tests.support.commands import WILDWORLD, update, wildworld
from tests.support.recordings import describe, numbered_video
from tests.support.servers import Process, wait_for
from tests.support.viewer import ODD_NAME, PINS, Site, numbers_in, serving
from wildworld_assets import open_dataset
from wildworld_assets.viewer.video_cache import VideoCache

FIRST, SECOND, DARK, LAST = HUNT = [f"hunt-{tick:07d}" for tick in (0, 111, 220, 250)]
ODD = f"{ODD_NAME}-0000000"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [ODD, *HUNT]),
        ({"q": "TIPTOE"}, [ODD]),
        ({"q": "thrust q"}, [SECOND]),
        ({"q": "luma"}, [DARK]),
        ({"q": "too dark"}, [DARK]),
        ({"q": "0000250"}, [LAST]),
        ({"q": "e\u0301te\u0301"}, [ODD]),
        ({"q": "stone boar"}, [FIRST, SECOND, LAST]),
        ({"q": ".*("}, []),
        ({"split": "test"}, [ODD]),
        ({"session": "hunt", "kept": "false"}, [DARK]),
        ({"reason": "luma"}, [DARK]),
        ({"key": "q"}, [SECOND]),
        ({"session": "hunt", "sort": "-frames"}, [LAST, FIRST, SECOND, DARK]),
        ({"limit": 2, "offset": 1}, [FIRST, SECOND]),
    ],
)
def test_finding(site, query, expected):
    assert site.found(**query) == expected


@pytest.mark.parametrize(
    "condition", ["mouse_travel > 0", "'tiptoe' = ANY(actions)", "caption LIKE '%thrust%'"]
)
def test_a_condition_means_what_it_does_in_the_loader(site, made, condition):
    chosen = open_dataset(made / "out").where(condition).samples["sample_id"].sort().to_list()
    assert 0 < len(chosen) < 4
    assert site.found(where=condition) == chosen


def test_each_count_in_the_statistics_leads_to_samples(site):
    links = re.findall(r'href="/\?([^"]+)"', site.get("/api/statistics.html").data.decode())
    queries = [dict(parse_qsl(html.unescape(query))) for query in set(links)]
    assert {"reason", "action_id", "monster", "key"} <= {name for query in queries for name in query}
    assert [query for query in queries if not site.found(**query)] == []


def test_a_video_has_exactly_its_samples_frames_and_comes_in_ranges(site):
    for sample in site.get("/api/samples").json()["samples"]:
        video = site.get(f"/api/samples/{sample['sample_id']}/video.mp4")
        assert numbers_in(video) == list(range(sample["first_tick"], sample["last_tick"] + 1))
    part = site.ask("GET", f"/api/samples/{LAST}/video.mp4", headers={"range": "bytes=10-99"})
    assert (part.status, part.data) == (206, video.data[10:100])


def test_h264_is_copied_and_another_codec_is_encoded(site, made, captures, out):
    def packets(source):
        with av.open(source) as container:
            return {bytes(packet) for packet in container.demux(video=0)}

    cut = packets(io.BytesIO(site.get(f"/api/samples/{LAST}/video.mp4").data))
    assert len(cut & packets(made / "captures/hunt/rgb.mp4")) > 120

    numbered_video(captures / "s/video.mp4", codec="mpeg4")
    describe(captures / "s/session.json")
    update(captures, out)
    with serving(out) as other:
        video = other.get("/api/samples/s-0000000/video.mp4")
        assert other.get("/api/sessions/s/timeline").json()["lost"] == []
    assert numbers_in(video) == list(range(100))
    with av.open(io.BytesIO(video.data)) as container:
        assert container.streams.video[0].codec_context.name == "h264"


def test_the_timeline_has_the_loaders_labels(site, made):
    dataset = open_dataset(made / "out").filter(sample_id=SECOND)
    window = dataset.windows(frames=109, fps=None, size=None)[0]
    timeline = site.get("/api/sessions/hunt/timeline", first_tick=111, last_tick=219).json()
    assert timeline["ticks"] == window["ticks"].tolist()
    held = window["inputs"]["held"][:, dataset.keys.index("q")].nonzero()[0]
    assert timeline["keys"] == {"q": [[held[0], held[-1]]]}
    assert [timeline["mouse_x"], timeline["mouse_y"]] == window["inputs"]["mouse"].T.tolist()
    actions = [name for first, last, name in timeline["actions"] for _ in range(first, last + 1)]
    assert actions == dataset.windows(frames=1, fps=None, size=None).table["action"].to_list()


def test_a_whole_session_shows_the_frame_that_no_tick_took(site):
    timeline = site.get("/api/sessions/hunt/timeline").json()
    assert timeline["lost"] == [[51, 51, "no tick near in time"]]
    assert [sample["sample_id"] for sample in timeline["samples"]] == HUNT


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/samples/hunt-0000007/video.mp4", 404, "no sample hunt-0000007"),
        ("/api/sessions/hunts/timeline", 404, "hunt?"),
        ("/api/sessions/%2E%2E/timeline", 404, "no session .."),
        ("/static/%2E%2E/server.py", 404, "not found"),
        ("/api/samples?where=sped>1", 400, "sped"),
        ("/api/samples?where=luma+IN+(SELECT+1+FROM+read_csv('none.csv'))", 400, "reads no file"),
        ("/api/samples?sort=size", 400, "cannot be sorted by size"),
        ("/api/samples?limit=many", 400, "limit"),
        ("/api/samples?sesion=hunt", 400, "sesion"),
        ("/api/sessions/hunt/part.mp4?first_frame=0&last_frame=399", 400, "at most 10 s"),
        ("/api/sessions/hunt/picture.jpg?first_frame=900&last_frame=900", 404, "no frames 900"),
    ],
)
def test_a_bad_request_gets_a_plain_message(site, path, status, words):
    response = site.ask("GET", path)
    assert response.status == status
    assert words in response.json()["error"]


def test_other_sites_and_large_bodies_are_refused(own_out):
    entry = {"session": "hunt", "note": "why"}
    with serving(own_out) as site:
        for headers, status in [
            ({"host": "elsewhere.example"}, 400),
            ({"origin": "http://elsewhere.example"}, 403),
            ({"origin": "null"}, 403),
            ({"sec-fetch-site": "same-site", "sec-fetch-dest": "video"}, 403),
        ]:
            assert site.ask("GET", "/api/samples", headers=headers).status == status
            assert site.ask("POST", "/api/exclusions", json=entry, headers=headers).status == status
        from_a_link = {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}
        assert site.ask("GET", "/sessions/hunt", headers=from_a_link).status == 200
        assert site.exclude(session="hunt", note="x" * 70_000).status == 413
        for wrong in (
            {"session": "hunr"},
            {"first_tick": 400},
            {"first_tick": 5, "last_tick": 4},
            {"note": " "},
        ):
            assert site.exclude(**entry | wrong).status in (400, 404)
        assert "not JSON" in site.ask("POST", "/api/exclusions", body="{").json()["error"]
    assert not (own_out / "exclusions.yaml").exists()


def test_an_exclusion_is_pending_until_a_run_and_so_is_undoing_it(made, own_out):
    def listed():
        found = site.get("/api/exclusions").json()
        return [entry["pending"] for entry in found["exclusions"]], len(found["to_restore"])

    with serving(own_out) as site:
        entry = site.exclude(session="hunt", first_tick=111, last_tick=219, note="a menu").json()
        assert listed() == ([True], 0)
        update(made / "captures", own_out, PINS)
        assert listed() == ([False], 0)
        assert site.found(q="menu", reason="excluded") == [SECOND]
        assert SECOND not in open_dataset(own_out).samples["sample_id"]
        assert site.ask("DELETE", f"/api/exclusions/{entry['id']}").status == 200
        assert listed() == ([], 1)
        (own_out / "exclusions.yaml").write_text("exclude: [")
        assert "exclusions.yaml" in site.get("/api/exclusions").json()["problem"]
        assert site.exclude(session="hunt", note="why").status == 400
        assert (own_out / "exclusions.yaml").read_text() == "exclude: ["


def test_a_frozen_version_stays_as_it_was_and_is_read_only(made, own_out):
    assert wildworld("freeze", "v1", "--out", own_out).status == 0
    (own_out / "exclusions.yaml").write_text(typed := "exclude: [{session: hunt, note: why}]")
    update(made / "captures", own_out, PINS)
    with serving(own_out, "v1") as site:
        assert site.found(q="thrust", kept="true") == [FIRST, SECOND, LAST]
        assert numbers_in(site.get(f"/api/samples/{SECOND}/video.mp4")) == list(range(111, 220))
        assert site.get("/api/sessions/hunt/timeline").json()["segments"]
        assert site.get("/api/sessions").json()["total"] == 2
        assert site.exclude(session=ODD_NAME, note="why").status == site.ask("POST", "/api/run").status == 403
    assert (own_out / "exclusions.yaml").read_text() == typed


def test_a_missing_video_is_named_and_its_sample_keeps_a_picture(captures, out):
    make_capture(captures / "s")
    update(captures, out)
    for remove in ((captures / "s/rgb.mp4").unlink, lambda: shutil.rmtree(captures / "s")):
        remove()
        with serving(out) as site:
            response = site.ask("GET", "/api/samples/s-0000000/video.mp4")
            assert response.status == 404
            assert re.search("rgb.mp4 is missing|holds no capture", response.json()["error"])
            assert site.get("/api/samples/s-0000000/picture.jpg").data.startswith(b"\xff\xd8")


def test_the_cache_keeps_to_its_limit_and_writes_a_video_once(tmp_path):
    cache, written = VideoCache(tmp_path, 250), []

    def read(key):
        def write(path):
            written.append(key)
            path.write_bytes(bytes(100))
            return "video/mp4"

        with cache.video(key, write) as video:
            return len(video.path.read_bytes())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, "aaaa")) == [100] * 4
    assert list(map(read, "bacab")) == [100] * 5
    assert written == list("abcb")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_the_command_serves_until_it_is_stopped(made, tmp_path):
    command = [WILDWORLD, "view", "--out", made / "out", "--port"]
    with Process([*command, 0], tmp_path / "log") as process:
        address = wait_for(
            lambda: re.search(r"http://127.0.0.1:(\d+)", process.log.read_text()), "its address"
        )
        assert Site(address[0]).found(q="tiptoe") == [ODD]
        taken = wildworld(*command[1:], address[1])
        assert (taken.status, "--port" in taken.stderr) == (2, True)
        process.kill(signal.SIGTERM)
    assert "Traceback" not in process.log.read_text()


@pytest.mark.servers
def test_a_bucket(minio, made, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    minio.upload(made / "captures", bucket := minio.new_bucket(), "captures/")
    update(*(places := (f"s3://{bucket}/captures", f"s3://{bucket}/out")))
    with serving(places[1]) as site:
        assert numbers_in(site.get(f"/api/samples/{ODD}/video.mp4")) == list(range(90))
        assert site.exclude(session=ODD_NAME, note="why").status == 200
        update(*places)
        assert site.found(reason="excluded") == [ODD]
