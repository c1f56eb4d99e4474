"""A log's actions, rewards and episodes: checked, and timed so that row k is what was done after frame k."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.config.limits import LimitError
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.inputs.actions import Actions, ActionSpace, default_name, input_name
from wildworld_assets.sources.inputs.collecting import MAX_NAMES
from wildworld_assets.sources.logs.csv_cells import number_lists
from wildworld_assets.sources.values import UNKNOWN_WORDS
from wildworld_assets.wording import counted, did_you_mean

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
ColumnOf = Callable[[str], pl.Series]
"""Gives the log's column for a name or dotted path in `fields`, or raises CaptureError."""
_FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_LARGEST_EXACT_ID = 2**53


class _Column:
    """One of the log's columns, of whatever type its format gave it."""

    def __init__(self, values: pl.Series, title: str, log: str) -> None:
        if isinstance(values.dtype, pl.Categorical | pl.Enum):
            values = values.cast(pl.String)
        if values.dtype == pl.String:
            values = values.str.strip_chars()
            values = values.set(values.is_in(sorted(UNKNOWN_WORDS)).fill_null(False), None)
        self.values, self.title, self._log = values, title, log

    def refuse(self, is_bad: Flags, wanted: str, remedy: str = "Correct that row, or fields.") -> None:
        if is_bad.any():
            row = int(is_bad.argmax())
            value = str(self.values.slice(row, 1).to_list()[0])[:60]
            raise CaptureError(
                f"{self._log}, row {row + 1:,}: {self.title} is {value!r}, but must be {wanted}. {remedy}"
            )

    @property
    def is_given(self) -> Flags:
        return self.values.is_not_null().to_numpy()

    def _text_as_numbers(self) -> pl.Series:
        numbers = self.values.cast(pl.Float64, strict=False)
        if numbers.null_count() == self.values.null_count():
            return numbers
        texts = self.values.str.to_lowercase()
        texts = texts.str.replace_many(_FLAG_WORDS)
        return (
            number_lists(texts)
            if texts.str.contains(r"^[(\[]").any()
            else texts.cast(pl.Float64, strict=False)
        )

    @property
    def holds_words(self) -> bool:
        """Whether it is text that is neither numbers nor lists of them."""
        if self.values.dtype != pl.String or not self.values.count():
            return False
        numbers = self._text_as_numbers()
        # Among words, a few may be digits, as the number keys are. Among numbers, a word is a mistake.
        is_all_flags = self.values.drop_nulls().str.to_lowercase().is_in(["true", "false"]).all()
        is_numeric = self.values.str.contains(r"^[-+.\d(\[]")
        return (
            not is_all_flags
            and 2 * (numbers.is_not_null() & is_numeric).sum() <= self.values.count()
            and (not numbers.dtype.is_nested())
        )

    def numbers(self, wanted: str) -> tuple[Floats, bool, str]:
        """`(rows, n)` with NaN for unknown, whether it is a column of lists, and its NumPy type."""
        values = self._text_as_numbers() if self.values.dtype == pl.String else self.values
        self.refuse(self.is_given & values.is_null().to_numpy(), wanted)
        rows, width, is_list = np.arange(len(values)), 1, isinstance(values.dtype, pl.List | pl.Array)
        while isinstance(values.dtype, pl.List | pl.Array):
            lists = values.arr.to_list() if isinstance(values.dtype, pl.Array) else values
            lengths = lists.list.len().fill_null(0).to_numpy()
            size = int(np.median(lengths[lengths > 0])) if lengths.any() else 1
            self._refuse_rows(rows, (lengths != size) & (lengths > 0), width, size)
            width *= size
            if width > MAX_NAMES:
                raise LimitError(f"{self.title} in {self._log}", f"{MAX_NAMES} numbers in a row")
            rows, values = np.repeat(rows, lengths), lists.filter(pl.Series(lengths > 0)).explode()
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            self.refuse(self.is_given, wanted)
        is_given = np.bincount(rows, minlength=len(self.values)) == width
        numbers = np.full((len(self.values), width), np.nan)
        numbers[is_given] = values.cast(pl.Float64).to_numpy()[is_given[rows]].reshape(-1, width)
        self.refuse(np.isinf(numbers).any(axis=1), f"{wanted}, and finite")
        is_whole = values.dtype.is_integer() or values.dtype == pl.Boolean
        return (
            numbers,
            is_list,
            "int64" if is_whole else "float32" if values.dtype == pl.Float32 else "float64",
        )

    def _refuse_rows(self, rows: NDArray[np.int64], is_uneven: Flags, width: int, size: int) -> None:
        is_bad = np.zeros(len(self.values), bool)
        is_bad[rows[is_uneven]] = True
        self.refuse(is_bad, f"a list of {counted(width * size, 'number')}, as in the other rows")

    def one_number(self, wanted: str) -> Floats:
        numbers = self.numbers(wanted)[0]
        self.refuse(self.is_given & (numbers.shape[1] > 1), wanted)
        return numbers[:, 0]

    def texts(self) -> pl.Series:
        values = self.values
        if isinstance(values.dtype, pl.List | pl.Array):
            values = pl.Series(self.one_number("an id"))
        if values.dtype.is_nested() or values.dtype == pl.Binary:
            self.refuse(self.is_given, "a number or text")
        if values.dtype.is_float():
            return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return values.cast(pl.String)


