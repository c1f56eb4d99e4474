"""What a column of actions holds, and those actions as the keys and axes of `player_inputs`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

ActionKind = Literal["id", "name", "keys", "axes"]
_VALUES_AT_ONCE = 2**16
NO_ACTION = "no action"
_MOST_AXES_NAMED = 3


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
    ids: tuple[int, ...] = ()
    """Of each of a choice's names. Names that were logged as words have none, unless `action_names` lists them."""

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        names, shape, ids = (tuple(document.get(key, ())) for key in ("names", "shape", "ids"))
        return cls(document["kind"], names, shape, document["dtype"], ids)

    def as_document(self) -> dict[str, Any]:
        document = {
            "kind": self.kind,
            "names": list(self.names),
            "shape": list(self.shape),
            "dtype": self.dtype,
        }
        return document | ({"ids": list(self.ids)} if self.ids else {})

    @property
    def array_type(self) -> str:
        """The NumPy type of an array of these actions."""
        return "int64" if self.is_choice else self.dtype

    @property
    def is_choice(self) -> bool:
        return self.kind in ("id", "name")

    @property
    def input_names(self) -> list[str]:
        """The same names among the keys or axes, which are in lower case."""
        return [input_name(name) for name in self.names]


def common_space(spaces: Iterable[ActionSpace]) -> ActionSpace | None:
    """The space that holds the actions of them all. None if there are none, or if they mean different things."""
    if not (distinct := sorted(set(spaces), key=repr)):
        return None
    first = distinct[0]
    if len({(space.is_choice, bool(space.ids), space.shape) for space in distinct}) > 1:
        return None
    if first.ids:
        pairs = sorted({pair for space in distinct for pair in zip(space.ids, space.names, strict=True)})
        ids, names = zip(*pairs, strict=True)
        return replace(first, names=names, ids=ids) if len(set(ids)) == len(ids) else None
    if first.is_choice:
        spellings = {input_name(name): name for space in distinct for name in space.names}
        return replace(first, names=tuple(spellings[name] for name in sorted(spellings)))
    if any(space.input_names != first.input_names for space in distinct):
        return None
    kind: ActionKind = "axes" if any(space.kind == "axes" for space in distinct) else "keys"
    return replace(first, kind=kind, dtype=str(np.result_type(*(space.dtype for space in distinct))))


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

    def in_words(self) -> pa.Array:
        """Such as `fire`, `forward + fire`, or of axes the strongest: `negative steer + positive gas`."""
        names, values = pa.array(self.space.names, pa.string()), self.values
        if self.space.is_choice:
            return names.take(pa.array(values[:, 0], mask=~self.known))
        is_named = values != 0
        if self.space.kind == "axes":
            strengths = np.abs(values)
            ranks = np.argsort(np.argsort(-strengths, axis=1, kind="stable"), axis=1)
            is_named &= (ranks < _MOST_AXES_NAMED) & (2 * strengths >= strengths.max(axis=1, keepdims=True))
            names = pa.array(
                [f"{sign} {name}" for sign in ("positive", "negative") for name in self.space.names]
            )
        places = np.nonzero(is_named)[1] + values.shape[1] * (values[is_named] < 0)
        offsets = np.append(0, np.cumsum(is_named.sum(axis=1)))
        words = pc.binary_join(pa.ListArray.from_arrays(offsets, names.take(places)), " + ")
        return pc.if_else(self.known, pc.if_else(is_named.any(axis=1), words, NO_ACTION), None)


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
