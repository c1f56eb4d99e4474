"""Which split a session is in, and the sessions that are one capture under two names."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from wildworld_assets.output.folder import Output
from wildworld_assets.output.tables import ALIGNED_SAMPLES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.thresholds import BenchThresholds, Split
from wildworld_assets.wording import listed


def _pictures(out: Output, session: str) -> str | None:
    receipt = out.receipt(QR_TIMESTAMPS, session)
    return f"{receipt.facts['content_hash']}@{receipt.facts['first_stamp_us']}" if receipt else None


def _kept_frames(out: Output, session: str) -> int:
    return judged.facts["kept_frames"] if (judged := out.receipt(FILTERED_SAMPLES, session)) else 0


def copies_among(out: Output, sessions: Iterable[str]) -> dict[str, list[str]]:
    """For each session with kept frames whose RGB stream and starting time others have too, those others."""
    by_pictures = defaultdict(list)
    for session in sessions:
        if _kept_frames(out, session):
            by_pictures[_pictures(out, session)].append(session)
    groups = [group for pictures, group in by_pictures.items() if pictures and len(group) > 1]
    # A few names are enough to say so, however many there are.
    return {
        session: [other for other in group[:4] if other != session] for group in groups for session in group
    }


def spare_copies(out: Output, sessions: Iterable[str]) -> list[str]:
    """All but one of each capture's names: the first of those that keep the most frames."""
    chosen: dict[str, str] = {}
    ranked = sorted(sessions, key=lambda session: (-_kept_frames(out, session), session))
    return [name for name in ranked if chosen.setdefault(_pictures(out, name) or name, name) != name]


def copy_warning(others: list[str]) -> str:
    return f"it is the same capture as {listed(others)}, and so counts twice. Remove or exclude one."


class Splits:
    """A session's split by its name, except that a copy of a held-out session is held out too."""

    def __init__(self, out: Output, bench: BenchThresholds) -> None:
        self._out, self._bench = out, bench

    @cached_property
    def _held_out_pictures(self) -> set[str | None]:
        # One that has failed is likely to come back, and its copy must not be trained on meanwhile.
        sessions = [*self._out.sessions(ALIGNED_SAMPLES), *self._out.failed_sessions()]
        return {_pictures(self._out, s) for s in sessions if split_of(s, self._bench) == "test"} - {None}

    def of(self, session: str) -> Split:
        if self._held_out_pictures and _pictures(self._out, session) in self._held_out_pictures:
            return "test"
        return split_of(session, self._bench)


def split_of(session: str, bench: BenchThresholds) -> Split:
    """From the name alone, so that adding sessions moves none."""
    position = int.from_bytes(hashlib.sha256(session.encode()).digest()[:6]) / 2**48
    return bench.pinned_splits.get(session, "test" if position < bench.test_share else "train")
