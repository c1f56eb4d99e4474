"""Training clips as WebDataset shards: tar files in which each clip is an .mp4, a .json and an .npz."""

import io
import tarfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wildworld_assets.curation.windows import clip_id
from wildworld_assets.dataset.windows import Windows
from wildworld_assets.exports.clips import clip_encoding
from wildworld_assets.exports.export_folder import ExportFolder, Facts
from wildworld_assets.exports.standalone import INDEX_FILE, WEBDATASET, Job
from wildworld_assets.hashing import digest
from wildworld_assets.output.receipts import encode_document
from wildworld_assets.thresholds import ClipSettings
from wildworld_assets.video.cutting import write_pictures

# Raise it when the same clips should give other shards.
_FILES_VERSION = 1
_IN_JSON = ("session", "sample_id", "caption", "sample_caption", "ticks", "frames")


def _arrays(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        yield from (
            _arrays(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else [(prefix + name, np.asarray(value))]
        )


def _files(job: Job, item: dict[str, Any], settings: ClipSettings, video: Path) -> dict[str, bytes]:
    write_pictures(item.pop("rgb"), video, clip_encoding((settings.height, settings.width)), fps=settings.fps)
    name = clip_id(item["session"], item["ticks"][0])
    about = {"clip_id": name, **{key: item[key] for key in _IN_JSON}, "fps": settings.fps}
    about |= {"keys": job.dataset.keys, "axes": job.dataset.axes}
    arrays = dict(_arrays({key: value for key, value in item.items() if not isinstance(value, str)}))
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
    # A sample's key ends at the first dot.
    key = name.replace("%", "%25").replace(".", "%2E")
    return {
        f"{key}.json": encode_document(about),
        f"{key}.mp4": video.read_bytes(),
        f"{key}.npz": archive.getvalue(),
    }


def _write_shard(
    job: Job, clips: Iterator[dict[str, Any]], settings: ClipSettings, shard_bytes: float, path: Path
) -> Facts:
    count = 0
    with tarfile.open(path, "w") as shard:
        for item in clips:
            for name, content in _files(job, item, settings, path.with_name("clip.mp4")).items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
            count += 1
            job.advance(settings.frames)
            if shard.offset >= shard_bytes:
                break
    return {"clips": count}


def export_webdataset(
    job: Job, windows: Windows, settings: ClipSettings, *, seed: int, shard_mb: float
) -> Facts:
    """Gives the totals. A shard that is there already, from the same clips in the same order, is not written again."""
    folder, order = ExportFolder(job.out, WEBDATASET), np.random.default_rng(seed).permutation(len(windows))
    sessions = set(windows.table["session"])
    clips = digest([windows.table[name].to_list() for name in ("session", "first_tick")])
    made_from = [
        _FILES_VERSION,
        clips,
        [job.versions[s] for s in sorted(sessions)],
        settings.model_dump(),
        seed,
        shard_mb,
    ]
    made_from.append([job.dataset.keys, job.dataset.axes])
    job.expect(len(windows) * settings.frames)
    shards, done = dict[str, int](), 0
    while done < len(windows):
        write = partial(_write_shard, job, map(windows.__getitem__, order[done:]), settings, shard_mb * 1e6)
        name = f"train-{len(shards):06d}.tar"
        shards[name] = folder.make(name, [made_from, done], write)["clips"]
        done += shards[name]
    totals = {"clips": done, "shards": shards, "seed": seed, "settings": settings.model_dump()}
    folder.put(INDEX_FILE, encode_document(job.index(sessions, totals), indent=True))
    folder.finish(why="the clips now fill fewer shards")
    return totals
