"""Hands our outputs to users' assets that name them as arguments."""

from typing import Any

import dagster as dg
import polars as pl

from wildworld_assets.defs.internals import input_is_by_partition
from wildworld_assets.engine.output import Output
from wildworld_assets.pipeline import STAGES
from wildworld_assets.storage import open_store
from wildworld_assets.tables.schema import Table

READER_KEY = "wildworld_reader"
DOCUMENT_METADATA = "wildworld/document"
"""On an asset that is one JSON file: that file's place in the output."""

_TABLES = {table.name: table for stage in STAGES for table in stage.tables}


class TableReader(dg.IOManager):
    def __init__(self, out: Output) -> None:
        self._out = out

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The stages have written it."""

    def load_input(self, context: dg.InputContext) -> Any:
        name = context.asset_key.to_user_string()
        if name in _TABLES:
            return self._rows(_TABLES[name], context)
        key = (
            context.upstream_output.definition_metadata[DOCUMENT_METADATA] if context.upstream_output else ""
        )
        if (document := self._out.read_document(key)) is None:
            raise dg.Failure(f"{self._out.store.uri(key)} has not been made. Materialize {name} first.")
        return document

    def _rows(self, table: Table, context: dg.InputContext) -> pl.DataFrame:
        """An asset with no partitions gets the whole dataset, which leaves out the failed sessions."""
        made, asked = self._out.sessions(table), context.asset_partition_keys
        if not input_is_by_partition(context):
            sessions = sorted(set(made).intersection(asked).difference(self._out.failed_sessions()))
        else:
            sessions = sorted(asked)
            for session in sessions:
                if failure := self._out.failure(session):
                    raise dg.Failure(f"{session} has failed: {failure.message}")
            if missing := sorted(set(sessions) - set(made)):
                raise dg.Failure(f"{table.name} has not been made for {missing[0]}. Materialize it first.")
        return pl.concat([table.empty(), *(self._out.read(table, session) for session in sessions)])


@dg.io_manager(required_resource_keys={"locations"})
def table_reader(context: dg.InitResourceContext) -> TableReader:
    return TableReader(Output(open_store(context.resources.locations.out)))


READER = {READER_KEY: table_reader}
