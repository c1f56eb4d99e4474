"""Pictures in a folder or a column: encoded once without loss, and read from the output ever after."""

import io
import shutil
import zipfile

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.commands import table, update, wildworld
from tests.support.recordings import describe
from wildworld_assets import open_dataset
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.pictures import open_pictures
from wildworld_assets.storage import open_store

FRAMES = 12
SHORT = {"filters": {"min_frames": 4}, "bench": {"test_share": 0}}


def noise(seed=0, size=(17, 23)):
    """Of an odd size, and with nothing that a lossy codec could keep."""
    return np.random.default_rng(seed).integers(0, 256, (FRAMES, *size, 3), np.uint8)


def png(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_folder(folder, pictures):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, start=1):
        (folder / f"cam2_{number}.png").write_bytes(png(picture))


def loaded(out, **options):
    return open_dataset(out, **options).windows(frames=FRAMES, fps=None, size=None)[0]["rgb"]


def read(captures):
    (capture,) = list_captures(open_store(captures)).values()
    with open_pictures(capture) as pictures:
        return np.stack(list(pictures))


def write_column(folder, suffix, values):
    describe(folder / "session.json", rgb={"file": f"steps.{suffix}", "column": "obs.rgb"})
    if suffix == "npz":
        np.savez_compressed(folder / "steps.npz", **{"obs.rgb": values})
    elif suffix == "h5":
        with h5py.File(folder / "steps.h5", "w") as file:
            file["obs/rgb"] = values
    else:
        pq.write_table(
            pa.table({"obs": pa.StructArray.from_arrays([values], ["rgb"])}), folder / "steps.parquet"
        )


