"""The stages that write the release and the clips, on request. Each lists in its table what it wrote.

Each goes over a session twice. The first pass decodes nothing: it corrects or withdraws what is there, so that an
interruption never leaves files of two exports together. A run makes that pass alone, to fix an export.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from wildworld_assets.curation.measure import video_inputs
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.curation.timeline import clip_id
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.window_table import SessionCaptions
from wildworld_assets.dataset.windows import WindowShape
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.stage import Stage, Writes, what_changed
from wildworld_assets.errors import ForeignFileError, UsageError
from wildworld_assets.exports.clip_states import NORMALISATION_FILE
from wildworld_assets.exports.clips import (
    CAMERA_FILE,
    CLIP_FILES,
    CLIPS_FOLDER,
    SESSIONS_FOLDER,
    SKELETON_VIDEO_FILE,
    Clip,
    export_clip,
)
from wildworld_assets.exports.export_folder import INDEX_FILE, has_receipt, remove_export, subfolders
from wildworld_assets.exports.release import (
    RELEASE_FILES,
    RELEASE_FOLDER,
    ExportSource,
    Fix,
    export_sample,
)
from wildworld_assets.hashing import digest
from wildworld_assets.sources.released.layout import EDGES_FILE
from wildworld_assets.storage import remove
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import (
    FRAME_CONTENTS,
    RELEASE_SAMPLES,
    SAMPLE_CAPTIONS,
    SEGMENT_CAPTIONS,
    TRAINING_CLIPS,
)
from wildworld_assets.wording import counted

CARD_FILE, CHECKSUMS_FILE = "README.md", "SHA256SUMS"
METADATA_FILES = {
    "metadata.json": None,
    "metadata_camera.json": CAMERA_FILE,
    "metadata_skeleton.json": SKELETON_VIDEO_FILE,
}
# Without the vocabulary, which may be put there on purpose, to number the ids as another export does.
INDEX_KEYS = {
    RELEASE_SAMPLES: tuple(
        f"{RELEASE_FOLDER}/{name}" for name in (INDEX_FILE, EDGES_FILE, CARD_FILE, CHECKSUMS_FILE)
    ),
    TRAINING_CLIPS: tuple(
        f"{CLIPS_FOLDER}/{name}" for name in (INDEX_FILE, *METADATA_FILES, NORMALISATION_FILE)
    ),
}
Row = dict[str, Any]
# Raise it when the same frames and states should give other files. Every export is then written again.
_FILES_VERSION = 1
_NEEDS = (SEGMENT_CAPTIONS, FILTERED_SAMPLES, ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS)


def has_been_exported(out: Output, table: Table) -> bool:
    """Whether the export that `table` lists was ever written to `out`."""
    return bool(out.sessions(table)) or "fingerprint" in (out.read_document(INDEX_KEYS[table][0]) or {})


def refuse_foreign_index(out: Output, table: Table) -> None:
    """Raises if a file lies where the first export of `table` would write an index."""
    found = [key for key in INDEX_KEYS[table] if out.store.size_bytes(key) is not None]
    if found and not has_been_exported(out, table):
        raise UsageError(str(ForeignFileError(out.store.uri(found[0]))))


def withdraw_index(out: Output, table: Table) -> None:
    """Removes the indexes of `table` before a session's files change, so an interrupted export is not whole."""
    index, *others = INDEX_KEYS[table]
    # The index last: it may be the only proof that the others are ours.
    remove(out.store, [*others, index])


