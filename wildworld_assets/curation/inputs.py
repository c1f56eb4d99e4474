"""The player's inputs at any frame rate, with no press or mouse count lost or counted twice.

This runs in a DataLoader's workers, so it uses no polars.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wildworld_assets.engine.output import Output
from wildworld_assets.tables.curation import PLAYER_INPUTS

Times = NDArray[np.int64]
Inputs = dict[str, NDArray[Any]]

MOVEMENT_KEYS = {
    "forward": ("w", "up"),
    "backward": ("s", "down"),
    "left": ("a", "left"),
    "right": ("d", "right"),
}

_COLUMNS = list(PLAYER_INPUTS.own_columns)
_ROWS_AT_ONCE = 8192


def _groups_between(parquet: pq.ParquetFile, first_us: int, end_us: int) -> list[int]:
    start, end = map(parquet.schema.names.index, ("start_us", "end_us"))
    groups = enumerate(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    return [
        n
        for n, g in groups
        if g.column(start).statistics.min < end_us and g.column(end).statistics.max >= first_us
    ]


def read_inputs(out: Output, session: str, first_us: int, end_us: int) -> pa.Table:
    """The rows of `player_inputs` that reach into this time."""
    try:
        with out.parquet(PLAYER_INPUTS, session) as parquet:
            rows = parquet.read_row_groups(
                _groups_between(parquet, first_us, end_us), _COLUMNS, use_threads=False
            )
    except FileNotFoundError:
        # An output of the first release, which no run has brought up to date.
        return PLAYER_INPUTS.arrow_schema.empty_table()
    return rows.filter(pc.and_(pc.less(rows["start_us"], end_us), pc.greater_equal(rows["end_us"], first_us)))


def _summed(edges_us: Times, times_us: Times, amounts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over each row's own time, its start included and its end not."""
    places = np.searchsorted(edges_us, times_us, side="right")
    return np.asarray(np.bincount(places, amounts, len(edges_us) + 1)[1:-1], np.float64)


def _covered(edges_us: Times, start_us: Times, end_us: Times) -> NDArray[np.bool_]:
    """Whether any span reaches into each row. One of no length reaches the row that it is in."""
    first = np.searchsorted(edges_us, start_us, side="right")
    last = np.maximum(first, np.searchsorted(edges_us, end_us))
    size = len(edges_us) + 2
    return np.asarray(
        np.cumsum(np.bincount(first, minlength=size) - np.bincount(last + 1, minlength=size))[1:-2] > 0
    )


def _mean(
    edges_us: Times, start_us: Times, end_us: Times, values: NDArray[np.float64]
) -> NDArray[np.float64]:
    if not len(values):
        return np.zeros(len(edges_us) - 1)
    knots = np.column_stack([start_us, end_us]).ravel() - edges_us[0]
    areas = np.cumsum(np.column_stack([np.zeros(len(values)), values * (end_us - start_us)]).ravel())
    return np.asarray(
        np.diff(np.interp(edges_us - edges_us[0], knots, areas)) / np.maximum(np.diff(edges_us), 1)
    )


