"""What happens in runs of frames, for a million runs as quickly as for one.

This runs in a DataLoader's workers, so it uses no polars.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.dataset.states import owners_of

Places = NDArray[np.int64]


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
