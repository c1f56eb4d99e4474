import csv
import json
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import cv2
import numpy as np
import pytest

from tests.support.browser import keep_picture
from tests.support.captures import make_capture, write_video
from tests.support.commands import WILDWORLD, document, update, wildworld, write_times
from tests.support.memo import memoized
from tests.support.model_server import MODEL, ModelServer, error
from tests.wildbench.scenes import Scene
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.resources import Locations
from wildworld_assets.wildbench import measuring
from wildworld_assets.wildbench.clip_folder import FILES
from wildworld_assets.wildbench.metrics.action_following import CRITERIA
from wildworld_assets.wildbench.metrics.perceptual import frechet_distance

DUO, SOLO = CLIPS = ("duo-c0000000", "solo-c0000000")
HELD_OUT = {"bench": {"test_share": 1}}
ODD_NAME = "+<b>a|b_&%[red]"

pytestmark = pytest.mark.slow


@dataclass
class Bench:
    folder: Path

    @property
    def out(self):
        return self.folder / "out"

    def model(self, name, videos):
        """`videos` gives, by clip, the clip whose true video stands in for it."""
        (self.folder / name).mkdir(exist_ok=True)
        for clip, source in videos.items():
            shutil.copy(self.out / f"bench_inputs/{source}/video.mp4", self.folder / f"{name}/{clip}.mp4")
        return f"{name}={self.folder / name}"

    def copy(self):
        return self.model("copy", {clip: clip for clip in CLIPS})

    def truth(self, clip):
        return np.load(self.out / f"bench_inputs/{clip}/truth.npz")

    def run(self, *arguments, jobs=1):
        return wildworld("bench", *arguments, "--out", self.out, *(("--jobs", jobs) if jobs else ()))

    def score(self, *arguments, **options):
        finished = self.run("score", *arguments, "--json", **options)
        assert finished.status == 0, finished.stderr
        return finished.json


def values(row):
    return {name: figure and figure["value"] for name, figure in row["metrics"].items()}


