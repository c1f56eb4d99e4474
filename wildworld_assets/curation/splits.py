"""Which split a session is in, and the sessions that are one capture under two names."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property

from wildworld_assets.config.thresholds import BenchThresholds, Split
from wildworld_assets.curation.timeline import parse_clip_id
from wildworld_assets.engine.output import RETIRED, Output
from wildworld_assets.engine.project import Project, once_per_project
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, FILTERED_SAMPLES, QR_TIMESTAMPS, RAW_STREAMS
from wildworld_assets.wording import did_you_mean

_REPLACED = f"{RETIRED}/replaced"
_SUGGESTIONS = 20


@dataclass(frozen=True)
class Identity:
    """All that decides a session's split, but for the thresholds."""

    name: str
    pictures: str | None = None
    """The same for one capture under any name. None until it has been scanned."""
    former_names: list[str] = field(default_factory=list)
    """Oldest first."""
    declared_split: Split | None = None

    def split(self, bench: BenchThresholds) -> Split:
        """A pin on any of its names goes first. Otherwise a renamed session is drawn by its first name."""
        names = [*self.former_names, self.name]
        for name in reversed(names):
            if name in bench.pinned_splits:
                return bench.pinned_splits[name]
        return self.declared_split or split_of(names[0], bench)


def pictures_id(content_hash: str, first_stamp_us: int | None) -> str:
    """What identifies a capture under any name: its RGB stream and its starting time."""
    return f"{content_hash}@{first_stamp_us}"


def identity_of(out: Output, session: str) -> Identity:
    """From the session's stored scan."""
    scan, streams = out.receipt(QR_TIMESTAMPS, session), out.receipt(RAW_STREAMS, session)
    return Identity(
        session,
        pictures_id(scan.metadata["content_hash"], scan.metadata["first_stamp_us"]) if scan else None,
        scan.metadata.get("former_names", []) if scan else [],
        streams.metadata.get("declared_split") if streams else None,
    )


def remember_replaced(out: Output, identity: Identity) -> None:
    """Before other pictures are measured under its name, since its own may come back under another."""
    out.write_document(f"{_REPLACED}/{digest([identity.name, identity.pictures])}.json", asdict(identity))


def replaced_identities(out: Output) -> Iterator[Identity]:
    """Those of captures whose name has since been given to other pictures."""
    for file in out.store.files(_REPLACED):
        if document := out.read_document(f"{_REPLACED}/{file}"):
            yield Identity(**document)


def identities_by_pictures(out: Output) -> dict[str | None, list[Identity]]:
    """Of every capture that the output has ever scanned."""
    measured = [identity_of(out, session) for session in out.sessions(QR_TIMESTAMPS)]
    by_pictures = defaultdict(list)
    for identity in (*measured, *replaced_identities(out)):
        by_pictures[identity.pictures].append(identity)
    return dict(by_pictures)


def _kept_frames(out: Output, session: str) -> int:
    return judged.metadata["kept_frames"] if (judged := out.receipt(FILTERED_SAMPLES, session)) else 0


def spare_copies(out: Output, sessions: Iterable[str]) -> list[str]:
    """All but one of each capture's names: the first of those that keep the most frames."""
    chosen: dict[str, str] = {}
    ranked = sorted(sessions, key=lambda session: (-_kept_frames(out, session), session))
    return [
        name for name in ranked if chosen.setdefault(identity_of(out, name).pictures or name, name) != name
    ]


class Splits:
    """A session's own split, except that a held-out capture under a second name is held out too, if it is kept."""

    def __init__(self, out: Output, bench: BenchThresholds) -> None:
        self._out, self._bench = out, bench

    @cached_property
    def _measured(self) -> dict[str, Identity]:
        return {session: identity_of(self._out, session) for session in self._out.sessions(QR_TIMESTAMPS)}

    def _held_out_among(self, identities: Iterable[Identity]) -> set[str | None]:
        return {one.pictures for one in identities if one.split(self._bench) == "test"} - {None}

    @cached_property
    def _held_out_now(self) -> set[str | None]:
        # One that has failed is likely to come back, and its copy must not be trained on meanwhile.
        present = {*self._out.sessions(ALIGNED_SAMPLES), *self._out.failed_sessions()}
        return self._held_out_among(one for name, one in self._measured.items() if name in present)

    @cached_property
    def _held_out_ever(self) -> set[str | None]:
        return self._held_out_among([*self._measured.values(), *replaced_identities(self._out)])

    def of(self, session: str) -> Split:
        identity = self._measured.get(session) or identity_of(self._out, session)
        # A pin overrules a copy that has left the dataset, and no other.
        is_pinned = session in self._bench.pinned_splits
        held_out = self._held_out_now if is_pinned else self._held_out_ever
        follows = identity.pictures in held_out and _kept_frames(self._out, session)
        return "test" if follows else identity.split(self._bench)


@once_per_project
def splits_of(project: Project) -> Splits:
    """The splits under the project's thresholds."""
    return Splits(project.out, project.thresholds.bench)


def own_split(out: Output, session: str, bench: BenchThresholds) -> Split:
    """Whatever its copies are, so it is known as soon as the session has been scanned."""
    return identity_of(out, session).split(bench)


def split_of(session: str, bench: BenchThresholds) -> Split:
    """From the name alone, so that adding sessions moves none."""
    position = int.from_bytes(hashlib.sha256(session.encode()).digest()[:6]) / 2**48
    return bench.pinned_splits.get(session, "test" if position < bench.test_share else "train")


def _scanned(project: Project) -> set[str]:
    """A pin on one that has left still holds for its capture under a new name."""
    return set(project.out.sessions(QR_TIMESTAMPS)) if project.thresholds.bench.pinned_splits else set()


def unmatched_settings(project: Project, sessions: Collection[str]) -> Iterator[str]:
    """A warning for each pin that names none of `sessions`. Such a session may yet arrive."""
    bench = project.thresholds.bench
    named = {
        "bench.pinned_splits": bench.pinned_splits.keys() - _scanned(project),
        "bench.pinned_clips": {parse_clip_id(clip)[0] for clip in bench.pinned_clips},
        "bench.excluded_clips": {parse_clip_id(clip)[0] for clip in bench.excluded_clips},
    }
    for setting, names in named.items():
        for count, name in enumerate(sorted(set(names) - set(sessions))):
            suggestion = did_you_mean(name, sessions) if count < _SUGGESTIONS else ""
            yield f"{setting} names {name}, which is not a session{suggestion}."
