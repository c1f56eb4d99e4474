"""Training clips as WebDataset shards: tar files in which each clip is an .mp4, a .json and an .npz."""

import io
import math
import tarfile
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import ClipSettings
from wildworld_assets.curation.timeline import clip_id
from wildworld_assets.exports.clips import clip_encoding
from wildworld_assets.exports.contents import NOT_KEPT, REALIGNED, Audit
from wildworld_assets.exports.export_folder import INDEX_FILE, ExportFolder, Metadata
from wildworld_assets.exports.standalone import WEBDATASET, Job, NothingToExportError, put_contents
from wildworld_assets.hashing import digest
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.tables.curation import ALIGNED_SAMPLES
from wildworld_assets.video.cutting import write_pictures

# Raise it when the same clips should give other shards.
_FILES_VERSION = 1
# Each worker of each rank needs a shard of its own. This serves 8 of each.
_FEWEST_SHARDS = 64
_IN_JSON = ("session", "sample_id", "caption", "sample_caption", "ticks", "frames")


def _arrays(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, dict):
            yield from _arrays(value, f"{prefix}{name}.")
        else:
            yield prefix + name, np.asarray(value)


def _npz(arrays: dict[str, Any]) -> bytes:
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _files(
    job: Job, item: dict[str, Any], space: ActionSpace | None, settings: ClipSettings, video: Path
) -> dict[str, bytes]:
    write_pictures(item.pop("rgb"), video, clip_encoding((settings.height, settings.width)), fps=settings.fps)
    name = clip_id(item["session"], item["ticks"][0])
    about = {"clip_id": name, **{key: item[key] for key in _IN_JSON}, "fps": settings.fps}
    about |= {"keys": job.dataset.keys, "axes": job.dataset.axes}
    about |= {"action_space": space.as_document()} if space else {}
    arrays = dict(_arrays({key: value for key, value in item.items() if not isinstance(value, str)}))
    # A sample's key ends at the first dot.
    key = name.replace("%", "%25").replace(".", "%2E")
    return {
        f"{key}.json": encode_document(about),
        f"{key}.mp4": video.read_bytes(),
        f"{key}.npz": _npz(arrays),
    }


