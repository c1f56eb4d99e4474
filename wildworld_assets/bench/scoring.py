"""One clip's scores, from its measurements and the outside tools' files. A failure scores, and is named."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from wildworld_assets.bench.backends.features import ImageModel
from wildworld_assets.bench.backends.outside import (
    UNNAMED_TRACKER,
    UnusableFileError,
    read_poses,
    read_tracks,
    read_vbench,
)
from wildworld_assets.bench.inputs import Truth
from wildworld_assets.bench.keypoints import state_alignment
from wildworld_assets.bench.measuring import PIXELS_PART, Measurements, part_of, sampling_of
from wildworld_assets.bench.metrics import (
    CAMERA_METRICS,
    CURVE_FRAMES,
    FEATURE_METRICS,
    FLOW_BACKEND,
    FLOW_METRICS,
    PERCEPTUAL,
    PIXEL_BACKEND,
    PIXEL_METRICS,
    POSE_BACKEND,
    TRACK_BACKEND,
    VBENCH,
    VIPE,
)
from wildworld_assets.bench.request import Entry, read_file
from wildworld_assets.bench.trajectory import Alignment, align, still_poses, trajectory_errors
from wildworld_assets.errors import UsageError
from wildworld_assets.geometry import Floats
from wildworld_assets.limits import MAX_RESULTS_BYTES
from wildworld_assets.plugins import Metric, plugins_of
from wildworld_assets.storage import open_store

_WORST = {"psnr": 0.0, "ssim": -1.0, PERCEPTUAL: 2.0}


@dataclass
class ClipScore:
    clip_id: str
    values: dict[str, float | None] = field(default_factory=dict)
    """By metric. None where the truth holds nothing to measure against, which is so for every model alike."""
    problems: list[str] = field(default_factory=list)
    has_video: bool = True
    tools: dict[str, str] = field(default_factory=dict)
    """What the outside files say made them, under `poses` and `tracks`."""
    paths: dict[str, Any] = field(default_factory=dict)
    """The true and the estimated camera positions, aligned, as x and z of the first frame's axes."""
    preview: str | None = None
    verdicts: list[int | None] | None = None
    """Per segment: None for one without a verdict."""
    judge_failures: int = 0
    curves: dict[str, list[float]] = field(default_factory=dict)
    """By metric, at its CURVE_FRAMES."""
    measurements: str | None = None
    """Their key in the cache."""


class _Folder:
    """Holds a `<clip_id>.npz` per clip, itself or in the subfolder that the tool makes."""

    def __init__(self, location: str, clip_ids: Collection[str], subfolder: str = "") -> None:
        self._store = open_store(location)
        files = self._store.files("")
        for prefix in (subfolder, ""):
            if any(f"{prefix}{clip}.npz" in files for clip in clip_ids):
                self._prefix = prefix
                return
        raise UsageError(f"{location} holds no <clip_id>.npz for any clip of the manifest. Check the folder.")

    def uri(self, clip_id: str) -> str:
        return self._store.uri(f"{self._prefix}{clip_id}.npz")

    def read(self, clip_id: str) -> bytes:
        try:
            with self._store.open(f"{self._prefix}{clip_id}.npz") as file:
                return file.read(MAX_RESULTS_BYTES + 1)
        except FileNotFoundError:
            raise UnusableFileError("it is missing") from None


