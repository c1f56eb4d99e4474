"""Fits the weights of `cut_score` on the tuning recordings: `python -m benchmarks.cut_fitting FOLDER`."""

import sys
from pathlib import Path

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.picture_footage import TUNING, record
from wildworld_assets.video.changes import cut_evidence, small_picture
from wildworld_assets.video.display import luma_plane

UNSURE = -1


def _versions(truth, chance):
    """Orders of a recording's frames, with their labels: whole, with drops, at a quarter of the rate, and spliced."""
    cuts = np.array([UNSURE if cut is None else cut for cut in truth["cut"]], int)
    frames = np.arange(len(cuts))
    for shown in (frames, frames[chance.random(len(frames)) > 0.04], frames[::4]):
        passed = [np.diff(np.cumsum(cuts == label)[shown], prepend=0) > 0 for label in (1, UNSURE)]
        yield shown, np.select(passed, [1, UNSURE], 0)
    plain = np.flatnonzero(sliding_window_view((cuts == 0) & ~np.array(truth["dead"]), 32).all(axis=1))
    for stride, pieces in ((1, 70), (4, 25)):
        starts = chance.choice(plain, pieces)
        labels = np.full(8 * pieces, UNSURE)
        labels[8::8] = np.where(np.abs(np.diff(starts)) > 100, 1, UNSURE)
        yield (starts[:, None] + stride * np.arange(8)).ravel(), labels


def main(folder):
    chance, rows, labels, cuts = np.random.default_rng(0), [], [], 0
    for name, (place, seed) in TUNING.items():
        truth = record(folder / name, place, seed)
        with av.open(str(folder / name / "rgb.mp4")) as video:
            pictures = np.stack([small_picture(luma_plane(frame)) for frame in video.decode(video=0)])
        for shown, own in _versions(truth, chance):
            spikes, evidence = cut_evidence(pictures[shown])
            rows.append(evidence.reshape(len(spikes), -1)[own[spikes] != UNSURE])
            labels.append(own[spikes][own[spikes] != UNSURE])
            cuts += (own == 1).sum()
    x, y = np.vstack(rows), np.concatenate(labels)
    x = np.column_stack([x, np.ones(len(x))])
    weights, ridge = np.zeros(x.shape[1]), 0.05
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * (p * (1 - p))) @ x + ridge * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, x.T @ (p - y) + ridge * weights)
    print(f"{y.sum()} of {cuts} cuts stand out, and {(y == 0).sum()} other frames")
    print("_CUT_WEIGHTS", weights[:-1].reshape(-1, 3).round(2).tolist(), "_CUT_BIAS", weights[-1].round(2))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
