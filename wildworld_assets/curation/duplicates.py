"""Held-out sessions that show the pictures of a training session, found from luma and motion with no decoding.

Both outlast encoding, resizing and trimming. Every stretch of a held-out session is looked up among the stretches
that tile the training sessions, and each likely pair is then compared frame by frame.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.spatial import KDTree

from wildworld_assets.curation.splits import splits_of
from wildworld_assets.engine.dataset_stage import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, FRAME_LUMA
from wildworld_assets.wording import counted

Series = NDArray[np.float32]
"""`(frames, 2)`: luma and motion."""
_STRETCH_FRAMES, _PARTS = 64, 8
_MOST_DISTANCE = 0.5
_PAIRS_TRIED = 8
# Below this a series is only compression noise.
_FLAT = 0.02
_MOST_LUMA_SHIFT = 3
# Of the series that agrees less, and of the one that agrees more.
_LEAST_CORRELATIONS = (0.9, 0.985)


def _series(project: Project, session: str) -> Series:
    """From the second frame, since the first has no motion."""
    return project.out.read(FRAME_LUMA, session, ["luma", "motion"]).to_numpy()[1:].astype(np.float32)


def _shapes(stretches: NDArray[np.float32]) -> NDArray[np.float32]:
    """Along the last axis: without level or scale, so that a product of two is their correlation. NaN if flat."""
    centred = stretches - stretches.mean(axis=-1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=-1, keepdims=True)
    return np.asarray(centred / np.where(lengths > _FLAT * stretches.shape[-1] ** 0.5, lengths, np.nan))


def _outlines(series: Series, step: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Where each stretch starts, and a few numbers that describe it."""
    if len(series) < _STRETCH_FRAMES:
        return np.empty(0, np.intp), np.empty((0, 2 * _PARTS), np.float32)
    stretches = sliding_window_view(series, _STRETCH_FRAMES, axis=0)[::step]
    outlines = _shapes(stretches.reshape(len(stretches), 2, _PARTS, -1).mean(axis=-1)).reshape(
        len(stretches), -1
    )
    usable = np.flatnonzero(np.isfinite(outlines).all(axis=1))
    return usable * step, outlines[usable]


def _repeated_frames(held_out: Series, training: Series, shift: int) -> int:
    """Frame k of the one is frame k + shift of the other."""
    first, second = held_out[max(0, -shift) :], training[max(0, shift) :]
    count, half = min(len(first), len(second)), _STRETCH_FRAMES // 2
    ours, theirs = (
        sliding_window_view(one[:count], _STRETCH_FRAMES, axis=0)[::half] for one in (first, second)
    )
    is_alike = (np.sort((_shapes(ours) * _shapes(theirs)).sum(axis=-1)) > _LEAST_CORRELATIONS).all(axis=1)
    is_alike &= np.abs(ours - theirs)[:, 0].mean(axis=1) < _MOST_LUMA_SHIFT
    return half * int((np.append(is_alike, False) | np.append(False, is_alike)).sum())


def _repeats(project: Project) -> Iterator[Json]:
    splits = {session: splits_of(project).of(session) for session in project.out.sessions(ALIGNED_SAMPLES)}
    held_out, training = ([s for s, own in splits.items() if own == split] for split in ("test", "train"))
    if not (held_out and training):
        return
    starts, outlines = zip(
        *(_outlines(_series(project, s), _STRETCH_FRAMES // 2) for s in training), strict=True
    )
    owners, places = np.repeat(np.arange(len(training)), list(map(len, starts))), np.concatenate(starts)
    tree = KDTree(np.concatenate(outlines))
    for session in held_out if tree.n else ():
        own_starts, own = _outlines(series := _series(project, session), 1)
        distances, found = tree.query(own, eps=1, distance_upper_bound=_MOST_DISTANCE)
        votes: Counter[tuple[str, int]] = Counter()
        for start, distance, other in zip(own_starts, distances, found, strict=True):
            if other < tree.n:
                votes[training[owners[other]], int(places[other] - start)] += 1 / (distance + 0.01)
        most: dict[str, int] = {}
        for (name, shift), _ in votes.most_common(_PAIRS_TRIED):
            most[name] = max(most.get(name, 0), _repeated_frames(series, _series(project, name), shift))
        yield from (
            {"test": session, "train": name, "frames": frames} for name, frames in most.items() if frames
        )


REPEATS = DatasetStage(
    name="repeats",
    key=".wildworld/repeats.json",
    inputs=lambda project: {
        "sessions.pictures": data_versions(project, FRAME_LUMA),
        "sessions.splits": {s: splits_of(project).of(s) for s in project.out.sessions(ALIGNED_SAMPLES)},
    },
    compute=lambda project: {"repeats": list(_repeats(project))},
)


def repeat_warnings(project: Project) -> list[str]:
    return [
        f"the test session {found['test']} repeats about {counted(found['frames'], 'frame')} of the train session "
        f"{found['train']}. Pin both to one split, or exclude one."
        for found in REPEATS.update(project)["repeats"]
    ]
