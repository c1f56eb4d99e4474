"""A row and a caption for each window, from the tables alone, and choosing among those rows.

This runs in a DataLoader's workers, so it uses no polars.
"""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.captions.template import (
    TEMPLATE_SOURCE,
    actions_sentence,
    keys_sentence,
    outcome_sentence,
)
from wildworld_assets.curation.inputs import MOVEMENT_KEYS
from wildworld_assets.dataset.log_fields import LogField, LogFields, read_fields, sql_condition
from wildworld_assets.dataset.states import owners_of, places_of
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.tables.training import FRAME_CONTENTS, SEGMENT_CAPTIONS
from wildworld_assets.wording import listed, some_of

Places = NDArray[np.int64]
_NOTHING_KNOWN = "Footage of a game."
_TOLD_AS_MOVES = {key for keys in MOVEMENT_KEYS.values() for key in keys}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
# Any frame with a monster in view counts for more than all those without.
_MONSTER_WEIGHT = 2**24
_OUTCOME = ("damage_in_view", "damage_taken", "deaths_in_view", "player_deaths")
_WORDS = pl.List(pl.String)
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("session", "sample_id"), pl.String),
    **dict.fromkeys(("first_tick", "last_tick"), pl.Int64),
    **dict.fromkeys(("split", "game", "caption", "action"), pl.String),
    **dict.fromkeys(("actions", "keys"), _WORDS),
    **dict.fromkeys(("mouse_travel", "camera_travel", "camera_turn_degrees", "motion", "luma"), pl.Float32),
    **dict.fromkeys(("damage_dealt", "damage_taken"), pl.Float32),
    **dict.fromkeys(("deaths", "monster_deaths", "player_deaths", "entities_in_view"), pl.Int32),
    "monsters_in_view": _WORDS,
    "reward": pl.Float64,
    "done": pl.Boolean,
}
SCHEMA = pl.Schema(_COLUMNS)
_OF_SAMPLE = ("session", "sample_id", "split", "game")
_OF_STEPS = (
    "camera_travel",
    "camera_turn_degrees",
    "damage_dealt",
    "damage_taken",
    "monster_deaths",
    "player_deaths",
)
# Short sessions are taken together, since each pass has a cost of its own.
_FRAMES_AT_ONCE = 50_000
Cuts = tuple[Mapping[str, Any], Places, Places, Places]
"""A sample, and the places in it of each window's first frame, its last, and the last in its last row's time."""


def own_columns(step_fields: Collection[str]) -> list[str]:
    """The table's columns for a dataset with these fields. An extra may have the name of one that it lacks."""
    lacking = {"reward": "reward" not in step_fields, "done": not step_fields}
    return [name for name in SCHEMA if not lacking.get(name)]


class Shared(NamedTuple):
    """Neighbouring spans mostly have the same value, so each is made once: span i has `values[places[i]]`."""

    values: list[Any]
    places: Places


def for_each_distinct(make: Callable[..., Any], *columns: NDArray[Any]) -> Shared:
    """`make` takes a span's entry of each column."""
    rows = np.column_stack(columns)
    changes = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    seen: dict[Hashable, int] = {}
    places = [seen.setdefault(row, len(seen)) for row in map(tuple, rows[changes].tolist())]
    return Shared([make(*row) for row in seen], np.array(places)[np.cumsum(changes) - 1])  # type: ignore[misc]


def _coded(texts: pa.Array) -> tuple[list[Any], Places]:
    """Null has the code -1, which picks the None at the end."""
    encoded = texts.dictionary_encode()
    return [*encoded.dictionary.to_pylist(), None], encoded.indices.fill_null(-1).to_numpy()


