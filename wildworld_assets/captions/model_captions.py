"""Having a model write a session's captions: what it is shown and told of each segment, and asking it."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import polars as pl

from wildworld_assets.captions.summaries import Passage, summarise
from wildworld_assets.captions.template import Row, logged_action, movement_in_words
from wildworld_assets.curation.kept_frames import ACTION, DOINGS, States, conditions, kept_pairs, kept_pieces
from wildworld_assets.curation.runs import SEGMENT_KEY, action_segments, in_whole_runs, whole_samples
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.engine.stage import Writes
from wildworld_assets.hashing import digest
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
    evenly_spaced,
    jpeg,
    open_cache,
)
from wildworld_assets.llm.prompt import ModelRole, quoted, read_caption
from wildworld_assets.sources.description import NameKind, SessionSpec
from wildworld_assets.tables.curation import QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.wording import counted

SHORT_SIDE_PIXELS = 480
_LONGEST_NAME = 200
_WAITING = Unanswered("not_sent", "one of its segments has no caption yet")
_MOSTLY_REFUSED = Unanswered("failed", "the model would not caption most of its frames", lasting=True)
_REASONS_SHOWN = 3


@dataclass(frozen=True)
class Shot:
    frames: list[int]
    data: str
    """The engine's account, quoted."""
    key: str


def once_a_second(frames: Sequence[int], fps: float, limit: int) -> list[int]:
    """One of `frames` for each second, centred. Where that would be over `limit`, `limit` evenly spaced ones."""
    count = int((len(frames) - 1) / fps) + 1
    if count > limit or fps <= 1:
        return evenly_spaced(frames, limit)
    start = (len(frames) - 1 - round((count - 1) * fps)) // 2
    return [frames[start + round(second * fps)] for second in range(count)]


def _log_pieces(ticks: pl.DataFrame, states: States) -> Iterator[pl.DataFrame]:
    everything = {"sample_id": "", "first_tick": 0, "last_tick": ticks["tick"].max(), "kept": True}
    pieces = kept_pieces(ticks.select("tick", frame="tick"), pl.DataFrame([everything]), states)
    return (piece.frames for piece in pieces)


def whole_log(ticks: pl.DataFrame, states: States) -> pl.DataFrame:
    """`KeptFrames.frames` as if all these ticks made one sample."""
    return pl.concat(_log_pieces(ticks, states))


def _accounts(segments: pl.DataFrame, states: States) -> Iterator[Row]:
    """Taken from the log, not the sample: a trim just before a segment would hide its first tick's damage."""
    spans = segments.select("first_tick", "last_tick", sample_id=pl.int_range(pl.len()), kept=True)
    every_tick = pl.select(tick=pl.int_range(segments["last_tick"][-1] + 1))
    pieces = (kept_pairs(piece.drop("sample_id"), spans) for piece in _log_pieces(every_tick, states))
    for ticks in in_whole_runs(pieces, ["sample_id"]):
        health = ticks.group_by("sample_id").agg(
            first_hp=pl.col("hp").first(),
            last_hp=pl.col("hp").last(),
            distance=pl.col("monster_distance").median(),
        )
        accounts = whole_samples(ticks).join(health, on="sample_id", maintain_order="left")
        own = segments.select("frames", *ACTION, *DOINGS)[accounts["sample_id"]]
        yield from accounts.with_columns(own).iter_rows(named=True)


def _tidy(value: Any) -> Any:
    """Leaves out what is unknown or did not happen, so that the model is not led to mention it."""
    if isinstance(value, dict):
        tidied = {key: _tidy(item) for key, item in value.items()}
        return {key: item for key, item in tidied.items() if item not in (None, "", {})}
    if isinstance(value, float):
        return round(value, 1)
    return value[:_LONGEST_NAME] if isinstance(value, str) else value