@dataclass(frozen=True)
class ExportPlan:
    """What a session's export is to hold."""

    writers: dict[str, Callable[[ExportSource], Row | None]]
    """By folder. Each gives its row of the table."""
    frames: dict[str, int]
    describe: Callable[[list[Row]], tuple[dict[str, Any], list[str]]]
    """Gives the table's metadata and warnings."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportStage(Stage):
    """Also out of date when a file that it lists has gone, or has another size."""

    plan: Callable[[CuratedSession, ExportSource], ExportPlan]

    def why_stale(self, session: CuratedSession, fingerprint: Fingerprint) -> str | None:
        return super().why_stale(session, fingerprint) or self._why_damaged(session)

    def _why_damaged(self, session: CuratedSession) -> str | None:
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


def _source(session: CuratedSession, fix: Fix | None) -> ExportSource:
    depth, stream_properties = session.spec.depth, session.metadata(QR_TIMESTAMPS).get("traits", {})
    versions = {
        "rgb": session.metadata(QR_TIMESTAMPS)["content_hash"]
        + ("stretched" if "stretched" in stream_properties.get("rgb", []) else ""),
        "depth": depth
        and session.capture.info(depth.file).version + "".join(stream_properties.get("depth", [])),
        "states": session.required_receipt(ENGINE_STATES).data_version
        + "".join(stream_properties.get("rgb", [])),
    }
    return ExportSource(
        session.project.out,
        SessionFootage(session.project.out, session.capture, threads=session.threads),
        {name: digest([version, _FILES_VERSION]) for name, version in versions.items()},
        session.read(SEGMENT_CAPTIONS),
        session.advance,
        encodes=False,
        fix=fix,
    )


def _split(session: CuratedSession) -> str:
    return splits_of(session.project).of(session.name)


def _chosen_ticks(session: CuratedSession, table: Table) -> set[int] | None:
    return session.project.command.export_selection.get(table.key(session.name))


def _is_selected(session: CuratedSession, table: Table, source: ExportSource, row: Row) -> bool:
    chosen = None if source.fix else _chosen_ticks(session, table)
    return chosen is None or row["first_tick"] in chosen


def _selection(session: CuratedSession, table: Table) -> dict[str, object]:
    chosen = _chosen_ticks(session, table)
    return {} if chosen is None else {"selection": sorted(chosen)}


def _plan_release(session: CuratedSession, source: ExportSource) -> ExportPlan:
    captions = session.read(SAMPLE_CAPTIONS, ["sample_id", "caption", "source"])
    kept = session.read(FILTERED_SAMPLES).filter("kept").join(captions, on="sample_id", maintain_order="left")
    shared = {
        "split": _split(session),
        "derived_mode": session.metadata(ENGINE_STATES).get("derived_mode", False),
    }
    samples = {
        f"{RELEASE_FOLDER}/{sample['sample_id']}": sample | shared
        for sample in kept.iter_rows(named=True)
        if _is_selected(session, RELEASE_SAMPLES, source, sample)
    }
    # An interrupted export may have written folders that its table does not list.
    before = {f"{RELEASE_FOLDER}/{sample_id}" for sample_id in kept["sample_id"]}
    if session.receipt(RELEASE_SAMPLES):
        before.update(session.read(RELEASE_SAMPLES, ["folder"])["folder"])
    for folder in sorted(before - samples.keys()):
        why = "their sample has left the dataset, or is not selected"
        remove_export(source.out.store, folder, RELEASE_FILES, why)

    def describe(rows: list[Row]) -> tuple[dict[str, Any], list[str]]:
        videos = [video for row in rows for video in row["videos"]]
        metadata = {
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
        return metadata, sorted(warnings)

    return ExportPlan(
        {folder: partial(export_sample, sample=sample) for folder, sample in samples.items()},
        {folder: sample["frames"] for folder, sample in samples.items()},
        describe,
    )


def _planned_clips(
    session: CuratedSession, source: ExportSource, samples: list[Row]
) -> Iterator[tuple[Row, Clip]]:
    settings = session.thresholds.clips
    shape = WindowShape(frames=settings.frames, fps=settings.fps, size=None, stride=settings.stride)
    captions = SessionCaptions(session.project.out, session.name)
    start_us = dict(session.read(ALIGNED_SAMPLES, ["tick", "tick_us"]).iter_rows())
    for sample in samples:
        all_ticks = source.footage.ticks_between(sample["first_tick"], sample["last_tick"])
        timeline = source.footage.timeline(all_ticks)
        done_frame = source.footage.done_frame(all_ticks)
        for start in shape.starts_on(timeline, of_steps=bool(source.footage.steps), done_frame=done_frame):
            ticks = all_ticks[shape.places_on(timeline, start)]
            row = {"clip_id": clip_id(session.name, ticks[0]), "sample_id": sample["sample_id"]}
            row |= {"first_tick": ticks[0], "last_tick": ticks[-1], "frames": len(ticks)}
            folder = f"{SESSIONS_FOLDER}/{session.name}/{row['clip_id']}"
            yield (
                row | {"caption": captions.of(ticks)},
                Clip(folder, ticks, start_us[all_ticks[0]]),
            )


def _plan_clips(session: CuratedSession, source: ExportSource) -> ExportPlan:
    settings, store = session.thresholds.clips, source.out.store
    samples = session.read(FILTERED_SAMPLES).filter("kept").to_dicts() if _split(session) == "train" else []
    planned = list(_planned_clips(session, source, samples))
    too_short = len(samples) - len({row["sample_id"] for row, _ in planned})

    def write(row: Row, clip: Clip, source: ExportSource) -> Row | None:
        written = export_clip(source, clip, settings)
        return written and row | written

    writers: dict[str, Callable[[ExportSource], Row | None]] = {
        clip.folder: partial(write, row, clip)
        for row, clip in planned
        if _is_selected(session, TRAINING_CLIPS, source, row)
    }
    for folder in subfolders(store, f"{SESSIONS_FOLDER}/{session.name}") - writers.keys():
        remove_export(store, folder, CLIP_FILES, "the clips are now cut otherwise, held out or not selected")

    def describe(rows: list[Row]) -> tuple[dict[str, Any], list[str]]:
        names = [file["name"] for row in rows for file in row["files"]]
        metadata = {
            "clips": len(rows),
            "short_samples": too_short,
            "with_camera": names.count(CAMERA_FILE),
            "with_skeleton": names.count(SKELETON_VIDEO_FILE),
            "settings": settings.model_dump(),
        }
        blind = len(rows) - names.count(CAMERA_FILE)
        warning = f"the camera is unknown in part of {counted(blind, 'clip')}: no pose file or skeleton video is made."
        return metadata, [warning] if blind else []

    return ExportPlan(writers, dict.fromkeys(writers, settings.frames), describe)


def _first_pass(source: ExportSource, plan: ExportPlan) -> dict[str, Row]:
    """The rows of the folders that were there, and are sound now."""
    rows = {key: write(source) for key, write in plan.writers.items() if has_receipt(source.out, key)}
    return {key: row for key, row in rows.items() if row}


def _final(rows: dict[str, Row]) -> set[str]:
    return {folder for folder, row in rows.items() if row["is_final"]}


def _write_table(
    write: Writes, table: Table, plan: ExportPlan, rows: dict[str, Row], *, complete: bool
) -> None:
    ordered = [rows[folder] for folder in plan.writers if folder in rows]
    with write.pieces(table) as writer:
        writer.append(table.from_rows(ordered))
        writer.metadata, writer.warnings = plan.describe(ordered)
        writer.complete = complete


def _export(
    table: Table,
    plan_of: Callable[[CuratedSession, ExportSource], ExportPlan],
    session: CuratedSession,
    write: Writes,
) -> None:
    refuse_foreign_index(session.project.out, table)
    before = session.receipt(table)
    # The index stays true if a lost file is merely made again.
    if before is None or what_changed(before.fingerprint, write.fingerprint):
        withdraw_index(session.project.out, table)
    source = _source(session, None)
    plan = plan_of(session, source)
    rows = _first_pass(source, plan)
    final = _final(rows)
    if due := [folder for folder in plan.writers if folder not in final]:
        # From here on, the table says what all of the session's files were made from.
        _write_table(write, table, plan, rows, complete=False)
    session.expect(sum(plan.frames[folder] for folder in due))
    for folder in due:
        rows[folder] = plan.writers[folder](replace(source, encodes=True)) or {}
    _write_table(write, table, plan, rows, complete=True)


def fix_session(stage: ExportStage, session: CuratedSession, fix: Fix) -> None:
    """Corrects or withdraws the session's exported files, and decodes nothing.

    The table is incomplete if that leaves something for an export to make.
    """
    table, source = stage.tables[0], _source(session, fix)
    before, listed = session.required_receipt(table), set(session.read(table, ["folder"])["folder"])
    fingerprint = {key: value for key, value in stage.fingerprint(session).items() if key != "selection"}
    plan = stage.plan(session, source)
    rows = _first_pass(source, plan)
    wanted = set(plan.writers)
    if "selection" in before.fingerprint:
        fingerprint["selection"], wanted = before.fingerprint["selection"], wanted & listed
    due = wanted - _final(rows)
    _write_table(Writes(session, fingerprint), table, plan, rows, complete=before.complete and not due)


def _release_inputs(session: CuratedSession) -> dict[str, object]:
    spec = session.spec
    described = spec.model_dump(include={"game", "view", "names", "skeleton_edges", "depth"})
    return video_inputs(session) | {
        "split": _split(session),
        "depth_scale": SessionFootage(session.project.out, session.capture).depth_scale,
        "spec.described": [described, session.is_kept_whole],
        **_selection(session, RELEASE_SAMPLES),
    }


def _clip_inputs(session: CuratedSession) -> dict[str, object]:
    depth = SessionFootage(session.project.out, session.capture).depth_meaning
    return video_inputs(session) | {
        **({"depth_scale": depth} if depth else {}),
        "split": _split(session),
        "thresholds.clips": session.thresholds.clips.model_dump(),
        "spec.game_bones": [session.spec.game, session.spec.skeleton_edges],
        **_selection(session, TRAINING_CLIPS),
    }


EXPORT_RELEASE = ExportStage(
    tables=(RELEASE_SAMPLES,),
    needs=(SAMPLE_CAPTIONS, *_NEEDS),
    inputs=_release_inputs,
    plan=_plan_release,
    compute=partial(_export, RELEASE_SAMPLES, _plan_release),
    code_version=_FILES_VERSION + 1,
    group="export",
    vital=False,
    on_request=True,
)
EXPORT_CLIPS = ExportStage(
    tables=(TRAINING_CLIPS,),
    needs=(FRAME_CONTENTS, *_NEEDS),
    inputs=_clip_inputs,
    plan=_plan_clips,
    sections=("clips",),
    compute=partial(_export, TRAINING_CLIPS, _plan_clips),
    code_version=_FILES_VERSION + 2,
    group="export",
    vital=False,
    on_request=True,
)
STEPS = (EXPORT_RELEASE, EXPORT_CLIPS)