@pytest.fixture(scope="module", autouse=True)
def _same_frames_are_measured_once():
    """These tests drop the product's own cache again and again."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("estimate_poses", "track_points", "motion_scores"):
            patch.setattr(measuring, name, memoized(getattr(measuring, name)))
        yield


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    made = Bench(tmp_path_factory.mktemp("bench"))
    Scene(1).capture(made.folder / "captures/duo", party=2)
    Scene(2).capture(made.folder / "captures/solo")
    update(made.folder / "captures", made.out, HELD_OUT)
    assert made.run("inputs", "--size", "96x160", "--json").json["clips"] == list(CLIPS)
    return made


@pytest.fixture(autouse=True)
def _no_remembered_models(bench):
    shutil.rmtree(bench.out / "bench_scores", ignore_errors=True)


def test_models_stay_in_the_table_until_they_are_forgotten(bench):
    first = bench.score(bench.model("first", {DUO: DUO}))["models"]["first"]
    shutil.rmtree(bench.folder / "first")
    assert bench.score(bench.copy())["models"]["first"] == first

    locations = Locations(captures=str(bench.folder / "captures"), out=str(bench.out))
    before = document(bench.out, "bench_results/results.json")
    assert build_definitions(locations).resolve_job_def("score_bench").execute_in_process().success
    assert document(bench.out, "bench_results/results.json") == before

    rigid = bench.score("--alignment", "rigid")
    assert (list(rigid["models"]), rigid["set_aside"]) == (["copy"], ["first"])
    assert bench.score()["models"]["first"] == first

    refused = bench.run("forget", "frist", jobs=None)
    assert (refused.status, "did you mean first?" in refused.stderr) == (2, True)
    assert bench.run("forget", "first", jobs=None).status == 0
    assert list(document(bench.out, "bench_results/results.json")["models"]) == ["copy"]


def test_only_what_a_remembered_model_uses_is_kept(bench):
    def kept():
        return {
            path
            for folder in ("bench_cache", "bench_results/previews")
            for path in (bench.out / folder).iterdir()
        }

    bench.score()
    (bench.out / "bench_cache/notes.json").write_text("mine")
    references = kept()
    swapped = bench.model("swapped", {DUO: SOLO})
    assert bench.run("freeze", "kept").status == 0
    bench.score(swapped, "--manifest", "kept")
    bench.score(swapped)
    assert len(kept() - references) == 2
    bench.run("forget", "swapped", jobs=None)
    assert len(kept() - references) == 2
    bench.run("forget", "swapped", "--manifest", "kept", jobs=None)
    assert kept() == references


def test_an_older_frechet_distance_is_made_again_from_the_cache_or_dropped(bench):
    bench.score(bench.model("swapped", {DUO: SOLO, SOLO: SOLO}))
    scores, random = document(bench.out, "bench_scores/scores.json"), np.random.default_rng(0)
    rows, features = scores["rows"], {}
    for key in {clip["measurements"] for row in rows.values() for clip in row["clips"]}:
        features[key] = random.normal(0, 0.1, (10, 3)).tolist()
        measured = document(bench.out, key) | {"features@m": {"frechet_distance": features[key]}}
        (bench.out / key).write_text(json.dumps(measured))
    for row in rows.values():
        row["frechet_distance"], row["backends"]["frechet_distance"] = {"value": 3, "curve": [3] * 10}, "m"
    true, found = ([features[c["measurements"]] for c in rows[n]["clips"]] for n in ("true_video", "swapped"))

    def scored_again():
        (bench.out / "bench_scores/scores.json").write_text(json.dumps(scores))
        return values(bench.score()["models"]["swapped"])["frechet_distance"]

    assert scored_again() == pytest.approx(frechet_distance(np.vstack(true), np.vstack(found)))
    shutil.rmtree(bench.out / "bench_cache")
    assert scored_again() is None


def test_a_judge_that_refuses_every_call_gives_no_figure(bench, monkeypatch):
    with ModelServer(lambda call: error(400, "Unsupported value."), models=["refusing"]) as server:
        server.set_environment(monkeypatch, "JUDGE", model="refusing", concurrency=1)
        stopped = bench.run("score", bench.copy())
    assert (stopped.status, "refuses every request" in stopped.stderr, len(server.calls)) == (2, True, 8)
    assert not (bench.out / "bench_scores/scores.json").exists()


def test_a_row_of_the_first_release_stays_and_names_its_tracker(bench):
    before = values(bench.score(bench.copy())["models"]["copy"])
    scores = document(bench.out, "bench_scores/scores.json")
    row = scores["rows"]["copy"]
    del row["tracker"], row["frechet_distance"], row["backends"]["psnr"], row["backends"]["ssim"]
    for clip in row["clips"]:
        del clip["curves"], clip["measurements"], clip["values"]["psnr"], clip["values"]["ssim"]
    (bench.out / "bench_scores/scores.json").write_text(json.dumps(scores))
    results = bench.score()
    assert values(results["models"]["copy"]) == before | {"psnr": None, "ssim": None}
    assert "kept lost points" in results["models"]["copy"]["metrics"]["state_alignment"]["backend"]
    assert results["differences"][0]["metrics"]["state_alignment"] is None


def test_a_real_image_model_ranks_a_blurred_copy_between_the_true_video_and_noise(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    bench, scene = Bench(tmp_path), Scene(2)
    scene.capture(tmp_path / "captures/solo")
    update(tmp_path / "captures", bench.out, HELD_OUT)
    assert bench.run("inputs", "--size", "96x160").status == 0
    monkeypatch.delenv("WILDWORLD_IMAGE_MODEL")
    chance = np.random.default_rng(0)
    spoil = {
        "blurred": lambda p: cv2.blur(p, (3, 3)),
        "noise": lambda p: chance.integers(0, 255, p.shape, np.uint8),
    }
    models = [bench.model(name, {}) for name in spoil]
    pictures = [scene.picture(n / 16) for n in range(81)]
    for name, spoiled in spoil.items():
        write_video(bench.folder / f"{name}/{SOLO}.mp4", map(spoiled, pictures), 16)
    # In a process of its own, in which nothing has been imported yet.
    command = [WILDWORLD, "bench", "score", *models, bench.model("absent", {}), "--out", bench.out, "--json"]
    results = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    rows = [results["references"]["true_video"], *results["models"].values()]
    assert rows[0]["unavailable"].get("perceptual_distance") is None
    for metric in ("perceptual_distance", "frechet_distance"):
        true, blurred, noise, absent = (values(row)[metric] for row in rows)
        assert 0 == true < blurred < noise < absent
        assert rows[1]["metrics"][metric]["backend"] == "facebook/dinov2-small"
        assert rows[1]["curves"][metric]["seconds"] == [n / 2 for n in range(1, 11)]
    assert rows[1]["metrics"]["frechet_distance"]["too_few_clips"]


def test_inputs_hold_what_a_model_needs(bench):
    folder, scene = bench.out / "bench_inputs" / SOLO, Scene(2)
    assert {path.name for path in folder.iterdir()} == {*FILES, "clip.json"}
    first = cv2.imread(str(folder / "first_frame.png"))[..., ::-1]
    assert np.abs(first.astype(int) - scene.picture(0)).mean() < 4
    assert "thrust" in (folder / "prompt.txt").read_text()
    assert json.loads((folder / "actions.json").read_text())["frames"][40] == [4, 20, 3]
    cameras = np.loadtxt(folder / "camera.txt", skiprows=1)
    assert cameras[80, 7:].reshape(3, 4) == pytest.approx(np.linalg.inv(scene.camera(5))[:3])
    states = np.load(folder / "state.npz")
    hp = states["entity_continuous_names"].tolist().index("hp")
    assert states["entity_continuous"][80, :, hp].tolist() == [140, 875]
    joints = scene.pixels(np.vstack(scene.bodies(0)), 0)
    assert bench.truth(SOLO)["queries"] == pytest.approx(joints, abs=1e-3)
    assert bench.truth(SOLO)["tapnext_queries"][0] == pytest.approx([0, *(joints[0] * 256 / [160, 96])[::-1]])


def test_failures_count_and_a_second_scoring_writes_nothing(bench):
    broken = bench.model("broken", {})
    (bench.folder / f"broken/{DUO}.mp4").write_text("no video")
    results = bench.score(bench.copy(), broken)
    true, frozen = (values(results["references"][name]) for name in ("true_video", "frozen_frame"))
    assert true["state_alignment"] > frozen["state_alignment"] + 10
    assert true["ate"] < frozen["ate"] / 2
    assert (frozen["motion_smoothness"], frozen["dynamic_degree"]) == (100, 0)
    assert values(results["models"]["copy"]) == true
    assert [true[name] for name in ("aesthetic_quality", "image_quality", "action_following")] == [None] * 3

    row = results["models"]["broken"]
    assert (row["clips"], row["missing"]) == (2, 2)
    assert row["manifest_hash"] == document(bench.out, "bench_manifest/manifest.json")["hash"]
    assert values(row) == pytest.approx(
        frozen | {"motion_smoothness": 0, "state_alignment": 0, "psnr": 0, "ssim": -1}
    )
    assert (true["psnr"], 10 < frozen["psnr"] < 30) == (100, True)
    drift = results["references"]["frozen_frame"]["curves"]["psnr"]
    assert (drift["seconds"][::79], np.mean(drift["values"])) == ([1 / 16, 5], pytest.approx(frozen["psnr"]))
    assert drift["values"][0] > drift["values"][20]
    assert [problem["problem"].split(":")[0] for problem in row["problems"]] == [
        "the video is unreadable",
        "the video is missing",
    ]
    assert results["differences"][0]["metrics"]["ate"]["value"] == pytest.approx(true["ate"] - frozen["ate"])
    halves = results["models"]["copy"]["by_half"]
    assert np.mean([halves[half]["ate"]["value"] for half in ("cooperative", "one_on_one")]) == true["ate"]

    written = write_times(bench.out)
    shown = bench.run("score", bench.copy(), broken)
    assert write_times(bench.out) == written
    assert f" {true['state_alignment']:.1f} " in shown.stdout
    assert "Not comparable with the paper" in shown.stdout
    assert f"broken, {SOLO}: the video is missing" in shown.stderr


def test_outside_tools_take_over_through_their_files(bench, tmp_path):
    (tmp_path / "pose").mkdir()
    for clip in CLIPS:
        np.savez(tmp_path / f"pose/{clip}.npz", data=bench.truth(clip)["camera_to_world"], inds=range(81))
    np.savez(tmp_path / f"{DUO}.npz", tracks=bench.truth(DUO)["tracks"], tool="TAPNext")
    rated = {"aesthetic_quality": [0.5, [{"video_path": f"{SOLO}.mp4", "video_results": 0.5}]]}
    (tmp_path / "r.json").write_text(json.dumps(rated))
    files = f"--poses=copy={tmp_path}", f"--tracks=copy={tmp_path}", f"--vbench=copy={tmp_path}/r.json"
    results = bench.score(bench.copy(), *files)
    row = results["models"]["copy"]
    found = [row["metrics"][name] for name in ("ate", "state_alignment", "aesthetic_quality")]
    assert [(round(f["value"], 6), f["backend"]) for f in found] == [
        (0, "ViPE"),
        (50, "TAPNext"),
        (25, "VBench"),
    ]
    assert [problem["clip_id"] for problem in row["problems"]] == [DUO, SOLO]
    assert results["differences"][0]["metrics"]["ate"] is None


def _judge(call):
    """Says whether the pictures are the same, but has nothing useful to say on a fast displacement."""
    half = len(call.jpegs) // 2
    unsure = CRITERIA["fast_displacement"] in call.text and call.jpegs[:half] != call.jpegs[half:]
    return "Hard to say." if unsure else str(int(call.jpegs[:half] == call.jpegs[half:]))


def test_the_judge_is_asked_once_per_segment_and_its_failures_count(bench, monkeypatch):
    half = bench.model("half", {DUO: DUO})
    people = bench.out / "bench_results/segments.csv"
    people.parent.mkdir(exist_ok=True)
    people.write_text(typed := f"model,clip_id,segment,verdict\nhalf,{DUO},0,1\nfrozen_frame,{DUO},1,1\n")
    with ModelServer(_judge) as server:
        server.set_environment(monkeypatch, "JUDGE", attempts=1)
        results = bench.score(half, "--verdicts", people)
        # Three segments in each of two clips, for the true video and the frozen frame. A copy is free.
        assert len(server.calls) == 12
        assert sum(CRITERIA["attack"] in call.text for call in server.calls) == 4
        bench.score(half)
        assert len(server.calls) == 14
    rows = results["models"] | results["references"]
    found = {name: (values(row)["action_following"], row["judge_failures"]) for name, row in rows.items()}
    assert found == {"half": (50, 0), "true_video": (100, 0), "frozen_frame": (0, 2)}
    assert rows["half"]["metrics"]["action_following"]["backend"] == MODEL
    assert {name: figure["count"] for name, figure in rows["half"]["by_category"].items()} == dict.fromkeys(
        ["movement", "fast_displacement", "attack"], 2
    )
    assert (results["agreement"]["agreement"]["value"], people.read_text()) == (50, typed)

    down = bench.run("score", half, "--json")
    assert (down.status, values(down.json["references"]["frozen_frame"])["action_following"]) == (1, None)
    assert values(down.json["models"]["half"])["action_following"] == 50


def test_a_name_stays_text_in_every_format(bench):
    shown = bench.run("score", bench.copy().replace("copy=", f"{ODD_NAME}=", 1))
    files = {path.suffix: path.read_text() for path in (bench.out / "bench_results").glob("[tr][ae][bp]*")}
    assert "[red]" in shown.stdout
    assert r"| +\<b\>a\|b\_\&%\[red\] |" in files[".md"]
    assert r"+\textless{}b\textgreater{}a\textbar{}b\_\&\%{[}red{]} &" in files[".tex"]
    assert "+&lt;b&gt;a|b_&amp;%[red]" in files[".html"]
    assert ODD_NAME not in files[".html"]
    assert next(csv.DictReader(files[".csv"].splitlines()))["method"] == f"'{ODD_NAME}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "mine"], "NAME=DIR"),
        (["score", "mine={}/absent"], "no folder"),
        (["score", "true_video={}"], "two rows"),
        (["score", "mine={}", "--poses", "other={}"], "names other"),
        (["score", "mine={}", "--tracks", "mine={}"], "no <clip_id>.npz"),
        (["score", "--vbench", "true_video={}/absent.json"], "no file"),
        (["score", "--verdicts", "{}/people.csv"], "needs a judge"),
        (["score", "--manifest", "v9"], "no manifest is frozen as v9"),
        (["freeze", "../v1"], "cannot name"),
        (["inputs", "--size", "95x160"], "an odd side"),
    ],
)
def test_wrong_usage_is_named_and_changes_nothing(bench, tmp_path, arguments, cause):
    written = write_times(bench.out)
    finished = bench.run(*(argument.format(tmp_path) for argument in arguments))
    assert (finished.status, cause in finished.stderr, write_times(bench.out)) == (2, True, written)


def test_a_frozen_manifest_outlives_its_captures(tmp_path, captures, out):
    bench = Bench(tmp_path)
    make_capture(captures / "old", 160)
    update(captures, out, {"bench": {"test_share": 0}})
    assert "raise bench.test_share" in bench.run("inputs").stderr
    update(captures, out, HELD_OUT)
    frozen = bench.run("freeze", "v1", "--size", "72x128", "--json").json
    (captures / "old").rename(captures / "new")
    update(captures, out, HELD_OUT)
    assert "other clips are frozen as v1" in bench.run("freeze", "v1").stderr
    assert [path.name for path in (out / "bench_inputs").iterdir()] == ["new-c0000000"]
    shutil.rmtree(captures)
    results = bench.score("--manifest", "v1")
    assert (results["manifest"]["hash"], results["manifest"]["name"]) == (frozen["manifest_hash"], "v1")
    # Its pictures are nearly blank.
    assert "pose estimate failed" in results["references"]["true_video"]["problems"][0]["problem"]
    assert bench.run("inputs", "--json").json["manifest_hash"] != frozen["manifest_hash"]


def test_the_true_video_beats_a_late_copy_and_another_clip_in_worker_processes(bench):
    late, other = bench.model("late", {}), bench.model("other", {DUO: SOLO, SOLO: DUO})
    for seed, clip in enumerate(CLIPS, 1):
        pictures = (Scene(seed, (144, 240)).picture(max(0, frame / 24 - 1)) for frame in range(121))
        write_video(bench.folder / f"late/{clip}.mp4", pictures, 24)
    results = bench.score(late, other, jobs=2)
    true = values(results["references"]["true_video"])
    for row in results["models"].values():
        assert row["problems"] == []
        assert values(row)["state_alignment"] < true["state_alignment"] - 5
        assert values(row)["ate"] > 1.5 * true["ate"]


@pytest.mark.servers
def test_the_output_and_the_videos_may_be_in_a_bucket(bench, minio):
    bucket = minio.new_bucket()
    out = f"s3://{bucket}/out"
    update(bench.folder / "captures", out, HELD_OUT)
    bench.model("half", {DUO: DUO})
    minio.upload(bench.folder / "half", bucket, "half/")
    assert wildworld("bench", "freeze", "v1", "--size", "96x160", "--out", out).status == 0
    results = wildworld(
        "bench", "score", f"half=s3://{bucket}/half", "--manifest=v1", "--out", out, "--json"
    ).json
    assert results["models"]["half"]["missing"] == 1
    assert values(results["models"]["half"])["state_alignment"] > 30


@pytest.fixture(params=["file", "plain server"])
def report_address(request, bench):
    if request.param == "file":
        yield (bench.out / "bench_results/report.html").as_uri()
        return
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=bench.out)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/bench_results/report.html"
        server.shutdown()


@pytest.mark.browser
def test_the_page_plays_both_videos_and_puts_the_worst_clip_first(bench, report_address):
    from playwright.sync_api import sync_playwright

    bench.score(bench.model("half", {DUO: DUO}))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(report_address)
        worst, best = page.locator("details[open] article").all()
        assert SOLO in worst.text_content()
        assert "the video is missing" in worst.text_content()
        best.scroll_into_view_if_needed()
        playing = "card => [...card.querySelectorAll('video')].filter(v => v.currentTime > 0.3).length == 2"
        page.wait_for_function(playing, arg=best.element_handle())
        best.evaluate(
            "card => { const video = card.querySelector('video'); video.pause(); video.currentTime = 4; }"
        )
        follows = "card => [...card.querySelectorAll('video')].every(v => v.currentTime == 4 && !v.seeking)"
        page.wait_for_function(follows, arg=best.element_handle())
        assert best.locator("polyline").count() == 2
        assert page.locator("polyline.curve").count() == 4

        page.evaluate("scrollTo(0, 0)")
        page.wait_for_function("card => !card.isShown", arg=best.element_handle())
        best.scroll_into_view_if_needed()
        page.wait_for_function("card => card.isShown", arg=best.element_handle())
        assert best.locator("video").evaluate_all("all => all.map(v => v.paused && v.controls)") == [True] * 2
        true_row = page.locator("details").last
        assert true_row.locator("video").count() == true_row.locator("article").count() == 2

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert best.locator("video").first.bounding_box()["width"] > 340
        table = page.locator(".sideways").first
        table.evaluate("table => table.scrollLeft = table.scrollWidth")
        assert table.get_by_text("half", exact=True).bounding_box()["x"] >= 0
        keep_picture(page, "bench-narrow", full_page=True)


def test_results_say_when_an_exclusion_has_put_them_out_of_date(bench):
    def said():
        texts = [(bench.out / "bench_results" / name).read_text() for name in ("report.html", "table.md")]
        return [("out of date" in text, "are this dataset" in text) for text in texts]

    bench.score()
    for exclusions, is_stale in [("exclude: [{session: solo, note: the HUD}]", True), ("", False)]:
        (bench.out / "exclusions.yaml").write_text(exclusions)
        assert wildworld("run", "--out", bench.out).status == 0
        assert said() == [(is_stale, not is_stale)] * 2
