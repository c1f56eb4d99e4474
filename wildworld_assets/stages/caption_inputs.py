"""What the caption stages and their cost estimate both read from a session."""

from collections.abc import Generator, Sequence

import polars as pl

from wildworld_assets.captions.models import jpeg
from wildworld_assets.captions.recipe import Recipe
from wildworld_assets.captions.shots import SHORT_SIDE_PIXELS, Shot, plan_shots
from wildworld_assets.captions.summaries import Passage
from wildworld_assets.curation.segments import SEGMENT_KEY, action_segments, in_whole_runs
from wildworld_assets.output.tables import QR_TIMESTAMPS
from wildworld_assets.stages.session import Session
from wildworld_assets.video.pictures import Selection
from wildworld_assets.video.reader import FrameAddress


def cache_scope(session: Session) -> str:
    """By the pictures, so that a renamed or copied capture keeps its captions."""
    return f"captions/{session.facts(QR_TIMESTAMPS)['content_hash']}"


def segments_and_frames(session: Session) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The session's `action_segments`, and the number of each frame in them."""
    segments, frames = [], []
    for piece in in_whole_runs(session.kept_in_pieces(), SEGMENT_KEY):
        segments.append(action_segments(piece))
        frames.append(piece.select("frame"))
    return pl.concat(segments), pl.concat(frames)


def session_shots(
    session: Session, segments: pl.DataFrame, frames: pl.DataFrame, recipe: Recipe
) -> list[Shot]:
    return plan_shots(segments, frames["frame"], session.states(), session.spec, recipe)


def sample_passages(segments: pl.DataFrame, fps: float) -> dict[str, list[Passage]]:
    """Of the samples whose segments all have captions. Any other's summary would be paid for again."""
    passages: dict[str, list[Passage]] = {}
    whole = segments.filter(pl.col("caption").is_not_null().all().over("sample_id")).sort("first_tick")
    for sample_id, frames, caption in whole.select("sample_id", "frames", "caption").iter_rows():
        passages.setdefault(sample_id, []).append(Passage(frames / fps, caption))
    return passages


def read_pictures(session: Session, shots: Sequence[Shot]) -> Generator[tuple[int, bytes]]:
    """The shots' frames by number, as JPEG, in one pass. The video is opened when the first is taken."""
    rgb, frames = session.spec.rgb, [frame for shot in shots for frame in shot.frames]
    addresses = list(
        map(FrameAddress._make, session.read(QR_TIMESTAMPS, FrameAddress._fields)[frames].rows())
    )
    selection = Selection(
        lambda: session.capture.open(rgb.file), rgb.file, addresses, rgb.crop, session.threads
    )
    session.expect(len(frames))
    for frame, picture in zip(frames, selection.rgb(), strict=True):
        session.advance()
        yield frame, jpeg(picture, short_side=SHORT_SIDE_PIXELS)