def _in_words(run: Row, spec: SessionSpec) -> object:
    def called(kind: NameKind, id_: int | None) -> str | None:
        return None if id_ is None else spec.names.of(kind, id_) or f"{kind} {id_}"

    action = [run[column] for column in ACTION]
    player = {
        "character": called("npc", run["character_id"]),
        "weapon": called("weapon", run["weapon_id"]),
        "action": movement_in_words(run["movement"]) if run["movement"] else logged_action(run, spec.names),
        "task": run["task"],
        "kind_of_action": spec.names.of_action(*action).category,
        "health_at_start": run["first_hp"],
        "health_at_end": run["last_hp"],
        "health_lost": run["damage_taken"] or None,
        "falls": run["player_died"] or None,
    }
    monster = {
        "name": called("monster", run["monster_id"]),
        "condition": ", ".join(conditions(run["monster_cond"])),
        "distance": run["distance"],
    }
    account = {
        "view": spec.view,
        "seconds": max(0.1, run["frames"] / spec.fps),
        "place": called("stage", run["stage"]),
        "mode": run["mode"],
        "player": player,
        "companions": max(0, run["npc_count"] - 1) or None,
        "nearest_monster": monster,
        "health_lost_by_monsters": run["damage_dealt"] or None,
        "a_monster_dies": run["monster_died"] or None,
    }
    return _tidy(account)


def plan_shots(
    segments: pl.DataFrame, frames: pl.Series, states: States, spec: SessionSpec, model_role: ModelRole
) -> list[Shot]:
    """One per row of `action_segments`. `frames` are the RGB frames that those rows tile."""
    shots, start = [], 0
    for account in _accounts(segments, states) if segments.height else ():
        chosen = once_a_second(frames.slice(start, account["frames"]).to_list(), spec.fps, model_role.limit)
        data = quoted(_in_words(account, spec))
        key = digest([model_role.prompt.version, data, chosen, spec.rgb.crop, SHORT_SIDE_PIXELS])
        shots.append(Shot(chosen, data, key))
        start += account["frames"]
    return shots


class _Asker:
    """Asks on behalf of one table, and keeps the bill."""

    def __init__(self, session: CuratedSession, model_role: ModelRole, cache: ReplyCache) -> None:
        self.model_role, self.session, self._cache = model_role, session, cache
        self.usage, self.from_cache = Usage(), 0

    def __call__(self, questions: Iterable[Question]) -> Mapping[str, Answer[str] | Unanswered]:
        project = self.session.project
        client = project.command.clients.get(self.model_role.settings)
        results = answer_all(questions, client, self._cache, parse=read_caption, stop=project.stop)
        self.session.check_not_stopped()
        self.usage += results.usage
        self.from_cache += sum(isinstance(one, Answer) and one.cached for one in results.by_key.values())
        return results.by_key


def _warning(missing: Sequence[Unanswered], total: int, noun: str) -> str:
    commonest = Counter(one.reason for one in missing).most_common(_REASONS_SHOWN)
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in commonest)
    return f"no caption for {len(missing):,} of {counted(total, noun)}: {reasons}. The next run tries them again."


def _refused_by_now(
    session: CuratedSession, rows: pl.DataFrame, captions: Sequence[str | Unanswered]
) -> list[int]:
    """The first ticks of the segments that the model will not caption, whether or not it was asked this time."""
    before = set(refused_ticks(session))
    return [
        tick
        for tick, one in zip(rows["first_tick"], captions, strict=True)
        if isinstance(one, Unanswered) and (one.lasting or tick in before)
    ]


def refused_ticks(session: CuratedSession) -> list[int]:
    """The first ticks of the stored segments that the model will not caption."""
    return (
        list(receipt.metadata.get("refused_ticks", []))
        if (receipt := session.receipt(SEGMENT_CAPTIONS))
        else []
    )


def _to_summarise(session: CuratedSession) -> tuple[pl.DataFrame, set[str]]:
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
    noun, model_role = table.name.removesuffix("_captions"), asker.model_role
    missing = [one for one in captions if isinstance(one, Unanswered)]
    not_sent = sum(one.kind == "not_sent" for one in missing)
    rows = rows.with_columns(
        caption=pl.Series([one if isinstance(one, str) else None for one in captions], dtype=pl.String),
        error=pl.Series([None if isinstance(one, str) else one.reason for one in captions], dtype=pl.String),
        source=pl.lit(model_role.settings.model),
        prompt_version=pl.lit(model_role.prompt.version),
    )
    with write.pieces(table) as writer:
        writer.append(rows)
        writer.metadata = {f"{noun}s": rows.height, **model_role.metadata, **asdict(asker.usage)}
        writer.metadata |= {
            "from_cache": asker.from_cache,
            "failed": len(missing) - not_sent,
            "not_sent": not_sent,
        }
        if table is SEGMENT_CAPTIONS and (refused := _refused_by_now(asker.session, rows, captions)):
            writer.metadata["refused_ticks"] = refused
        writer.warnings = [_warning(missing, rows.height, noun)] if set(missing) - {_WAITING} else []
        writer.complete = not missing


