"""The stages that export, on request. Each lists in its table what it wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from wildworld_assets.curation.session import Session
from wildworld_assets.curation.windows import clip_id
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.window_captions import SessionCaptions
from wildworld_assets.dataset.windows import WindowShape
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.exports.clips import (
    CAMERA_FILE,
    CLIP_FILES,
    SESSIONS_FOLDER,
    SKELETON_VIDEO_FILE,
    Clip,
    export_clip,
)
from wildworld_assets.exports.export_folder import remove_export, subfolders
from wildworld_assets.exports.indexes import refuse_foreign_index
from wildworld_assets.exports.release import RELEASE_FILES, ExportSource, export_sample
from wildworld_assets.hashing import digest
from wildworld_assets.output.caption_tables import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.output.export_tables import FRAME_CONTENTS, RELEASE_SAMPLES, TRAINING_CLIPS
from wildworld_assets.output.receipts import Fingerprint
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.sources.stages import video_ingredients
from wildworld_assets.wording import counted

Row = dict[str, Any]

# Raise it when the same frames and states should give other files. Every export is then written again.
_FILES_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportStage(Stage):
    """Also out of date when a file that it lists has gone, or has another size."""

    def why_stale(self, session: Session, fingerprint: Fingerprint) -> str | None:
        return super().why_stale(session, fingerprint) or self._why_damaged(session)

    def _why_damaged(self, session: Session) -> str | None:
        rows = session.read(self.tables[0], ["folder", "files"])
        for (parent,), folders in rows.group_by(self._listed_with(pl.col("folder")).alias("parent")):
            sizes = {
                f"{parent}/{key}": f.size_bytes for key, f in session.project.out.store.files(parent).items()
            }
            for folder, files in folders.select("folder", "files").iter_rows():
                for file in files:
                    if sizes.get(key := f"{folder}/{file['name']}") != file["bytes"]:
                        return f"{key} is missing or was changed"
        return None

    def _listed_with(self, folder: pl.Expr) -> pl.Expr:
        """A session's clips share a parent, so one listing serves them all."""
        return folder.str.replace("/[^/]*$", "") if self.tables[0] is TRAINING_CLIPS else folder


def _source(session: Session) -> ExportSource:
    depth, traits = session.spec.depth, session.facts(QR_TIMESTAMPS).get("traits", {})
    versions = {
        "rgb": session.facts(QR_TIMESTAMPS)["content_hash"],
        "depth": depth and session.capture.info(depth.file).version + "".join(traits.get("depth", [])),
        "states": session.required_receipt(ENGINE_STATES).data_version + "".join(traits.get("rgb", [])),
    }
    return ExportSource(
        session.project.out,
        SessionFootage(session.project.out, session.capture, threads=session.threads),
        {name: digest([version, _FILES_VERSION]) for name, version in versions.items()},
        session.read(SEGMENT_CAPTIONS),
        session.advance,
    )


def _split(session: Session) -> str:
    return session.project.splits.of(session.name)


def _is_selected(session: Session, row: Row) -> bool:
    selection = session.project.observer.selection
    return selection is None or row["first_tick"] in selection.get(session.name, ())


def _selection(session: Session) -> dict[str, object]:
    selection = session.project.observer.selection
    return {} if selection is None else {"selection": sorted(selection.get(session.name, ()))}


def _export_release(session: Session, write: Writes) -> None:
    refuse_foreign_index(session.project.out, RELEASE_SAMPLES)
    captions = session.read(SAMPLE_CAPTIONS, ["sample_id", "caption", "source"])
    kept = session.read(FILTERED_SAMPLES).filter("kept").join(captions, on="sample_id", maintain_order="left")
    kept = kept.filter(
        pl.Series([_is_selected(session, row) for row in kept.iter_rows(named=True)], dtype=pl.Boolean)
    )
    if session.receipt(RELEASE_SAMPLES):
        gone = session.read(RELEASE_SAMPLES, ["sample_id", "folder"]).join(kept, on="sample_id", how="anti")
        for folder in gone["folder"]:
            remove_export(
                session.project.out.store,
                folder,
                RELEASE_FILES,
                "their sample has left the dataset, or is not selected",
            )
    session.expect(int(kept["frames"].sum()))
    source = _source(session)
    shared = {
        "split": _split(session),
        "derived_mode": session.facts(ENGINE_STATES).get("derived_mode", False),
    }
    rows = [export_sample(source, sample | shared) for sample in kept.iter_rows(named=True)]
    videos = [video for row in rows for video in row["videos"]]
    facts = {
        "samples": len(rows),
        **{name: sum(video[name] for video in videos) for name in ("copied_frames", "encoded_frames")},
        "unjudged": session.is_kept_whole,
        **shared,
    }
    warnings = {
        f"{video['name']} was encoded in full for the export, since {video['why_not_spliced']}."
        for video in videos
        if video["why_not_spliced"]
    }
    write.table(RELEASE_SAMPLES, RELEASE_SAMPLES.from_rows(rows), facts, sorted(warnings))


