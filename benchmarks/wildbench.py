"""WildBench's speed, and the proof that its metrics measure.

python -m benchmarks.wildbench speed [OUT]
python -m benchmarks.wildbench proof [OUT]

OUT is a dataset with a manifest. Without it, arena sessions are recorded from seeds that nothing was tuned on.
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import report, work_folder
from tests.support.commands import update, wildworld
from wildworld_assets.dataset.camera import CLIP_SIZE
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import available_cores
from wildworld_assets.engine.remembered import require_last_run
from wildworld_assets.pipeline import open_project
from wildworld_assets.storage import open_store
from wildworld_assets.wildbench.clip_folder import VIDEO, mp4
from wildworld_assets.wildbench.inputs import update_inputs
from wildworld_assets.wildbench.measuring import (
    PARTS,
    PIXELS_PART,
    PREVIEW_PART,
    measure,
    measure_true_clip,
)
from wildworld_assets.wildbench.metrics.perceptual import image_model
from wildworld_assets.wildbench.request import Entry
from wildworld_assets.wildbench.scoring import Scorer
from wildworld_assets.wildbench.videos import read_pictures, sample_video
from wildworld_assets.wildbench.workers import in_threads, open_workers

DELAY_FRAMES = 16
# The tracker was tuned on seeds 0 to 7.
FIRST_SEED = 200


@contextmanager
def _clips(out, sessions=8):
    """A scratch folder, and each clip's true video with its truth."""
    with work_folder() as work:
        if out is None:
            played = "--seed", FIRST_SEED, "--sessions", sessions, "--seconds", 30
            assert wildworld("record", "arena", "--to", work / "captures", *played).status == 0
            thresholds = {"bench": {"test_share": 1, "clips": 2 * sessions}}
            update(work / "captures", out := work / "out", thresholds)
        last_run = require_last_run(Output(open_store(out)))
        clips = update_inputs(open_project(last_run.captures, out, last_run.thresholds), CLIP_SIZE)
        yield work, [(Path(clips.store.uri(clips.key(c, VIDEO))), clips.truth(c)) for c in clips.clips]


def speed(out=None):
    """What one more model costs, once the true clip has been measured. A worker loads the image model once."""
    cv2.setNumThreads(1)
    with _clips(out, 1) as (work, clips):
        path, truth = max(clips, key=lambda clip: clip[1].tracks.shape[1])
        model, video = image_model(), _late_copy(path, truth, work / "late.mp4")
        true_clip, seconds = measure_true_clip(path, truth.size, model), {}
        parts = [*PARTS, PIXELS_PART, model.part]
        for name, chosen in {
            "decoding": [],
            **{part: [part] for part in parts},
            "all": [*parts, PREVIEW_PART],
        }.items():
            started = time.process_time()
            measure(video, truth, chosen, False, path, model, true_clip)
            seconds[name] = time.process_time() - started
    print(f"{truth.tracks.shape[1]} keypoints; decoding {seconds['decoding']:.1f} s")
    print(
        ", ".join(f"{part.partition('@')[0]} {seconds[part] - seconds['decoding']:.1f} s" for part in parts)
    )
    report("a clip and method / decoding its video", seconds["all"] / seconds["decoding"])
    return report("CPU seconds a clip and method", seconds["all"], at_most=5)


def _late_copy(path, truth, target):
    """It starts from the true first frame, as a model's video does, and then does everything a second late."""
    pictures = list(read_pictures(path, sample_video(path), truth.size))
    target.write_bytes(mp4(pictures[:1] * DELAY_FRAMES + pictures[:-DELAY_FRAMES], truth.size))
    return target


def _grey_video(truth, target):
    target.write_bytes(mp4([np.full((*truth.size, 3), 128, np.uint8)] * len(truth.tracks), truth.size))
    return target


def _scores(path, truth, frozen):
    score, _ = Scorer(Entry(), [], "first_frame").score(
        "", truth, measure(path, truth, ["tracks", "poses"], frozen)
    )
    return score.values["state_alignment"], score.values["ate"], score.values["ate_degrees"]


def proof(out=None):
    means, cores = {}, available_cores()
    with _clips(out) as (work, clips), open_workers(cores) as compute:
        paths, truths = zip(*clips, strict=True)
        rows = {
            "true video": paths,
            "a second late": [_late_copy(*clip, work / f"{n}.mp4") for n, clip in enumerate(clips)],
            "another clip": paths[1:] + paths[:1],
            "flat grey": [_grey_video(truths[0], work / "grey.mp4")] * len(paths),
            "frozen frame": paths,
        }
        for name, videos in rows.items():
            tasks = [(*pair, name == "frozen frame") for pair in zip(videos, truths, strict=True)]
            scores = list(in_threads(lambda task: compute(_scores, *task), tasks, cores))
            means[name] = np.nanmean(np.array(scores, float), axis=0)
            print(
                "{}: State Alignment {:.1f}, ATE {:.2f}, ATE° {:.1f}".format(name, *means[name]), flush=True
            )
    (alignment, ate, _), *others = means.values()
    print(f"{len(clips)} clips")
    ahead = report("State Alignment, true - best decoy", alignment - max(o[0] for o in others), at_least=15)
    return report("ATE, true / frozen", ate / means["frozen frame"][1], at_most=0.99) and ahead


if __name__ == "__main__":
    cases = {"speed": speed, "proof": proof}
    met = [cases[name](*sys.argv[2:3]) for name in sys.argv[1:2] or cases]
    sys.exit(not all(met))