def _parts(shot: Shot, pictures: Iterator[tuple[int, bytes]], model_role: ModelRole) -> list[Part]:
    # The pictures of a shot that was not sent are passed over.
    own = [next(picture for number, picture in pictures if number == frame) for frame in shot.frames]
    return [Frames(own), model_role.prompt.filled(shot.data)]


def describe_segments(session: CuratedSession, write: Writes, model_role: ModelRole) -> None:
    """Has the model caption each segment of the session, and writes `segment_captions`."""
    (segments, frames), model = segments_and_frames(session), model_role.settings.model
    shots = session_shots(session, segments, frames, model_role)
    with open_cache(session.project.out.store, cache_scope(session)) as cache:
        unpaid = [shot for shot in shots if not cached_answer(cache, model, shot.key, read_caption)]
        asker = _Asker(session, model_role, cache)
        with closing(read_pictures(session, unpaid)) as pictures:
            by_key = asker(Question(shot.key, partial(_parts, shot, pictures, model_role)) for shot in shots)
    answers = [by_key[shot.key] for shot in shots]
    shown = pl.Series([one.reply.images if isinstance(one, Answer) else 0 for one in answers], dtype=pl.Int64)
    captions = [one.value if isinstance(one, Answer) else one for one in answers]
    _store(write, SEGMENT_CAPTIONS, segments.with_columns(frames_shown=shown), captions, asker)


def summarise_samples(session: CuratedSession, write: Writes, model_role: ModelRole) -> None:
    """Has the model summarise each sample's segment captions, and writes `sample_captions`."""
    samples = pl.concat(map(whole_samples, in_whole_runs(session.kept_in_pieces(), ["sample_id"])))
    segments, mostly_refused = _to_summarise(session)
    passages = sample_passages(segments, session.spec.fps)
    with open_cache(session.project.out.store, cache_scope(session)) as cache:
        asker = _Asker(session, model_role, cache)
        summaries = summarise(passages, model_role, asker) | dict.fromkeys(mostly_refused, _MOSTLY_REFUSED)
    captions = [summaries.get(sample_id, _WAITING) for sample_id in samples["sample_id"]]
    _store(write, SAMPLE_CAPTIONS, samples, captions, asker)


def cache_scope(session: CuratedSession) -> str:
    """The name of the session's reply cache. It follows the pictures, so a renamed capture keeps its captions."""
    return f"captions/{session.metadata(QR_TIMESTAMPS)['content_hash']}"


def segments_and_frames(session: CuratedSession) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The session's `action_segments`, and the number of each frame in them."""
    segments, frames = [], []
    for piece in in_whole_runs(session.kept_in_pieces(), SEGMENT_KEY):
        segments.append(action_segments(piece))
        frames.append(piece.select("frame"))
    return pl.concat(segments), pl.concat(frames)


def session_shots(
    session: CuratedSession, segments: pl.DataFrame, frames: pl.DataFrame, model_role: ModelRole
) -> list[Shot]:
    """`plan_shots` for the result of `segments_and_frames`."""
    return plan_shots(segments, frames["frame"], session.states(), session.spec, model_role)


def sample_passages(segments: pl.DataFrame, fps: float) -> dict[str, list[Passage]]:
    """By sample, its segments' captions in order.

    A sample that lacks one is left out, since its summary would be paid for again.
    """
    passages: dict[str, list[Passage]] = {}
    whole = segments.filter(pl.col("caption").is_not_null().all().over("sample_id")).sort("first_tick")
    for sample_id, frames, caption in whole.select("sample_id", "frames", "caption").iter_rows():
        passages.setdefault(sample_id, []).append(Passage(frames / fps, caption))
    return passages


def read_pictures(session: CuratedSession, shots: Sequence[Shot]) -> Generator[tuple[int, bytes]]:
    """The shots' frames by number, as JPEG, in one pass. The video is opened when the first is taken."""
    frames = [frame for shot in shots for frame in shot.frames]
    session.expect(len(frames))
    for frame, picture in zip(frames, session.rgb_frames(frames), strict=True):
        session.advance()
        yield frame, jpeg(picture, short_side=SHORT_SIDE_PIXELS)