def inputs_between(rows: pa.Table, edges_us: Times, keys: Sequence[str], axes: Sequence[str] = ()) -> Inputs:
    """Row i covers the time from `edges_us[i]` to `edges_us[i + 1]`."""
    edges_us, frames = np.maximum.accumulate(edges_us), len(edges_us) - 1

    def of_kind(kind: str) -> pa.Table:
        return rows.filter(pc.equal(rows["kind"], kind))

    def arrays(some: pa.Table, name: str | None = None, value: str = "x") -> tuple[Any, Any, Any]:
        some = some if name is None else some.filter(pc.equal(some["name"], name))
        return some["start_us"].to_numpy(), some["end_us"].to_numpy(), some[value].to_numpy()

    def columns(values: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
        return np.array(values, dtype).reshape(len(values), frames).T.copy()

    pressed, moved, tilted = map(of_kind, ("key", "mouse", "axis"))
    spans = [arrays(pressed, key) for key in keys]
    known, withheld = (_covered(edges_us, *arrays(of_kind(kind))[:2]) for kind in ("known", "withheld"))
    return {
        "held": columns([_covered(edges_us, start, end) for start, end, _ in spans], np.bool_),
        "presses": columns([_summed(edges_us, start, is_press) for start, _, is_press in spans], np.int32),
        "mouse": columns([_summed(edges_us, *arrays(moved, value=axis)[::2]) for axis in "xy"], np.float32),
        "wheel": _summed(edges_us, *arrays(of_kind("wheel"))[::2]).astype(np.float32),
        "axes": columns([_mean(edges_us, *arrays(tilted, axis)) for axis in axes], np.float32),
        "known": known & ~withheld,
    }


def _pieces(out: Output, session: str, edges_us: Times) -> Iterator[tuple[int, Times, pa.Table]]:
    """The first row, the edges and the stored inputs of each piece of a long time."""
    for start in range(0, len(edges_us) - 1, _ROWS_AT_ONCE):
        edges = edges_us[start : start + _ROWS_AT_ONCE + 1]
        yield start, edges, read_inputs(out, session, int(edges.min()), int(edges.max()) + 1)


def session_inputs(
    out: Output, session: str, edges_us: Times, keys: Sequence[str], axes: Sequence[str] = ()
) -> Inputs:
    """The same from the stored table. For all keys over a whole session, `session_held_keys` is far smaller."""
    pieces = [inputs_between(rows, edges, keys, axes) for _, edges, rows in _pieces(out, session, edges_us)]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def held_keys(rows: pa.Table, edges_us: Times, keys: Sequence[str]) -> tuple[Times, Times]:
    """Where `held` is true, as its rows and columns in order. The cost is that of these, not of rows times keys."""
    edges_us, pressed = np.maximum.accumulate(edges_us), rows.filter(pc.equal(rows["kind"], "key"))
    columns = pc.index_in(pressed["name"], pa.array(keys, pressed["name"].type)).fill_null(-1).to_numpy()
    first = np.searchsorted(edges_us, pressed["start_us"].to_numpy(), side="right")
    last = np.maximum(first, np.searchsorted(edges_us, pressed["end_us"].to_numpy()))
    first, last = (first - 1).clip(min=0), (last - 1).clip(max=len(edges_us) - 2)
    lengths = np.where(columns >= 0, last - first + 1, 0).clip(min=0)
    places = np.arange(lengths.sum()) + np.repeat(first - (np.cumsum(lengths) - lengths), lengths)
    width = max(len(keys), 1)
    return np.divmod(np.unique(places * width + np.repeat(columns, lengths)), width)


def session_held_keys(out: Output, session: str, edges_us: Times, keys: Sequence[str]) -> tuple[Times, Times]:
    """The same from the stored table."""
    places, columns = [], []
    for start, edges, rows in _pieces(out, session, edges_us):
        held = held_keys(rows, edges, keys)
        places.append(held[0] + start)
        columns.append(held[1])
    return np.concatenate(places), np.concatenate(columns)


def movements(held: NDArray[np.bool_], known: NDArray[np.bool_]) -> list[str | None]:
    """Such as `forward and left`, from the columns of all MOVEMENT_KEYS in order. Opposite keys cancel."""
    forward, backward, left, right = held.reshape(len(held), len(MOVEMENT_KEYS), -1).any(axis=2).T.astype(int)
    along, across = (
        np.array(["", *ways])[one - other]
        for ways, one, other in (
            (("forward", "backward"), forward, backward),
            (("left", "right"), left, right),
        )
    )
    return [
        " and ".join(filter(None, ways)) or "still" if is_known else None
        for *ways, is_known in zip(along.tolist(), across.tolist(), known, strict=True)
    ]


def edges_of(times_us: Times, fps: float) -> Times:
    """From each of these times to the next, and for one more period."""
    return np.append(times_us, times_us[-1] + round(1e6 / fps))
