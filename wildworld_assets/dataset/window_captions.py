"""The caption of a window, from its own ticks. This runs in a DataLoader's workers, so it uses no polars."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.captions.story import actions_sentence, keys_sentence, outcome_sentence
from wildworld_assets.captions.template import TEMPLATE_SOURCE
from wildworld_assets.curation.inputs import MOVEMENT_KEYS
from wildworld_assets.dataset.spans import Shared, Spans, for_each_distinct
from wildworld_assets.dataset.states import places_of
from wildworld_assets.output.caption_tables import SEGMENT_CAPTIONS
from wildworld_assets.output.export_tables import FRAME_CONTENTS
from wildworld_assets.output.folder import Output

_NOTHING_KNOWN = "Footage of a game."
_TOLD_AS_MOVES = {key for keys in MOVEMENT_KEYS.values() for key in keys}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
# Any frame with a monster in view counts for more than all those without.
_MONSTER_WEIGHT = 2**24
_OUTCOME = ("damage_in_view", "damage_taken", "deaths_in_view", "player_deaths")


def without_repeats(captions: Iterable[str | None]) -> str:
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
    segments, ticks = _segments(out, session), frames["tick"].to_numpy()
    written = pa.nulls(len(ticks), pa.large_string())
    if len(segments) and segments["source"][0].as_py() != TEMPLATE_SOURCE:
        places = segments["first_tick"].to_numpy().searchsorted(ticks, side="right") - 1
        written = segments["caption"].take(places.clip(0)).cast(pa.large_string())
    return frames.append_column("written", written)


def _told(runs: Sequence[tuple[str, str]]) -> tuple[str, bool]:
    actions = [f"perform {action}" if source == "id" else action for action, source in runs]
    are_inputs = bool(runs) and runs[0][1] == "inputs"
    return actions_sentence(actions, are_inputs=are_inputs), are_inputs


def captions_of(spans: Spans) -> Shared:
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
