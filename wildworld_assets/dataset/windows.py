"""Windows of samples, as a sequence that survives a fork and a pickle."""

import multiprocessing
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from wildworld_assets.config.limits import MAX_SIDE_PIXELS
from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.curation.timeline import Timeline, window_offsets, window_starts
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.frame_cache import FrameCache
from wildworld_assets.dataset.library import Library
from wildworld_assets.dataset.log_fields import LogFields
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.dataset.states import Slots, States, spread_extras
from wildworld_assets.dataset.window_table import (
    Cuts,
    balancing_weights,
    chosen_rows,
    own_columns,
    window_table,
)
from wildworld_assets.engine.project import available_cores
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.inputs.actions import ActionSpace, common_space
from wildworld_assets.wording import invalid_keys, some_of

_SAMPLE_COLUMNS = (
    "session",
    "sample_id",
    "first_tick",
    "last_tick",
    "frames",
    "fps",
    "steady",
    "frames_stand",
    "caption",
    "split",
    "game",
    "has_depth",
    "depth_bits",
    "step_fields",
    "action_space",
    "done_frame",
)
_ENTITY_FIELDS = ("type_id", *ACTION, "motion_frame", "hp", "max_hp", "pos", "rot")
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE_PIXELS)]


class WindowShape(BaseModel, frozen=True):
    frames: PositiveInt
    fps: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] | None
    size: tuple[_Side, _Side] | None
    stride: PositiveInt | None

    def offsets(self, source_fps: float) -> NDArray[np.int64]:
        return window_offsets(source_fps, frames=self.frames, fps=self.fps or source_fps)

    def starts(self, sample_frames: int, source_fps: float) -> range:
        """Where in a steady sample each of its windows begins."""
        return window_starts(sample_frames, self.offsets(source_fps), self.stride)

    def starts_on(
        self, timeline: Timeline, *, of_steps: bool = False, done_frame: int | None = None
    ) -> Sequence[int]:
        if of_steps and not self.stride:
            return timeline.step_starts(self.frames, self.fps, done_frame)
        return timeline.starts(self.frames, self.fps, self.stride)

    def places_on(self, timeline: Timeline, start: int) -> NDArray[np.int64]:
        if (places := timeline.window(start, self.frames, self.fps)) is None:
            raise UsageError("the dataset has changed since it was opened. Open it again.")
        return places


def window_shape(**settings: Any) -> WindowShape:
    """Validates the arguments of `windows`. Raises UsageError."""
    try:
        return WindowShape(**settings)
    except ValidationError as error:
        raise UsageError(f"{invalid_keys(error)}.") from error


def _default_threads() -> int:
    # Beyond 8, frame threads mostly decode ahead of where a window ends.
    return 1 if multiprocessing.parent_process() else min(available_cores(), 8)


def action_space_of(samples: pl.DataFrame) -> ActionSpace | None:
    """The one that holds the actions of all these rows of `sample_contents`, if any does."""
    texts = samples["action_space"].drop_nulls().unique()
    return common_space(ActionSpace.from_document(orjson.loads(text)) for text in texts)


def unlike_actions(samples: pl.DataFrame) -> str | None:
    """Why these samples have no one action, though some have their own."""
    if action_space_of(samples) or not samples["action_space"].count():
        return None
    sessions = samples.drop_nulls("action_space").unique("action_space", keep="first", maintain_order=True)[
        "session"
    ]
    return f"the actions of {some_of(list(sessions), 5)} differ in kind, size or names"


@dataclass(frozen=True)
class Columns:
    """What the columns of a window's inputs are, its extras with their widths, and what it has of steps."""

    keys: list[str]
    axes: list[str]
    extras: dict[str, int]
    step_fields: frozenset[str]
    action_space: ActionSpace | None
    """None if no sample has an action, or if theirs mean different things."""

    @classmethod
    def of(cls, samples: pl.DataFrame) -> "Columns":
        keys, axes, extras = (
            samples[name].explode().drop_nulls().unique() for name in ("keys", "axes", "extras")
        )
        widths: dict[str, int] = {}
        for extra in extras:
            both = widths.get(extra["name"], extra["width"]), extra["width"]
            # Text, which has the width 0, can hold numbers too.
            widths[extra["name"]] = 0 if 0 in both else max(both)
        step_fields = frozenset(samples["step_fields"].explode().drop_nulls().unique())
        return cls(
            sorted(keys), sorted(axes), dict(sorted(widths.items())), step_fields, action_space_of(samples)
        )


