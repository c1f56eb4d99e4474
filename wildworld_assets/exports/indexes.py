"""The files that span an export's sessions. Making them also fixes or removes what has become wrong."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson
import polars as pl
import pyarrow.parquet as pq

from wildworld_assets.config.thresholds import ClipSettings
from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.kept_frames import kept_samples, picture_findings
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.engine.dataset_stage import DatasetStage, Json, data_versions
from wildworld_assets.engine.fingerprints import changed_keys, in_words
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.receipts import Receipt
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.exports import clip_states, clips
from wildworld_assets.exports.clips import CLIP_FILES, SESSIONS_FOLDER, VIDEO_FILE
from wildworld_assets.exports.contents import overlaps_exclusion
from wildworld_assets.exports.export_folder import ExportFolder, has_receipt, remove_export, subfolders
from wildworld_assets.exports.release import RELEASE_FILES, RELEASE_FOLDER, Fix
from wildworld_assets.exports.stages import (
    CARD_FILE,
    CHECKSUMS_FILE,
    EXPORT_CLIPS,
    EXPORT_RELEASE,
    INDEX_KEYS,
    METADATA_FILES,
    ExportStage,
    fix_session,
    has_been_exported,
    withdraw_index,
)
from wildworld_assets.exports.upkeep import Upkeep, spanning_exports
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import RGB_FILE, STATE_FILE
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.sources.released.layout import DEPTH_FILE, EDGES_FILE, SAMPLE_FILE
from wildworld_assets.tables.catalog import JUDGEMENTS
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import RELEASE_SAMPLES, SAMPLE_CONTENTS, TRAINING_CLIPS
from wildworld_assets.versions.card import dataset_card, used_thresholds
from wildworld_assets.versions.frozen import FrozenOutput
from wildworld_assets.wording import some_of

_LABELS = (ENGINE_STATES, ALIGNED_SAMPLES, QR_TIMESTAMPS)


def _changes(project: Project, stage: ExportStage, session: str, made: Receipt) -> list[str]:
    """The keys of its fingerprint that may have made its files wrong, and not merely old, as a new caption does."""
    now = {"code": str(stage.code_version), "split": digest(splits_of(project).of(session))}
    for table in (*_LABELS, FILTERED_SAMPLES):
        if receipt := project.out.receipt(table, session):
            now[table.name] = receipt.data_version
    # A log that cannot be read again, and may hold typed keys, loses its table.
    now.setdefault(ENGINE_STATES.name, "")
    return [key for key in changed_keys(made.fingerprint, now) if key in now]


def _tables_agree(out: Output, stage: ExportStage, session: str) -> bool:
    """They do not while the session is halfway through a run, or cannot be seen."""
    receipts = {table.name: receipt for table in stage.needs if (receipt := out.receipt(table, session))}
    return len(receipts) == len(stage.needs) and all(
        receipt.fingerprint.get(name, parent.data_version) == parent.data_version
        for receipt in receipts.values()
        for name, parent in receipts.items()
    )


def _withdraw_labels(out: Output, stage: ExportStage, sessions: set[str], why: str) -> None:
    """The videos stay, so that fixing or exporting later encodes nothing."""
    if stage is EXPORT_CLIPS:
        folders = {key for name in sessions for key in subfolders(out.store, f"{SESSIONS_FOLDER}/{name}")}
    else:
        folders = {
            key
            for key in subfolders(out.store, RELEASE_FOLDER)
            if key.partition("/")[2].rpartition("-")[0] in sessions
        }
    names = CLIP_FILES if stage is EXPORT_CLIPS else (STATE_FILE, *RELEASE_FILES)
    labels = [name for name in names if name not in (VIDEO_FILE, RGB_FILE, DEPTH_FILE)]
    for key in sorted(folders):
        if has_receipt(out, key):
            ExportFolder(out, key).withdraw(*labels, why=why)


def fix_sessions(project: Project, stage: ExportStage, name: str) -> None:
    """Corrects the exported files of every session that has changed. `name` is the export's."""
    project, table, out = snapshot_of(project)[0], stage.tables[0], Output(project.out.store)
    why = f"their session has changed. `wildworld export {name}` makes them again"
    with_settings: dict[str, Project] = {}
    fixed, unsafe, changed = [], set(), set()
    for session in project.out.sessions(table):
        made = project.out.receipt(table, session)
        changes = _changes(project, stage, session, made) if made else []
        if made is None or not changes:
            continue
        settings = made.metadata.get("settings")
        if (key := digest(settings)) not in with_settings:
            clips = ClipSettings.model_validate(settings) if settings else project.thresholds.clips
            thresholds = project.thresholds.model_copy(update={"clips": clips})
            with_settings[key] = replace(project, out=out, thresholds=thresholds)
        with suppress(WildWorldError, FileNotFoundError):
            if _tables_agree(project.out, stage, session):
                withdraw_index(out, table)
                own = CuratedSession(with_settings[key], capture_at(project.captures, session))
                fix_session(stage, own, Fix(why, has_same_scan=QR_TIMESTAMPS.name not in changes))
                fixed.append(session)
                changed.update(changes)
                continue
        if {*changes} - {"code", FILTERED_SAMPLES.name}:
            unsafe.add(session)
    if unsafe:
        withdraw_index(out, table)
        _withdraw_labels(out, stage, unsafe, why)
    if fixed:
        project.observer.note(
            f"Brought {some_of(fixed, 3)} up to date in {out.store.uri(name)}: {in_words(sorted(changed))} changed."
        )