def _add(shard: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    shard.addfile(member, io.BytesIO(content))


def _write_shard(
    job: Job,
    clips: Iterator[dict[str, Any]],
    space: ActionSpace | None,
    settings: ClipSettings,
    shard_bytes: float,
    path: Path,
) -> Metadata:
    count = 0
    with tarfile.open(path, "w") as shard:
        for item in clips:
            for name, content in _files(job, item, space, settings, path.with_name("clip.mp4")).items():
                _add(shard, name, content)
            count += 1
            job.advance(settings.frames)
            if shard.offset >= shard_bytes:
                break
    return {"clips": count}


def _shard_names(folder: ExportFolder) -> list[str]:
    return sorted(name for name in folder.files if name.endswith(".tar"))


def export_webdataset(job: Job) -> None:
    """Writes the job's clips, shuffled. A shard of the same clips in the same order is not written again."""
    windows, settings = job.clips(), job.project.thresholds.clips
    seed, shard_mb = job.options.seed, job.options.shard_mb
    if not len(windows):
        raise NothingToExportError(
            "no kept sample of the training split is long enough for a clip. Lower --frames, or check the splits."
        )
    folder, order = ExportFolder(job.out, WEBDATASET), np.random.default_rng(seed).permutation(len(windows))
    sessions, contents = set(windows.table["session"]), job.contents(set(windows.table["sample_id"]))
    clips = [windows.table[name].to_list() for name in ("session", "first_tick")]
    versions, columns = [job.versions[s] for s in sorted(sessions)], [job.dataset.keys, job.dataset.axes]
    space = windows.action_space
    actions = [space.as_document()] if space else []
    run = digest([_FILES_VERSION, clips, versions, settings.model_dump(), seed, shard_mb, columns, *actions])
    entries = folder.files
    others = [name for name in _shard_names(folder) if entries[name].get("facts", {}).get("run") != run]
    # A glob finds every shard, so none of another run may be left once the first of this one is there.
    folder.withdraw(INDEX_FILE)
    folder.withdraw(*others, why="an export of other clips, or with other options, replaces them")
    put_contents(folder, contents)
    job.expect(len(windows) * settings.frames)
    shards, done = dict[str, int](), 0

    def write(path: Path) -> Metadata:
        most = math.ceil((len(windows) - done) / max(1, _FEWEST_SHARDS - len(shards)))
        items = map(windows.__getitem__, order[done : done + most])
        return _write_shard(job, items, space, settings, shard_mb * 1e6, path) | {"run": run}

    while done < len(windows):
        name = f"train-{len(shards):06d}.tar"
        shards[name] = folder.make(name, [run, done], write)["clips"]
        done += shards[name]
    folder.withdraw(*(set(_shard_names(folder)) - shards.keys()), why="the clips now fill fewer shards")
    totals = {"clips": done, "shards": shards, "seed": seed, "settings": settings.model_dump()}
    totals["short_samples"] = windows.too_short
    put_contents(folder, contents.model_copy(update={"finished": True}))
    folder.put(INDEX_FILE, job.index(sessions, totals))
    folder.finish()


def _clip_test(audit: Audit) -> Callable[[Metadata], bool]:
    """Tells from a clip's JSON whether it may stay."""

    @lru_cache(maxsize=256)
    def aligned(session: str) -> NDArray[np.int64]:
        return audit.project.out.read(ALIGNED_SAMPLES, session, ["tick", "frame"]).to_numpy().T

    def may_stay(about: Metadata) -> bool:
        session, ticks = about["session"], about["ticks"]
        if session not in audit.faults:
            return session in audit.contents.spans
        if audit.faults[session] not in (NOT_KEPT, REALIGNED) or not audit.is_kept(
            session, ticks[0], ticks[-1]
        ):
            return False
        if session in audit.unseen:
            return True
        all_ticks, frames = aligned(session)
        rows = all_ticks.searchsorted(ticks).clip(max=len(all_ticks) - 1)
        return bool(all_ticks[rows].tolist() == ticks and frames[rows].tolist() == about["frames"])

    return may_stay


def _clips_in(shard: tarfile.TarFile) -> dict[str, Metadata]:
    """Each clip's JSON, by its key."""
    files = {m.name.removesuffix(".json"): shard.extractfile(m) for m in shard if m.name.endswith(".json")}
    return {key: orjson.loads(file.read()) for key, file in files.items() if file}


def _with_only_keys(name: str, content: bytes, about: Metadata, keys: set[str]) -> bytes:
    """Every clip has a column for each key of any session, and their names would spell out what was typed."""
    columns = [column for column, key in enumerate(about["keys"]) if key in keys]
    if name.endswith(".json"):
        return orjson.dumps(about | {"keys": [about["keys"][column] for column in columns]})
    with np.load(io.BytesIO(content)) as stored:
        arrays = dict(stored)
    for array in ("inputs.held", "inputs.presses"):
        arrays[array] = arrays[array][:, columns]
    return _npz(arrays)


def _copy_clips(
    shard: tarfile.TarFile, clips: dict[str, Metadata], keys: set[str] | None, path: Path
) -> Metadata:
    with tarfile.open(path, "w") as copy:
        for member in shard.getmembers():
            about = clips.get(member.name.partition(".")[0])
            if about and (file := shard.extractfile(member)):
                content = file.read()
                if keys is not None and not member.name.endswith(".mp4"):
                    content = _with_only_keys(member.name, content, about, keys)
                _add(copy, member.name, content)
    return {"clips": len(clips)}


def fix_webdataset(audit: Audit, why: str) -> int:
    """Copies each shard without the clips that must go, and gives how many those were."""
    out, may_stay = audit.project.out, _clip_test(audit)
    folder = ExportFolder(out, WEBDATASET, spares_edits=True)
    index = out.read_document(f"{WEBDATASET}/{INDEX_FILE}")
    folder.withdraw(INDEX_FILE)
    shards, sessions, dropped = dict[str, int](), set[str](), 0
    for name in _shard_names(folder):
        if folder.is_edited(name):
            folder.spare(name)
            continue
        with out.store.open(f"{WEBDATASET}/{name}") as file, tarfile.open(fileobj=file, mode="r:") as shard:
            clips = _clips_in(shard)
            staying = {key: about for key, about in clips.items() if may_stay(about)}
            if not staying:
                folder.withdraw(name, why=why)
            elif staying == clips and audit.played_keys is None and folder.files[name]:
                folder.keep(name)
            else:
                made_from = [sorted(staying), sorted(audit.played_keys or ())]
                folder.make(name, made_from, partial(_copy_clips, shard, staying, audit.played_keys))
        if staying:
            shards[name] = len(staying)
        sessions.update(clips[key]["session"] for key in staying)
        dropped += len(clips) - len(staying)
    if shards:
        if index and audit.contents.finished:
            index["totals"] |= {"clips": sum(shards.values()), "shards": shards}
            index["fingerprint"] = {
                s: version for s, version in index["fingerprint"].items() if s in sessions
            }
            folder.put(INDEX_FILE, encode_document(index, indent=True))
        put_contents(folder, audit.afterwards(sessions))
    folder.finish(why=why)
    return dropped
