"""What an export that spans sessions was made from, and whether the dataset still bears that out."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import xxhash
from pydantic import BaseModel

from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.read_log import WITHHELD_KEY
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.engine.batch import _is_a_settings_fault
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, PLAYER_INPUTS, QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CONTENTS

Span = tuple[int, int]
"""A first and a last tick."""

TYPED = "keys that were typed outside play"
LEFT = "a session that has left the dataset"
MOVED = "a session that is now held out, or no longer is"
RELABELLED = "a session whose log, inputs or video have changed"
REALIGNED = "pictures that now belong to other ticks"
NOT_KEPT = "footage that is now excluded or rejected"


class Origin(BaseModel):
    """A session as it was. An empty field is unknown, and so differs from any."""

    split: str = ""
    states: str = ""
    pictures: str = ""
    aligned: str = ""
    kept: str = ""


class Options(BaseModel):
    """What a user asked of one export."""

    where: str | None = None
    clips: dict[str, Any] = {}
    """Keys of the thresholds' `clips` section. LeRobot takes its rate and size from these, and from them alone."""
    seed: int = 0
    shard_mb: float = 500.0


class Contents(BaseModel):
    """Stored with the export before any footage is."""

    options: Options = Options()
    origins: dict[str, Origin] = {}
    """Of every session of the dataset, since each gives the names of its keys to the others' columns."""
    spans: dict[str, list[Span]] = {}
    """By session, the samples that the export's footage lies in."""
    pairs: dict[str, str] = {}
    """By session, a hash of the frame that each tick of those samples has."""
    finished: bool = False

    @classmethod
    def of(cls, project: Project, samples: Iterable[tuple[str, int, int]]) -> "Contents":
        """The contents of an export of `samples`, each a session with a first and a last tick."""
        spans: dict[str, list[Span]] = {}
        for session, first_tick, last_tick in samples:
            spans.setdefault(session, []).append((first_tick, last_tick))
        origins = {session: origin_of(project, session) for session in project.out.sessions(SAMPLE_CONTENTS)}
        pairs = {session: _pairs(project, session, own) for session, own in spans.items()}
        return cls(origins=origins, spans=spans, pairs=pairs)


def _pairs(project: Project, session: str, spans: list[Span]) -> str:
    aligned = project.out.read(ALIGNED_SAMPLES, session, ["tick", "frame"])
    ticks, hasher = aligned["tick"].to_numpy(), xxhash.xxh3_64()
    for first, last in spans:
        rows = aligned[ticks.searchsorted(first) : ticks.searchsorted(last, side="right")]
        hasher.update(rows.to_numpy().tobytes())
    return hasher.hexdigest()


def _version(project: Project, table: Table, session: str) -> str:
    return receipt.data_version if (receipt := project.out.receipt(table, session)) else ""


def origin_of(project: Project, session: str) -> Origin:
    """The session's split and the versions of its tables, as they are now."""
    scan = project.out.receipt(QR_TIMESTAMPS, session)
    metadata = scan.metadata if scan else {}
    stream_properties = metadata.get("traits", {}).get("rgb", [])
    return Origin(
        split=splits_of(project).of(session),
        states=_version(project, ENGINE_STATES, session),
        pictures=digest(
            [metadata.get("content_hash"), metadata.get("width"), metadata.get("height"), stream_properties]
        ),
        aligned=_version(project, ALIGNED_SAMPLES, session),
        kept=_version(project, SAMPLE_CONTENTS, session),
    )


def had_input_withheld(project: Project, session: str) -> bool:
    """Whether keys that were typed outside play were taken out of the session's log.

    A log that cannot be read again, and may hold typed keys, loses its table.
    """
    receipt = project.out.receipt(ENGINE_STATES, session)
    return receipt is None or bool(receipt.metadata.get(WITHHELD_KEY))


def overlaps_exclusion(project: Project, session: str, first_tick: int, last_tick: int) -> bool:
    """Whether exclusions.yaml names any of these ticks.

    For a session that cannot be seen, which no filter has judged again.
    """
    exclusions = exclusions_of(project).get(session, [])
    return any(entry.first_tick <= last_tick and first_tick <= entry.last_tick for entry in exclusions)


