"""A clip's folder: what a model is given, and the truth that its video is scored against."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.curation.timeline import CLIP_FPS
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.dataset.states import States
from wildworld_assets.exports.clip_states import state_arrays
from wildworld_assets.geometry import Floats
from wildworld_assets.storage.documents import FORMAT, encode_document
from wildworld_assets.video.encoding import Encoding, Size, VideoWriter
from wildworld_assets.wildbench.metrics.state_alignment import key_joint_tracks

MANIFEST_KEY = "bench_manifest/manifest.json"
VIDEO, TRUTH = "video.mp4", "truth.npz"
FILES = (
    VIDEO,
    TRUTH,
    "first_frame.png",
    "prompt.txt",
    "actions.json",
    "camera.txt",
    "skeleton.mp4",
    "state.npz",
)
OPTIONAL_FILES = ("inputs.npz",)

_TAPNEXT_SIDE = 256


@dataclass(frozen=True)
class Truth:
    size: Size
    tracks: Floats
    """See `key_joint_tracks`."""
    intrinsics: Floats
    camera_to_world: Floats
    """As in a CameraTrack: NaN where the camera is unknown."""

    @classmethod
    def read(cls, content: bytes) -> "Truth":
        with np.load(io.BytesIO(content)) as arrays:
            height, width = arrays["size"].tolist()
            return cls((height, width), arrays["tracks"], arrays["intrinsics"], arrays["camera_to_world"])

    @property
    def camera_known(self) -> NDArray[np.bool_]:
        return np.isfinite(self.intrinsics[:, 0])


def mp4(pictures: Iterable[NDArray[Any]], size: Size, *, crf: int = 12) -> bytes:
    """H.264, which every browser and tool reads. One thread gives the same bytes on any number of cores."""
    encoding = Encoding("libx264", size, "yuv420p", {"preset": "veryfast", "crf": str(crf), "threads": "1"})
    with tempfile.TemporaryDirectory() as folder:
        with VideoWriter(Path(folder) / VIDEO, encoding, fps=CLIP_FPS) as writer:
            for picture in pictures:
                writer.write(picture)
        return writer.path.read_bytes()


def _npz(arrays: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _first_depths(footage: SessionFootage, tick: int, size: Size) -> NDArray[np.float32] | None:
    stream = footage.capture.spec.depth
    if stream is None or not (stream.scale or stream.curve):
        return None
    return footage.as_surfaces(footage.depth([tick], size)[0])


def _truth(tracks: Floats, camera: CameraTrack) -> dict[str, Any]:
    rows_and_columns = tracks[0, :, ::-1] * _TAPNEXT_SIDE / np.array(camera.size)
    return {
        "format": FORMAT,
        "size": camera.size,
        "tracks": tracks,
        "queries": tracks[0],
        "tapnext_queries": np.pad(rows_and_columns, [(0, 0), (1, 0)]).astype(np.float32),
        "intrinsics": camera.intrinsics,
        "camera_to_world": camera.camera_to_world,
    }


def _states(footage: SessionFootage, states: States, sample_id: str) -> dict[str, Any]:
    """As in the training clips, so that a model reads both alike."""
    start = footage.rows([int(sample_id.rpartition("-")[2])], ["tick", "tick_us"])
    return state_arrays(states, game=footage.capture.spec.game, start_us=start["tick_us"][0].as_py())


def clip_files(
    footage: SessionFootage, clip: dict[str, Any], prompt: str, size: Size, *, all_bones: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Each of FILES with its content, for a clip of the manifest."""
    ticks = clip["ticks"]
    pictures, states = footage.rgb(ticks, size), footage.states(ticks, extras=True)
    camera = footage.camera(states, size)
    tracks = key_joint_tracks(states, camera, _first_depths(footage, ticks[0], size))
    actions = np.stack([states.of_frames(name) for name in ACTION], axis=1).tolist()
    first_frame = cv2.imencode(".png", cv2.cvtColor(pictures[0], cv2.COLOR_RGB2BGR))[1]
    yield VIDEO, mp4(pictures, size)
    yield TRUTH, _npz(_truth(tracks, camera))
    yield "first_frame.png", np.asarray(first_frame).tobytes()
    yield "prompt.txt", f"{prompt}\n".encode()
    yield (
        "actions.json",
        encode_document({"columns": ACTION, "frames": actions, "segments": clip["segments"]}),
    )
    yield "camera.txt", camera.pose_file(CLIP_FPS).encode()
    edges, surfaces = (
        footage.capture.spec.skeleton_edges,
        None if all_bones else footage.surfaces(ticks, size),
    )
    yield "skeleton.mp4", mp4(skeleton_pictures(states, camera, edges, surfaces), size)
    yield "state.npz", _npz(_states(footage, states, clip["sample_id"]))
    if footage.input_names or footage.steps:
        yield "inputs.npz", _npz(footage.inputs_file(ticks, CLIP_FPS))
