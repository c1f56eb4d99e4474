"""What a run would ask of the model servers. Nothing is sent, decoded or written to the output."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from wildworld_assets.captions.model_captions import (
    SHORT_SIDE_PIXELS,
    cache_scope,
    sample_passages,
    session_shots,
    whole_log,
)
from wildworld_assets.captions.stages import CAPTION_SAMPLES, model_role_for, template_segments
from wildworld_assets.captions.summaries import summarise
from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.measure import SCAN_VIDEOS
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.curation.runs import action_segments
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.stages import ALIGN, FILTER
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import Plan
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.llm import Answer, Question, Reply, ReplyCache, Usage, cached_answer, read_cache
from wildworld_assets.llm.prompt import ModelRole, read_caption
from wildworld_assets.llm.responses import scaled_size
from wildworld_assets.storage import LocalStore
from wildworld_assets.tables.curation import ENGINE_STATES, QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS

_CHARACTERS_PER_TOKEN = 4
_PIXELS_PER_TOKEN_SIDE = 32  # Qwen3-VL's
_REPLY_TOKENS = 150
_USUAL_PICTURE = {"width": 1280, "height": 720}

MadeUp = dict[str, Answer[str]]
"""The replies that have been counted, by key."""


@dataclass(frozen=True)
class Estimate:
    by_asset: dict[str, Usage]
    from_log: bool
    """The video has not been scanned, so all of the log that is not excluded is taken as kept."""


class _DryRunOutput(Output):
    """Writes to a scratch folder, and reads from the real output whatever it has not written."""

    def __init__(self, folder: Path, real: Project) -> None:
        super().__init__(LocalStore(folder))
        self._real = real

    @contextmanager
    def parquet(self, table: Table, session: str) -> Iterator[pq.ParquetFile]:
        holder = Output(self.store) if self.store.size_bytes(table.key(session)) else self._real.out
        with holder.parquet(table, session) as parquet:
            yield parquet


@contextmanager
def _as_it_will_be(session: CuratedSession, stages: Sequence[Stage]) -> Iterator[CuratedSession]:
    with tempfile.TemporaryDirectory() as folder:
        project = replace(session.project, out=_DryRunOutput(Path(folder), session.project))
        # Resolved already, against the real output.
        project.memo[exclusions_of] = exclusions_of(session.project)
        planned = CuratedSession(project, session.capture)
        for stage in stages:
            stage.compute(planned, Writes(planned, {}))
        yield planned


def _a_tick_per_frame(session: CuratedSession) -> pl.DataFrame:
    ticks = session.read(ENGINE_STATES, ["tick", "tick_us"])
    period = ((pl.col("tick_us") - pl.col("tick_us").first()) * session.spec.fps / 1e6).round()
    frames = whole_log(ticks.filter(period.ne_missing(period.shift())), session.states())
    excluded = pl.any_horizontal(
        pl.col("tick") < 0,
        *(pl.col("tick").is_between(e.first_tick, e.last_tick) for e in session.exclusions),
    )
    return frames.with_columns(sample_id=excluded.rle_id().cast(pl.String)).filter(~excluded)


class _CallCounter:
    """Answers from the cache, or else counts the call and makes up a reply of the usual length."""

    def __init__(self, model_role: ModelRole, cache: ReplyCache | None, made_up: MadeUp) -> None:
        self._model, self._cache, self._made_up = model_role.settings.model, cache, made_up
        self.usage = Usage()

    def answer(self, key: str, text: str, images: int = 0, tokens_per_image: int = 0) -> Answer[str]:
        if self._cache and (known := cached_answer(self._cache, self._model, key, read_caption)):
            return known
        if key not in self._made_up:
            tokens = math.ceil(len(text) / _CHARACTERS_PER_TOKEN) + images * tokens_per_image
            self.usage += Usage(1, images, tokens, _REPLY_TOKENS)
            reply = Reply(key.ljust(_REPLY_TOKENS * _CHARACTERS_PER_TOKEN), images, tokens, _REPLY_TOKENS)
            self._made_up[key] = Answer(reply.text, reply, cached=False)
        return self._made_up[key]

    def __call__(self, questions: list[Question]) -> dict[str, Answer[str]]:
        return {question.key: self.answer(question.key, str(question.parts()[0])) for question in questions}


def _usage(
    session: CuratedSession, frames: pl.DataFrame, cache: ReplyCache | None, made_up: MadeUp
) -> dict[str, Usage]:
    usage = {}
    if model_role := model_role_for(session, SEGMENT_CAPTIONS):
        picture = session.metadata(QR_TIMESTAMPS) if cache else _USUAL_PICTURE
        size = scaled_size(picture["width"], picture["height"], SHORT_SIDE_PIXELS)
        tokens = math.prod(math.ceil(side / _PIXELS_PER_TOKEN_SIDE) for side in size)
        tally, segments = _CallCounter(model_role, cache, made_up), action_segments(frames)
        captions = [
            tally.answer(shot.key, model_role.prompt.filled(shot.data), len(shot.frames), tokens).value
            for shot in session_shots(session, segments, frames, model_role)
        ]
        segments = segments.with_columns(caption=pl.Series(captions, dtype=pl.String))
        usage[SEGMENT_CAPTIONS.name] = tally.usage if model_role.settings.base_url else Usage()
    else:
        segments = template_segments(session, frames)
    if model_role := session.project.model_roles.samples:
        tally = _CallCounter(model_role, cache, made_up)
        summarise(sample_passages(segments, session.spec.fps), model_role, tally)
        usage[SAMPLE_CAPTIONS.name] = tally.usage
    return usage


def sharing_replies(plans: Iterable[Plan]) -> list[list[Plan]]:
    """The plans in groups that share a reply cache.

    Copies of a capture are paid for once, but are known only once they have been scanned.
    """
    groups = defaultdict(list)
    for plan in plans:
        is_scanned = SCAN_VIDEOS not in plan.work and plan.session.receipt(QR_TIMESTAMPS)
        groups[cache_scope(plan.session) if is_scanned else plan.session.name].append(plan)
    return list(groups.values())


def estimate_cost(plan: Plan, made_up: MadeUp | None = None) -> Estimate:
    """The calls and tokens that carrying out `plan` would spend.

    Plans that share replies are given the same `made_up`, in turn.
    """
    made_up = {} if made_up is None else made_up
    if CAPTION_SAMPLES not in plan.work:
        return Estimate({}, from_log=False)
    from_log = SCAN_VIDEOS in plan.work
    stages = [
        stage for stage in ((READ_LOG,) if from_log else (READ_LOG, ALIGN, FILTER)) if stage in plan.work
    ]
    with _as_it_will_be(plan.session, stages) as planned:
        if from_log:
            return Estimate(_usage(planned, _a_tick_per_frame(planned), None, made_up), from_log)
        cache = read_cache(plan.session.project.out.store, cache_scope(planned))
        return Estimate(_usage(planned, planned.kept.frames, cache, made_up), from_log)
