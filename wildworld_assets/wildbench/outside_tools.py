"""The files of the paper's own tools: ViPE's poses, a point tracker's tracks, and VBench's results."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.config.limits import MAX_RESULTS_BYTES, mebibytes
from wildworld_assets.errors import UsageError
from wildworld_assets.geometry import Floats
from wildworld_assets.wildbench.clip_folder import Truth
from wildworld_assets.wildbench.metrics.catalog import VIPE
from wildworld_assets.wildbench.metrics.trajectory import interpolate_poses
from wildworld_assets.wildbench.videos import Sampling

UNNAMED_TRACKER = "outside tracker"

_START_TOLERANCE_SHARE = 0.02
# VBench's name for each metric, and the value that stands for 100% in its results per video.
_VBENCH_DIMENSIONS = {
    "motion_smoothness": ("motion_smoothness", 1),
    "dynamic_degree": ("dynamic_degree", 1),
    "aesthetic_quality": ("aesthetic_quality", 1),
    "imaging_quality": ("image_quality", 100),
}


class UnusableFileError(Exception):
    """One clip's file. The message says why, without its name."""


def _arrays(content: bytes, *needed: str) -> dict[str, NDArray[Any]]:
    too_large = UnusableFileError(
        f"it is over the limit of {mebibytes(MAX_RESULTS_BYTES)}, packed or unpacked"
    )
    if len(content) > MAX_RESULTS_BYTES:
        raise too_large
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as file:
            if file.zip and sum(member.file_size for member in file.zip.infolist()) > MAX_RESULTS_BYTES:
                raise too_large
            arrays = {name: np.asarray(file[name]) for name in file}
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UnusableFileError("it is not an .npz file of plain arrays") from error
    for name in needed:
        if name not in arrays or arrays[name].dtype.kind not in "fiu":
            raise UnusableFileError(f"it has no array of numbers called `{name}`")
    return arrays


def _text(arrays: dict[str, NDArray[Any]], name: str, default: str) -> str:
    return "".join(arrays[name].astype(str).ravel()) if name in arrays else default


def read_poses(content: bytes, sampling: Sampling) -> tuple[Floats, str]:
    """A pose for each of the clip's frames, and the tool's name. Gaps are interpolated."""
    arrays = _arrays(content, "data", "inds")
    poses, frames = arrays["data"].astype(np.float64), arrays["inds"].ravel()
    if poses.shape != (len(frames), 4, 4):
        raise UnusableFileError(f"`data` is {poses.shape}, but must be a 4×4 pose for each of `inds`")
    known = np.isfinite(poses).all(axis=(1, 2)) & np.isfinite(frames)
    frames, indices = np.unique(frames[known], return_index=True)
    poses = poses[known][indices]
    if len(frames) < 2:
        raise UnusableFileError("it has fewer than two poses")
    if frames[0] < 0 or frames[-1] >= sampling.frames_in_file:
        raise UnusableFileError(f"`inds` goes beyond the video's frames, 0 to {sampling.frames_in_file - 1}")
    turns = poses[:, :3, :3]
    is_rigid = np.allclose(turns @ turns.mT, np.eye(3), atol=1e-2) and (np.linalg.det(turns) > 0).all()
    if not is_rigid or not np.allclose(poses[:, 3], [0, 0, 0, 1], atol=1e-3):
        raise UnusableFileError("`data` holds matrices that are not a rotation and a position")
    wanted = np.array(sampling.frames, np.float64)
    return interpolate_poses(poses, frames.astype(np.float64), wanted), _text(arrays, "tool", VIPE)


def read_tracks(content: bytes, sampling: Sampling, truth: Truth) -> tuple[Floats, str]:
    """x and y in the clip's pixels for each of its frames, and the tool's name."""
    arrays = _arrays(content, "tracks")
    tracks, axes = arrays["tracks"].astype(np.float64), _text(arrays, "axes", "xy")
    size = arrays.get("size", np.array(truth.size))
    tracks = tracks[0] if tracks.ndim == 4 and len(tracks) == 1 else tracks
    if tracks.shape != (shape := (sampling.frames_in_file, truth.tracks.shape[1], 2)):
        raise UnusableFileError(f"`tracks` is {tracks.shape}, but must be {shape}: frames, queries and axes")
    if axes not in ("xy", "yx") or size.shape != (2,) or size.dtype.kind not in "fiu" or not (size > 0).all():
        raise UnusableFileError("`axes` must be xy or yx, and `size` a height and a width")
    tracks = (tracks if axes == "xy" else tracks[..., ::-1])[sampling.frames] * (truth.size / size)[::-1]
    near = np.linalg.norm(tracks[0] - truth.tracks[0], axis=1) <= _START_TOLERANCE_SHARE * max(truth.size)
    if near.sum() < len(near) / 2:
        raise UnusableFileError("its tracks do not start at the clip's queries. Check `axes` and `size`")
    return tracks, _text(arrays, "tool", UNNAMED_TRACKER)


def _clip_of(video_path: str, clip_ids: Collection[str]) -> str | None:
    """`<clip_id>.mp4`, or the inputs' `<clip_id>/video.mp4`. This kind of path takes both separators."""
    path = PureWindowsPath(video_path)
    return next((name for name in (path.stem, path.parent.name) if name in clip_ids), None)


def _percentages(videos: Any, full_marks: int, clip_ids: Collection[str]) -> dict[str, float]:
    percentages: dict[str, float] = {}
    for video in videos:
        if clip := _clip_of(video["video_path"], clip_ids):
            percent = 100 * float(video["video_results"]) / full_marks
            if not 0 <= percent <= 100:
                raise ValueError(f"{clip} has {video['video_results']}, outside 0 to {full_marks}")
            if percentages.setdefault(clip, percent) != percent:
                raise ValueError(f"{clip} has two results")
    return percentages


def read_vbench(content: bytes, source: str, clip_ids: Collection[str]) -> dict[str, dict[str, float]]:
    """Percentages by metric and clip. VBench's own means are not used: they leave missing videos out."""
    remedy = "Give the `*_eval_results.json` that VBench wrote for this model's videos."
    try:
        document = json.loads(content)
        results = {
            metric: _percentages(document[dimension][1], full_marks, clip_ids)
            for dimension, (metric, full_marks) in _VBENCH_DIMENSIONS.items()
            if dimension in document
        }
    except ValueError as error:
        raise UsageError(f"{source} cannot be read: {error}. {remedy}") from error
    except (LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{source} does not list results per video. {remedy}") from error
    if not any(results.values()):
        raise UsageError(
            f"{source} has no result of the four dimensions for any clip of the manifest. {remedy}"
        )
    return results
