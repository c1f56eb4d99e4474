"""Which copy of shared footage is used: every other session's frames are put down as copies of it.

Sessions claim their footage in turn, and a claim spreads along the links to whatever is not claimed yet. So two
sessions need not have been compared, as long as each was found to be like a third.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from wildworld_assets.curation.duplicates.matching import Stretch
from wildworld_assets.curation.exclusions import LAST_TICK, Exclusion, exclusions_of
from wildworld_assets.curation.splits import Identity, identity_of
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import snapshot_in
from wildworld_assets.engine.project import Project, once_per_project
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, QR_TIMESTAMPS, RAW_STREAMS, SHARED_FOOTAGE

Frames = tuple[int, int]
"""The first and the last, inclusive."""
Cause = Literal["excluded", "test", "departed", "train"]

_ALL: Frames = (0, LAST_TICK)
# Shown where `min_copy_seconds` is null, and copies are kept.
_LISTED_SECONDS = 2
# Each link is rounded outwards, so a claim that comes round again has grown by a few frames.
_ROUNDING_FRAMES = 15
_WORDS: dict[Cause, str] = {
    "excluded": "a copy of excluded footage in {}",
    "test": "a copy of held-out footage in {}",
    "departed": "a copy of held-out footage in {}, which is not in the dataset now",
    "train": "a copy of footage in {}",
}


class Copy(NamedTuple):
    """Frames of a session that are not used, since they show these frames of another."""

    first_frame: int
    last_frame: int
    of_session: str
    of_first_frame: int
    of_last_frame: int
    cause: Cause
    """What the other is: `excluded` there, `test`, held out but `departed`, or `train`."""

    @property
    def message(self) -> str:
        return _WORDS[self.cause].format(self.of_session)


Links = Mapping[str, Sequence[tuple[str, Stretch]]]


def _mapped(part: Frames, own: Frames, other: Frames) -> Frames:
    """The frames of `other` that a part of `own` stands for."""
    scale = (other[1] - other[0] + 1) / (own[1] - own[0] + 1)
    first, stop = (part[0] - own[0]) * scale, (part[1] + 1 - own[0]) * scale
    return other[0] + math.floor(first), min(other[1], other[0] + math.ceil(stop) - 1)


def _outside(frames: Frames, taken: Iterable[Copy]) -> Iterator[Frames]:
    first, last = frames
    for copy in sorted(taken):
        if first < copy.first_frame <= last:
            yield first, copy.first_frame - 1
        if copy.first_frame <= last:
            first = max(first, copy.last_frame + 1)
    if first <= last:
        yield first, last


def _joined(copies: Iterable[Copy]) -> list[Copy]:
    """One stretch may have been reached in pieces, along several links."""
    joined: list[Copy] = []
    for copy in copies:
        last = joined[-1] if joined else None
        if (
            last
            and (copy.first_frame, copy.of_session, copy.cause)
            == (last.last_frame + 1, last.of_session, last.cause)
            and abs(copy.of_first_frame - last.of_last_frame) <= _ROUNDING_FRAMES
        ):
            joined[-1] = last._replace(
                last_frame=copy.last_frame, of_last_frame=max(copy.of_last_frame, last.of_last_frame)
            )
        else:
            joined.append(copy)
    return joined


class Claims:
    """Frames belong to the first session that claims them."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._taken: dict[str, list[Copy]] = defaultdict(list)

    def take(self, session: str, frames: Frames, cause: Cause) -> list[Copy]:
        """Gives the session those of its own frames that are free, and returns them."""
        own = [Copy(*free, session, *free, cause) for free in _outside(frames, self._taken[session])]
        self._taken[session] += own
        return own

    def spread(self, claims: Sequence[Copy], *, sparing: frozenset[str] = frozenset()) -> None:
        """Puts down every free copy of what one session has taken, but for those in the sessions of `sparing`."""
        queue = deque((claim.of_session, claim) for claim in claims)
        reached = {claim.of_session for claim in claims}
        while queue:
            session, claim = queue.popleft()
            for other, link in self._links[session]:
                shared = max(claim.first_frame, link.first_frame), min(claim.last_frame, link.last_frame)
                if shared[0] > shared[1] or other in sparing or other == claim.of_session:
                    continue
                there, origin = _mapped(shared, link[:2], link[2:4]), _mapped(shared, claim[:2], claim[3:5])
                for free in list(_outside(there, self._taken[other])):
                    if other not in reached or free == there or free[1] - free[0] >= _ROUNDING_FRAMES:
                        copy = Copy(*free, claim.of_session, *_mapped(free, there, origin), claim.cause)
                        self._taken[other].append(copy)
                        queue.append((other, copy))
                reached.add(other)

    def copies(self) -> dict[str, list[Copy]]:
        return {
            session: others
            for session, taken in self._taken.items()
            if (others := _joined(sorted(copy for copy in taken if copy.of_session != session)))
        }


