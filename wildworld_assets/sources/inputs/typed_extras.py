"""The extra fields of a log that would give away what the player typed."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildworld_assets.sources.inputs.withholding import Interval
from wildworld_assets.sources.logs.log_values import nested

_TYPED_TEXT = re.compile(r"(?i)(^|\.)(chars|typed(_?(text|chars))?|text_?input|input[._]?text|keystrokes)$")
_OF_THE_KEYBOARD = re.compile(
    r"(?i)key|char(?!acter|ge)|typed|text|chat|input|title|clipboard|(^|[._])vk|^.$"
)
_COORDINATES = ("x", "y", "z", "t")


@dataclass
class TypedExtras:
    """Typed text goes altogether. In withheld time, so does any text, and any field that is named for keys."""

    withheld: list[Interval] = field(default_factory=list)
    text_fields: set[str] = field(default_factory=set)
    _suspects: set[str] = field(default_factory=set)

    def note(self, states: pa.Table) -> None:
        entries = states["extra"].combine_chunks().flatten()
        names = entries.field("name")
        with_text = set(names.filter(entries.field("text").is_valid()).unique().to_pylist())
        self.text_fields.update(filter(_TYPED_TEXT.search, with_text))
        self._suspects |= with_text
        self._suspects.update(
            name
            for name in names.unique().to_pylist()
            if name not in _COORDINATES and _OF_THE_KEYBOARD.search(name)
        )

    @property
    def are_there(self) -> bool:
        return bool(self.text_fields or (self.withheld and self._suspects))

    def removed_from(self, states: pa.Table) -> pa.Table:
        extras = states["extra"].combine_chunks()
        entries, rows = extras.flatten(), np.repeat(np.arange(len(extras)), extras.value_lengths())
        edges_us, times_us = np.array(self.withheld, np.int64).ravel(), np.array(states["tick_us"])
        # A tick tells of the time up to the next, or of that since the last. Either may reach into a stretch.
        step_us = np.diff(times_us).max(initial=0).clip(max=100_000)
        before, after = (np.searchsorted(edges_us, times_us + us, side="right") for us in (-step_us, step_us))
        is_withheld = (before % 2 == 1) | (before != after)
        is_text, is_suspect = (
            np.array(pc.is_in(entries.field("name"), pa.array(sorted(names), pa.large_string())))
            for names in (self.text_fields, self._suspects)
        )
        stays = ~(is_text | (is_suspect & is_withheld[rows]))
        column = nested(entries.filter(stays), np.bincount(rows[stays], minlength=len(extras)))
        return states.set_column(states.column_names.index("extra"), "extra", column)
