"""What a checkpoint was trained on: whether that still holds, and whether a benchmark's clip was part of it."""

from collections.abc import Iterable

from wildworld_assets.curation.windows import parse_clip_id
from wildworld_assets.dataset.versions import open_version
from wildworld_assets.errors import UsageError
from wildworld_assets.model.checkpoint import TrainedOn
from wildworld_assets.output.folder import Output
from wildworld_assets.output.tables import QR_TIMESTAMPS
from wildworld_assets.review.differences import compare, current_state, frozen_state
from wildworld_assets.wording import counted, listed, some_of


def _video_hash(out: Output, session: str) -> str | None:
    receipt = out.receipt(QR_TIMESTAMPS, session)
    return receipt.facts.get("content_hash") if receipt else None


def trained_on(out: Output, name: str) -> TrainedOn:
    version = open_version(out, name)
    sessions = [
        session for session, entry in version.manifest["sessions"].items() if entry["split"] == "train"
    ]
    videos = sorted(filter(None, {_video_hash(version, session) for session in sessions}))
    return TrainedOn(name=name, hash=version.manifest["hash"], train_sessions=sessions, train_videos=videos)


def leak_warning(out: Output, model: str, dataset: TrainedOn, clip_ids: Iterable[str]) -> str | None:
    sessions = [parse_clip_id(clip_id)[0] for clip_id in clip_ids]
    seen = {
        s for s in {*sessions} if s in dataset.train_sessions or _video_hash(out, s) in dataset.train_videos
    }
    if not seen:
        return None
    clips = counted(sum(session in seen for session in sessions), "clip")
    return (
        f"{model} was trained on version {dataset.name}, whose train split holds the footage of {clips} "
        f"of the benchmark ({some_of(sorted(seen), 5)}). Its scores there are too good."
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
    changes += [f"{counted(len(report['moved']), 'session')} moved between splits"] * bool(report["moved"])
    return f"{listed(changes)} since version {dataset.name}" if changes else None
