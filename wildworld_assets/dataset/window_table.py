"""A row for each window, from the tables alone, and choosing among those rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.dataset.spans import Places, Shared, Spans
from wildworld_assets.dataset.states import places_of
from wildworld_assets.dataset.window_captions import captions_of, read_frame_contents
from wildworld_assets.errors import UsageError
from wildworld_assets.output.folder import Output
from wildworld_assets.wording import listed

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

Cuts = tuple[Mapping[str, Any], Places, Places]
"""A sample, and the places in it of each window's first and last frame."""


def _series(shared: Shared, dtype: Any = pl.String) -> pl.Series:
    arrow_type = pa.large_list(pa.large_string()) if dtype == _WORDS else pa.large_string()
    return pl.Series(pa.array(shared.values, arrow_type)).gather(shared.places)


def _rows(frames: list[pa.Table], cuts: list[Cuts]) -> pl.DataFrame:
    samples, firsts, lasts = zip(*cuts, strict=True)
    spans = Spans(pa.concat_tables(frames).combine_chunks(), np.concatenate(firsts), np.concatenate(lasts))
    owners, ticks = np.repeat(np.arange(len(cuts)), list(map(len, firsts))), spans.column("tick").to_numpy()
    totals = {name: spans.total(name) for name in _OF_STEPS}
    columns = {
        **{name: _series(Shared([sample[name] for sample in samples], owners)) for name in _OF_SAMPLE},
        "first_tick": ticks[spans.first],
        "last_tick": ticks[spans.last],
        "caption": _series(captions_of(spans)),
        "action": _series(spans.commonest("action")),
        "actions": _series(
            spans.of_runs(["action"], lambda runs: [name for (name,) in dict.fromkeys(runs)]), _WORDS
        ),
        **{name: _series(spans.union(name), _WORDS) for name in ("keys", "monsters_in_view")},
        "mouse_travel": spans.total("mouse_travel", of_steps=False),
        "motion": spans.mean("motion", of_steps=True),
        "luma": spans.mean("luma"),
        "deaths": totals["monster_deaths"] + totals["player_deaths"],
        "entities_in_view": spans.most("entities_in_view"),
        **totals,
    }
    return pl.DataFrame(columns, nan_to_null=True).select(SCHEMA.names()).cast(SCHEMA)


def _frames(out: Output, session: str) -> pa.Table:
    try:
        return read_frame_contents(out, session)
    except FileNotFoundError as error:
        raise UsageError(
            f"{out.store.uri()} has no frame_contents for {session}. "
            "Run `wildworld run` once; it decodes nothing again."
        ) from error


def _pieces(out: Output, all_cuts: Iterable[Cuts]) -> Iterator[pl.DataFrame]:
    frames: list[pa.Table] = []
    cuts: list[Cuts] = []
    before = 0
    for session, own in groupby((cut for cut in all_cuts if len(cut[1])), key=lambda cut: cut[0]["session"]):
        frames.append(_frames(out, session))
        for sample, first, last in own:
            start = (
                before
                + places_of(
                    np.array([sample["first_tick"], sample["last_tick"]]), frames[-1]["tick"].to_numpy()
                )[0]
            )
            cuts.append((sample, start + first, start + last))
        if (before := before + len(frames[-1])) >= _FRAMES_AT_ONCE:
            yield _rows(frames, cuts)
            frames, cuts, before = [], [], 0
    if cuts:
        yield _rows(frames, cuts)


def window_table(out: Output, cuts: Iterable[Cuts]) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=SCHEMA), *_pieces(out, cuts)], rechunk=False)


def whole_samples_table(out: Output, samples: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """As if each were one window."""
    return window_table(
        out, ((sample, np.array([0]), np.array([sample["frames"] - 1])) for sample in samples)
    )


def chosen_rows(
    table: pl.DataFrame, predicates: Sequence[Any], equalities: Mapping[str, Any]
) -> NDArray[np.int64]:
    """Predicates are what polars' `filter` takes, or SQL conditions."""
    try:
        # In brackets, or a stray word at the end would pass for a column's new name.
        parsed = [pl.sql_expr(f"({one}\n)") if isinstance(one, str) else one for one in predicates]
        chosen = table.lazy().with_row_index("_row").filter(*parsed, **equalities).select("_row").collect()
    except (pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition("; valid columns")[0]
        raise UsageError(
            f"the condition {' and '.join(map(str, [*predicates, *equalities]))[:200]!r} cannot be used: {cause}. "
            f"Write one such as \"motion > 0.5 AND action = 'sprint'\". The columns are {listed(SCHEMA.names())}."
        ) from error
    return chosen["_row"].to_numpy().astype(np.int64)


def balancing_weights(table: pl.DataFrame, by: Any) -> NDArray[np.float64]:
    if table.is_empty():
        raise UsageError("there is no window to weigh. Choose with a wider condition, or shorter windows.")
    try:
        weights = table.select(1 / pl.len().over(by)).to_series().to_numpy()
    except pl.exceptions.PolarsError as error:
        raise UsageError(
            f"windows cannot be weighed by {by}. The columns are {listed(SCHEMA.names())}."
        ) from error
    return np.asarray(weights / weights.sum(), np.float64)
