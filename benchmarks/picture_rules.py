"""The picture rules on recordings that they were not tuned on: `python -m benchmarks.picture_rules [CASE...]`.

With TUNING=1 it takes the recordings that they were tuned on. `cuts` needs `scenedetect-headless`.
"""

import json
import os
import resource
import time
from itertools import combinations

import av
import cv2
import numpy as np
import polars as pl

from benchmarks.footage import CACHE
from benchmarks.measuring import report, run_cases, work_folder
from benchmarks.picture_footage import HELD_BACK, TUNING, record
from tests.support.captures import write_video
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.duplicates.index import FootageIndex, Indexed, Segment
from wildworld_assets.curation.duplicates.matching import Signatures
from wildworld_assets.curation.duplicates.stages import confirmed_links
from wildworld_assets.engine.batch import Batch
from wildworld_assets.pipeline import open_project, steps_for
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store

SET = "tuning" if os.environ.get("TUNING") else "held-back"
RECORDINGS = CACHE / "picture-rules" / SET


def _truths():
    places = TUNING if SET == "tuning" else HELD_BACK
    return {name: record(RECORDINGS / name, *place) for name, place in places.items()}


def _curate(captures, out, thresholds=None):
    project = open_project(captures, out, resolve_thresholds(thresholds), jobs=1)
    for _ in Batch(project, list(list_captures(project.captures)), steps_for(["filtered_samples"])).run():
        pass
    assert all(outcome.status == "ok" for outcome in project.command.results.outcomes.values())
    return project


def _flags(out, name, frames, where):
    flags = np.zeros(frames, bool)
    samples = pl.read_parquet(out / "filtered_samples" / f"{name}.parquet").filter(where)
    for first, last in samples["first_tick", "last_tick"].rows():
        flags[first : last + 1] = True
    return flags


def stills():
    """Under the defaults, but with no limit on luma: some of Doom's maps are darker than it allows."""
    truths = _truths()
    with work_folder() as out:
        _curate(RECORDINGS, out, {"filters": {"min_luma": 0}})
        dead = np.concatenate([truth["dead"] for truth in truths.values()])
        kept, still = (
            np.concatenate([_flags(out, name, len(truth["dead"]), where) for name, truth in truths.items()])
            for where in (pl.col("kept"), pl.col("reasons").list.contains("still"))
        )
        hours = sum(len(truth["dead"]) / truth["fps"] for truth in truths.values()) / 3600
        stored = [*(out / "frame_changes").iterdir(), *(out / "duplicates/index").iterdir()]
        megabytes = sum(file.stat().st_size for file in stored) / 1e6
    print(f"{dead.sum():,} dead frames, {(~dead).sum():,} of play")
    report("share of play taken for still", still[~dead].mean())
    report("share of play left in pieces under min_frames", (~still & ~kept)[~dead].mean())
    return all(
        [
            report("share of dead frames kept", kept[dead].mean(), at_most=0.02),
            report("share of play kept", kept[~dead].mean(), at_least=0.95),
            report("MB an hour", megabytes / hours, at_most=10),
        ]
    )


def _score(found, truths):
    """A cut may be found one frame off. Gives recall, false cuts in five minutes of play, and F1."""
    hits = total = false = minutes = 0
    for name, truth in truths.items():
        real = [frame for frame, cut in enumerate(truth["cut"]) if cut]
        allowed = {
            frame + k for frame, cut in enumerate(truth["cut"]) if cut is not False for k in (-1, 0, 1)
        }
        hits += sum(any(abs(frame - one) <= 1 for one in found[name]) for frame in real)
        false += sum(frame not in allowed for frame in found[name])
        total, minutes = total + len(real), minutes + truth["dead"].count(False) / truth["fps"] / 60
    print(f"  {hits} of {total} cuts, and {false} false ones in {minutes:.1f} minutes of play")
    return hits / total, 5 * false / minutes, 2 * hits / (hits + total + false)


def cuts():
    """Both decode the video. Our time is of every stage up to the filters, and so includes the other rules."""
    import scenedetect

    truths, results = _truths(), {}
    cv2.setNumThreads(1)
    with work_folder() as out:
        started = time.process_time()
        _curate(RECORDINGS, out)
        ours_s = time.process_time() - started
        rows = pl.read_parquet(out / "sample_defects").filter(reason="cut")
    print(f"ours: {ours_s:.1f} s of CPU")
    recall, false, f1 = _score({name: rows.filter(session=name)["last_tick"] for name in truths}, truths)
    for detector in (scenedetect.AdaptiveDetector, scenedetect.ContentDetector):
        started = time.process_time()
        scenes = {name: scenedetect.detect(str(RECORDINGS / name / "rgb.mp4"), detector()) for name in truths}
        seconds = time.process_time() - started
        print(f"{detector.__name__}: {seconds:.1f} s of CPU")
        found = {name: [start.frame_num for start, _ in own[1:]] for name, own in scenes.items()}
        results[detector] = _score(found, truths)[2], seconds
    return all(
        [
            report("share of cuts found", recall, at_least=0.9),
            report("false cuts in five minutes", false, at_most=1),
            report("F1", f1, at_least=round(max(f1 for f1, _ in results.values()), 3)),
            report("our time over PySceneDetect's", ours_s / min(s for _, s in results.values()), at_most=1),
        ]
    )


def _brighter(picture):
    return (255 * (picture / 255) ** 0.75 + 12).clip(0, 255).astype(np.uint8)