@dataclass(frozen=True)
class Steps:
    """A row for each row of the log. What the description does not name is None."""

    actions: Actions | None
    rewards: Floats | None
    """NaN where unknown."""
    done: Flags | None
    episode_ends: Flags
    """True at the last picture of each episode that ends."""
    episodes: pl.Series | None
    captions: pl.Series | None
    frameless_reward: float = 0
    """With `before_frame`: the sum of the rewards that came before an episode's first picture."""

    def __len__(self) -> int:
        return len(self.episode_ends)

    def with_last_picture(self) -> "Steps":
        """With a row for the picture after the last step, which belongs to that step's episode."""
        rows = np.append(np.arange(len(self)), len(self) - 1)
        actions = self.actions and self.actions.take(rows)
        if actions:
            actions.known[-1] = False
        return replace(
            self,
            actions=actions,
            rewards=None if self.rewards is None else np.append(self.rewards, np.nan),
            done=None if self.done is None else np.append(self.done, False),
            episode_ends=np.insert(self.episode_ends, -1, False),
            episodes=None if self.episodes is None else self.episodes.gather(rows),
            captions=None if self.captions is None else self.captions.gather(rows),
        )

    def columns(self, ticks: NDArray[np.int64]) -> dict[str, pa.Array]:
        """Those of `engine_states` that it has, for these ticks."""
        columns = self._action_columns(self.actions.take(ticks)) if self.actions else {}
        if self.rewards is not None:
            columns["reward"] = pa.array(self.rewards[ticks], from_pandas=True)
        if self.done is not None:
            columns |= {"done": pa.array(self.done[ticks]), "episode_end": pa.array(self.episode_ends[ticks])}
        texts = {"episode": self.episodes, "caption": self.captions}
        return columns | {name: of.gather(ticks).to_arrow() for name, of in texts.items() if of is not None}

    def _action_columns(self, actions: Actions) -> dict[str, pa.Array]:
        values, known, columns = actions.values, actions.known, {"action_name": actions.in_words()}
        if actions.space.is_choice:
            if not actions.space.ids:
                return columns
            values = np.array(actions.space.ids)[values]
        offsets = np.append(0, np.cumsum(known * values.shape[1]))
        flat = values[known].astype(np.float64).ravel()
        return columns | {"action": pa.LargeListArray.from_arrays(offsets, flat, mask=pa.array(~known))}


def _wrong_names(spec: SessionSpec, what: str) -> NoReturn:
    raise CaptureError(
        f"action_names has {counted(len(spec.action_names or ()), 'name')}, but the action in {spec.log} is "
        f"{what}. Give a name for each place in the vector, or correct fields.action."
    )


def _named_actions(column: _Column, spec: SessionSpec) -> Actions:
    spellings = column.values.drop_nulls().unique().sort().head(MAX_NAMES + 1).to_list()
    if len(spellings) > MAX_NAMES:
        raise LimitError(f"{column.title} in {spec.log}", f"{MAX_NAMES} different actions")
    names = spec.action_names or tuple({input_name(name): name for name in spellings}.values())
    place_of = {input_name(name): place for place, name in enumerate(names)}
    places = {name: place_of.get(input_name(name), -1) for name in spellings}
    values = column.values.replace_strict(places, default=0, return_dtype=pl.Int64).fill_null(0).to_numpy()
    if (values < 0).any():
        hint = did_you_mean(column.values[int(values.argmin())], names)
        column.refuse(values < 0, f"one of action_names{hint}", "Correct that row, or add its name.")
    space = ActionSpace("name", names, (), "str", tuple(range(len(spec.action_names or ()))))
    return Actions(space, values[:, None], column.is_given)