def _planned_clips(session: Session, source: ExportSource, samples: list[Row]) -> Iterator[tuple[Row, Clip]]:
    settings = session.thresholds.clips
    shape = WindowShape(frames=settings.frames, fps=settings.fps, size=None, stride=settings.stride)
    captions = SessionCaptions(session.project.out, session.name)
    start_us = dict(session.read(ALIGNED_SAMPLES, ["tick", "tick_us"]).iter_rows())
    for sample in samples:
        all_ticks = source.footage.ticks_between(sample["first_tick"], sample["last_tick"])
        timeline = source.footage.timeline(all_ticks)
        for start in shape.starts_on(timeline):
            ticks = all_ticks[shape.places_on(timeline, start)]
            row = {"clip_id": clip_id(session.name, ticks[0]), "sample_id": sample["sample_id"]}
            row |= {"first_tick": ticks[0], "last_tick": ticks[-1], "frames": len(ticks)}
            folder = f"{SESSIONS_FOLDER}/{session.name}/{row['clip_id']}"
            yield (
                row | {"caption": captions.of(ticks)},
                Clip(folder, ticks, start_us[all_ticks[0]]),
            )


def _export_clips(session: Session, write: Writes) -> None:
    refuse_foreign_index(session.project.out, TRAINING_CLIPS)
    settings, store, source = session.thresholds.clips, session.project.out.store, _source(session)
    samples = session.read(FILTERED_SAMPLES).filter("kept").to_dicts() if _split(session) == "train" else []
    planned = list(_planned_clips(session, source, samples))
    too_short = len(samples) - len({row["sample_id"] for row, _ in planned})
    planned = [(row, clip) for row, clip in planned if _is_selected(session, row)]
    for folder in subfolders(store, f"{SESSIONS_FOLDER}/{session.name}") - {
        clip.folder for _, clip in planned
    }:
        remove_export(store, folder, CLIP_FILES, "the clips are now cut otherwise, held out or not selected")
    session.expect(len(planned) * settings.frames)
    rows = [row | export_clip(source, clip, settings) for row, clip in planned]
    names = [file["name"] for row in rows for file in row["files"]]
    facts = {
        "clips": len(rows),
        "short_samples": too_short,
        "with_camera": names.count(CAMERA_FILE),
        "with_skeleton": names.count(SKELETON_VIDEO_FILE),
        "settings": settings.model_dump(),
    }
    blind = len(rows) - names.count(CAMERA_FILE)
    warning = (
        f"the camera is unknown in part of {counted(blind, 'clip')}: no pose file or skeleton video is made."
    )
    write.table(TRAINING_CLIPS, TRAINING_CLIPS.from_rows(rows), facts, [warning] if blind else [])


def _release_ingredients(session: Session) -> dict[str, object]:
    spec = session.spec
    described = spec.model_dump(include={"game", "view", "names", "skeleton_edges", "depth"})
    return video_ingredients(session) | {
        "split": _split(session),
        "depth_scale": SessionFootage(session.project.out, session.capture).depth_scale,
        "spec.described": [described, session.is_kept_whole],
        **_selection(session),
    }


def _clip_ingredients(session: Session) -> dict[str, object]:
    depth = SessionFootage(session.project.out, session.capture).depth_meaning
    return video_ingredients(session) | {
        **({"depth_scale": depth} if depth else {}),
        "split": _split(session),
        "thresholds.clips": session.thresholds.clips.model_dump(),
        "spec.game_bones": [session.spec.game, session.spec.skeleton_edges],
        **_selection(session),
    }


_NEEDS = (SEGMENT_CAPTIONS, FILTERED_SAMPLES, ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS)

EXPORT_RELEASE = ExportStage(
    tables=(RELEASE_SAMPLES,),
    needs=(SAMPLE_CAPTIONS, *_NEEDS),
    ingredients=_release_ingredients,
    compute=_export_release,
    code_version=_FILES_VERSION + 1,
    group="export",
    vital=False,
    on_request=True,
)
EXPORT_CLIPS = ExportStage(
    tables=(TRAINING_CLIPS,),
    needs=(FRAME_CONTENTS, *_NEEDS),
    ingredients=_clip_ingredients,
    compute=_export_clips,
    code_version=_FILES_VERSION + 1,
    group="export",
    vital=False,
    on_request=True,
)
STEPS = (EXPORT_RELEASE, EXPORT_CLIPS)
