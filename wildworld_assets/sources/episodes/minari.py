"""Minari datasets with picture observations, in HDF5, Arrow or Parquet storage."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.config.limits import MAX_ARRAY_BYTES, MAX_PICTURES, LimitError, mebibytes
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import source
from wildworld_assets.sources.arrays import Array, dotted, is_array_file, named_array, open_arrays
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.episodes.base import (
    Episode,
    EpisodeSource,
    check_episode_count,
    chosen_pictures,
    index_document,
    index_errors,
)
from wildworld_assets.sources.inputs.actions import default_name
from wildworld_assets.sources.inputs.collecting import MAX_NAMES
from wildworld_assets.sources.logs.array_log import MOST_EXTRA_CELLS, LogTable, array_table, left_out_note
from wildworld_assets.sources.logs.fields import columns_named
from wildworld_assets.sources.pictures import (
    Pictures,
    array_pictures,
    arrow_errors,
    arrow_values,
    looks_like_pictures,
    nested_column,
    rows_of,
)

Space = dict[str, Any]
ASSUMED_FPS = 30
"""Minari stores no rate."""
_METADATA, _HDF5 = "data/metadata.json", "data/main_data.hdf5"


@dataclass(frozen=True)
class _Details:
    picture_shapes: dict[str, tuple[int, ...]]
    """By their column."""


def _leaves(space: Space, path: str) -> Iterator[tuple[str, Space]]:
    """The spaces that hold values, by their dotted paths."""
    if space["type"] not in ("Dict", "Tuple"):
        yield path, space
        return
    parts = space["subspaces"]
    for name, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(part, f"{path}.{name}")


def _width(space: Space) -> int:
    sizes = {"Box": "shape", "MultiBinary": "n"}
    if space["type"] in sizes:
        return int(np.prod(space[sizes[space["type"]]]))
    return int(np.size(space.get("nvec", 1)))


def _action_keys(space: Space) -> tuple[str | list[str], list[str] | None]:
    """`fields.action` and `action_names`."""
    leaves = dict(_leaves(space, "actions"))
    if list(leaves) == ["actions"]:
        # Every id gets its name, so that an episode which uses only some has the same space.
        is_named = space["type"] == "Discrete" and not space.get("start") and 1 < space["n"] <= MAX_NAMES
        return "actions", list(map(default_name, range(space["n"]))) if is_named else None
    if sum(map(_width, leaves.values())) > MAX_NAMES:
        raise LimitError("its action", f"{MAX_NAMES} numbers")
    names = []
    for path, leaf in leaves.items():
        name, width = path.removeprefix("actions."), _width(leaf)
        name = f"action_{name}" if name[:1].isdigit() else name
        names += [name] if width == 1 else [f"{name}_{place}" for place in range(width)]
    return list(leaves), names


def _picture_shapes(space: Space) -> dict[str, tuple[int, ...]]:
    boxes = {path: leaf for path, leaf in _leaves(space, "observations") if leaf["type"] == "Box"}
    shapes = {
        path: tuple(box["shape"])
        for path, box in boxes.items()
        if looks_like_pictures(box["shape"], np.dtype(box["dtype"]))
    }
    if not shapes:
        seen = ", ".join(f"{path} is {box['dtype']} {tuple(box['shape'])}" for path, box in boxes.items())
        raise CaptureError(
            f"none of its observations is a picture{f' ({seen})' if seen else ''}. Collect it again with "
            "gymnasium.wrappers.AddRenderObservation."
        )
    return shapes


@contextmanager
def _arrays(capture: Capture) -> Iterator[dict[str, Array]]:
    """Those of the episode's group, named as in Arrow storage."""
    group = f"episode_{capture.episode.number}"
    with capture.open(_HDF5) as file, open_arrays(file, _HDF5, group) as arrays:
        renamed = (
            replace(array, file=f"{group} of {_HDF5}", name=dotted(array.name).replace("._index_", "."))
            for array in arrays.values()
        )
        yield {array.name: array for array in renamed}


def _row_bytes(kind: pa.DataType) -> int:
    """Of what has a fixed size."""
    if pa.types.is_struct(kind):
        return sum(_row_bytes(field.type) for field in kind)
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size * _row_bytes(kind.value_type))
    return math.ceil(kind.bit_width / 8) if pa.types.is_primitive(kind) else 0


