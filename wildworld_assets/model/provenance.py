"""What a checkpoint was trained on: whether that still holds, and whether a benchmark's clip was part of it."""

from collections.abc import Collection, Iterable

from wildworld_assets.curation.splits import identity_of
from wildworld_assets.curation.timeline import parse_clip_id
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.model.checkpoint import TrainedOn
from wildworld_assets.tables.curation import QR_TIMESTAMPS
from wildworld_assets.versions.diff import compare, current_state, frozen_state
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.wording import counted, listed, some_of


def _video_hash(out: Output, session: str) -> str | None:
    receipt = out.receipt(QR_TIMESTAMPS, session)
    return receipt.metadata.get("content_hash") if receipt else None


def trained_on(out: Output, name: str) -> TrainedOn:
    """What a checkpoint records of the version `name`: its hash, and its train split's sessions and videos."""
    version = open_version(out, name)
    sessions = [
        session for session, entry in version.manifest["sessions"].items() if entry["split"] == "train"
    ]
    videos = sorted(filter(None, {_video_hash(version, session) for session in sessions}))
    return TrainedOn(name=name, hash=version.manifest["hash"], train_sessions=sessions, train_videos=videos)


def leaked_clips(out: Output, dataset: TrainedOn, clip_ids: Iterable[str]) -> list[str]:
    """Those whose session, under any name, was in the train split."""
    session_of = {clip_id: parse_clip_id(clip_id)[0] for clip_id in clip_ids}
    names, videos = set(dataset.train_sessions), set(dataset.train_videos)
    seen = {
        session
        for session in set(session_of.values())
        if names & {session, *identity_of(out, session).former_names} or _video_hash(out, session) in videos
    }
    return [clip_id for clip_id, session in session_of.items() if session in seen]


def leak_in_words(dataset: TrainedOn, leaked: Collection[str]) -> str:
    """The message for a model whose training `dataset` held the `leaked` clips."""
    sessions = sorted({parse_clip_id(clip_id)[0] for clip_id in leaked})
    return (
        f"it was trained on version {dataset.name}, whose train split holds the footage of "
        f"{counted(len(leaked), 'clip')} of the benchmark ({some_of(sessions, 5)}). Put those sessions back "
        "in the train split with bench.pinned_splits, or train again."
    )


def why_outdated(out: Output, dataset: TrainedOn) -> str | None:
    """How the dataset differs now from that version."""
    try:
        version = frozen_state(out, dataset.name)
    except UsageError:
        return f"version {dataset.name} is not in this output"
    if version.settings["hash"] != dataset.hash:
        return f"{dataset.name} names another version in this output"
    report = compare(version, current_state(out))
    changes = [
        f"{counted(len(report[k]), 'sample')} {k}" for k in ("added", "removed", "changed") if report[k]
    ]
    if report["moved"]:
        changes.append(f"{counted(len(report['moved']), 'session')} moved between splits")
    return f"{listed(changes)} since version {dataset.name}" if changes else None
