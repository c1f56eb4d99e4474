"""The log's extras and an action's components as columns of a query. They are read only if it names them."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.extras import column_name, extra_columns
from wildworld_assets.dataset.states import places_of
from wildworld_assets.engine.output import Output
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.logs.step_log import ACTION_SPACE_KEY
from wildworld_assets.tables.curation import ENGINE_STATES

_MOST_COMPONENTS = 64
_TEXT_OR_DOTTED_NAME = re.compile(r"""'[^']*'|"[^"]*"|\w+(?:\.\w+)+""")


class LogField(NamedTuple):
    source: Literal["extra", "action"]
    name: str
    """The extra's, or that of the action's component."""
    component: int
    summary: Literal["mean", "min", "max", "commonest"]
    """Over a window. Text has only the last."""

    @property
    def key(self) -> str:
        """Names its values by frame, which all its summaries share."""
        return f"{self.source}/{self.name}/{self.component}"

    @property
    def dtype(self) -> Any:
        return pl.String if self.summary == "commonest" else pl.Float64


def sql_condition(text: str, columns: Collection[str]) -> pl.Expr:
    """A column's name may have dots in it, with or without quotes."""
    quoted = _TEXT_OR_DOTTED_NAME.sub(
        lambda found: f'"{found[0]}"' if found[0] in columns else found[0], text
    )
    # In brackets, or a stray word at the end would pass for a column's new name.
    return pl.sql_expr(f"({quoted}\n)")


class LogFields:
    """Those of some rows of `sample_contents`. `extras` has their widths, and `taken` the table's own columns."""

    def __init__(self, samples: pl.DataFrame, extras: Mapping[str, int], taken: Collection[str]) -> None:
        plain: dict[str, LogField] = {}
        for extra, width in extras.items():
            name = column_name(extra, taken)
            for place in range(min(max(width, 1), _MOST_COMPONENTS)):
                field = LogField("extra", extra, place, "mean" if width else "commonest")
                plain[f"{name}.{place}" if width > 1 else name] = field
        for text in samples["action_space"].drop_nulls().unique().sort():
            if not (space := ActionSpace.from_document(orjson.loads(text))).is_choice:
                plain |= {f"action.{name}": LogField("action", name, 0, "mean") for name in space.names}
        self.names = list(plain)
        numbers = {name: field for name, field in plain.items() if field.summary == "mean"}
        self._fields = {
            **{f"{name}_min": field._replace(summary="min") for name, field in numbers.items()},
            **{f"{name}_max": field._replace(summary="max") for name, field in numbers.items()},
            **plain,
        }

    def named_in(self, uses: Iterable[Any]) -> dict[str, LogField]:
        """Each use is a column's name, an SQL condition or a polars expression."""
        names: list[str] = []
        for use in uses:
            if isinstance(use, pl.Expr):
                names += use.meta.root_names()
            elif isinstance(use, str) and use in self._fields:
                names.append(use)
            elif isinstance(use, str):
                # A condition that is wrong is reported when it is applied.
                with suppress(pl.exceptions.PolarsError):
                    names += sql_condition(use, self._fields).meta.root_names()
        return {name: self._fields[name] for name in names if name in self._fields}


def _values(field: LogField, columns: Mapping[str, pl.Series], rows: int) -> pl.Series:
    values = columns.get(field.name, pl.repeat(None, rows, dtype=field.dtype, eager=True))
    if field.summary == "commonest":
        if isinstance(values.dtype, pl.List):
            values = values.cast(pl.List(pl.String)).list.join(", ")
        return values if values.dtype == pl.String else values.cast(pl.String).str.strip_suffix(".0")
    if isinstance(values.dtype, pl.List):
        return values.list.get(field.component, null_on_oob=True)
    return values.clear(rows) if field.component else values


def _action_columns(out: Output, session: str, places: NDArray[np.intp]) -> dict[str, pl.Series]:
    receipt = out.receipt(ENGINE_STATES, session)
    document = receipt.metadata.get(ACTION_SPACE_KEY) if receipt else None
    if not document or (space := ActionSpace.from_document(document)).is_choice:
        return {}
    vectors = out.read(ENGINE_STATES, session, ["action"])["action"].gather(places)
    return {name: vectors.list.get(place) for place, name in enumerate(space.names)}


def read_fields(
    out: Output, session: str, ticks: NDArray[np.int64], fields: Collection[LogField]
) -> dict[str, pa.Array]:
    """Their values at these ticks, by `key`. A field that the session lacks is null."""
    if not fields:
        return {}
    places = places_of(ticks, out.read(ENGINE_STATES, session, ["tick"])["tick"].to_numpy())
    columns: dict[str, dict[str, pl.Series]] = {}
    if extras := {field.name for field in fields if field.source == "extra"}:
        logged = out.read(ENGINE_STATES, session, ["extra"])["extra"].gather(places)
        columns["extra"] = extra_columns(logged, only=extras)
    if any(field.source == "action" for field in fields):
        columns["action"] = _action_columns(out, session, places)
    return {
        field.key: _values(field, columns[field.source], len(ticks)).to_arrow(
            compat_level=pl.CompatLevel.oldest()
        )
        for field in fields
    }
