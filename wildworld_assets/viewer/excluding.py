"""Exclusions as the browser shows them: which the dataset has yet to follow, and the run that applies them."""

import signal
import subprocess
import sys
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from threading import Lock

import polars as pl
from pydantic import BaseModel, Field, model_validator

from wildworld_assets.curation.editing_exclusions import add_exclusion, remove_exclusion
from wildworld_assets.curation.exclusions import (
    EXCLUSIONS_KEY,
    LAST_TICK,
    Exclusion,
    SessionNames,
    exclusions_content,
    exclusions_key,
    heirs_of,
    parse_exclusions,
    read_exclusions,
    resolve_exclusion,
)
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import ENGINE_STATES, QR_TIMESTAMPS
from wildworld_assets.viewer.snapshot import Json, NotFoundError, Snapshot

_MOST_NOTE_CHARACTERS = 2000
_LOG_CHARACTERS = 4000


class ReadOnlyError(WildWorldError):
    """A frozen version was asked to change."""


class NewExclusion(BaseModel, extra="forbid", strict=True):
    session: str
    first_tick: int = Field(default=0, ge=0, le=LAST_TICK)
    last_tick: int = Field(default=LAST_TICK, ge=0, le=LAST_TICK)
    note: str = Field(max_length=_MOST_NOTE_CHARACTERS)

    @model_validator(mode="after")
    def _is_usable(self) -> "NewExclusion":
        if self.last_tick < self.first_tick:
            raise ValueError("last_tick is before first_tick")
        if not self.note.strip():
            raise ValueError("the note must say why this is left out")
        return self


def check_not_frozen(snapshot: Snapshot) -> None:
    if snapshot.version:
        raise ReadOnlyError(
            f"version {snapshot.version} is frozen, and read-only. To exclude, view the dataset without --dataset."
        )


def _id_of(entry: Exclusion) -> str:
    return digest(entry.model_dump())


def exclude(snapshot: Snapshot, new: NewExclusion) -> Json:
    """Writes nothing that the next run would stop at."""
    snapshot.check_session(new.session)
    log = snapshot.out.receipt(ENGINE_STATES, new.session)
    if log and new.first_tick >= (ticks := log.metadata["ticks"] + log.metadata["torn_lines"]):
        raise UsageError(f"first_tick is {new.first_tick:,}, but {new.session} ends at tick {ticks - 1:,}.")
    add_exclusion(snapshot.out.store, entry := Exclusion(**new.model_dump()))
    return {"id": _id_of(entry), **new.model_dump(exclude_unset=True)}


def undo(snapshot: Snapshot, entry_id: str) -> None:
    store = snapshot.out.store
    if (entry := next((e for e in read_exclusions(store) if _id_of(e) == entry_id), None)) is None:
        raise NotFoundError(f"{EXCLUSIONS_KEY} no longer has that entry.")
    remove_exclusion(store, entry)


def _is_pending(snapshot: Snapshot, entry: Exclusion, others: pl.DataFrame) -> bool:
    """Whether any frame of its ticks is still in one of these samples, which are not excluded."""
    reached = others.filter(pl.col("first_tick") <= entry.last_tick, pl.col("last_tick") >= entry.first_tick)
    for first, last in reached.select("first_tick", "last_tick").iter_rows():
        if entry.first_tick <= first or last <= entry.last_tick:
            return True
        # A log that is faster than its video has ticks with no frame.
        if snapshot.frames(entry.session)["tick"].is_between(entry.first_tick, entry.last_tick).any():
            return True
    return False


def _to_restore(snapshot: Snapshot, by_session: dict[str, list[Exclusion]]) -> list[Json]:
    """The excluded samples that no entry asks for any more."""
    departed = [session for session in by_session if session not in snapshot.splits]
    for session, heir in heirs_of(snapshot.out, departed):
        by_session[heir] += by_session[session]
    excluded = snapshot.samples.drop_nulls("note").select(
        "sample_id", "session", "first_tick", "last_tick", "note"
    )
    return [
        sample
        for sample in excluded.iter_rows(named=True)
        if not any(
            entry.first_tick <= sample["first_tick"] and sample["last_tick"] <= entry.last_tick
            for entry in by_session[sample["session"]]
        )
    ]


@lru_cache(1)
def _listed(snapshot: Snapshot, content: bytes, source: str) -> Json:
    typed = parse_exclusions(content, source)
    names = SessionNames(snapshot.splits)
    if any(entry.session not in snapshot.splits for entry in typed):
        names = SessionNames({*snapshot.splits, *snapshot.out.sessions(QR_TIMESTAMPS)})
    not_excluded = snapshot.samples.filter(pl.col("note").is_null()).select(
        "session", "first_tick", "last_tick"
    )
    entries, by_session = [], defaultdict(list)
    for as_typed in typed:
        entry, problem = as_typed, None
        try:
            entry = resolve_exclusion(snapshot.out, as_typed, names)
        except UsageError as error:
            problem = str(error)
        by_session[entry.session].append(entry)
        entries.append(
            {
                "id": _id_of(as_typed),
                "session": entry.session,
                "first_tick": entry.first_tick,
                "last_tick": None if entry.last_tick == LAST_TICK else entry.last_tick,
                "note": entry.note,
                "pending": _is_pending(snapshot, entry, not_excluded.filter(session=entry.session)),
                "problem": problem,
            }
        )
    return {"exclusions": entries, "to_restore": _to_restore(snapshot, by_session), "problem": None}


def list_exclusions(snapshot: Snapshot) -> Json:
    """The file's entries, the samples that a run would take back, and what is wrong with the file, if anything."""
    nothing: Json = {"exclusions": [], "to_restore": [], "problem": None}
    if snapshot.version:
        return nothing
    store = snapshot.out.store
    try:
        key = exclusions_key(store) or EXCLUSIONS_KEY
        return _listed(snapshot, exclusions_content(store, key), store.uri(key))
    except UsageError as error:
        return nothing | {"problem": str(error)}


class Runner:
    """`wildworld run`, in a process of its own, so that the browser never loads Dagster. One at a time."""

    def __init__(self, out: str, log: Path) -> None:
        self._out, self._log, self._lock = out, log, Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        # -P keeps the current folder off the import path.
        wildworld = [sys.executable, "-P", "-c", "from wildworld_assets.cli import main; main()"]
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                with self._log.open("wb") as log:
                    self._process = subprocess.Popen(
                        [*wildworld, "run", "--out", self._out],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=log,
                        # So that Ctrl-C reaches it once, from `stop`.
                        start_new_session=True,
                    )

    def status(self) -> Json:
        if self._process is None or (exit_status := self._process.poll()) is None:
            return {"state": "running" if self._process else "idle", "log": ""}
        log = self._log.read_text("utf-8", errors="replace")[-_LOG_CHARACTERS:]
        return {"state": "failed" if exit_status else "done", "log": log}

    def stop(self) -> None:
        """The next run goes on from where this one was."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
