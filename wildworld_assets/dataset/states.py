"""Rows of `engine_states` as arrays of a fixed shape.

This runs in a DataLoader's workers, so it uses no polars, whose threads do not survive a fork.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.sources.values import UNKNOWN_WORDS
from wildworld_assets.tables.curation import ENGINE_STATES, ENTITY, STEP_COLUMNS

UNKNOWN_ID = -1

_KINDS = ("npcs", "monsters")
WITHOUT_EXTRAS = (
    *(name for name in ENGINE_STATES.own_columns if name not in (*_KINDS, "extra", *STEP_COLUMNS)),
    *(
        f"{kind}.list.element.{part.name}"
        for kind in _KINDS
        for part in ENTITY.fields
        if part.name != "extra"
    ),
)


def read_ticks(
    parquet: pq.ParquetFile, ticks: Sequence[int], columns: Sequence[str] | None = None
) -> pa.Table:
    """A row for each of `ticks`, from only the row groups that hold them."""
    place, wanted = parquet.schema.names.index("tick"), np.asarray(ticks)
    last_ticks = [
        parquet.metadata.row_group(n).column(place).statistics.max for n in range(parquet.num_row_groups)
    ]
    groups = np.unique(np.searchsorted(last_ticks, wanted).clip(max=len(last_ticks) - 1))
    rows = parquet.read_row_groups(groups.tolist(), columns, use_threads=False)
    return rows.take(places_of(wanted, rows["tick"].to_numpy())).combine_chunks()


def places_of(wanted: NDArray[np.int64], ticks: NDArray[np.int64]) -> NDArray[np.intp]:
    """Where each wanted tick is among the rising `ticks`."""
    places = np.searchsorted(ticks, wanted).clip(max=len(ticks) - 1)
    if (missing := ticks[places] != wanted).any():
        raise UsageError(
            f"tick {wanted[missing][0]} is not in the dataset. If that has changed, open it again."
        )
    return places


def as_numpy(values: pa.Array) -> NDArray[Any]:
    """Unknown is UNKNOWN_ID among ids, NaN among numbers and empty among texts."""
    if pa.types.is_fixed_size_list(values.type):
        return as_numpy(values.flatten()).reshape(-1, values.type.list_size)
    if pa.types.is_integer(values.type):
        return np.array(values.fill_null(UNKNOWN_ID))
    if pa.types.is_floating(values.type):
        return np.array(values)
    return np.array(values.fill_null("").to_pylist(), str)


def _unknown(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(shape, {"i": UNKNOWN_ID, "f": np.nan, "b": False}.get(dtype.kind, ""), dtype)


def owners_of(lists: pa.Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each item of the flattened lists: the list that it is in, and its place there."""
    lengths = np.array(lists.value_lengths().fill_null(0))
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


@dataclass(frozen=True)
class Slots:
    """The least size of each axis, so that windows of different samples stack into a batch."""

    characters: int = 1
    monsters: int = 0
    joints: int = 0
    weapon_joints: int = 0


def _seat(identities: list[list[Hashable]], first_slot: int) -> list[int]:
    """A slot per entity, which it keeps for as long as it stays. A list's order may change meanwhile."""
    slots: list[int] = []
    held: dict[Hashable, int] = {}
    for present in identities:
        held = {identity: held[identity] for identity in present if identity in held}
        free = (slot for slot in range(first_slot, first_slot + len(present)) if slot not in held.values())
        for identity in present:
            if identity not in held:
                held[identity] = 0 if identity == "player" else next(free)
            slots.append(held[identity])
    return slots


def _identities(lists: pa.Array, players: Sequence[int | None]) -> list[list[Hashable]]:
    entities = lists.flatten()
    ids = zip(entities.field("member_id").to_pylist(), entities.field("type_id").to_pylist(), strict=True)
    identities: list[list[Hashable]] = [[] for _ in players]
    alike: Counter[Hashable] = Counter()
    for row, place, id_ in zip(*owners_of(lists), ids, strict=True):
        alike[row, id_] += 1
        identities[row].append("player" if place == players[row] else (id_, alike[row, id_]))
    return identities


