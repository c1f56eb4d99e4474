"""One table of every session's samples, kept or not, so that the browser searches a dataset by reading one file."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

from wildworld_assets.dataset.window_table import SCHEMA, whole_samples_table
from wildworld_assets.engine.output import Output
from wildworld_assets.hashing import digest
from wildworld_assets.report.labels import REASON_LABELS
from wildworld_assets.tables.curation import FILTERED_SAMPLES
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import (
    FRAME_CONTENTS,
    SAMPLE_CAPTIONS,
    SAMPLE_CONTENTS,
    SEGMENT_CAPTIONS,
)

SAMPLE_INDEX_KEY = "statistics/samples.parquet"
INDEXED_TABLES = (FILTERED_SAMPLES, SAMPLE_CONTENTS, FRAME_CONTENTS, SEGMENT_CAPTIONS, SAMPLE_CAPTIONS)
# Raise it when the same tables should give other rows.
_CODE_VERSION = 1
_SESSIONS_AT_ONCE = 100
_CONTENTS = ["sample_id", "game", "stage", "mode", "monster_ids", "monsters", "weapon_ids", "action_ids"]


def rows_version(data_versions: Mapping[str, str]) -> str:
    """Changes when a session's rows do. `data_versions` are those of its tables, by name."""
    return digest(
        [[data_versions.get(table.name) for table in INDEXED_TABLES], SCHEMA.names(), _CODE_VERSION]
    )


def _read(out: Output, table: Table, sessions: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
    parts = [table.empty().select(columns)]
    for session in sessions:
        # A table may not be made yet, and a run that is under way may retire a session.
        with suppress(FileNotFoundError):
            parts.append(out.read(table, session, columns))
    return pl.concat(parts)


def _as_windows(out: Output, samples: pl.DataFrame) -> pl.DataFrame:
    """The loader's columns for each kept sample, so that a condition means the same here as there."""
    kept = samples.filter("kept").with_columns(split=pl.lit(None, pl.String))
    described = [name for name in kept["session"].unique() if out.receipt(FRAME_CONTENTS, name)]
    windows = whole_samples_table(out, kept.filter(pl.col("session").is_in(described)).iter_rows(named=True))
    windows = windows.rename({"caption": "window_caption"})
    return windows.select("sample_id", pl.exclude(*samples.columns, "split"))


def _words() -> pl.Expr:
    """Each word once: a long sample has thousands of captions, and they say much the same."""
    labels = pl.col("reasons").list.eval(pl.element().replace(REASON_LABELS))
    lists = [pl.col(name) for name in ("segment_captions", "actions", "keys", "monsters", "reasons")]
    texts = [pl.col("caption"), pl.col("note"), *(words.list.join(" ") for words in (*lists, labels))]
    text = pl.concat_str(texts, separator=" ", ignore_nulls=True).str.normalize().str.to_lowercase()
    return text.str.extract_all(r"\S+").list.unique(maintain_order=True).list.join(" ")


def _rows(out: Output, sessions: Sequence[str]) -> pl.DataFrame:
    samples = _read(out, FILTERED_SAMPLES, sessions, list(FILTERED_SAMPLES.columns))
    segments = _read(out, SEGMENT_CAPTIONS, sessions, ["sample_id", "caption"])
    for more in (
        _read(out, SAMPLE_CONTENTS, sessions, _CONTENTS),
        _read(out, SAMPLE_CAPTIONS, sessions, ["sample_id", "caption"]),
        segments.group_by("sample_id").agg(segment_captions=pl.col("caption").unique(maintain_order=True)),
    ):
        samples = samples.join(more, on="sample_id", how="left", maintain_order="left")
    samples = samples.join(_as_windows(out, samples), on="sample_id", how="left", maintain_order="left")
    return samples.with_columns(words=_words()).drop("segment_captions")


def stored_index(out: Output) -> pl.DataFrame | None:
    """As the last run left it. None if it is missing or damaged."""
    try:
        index = pl.read_parquet(io.BytesIO(out.store.read(SAMPLE_INDEX_KEY)))
    except (FileNotFoundError, pl.exceptions.PolarsError):
        return None
    return index if "rows_version" in index.columns else None


def sample_index(
    out: Output, versions: Mapping[str, str], splits: Mapping[str, str], known: pl.DataFrame | None
) -> pl.DataFrame:
    """The samples of the sessions in `versions`. Rows of `known` that have their `rows_version` are not made again."""
    wanted = pl.DataFrame(
        [(name, version, splits[name]) for name, version in versions.items()],
        dict.fromkeys(("session", "rows_version", "split"), pl.String),
        orient="row",
    )
    parts = [_rows(out, [])]
    if known is not None and (same := known.join(wanted, on=["session", "rows_version"], how="semi")).height:
        parts.append(same.drop("rows_version", "split"))
    missing = sorted(versions.keys() - set(parts[-1]["session"].unique()))
    for start in range(0, len(missing), _SESSIONS_AT_ONCE):
        parts.append(_rows(out, missing[start : start + _SESSIONS_AT_ONCE]))
    return pl.concat(parts, how="diagonal_relaxed").join(wanted, on="session").sort("session", "first_tick")


def update_index(out: Output, versions: Mapping[str, str], splits: Mapping[str, str]) -> None:
    index = sample_index(out, versions, splits, stored_index(out))
    with out.store.writing(SAMPLE_INDEX_KEY) as path:
        index.write_parquet(path)