@dataclass(frozen=True)
class Spans:
    frames: pa.Table
    """Rows of `frame_contents`."""
    first: Places
    last: Places
    """Each span's rows, both ends included."""

    def column(self, name: str) -> pa.Array:
        return self.frames[name].combine_chunks()

    def _sums(self, values: NDArray[Any], skipped: int = 0) -> NDArray[Any]:
        running = np.concatenate([[0], np.cumsum(values)])
        return np.asarray(running[self.last + 1] - running[self.first + skipped])

    def _sums_and_counts(self, name: str, skipped: int) -> tuple[NDArray[Any], NDArray[Any]]:
        values = self.column(name).to_numpy(zero_copy_only=False).astype(np.float64)
        is_known = np.isfinite(values)
        return self._sums(np.where(is_known, values, 0), skipped), self._sums(is_known, skipped)

    def total(self, name: str, *, of_steps: bool = True) -> NDArray[np.float64]:
        """NaN if never known. A step into the first frame comes from outside, and does not count."""
        sums, counts = self._sums_and_counts(name, of_steps)
        return np.where((counts > 0) | (self.last < self.first + of_steps), sums, np.nan)

    def mean(self, name: str, *, of_steps: bool = False) -> NDArray[np.float64]:
        sums, counts = self._sums_and_counts(name, of_steps)
        return np.where(counts > 0, sums / counts.clip(1), np.nan)

    def reduced(self, name: str, operation: np.ufunc, *, unknown: float = np.nan) -> NDArray[np.float64]:
        """Over each span's own values alone, so that no rounding comes in from outside it."""
        values = np.append(self.column(name).cast(pa.float64()).fill_null(unknown), unknown)
        return np.asarray(
            operation.reduceat(values, np.column_stack([self.first, self.last + 1]).ravel())[::2]
        )

    def most(self, name: str) -> Places:
        """Of a small count."""
        values = self.column(name).to_numpy()
        most = np.zeros_like(self.first)
        for level in range(values.max()):
            most += self._sums(values > level) > 0
        return most

    def commonest(self, name: str, weights: NDArray[Any] | int = 1) -> Shared:
        texts, codes = _coded(self.column(name))
        best, most = np.full(len(self.first), len(texts) - 1), np.zeros(len(self.first))
        # In order of spelling, so that a tie does not depend on which other spans are here.
        for code in sorted(range(len(texts) - 1), key=texts.__getitem__):
            count = self._sums((codes == code) * weights)
            best[count > most], most = code, np.maximum(most, count)
        return Shared(texts, best)

    def union(self, name: str) -> Shared:
        """Of a column of lists of words, in order of spelling."""
        lists = self.column(name)
        (*words, _), codes = _coded(lists.flatten())
        rows, order = owners_of(lists)[0], sorted(range(len(words)), key=words.__getitem__)
        present = [self._sums(np.bincount(rows[codes == code], minlength=len(lists))) > 0 for code in order]
        return for_each_distinct(
            lambda _, *flags: [words[code] for code, flag in zip(order, flags, strict=True) if flag],
            np.zeros(len(self.first), bool),
            *present,
        )

    def of_runs(self, names: Sequence[str], make: Callable[[list[Any]], Any]) -> Shared:
        """`make` takes these columns of each run of the first that a span reaches into, unless that is null."""
        codes = _coded(self.column(names[0]))[1]
        starts = np.flatnonzero(is_start := np.append(True, codes[1:] != codes[:-1]))
        runs = list(zip(*(self.column(name).take(starts).to_pylist() for name in names), strict=True))
        run_of = np.cumsum(is_start) - 1
        return for_each_distinct(
            lambda first, last: make([run for run in runs[first : last + 1] if run[0]]),
            run_of[self.first],
            run_of[self.last],
        )


def without_repeats(captions: Iterable[str | None]) -> str:
    """The captions as one text, in which each sentence stands once."""
    sentences = (sentence for caption in filter(None, captions) for sentence in _SENTENCE_END.split(caption))
    return " ".join(dict.fromkeys(sentences))


def window_caption(segments: Iterable[Mapping[str, Any]], ticks: NDArray[np.int64]) -> str:
    """The captions of the segments that a window reaches into, in order."""
    return without_repeats(
        segment["caption"]
        for segment in segments
        if segment["first_tick"] <= ticks[-1] and ticks[0] <= segment["last_tick"]
    )


def _segments(out: Output, session: str) -> pa.Table:
    with suppress(FileNotFoundError), out.parquet(SEGMENT_CAPTIONS, session) as parquet:
        return parquet.read(["first_tick", "last_tick", "caption", "source"], use_threads=False)
    return SEGMENT_CAPTIONS.arrow_schema.empty_table()


def read_frame_contents(out: Output, session: str) -> pa.Table:
    """With `written`, its segment's caption if a model or a plug-in wrote that."""
    with out.parquet(FRAME_CONTENTS, session) as parquet:
        frames = parquet.read(list(FRAME_CONTENTS.own_columns), use_threads=False)
    # An earlier release's table lacks the last columns.
    for name in list(FRAME_CONTENTS.own_columns)[frames.num_columns :]:
        frames = frames.append_column(
            name, pa.nulls(len(frames), FRAME_CONTENTS.arrow_schema.field(name).type)
        )
    segments, ticks = _segments(out, session), frames["tick"].to_numpy()
    written = pa.nulls(len(ticks), pa.large_string())
    if len(segments) and segments["source"][0].as_py() != TEMPLATE_SOURCE:
        places = segments["first_tick"].to_numpy().searchsorted(ticks, side="right") - 1
        written = segments["caption"].take(places.clip(0)).cast(pa.large_string())
    return frames.append_column("written", written)