class _WithUnseen(Output):
    """The output, as if the sessions that have exports but cannot be seen were still in the dataset."""

    def __init__(self, out: Output, export: Table) -> None:
        super().__init__(out.store)
        self._out, self.unseen = out, set(out.sessions(export)) - set(out.sessions(SAMPLE_CONTENTS))

    def sessions(self, table: Table) -> list[str]:
        return sorted({*self._out.sessions(table), *(self.unseen if table in JUDGEMENTS else ())})

    def _is_retired(self, table: Table, session: str) -> bool:
        return session in self.unseen and self.store.size_bytes(table.key(session)) is None

    def parquet(self, table: Table, session: str) -> AbstractContextManager[pq.ParquetFile]:  # type: ignore[override]
        if self._is_retired(table, session):
            return self._out.retired_parquet(table, session)
        return self._out.parquet(table, session)

    def receipt(self, table: Table, session: str) -> Receipt | None:
        if session in self.unseen:
            return super().receipt(table, session)
        return self._out.receipt(table, session)


def _with_unseen(project: Project, export: Table) -> Project:
    return replace(project, out=_WithUnseen(project.out, export))


def _unseen(project: Project) -> set[str]:
    return project.out.unseen if isinstance(project.out, _WithUnseen) else set()


def _receipts(project: Project, table: Table) -> dict[str, Receipt]:
    receipts = {session: project.out.receipt(table, session) for session in project.out.sessions(table)}
    return {session: receipt for session, receipt in receipts.items() if receipt}


def _inputs(project: Project, table: Table) -> dict[str, object]:
    project = _with_unseen(project, table)
    sources = [data_versions(project, need) for need in project.graph.step_of[table.name].needs]
    exported, kept = _receipts(project, table), _receipts(project, SAMPLE_CONTENTS)
    return {
        "sessions.exports": {
            session: [receipt.data_version, receipt.complete, *(found.get(session) for found in sources)]
            for session, receipt in exported.items()
        },
        "exclusions": [repr(exclusions_of(project).get(session)) for session in exported],
        "sessions.kept": {session: receipt.data_version for session, receipt in kept.items()},
        "sessions.splits": [splits_of(project).of(session) for session in exported],
    }


def _present(project: Project, folder: str) -> tuple[set[str], set[str]]:
    """The keys of the files in the subfolders of `folder`, and of those subfolders."""
    keys = {f"{folder}/{key}" for key in project.out.store.files(folder) if "/" in key}
    return keys, {key.rpartition("/")[0] for key in keys}


