"""An agent's steps in an exported sample: columns of state.csv, which sample.json announces."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.logs.csv_cells import Sheet
from wildworld_assets.sources.logs.step_log import ACTION_SPACE_KEY, STEP_FIELDS_KEY
from wildworld_assets.tables.curation import STEP_COLUMNS

_COLUMNS_OF = {
    "action": ("action", "action_name"),
    "done": ("done", "episode_end"),
    "episode": ("done", "episode_end", "episode"),
}


class ExportedSteps(BaseModel, frozen=True):
    fields: list[str]
    """As the session's description named them."""
    action_space: ActionSpace | None = None

    @property
    def columns(self) -> list[str]:
        """Those of `engine_states` that state.csv has too."""
        wanted = {name for field in self.fields for name in _COLUMNS_OF.get(field, [field])}
        return [name for name in STEP_COLUMNS if name in wanted]

    @property
    def metadata(self) -> dict[str, Any]:
        """That of `engine_states`."""
        space = {ACTION_SPACE_KEY: self.action_space.as_document()} if self.action_space else {}
        return {STEP_FIELDS_KEY: self.fields} | space

    def _actions(self, sheet: Sheet) -> pl.Series:
        if self.action_space and self.action_space.shape:
            values = sheet.vectors("action", self.action_space.shape[0])
        else:
            values = sheet.numbers("action").to_numpy()[:, None]
        lists = pl.Series(values).arr.to_list()
        return pl.select(
            pl.when(pl.Series(np.asarray(np.isfinite(values).all(axis=1)))).then(lists)
        ).to_series()

    def read(self, sheet: Sheet) -> dict[str, pl.Series]:
        """Its `columns`, from state.csv."""

        def column(name: str) -> pl.Series:
            if name == "action":
                return self._actions(sheet)
            dtype: Any = STEP_COLUMNS[name][0]
            return sheet.texts(name) if dtype == pl.String else sheet.numbers(name).cast(dtype)

        return {name: column(name) for name in self.columns}
