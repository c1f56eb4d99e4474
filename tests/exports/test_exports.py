import ast
import csv
import hashlib
import json
import multiprocessing
import shutil

import av
import numpy as np
import pytest
from polars.testing import assert_frame_equal

from tests.support.captures import NAMES, make_capture, number_of, state, write_spec
from tests.support.commands import document, table, update, wildworld, write_times
from tests.support.servers import minio  # noqa: F401
from wildworld_assets import ClipStates, open_dataset
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.indexes import CLIPS, RELEASE
from wildworld_assets.pipeline import open_project

SETTINGS = {
    "bench": {"test_share": 0, "pinned_splits": {"held": "test"}},
    "filters": {"min_frames": 30},
    "clips": {"frames": 21, "height": 72, "width": 128},
}
SAMPLES = ["held-0000000", "hunt-0000000", "hunt-0000036"]
CLIP = "sessions/hunt/hunt-c0000036"


def export(captures, out, **changes):
    settings = SETTINGS | {name: SETTINGS.get(name, {}) | section for name, section in changes.items()}
    outcomes = update(captures, out, settings, on_request=["release_samples", "training_clips"])
    for index in (RELEASE, CLIPS):
        index.update(open_project(captures, out, resolve_thresholds(settings)))
    return outcomes


def hunt_state(step):
    tick = state(step)
    tick["npc"]["list"][0]["stamina"] = None if step == 40 else step
    if step == 99:
        tick["camera"] = None
    return "torn" if step == 35 else tick


