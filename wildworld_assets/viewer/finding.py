"""Finding samples and sessions: by words, by their contents, by the loader's conditions and by picture."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Literal

import polars as pl
from pydantic import BaseModel, Field, NonNegativeInt

from wildworld_assets.config.thresholds import Split
from wildworld_assets.dataset.window_table import chosen_rows
from wildworld_assets.errors import UsageError
from wildworld_assets.report.labels import measure_label, reason_label
from wildworld_assets.viewer.snapshot import Json, Snapshot
from wildworld_assets.wording import listed

Id = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_MOST_CHARACTERS = 2000
_MOST_CHOICES = 300
_SHORTEST_PREFIX = 3
_LISTS = {
    "reason": "reasons",
    "action": "actions",
    "action_id": "action_ids",
    "key": "keys",
    "monster": "monster_ids",
    "weapon": "weapon_ids",
}
_NOT_MEASURES = ("first_tick", "last_tick", "stage")
_PRIVATE = ("words", "rows_version", "window_caption")
_SESSION_ORDERS = ("name", "split", "frames", "matched_share", "kept_share", "cuts", "main_loss", "warnings")


class Page(BaseModel, extra="forbid", str_max_length=_MOST_CHARACTERS):
    q: str = ""
    sort: str = ""
    """A column, with `-` before it for the greatest first."""
    offset: Annotated[NonNegativeInt, Field(lt=2**31)] = 0
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class SampleQuery(Page):
    where: str | None = None
    picture: str | None = None
    like: str | None = None
    session: str | None = None
    split: Split | None = None
    kept: bool | None = None
    game: str | None = None
    mode: Literal["combat", "travel"] | None = None
    stage: Id | None = None
    reason: str | None = None
    action: str | None = None
    action_id: str | None = None
    key: str | None = None
    monster: Id | None = None
    weapon: Id | None = None


def _has_word(word: str) -> pl.Expr:
    """A word may be the start of a longer one, but the key `w` is not `walk`, nor `action_1` `action_10`."""
    is_whole = word.isascii() and (len(word) < _SHORTEST_PREFIX or word[-1].isdigit())
    start = "(^|[^a-z0-9])" if word[0].isascii() else ""
    end = "($|[^a-z0-9])" if is_whole else ""
    pattern = start + pl.escape_regex(word) + end
    in_id = pl.col("sample_id").str.normalize().str.to_lowercase()
    return pl.col("words").str.contains(pattern) | (
        in_id.str.contains(pattern)
        if len(word) < _SHORTEST_PREFIX
        else in_id.str.contains(word, literal=True)
    )


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).lower().replace('"', " ").split()


def _conditions(query: SampleQuery) -> Iterator[pl.Expr]:
    for name in ("session", "split", "kept", "game", "mode", "stage"):
        if (value := getattr(query, name)) is not None:
            yield pl.col(name) == pl.lit(value)
    for name, column in _LISTS.items():
        if (value := getattr(query, name)) is not None:
            yield pl.col(column).list.contains(pl.lit(value))
    yield from map(_has_word, dict.fromkeys(_words(query.q)))


def _meeting(samples: pl.DataFrame, condition: str) -> pl.DataFrame:
    """As `dataset.where`, with the filters' measures besides."""
    # polars' SQL can read any file through a subquery.
    if re.search(r"\bread_(csv|parquet|ipc|json)\b", condition, re.IGNORECASE):
        raise UsageError("a condition can only use the dataset's own columns, and reads no file.")
    as_in_the_loader = samples.with_columns(caption="window_caption").drop(_PRIVATE)
    return samples[chosen_rows(as_in_the_loader, [condition], {})]


def measures(samples: pl.DataFrame) -> list[str]:
    """The columns of numbers that this dataset has values for."""
    return [
        column.name
        for column in samples.drop(_NOT_MEASURES)
        if column.dtype.is_numeric() and column.null_count() < len(column)
    ]


def _sorted(samples: pl.DataFrame, sort: str, known: list[str]) -> pl.DataFrame:
    if (column := sort.removeprefix("-")) not in (known := ["sample_id", *known]):
        raise UsageError(f"samples cannot be sorted by {column}. The measures are {listed(known)}.")
    return samples.sort(column, descending=sort.startswith("-"), nulls_last=True, maintain_order=True)


def public(sample: Json) -> Json:
    return {name: value for name, value in sample.items() if name not in _PRIVATE}


def find_samples(snapshot: Snapshot, query: SampleQuery) -> Json:
    samples = snapshot.samples.filter(True, *_conditions(query))
    if query.where:
        samples = _meeting(samples, query.where)
    if query.picture or query.like:
        index = snapshot.moments
        best = index.best_of_samples(index.scores(query.picture, query.like))
        samples = samples.join(best, on="sample_id").sort("score", "sample_id", descending=[True, False])
    if query.sort:
        samples = _sorted(samples, query.sort, measures(snapshot.samples))
    page = samples.slice(query.offset, query.limit).iter_rows(named=True)
    return {"total": samples.height, "kept": samples["kept"].sum(), "samples": list(map(public, page))}


def choices(snapshot: Snapshot) -> Json:
    """What the samples can be filtered and sorted by, and the words for it."""
    samples = snapshot.samples

    def counts(column: str) -> list[tuple[str, int]]:
        found = samples[column].explode().drop_nulls().value_counts()
        return found.sort("count", column, descending=[True, False]).head(_MOST_CHOICES).rows()

    return {
        "reasons": [[reason, count, reason_label(reason)] for reason, count in counts("reasons")],
        "actions": counts("actions"),
        "keys": counts("keys"),
        "sessions": sorted(snapshot.splits),
        "measures": {column: measure_label(column) for column in measures(samples)},
    }


def find_sessions(snapshot: Snapshot, query: Page) -> Json:
    if (column := query.sort.removeprefix("-") or "name") not in _SESSION_ORDERS:
        raise UsageError(f"sessions cannot be sorted by {column}. The columns are {listed(_SESSION_ORDERS)}.")

    def matches(row: Json) -> bool:
        text = unicodedata.normalize("NFC", " ".join([row["name"], *row["warnings"]])).lower()
        return all(word in text for word in words)

    def order(row: Json) -> tuple[bool, object]:
        return row[column] is None, len(row[column]) if column == "warnings" else row[column]

    words = _words(query.q)
    rows = sorted(filter(matches, snapshot.sessions.values()), key=order, reverse=query.sort.startswith("-"))
    return {"total": len(rows), "sessions": rows[query.offset : query.offset + query.limit]}
