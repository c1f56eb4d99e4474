"""How a table is declared. One declaration drives writing, the UI and the reference page."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

# `pl.Int64` is a class and `pl.List(...)` an instance; polars takes either.
DataType = Any


@dataclass(frozen=True, eq=False)
class Table:
    """A per-session table, stored as `OUT/<name>/<session>.parquet`."""

    name: str
    description: str
    own_columns: dict[str, tuple[DataType, str]]
    """Each column's type and meaning."""

    @property
    def columns(self) -> dict[str, tuple[DataType, str]]:
        return {"session": (pl.String, "The session's name."), **self.own_columns}

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return self.empty().to_arrow(compat_level=pl.CompatLevel.oldest()).schema

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def from_rows(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        return pl.DataFrame(rows, schema={name: dtype for name, (dtype, _) in self.own_columns.items()})

    def key(self, session: str) -> str:
        return f"{self.name}/{session}.parquet"