@dataclass(frozen=True)
class SharedFootage:
    copies: dict[str, list[Copy]]
    """By session, in order of frames."""
    sessions: set[str]
    """All whose copies may change when another session does."""


def _stored_links(out: Output, least_seconds: float) -> tuple[Links, set[str]]:
    """In both directions, and the sessions that have any, or had before the other's video was replaced."""
    found = {
        name: receipt.metadata
        for name in out.sessions(SHARED_FOOTAGE)
        if (receipt := out.receipt(SHARED_FOOTAGE, name))
    }
    links: dict[str, list[tuple[str, Stretch]]] = defaultdict(list)
    first_names: dict[str, str] = {}
    for name, metadata in found.items():
        own = [
            (other, link)
            for other, version, *fields in metadata["links"]
            if found.get(other, {}).get("version") == version
            and (link := Stretch(*fields)).seconds >= least_seconds
        ]
        if (twin := first_names.setdefault(metadata["capture_hash"], name)) != name:
            last = metadata["frames"] - 1
            own.insert(0, (twin, Stretch(0, last, 0, last, math.inf)))
        for other, link in own:
            links[name].append((other, link))
            links[other].append((name, link.swapped))
    return links, {*links, *(name for name, metadata in found.items() if metadata["links"])}


def aligned_pairs(out: Output, session: str) -> pl.DataFrame:
    """`tick` and `frame`, also of a session that has left the dataset. Empty if it never was aligned."""
    for open_table in (out.parquet, out.retired_parquet):
        with suppress(FileNotFoundError), open_table(ALIGNED_SAMPLES, session) as parquet:
            return pl.DataFrame(parquet.read(["tick", "frame"]))
    return ALIGNED_SAMPLES.empty().select("tick", "frame")


def _excluded_frames(out: Output, session: str, entries: Sequence[Exclusion]) -> Iterator[Frames]:
    pairs = aligned_pairs(out, session) if entries else pl.DataFrame()
    for entry in entries:
        if (entry.first_tick, entry.last_tick) == _ALL and not entry.sample_id:
            yield _ALL
        elif len(
            frames := pairs.filter(pl.col("tick").is_between(entry.first_tick, entry.last_tick))["frame"]
        ):
            yield frames[0], frames[-1]


def _richness(out: Output, session: str) -> tuple[int, int, int]:
    """Its streams, pixels and frames."""
    scan, streams = (out.receipt(table, session) for table in (QR_TIMESTAMPS, RAW_STREAMS))
    if scan is None or streams is None:
        return 0, 0, 0
    return (
        streams.metadata["streams"],
        scan.metadata["width"] * scan.metadata["height"],
        scan.metadata["frames"],
    )


def _claim_all(project: Project, out: Output, links: Links) -> Claims:
    bench, claims = project.thresholds.bench, Claims(links)
    identities: dict[str, Identity] = {name: identity_of(out, name) for name in sorted(links)}
    there = {
        name for name, one in list_captures(project.captures, allow_empty=True).items() if not one.is_waiting
    }
    usable = there.intersection(out.sessions(ALIGNED_SAMPLES))
    renamed = {name for one in identities.values() for name in one.former_names} - there

    excluded = []
    for name, identity in identities.items():
        entries = [
            entry for own in (*identity.former_names, name) for entry in exclusions_of(project).get(own, [])
        ]
        excluded += [claims.take(name, frames, "excluded") for frames in _excluded_frames(out, name, entries)]
    for taken in excluded:
        claims.spread(taken)

    ranked = sorted(identities, key=lambda name: _richness(out, name), reverse=True)
    held_out = {name for name, identity in identities.items() if identity.split(bench) == "test"} - renamed
    # A pin overrules a held-out session that has been removed. One that has only failed is likely to come back.
    pinned = frozenset(bench.pinned_splits)
    turns: list[tuple[set[str], Cause]] = [
        (held_out & usable, "test"),
        (held_out - usable, "departed"),
        (usable - held_out, "train"),
    ]
    for names, cause in turns:
        for name in filter(names.__contains__, ranked):
            claims.spread(claims.take(name, _ALL, cause), sparing=frozenset() if name in there else pinned)
    return claims


@once_per_project
def shared_footage(project: Project) -> SharedFootage:
    """The copies in the dataset as it is now, from receipts. They are listed even if the thresholds keep them."""
    out = snapshot_in(project)
    links, sessions = _stored_links(out, project.thresholds.filters.min_copy_seconds or _LISTED_SECONDS)
    return SharedFootage(_claim_all(project, out, links).copies() if links else {}, sessions)


def copies_to_reject(project: Project, session: str) -> list[Copy]:
    """The session's copies, unless the thresholds keep them."""
    if project.thresholds.filters.min_copy_seconds is None:
        return []
    return shared_footage(project).copies.get(session, [])