COLUMNS = {
    "pixels": ("npz", lambda pictures: pictures),
    "channels first": ("npz", lambda pictures: pictures.transpose(0, 3, 1, 2)),
    "in Fortran's order": ("npz", np.asfortranarray),
    "from 0 to 1": ("npz", lambda pictures: (pictures / 255).astype(np.float16)),
    "opaque": ("h5", lambda pictures: np.pad(pictures, [(0, 0)] * 3 + [(0, 1)], constant_values=255)),
    "padded bytes": ("npz", lambda pictures: np.array([png(picture) for picture in pictures])),
    "ragged bytes": (
        "h5",
        lambda pictures: np.array(
            [np.frombuffer(png(one) + bytes(n), np.uint8) for n, one in enumerate(pictures)],
            h5py.vlen_dtype(np.uint8),
        ),
    ),
    "lists": ("parquet", lambda pictures: pa.array(pictures.tolist())),
    "tensors": ("parquet", pa.FixedShapeTensorArray.from_numpy_ndarray),
    "bytes": ("parquet", lambda pictures: pa.array(map(png, pictures))),
    "bytes and path": (
        "parquet",
        lambda pictures: pa.array({"bytes": png(p), "path": "a"} for p in pictures),
    ),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_each_form_of_column_gives_the_same_pixels(captures, form):
    suffix, stored = COLUMNS[form]
    write_column(captures / "s", suffix, stored(noise()))
    np.testing.assert_array_equal(read(captures), noise())


def test_grey_pictures(captures):
    write_column(captures / "s", "npz", noise()[..., 0])
    np.testing.assert_array_equal(read(captures), noise()[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("folder", "place"),
    [("frames", "s/frames"), (".", "s"), ("{session}", "s"), ("frames/{session}", "frames/s")],
)
def test_each_layout_of_folders(captures, folder, place):
    write_folder(captures / place, noise())
    (captures / place / "._cam2_1.png").write_bytes(b"what macOS leaves")
    describe(captures / "captures.json", rgb={"folder": folder})
    assert list(list_captures(open_store(captures))) == ["s"]
    np.testing.assert_array_equal(read(captures), noise())


def test_all_else_reads_the_encoded_video_wherever_the_output_goes(captures, out, tmp_path):
    write_folder(captures / "s/frames", noise(size=(32, 48)))
    (captures / "s/log.csv").write_text("fov\n" + "90\n" * FRAMES)
    describe(
        captures / "captures.json", rgb={"folder": "frames"}, log="log.csv", fields={"camera.fov_x": "fov"}
    )
    assert wildworld("inspect", captures / "s").status == 0
    assert update(captures, out, SHORT)["s"].status == "ok"
    assert table(out, "engine_states")["camera_K"][0].to_list() == pytest.approx([24, 24, 24, 16])
    assert update(captures, out, SHORT)["s"].computed == []
    assert wildworld("preview", "s-0000000", "--out", out, "--to", tmp_path / "p.mp4").status == 0
    assert wildworld("export", "release", "--out", out).status == 0
    with av.open(next(out.glob("release/**/rgb.mp4"))) as exported:
        assert [frame.format.name for frame in exported.decode(video=0)] == ["yuv420p"] * FRAMES
    assert wildworld("freeze", "v1", "--out", out).status == 0

    write_folder(captures / "s/frames", noise(1, size=(32, 48)))
    update(captures, out, SHORT)
    (video,) = out.glob("encoded_videos/s/*")
    video.unlink()
    assert "qr_timestamps" in update(captures, out, SHORT)["s"].computed
    shutil.rmtree(captures)
    moved = out.rename(tmp_path / "moved")
    np.testing.assert_array_equal(loaded(moved), noise(1, size=(32, 48)))
    np.testing.assert_array_equal(loaded(moved, version="v1"), noise(size=(32, 48)))


def test_an_odd_size_is_kept_exactly_and_moved_captures_are_not_encoded_again(captures, out, tmp_path):
    write_folder(captures / "s", noise())
    describe(captures / "s/session.json", rgb={"folder": "."})
    update(captures, out, SHORT)
    np.testing.assert_array_equal(loaded(out), noise())
    done = wildworld("run", captures.rename(tmp_path / "moved"), "--out", out, "--dry-run")
    assert (done.status, "raw_streams" in done.stdout, "qr_timestamps" in done.stdout) == (0, True, False)


@pytest.mark.servers
def test_on_a_bucket(minio, captures):
    write_column(captures / "s", "h5", noise())
    source, target = minio.new_bucket(), minio.new_bucket()
    minio.upload(captures, source, "raw/")
    update(f"s3://{source}/raw", f"s3://{target}/out", SHORT)
    assert wildworld("freeze", "v1", "--out", f"s3://{target}/out").status == 0
    for version in (None, "v1"):
        np.testing.assert_array_equal(loaded(f"s3://{target}/out", version=version), noise())


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("cam2_5.png", None, "number 5 is missing, between cam2_4.png and cam2_6.png"),
        ("depth_5.png", png(noise()[0]), "cam2_5.png and depth_5.png have the same number"),
        ("cover.png", png(noise()[0]), "cover.png has no number"),
        ("cam2_5.png", png(noise()[0])[:200], "cam2_5.png is cut off"),
        ("cam2_5.png", png(noise()[0, :9]), "cam2_5.png is 23×9, but those before it are 23×17"),
        ("cam2_5.png", png(noise()[0, ..., 0].astype(np.uint16)), "more than 8 bits"),
        ("cam2_1.png", png(np.zeros((1, 9000), np.uint8)), "limit of 8,192 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_folder_is_refused(captures, file, content, message):
    write_folder(captures / "s", noise())
    describe(captures / "s/session.json", rgb={"folder": "."})
    (captures / "s" / file).write_bytes(content) if content else (captures / "s" / file).unlink()
    with pytest.raises(CaptureError, match=message):
        read(captures)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (noise() / 256, "row 1: obs.rgb holds float64 .* cannot be kept without loss"),
        (noise()[..., [0, 1, 2, 0]], "fourth channel that varies"),
        (np.zeros((FRAMES, 7)), r"shape \(7,\), which is no picture"),
        (np.array([{}, {}]), "never unpickled"),
        (noise()[:0], "no picture at all"),
    ],
)
def test_a_faulty_column_is_refused(captures, values, message):
    write_column(captures / "s", "npz", values)
    with pytest.raises(CaptureError, match=message):
        read(captures)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((10**9, 8, 8, 3), "2,000,001 pictures"),
        ((2, 10**5, 10**5, 3), "8,192 pixels"),
        ((9, 8, 8, 3), "holds 0 bytes"),
    ],
)
def test_a_declared_size_is_checked_before_anything_is_read(captures, shape, message):
    write_column(captures / "s", "npz", noise())
    with (
        zipfile.ZipFile(captures / "s/steps.npz", "w") as archive,
        archive.open("obs.rgb.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(CaptureError, match=message):
        read(captures)
