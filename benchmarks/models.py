"""Our own Table 1, and the proof that the `cpu` preset learns.

python -m benchmarks.models arena|doom WORK

What is in WORK already is not made again. The strip of frames is saved there as GAME.jpg.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import cost_of, report
from tests.support.commands import WILDWORLD, document
from wildworld_assets import open_dataset
from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.model import Conditions, load_model
from wildworld_assets.model.presets import METHODS
from wildworld_assets.wildbench.clip_folder import VIDEO, mp4
from wildworld_assets.wildbench.videos import read_pictures, sample_video

SIZE = (180, 320)
# Each is the seeds and seconds of the training sessions, those of the held-out ones, and the filters.
# The preset was tuned on arena sessions from seeds 100 to 105.
GAMES = {
    "arena": ((range(10), 60), (range(200, 206), 30), {}),
    "doom": ((range(10), 60), (range(10, 13), 60), {"min_luma": 8}),
}
ROWS = {**{method: (method, False) for method in METHODS}, "statectrl-ar": ("statectrl", True)}
COLUMNS = {"psnr": 2, "ssim": 3, "perceptual_distance": 2, "ate_degrees": 0, "state_alignment": 1}
STRIP_FRAMES = (0, 8, 20, 40, 60, 80)


def _run(*arguments):
    subprocess.run([WILDWORLD, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _dataset(game, work):
    (training, held_out, filters), captures, out = GAMES[game], work / "captures", work / "out"
    if not captures.exists():
        for seeds, seconds in (training, held_out):
            played = "--seed", seeds[0], "--sessions", len(seeds), "--seconds", seconds
            _run("record", game, "--to", captures, *played, "--size", "{1}x{0}".format(*SIZE))
    if not (out / "bench_inputs").exists():
        pins = {f"{game}-{seed:04}": "test" for seed in held_out[0]}
        thresholds = {"filters": filters, "bench": {"test_share": 0, "pinned_splits": pins}}
        (work / "thresholds.yaml").write_text(json.dumps(thresholds))
        _run("run", captures, "--out", out, "--thresholds", work / "thresholds.yaml")
        _run("bench", "inputs", "--out", out, "--size", "{}x{}".format(*SIZE))
    return out


def _train(out, method):
    """On one core, so that two run side by side."""
    if (out / "checkpoints" / method).exists():
        return True
    cost = cost_of(WILDWORLD, "train", method, "--out", out, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return report(f"{method}, minutes of training", cost.wall_s / 60, at_most=10)


def _pictures(path):
    return np.stack([*read_pictures(path, sample_video(path), SIZE)])


def _write_average_frame(out, clips):
    if (folder := out / "generated/average_frame").exists():
        return
    windows = open_dataset(out).windows(size=SIZE, split="train")
    average = sum(windows[place]["rgb"].mean(0) for place in range(len(windows))) / len(windows)
    folder.mkdir()
    for clip in clips:
        pictures = [Conditions.read(clip, ()).first_frame] + [average.round().astype(np.uint8)] * (
            CLIP_FRAMES - 1
        )
        (folder / f"{clip.name}.mp4").write_bytes(mp4(pictures, SIZE))


def _psnr(video, truth):
    return np.mean([cv2.PSNR(*pair) for pair in zip(video[1:], truth[1:], strict=True)])


def _own_conditions_win(out, clips):
    """The other conditions are those of the clip half the list away, which is of another session."""
    given, met = [*map(Conditions.read, clips)], []
    models = {method: load_model(out / "checkpoints" / method) for method in METHODS}
    scores = {name: [] for name in ROWS}
    for own, other, clip in zip(given, np.roll(given, len(given) // 2), clips, strict=True):
        truth, both = _pictures(clip / VIDEO), (own, replace(other, first_frame=own.first_frame))
        for name, (method, autoregressive) in ROWS.items():
            videos = (models[method].generate(each, autoregressive=autoregressive) for each in both)
            scores[name].append([_psnr(video, truth) for video in videos])
    for name, pairs in scores.items():
        own, other = np.transpose(pairs)
        what = f"{name}, {own.mean():.2f} dB with its own conditions and {other.mean():.2f} with others, share won"
        # The baseline has only a prompt.
        met.append(report(what, (own > other).mean(), at_least=None if name == "baseline" else 0.9))
    return all(met)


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


def main(game, work):
    out = _dataset(game, work := Path(work))
    clips = sorted(path.parent for path in out.glob(f"bench_inputs/*/{VIDEO}"))
    with ThreadPoolExecutor(2) as pool:
        met = list(pool.map(lambda method: _train(out, method), METHODS[::-1]))
    for name, (method, autoregressive) in ROWS.items():
        mode = ["--autoregressive"] * autoregressive
        _run("generate", method, "--out", out, "--to", out / "generated" / name, *mode)
    _write_average_frame(out, clips)
    _run("bench", "score", *(f"{n}={out / 'generated' / n}" for n in (*ROWS, "average_frame")), "--out", out)
    _print_table(results := document(out, "bench_results/results.json"))
    psnr = {
        n: row["metrics"]["psnr"]["value"] for n, row in (results["models"] | results["references"]).items()
    }
    for other in ("baseline", "frozen_frame"):
        met.append(report(f"PSNR, statectrl - {other}", psnr["statectrl"] - psnr[other], at_least=1))
    _write_strip(out, clips[0], work / f"{game}.jpg")
    return _own_conditions_win(out, clips) and all(met)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