class Audit:
    """Compares an export's contents with the dataset, from receipts and small tables alone."""

    def __init__(self, project: Project, contents: Contents) -> None:
        self.project, self.contents = project, contents
        self._present = set(project.out.sessions(SAMPLE_CONTENTS))
        self.kept_spans = cache(self._kept_spans)
        missing = contents.spans.keys() - self._present
        folders = set(project.captures.names()) if missing else set()
        self.unseen = {session for session in missing if self._cannot_be_seen(session, folders)}
        """These keep their exports: a disk may not be mounted, or a description may have a typo."""
        self.origins = {session: self._origin(session) for session in contents.origins}
        self.changed = {
            session: now
            for session, now in self.origins.items()
            if now != contents.origins[session] and (session in contents.spans or self._was_typed_in(session))
        }

    def _cannot_be_seen(self, session: str, folders: set[str]) -> bool:
        capture = capture_at(self.project.captures, session)
        if capture.is_waiting:
            return session in folders
        failure = self.project.out.failure(session)
        step = self.project.graph.step_of.get(failure.stage) if failure else None
        try:
            if not all(map(capture.has, capture.spec.files.values())):
                return True
            return step is None or _is_a_settings_fault(self.project.session(capture), step)
        except (WildWorldError, FileNotFoundError):
            return True

    def _origin(self, session: str) -> Origin:
        now = origin_of(self.project, session)
        if session in self.unseen:
            now.aligned = self.contents.origins[session].aligned
            now.kept = digest(repr(exclusions_of(self.project).get(session)))
        return now

    def _was_typed_in(self, session: str) -> bool:
        is_changed = self.origins[session].states != self.contents.origins[session].states
        return is_changed and had_input_withheld(self.project, session)

    def _kept_spans(self, session: str) -> list[Span]:
        if session in self.unseen:
            return self.contents.spans[session]
        if session not in self._present:
            return []
        return self.project.out.read(SAMPLE_CONTENTS, session, ["first_tick", "last_tick"]).rows()

    def is_kept(self, session: str, first_tick: int, last_tick: int) -> bool:
        """Whether these ticks still lie within one kept sample."""
        if session in self.unseen and overlaps_exclusion(self.project, session, first_tick, last_tick):
            return False
        return any(first <= first_tick and last_tick <= last for first, last in self.kept_spans(session))

    def _has_its_pairs(self, session: str) -> bool:
        spans = self.contents.spans.get(session, [])
        if session not in self._present:
            return False
        return _pairs(self.project, session, spans) == self.contents.pairs.get(session)

    def _fault(self, session: str) -> str | None:
        before, now = self.contents.origins[session], self.origins[session]
        faults = {
            LEFT: session not in self._present and session not in self.unseen,
            TYPED: self._was_typed_in(session),
            MOVED: before.split not in ("", now.split),
            RELABELLED: (before.states, before.pictures) != (now.states, now.pictures),
            NOT_KEPT: not all(self.is_kept(session, *span) for span in self.contents.spans.get(session, [])),
            REALIGNED: before.aligned != now.aligned and not self._has_its_pairs(session),
        }
        return next((fault for fault, applies in faults.items() if applies), None)

    @cached_property
    def faults(self) -> dict[str, str]:
        """By session, the gravest thing that the export holds of it."""
        return {session: fault for session in self.changed if (fault := self._fault(session))}

    def afterwards(self, sessions: Iterable[str]) -> Contents:
        """The contents once all is fixed, and footage of these sessions remains."""
        spans = {
            session: self.kept_spans(session) if session in self.faults else self.contents.spans[session]
            for session in sorted(sessions)
        }
        pairs = {
            session: _pairs(self.project, session, own)
            if session in self.faults and session in self._present
            else self.contents.pairs.get(session, "")
            for session, own in spans.items()
        }
        origins = self.contents.origins | self.changed
        return self.contents.model_copy(update={"origins": origins, "spans": spans, "pairs": pairs})

    @cached_property
    def played_keys(self) -> set[str] | None:
        """The names that may stay among the columns of inputs. None if no session has lost typed keys."""
        if not any(map(self._was_typed_in, self.changed)):
            return None
        receipts = (self.project.out.receipt(PLAYER_INPUTS, session) for session in self.contents.origins)
        return {key for receipt in receipts if receipt for key in receipt.metadata.get("keys", [])}