def held_state(step):
    tick = state(step)
    tick["monster"]["list"][0] |= {"type_id": 3, "hp": 1e9}
    return tick


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A torn line cuts `hunt` in two, its frame 71 is a repeat, and its camera is unknown at tick 99."""
    folder = tmp_path_factory.mktemp("exports")
    shown, states = [*range(71), *range(70, 130)], [hunt_state(step) for step in range(130)]
    make_capture(folder / "captures/hunt", shown=shown, states=states, depth=True, game="a|b <i>")
    make_capture(folder / "captures/held", 50, states=[held_state(step) for step in range(50)])
    assert not any(outcome.error for outcome in export(folder / "captures", folder / "out").values())
    return folder


@pytest.fixture
def copied(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)


def numbers(path):
    with av.open(str(path)) as container:
        return [number_of(frame.to_ndarray(format="gray")) for frame in container.decode(video=0)]


def released(out):
    folders = sorted(path.name for path in (out / "release").iterdir() if path.is_dir())
    assert folders == [sample["sample_id"] for sample in document(out, "release/index.json")["samples"]]
    return folders


def clips(out):
    folders = sorted(str(path.relative_to(out / "clips")) for path in out.glob("clips/sessions/*/*"))
    assert [f"{folder}/video.mp4" for folder in folders] == [
        c["file_path"] for c in document(out, "clips/metadata.json")
    ]
    return [folder.rpartition("/")[2] for folder in folders]


def test_row_k_is_the_same_instant_in_every_file(original):
    folder, steps = original / "out/release/hunt-0000036", list(range(36, 130))
    with (folder / "state.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert numbers(folder / "rgb.mp4") == numbers(folder / "depth.mkv") == steps
    assert [round(ast.literal_eval(row["npc.list.1.pos"])[0] * 100) for row in rows] == steps
    with np.load(folder / "skeleton.npz") as skeletons:
        assert sorted(skeletons) == ["m1_21", "n1_2"]
        assert np.rint((skeletons["n1_2"][:, 0, 0] + 0.4) * 100).tolist() == steps
    assert (folder / "source_frames.csv").read_text().splitlines()[35:37] == ["34,70,70,70", "35,71,72,72"]
    assert (rows[63]["camera.pos"], rows[0]["npc.list.1.stamina"]) == ("(nan, nan, nan)", "36.0")
    assert document(folder, "sample.json")["depth_scale"] == 0.1
    segments = document(folder, "captions.json")["segments"]
    assert [(s["first_row"], s["last_row"]) for s in segments] == [(0, 3), (4, 43), (44, 83), (84, 93)]


def test_the_checksums_cover_the_export(original):
    release = original / "out/release"
    listed = dict(line.split("  ")[::-1] for line in (release / "SHA256SUMS").read_text().splitlines())
    files = [path for path in release.rglob("*.*") if path.name not in ("index.json", "receipt.json")]
    assert listed == {
        str(path.relative_to(release)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }


def test_the_card_and_the_index_say_what_was_done(original):
    card = (original / "out/release/README.md").read_text()
    assert "3 samples from 2 sessions" in card
    assert "min_frames: 30" in card
    assert r"a\|b \<i\>" in card
    rgb, depth = document(original, "out/release/index.json")["samples"][2]["videos"]
    assert (rgb["copied_frames"] > 25, depth["why_not_spliced"]) == (True, "its codec is ffv1")
    assert document(original, "out/release/skeleton_edges.json").keys() == {"npc", "em_21"}


def test_a_release_reads_back_as_the_same_dataset(original, out):
    assert not any(outcome.warnings for outcome in update(original / "out/release", out).values())
    before, after = (
        table(original / "out", "engine_states", "hunt"),
        table(out, "engine_states", "hunt-0000036"),
    )
    assert_frame_equal(after.drop("session", "tick"), before[35:].drop("session", "tick"))
    assert open_dataset(out).samples["caption"].equals(open_dataset(original / "out").samples["caption"])


def test_clips_come_from_the_training_split_and_the_rest_is_counted(original):
    assert clips(original / "out") == ["hunt-c0000036", "hunt-c0000075"]
    totals = document(original, "out/clips/index.json")["totals"]
    assert (totals["short_samples"], totals["held_out_sessions"]) == (1, 1)


def test_one_index_map_serves_the_video_and_every_condition(original):
    folder = original / "out/clips"
    ticks = [36 + int(frame * 30 / 16 + 0.5) for frame in range(21)]
    assert numbers(folder / CLIP / "video.mp4") == ticks
    assert np.loadtxt(folder / CLIP / "camera.txt", skiprows=1)[:, 10] == pytest.approx(
        np.multiply(ticks, -0.01)
    )
    assert ClipStates(folder).read(f"{CLIP}/state.npz")["ticks"].tolist() == ticks
    with av.open(str(folder / CLIP / "skeleton.mp4")) as video:
        assert (video.streams.video[0].frames, video.streams.video[0].average_rate) == (21, 16)


@pytest.mark.parametrize("size", [(480, 640), (544, 960), (720, 1280), (960, 544), (400, 1200)])
def test_a_reader_that_takes_every_pose_file_for_16_by_9_gets_our_intrinsics(size):
    """VideoX-Fun scales a 16:9 frame to cover the picture, and takes the focal lengths as shares of its sides."""
    (height, width), intrinsics = size, np.array([[460.0, 455, 300, 250]])
    camera = CameraTrack(intrinsics, np.eye(4)[None], size)
    shares = np.loadtxt(camera.pose_file(16).splitlines(), skiprows=1)[1:5]
    scale = max(width / 1280, height / 720)
    assert shares * [1280 * scale, 720 * scale, width, height] == pytest.approx(intrinsics[0])
    assert CameraTrack.from_pose_file(camera.pose_file(16), size).intrinsics == pytest.approx(intrinsics)


def test_a_pose_file_of_the_first_format_is_read_as_it_was_meant():
    text = "time fx/W fy/H format=1\n0 0.5 0.5 0.5 0.5 0 0 1 0 0 0 0 1 0 0 0 0 1 0\n"
    assert CameraTrack.from_pose_file(text, (480, 640)).intrinsics.tolist() == [[320, 240, 320, 240]]


def test_the_trainer_is_given_no_unknown_camera(original):
    for model, control in (("camera", "camera.txt"), ("skeleton", "skeleton.mp4")):
        [entry] = document(original, f"out/clips/metadata_{model}.json")
        assert (entry["control_file_path"], entry["type"]) == (f"{CLIP}/{control}", "video")
        assert "thrust" in entry["text"]


def test_states_are_normalised_by_the_training_clips_alone(original):
    states, figures = (
        ClipStates(original / "out/clips"),
        document(original, "out/clips/normalisation.json")["fields"],
    )
    read = [states.read(clip["state_file_path"]) for clip in document(original, "out/clips/metadata.json")]
    values, mask, ticks = (
        np.concatenate([c[name] for c in read]) for name in ("entity_values", "entity_mask", "ticks")
    )
    stamina = states.continuous["entity"].index("stamina")
    assert mask[:, 0, stamina].tolist() == (ticks != 40).tolist()
    known = values[:, 0, stamina][ticks != 40]
    assert (known.mean(), known.std()) == pytest.approx((0, 1), abs=1e-5)
    assert np.isfinite(values).all()
    assert not values[~mask].any()
    assert figures["monster.hp"]["mean"] < 900
    assert figures["character.sp"] == {"count": 42, "mean": 100, "std": 1}
    assert figures["character.max_hp"] == {"count": 0, "mean": 0, "std": 1}
    types = document(original, "out/clips/vocabulary.json")["discrete"]["entity.type"]
    ids = read[0]["entity_ids"][0, :, states.discrete["entity"].index("type")]
    assert [types[id_] for id_ in ids] == ["a|b <i>:npc/2", "a|b <i>:monster/21"]


def rewritten(captures, out, **changes):
    before = write_times(out)
    export(captures, out, **changes)
    changed = {key for key, time in write_times(out).items() if before.get(key) != time}
    return {key for key in changed if key.startswith(("release/", "clips/"))}


@pytest.mark.usefixtures("copied")
def test_only_what_is_out_of_date_is_written_again(captures, out):
    assert rewritten(captures, out) == set()
    (out / "release/hunt-0000036/state.csv").unlink()
    (out / "clips" / CLIP / "camera.txt").write_text("damaged")
    assert {key for key in rewritten(captures, out) if "receipt" not in key} == {
        "release/hunt-0000036/state.csv",
        f"clips/{CLIP}/camera.txt",
    }
    write_spec(captures / "held", names=NAMES | {"weapon": {"4": "pike"}})
    assert not [key for key in rewritten(captures, out) if key.endswith((".mp4", ".npz", ".csv"))]
    assert "pike" in document(out, "release/held-0000000/captions.json")["caption"]


@pytest.mark.usefixtures("copied")
def test_a_sample_that_is_no_longer_kept_leaves(captures, out):
    assert released(out) == SAMPLES
    assert not [key for key in rewritten(captures, out, filters={"min_frames": 60}) if "hunt-" in key]
    assert released(out) == ["hunt-0000036"]
    export(captures, out, filters={"min_frames": 600})
    assert released(out) == clips(out) == []


@pytest.mark.usefixtures("copied")
@pytest.mark.parametrize("mishap", ["removed", "failed"])
def test_a_session_that_leaves_the_dataset_leaves_both_exports(captures, out, mishap):
    shutil.rmtree(captures / "hunt") if mishap == "removed" else (captures / "hunt/state.jsonl").write_text(
        ""
    )
    (out / "release/notes").mkdir()
    (out / "release/notes/state.csv").write_text("a user's own")
    export(captures, out)
    (out / "release/notes/state.csv").unlink()
    (out / "release/notes").rmdir()
    assert (released(out), clips(out)) == (["held-0000000"], [])


@pytest.mark.usefixtures("copied")
def test_ids_stay_when_the_split_changes(captures, out):
    before = document(out, "clips/vocabulary.json")
    export(captures, out, bench={"pinned_splits": {"hunt": "test"}})
    after = document(out, "clips/vocabulary.json")
    assert clips(out) == ["held-c0000000"]
    assert after["discrete"]["entity.type"] == [
        *before["discrete"]["entity.type"],
        "quarry:monster/3",
        "quarry:npc/2",
    ]
    assert after["continuous"] == before["continuous"]
    (out / "clips/vocabulary.json").write_text("{")
    with pytest.raises(UsageError, match=r"vocabulary\.json is damaged"):
        export(captures, out, filters={"min_frames": 600})


@pytest.mark.parametrize(
    ("option", "named"), [("--size=544", "--size"), ("--size=545x960", "height"), ("--frames=0", "frames")]
)
def test_impossible_options_are_refused(original, option, named):
    done = wildworld("export", "clips", "--out", original / "out", option)
    assert (done.status, named in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_commands(original, out):
    assert wildworld("export", "release", "--out", out).status == 2
    (thresholds := out.with_suffix(".yaml")).write_text(json.dumps(SETTINGS))
    wildworld("run", original / "captures", "--out", out, "--thresholds", thresholds)
    assert not (out / "release").exists()
    assert "3 samples" in wildworld("export", "release", "--out", out).stdout
    report = wildworld(
        "export", "clips", "--out", out, "--frames", 5, "--size", "32x48", "--stride", 50, "--json"
    ).json
    assert (report["totals"]["clips"], report["sessions"]["hunt"]["computed"]) == (3, ["training_clips"])
    assert "2 clips" in wildworld("export", "clips", "--out", out).stdout
    assert len(clips(out)) == 2


@pytest.mark.servers
def test_exports_and_the_loader_on_a_bucket(original, minio, tmp_path):  # noqa: F811
    minio.upload(original / "captures", bucket := minio.new_bucket(), "captures/")
    captures, out = f"s3://{bucket}/captures", f"s3://{bucket}/out"
    export(captures, out)
    assert not any(outcome.computed for outcome in export(captures, out).values())
    minio.download(bucket, "out/", tmp_path)
    assert (released(tmp_path), len(clips(tmp_path))) == (SAMPLES, 2)
    assert numbers(tmp_path / "release/hunt-0000036/rgb.mp4") == list(range(36, 130))
    assert ClipStates(f"{out}/clips").read(f"{CLIP}/state.npz")["ticks"][0] == 36

    windows, local = (open_dataset(place).windows(frames=9, size=None) for place in (out, original / "out"))
    np.testing.assert_equal(windows[3], local[3])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(windows.__getitem__, range(len(local))).get(120), list(local))
    assert [outcome.status for outcome in update(f"{out}/release", f"s3://{bucket}/again").values()] == [
        "ok"
    ] * 3
    export(captures, out, filters={"min_frames": 60})
    assert released(minio.download(bucket, "out/", tmp_path / "later")) == ["hunt-0000036"]


@pytest.mark.slow
@pytest.mark.usefixtures("copied")
def test_a_plain_run_withdraws_a_removed_session(captures, out):
    update(captures, out, SETTINGS)
    shutil.rmtree(captures / "hunt")
    (thresholds := out.with_suffix(".yaml")).write_text(json.dumps(SETTINGS))
    assert wildworld("run", captures, "--out", out, "--thresholds", thresholds).status == 0
    assert (released(out), clips(out)) == (["held-0000000"], [])
