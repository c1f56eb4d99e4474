"""Typed keys that were stored before they were withheld: removing those that can go, and telling of the rest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.curation.read_log import FIRST_WITHHOLDING_VERSION, WITHHELD_KEY
from wildworld_assets.engine.migrations import with_current_keys
from wildworld_assets.engine.output import LATENTS, RETIRED, Output
from wildworld_assets.engine.receipts import Receipt
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.sources.inputs.names import is_character
from wildworld_assets.sources.inputs.spans import Span
from wildworld_assets.sources.inputs.withholding import (
    MOVEMENT_LETTERS,
    Interval,
    PlayEvidence,
    not_play,
    overlapping,
)
from wildworld_assets.storage import remove
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, PLAYER_INPUTS, SESSION_SUMMARIES
from wildworld_assets.tables.training import FRAME_CONTENTS, SAMPLE_CONTENTS
from wildworld_assets.versions.frozen import (
    SHARED_TABLES,
    VERSIONS,
    FrozenOutput,
    open_version,
    shared_key,
    version_names,
)
from wildworld_assets.wording import some_of

_NAMING_KEYS = (FRAME_CONTENTS, SAMPLE_CONTENTS, SESSION_SUMMARIES)
_WHY = "they may hold keys that were typed outside play"


def _may_hold_text(inputs: Receipt | None) -> bool:
    """Of a `player_inputs` table."""
    if inputs is None or int(with_current_keys(inputs.fingerprint)["code"]) >= FIRST_WITHHOLDING_VERSION:
        return False
    return any(map(is_character, set(inputs.metadata.get("keys", ())) - MOVEMENT_LETTERS - {"space"}))


def _has_characters_in(keys: pl.DataFrame, intervals: list[Interval]) -> bool:
    presses = keys.filter(x=1).select("start_us", "name").iter_rows()
    return any(is_character(name) and overlapping(intervals, time_us, time_us) for time_us, name in presses)


def _holds_typed_keys(live: Output, version: FrozenOutput, session: str) -> bool | None:
    """None if only the capture can tell, and no run has read it since."""
    frozen = version.receipt(PLAYER_INPUTS, session)
    if frozen is None or not _may_hold_text(frozen):
        return False
    now = live.receipt(PLAYER_INPUTS, session)
    was_read_again = now is not None and not _may_hold_text(now)
    if now and was_read_again and now.data_version == frozen.data_version:
        return False
    keys = version.read(PLAYER_INPUTS, session).filter(kind="key")
    rows = keys.select("start_us", "end_us", "name", "x").iter_rows()
    spans = [Span(start_us, end_us, "key", name, x, [start_us]) for start_us, end_us, name, x in rows]
    if _has_characters_in(keys, not_play(spans, PlayEvidence())):
        return True
    if was_read_again:
        withheld = live.read(PLAYER_INPUTS, session).filter(kind="withheld").select("start_us", "end_us")
        return _has_characters_in(keys, withheld.rows())
    spec = version.description(session)
    tells_of_focus = str(spec.log).endswith((".mcap", "inputs.csv")) or spec.game == "minecraft"
    return None if tells_of_focus else False


@dataclass(frozen=True)
class TypedKeys:
    """What to tell the user of a version."""

    message: str
    is_certain: bool


def typed_keys_in(live: Output, version: FrozenOutput) -> TypedKeys | None:
    """It reads the version, and never changes it."""
    verdicts = {
        session: _holds_typed_keys(live, version, session) for session in version.manifest["sessions"]
    }
    certain = [session for session, verdict in verdicts.items() if verdict]
    if not (sessions := certain or [session for session, verdict in verdicts.items() if verdict is None]):
        return None
    return TypedKeys(
        f"version {version.name} {'holds' if certain else 'may hold'} keys that were typed outside play, such as a "
        f"password, in {some_of(sessions, 5)}. A version never changes. To replace it, do `wildworld run` and "
        f"`wildworld freeze NEW_NAME`, then delete {live.store.uri(f'{VERSIONS}/{version.name}')} and every copy "
        "of its exports, and run once more, which removes its tables.",
        is_certain=bool(certain),
    )


def refuse_typed_keys(live: Output, version: FrozenOutput) -> str | None:
    """For whatever would copy a version's inputs or train on them. Gives a warning where it cannot be known."""
    found = typed_keys_in(live, version)
    if found and found.is_certain:
        raise UsageError(found.message)
    return found.message if found else None


def _outside_the_dataset(out: Output) -> Iterator[str]:
    """A session that has failed or gone cannot be read again. Should it return, these cost no decoding."""
    in_dataset = set(out.sessions(ALIGNED_SAMPLES))
    retired = {key.rpartition("/")[2].removesuffix(".parquet") for key in out.store.files(RETIRED)}
    for session in out.sessions(PLAYER_INPUTS):
        if session in in_dataset and session not in retired:
            continue
        is_unread = session not in in_dataset and _may_hold_text(out.receipt(PLAYER_INPUTS, session))
        states = out.receipt(ENGINE_STATES, session)
        if is_unread or (states and WITHHELD_KEY in states.metadata):
            yield from (f"{RETIRED}/{table.key(session)}" for table in _NAMING_KEYS)
        if is_unread:
            yield from (table.key(session) for table in (ENGINE_STATES, PLAYER_INPUTS))


def _shared_receipt(out: Output, key: str) -> Receipt | None:
    with suppress(OSError, KeyError, ValueError, pa.ArrowException), out.store.open(key) as file:
        return Receipt.in_footer(pq.ParquetFile(file), key)
    return None


def _of_deleted_versions(out: Output, versions: list[FrozenOutput]) -> list[str]:
    used = {
        shared_key(table, data_version)
        for version in versions
        for session in version.manifest["sessions"].values()
        for table, data_version in session["tables"].items()
    }
    unused = {
        table: sorted({f"{folder}/{file}" for file in out.store.files(folder)} - used)
        for table in (ENGINE_STATES, *_NAMING_KEYS, PLAYER_INPUTS)
        for folder in [f"{SHARED_TABLES}/{table.name}"]
    }
    if not any(_may_hold_text(_shared_receipt(out, key)) for key in unused[PLAYER_INPUTS]):
        return []
    return [key for keys in unused.values() for key in keys]


def _cached_for_training(out: Output) -> list[str]:
    """The windows' states and inputs, from before the first input was withheld. They cost no decoding."""
    tables = out.store.files(ENGINE_STATES.name)
    withheld_at_s = [
        tables[f"{session}.parquet"].modified_s
        for session in out.sessions(ENGINE_STATES)
        if (states := out.receipt(ENGINE_STATES, session)) and WITHHELD_KEY in states.metadata
    ]
    return [
        f"{LATENTS}/{key}"
        for key, file in out.store.files(LATENTS).items()
        if key.startswith("state-")
        and key.endswith(".npz")
        and file.modified_s < min(withheld_at_s, default=0)
    ]


def remove_typed_keys(out: Output) -> list[str]:
    """From all that reading the logs again does not replace. Gives a warning for each version that keeps some."""
    remove(out.store, list(_outside_the_dataset(out)), why=_WHY)
    try:
        versions = [open_version(out, name) for name in version_names(out)]
        found = [typed for version in versions if (typed := typed_keys_in(out, version))]
    except StorageError as error:
        # Nobody can say which tables a damaged version uses.
        return [str(error)]
    unused = _of_deleted_versions(out, versions)
    if found or unused:
        remove(out.store, [*_cached_for_training(out), *unused], why=_WHY)
    return [typed.message for typed in found]
