"""The files that span an export's sessions. Making them also removes what has left the dataset."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

import orjson
import polars as pl
import pyarrow.parquet as pq

from wildworld_assets.dataset.loader import kept_samples
from wildworld_assets.engine.dataset import DatasetStage, Json
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.exports import clips, vocabulary
from wildworld_assets.exports.card import checksum_line, dataset_card, used_thresholds
from wildworld_assets.exports.export_folder import ForeignFileError, remove_export, subfolders
from wildworld_assets.exports.release import RELEASE_FILES, RELEASE_FOLDER
from wildworld_assets.output.catalog import JUDGEMENTS
from wildworld_assets.output.export_tables import RELEASE_SAMPLES, SAMPLE_CONTENTS, TRAINING_CLIPS
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import Receipt
from wildworld_assets.output.schema import Table
from wildworld_assets.sources.released.layout import EDGES_FILE, SAMPLE_FILE

_CARD_FILE, _CHECKSUMS_FILE = "README.md", "SHA256SUMS"
_METADATA_FILES = {
    "metadata.json": None,
    "metadata_camera.json": clips.CAMERA_FILE,
    "metadata_skeleton.json": clips.SKELETON_VIDEO_FILE,
}


class _WithUnseen(Output):
    """The output, as if the sessions that have exports but cannot be seen were still in the dataset."""

    def __init__(self, out: Output, export: Table) -> None:
        super().__init__(out.store)
        self._out, self._unseen = out, set(out.sessions(export)) - set(out.sessions(SAMPLE_CONTENTS))

    def sessions(self, table: Table) -> list[str]:
        return sorted({*self._out.sessions(table), *(self._unseen if table in JUDGEMENTS else ())})

    def _is_retired(self, table: Table, session: str) -> bool:
        return session in self._unseen and self.store.size_bytes(table.key(session)) is None

    def parquet(self, table: Table, session: str) -> AbstractContextManager[pq.ParquetFile]:  # type: ignore[override]
        return (self._out.retired_parquet if self._is_retired(table, session) else self._out.parquet)(
            table, session
        )

    def receipt(self, table: Table, session: str) -> Receipt | None:
        return (
            super().receipt(table, session) if session in self._unseen else self._out.receipt(table, session)
        )


def _with_unseen(project: Project, export: Table) -> Project:
    return replace(project, out=_WithUnseen(project.out, export))


def _receipts(project: Project, table: Table) -> dict[str, Receipt]:
    receipts = {session: project.out.receipt(table, session) for session in project.out.sessions(table)}
    return {session: receipt for session, receipt in receipts.items() if receipt}


def _ingredients(project: Project, table: Table) -> dict[str, object]:
    project = _with_unseen(project, table)
    exported, kept = _receipts(project, table), _receipts(project, SAMPLE_CONTENTS)
    return {
        "sessions.exports": {session: receipt.data_version for session, receipt in exported.items()},
        "sessions.kept": {session: receipt.data_version for session, receipt in kept.items()},
        "sessions.splits": [project.splits.of(session) for session in exported],
    }


def _still_kept(
    project: Project, table: Table, kept: pl.DataFrame, files: tuple[str, ...], present: set[str]
) -> Iterator[pl.DataFrame]:
    """Each session's exported rows, less those that now reach outside a kept sample, whose files are removed.

    A row whose folder is not `present` left earlier, and comes back with the next export.
    """
    ends = kept.select("sample_id", kept_until="last_tick")
    for session in _receipts(project, table):
        rows = project.out.read(table, session).join(ends, on="sample_id", how="left", maintain_order="left")
        rows = rows.filter(pl.Series([folder in present for folder in rows["folder"]], dtype=pl.Boolean))
        is_kept = (rows["last_tick"] <= rows["kept_until"]).fill_null(False)
        for folder in rows.filter(~is_kept)["folder"]:
            remove_export(project.out.store, folder, files)
        yield rows.filter(is_kept).drop("kept_until")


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
            flag: sum(receipts[name].facts[flag] for name in samples["session"])
            for flag in ("derived_mode", "unjudged")
        },
        **{name: videos[name].sum() for name in ("copied_frames", "encoded_frames")},
        "encoded_in_full": videos["why_not_spliced"].count(),
    }


def _index_release(project: Project) -> Json:
    project = _with_unseen(project, RELEASE_SAMPLES)
    store, kept = project.out.store, kept_samples(project.out, project.thresholds.bench)
    present = subfolders(store, RELEASE_FOLDER)
    for folder in present - set(f"{RELEASE_FOLDER}/" + kept["sample_id"]):
        remove_export(store, folder, RELEASE_FILES)
    samples = pl.concat(
        [RELEASE_SAMPLES.empty(), *_still_kept(project, RELEASE_SAMPLES, kept, RELEASE_FILES, present)]
    )
    described = kept.select("sample_id", "game", "fps", "seconds", "has_depth", "split", "caption", "source")
    samples = samples.join(described, on="sample_id", maintain_order="left")
    totals = _release_totals(samples, _receipts(project, RELEASE_SAMPLES))
    shared = {
        EDGES_FILE: orjson.dumps(_merged_edges(project, samples)),
        _CARD_FILE: dataset_card(totals, project.thresholds).encode(),
    }
    lines = [checksum_line(hashlib.sha256(content).hexdigest(), name) for name, content in shared.items()]
    for sample_id, files in samples.select("sample_id", "files").iter_rows():
        lines += [checksum_line(file["sha256"], f"{sample_id}/{file['name']}") for file in files]
    for name, content in (shared | {_CHECKSUMS_FILE: "".join(lines).encode()}).items():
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
    out, key = project.out, f"{clips.CLIPS_FOLDER}/{vocabulary.VOCABULARY_FILE}"
    if (before := out.read_document(key)) is None:
        with suppress(FileNotFoundError), out.store.open(key):
            raise UsageError(
                f"{out.store.uri(key)} is damaged. Restore it, or delete it to number every id anew."
            )
    out.write_document(key, vocabulary.extended(before, tokens, moments))
    out.write_document(
        f"{clips.CLIPS_FOLDER}/{vocabulary.NORMALISATION_FILE}", vocabulary.normalisation(moments)
    )


def _index_clips(project: Project) -> Json:
    project = _with_unseen(project, TRAINING_CLIPS)
    store, kept = project.out.store, kept_samples(project.out, project.thresholds.bench).filter(split="train")
    training, present = set(kept["session"]), subfolders(store, clips.SESSIONS_FOLDER)
    for folder in present:
        if folder.split("/")[2] not in training:
            remove_export(store, folder, clips.CLIP_FILES, "their session has left the training split")
    entries: dict[str, list[Json]] = {name: [] for name in _METADATA_FILES}
    tokens, moments = ([_entries(TRAINING_CLIPS.empty(), column)] for column in ("tokens", "moments"))
    for rows in _still_kept(project, TRAINING_CLIPS, kept, clips.CLIP_FILES, present):
        tokens.append(_entries(rows, "tokens").unique(maintain_order=True))
        moments.append(vocabulary.pooled(_entries(rows, "moments")))
        for clip in rows.select("folder", "caption", "files").iter_rows(named=True):
            for name, control_file in _METADATA_FILES.items():
                if control_file in (None, *(file["name"] for file in clip["files"])):
                    entries[name].append(_trainer_entry(clip, control_file))
    _write_vocabulary(project, pl.concat(tokens), pl.concat(moments))
    for name, listed in entries.items():
        store.write(f"{clips.CLIPS_FOLDER}/{name}", orjson.dumps(listed, option=orjson.OPT_INDENT_2))
    return {"totals": _clip_totals(project, training, entries)}


def _clip_totals(project: Project, training: set[str], entries: dict[str, list[Json]]) -> Json:
    receipts = _receipts(project, TRAINING_CLIPS)
    facts = [receipt.facts for session, receipt in receipts.items() if session in training]
    return {
        **dict(zip(("clips", "with_camera", "with_skeleton"), map(len, entries.values()), strict=True)),
        "short_samples": sum(fact["short_samples"] for fact in facts),
        "held_out_sessions": sum(project.splits.of(session) == "test" for session in receipts),
        "settings": list({str(fact["settings"]): fact["settings"] for fact in facts}.values()),
    }


RELEASE = DatasetStage(
    name=RELEASE_FOLDER,
    key=f"{RELEASE_FOLDER}/index.json",
    other_keys=tuple(f"{RELEASE_FOLDER}/{name}" for name in (EDGES_FILE, _CARD_FILE, _CHECKSUMS_FILE)),
    ingredients=lambda project: (
        _ingredients(project, RELEASE_SAMPLES) | {"thresholds.used": used_thresholds(project.thresholds)}
    ),
    compute=_index_release,
)
CLIPS = DatasetStage(
    name=clips.CLIPS_FOLDER,
    key=f"{clips.CLIPS_FOLDER}/index.json",
    other_keys=tuple(
        f"{clips.CLIPS_FOLDER}/{name}"
        for name in (*_METADATA_FILES, vocabulary.VOCABULARY_FILE, vocabulary.NORMALISATION_FILE)
    ),
    ingredients=lambda project: _ingredients(project, TRAINING_CLIPS),
    compute=_index_clips,
)
INDEX_OF = {RELEASE_SAMPLES: RELEASE, TRAINING_CLIPS: CLIPS}


def has_been_exported(out: Output, table: Table) -> bool:
    return bool(out.sessions(table)) or "fingerprint" in (out.read_document(INDEX_OF[table].key) or {})


def refuse_foreign_index(out: Output, table: Table) -> None:
    """Before the first export, a file in the place of one of its indexes is somebody else's."""
    index = INDEX_OF[table]
    # A vocabulary may be put there on purpose, to number the ids as another export does.
    keys = [key for key in (index.key, *index.other_keys) if not key.endswith(vocabulary.VOCABULARY_FILE)]
    found = [key for key in keys if out.store.size_bytes(key) is not None]
    if found and not has_been_exported(out, table):
        raise UsageError(str(ForeignFileError(out.store.uri(found[0]))))


def existing_indexes(project: Project) -> list[DatasetStage]:
    """Those of the exports that have been asked for. Updating one exports nothing, but withdraws what has left."""
    return [index for table, index in INDEX_OF.items() if has_been_exported(project.out, table)]
