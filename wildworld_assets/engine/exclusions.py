"""The sessions and ticks that the entries of exclusions.yaml mean. One that means none stops the run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import polars as pl
import pyarrow as pa

from wildworld_assets.capture.root import list_captures
from wildworld_assets.errors import UsageError
from wildworld_assets.output.exclusions import EXCLUSIONS_KEY, LAST_TICK, Exclusion
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import decode_document
from wildworld_assets.output.snapshot import OutputSnapshot
from wildworld_assets.output.splits import identities_by_pictures, identity_of
from wildworld_assets.output.tables import FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.output.writer import RECEIPT_KEY
from wildworld_assets.slips import did_you_mean
from wildworld_assets.storage import Store

EXCLUDED_SAMPLES = "excluded_samples"
"""The fact of `filtered_samples` that keeps each one's last tick, so that other thresholds exclude the same."""


class _Names:
    def __init__(self, sessions: Collection[str]) -> None:
        self.sessions = sessions
        self._by_lower_case = defaultdict(list)
        for session in sessions:
            self._by_lower_case[session.casefold()].append(session)

    def find(self, typed: str) -> str | None:
        """Letter case does not matter, unless two sessions differ in nothing else."""
        if typed in self.sessions:
            return typed
        alike = self._by_lower_case.get(typed.strip().casefold(), [])
        return alike[0] if len(alike) == 1 else None


def _last_ticks(out: Output, session: str) -> dict[int, int]:
    """Of the samples that the session last had, by their first ticks."""
    for open_table in (out.parquet, out.retired_parquet):
        with suppress(FileNotFoundError, pa.ArrowException), open_table(FILTERED_SAMPLES, session) as parquet:
            facts = decode_document(parquet.metadata.metadata[RECEIPT_KEY], session)["facts"]
            samples = pl.DataFrame(parquet.read(["first_tick", "last_tick"]))
            return dict([*samples.iter_rows(), *facts.get(EXCLUDED_SAMPLES, [])])
    return {}


def _of_sample(out: Output, entry: Exclusion, session: str, first_tick: int) -> Exclusion:
    if (entry.first_tick, entry.last_tick) != (0, LAST_TICK):
        raise UsageError(
            f"{EXCLUSIONS_KEY} gives ticks with the sample {entry.session}. Give the sample alone, "
            f"or the ticks with its session, {session}."
        )
    last_ticks = _last_ticks(out, session)
    if first_tick not in last_ticks and out.receipt(FILTERED_SAMPLES, session):
        raise UsageError(
            f"{EXCLUSIONS_KEY} names {entry.session}, but no sample of {session} starts at tick {first_tick:,}. "
            "Correct it, or give the session with first_tick and last_tick."
        )
    # Before a session's first run, the filters find where the sample ends.
    ticks = {"first_tick": first_tick, "last_tick": last_ticks.get(first_tick, LAST_TICK)}
    return entry.model_copy(update={"session": session, "sample_id": entry.session, **ticks})


def _resolved(out: Output, entry: Exclusion, names: _Names) -> Exclusion:
    if session := names.find(entry.session):
        return entry.model_copy(update={"session": session})
    sample = re.fullmatch(r"(.+)-(\d{7,18})", entry.session.strip())
    if sample and (session := names.find(sample[1])):
        return _of_sample(out, entry, session, int(sample[2]))
    hint = did_you_mean(sample[1] if sample else entry.session, names.sessions)
    raise UsageError(
        f"{EXCLUSIONS_KEY} names {entry.session}, which is neither a session nor a sample{hint}. "
        "Correct or remove that entry."
    )


def _heirs(out: Output, departed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each of these sessions, with each other name that its capture has."""
    if departed:
        by_pictures = identities_by_pictures(OutputSnapshot(out.store))
        for session in departed:
            for other in by_pictures.get(identity_of(out, session).pictures, []):
                if other.name != session and identity_of(out, other.name).pictures == other.pictures:
                    yield session, other.name


def resolve_exclusions(out: Output, captures: Store) -> dict[str, list[Exclusion]]:
    """By session. An entry may name a session that has left, and then holds for its capture under a new name."""
    if not (entries := out.exclusions()):
        return {}
    present = list_captures(captures, allow_empty=True).keys()
    names = _Names({*present, *out.sessions(QR_TIMESTAMPS)})
    by_session = defaultdict(list)
    for entry in entries:
        resolved = _resolved(out, entry, names)
        by_session[resolved.session].append(resolved)
    departed = {session: list(own) for session, own in by_session.items() if session not in present}
    for session, heir in _heirs(out, departed):
        by_session[heir] += departed[session]
    return dict(by_session)