def _still_kept(
    project: Project, table: Table, kept: pl.DataFrame, files: tuple[str, ...], present: set[str]
) -> Iterator[pl.DataFrame]:
    """Each session's exported rows, less those that now reach outside a kept sample, whose files are removed.

    A row whose files are not all `present` was withdrawn, and comes back with the next export.
    """
    ends = kept.select("sample_id", kept_until="last_tick")
    unseen = _unseen(project)
    for session in _receipts(project, table):
        rows = project.out.read(table, session).join(ends, on="sample_id", how="left", maintain_order="left")
        is_kept = (rows["last_tick"] <= rows["kept_until"]).fill_null(False)
        if session in unseen:
            spans = rows.select("first_tick", "last_tick").iter_rows()
            is_kept &= ~pl.Series(
                [overlaps_exclusion(project, session, *span) for span in spans], dtype=pl.Boolean
            )
        for folder in rows.filter(~is_kept)["folder"]:
            remove_export(project.out.store, folder, files)
        is_whole = [
            all(f"{folder}/{file['name']}" in present for file in listed)
            for folder, listed in rows.select("folder", "files").iter_rows()
        ]
        yield rows.filter(is_kept & pl.Series(is_whole, dtype=pl.Boolean)).drop("kept_until")


def _entries(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.select(pl.col(column).explode().drop_nulls()).unnest(column)


def _merged_edges(project: Project, samples: pl.DataFrame) -> Json:
    edges: Json = {}
    for folder in samples.unique("session", keep="first", maintain_order=True)["folder"]:
        edges = (project.out.read_document(f"{folder}/{SAMPLE_FILE}") or {}).get("skeleton_edges", {}) | edges
    return dict(sorted(edges.items()))


def _release_totals(samples: pl.DataFrame, receipts: dict[str, Receipt]) -> Json:
    videos = _entries(samples, "videos")
    return {
        "samples": samples.height,
        "sessions": samples["session"].n_unique(),
        "frames": samples["frames"].sum(),
        "seconds": samples["seconds"].fill_null(samples["frames"] / samples["fps"]).sum(),
        "bytes": _entries(samples, "files")["bytes"].sum(),
        "games": sorted(set(samples["game"]) - {""}),
        "caption_sources": sorted(set(samples["source"]) - {None}),
        **{split: (samples["split"] == split).sum() for split in ("train", "test")},
        "with_depth": samples["has_depth"].sum(),
        **{
            flag: sum(receipts[name].metadata[flag] for name in samples["session"])
            for flag in ("derived_mode", "unjudged")
        },
        **{name: videos[name].sum() for name in ("copied_frames", "encoded_frames")},
        "encoded_in_full": videos["why_not_spliced"].count(),
    }


def _unfinished(project: Project, name: str, receipts: dict[str, Receipt], left_out: set[str]) -> Json:
    """What keeps an index from looking whole when its export was interrupted, or the dataset has grown."""
    sessions = sorted({session for session, receipt in receipts.items() if not receipt.complete} | left_out)
    if sessions:
        project.observer.warn(
            f"{project.out.store.uri(name)} lacks some or all of {some_of(sessions, 3)}. "
            f"Run `wildworld export {name}` to make the rest."
        )
    return {"unfinished_sessions": sessions}


def _index_release(project: Project) -> Json:
    project = _with_unseen(project, RELEASE_SAMPLES)
    store, kept = project.out.store, kept_samples(project.out, project.thresholds.bench)
    present, folders = _present(project, RELEASE_FOLDER)
    for folder in folders - set(f"{RELEASE_FOLDER}/" + kept["sample_id"]):
        remove_export(store, folder, RELEASE_FILES)
    samples = pl.concat(
        [RELEASE_SAMPLES.empty(), *_still_kept(project, RELEASE_SAMPLES, kept, RELEASE_FILES, present)]
    )
    described = kept.select("sample_id", "game", "fps", "seconds", "has_depth", "split", "caption", "source")
    samples = samples.join(described, on="sample_id", maintain_order="left")
    receipts = _receipts(project, RELEASE_SAMPLES)
    totals = _release_totals(samples, receipts) | _unfinished(
        project, RELEASE_FOLDER, receipts, set(kept["session"]) - receipts.keys()
    )
    shared = {
        EDGES_FILE: orjson.dumps(_merged_edges(project, samples)),
        CARD_FILE: dataset_card(totals | picture_findings(project.out), project.thresholds).encode(),
    }
    lines = [checksum_line(hashlib.sha256(content).hexdigest(), name) for name, content in shared.items()]
    for sample_id, files in samples.select("sample_id", "files").iter_rows():
        lines += [checksum_line(file["sha256"], f"{sample_id}/{file['name']}") for file in files]
    for name, content in (shared | {CHECKSUMS_FILE: "".join(lines).encode()}).items():
        store.write(f"{RELEASE_FOLDER}/{name}", content)
    fps = (pl.col("frames") / pl.col("seconds")).round(9).fill_null(pl.col("fps")).alias("fps")
    listed = samples.select("sample_id", "session", "split", "frames", fps, "caption", "videos")
    return {"totals": totals, "thresholds": used_thresholds(project.thresholds), "samples": listed.to_dicts()}


def _trainer_entry(clip: dict[str, Any], control_file: str | None) -> Json:
    folder = clip["folder"].removeprefix(f"{clips.CLIPS_FOLDER}/")
    has_inputs = any(file["name"] == clips.INPUT_ARRAYS_FILE for file in clip["files"])
    return {
        "file_path": f"{folder}/{clips.VIDEO_FILE}",
        **({"control_file_path": f"{folder}/{control_file}"} if control_file else {}),
        "state_file_path": f"{folder}/{clips.STATE_ARRAYS_FILE}",
        **({"inputs_file_path": f"{folder}/{clips.INPUT_ARRAYS_FILE}"} if has_inputs else {}),
        "text": clip["caption"],
        "type": "video",
    }


def _write_vocabulary(project: Project, tokens: pl.DataFrame, moments: pl.DataFrame) -> None:
    out, key = project.out, f"{clips.CLIPS_FOLDER}/{clip_states.VOCABULARY_FILE}"
    if (before := out.read_document(key)) is None:
        with suppress(FileNotFoundError), out.store.open(key):
            raise UsageError(
                f"{out.store.uri(key)} is damaged. Restore it, or delete it to number every id anew."
            )
    out.write_document(key, clip_states.extended(before, tokens, moments))
    out.write_document(
        f"{clips.CLIPS_FOLDER}/{clip_states.NORMALISATION_FILE}", clip_states.normalisation(moments)
    )


def _cut_otherwise(project: Project, receipts: dict[str, Receipt]) -> set[str]:
    """The sessions to leave out, so that clips of two shapes are never listed together.

    They come of an export with other options that did not reach every session.
    """
    shapes = {session: digest(receipt.metadata["settings"]) for session, receipt in receipts.items()}
    unseen = _unseen(project)
    counts = Counter([shape for session, shape in shapes.items() if session not in unseen] or shapes.values())
    asked_for = digest(project.thresholds.clips.model_dump())
    chosen = asked_for if asked_for in counts else max(counts, key=counts.__getitem__, default=None)
    return {session for session, shape in shapes.items() if shape != chosen}


def _index_clips(project: Project) -> Json:
    project = _with_unseen(project, TRAINING_CLIPS)
    store, kept = project.out.store, kept_samples(project.out, project.thresholds.bench).filter(split="train")
    training, (present, folders) = set(kept["session"]), _present(project, clips.SESSIONS_FOLDER)
    receipts = {
        name: receipt for name, receipt in _receipts(project, TRAINING_CLIPS).items() if name in training
    }
    cut_otherwise = _cut_otherwise(project, receipts)
    for folder in folders:
        if folder.split("/")[2] not in training:
            remove_export(store, folder, clips.CLIP_FILES, "their session has left the training split")
    entries: dict[str, list[Json]] = {name: [] for name in METADATA_FILES}
    tokens, moments = ([_entries(TRAINING_CLIPS.empty(), column)] for column in ("tokens", "moments"))
    for rows in _still_kept(project, TRAINING_CLIPS, kept, clips.CLIP_FILES, present):
        if rows.is_empty() or rows["session"][0] in cut_otherwise:
            continue
        tokens.append(_entries(rows, "tokens").unique(maintain_order=True))
        moments.append(clip_states.pooled(_entries(rows, "moments")))
        for clip in rows.select("folder", "caption", "files").iter_rows(named=True):
            for name, control_file in METADATA_FILES.items():
                if control_file in (None, *(file["name"] for file in clip["files"])):
                    entries[name].append(_trainer_entry(clip, control_file))
    _write_vocabulary(project, pl.concat(tokens), pl.concat(moments))
    for name, listed in entries.items():
        store.write(f"{clips.CLIPS_FOLDER}/{name}", orjson.dumps(listed, option=orjson.OPT_INDENT_2))
    return {
        "totals": _clip_totals(project, training - cut_otherwise, entries)
        | _unfinished(project, clips.CLIPS_FOLDER, receipts, cut_otherwise | (training - receipts.keys()))
    }


def _clip_totals(project: Project, training: set[str], entries: dict[str, list[Json]]) -> Json:
    receipts = _receipts(project, TRAINING_CLIPS)
    metadata = [receipt.metadata for session, receipt in receipts.items() if session in training]
    return {
        **dict(zip(("clips", "with_camera", "with_skeleton"), map(len, entries.values()), strict=True)),
        "short_samples": sum(own["short_samples"] for own in metadata),
        "held_out_sessions": sum(splits_of(project).of(session) == "test" for session in receipts),
        "settings": list({str(own["settings"]): own["settings"] for own in metadata}.values()),
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportIndex(DatasetStage):
    """Updating it exports nothing, but first fixes what was exported."""

    stage: ExportStage

    def update(self, project: Project) -> Json:
        if not isinstance(project.out, FrozenOutput) and self.why_stale(project):
            fix_sessions(project, self.stage, self.name)
            project = snapshot_of(project)[0]
        return super().update(project)


RELEASE = ExportIndex(
    name=RELEASE_FOLDER,
    key=INDEX_KEYS[RELEASE_SAMPLES][0],
    other_keys=INDEX_KEYS[RELEASE_SAMPLES][1:],
    inputs=lambda project: (
        _inputs(project, RELEASE_SAMPLES)
        | {
            "thresholds.used": used_thresholds(project.thresholds),
            "sessions.findings": picture_findings(project.out),
        }
    ),
    compute=_index_release,
    stage=EXPORT_RELEASE,
)
CLIPS = ExportIndex(
    name=clips.CLIPS_FOLDER,
    key=INDEX_KEYS[TRAINING_CLIPS][0],
    other_keys=(*INDEX_KEYS[TRAINING_CLIPS][1:], f"{clips.CLIPS_FOLDER}/{clip_states.VOCABULARY_FILE}"),
    inputs=lambda project: _inputs(project, TRAINING_CLIPS),
    compute=_index_clips,
    stage=EXPORT_CLIPS,
)
INDEX_OF = {RELEASE_SAMPLES: RELEASE, TRAINING_CLIPS: CLIPS}


def existing_indexes(project: Project) -> list[ExportIndex | Upkeep]:
    """Those of the exports that have been asked for. Updating one encodes nothing, but withdraws what has left."""
    indexes = [index for table, index in INDEX_OF.items() if has_been_exported(project.out, table)]
    return [*spanning_exports(project), *indexes]


def update_indexes(project: Project) -> None:
    """Brings every existing export in line with the dataset."""
    project = snapshot_of(project)[0]
    for index in existing_indexes(project):
        index.update(project)


def checksum_line(sha256: str, path: str) -> str:
    """As sha256sum writes it, which marks a line whose name it had to escape."""
    escaped = path.replace("\\", "\\\\").replace("\n", "\\n")
    mark = "\\" if escaped != path else ""
    return f"{mark}{sha256}  {escaped}\n"
