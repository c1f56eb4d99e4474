"""Our own Table 1, and the proof that the `cpu` preset learns: `python -m benchmarks.models WORK`.

What is in WORK already is not made again. The strip of frames is saved there as strip.jpg.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import cost_of, report
from tests.support.commands import WILDWORLD, document
from wildworld_assets.model.presets import METHODS
from wildworld_assets.wildbench.clip_folder import VIDEO
from wildworld_assets.wildbench.videos import read_pictures, sample_video

SIZE = (180, 320)
TRAIN_SEEDS, TEST_SEEDS, SECONDS = range(24), range(200, 206), 25
ROWS = {**{method: (method, False) for method in METHODS}, "statectrl-ar": ("statectrl", True)}
COLUMNS = {"control": 2, "psnr": 2, "perceptual_distance": 2, "state_alignment": 1}
STRIP_FRAMES = (0, 8, 20, 40, 60, 80)


def _run(*arguments):
    subprocess.run([WILDWORLD, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _dataset(work):
    captures, out = work / "captures", work / "out"
    for seeds in (TRAIN_SEEDS, TEST_SEEDS):
        _run(
            "record",
            "arena",
            "--to",
            captures,
            "--seed",
            seeds[0],
            "--sessions",
            len(seeds),
            "--seconds",
            SECONDS,
        )
    if not (out / "bench_inputs").exists():
        thresholds = {
            "bench": {"test_share": 0, "pinned_splits": {f"arena-{seed:04}": "test" for seed in TEST_SEEDS}}
        }
        (work / "thresholds.yaml").write_text(json.dumps(thresholds))
        _run("run", captures, "--out", out, "--thresholds", work / "thresholds.yaml")
        _run("bench", "inputs", "--out", out, "--size", "{}x{}".format(*SIZE))
    return out


def _train(out, method):
    """On one core, so that two run side by side."""
    if (out / "checkpoints" / method).exists():
        return True
    cost = cost_of(WILDWORLD, "train", method, "--out", out, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return report(f"{method}, minutes of training", cost.wall_s / 60, at_most=20)


def _pictures(path):
    return np.stack([*read_pictures(path, sample_video(path), SIZE)])


def _print_table(results):
    print("| |", " | ".join(COLUMNS), "|")
    for name, row in (results["models"] | results["references"]).items():
        figures = ((row["metrics"][metric], digits) for metric, digits in COLUMNS.items())
        cells = (
            "{value:.{0}f} ({low:.{0}f}–{high:.{0}f})".format(d, **f) if f else "n/a" for f, d in figures
        )
        print(f"| {name} |", " | ".join(cells), "|")


def _write_strip(out, clip, target):
    rows = {"true": clip / VIDEO} | {name: out / f"generated/{name}/{clip.name}.mp4" for name in ROWS}
    strips = [
        cv2.resize(np.hstack(_pictures(path)[[*STRIP_FRAMES]]), None, fx=0.5, fy=0.5)
        for path in rows.values()
    ]
    for name, strip in zip(rows, strips, strict=True):
        strip[:16, :84] = 0
        cv2.putText(strip, name, (3, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (255, 255, 255), 1, cv2.LINE_AA)
    cv2.imwrite(str(target), np.vstack(strips)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])


def main(work):
    out = _dataset(work := Path(work))
    with ThreadPoolExecutor(2) as pool:
        met = list(pool.map(lambda method: _train(out, method), METHODS[::-1]))
    for name, (method, autoregressive) in ROWS.items():
        mode = ["--autoregressive"] * autoregressive
        _run("generate", method, "--out", out, "--to", out / "generated" / name, *mode)
    _run("bench", "average-frame", "--out", out)
    _run("bench", "score", *(f"{n}={out / 'generated' / n}" for n in (*ROWS, "average_frame")), "--out", out)
    _print_table(results := document(out, "bench_results/results.json"))
    _write_strip(out, min(out.glob(f"bench_inputs/*/{VIDEO}")).parent, work / "strip.jpg")
    control = results["models"]["statectrl"]["metrics"]["control"]["value"]
    return report("StateCtrl's control, dB", control, at_least=0.5) and all(met)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
