"""Fitting world units per depth code, from joints whose distance the log gives."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from wildworld_assets.curation.measure import video_inputs
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.dataset.footage import SessionFootage, Ticks
from wildworld_assets.dataset.skeleton import in_view, project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.geometry import Floats
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, DEPTH_SCALES, ENGINE_STATES, QR_TIMESTAMPS

_MIN_POINTS = 30
# A joint is inside its body, so even a true scale leaves some difference.
_TOLERANCE = 0.08
_MIN_AGREEING = 0.4
_GROUPS = 4
_MAX_DISAGREEMENT = 0.15
_MIN_DISTANCE_RATIO = 1.2
_MAX_BEND = 0.15
_SIGMAS = 4


@dataclass(frozen=True)
class DepthFit:
    scale: float | None
    relative_error: float | None
    points: int
    verdict: str


def joint_depths(footage: SessionFootage, ticks: Ticks) -> Iterator[tuple[Floats, Floats]]:
    """Per tick, the distance of each joint in view, and the depth code that the picture has there."""
    states = footage.states(ticks)
    camera, joints = footage.camera(states), states.joints().reshape(len(ticks), -1, 3)
    if not joints.size:
        return
    places = project(joints, camera) / camera.size[::-1]
    maps = footage.selection("depth", ticks).codes()
    for codes, place, distance in zip(maps, places, in_view(joints, camera)[..., 2], strict=True):
        shown = ((place >= 0) & (place < 1)).all(axis=1)
        x, y = (place[shown] * codes.shape[::-1]).astype(int).T
        found = codes[y, x]
        # The ends of the range stand for anything nearer or farther.
        in_range = (found > 0) & (found < np.iinfo(codes.dtype).max)
        yield distance[shown][in_range], found[in_range].astype(np.float64)


def _commonest(values: Floats) -> float:
    """The middle of the densest cluster: joints that are hidden, or miss a thin limb, fall anywhere else."""
    rising = np.sort(values)
    ends = np.searchsorted(rising, rising + 2 * _TOLERANCE)
    start = int((ends - np.arange(len(rising))).argmax())
    return float(np.median(rising[start : ends[start]]))


def _bend(distances: Floats, codes: Floats, farthest_code: float) -> float:
    """By how much a line through the joints would miss the farthest code, at the least, if they follow a parabola.

    Joints are all rather near, and there a curve is almost straight.
    """
    if len(np.unique(codes)) < 4:
        return 0
    (curvature, *_), covariance = np.polyfit(codes, distances, 2, w=1 / codes, cov=True)
    certain = max(0, abs(curvature) - _SIGMAS * covariance[0, 0] ** 0.5)
    return float(
        certain * (farthest_code - np.median(codes)) ** 2 / (np.median(distances / codes) * farthest_code)
    )


def fit_depth_scale(distances: Floats, codes: Floats, farthest_code: float | None = None) -> DepthFit:
    """The scale must hold up to `farthest_code`, the largest in the pictures."""
    if (points := len(distances)) < _MIN_POINTS:
        return DepthFit(None, None, points, f"cannot tell: only {points} joints are in view")
    near, far = np.quantile(distances, [0.05, 0.95])
    if far < near * _MIN_DISTANCE_RATIO:
        return DepthFit(None, None, points, "cannot tell: the joints are all at about one distance")
    log_scales = np.log(distances / codes)
    centre = _commonest(log_scales)
    agreeing = np.abs(log_scales - centre) < _TOLERANCE
    by_distance = np.array_split(np.argsort(distances), _GROUPS)
    disagreement = float(np.expm1(np.ptp([_commonest(log_scales[group]) for group in by_distance])))
    if disagreement > _MAX_DISAGREEMENT or agreeing.mean() < _MIN_AGREEING:
        verdict = (
            f"no single scale fits: {agreeing.mean():.0%} of the joints agree on one, and it varies by "
            f"{disagreement:.0%} with distance. The codes may be inverse or logarithmic depth"
        )
        return DepthFit(None, None, points, verdict)
    if (bend := _bend(distances[agreeing], codes[agreeing], farthest_code or codes.max())) > _MAX_BEND:
        verdict = (
            f"no single scale fits: the codes follow a curve, at least {bend:.0%} off a line at the far end"
        )
        return DepthFit(None, None, points, f"{verdict}. Give depth.curve")
    error = float(np.sqrt(np.mean((log_scales[agreeing] - centre) ** 2)))
    return DepthFit(
        float(np.exp(centre)), error, points, f"fitted: {agreeing.mean():.0%} of the joints agree"
    )


_FRAMES = 48


def _fit(session: CuratedSession, write: Writes) -> None:
    fit = DepthFit(None, None, 0, "cannot tell: the session has no depth")
    if depth := session.spec.depth:
        ticks = session.read(ALIGNED_SAMPLES, ["tick"])["tick"]
        footage = SessionFootage(session.project.out, session.capture, threads=session.threads)
        found = list(joint_depths(footage, ticks.gather_every(max(1, len(ticks) // _FRAMES)).to_list()))
        distances, codes = (np.concatenate([[], *(pair[side] for pair in found)]) for side in (0, 1))
        some = footage.depth(ticks.gather_every(max(1, len(ticks) // 4)).to_list())
        fit = fit_depth_scale(distances, codes, float(some[some < np.iinfo(some.dtype).max].max(initial=0)))
    metadata = asdict(fit) | {"depth_bytes": session.capture.info(depth.file).size_bytes if depth else None}
    write.table(DEPTH_SCALES, DEPTH_SCALES.from_rows([asdict(fit)]), metadata)


FIT_DEPTH = Stage(
    tables=(DEPTH_SCALES,),
    needs=(ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS),
    inputs=video_inputs,
    compute=_fit,
    code_version=2,
    group="export",
    vital=False,
    on_request=True,
)