def _copies_of(pictures, fps):
    """By kind: the source's frames that the copy shows, how each is changed, its rate and its quality."""
    part = np.arange(round(3 * fps), round(11 * fps))
    return {
        "smaller": (
            part,
            lambda picture: cv2.resize(picture, (160, 120), interpolation=cv2.INTER_AREA),
            fps,
            28,
        ),
        "brighter": (part, _brighter, fps, 23),
        "24fps": (part[0] + np.rint(np.arange(8 * 24) * fps / 24).astype(int), None, 24, 23),
        "15fps": (part[0] + np.rint(np.arange(8 * 15) * fps / 15).astype(int), None, 15, 23),
        "slower": (part, None, 25, 23),
        "short": (part[: round(2.2 * fps)], None, fps, 32),
    }


def copies():
    """Each copy is looked up beside the originals alone, so that no other copy leads to it."""
    truths = _truths()
    with work_folder() as work:
        _curate(RECORDINGS, work / "out")
        false = pl.read_parquet(work / "out/shared_footage")
        print(
            f"{false.height} stretches shared among {len(list(combinations(truths, 2)))} pairs of recordings",
            *false.rows(),
        )
        index, shares = FootageIndex(open_store(work / "out")), {}

        def signatures(out, name):
            changes, times = (
                pl.read_parquet(out / t / f"{name}.parquet") for t in ("frame_changes", "qr_timestamps")
            )
            return Signatures.of(changes["signature"], times["time_us"])

        made = RECORDINGS.with_name(f"{SET}-copies")
        for name, truth in truths.items():
            with av.open(str(RECORDINGS / name / "rgb.mp4")) as video:
                pictures = None
                for kind, (frames, change, fps, crf) in _copies_of(pictures, truth["fps"]).items():
                    if not (folder := made / f"{name}-{kind}").exists():
                        pictures = pictures or [
                            frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)
                        ]
                        folder.mkdir(parents=True)
                        shown = (change(pictures[frame]) if change else pictures[frame] for frame in frames)
                        write_video(folder / "rgb.mp4", shown, fps, options={"crf": str(crf)})
                        description = {"format": 1, "fps": fps, "sync": "index", "rgb": {"file": "rgb.mp4"}}
                        (folder / "session.json").write_text(json.dumps(description))
        project = open_project(made, work / "copies", resolve_thresholds(), jobs=1)
        for _ in Batch(project, list(list_captures(project.captures)), steps_for(["frame_changes"])).run():
            pass
        for folder in sorted(made.iterdir()):
            video, (name, _, kind) = signatures(work / "copies", folder.name), folder.name.rpartition("-")
            found = np.zeros(len(video.frame_times_s), bool)
            hits = index.hits(folder.name, video)
            for other, link in confirmed_links(
                video, hits, lambda one: signatures(work / "out", one.session)
            ):
                found[link.first_frame : link.last_frame + 1] |= other.session == name and link.seconds >= 2
            shares.setdefault(kind, []).append(found.mean())
    for kind, own in shares.items():
        print(
            f"{kind}: {sum(share > 0 for share in own)} of {len(own)} found, {np.mean(own):.1%} of their frames",
            np.round(own, 2),
        )
    return all(
        [
            report("false copies", false.height, at_most=0),
            report("share of copied frames found", np.mean(list(shares.values())), at_least=0.95),
        ]
    )


def _hour(sources, seed):
    """An hour of play that is in no other seed's: real signatures, with their cells shuffled every ten seconds."""
    chance, pieces = np.random.default_rng(seed), []
    for _ in range(360):
        cells = sources[chance.integers(len(sources))]
        start = chance.integers(len(cells) - 300)
        grid = cells[start : start + 300].reshape(-1, 6, 12)
        pieces.append(grid[:, chance.permutation(6)][:, :, chance.permutation(12)].reshape(-1, 72))
    return Signatures(np.arange(108_000) / 30, np.arange(108_000), np.concatenate(pieces))


def scale():
    """Adds an hour to an index of 10 hours and to one of 1,000: hashing, storing, looking up and comparing."""
    _truths()
    with work_folder() as work:
        _curate(RECORDINGS, work / "out")
        sources = [
            np.frombuffer(b"".join(pl.read_parquet(file)["signature"].drop_nulls()), np.uint8).reshape(-1, 72)
            for file in (work / "out/frame_changes").iterdir()
        ]
        index, seconds = FootageIndex(open_store(work / "index")), {}
        hours = [Segment.of_video(Indexed(str(n), "", 30), _hour(sources, n)) for n in range(10)]
        another = _hour(sources, 0)
        for count in range(1000):
            # Hashing a thousand hours would take minutes. Flipping the same bits of an hour's keeps how they cluster.
            like = hours[count % 10]
            flips = np.random.default_rng(count).integers(2**32, size=4, dtype=np.uint32) * (count >= 10)
            videos = [Indexed(str(count), "", 30)]
            index.add(
                Segment.of(
                    videos, like.column("video"), like.column("step"), like.hashes(slice(None)) ^ flips
                )
            )
            if count + 1 in (10, 1000):
                fresh, video = FootageIndex(open_store(work / "index")), _hour(sources, 10_000 + count)
                started = time.process_time()
                fresh.add(Segment.of_video(Indexed(f"new{count}", "", 30), video))
                hits = fresh.hits(f"new{count}", video)
                # Any hour costs as much to compare with as the one that the hit names.
                links = list(confirmed_links(video, hits, lambda _: another))
                seconds[count + 1] = time.process_time() - started
                print(
                    f"to {count + 1} hours: {seconds[count + 1]:.2f} s of CPU, {len(hits)} hits, {len(links)} links"
                )
        report("the index of 1,000 hours, GB", sum(f.stat().st_size for f in work.rglob("*.arrow")) / 1e9)
    return all(
        [
            report("an hour added to 1,000 over one added to 10", seconds[1000] / seconds[10], at_most=2),
            report(
                "peak memory, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, at_most=2
            ),
        ]
    )


if __name__ == "__main__":
    run_cases(stills, cuts, copies, scale)
