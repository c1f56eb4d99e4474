"""Having a model write a session's captions."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.shots import SHORT_SIDE_PIXELS, Shot, plan_shots
from wildworld_assets.captions.summaries import Passage, summarise
from wildworld_assets.curation.segments import SEGMENT_KEY, action_segments, in_whole_runs, whole_samples
from wildworld_assets.curation.session import Session
from wildworld_assets.engine.stage import Writes
from wildworld_assets.llm import (
    Answer,
    Frames,
    Part,
    Question,
    ReplyCache,
    Unanswered,
    Usage,
    answer_all,
    cached_answer,
    jpeg,
    open_cache,
)
from wildworld_assets.llm.prompt import Recipe, read_caption
from wildworld_assets.output.caption_tables import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import QR_TIMESTAMPS
from wildworld_assets.video.pictures import Selection
from wildworld_assets.video.reader import FrameAddress
from wildworld_assets.wording import counted

_WAITING = Unanswered("not_sent", "one of its segments has no caption yet")
_MOSTLY_REFUSED = Unanswered("failed", "the model would not caption most of its frames", lasting=True)
_REASONS_SHOWN = 3


class _Asker:
    """Asks on behalf of one table, and keeps the bill."""

    def __init__(self, session: Session, recipe: Recipe, cache: ReplyCache) -> None:
        self.recipe, self.session, self._cache = recipe, session, cache
        self.usage, self.from_cache = Usage(), 0

    def __call__(self, questions: Iterable[Question]) -> Mapping[str, Answer[str] | Unanswered]:
        project = self.session.project
        client = project.observer.clients.get(self.recipe.settings)
        results = answer_all(questions, client, self._cache, parse=read_caption, stop=project.stop)
        self.session.check_not_stopped()
        self.usage += results.usage
        self.from_cache += sum(isinstance(one, Answer) and one.cached for one in results.by_key.values())
        return results.by_key


def _warning(missing: Sequence[Unanswered], total: int, noun: str) -> str:
    commonest = Counter(one.reason for one in missing).most_common(_REASONS_SHOWN)
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in commonest)
    return f"no caption for {len(missing):,} of {counted(total, noun)}: {reasons}. The next run tries them again."


def _refused_by_now(session: Session, rows: pl.DataFrame, captions: Sequence[str | Unanswered]) -> list[int]:
    """The first ticks of the segments that the model will not caption, whether or not it was asked this time."""
    before = set(refused_ticks(session))
    return [
        tick
        for tick, one in zip(rows["first_tick"], captions, strict=True)
        if isinstance(one, Unanswered) and (one.lasting or tick in before)
    ]


def refused_ticks(session: Session) -> list[int]:
    """The first ticks of the stored segments that the model will not caption."""
    return (
        list(receipt.facts.get("refused_ticks", [])) if (receipt := session.receipt(SEGMENT_CAPTIONS)) else []
    )


def _to_summarise(session: Session) -> tuple[pl.DataFrame, set[str]]:
    """The segments but those that the model refuses, and the samples of which that leaves under half."""
    segments, is_refused = session.read(SEGMENT_CAPTIONS), pl.col("first_tick").is_in(refused_ticks(session))
    refused_share = (pl.col("frames") * is_refused).sum() / pl.col("frames").sum()
    is_mostly_refused = refused_share.over("sample_id") > 0.5
    return segments.filter(~is_refused & ~is_mostly_refused), set(
        segments.filter(is_mostly_refused)["sample_id"]
    )


def _store(
    write: Writes, table: Table, rows: pl.DataFrame, captions: Sequence[str | Unanswered], asker: _Asker
) -> None:
    noun, recipe = table.name.removesuffix("_captions"), asker.recipe
    missing = [one for one in captions if isinstance(one, Unanswered)]
    not_sent = sum(one.kind == "not_sent" for one in missing)
    rows = rows.with_columns(
        caption=pl.Series([one if isinstance(one, str) else None for one in captions], dtype=pl.String),
        error=pl.Series([None if isinstance(one, str) else one.reason for one in captions], dtype=pl.String),
        source=pl.lit(recipe.settings.model),
        prompt_version=pl.lit(recipe.prompt.version),
    )
    with write.pieces(table) as writer:
        writer.append(rows)
        writer.facts = {f"{noun}s": rows.height, **recipe.facts, **asdict(asker.usage)}
        writer.facts |= {
            "from_cache": asker.from_cache,
            "failed": len(missing) - not_sent,
            "not_sent": not_sent,
        }
        if table is SEGMENT_CAPTIONS and (refused := _refused_by_now(asker.session, rows, captions)):
            writer.facts["refused_ticks"] = refused
        writer.warnings = [_warning(missing, rows.height, noun)] if set(missing) - {_WAITING} else []
        writer.complete = not missing


def _parts(shot: Shot, pictures: Iterator[tuple[int, bytes]], recipe: Recipe) -> list[Part]:
    # The pictures of a shot that was not sent are passed over.
    own = [next(picture for number, picture in pictures if number == frame) for frame in shot.frames]
    return [Frames(own), recipe.prompt.filled(shot.data)]


def describe_segments(session: Session, write: Writes, recipe: Recipe) -> None:
    (segments, frames), model = segments_and_frames(session), recipe.settings.model
    shots = session_shots(session, segments, frames, recipe)
    with open_cache(session.project.out.store, cache_scope(session)) as cache:
        unpaid = [shot for shot in shots if not cached_answer(cache, model, shot.key, read_caption)]
        asker = _Asker(session, recipe, cache)
        with closing(read_pictures(session, unpaid)) as pictures:
            by_key = asker(Question(shot.key, partial(_parts, shot, pictures, recipe)) for shot in shots)
    answers = [by_key[shot.key] for shot in shots]
    shown = pl.Series([one.reply.images if isinstance(one, Answer) else 0 for one in answers], dtype=pl.Int64)
    captions = [one.value if isinstance(one, Answer) else one for one in answers]
    _store(write, SEGMENT_CAPTIONS, segments.with_columns(frames_shown=shown), captions, asker)


def summarise_samples(session: Session, write: Writes, recipe: Recipe) -> None:
    samples = pl.concat(map(whole_samples, in_whole_runs(session.kept_in_pieces(), ["sample_id"])))
    segments, mostly_refused = _to_summarise(session)
    passages = sample_passages(segments, session.spec.fps)
    with open_cache(session.project.out.store, cache_scope(session)) as cache:
        asker = _Asker(session, recipe, cache)
        summaries = summarise(passages, recipe, asker) | dict.fromkeys(mostly_refused, _MOSTLY_REFUSED)
    captions = [summaries.get(sample_id, _WAITING) for sample_id in samples["sample_id"]]
    _store(write, SAMPLE_CAPTIONS, samples, captions, asker)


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


def rgb_frames(session: Session, frames: list[int]) -> Iterator[NDArray[np.uint8]]:
    rgb, rows = session.spec.rgb, session.read(QR_TIMESTAMPS, FrameAddress._fields)[frames].rows()
    addresses = list(map(FrameAddress._make, rows))
    return Selection(
        lambda: session.capture.open(rgb.file), rgb.file, addresses, rgb.crop, session.threads
    ).rgb()


def read_pictures(session: Session, shots: Sequence[Shot]) -> Generator[tuple[int, bytes]]:
    """The shots' frames by number, as JPEG, in one pass. The video is opened when the first is taken."""
    frames = [frame for shot in shots for frame in shot.frames]
    session.expect(len(frames))
    for frame, picture in zip(frames, rgb_frames(session, frames), strict=True):
        session.advance()
        yield frame, jpeg(picture, short_side=SHORT_SIDE_PIXELS)
