"""The log's undeclared fields as plain columns, for rules and queries."""

from collections.abc import Collection

import polars as pl

from wildworld_assets.sources.values import UNKNOWN_WORDS


def column_name(extra: str, taken: Collection[str]) -> str:
    """An extra's own name, unless one of our columns has that."""
    return f"extra.{extra}" if extra in taken else extra


def _plain(entries: pl.DataFrame) -> pl.Series:
    numbers = entries["value"]
    if not entries["text"].drop_nulls().is_in(sorted(UNKNOWN_WORDS)).all():
        written = numbers.cast(pl.List(pl.String)).list.join(", ").str.strip_suffix(".0")
        return entries["text"].fill_null(written)
    return numbers if (numbers.list.len() > 1).any() else numbers.list.first()


def extra_columns(
    extras: pl.Series, taken: Collection[str] = (), *, only: Collection[str] | None = None
) -> dict[str, pl.Series]:
    """From the `extra` of `engine_states`: numbers, lists of them, or text if a field ever holds words.

    `taken` are the names of other columns. `only` limits the result to these of its own.
    """
    rows = extras.to_frame("entry").with_row_index("row")
    entries = rows.filter(pl.col("entry").list.len() > 0).explode("entry").unnest("entry")
    names = {extra: column_name(extra, taken) for extra in entries["name"].unique()}
    wanted = [extra for extra, name in names.items() if only is None or name in only]
    columns = {}
    for own in entries.filter(pl.col("name").is_in(wanted)).partition_by("name"):
        last = own.unique("row", keep="last", maintain_order=True)
        places = pl.repeat(None, len(extras), dtype=pl.Int64, eager=True).scatter(
            last["row"], range(len(last))
        )
        name = names[own["name"][0]]
        columns[name] = _plain(last).gather(places).alias(name)
    return columns