def _check_declared(name: str, schema: pa.Schema, rows: int, stored_bytes: int) -> None:
    if rows > MAX_PICTURES:
        raise LimitError(name, f"{MAX_PICTURES:,} pictures")
    if rows * _row_bytes(pa.struct(schema)) > max(MAX_ARRAY_BYTES, stored_bytes):
        raise LimitError(f"{name}, unpacked,", mebibytes(MAX_ARRAY_BYTES))


@contextmanager
def _arrow_table(capture: Capture) -> Iterator[pa.Table]:
    """Arrow's file is mapped, so that its pictures take no memory until they are read."""
    from pyarrow.dataset import IpcFileFormat

    name = str(capture.spec.log)
    with capture.local_file(name) as path, pa.memory_map(str(path)) as file:
        with arrow_errors(name):
            if name.endswith(".parquet"):
                parquet = pq.ParquetFile(file)
                _check_declared(name, parquet.schema_arrow, parquet.metadata.num_rows, 0)
                table = parquet.read(use_threads=False)
            else:
                reader, rows = pa.ipc.open_file(file), IpcFileFormat().make_fragment(file).count_rows()
                _check_declared(name, reader.schema, rows, file.size())
                table = reader.read_all()
            table.validate(full=True)
        yield table


def _flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


@source(version=1, name="minari")
class Minari(EpisodeSource):
    tool, index_file = "Minari", _METADATA

    def is_dataset(self, dataset: Capture) -> bool:
        return any(map(dataset.has, (_HDF5, "data/0/part-0.arrow", "data/0/part-0.parquet")))

    def episodes(self, dataset: Capture) -> Iterator[Episode]:
        metadata = index_document(dataset, _METADATA, self.tool)
        with index_errors(_METADATA, self.tool):
            count, storage = int(metadata["total_episodes"]), metadata.get("data_format", "hdf5")
            check_episode_count(count, _METADATA)
            details = _Details(_picture_shapes(json.loads(metadata["observation_space"])))
            action, names = _action_keys(json.loads(metadata["action_space"]))
            shared = {
                "fps": ASSUMED_FPS,
                "game": json.loads(metadata.get("env_spec") or "{}").get("id"),
                "rgb": {"column": chosen_pictures(dataset, list(details.picture_shapes))},
                "fields": {"action": action, "reward": "rewards", "done": ["terminations", "truncations"]},
                "action_names": names,
            }
        version = digest(details.picture_shapes)
        for number in range(count):
            file = _HDF5 if storage == "hdf5" else f"data/{number}/part-0.{storage}"
            yield Episode(number, shared | {"log": file}, (file,), details, version)

    @contextmanager
    def pictures(self, capture: Capture) -> Iterator[Pictures]:
        name, column = capture.spec.rgb.file, str(capture.spec.rgb.column)
        if is_array_file(name):
            with _arrays(capture) as arrays:
                yield array_pictures(named_array(arrays, column, name, "rgb.column"))
            return
        with _arrow_table(capture) as table:
            with index_errors(name, self.tool):
                cells = nested_column(table, column)
            shape = capture.episode.details.picture_shapes[column]
            yield Pictures(len(cells), arrow_values(cells, shape), rows_of(column, name))

    def table(self, capture: Capture) -> LogTable:
        spec, pictured = capture.spec, capture.episode.details.picture_shapes
        if is_array_file(name := str(spec.log)):
            with _arrays(capture) as arrays:
                frames = named_array(arrays, str(spec.rgb.column), name, "rgb.column")
                return array_table(
                    [array for array in arrays.values() if array.name not in pictured],
                    name,
                    named=list(columns_named(spec)),
                    of_steps=[title for field in spec.step_fields for title in spec.step_columns(field)],
                    pictures=frames.shape[0] if frames.shape else None,
                    has_actions="action" in spec.step_fields,
                )
        with _arrow_table(capture) as stored:
            table = _flattened(stored)
            wide = {
                field.name: "holds pictures, or the like"
                for field in table.schema
                if getattr(field.type, "list_size", 0) > MOST_EXTRA_CELLS and field.name not in pictured
            }
            kept = [title for title in table.column_names if title not in (*pictured, *wide)]
            # A copy, since the file is about to be closed.
            rows = pl.DataFrame(table.select(kept).take(np.arange(len(table))))
        # The last row has the last observation, and is padded where a step would be.
        return LogTable(rows, max(0, rows.height - 1), left_out_note(name, wide))