def _told(runs: Sequence[tuple[str, str]]) -> tuple[str, bool]:
    if runs and runs[0][1] == "step":
        return actions_sentence([action for action, _ in runs], subject="The player performs"), False
    actions = [f"perform {action}" if source == "id" else action for action, source in runs]
    are_inputs = bool(runs) and runs[0][1] == "inputs"
    return actions_sentence(actions, subject="The player" if are_inputs else "We see the player"), are_inputs


def captions_of(spans: Spans) -> Shared:
    """The caption of each span."""
    has_monster = spans.column("monsters_in_view").value_lengths().to_numpy() > 0
    amounts = (np.nan_to_num(spans.total(name)).round(1) for name in _OUTCOME)
    parts = [
        spans.of_runs(["written"], lambda runs: without_repeats(text for (text,) in runs)),
        spans.commonest("scene", 1 + _MONSTER_WEIGHT * has_monster),
        spans.of_runs(["action", "action_source"], _told),
        spans.union("keys"),
        for_each_distinct(
            lambda dealt, taken, *deaths: outcome_sentence(dealt, taken, *map(int, deaths)), *amounts
        ),
    ]

    def caption(*places: int) -> str:
        written, scene, (actions, are_inputs), keys, outcome = (
            part.values[n] for part, n in zip(parts, places, strict=True)
        )
        pressed = keys_sentence([key for key in keys if key not in _TOLD_AS_MOVES]) if are_inputs else ""
        return written or " ".join(filter(None, (scene, actions, pressed, outcome))) or _NOTHING_KNOWN

    return for_each_distinct(caption, *(part.places for part in parts))


class SessionCaptions:
    """Captions for any rising ticks within one kept sample."""

    def __init__(self, out: Output, session: str) -> None:
        self._frames: pa.Table | None = None
        try:
            self._frames = read_frame_contents(out, session)
        except FileNotFoundError:
            # An output of the first release, which no run has brought up to date.
            self._segments = _segments(out, session).to_pylist()

    def of(self, ticks: NDArray[np.int64]) -> str:
        if self._frames is None:
            return window_caption(self._segments, ticks)
        first, last = places_of(ticks[[0, -1]], self._frames["tick"].to_numpy())
        captions = captions_of(Spans(self._frames[first : last + 1], np.array([0]), np.array([last - first])))
        return str(captions.values[0])


def _series(shared: Shared, dtype: Any = pl.String) -> pl.Series:
    arrow_type = pa.large_list(pa.large_string()) if dtype == _WORDS else pa.large_string()
    return pl.Series(pa.array(shared.values, arrow_type)).gather(shared.places)


def _of_field(spans: Spans, field: LogField) -> pl.Series:
    if field.summary == "commonest":
        return _series(spans.commonest(field.key))
    least, most = (spans.reduced(field.key, operation) for operation in (np.fmin, np.fmax))
    summaries = {"min": least, "max": most, "mean": spans.mean(field.key).clip(least, most)}
    return pl.Series(summaries[field.summary], nan_to_null=True)


def _rows(frames: list[pa.Table], cuts: list[Cuts], fields: Mapping[str, LogField]) -> pl.DataFrame:
    samples, firsts, lasts, reached = zip(*cuts, strict=True)
    spans = Spans(pa.concat_tables(frames).combine_chunks(), np.concatenate(firsts), np.concatenate(lasts))
    covered = replace(spans, last=np.concatenate(reached))
    owners, ticks = np.repeat(np.arange(len(cuts)), list(map(len, firsts))), spans.column("tick").to_numpy()
    totals = {name: spans.total(name) for name in _OF_STEPS}
    columns = {
        **{name: _series(Shared([sample[name] for sample in samples], owners)) for name in _OF_SAMPLE},
        "first_tick": ticks[spans.first],
        "last_tick": ticks[spans.last],
        "caption": _series(captions_of(spans)),
        "action": _series(spans.commonest("action")),
        "actions": _series(
            covered.of_runs(["action"], lambda runs: [name for (name,) in dict.fromkeys(runs)]), _WORDS
        ),
        "keys": _series(covered.union("keys"), _WORDS),
        "monsters_in_view": _series(spans.union("monsters_in_view"), _WORDS),
        "reward": np.where(
            np.isnan(covered.reduced("reward", np.fmax)), np.nan, covered.reduced("reward", np.add, unknown=0)
        ),
        "done": covered.reduced("done", np.fmax) > 0,
        "mouse_travel": spans.total("mouse_travel", of_steps=False),
        "motion": spans.mean("motion", of_steps=True),
        "luma": spans.mean("luma"),
        "deaths": totals["monster_deaths"] + totals["player_deaths"],
        "entities_in_view": spans.most("entities_in_view"),
        **totals,
    }
    rows = pl.DataFrame(columns, nan_to_null=True).select(SCHEMA.names()).cast(SCHEMA)
    return rows.with_columns(_of_field(covered, field).alias(name) for name, field in fields.items())