class Scorer:
    """Scores the clips of one row. Raises UsageError at once for outside files that cannot be the right ones."""

    def __init__(
        self, entry: Entry, clip_ids: Collection[str], alignment: Alignment, model: ImageModel | None = None
    ) -> None:
        self._alignment, self._model = alignment, model
        self._poses = _Folder(entry.poses, clip_ids, "pose/") if entry.poses else None
        self._tracks = _Folder(entry.tracks, clip_ids) if entry.tracks else None
        self._vbench: dict[str, dict[str, float]] = {}
        for file in entry.vbench:
            for metric, results in read_vbench(read_file(file), file, clip_ids).items():
                self._vbench.setdefault(metric, {}).update(results)

    @property
    def parts(self) -> set[str]:
        """The measurements that no outside file stands in for."""
        given = {"poses": self._poses, "tracks": self._tracks, "motion": {*FLOW_METRICS} <= {*self._vbench}}
        return {
            *(part for part, is_given in given.items() if not is_given),
            PIXELS_PART,
            *([self._model.part] if self._model else []),
            *map(part_of, plugins_of(Metric)),
        }

    def backends(self, scores: Collection[ClipScore]) -> dict[str, str]:
        def named(part: str, default: str) -> str:
            return " + ".join(sorted({s.tools[part] for s in scores if part in s.tools})) or default

        return {
            **dict.fromkeys(FLOW_METRICS, FLOW_BACKEND),
            **dict.fromkeys(self._vbench, VBENCH),
            **dict.fromkeys(CAMERA_METRICS, named("poses", VIPE if self._poses else POSE_BACKEND)),
            **dict.fromkeys(PIXEL_METRICS, PIXEL_BACKEND),
            **(dict.fromkeys(FEATURE_METRICS, self._model.name) if self._model else {}),
            **{added.name: f"plug-in, version {added.version}" for added in plugins_of(Metric)},
            "state_alignment": named("tracks", UNNAMED_TRACKER if self._tracks else TRACK_BACKEND),
        }

    def score(self, clip_id: str, truth: Truth, measured: Measurements) -> tuple[ClipScore, Floats]:
        """Also gives the tracks that were scored."""
        score, tracks, poses = ClipScore(clip_id), None, None
        if problem := measured.get("problem"):
            score.has_video, score.problems = False, [problem]
            score.values = dict.fromkeys([*FLOW_METRICS, *self._vbench], 0.0)
        else:
            self._score_quality(score, measured)
            tracks = self._tracks_of(score, truth, measured) if truth.tracks.size else None
            poses = self._poses_of(score, measured) if truth.camera_known.sum() > 1 else None
        self._score_fidelity(score, measured)
        score.values |= {
            added.name: measured.get(part_of(added), added.worst) for added in plugins_of(Metric)
        }
        tracks = np.full_like(truth.tracks, np.nan) if tracks is None else tracks
        score.values["state_alignment"] = state_alignment(truth.tracks, tracks)
        self._score_camera(score, truth, still_poses(len(tracks)) if poses is None else poses)
        return score, tracks

    def _score_quality(self, score: ClipScore, measured: Measurements) -> None:
        score.values |= measured.get("motion", {})
        for metric, results in self._vbench.items():
            score.values[metric] = results.get(score.clip_id, 0.0)
            if score.clip_id not in results:
                score.problems.append(f"VBench has no {metric} for it")

    def _score_fidelity(self, score: ClipScore, measured: Measurements) -> None:
        parts = dict.fromkeys(PIXEL_METRICS, PIXELS_PART) | (
            {PERCEPTUAL: self._model.part} if self._model else {}
        )
        for metric, part in parts.items():
            curve = measured.get(part, {}).get(metric) or [_WORST[metric]] * len(CURVE_FRAMES[metric])
            score.curves[metric], score.values[metric] = curve, float(np.mean(curve))

    def _tracks_of(self, score: ClipScore, truth: Truth, measured: Measurements) -> Floats | None:
        if self._tracks is None:
            return np.array(measured["tracks"], np.float64)
        try:
            content = self._tracks.read(score.clip_id)
            tracks, score.tools["tracks"] = read_tracks(content, sampling_of(measured), truth)
        except UnusableFileError as error:
            score.problems.append(f"no tracks from {self._tracks.uri(score.clip_id)}: {error}")
            return None
        return tracks

    def _poses_of(self, score: ClipScore, measured: Measurements) -> Floats | None:
        if self._poses is None:
            if not isinstance(measured["poses"], str):
                return np.array(measured["poses"])
            score.problems.append(f"the pose estimate failed: {measured['poses']}")
            return None
        try:
            poses, score.tools["poses"] = read_poses(self._poses.read(score.clip_id), sampling_of(measured))
        except UnusableFileError as error:
            score.problems.append(f"no poses from {self._poses.uri(score.clip_id)}: {error}")
            return None
        return poses

    def _score_camera(self, score: ClipScore, truth: Truth, poses: Floats) -> None:
        known = truth.camera_known
        if known.sum() < 2:
            score.values |= dict.fromkeys(CAMERA_METRICS)
            return
        true, aligned = align(truth.camera_to_world[known], poses[known], self._alignment)
        score.values |= asdict(trajectory_errors(true, aligned))
        score.paths = {
            name: path[:, [0, 2], 3].round(4).tolist()
            for name, path in {"true": true, "estimated": aligned}.items()
        }
