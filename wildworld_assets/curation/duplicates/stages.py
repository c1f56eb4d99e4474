"""The stage that looks each session up among the others, and the one that lists the dataset's copies."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import polars as pl

from wildworld_assets.curation.duplicates.claims import Copy, aligned_pairs, shared_footage
from wildworld_assets.curation.duplicates.index import FootageIndex, Hit, Indexed, Segment
from wildworld_assets.curation.duplicates.matching import Signatures, Stretch, shared_stretch
from wildworld_assets.curation.kept_frames import kept_pairs
from wildworld_assets.curation.splits import pictures_id, splits_of
from wildworld_assets.engine.dataset_stage import DatasetStage, Json
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import snapshot_in
from wildworld_assets.engine.project import Project, Session, once_per_project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    DUPLICATE_COLUMNS,
    FILTERED_SAMPLES,
    FRAME_CHANGES,
    QR_TIMESTAMPS,
    SHARED_FOOTAGE,
)
from wildworld_assets.wording import counted, some_of

DUPLICATES_KEY = "duplicates/duplicates.parquet"
# Claims spread from link to link, so a frame that has this many needs no more.
_LINKS_PER_FRAME = 3
# In a large dataset some seconds look alike by chance. They come last, and only so many are compared.
_MOST_MISSES, _MORE_MISSES_PER_SECOND = 100, 0.1
_NAMES_SHOWN = 10


def _version(out: Output, session: str) -> str | None:
    return receipt.data_version if (receipt := out.receipt(FRAME_CHANGES, session)) else None


def _signatures(out: Output, session: str) -> Signatures:
    signatures = out.read(FRAME_CHANGES, session, ["signature"])["signature"]
    return Signatures.of(signatures, out.read(QR_TIMESTAMPS, session, ["time_us"])["time_us"])


@once_per_project
def _whole_index(project: Project) -> FootageIndex:
    """With any session put back whose hashes have been lost."""
    index, out = FootageIndex(project.out.store), snapshot_in(project)
    known = index.versions()
    for name in out.sessions(SHARED_FOOTAGE):
        metadata = receipt.metadata if (receipt := out.receipt(SHARED_FOOTAGE, name)) else {}
        version = metadata.get("version", "")
        if metadata.get("hashes") and (name, version) not in known and version == _version(out, name):
            video = _signatures(out, name)
            if segment := Segment.of_video(Indexed(name, version, video.fps), video):
                index.add(segment)
    return index


def confirmed_links(
    video: Signatures, hits: Sequence[Hit], read: Callable[[Indexed], Signatures | None]
) -> Iterator[tuple[Indexed, Stretch]]:
    """The stretches that the hits lead to, compared frame by frame. `read` gives None for a video that has gone."""
    links = np.zeros(len(video.frame_times_s), np.int16)
    found: dict[Indexed, list[tuple[Stretch, Hit]]] = {}
    misses_left = _MOST_MISSES + _MORE_MISSES_PER_SECOND * video.frame_times_s[-1]
    for hit in hits:
        frame = min(len(links) - 1, int(np.searchsorted(video.frame_times_s, hit.at_s)))
        is_known = any(
            link.first_frame <= frame <= link.last_frame
            and abs(hit.at_s * (hit.speed - known.speed) + hit.shift_s - known.shift_s) < 1
            for link, known in found.get(hit.other, [])
        )
        if is_known or links[frame] >= _LINKS_PER_FRAME or (other := read(hit.other)) is None:
            continue
        if link := shared_stretch(video, other, at_s=hit.at_s, speed=hit.speed, shift_s=hit.shift_s):
            links[link.first_frame : link.last_frame + 1] += 1
            found.setdefault(hit.other, []).append((link, hit))
            yield hit.other, link
        elif (misses_left := misses_left - 1) < 0:
            return


def _log_identity(session: Session) -> list[object]:
    contents, videos = session.capture.contents(), {stream.file for stream in session.spec.videos.values()}
    return [
        contents[file]["hash"] if file in contents else session.capture.listed_info(file).size_bytes
        for file in session.spec.files.values()
        if file not in videos
    ]


def _find_shared_footage(session: Session, write: Writes) -> None:
    out, scan = session.project.out, session.metadata(QR_TIMESTAMPS)
    video, version = _signatures(out, session.name), session.required_receipt(FRAME_CHANGES).data_version

    @lru_cache(maxsize=4)
    def read(other: Indexed) -> Signatures | None:
        session.check_not_stopped()
        return _signatures(out, other.session) if _version(out, other.session) == other.version else None

    links = []
    if segment := Segment.of_video(Indexed(session.name, version, video.fps), video):
        index = _whole_index(session.project)
        # Added first: of two workers that do this at once, at least one then sees the other's.
        index.add(segment)
        links = sorted(confirmed_links(video, index.hits(session.name, video), read))
    metadata = {
        "version": version,
        "frames": scan["frames"],
        "hashes": len(segment or ()),
        "capture_hash": digest(
            [
                pictures_id(scan["content_hash"], scan["first_stamp_us"]),
                session.spec.rgb.crop,
                _log_identity(session),
            ]
        ),
        "links": [[other.session, other.version, *link] for other, link in links],
    }
    rows = [{"other_session": other.session, **link._asdict()} for other, link in links]
    write.table(SHARED_FOOTAGE, SHARED_FOOTAGE.from_rows(rows), metadata)


class _SharedFootageStage(Stage):
    def why_stale(self, session: Session, fingerprint: Fingerprint) -> str | None:
        if reason := super().why_stale(session, fingerprint):
            return reason
        # That link may have been its only one to a third session.
        for other, version, *_ in session.metadata(SHARED_FOOTAGE)["links"]:
            if _version(session.project.out, other) != version:
                return f"the video of {other}, with which it shared footage, changed"
        return None


FIND_SHARED_FOOTAGE = _SharedFootageStage(
    tables=(SHARED_FOOTAGE,),
    needs=(FRAME_CHANGES, QR_TIMESTAMPS),
    inputs=lambda session: {"capture.files": _log_identity(session)},
    compute=_find_shared_footage,
    group="measure",
)


def _copies_in_dataset(project: Project) -> dict[str, list[Copy]]:
    copies = shared_footage(project).copies
    judged = set(project.out.sessions(FILTERED_SAMPLES)) if copies else set()
    return {session: copies[session] for session in sorted(judged & copies.keys())}


def _ticks_between(pairs: pl.DataFrame, first_frame: int, last_frame: int) -> pl.Series:
    return pairs.filter(pl.col("frame").is_between(first_frame, last_frame))["tick"]


def _rows(project: Project) -> Iterator[Json]:
    out = project.out
    pairs_of = lru_cache(maxsize=16)(lambda session: aligned_pairs(out, session))
    for session, copies in _copies_in_dataset(project).items():
        kept = kept_pairs(pairs_of(session), out.read(FILTERED_SAMPLES, session))
        for copy in copies:
            if len(ticks := _ticks_between(pairs_of(session), copy.first_frame, copy.last_frame)):
                original = _ticks_between(pairs_of(copy.of_session), copy.of_first_frame, copy.of_last_frame)
                yield {
                    "session": session,
                    "first_tick": ticks[0],
                    "last_tick": ticks[-1],
                    "of_session": copy.of_session,
                    "of_first_tick": original.min(),
                    "of_last_tick": original.max(),
                    "split": splits_of(project).of(session),
                    "cause": copy.cause,
                    "frames": len(ticks),
                    "kept_frames": len(_ticks_between(kept, copy.first_frame, copy.last_frame)),
                }


def no_duplicates() -> pl.DataFrame:
    return pl.DataFrame(schema={name: dtype for name, (dtype, _) in DUPLICATE_COLUMNS.items()})


def read_duplicates(out: Output) -> pl.DataFrame:
    """The list that the last run made. Empty for an output of an earlier release."""
    with suppress(FileNotFoundError), out.store.open(DUPLICATES_KEY) as file:
        return pl.read_parquet(file.read())
    return no_duplicates()


def _list_duplicates(project: Project) -> Json:
    rows = pl.DataFrame(list(_rows(project)), no_duplicates().schema)
    with project.out.store.writing(DUPLICATES_KEY) as path:
        rows.write_parquet(path)
    is_leak = (pl.col("cause") == "excluded") | ((pl.col("cause") != "train") & (pl.col("split") == "train"))
    leaks = rows.filter(is_leak, pl.col("kept_frames") > 0)
    frames_by_cause: Counter[str] = Counter()
    for cause, frames in rows.select("cause", "frames").iter_rows():
        frames_by_cause[cause] += frames
    return {
        "stretches": rows.height,
        "sessions": rows["session"].n_unique(),
        "frames": rows["frames"].sum(),
        "frames_by_cause": dict(sorted(frames_by_cause.items())),
        "kept_frames": rows["kept_frames"].sum(),
        "leaked_frames": leaks["kept_frames"].sum(),
        "longest": rows.sort("frames", descending=True, maintain_order=True).head(_NAMES_SHOWN).to_dicts(),
        "leaks": [
            f"{one} (of {other})"
            for one, other in leaks["session", "of_session"].unique(maintain_order=True).iter_rows()
        ],
    }


def _duplicates_inputs(project: Project) -> dict[str, object]:
    def versions(session: str) -> list[str | None]:
        receipts = (project.out.receipt(table, session) for table in (ALIGNED_SAMPLES, FILTERED_SAMPLES))
        return [receipt.data_version if receipt else None for receipt in receipts]

    copies = _copies_in_dataset(project)
    involved = sorted({*copies, *(copy.of_session for own in copies.values() for copy in own)})
    return {
        "sessions.copies": {session: list(map(list, own)) for session, own in copies.items()},
        "sessions.kept": {session: versions(session) for session in involved},
    }


DUPLICATES = DatasetStage(
    name="duplicates",
    key="duplicates/duplicates.json",
    other_keys=(DUPLICATES_KEY,),
    inputs=_duplicates_inputs,
    compute=_list_duplicates,
    sections=("splits",),
)


def leak_warning(summary: Json) -> str | None:
    """From the document of DUPLICATES. None if no kept frame copies held-out or excluded footage."""
    if not summary.get("leaked_frames"):
        return None
    return (
        f"held-out or excluded footage is in {counted(summary['leaked_frames'], 'kept frame')} of "
        f"{some_of(summary['leaks'], _NAMES_SHOWN)}. Set filters.min_copy_seconds, and bring every session up to date."
    )