class States:
    """Entities sit in slots: the player in 0, then the other characters, then the monsters."""

    def __init__(
        self, rows: pa.Table, room: Slots | None = None, whole: Callable[[], pa.Table] | None = None
    ) -> None:
        """`whole` reads the same rows with their extras, should those be asked for."""
        self._whole = whole
        self._rows, self._room, self.frames = rows, room or Slots(), rows.num_rows
        npcs, monsters = (self._column(kind) for kind in _KINDS)
        npc_slots = _seat(_identities(npcs, rows["player"].to_pylist()), 1)
        self.characters = max(self._room.characters, max(npc_slots, default=0) + 1)
        monster_slots = _seat(_identities(monsters, [None] * self.frames), self.characters)
        self.slots = max(self.characters + self._room.monsters, max(monster_slots, default=0) + 1)
        self._entities = pa.concat_arrays([npcs.flatten(), monsters.flatten()])
        self._frame_of = np.concatenate([owners_of(npcs)[0], owners_of(monsters)[0]])
        self._slot_of = np.array(npc_slots + monster_slots, np.intp)

    def _column(self, name: str) -> pa.Array:
        return self._rows[name].combine_chunks()

    def _in_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        seated = _unknown((self.frames, self.slots, *values.shape[1:]), values.dtype)
        seated[self._frame_of, self._slot_of] = values
        return seated

    def of_frames(self, name: str) -> NDArray[Any]:
        """`(frames, ...)`: a column of `engine_states`."""
        return as_numpy(self._column(name))

    def of_entities(self, name: str) -> NDArray[Any]:
        """`(frames, slots, ...)`: a field of its entities."""
        return self._in_slots(as_numpy(self._entities.field(name)))

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """`(frames, slots)`."""
        return self._in_slots(np.ones(len(self._entities), bool))

    @property
    def is_monster(self) -> NDArray[np.bool_]:
        """`(slots,)`."""
        return np.arange(self.slots) >= self.characters

    def joints(self, name: str = "joints") -> NDArray[np.float32]:
        """`(frames, slots, joints, 3)` in the world; `name` may be `weapon_joints`."""
        skeletons = self._entities.field(name)
        owners, places = owners_of(skeletons)
        count = max(getattr(self._room, name), places.max(initial=-1) + 1)
        joints = np.full((len(skeletons), count, 3), np.nan, np.float32)
        joints[owners, places] = as_numpy(skeletons.flatten())
        return self._in_slots(joints)

    @cached_property
    def _with_extras(self) -> "States":
        return States(self._whole(), self._room) if self._whole else self

    def extras_of_frames(self) -> dict[str, NDArray[Any]]:
        """The log's undeclared fields: `(frames, components)` of numbers, or `(frames,)` of text."""
        return spread_extras(self._with_extras._column("extra"))

    def extras_of_entities(self) -> dict[str, NDArray[Any]]:
        """The same with a slot axis."""
        extras = spread_extras(self._with_extras._entities.field("extra"))
        return {name: self._in_slots(values) for name, values in extras.items()}


def _as_texts(entries: pa.Array) -> NDArray[np.str_]:
    texts = []
    for numbers, text in zip(
        entries.field("value").to_pylist(), entries.field("text").to_pylist(), strict=True
    ):
        words = [repr(number).removesuffix(".0") for number in numbers or ()]
        texts.append(text if text is not None else words[0] if len(words) == 1 else f"[{', '.join(words)}]")
    return np.array(texts, str)


def spread_extras(
    lists: pa.Array, only: str | None = None, *, widths: Mapping[str, int] | None = None
) -> dict[str, NDArray[Any]]:
    """An array per name, with a row per list. A name that ever holds text is text, with its numbers written out.

    `widths` settles that from more than these rows: 0 is text, and a name that it lacks is left out.
    """
    entries, (rows, _) = lists.flatten(), owners_of(lists)
    names = entries.field("name").dictionary_encode()
    codes = np.array(names.indices)
    places_by_code = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    spread = {}
    for name, mine in zip(names.dictionary.to_pylist(), places_by_code, strict=False):
        if only not in (None, name) or (widths is not None and name not in widths):
            continue
        own = entries.take(mine)
        owners, places = owners_of(own.field("value"))
        has_words = set(own.field("text").drop_null().unique().to_pylist()) - UNKNOWN_WORDS
        if widths[name] if widths else len(owners) and not has_words:
            spread[name] = np.full((len(lists), places.max(initial=0) + 1), np.nan)
            spread[name][rows[mine][owners], places] = as_numpy(own.field("value").flatten())
        else:
            texts = _as_texts(own)
            spread[name] = _unknown((len(lists),), texts.dtype)
            spread[name][rows[mine]] = texts
    return spread
