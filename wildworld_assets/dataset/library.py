"""A dataset's sessions, opened as they are needed, for the loader, the browser and the benchmark."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.encoded_videos import capture_in_output
from wildworld_assets.curation.timeline import Timeline
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.states import places_of
from wildworld_assets.dataset.training_copy import SessionCopy
from wildworld_assets.dataset.window_table import SessionCaptions
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.remembered import check_needs, recall_description
from wildworld_assets.errors import UsageError
from wildworld_assets.search.index import MomentIndex, open_index
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage import Store
from wildworld_assets.tables.curation import ALIGNED_SAMPLES
from wildworld_assets.versions.frozen import FrozenOutput

_SESSIONS_REMEMBERED = 64


@dataclass(frozen=True)
class _Shelved:
    footage: SessionFootage
    captions: SessionCaptions


class Library:
    """Opens sessions, and remembers the small tables of the last few."""

    def __init__(self, out: Output, captures: Store) -> None:
        self.out, self._captures = out, captures
        recall_description(captures, out, has_moved=True)
        self._shelved = lru_cache(_SESSIONS_REMEMBERED)(self._open)
        self.training_copy = lru_cache(_SESSIONS_REMEMBERED)(
            lambda name: SessionCopy(out, self.footage(name))
        )
        self._times = lru_cache(_SESSIONS_REMEMBERED)(self._read_times)

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.out, self._captures)

    def _open(self, session: str) -> _Shelved:
        if isinstance(self.out, FrozenOutput):
            frozen = self.out.capture(session, self._captures)
            return _Shelved(SessionFootage(self.out, frozen), SessionCaptions(self.out, session))
        if held := capture_in_output(self.out, self._captures, session):
            return _Shelved(SessionFootage(self.out, held), SessionCaptions(self.out, session))
        capture = capture_at(self._captures, session)
        if capture.is_waiting:
            check_needs(self.out)
            raise UsageError(
                f"{self._captures.uri(session)} holds no capture. If the captures have moved, "
                "say where to: open_dataset(out, captures=...)."
            )
        return _Shelved(SessionFootage(self.out, capture), SessionCaptions(self.out, session))

    def _read_times(self, session: str) -> pa.Table:
        with self.out.parquet(ALIGNED_SAMPLES, session) as parquet:
            return parquet.read(["tick", "tick_us"], use_threads=False).combine_chunks()

    def timeline(self, sample: Mapping[str, Any]) -> Timeline:
        """From the tables alone."""
        ticks, times_us = (column.to_numpy() for column in self._times(sample["session"]).columns)
        first, last = places_of(np.array([sample["first_tick"], sample["last_tick"]]), ticks)
        return Timeline(
            times_us[first : last + 1], sample["fps"], frames_stand=bool(sample.get("frames_stand"))
        )

    @cached_property
    def moments(self) -> MomentIndex:
        return open_index(self.out)

    def footage(self, session: str) -> SessionFootage:
        return self._shelved(session).footage

    def caption(self, session: str, ticks: NDArray[np.int64]) -> str:
        return self._shelved(session).captions.of(ticks)
