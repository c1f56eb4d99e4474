"""One training clip, with the conditions of the paper's camera, skeleton and state models."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import ClipSettings
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.exports.clip_states import state_arrays, write_state
from wildworld_assets.exports.export_folder import Metadata
from wildworld_assets.exports.release import ExportSource
from wildworld_assets.video.cutting import write_pictures
from wildworld_assets.video.encoding import Encoding, Size

CLIPS_FOLDER = "clips"
SESSIONS_FOLDER = f"{CLIPS_FOLDER}/sessions"
VIDEO_FILE = "video.mp4"
CAMERA_FILE = "camera.txt"
SKELETON_VIDEO_FILE = "skeleton.mp4"
STATE_ARRAYS_FILE = "state.npz"
INPUT_ARRAYS_FILE = "inputs.npz"
CLIP_FILES = (VIDEO_FILE, CAMERA_FILE, SKELETON_VIDEO_FILE, STATE_ARRAYS_FILE, INPUT_ARRAYS_FILE)

# A trainer decodes each clip many times, and every video library reads H.264, quickly.
_ENCODER, _OPTIONS = "libx264", {"preset": "veryfast", "crf": "16"}


def clip_encoding(size: Size) -> Encoding:
    """The encoder's settings for a training clip of this height and width."""
    return Encoding(_ENCODER, size, "yuv420p", _OPTIONS)


@dataclass(frozen=True)
class Clip:
    folder: str
    ticks: NDArray[np.int64]
    """The one index map: the video and every condition are of these."""
    sample_start_us: int


def export_clip(source: ExportSource, clip: Clip, settings: ClipSettings) -> Metadata | None:
    """Gives the clip's `folder`, `files`, `tokens`, `moments` and `is_final`. None if it had to be withdrawn.

    Without a camera in every frame it has no pose file, and without that or joints, no skeleton video.
    """
    footage, spec, size = source.footage, source.footage.capture.spec, (settings.height, settings.width)
    folder, encoding = source.folder(clip.folder), clip_encoding(size)
    shown = [[source.versions["rgb"], spec.rgb.crop, footage.frames(clip.ticks).tolist()], size, settings.fps]
    if not source.encodes and not folder.holds(VIDEO_FILE, shown):
        source.withdraw(folder, CLIP_FILES)
        return None
    states = footage.states(clip.ticks, extras=True)
    camera = footage.camera(states, size)
    logged = [source.versions["states"], clip.ticks.tolist()]
    hiding = not settings.all_bones and footage.depth_meaning

    def write_video(path: Path) -> None:
        write_pictures(
            footage.pictures(clip.ticks, size), path, encoding, fps=settings.fps, advance=source.advance
        )

    def write_skeleton(path: Path) -> None:
        surfaces = footage.surfaces(clip.ticks, size) if hiding else None
        pictures = skeleton_pictures(states, camera, spec.skeleton_edges, surfaces)
        write_pictures(pictures, path, encoding, fps=settings.fps)

    def write_arrays(path: Path) -> Metadata:
        return write_state(state_arrays(states, game=spec.game, start_us=clip.sample_start_us), path)

    is_final = True
    folder.make(VIDEO_FILE, shown, write_video)
    if camera.known.all():
        folder.put(CAMERA_FILE, camera.pose_file(settings.fps).encode())
        if np.isfinite(states.joints()).any():
            drawn = [logged, spec.skeleton_edges, footage.source_size, size, settings.fps]
            if hiding:
                drawn += [hiding, source.versions["depth"]]
            is_final = source.encodes or folder.holds(SKELETON_VIDEO_FILE, drawn)
            if is_final:
                folder.make(SKELETON_VIDEO_FILE, drawn, write_skeleton)
            else:
                source.withdraw(folder, [SKELETON_VIDEO_FILE])
    if footage.input_names or footage.steps:
        arrays = footage.inputs_file(clip.ticks, settings.fps)
        folder.make(
            INPUT_ARRAYS_FILE,
            [logged, settings.fps, *footage.rows_end(clip.ticks, settings.fps)],
            lambda path: np.savez_compressed(path, **arrays),
        )
    tallies = folder.make(STATE_ARRAYS_FILE, [logged, spec.game, clip.sample_start_us], write_arrays)
    return folder.finish(CLIP_FILES) | tallies | {"is_final": is_final}