def _id_actions(column: _Column, ids: Floats, known: Flags, spec: SessionSpec) -> Actions:
    if names := spec.action_names:
        column.refuse(
            (ids % 1 != 0) | (ids < 0) | (ids >= len(names)),
            f"an id from 0 to {len(names) - 1}, since action_names has {counted(len(names), 'name')}",
            "Add the missing names, or leave the cell empty where the action is unknown.",
        )
        distinct = np.arange(len(names))
    else:
        column.refuse(np.abs(ids) >= _LARGEST_EXACT_ID, "an id of at most 15 digits")
        distinct = np.unique(ids[known]).astype(np.int64)
        if len(distinct) > MAX_NAMES:
            raise LimitError(f"{column.title} in {spec.log}", f"{MAX_NAMES} different actions")
        names = tuple(
            spec.names.of_action(None, None, id_).name or default_name(id_) for id_ in distinct.tolist()
        )
    places = np.searchsorted(distinct, ids) * known
    return Actions(ActionSpace("id", names, (), "int64", tuple(distinct.tolist())), places[:, None], known)


def _actions(columns: list[_Column], spec: SessionSpec, *, as_axes: bool) -> Actions:
    is_one_column = isinstance(spec.step_fields["action"], str)
    if is_one_column and columns[0].holds_words:
        return _named_actions(columns[0], spec)
    wanted = "an id, a name or a list of numbers" if is_one_column else "a number"
    parts, are_lists, dtypes = zip(*(column.numbers(wanted) for column in columns), strict=True)
    known = np.any([~np.isnan(part).all(axis=1) for part in parts], axis=0)
    for column, part in zip(columns, parts, strict=True):
        column.refuse(
            known & np.isnan(part).any(axis=1),
            "complete, since the rest of that action is given",
            "Write 0 for what is not pressed, or leave all of the action empty where it is unknown.",
        )
    values = parts[0] if len(parts) == 1 else np.hstack(parts)
    values[~known] = 0
    width, named = values.shape[1], len(spec.action_names or ())
    if width > MAX_NAMES:
        raise LimitError(f"the action in {spec.log}", f"{MAX_NAMES} numbers in a row")
    is_scalar, is_whole = is_one_column and not are_lists[0], not (values % 1).any()
    if width == 1 and (named > 1 or (is_scalar and is_whole and not named and not as_axes)):
        return _id_actions(columns[0], values[:, 0], known, spec)
    if named and named != width:
        _wrong_names(spec, f"a vector of {counted(width, 'number')}")
    is_binary = is_whole and not as_axes and bool(((values == 0) | (values == 1)).all())
    # Text has no type, so the same buttons come out alike from every format.
    is_text = all(column.values.dtype == pl.String for column in columns)
    dtype = "int64" if is_text and is_binary else str(np.result_type(*dtypes))
    names = spec.action_names or tuple(map(default_name, range(width)))
    space = ActionSpace("keys" if is_binary else "axes", names, () if is_scalar else (width,), dtype)
    return Actions(space, values.astype(np.int8) if is_binary else values, known)


def _done(column: _Column) -> Flags:
    numbers = np.nan_to_num(column.numbers(wanted := "true or false, or 1 or 0")[0])
    column.refuse(((numbers != 0) & (numbers != 1)).any(axis=1), wanted)
    return np.asarray(numbers.any(axis=1))


def _after_frame(steps: Steps) -> Steps:
    """Each action moves to the picture before it, with all that followed it. An episode's first has none."""
    following = np.append(np.arange(1, len(steps)), 0)
    has_step = ~np.append(steps.episode_ends[:-1], True)
    actions = steps.actions and steps.actions.take(following)
    if steps.rewards is not None:
        rewards = steps.rewards[following]
        frameless = float(np.nansum(rewards[~has_step]))
        steps = replace(steps, rewards=np.where(has_step, rewards, np.nan), frameless_reward=frameless)
    return replace(
        steps,
        actions=actions and replace(actions, known=actions.known & has_step),
        done=None if steps.done is None else steps.done[following] & has_step,
    )


def read_steps(column_of: ColumnOf, spec: SessionSpec, *, as_axes: bool = False) -> Steps:
    """`as_axes` says that other sessions have shown this action to be neither keys nor ids."""
    columns: dict[str, Any] = {
        field: [_Column(column_of(title), title, str(spec.log)) for title in spec.step_columns(field)]
        for field in spec.step_fields
    }
    rows = len(next(iter(columns.values()))[0].values)
    actions = _actions(columns["action"], spec, as_axes=as_axes) if "action" in columns else None
    rewards = columns["reward"][0].one_number("a number") if "reward" in columns else None
    episodes, captions = (columns[f][0].texts() if f in columns else None for f in ("episode", "caption"))
    ends = np.any([np.zeros(rows, bool), *map(_done, columns.get("done", ()))], axis=0)
    if episodes is not None:
        episodes = episodes.forward_fill()
        ends |= (episodes != episodes.shift(-1)).fill_null(False).to_numpy()
    done = ends if columns.keys() & {"done", "episode"} else None
    steps = Steps(actions, rewards, done, ends, episodes, captions)
    return _after_frame(steps) if spec.action_timing == "before_frame" else steps