class Windows:
    """Each item is a dict of arrays, numbers and text, of the same shapes throughout."""

    def __init__(
        self,
        library: Library,
        samples: pl.DataFrame,
        shape: WindowShape,
        *,
        depth: bool | Literal["world", "codes"],
        skeleton: bool | Literal["all"],
        threads: int | None,
        columns: Columns | None = None,
        training_copy: bool = True,
        cache: FrameCache | None = None,
    ) -> None:
        self._library, self._shape = library, shape
        self._columns = columns or Columns.of(samples)
        self._settle_action(samples)
        self._depth, self._skeleton, self._threads = depth, skeleton, threads
        self._reads_copy, self._cache = training_copy, cache
        self._chosen: Sequence[int] | NDArray[np.int64]
        self._samples = samples.select(_SAMPLE_COLUMNS).to_dicts()
        self._starts = list(map(self._starts_in, self._samples))
        self._firsts = np.cumsum([0, *map(len, self._starts)])
        self._chosen = range(self._firsts[-1])
        sizes = samples.select("max_characters", "max_monsters", "max_joints", "max_weapon_joints")
        self._room = Slots(*sizes.max().fill_null(0).row(0))
        self._table_columns = own_columns(self._columns.step_fields)
        self._fields = LogFields(samples, self._columns.extras, self._table_columns)
        self.too_short = sum(not starts for starts in self._starts)
        """How many samples hold no window."""

    def _settle_action(self, samples: pl.DataFrame) -> None:
        self.action_space = self._columns.action_space or action_space_of(samples)
        """The kind, names and shape of `inputs["action"]`: the dataset's, or else that of these samples."""
        self._why_no_action = unlike_actions(samples)

    def _starts_in(self, sample: dict[str, Any]) -> Sequence[int]:
        if sample["steady"] and not sample["step_fields"]:
            return self._shape.starts(sample["frames"], sample["fps"])
        return self._shape.starts_on(
            self._library.timeline(sample),
            of_steps=bool(sample["step_fields"]),
            done_frame=sample["done_frame"],
        )

    def __len__(self) -> int:
        return len(self._chosen)

    def __getstate__(self) -> dict[str, Any]:
        """Workers have no use for the table."""
        return {name: value for name, value in vars(self).items() if name != "table"}

    def _cuts(self) -> Iterator[Cuts]:
        for sample, starts in zip(self._samples, self._starts, strict=True):
            firsts = np.array(starts, np.int64)
            if sample["steady"]:
                lasts = firsts + self._shape.offsets(sample["fps"])[-1]
            else:
                timeline = self._library.timeline(sample)
                places = (self._shape.places_on(timeline, start)[[0, -1]] for start in starts)
                firsts, lasts = np.array(list(places), np.int64).reshape(-1, 2).T
            reached = lasts
            if sample["step_fields"] and self._shape.fps:
                after = partial(self._library.timeline(sample).place_after_row, fps=self._shape.fps)
                reached = np.fromiter(map(after, lasts), np.int64) - 1
            yield sample, firsts, lasts, reached

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per window, in order. No video is read."""
        return self._of_chosen(window_table(self._library.out, self._cuts(), self._table_columns))

    def _of_chosen(self, table: pl.DataFrame) -> pl.DataFrame:
        return table if isinstance(self._chosen, range) else table[np.asarray(self._chosen)]

    def table_with(self, *fields: Any) -> pl.DataFrame:
        """`table` with the log's other fields that these names, expressions or SQL conditions use."""
        if not (named := self._fields.named_in(fields)):
            return self.table
        return self._of_chosen(window_table(self._library.out, self._cuts(), self._table_columns, named))

    def filter(self, *predicates: Any, **equalities: Any) -> Self:
        """The windows whose rows polars' `filter` keeps. A predicate may also be an SQL condition."""
        table = self.table_with(*predicates, *equalities)
        return self._of_rows(chosen_rows(table, predicates, equalities, self._fields))

    def search(self, words: str | None = None, *, like: str | None = None, top: int = 100) -> Self:
        """The `top` windows that look most like the words, or like the moment SESSION:TICK, best first.

        Their `table` has a `score`. It needs the extra `search`, and the embeddings that `wildworld search` makes.
        """
        if top < 1:
            raise UsageError(f"top is {top}, but must be 1 or more.")
        index = self._library.moments
        scores = index.best_of_windows(index.scores(words, like), self.table)
        rows = scores.arg_sort(descending=True, nulls_last=True).head(min(top, scores.count()))
        chosen = self._of_rows(rows.to_numpy().astype(np.int64))
        vars(chosen)["table"] = chosen.table.with_columns(scores.gather(rows))
        return chosen

    def _of_rows(self, rows: NDArray[np.int64]) -> Self:
        chosen = copy(self)
        chosen._chosen, vars(chosen)["table"] = np.asarray(self._chosen, np.int64)[rows], self.table[rows]
        if self._why_no_action:
            spaces = pl.from_dicts(self._samples, {"session": pl.String, "action_space": pl.String})
            chosen._settle_action(spaces.join(chosen.table, on="session", how="semi"))
        return chosen

    def weights(self, by: Any = "action") -> NDArray[np.float64]:
        """For a weighted sampler: each value of these columns or expressions is then drawn equally often."""
        return balancing_weights(self.table_with(*(by if isinstance(by, list | tuple) else [by])), by)

    def __repr__(self) -> str:
        return f"<{len(self):,} windows of {self._shape.frames} frames, from {len(self._samples):,} samples>"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def locate(self, index: int) -> tuple[dict[str, Any], NDArray[np.int64]]:
        """A window's sample and its ticks. No video is read."""
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no window {index}: there are {len(self):,}")
        index = int(self._chosen[index])
        place = int(self._firsts.searchsorted(index, side="right")) - 1
        sample, start = self._samples[place], self._starts[place][index - self._firsts[place]]
        ticks = self._library.footage(sample["session"]).ticks_between(
            sample["first_tick"], sample["last_tick"]
        )
        return sample, ticks[self._shape.places_on(self._library.timeline(sample), start)]

    def caption_of(self, session: str, ticks: NDArray[np.int64]) -> str:
        return self._library.caption(session, ticks)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample, ticks = self.locate(index)
        if self._why_no_action:
            remedy = 'For inputs["action"], choose sessions of one kind with `filter`.'
            warnings.warn(
                f"{self._why_no_action}, so windows have them only as keys and axes. {remedy}", stacklevel=2
            )
        footage = self._library.footage(sample["session"])
        footage.threads = self._threads or _default_threads()
        depth = cache(partial(self._pictures, footage, "depth", ticks))
        return {
            "session": sample["session"],
            "sample_id": sample["sample_id"],
            "caption": self.caption_of(sample["session"], ticks),
            "sample_caption": sample["caption"] or "",
            "ticks": ticks,
            "frames": footage.frames(ticks),
            "rgb": self._pictures(footage, "rgb", ticks),
            **(self._depth_of(footage, ticks, depth) if self._depth else {}),
            "inputs": footage.inputs(
                ticks, self._shape.fps, {"keys": self._columns.keys, "axes": self._columns.axes}
            )
            | (footage.actions(ticks, self.action_space) if self.action_space else {}),
            **self._outcomes(footage, ticks),
            "extras": self._extras(footage, ticks),
            **self._conditions(footage, footage.states(ticks, self._room), depth),
        }

    def _outcomes(self, footage: SessionFootage, ticks: NDArray[np.int64]) -> dict[str, Any]:
        """Whatever any session of the dataset has, so that all windows stack."""
        fields = self._columns.step_fields
        unknown: dict[str, Any] = {"done": np.zeros(len(ticks), bool)} if fields else {}
        if "reward" in fields:
            unknown["reward"] = np.full(len(ticks), np.nan)
        return unknown and unknown | footage.outcomes(ticks, self._shape.fps)

    def _pictures(self, footage: SessionFootage, stream: str, ticks: NDArray[np.int64]) -> NDArray[Any]:
        size, frames = footage.framing(self._shape.size).size, footage.frames(ticks)
        decode = footage.rgb if stream == "rgb" else footage.depth
        session_copy = partial(self._library.training_copy, footage.capture.name)
        if self._reads_copy and (stored := session_copy().pictures(stream, frames, size)) is not None:
            return stored
        if self._cache is None:
            return decode(ticks, size)
        return self._cache.pictures(
            digest([session_copy().scan_identity, stream, size]),
            frames,
            (*size, 3) if stream == "rgb" else size,
            lambda places: decode(ticks[places], size),
        )

    @cached_property
    def _code_type(self) -> type:
        """The widest of any session's, so that all windows stack."""
        bits = {sample["session"]: sample for sample in self._samples if sample["has_depth"]}
        for session, sample in bits.items():
            # A session that cannot be read says so when one of its own windows is asked for.
            with suppress(WildWorldError):
                footage = partial(self._library.footage, session)
                if (sample["depth_bits"] or 8 * footage().depth([sample["first_tick"]]).itemsize) > 8:
                    return np.uint16
        return np.uint8

    def _depth_of(
        self, footage: SessionFootage, ticks: NDArray[np.int64], read: Callable[[], NDArray[Any]]
    ) -> dict[str, Any]:
        stream, size = footage.capture.spec.depth, footage.framing(self._shape.size).size
        depth = read() if stream else np.zeros((len(ticks), *size), np.uint8)
        codes: NDArray[Any] = depth.astype(self._code_type, copy=False)
        described = {"has_depth": stream is not None, "depth_scale": footage.depth_scale or np.nan}
        if self._depth == "codes":
            return {"depth": codes, **described}
        units = footage.depth_units(depth)
        if self._depth == "world" and stream and not (footage.depth_scale or stream.curve):
            raise UsageError(
                f"{footage.capture.name} has no depth scale. Run `wildworld fit-depth`, or filter it out."
            )
        return {"depth": units if self._depth == "world" else codes, "depth_units": units, **described}

    def _extras(self, footage: SessionFootage, ticks: NDArray[np.int64]) -> dict[str, Any]:
        """Every field of the dataset, so that windows of any sessions stack. Text comes as a list."""
        found = (
            spread_extras(
                footage.rows(ticks, ["tick", "extra"])["extra"].combine_chunks(), widths=self._columns.extras
            )
            if self._columns.extras
            else {}
        )
        extras: dict[str, Any] = {}
        for name, width in self._columns.extras.items():
            values = found.get(name, np.full(len(ticks), ""))
            extras[name] = np.full((len(ticks), width), np.nan) if width else values.tolist()
            if width and values.ndim == 2:
                extras[name][:, : values.shape[1]] = values[:, :width]
        return extras

    def _conditions(
        self, footage: SessionFootage, states: States, depth: Callable[[], NDArray[Any]]
    ) -> dict[str, Any]:
        camera = footage.camera(states, self._shape.size)
        conditions = {
            "camera": {
                "K": camera.intrinsics,
                "camera_to_world": camera.camera_to_world,
                "known": camera.known,
            },
            "actions": np.stack([states.of_frames(name) for name in ACTION], axis=1),
            "joints": states.joints(),
            "weapon_joints": states.joints("weapon_joints"),
            "entities": {
                "present": states.present,
                "is_monster": states.is_monster,
                **{name: states.of_entities(name) for name in _ENTITY_FIELDS},
            },
        }
        if self._skeleton:
            edges = footage.capture.spec.skeleton_edges
            hides = self._skeleton != "all" and footage.depth_meaning
            surfaces = map(footage.as_surfaces, depth()) if hides else None
            conditions["skeleton"] = np.stack(list(skeleton_pictures(states, camera, edges, surfaces)))
        return conditions
