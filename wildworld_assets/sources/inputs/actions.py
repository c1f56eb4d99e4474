"""What a column of actions holds, and those actions as the keys and axes of `player_inputs`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

ActionKind = Literal["id", "name", "keys", "axes"]
_VALUES_AT_ONCE = 2**16


@dataclass(frozen=True)
class ActionSpace:
    """What the actions of a session, or of a dataset, are."""

    kind: ActionKind
    """An `id` or a `name` chooses one of `names`. `keys` is a vector of 0 and 1, and `axes` any other."""
    names: tuple[str, ...]
    """As they were described: of each id, or of each place in the vector."""
    shape: tuple[int, ...]
    """Of one action: `()` for one value, or `(n,)`."""
    dtype: str
    """As logged: `int64`, `float32`, `float64`, or `str` for names."""

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["kind"], tuple(document["names"]), tuple(document["shape"]), document["dtype"])

    def as_document(self) -> dict[str, Any]:
        return {"kind": self.kind, "names": list(self.names), "shape": list(self.shape), "dtype": self.dtype}

    @property
    def is_choice(self) -> bool:
        return self.kind in ("id", "name")

    @property
    def input_names(self) -> list[str]:
        """The same names among the keys or axes, which are in lower case."""
        return [input_name(name) for name in self.names]


def input_name(action_name: str) -> str:
    return action_name.strip().lower()


def default_name(number: int) -> str:
    return f"action_{number}"


@dataclass(frozen=True)
class Actions:
    """A session's actions, a row for each tick."""

    space: ActionSpace
    values: NDArray[Any]
    """`(ticks, n)`, with 0 where unknown. Of a choice, its place in the space's names."""
    known: NDArray[np.bool_]

    def take(self, rows: NDArray[np.int64]) -> "Actions":
        return Actions(self.space, self.values[rows], self.known[rows])


def _runs(values: NDArray[Any], breaks: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """The column, first row and end of each run of one value. A run also starts at each row of `breaks`."""
    by_column = values.T
    is_first = np.ones(by_column.shape, bool)
    is_first[:, 1:] = (by_column[:, 1:] != by_column[:, :-1]) | breaks[1:]
    firsts = np.flatnonzero(is_first)
    columns, rows = np.divmod(firsts, len(values))
    return columns, rows, rows + np.diff(firsts, append=is_first.size)


def action_inputs(
    actions: Actions, edges_us: NDArray[np.int64], episode_starts: NDArray[np.bool_]
) -> Iterator[pl.DataFrame]:
    """Rows of `player_inputs`, in pieces that are in order of time. Tick k lasts from edge k to the next.

    A key that is down at an episode's start counts as pressed there.
    """
    space, names = actions.space, pl.Series(actions.space.input_names, dtype=pl.String)
    step = max(1, _VALUES_AT_ONCE // actions.values.shape[1])

    def rows_of(part: slice) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Choices are counted from 1 here, so that 0 is nothing held for every kind."""
        known = actions.known[part]
        return (actions.values[part] + space.is_choice) * known[:, None], known

    for start in range(0, len(actions.known), step):
        part, edges = slice(start, start + step), edges_us[start : start + step + 1]
        values, known = rows_of(part)
        columns, firsts, ends = _runs(values, episode_starts[part])
        amounts = values[firsts, columns]
        x = np.array(amounts if space.kind == "axes" else amounts != 0, np.float64)
        if start and space.kind != "axes" and not episode_starts[start]:
            before = rows_of(slice(start - 1, start))[0][0]
            x[(firsts == 0) & (before[columns] == amounts)] = 0
        places, is_held = amounts - 1 if space.is_choice else columns, amounts != 0
        doings = pl.DataFrame(
            {
                "start_us": edges[firsts[is_held]],
                "end_us": edges[ends[is_held]],
                "name": names.gather(places[is_held]),
                "x": x[is_held],
            }
        ).with_columns(kind=pl.lit("axis" if space.kind == "axes" else "key"), y=pl.lit(None, pl.Float64))
        flips = edges[np.flatnonzero(np.diff(known, prepend=False, append=False))]
        covered = pl.DataFrame({"start_us": flips[::2], "end_us": flips[1::2]})
        rows = pl.concat([covered.with_columns(kind=pl.lit("known"), x=1.0), doings], how="diagonal")
        yield rows.sort("start_us", maintain_order=True)