def _frames(out: Output, session: str) -> pa.Table:
    try:
        return read_frame_contents(out, session)
    except FileNotFoundError as error:
        raise UsageError(
            f"{out.store.uri()} has no frame_contents for {session}. "
            "Run `wildworld run` once; it decodes nothing again."
        ) from error


def _pieces(out: Output, all_cuts: Iterable[Cuts], fields: Mapping[str, LogField]) -> Iterator[pl.DataFrame]:
    frames: list[pa.Table] = []
    cuts: list[Cuts] = []
    before = 0
    for session, own in groupby((cut for cut in all_cuts if len(cut[1])), key=lambda cut: cut[0]["session"]):
        frames.append(_frames(out, session))
        for key, column in read_fields(out, session, frames[-1]["tick"].to_numpy(), fields.values()).items():
            frames[-1] = frames[-1].append_column(key, column)
        for sample, first, last, reached in own:
            start = (
                before
                + places_of(
                    np.array([sample["first_tick"], sample["last_tick"]]), frames[-1]["tick"].to_numpy()
                )[0]
            )
            cuts.append((sample, start + first, start + last, start + reached))
        if (before := before + len(frames[-1])) >= _FRAMES_AT_ONCE:
            yield _rows(frames, cuts, fields)
            frames, cuts, before = [], [], 0
    if cuts:
        yield _rows(frames, cuts, fields)


def window_table(
    out: Output,
    cuts: Iterable[Cuts],
    columns: Sequence[str] = tuple(SCHEMA),
    fields: Mapping[str, LogField] | None = None,
) -> pl.DataFrame:
    """A row for each window of `cuts`, in their order, with `columns` and `fields`. No video is read."""
    fields = fields or {}
    empty = pl.DataFrame(schema={**SCHEMA, **{name: field.dtype for name, field in fields.items()}})
    return pl.concat([empty, *_pieces(out, cuts, fields)], rechunk=False).select(
        pl.selectors.by_name(*columns, *fields)
    )


def whole_samples_table(
    out: Output,
    samples: Iterable[Mapping[str, Any]],
    columns: Sequence[str] = tuple(SCHEMA),
    fields: Mapping[str, LogField] | None = None,
) -> pl.DataFrame:
    """As if each were one window."""
    ends = ((sample, np.array([sample["frames"] - 1])) for sample in samples)
    return window_table(out, ((sample, np.array([0]), last, last) for sample, last in ends), columns, fields)


def chosen_rows(
    table: pl.DataFrame,
    predicates: Sequence[Any],
    equalities: Mapping[str, Any],
    fields: LogFields | None = None,
) -> NDArray[np.int64]:
    """Predicates are what polars' `filter` takes, or SQL conditions. `fields` are named in an error."""
    try:
        parsed = [sql_condition(one, table.columns) if isinstance(one, str) else one for one in predicates]
        chosen = table.lazy().with_row_index("_row").filter(*parsed, **equalities).select("_row").collect()
    except (pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition("; valid columns")[0]
        others = f" The log also has {some_of(fields.names, 20)}." if fields and fields.names else ""
        raise UsageError(
            f"the condition {' and '.join(map(str, [*predicates, *equalities]))[:200]!r} cannot be used: {cause}. "
            f"Write one such as \"motion > 0.5 AND action = 'sprint'\". "
            f"The columns are {listed(table.columns)}.{others}"
        ) from error
    return chosen["_row"].to_numpy().astype(np.int64)


def balancing_weights(table: pl.DataFrame, by: Any) -> NDArray[np.float64]:
    """A weight for each row, so that every value of `by` is drawn equally often."""
    if table.is_empty():
        raise UsageError("there is no window to weigh. Choose with a wider condition, or shorter windows.")
    try:
        weights = table.select(1 / pl.len().over(by)).to_series().to_numpy()
    except pl.exceptions.PolarsError as error:
        raise UsageError(
            f"windows cannot be weighed by {by}. The columns are {listed(table.columns)}."
        ) from error
    return np.asarray(weights / weights.sum(), np.float64)
