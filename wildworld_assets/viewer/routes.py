"""The browser's routes. Each takes a request and the latest snapshot, and runs in a thread."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Annotated, Any, Literal, TypeVar

import orjson
import polars as pl
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.types import Receive, Scope, Send

from wildworld_assets.curation.exclusions import LAST_TICK
from wildworld_assets.engine.project import available_cores
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.report.labels import REASON_LABELS
from wildworld_assets.report.page import render_report
from wildworld_assets.report.stages import STATISTICS
from wildworld_assets.viewer import excluding, finding, media
from wildworld_assets.viewer.snapshot import Json, NotFoundError, Snapshot
from wildworld_assets.viewer.timeline import timeline
from wildworld_assets.viewer.video_cache import VideoCache

Query = TypeVar("Query", bound=BaseModel)
Number = Annotated[int, Field(ge=0, le=LAST_TICK)]
_GLIMPSE_S = 3
_LONGEST_PART_S = 10


class _Moment(BaseModel):
    tick: Number | None = None


class _Ticks(BaseModel, extra="forbid"):
    first_tick: Number | None = None
    last_tick: Number = LAST_TICK


class _Frames(BaseModel, extra="forbid", frozen=True):
    first_frame: Number
    last_frame: Number
    matched: bool = False
    """Whether to skip the frames that have no tick."""
    depth: bool = False
    skeletons: bool = False
    plays: Literal["", "h264", "h264,hevc"] = ""
    """The codecs that the browser would take as they are."""

    @property
    def look(self) -> media.Look:
        return media.Look(self.depth, self.skeletons)


def _query(request: Request, model: type[Query]) -> Query:
    """An empty value, as a form sends for a field that is not filled in, is no value."""
    return model.model_validate({name: value for name, value in request.query_params.items() if value})


def json_response(content: Any, status: int = 200) -> Response:
    encoded = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(encoded, status, media_type="application/json")


class _CachedVideo(FileResponse):
    """Keeps its file in the cache until it has been sent."""

    def __init__(self, cache: VideoCache, key: Hashable, write: Callable[[Path], str]) -> None:
        self._held = ExitStack()
        video = self._held.enter_context(cache.video(key, write))
        super().__init__(video.path, media_type=video.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await super().__call__(scope, receive, send)


def _frames(snapshot: Snapshot, session: str, query: _Frames) -> pl.DataFrame:
    frames = snapshot.frames(session).filter(pl.col("frame").is_between(query.first_frame, query.last_frame))
    if (frames := frames.drop_nulls("tick") if query.matched else frames).is_empty():
        raise NotFoundError(f"{session} has no frames {query.first_frame:,} to {query.last_frame:,}.")
    return frames


def _sample_frames(request: Request, snapshot: Snapshot) -> tuple[Json, pl.DataFrame]:
    sample = snapshot.sample(request.path_params["sample_id"])
    return sample, snapshot.frames_between(sample["session"], sample["first_tick"], sample["last_tick"])


def _page(request: Request, query: finding.Page, found: Json) -> Response:
    following = query.offset + query.limit
    address = str(request.url.include_query_params(offset=following)) if following < found["total"] else None
    return json_response(found | {"next": address})


class Routes:
    def __init__(self, cache: VideoCache, runner: excluding.Runner) -> None:
        self._cache, self._runner = cache, runner
        # A sweep of the mouse over the gallery must not starve the video that is being watched.
        self._for_cards = Semaphore(available_cores())

    def state(self, request: Request, snapshot: Snapshot) -> Response:
        """What an open page asks again and again, to learn that it must catch up."""
        listed = excluding.list_exclusions(snapshot)
        return json_response(
            {
                "out": snapshot.live.store.uri(),
                "version": snapshot.version,
                "revision": snapshot.revision,
                "exclusions_revision": digest(listed),
                "run": self._runner.status(),
            }
        )

    def choices(self, request: Request, snapshot: Snapshot) -> Response:
        return json_response(finding.choices(snapshot) | {"reason_labels": REASON_LABELS})

    def samples(self, request: Request, snapshot: Snapshot) -> Response:
        query = _query(request, finding.SampleQuery)
        return _page(request, query, finding.find_samples(snapshot, query))

    def sample(self, request: Request, snapshot: Snapshot) -> Response:
        return json_response(finding.public(snapshot.sample(request.path_params["sample_id"])))

    def sample_video(self, request: Request, snapshot: Snapshot) -> Response:
        sample, frames = _sample_frames(request, snapshot)
        footage = snapshot.footage(sample["session"])
        write = partial(
            media.write_video, footage, frames, fps=footage.timeline(frames["tick"].to_numpy()).fps
        )
        return _CachedVideo(self._cache, (snapshot.revision, sample["sample_id"]), write)

    def sample_picture(self, request: Request, snapshot: Snapshot) -> Response:
        sample, frames = _sample_frames(request, snapshot)
        row = media.telling_row(snapshot, sample, frames, _query(request, _Moment).tick)
        try:
            with self._for_cards:
                footage = snapshot.footage(sample["session"])
                picture = media.jpeg(footage, frames[row], media.Look(most_height=media.CARD_HEIGHT))
        except (WildWorldError, FileNotFoundError):
            if (thumbnail := media.stored_thumbnail(snapshot, sample["session"], frames)) is None:
                raise
            return Response(thumbnail, media_type="image/jpeg")
        # The page puts the revision in the address.
        return Response(picture, media_type="image/jpeg", headers={"cache-control": "private, max-age=600"})

    def sample_glimpse(self, request: Request, snapshot: Snapshot) -> Response:
        """A few small seconds from the moment that the sample's picture shows."""
        sample, frames = _sample_frames(request, snapshot)
        footage, look = snapshot.footage(sample["session"]), media.Look(most_height=media.CARD_HEIGHT)
        count = max(1, round(_GLIMPSE_S * (fps := footage.capture.spec.fps)))
        row = media.telling_row(snapshot, sample, frames, _query(request, _Moment).tick)
        row = max(0, min(row, frames.height - count))

        def write(target: Path) -> str:
            with self._for_cards:
                return media.write_video(footage, frames.slice(row, count), target, fps=fps, look=look)

        return _CachedVideo(self._cache, (snapshot.revision, sample["sample_id"], row), write)

    def sessions(self, request: Request, snapshot: Snapshot) -> Response:
        query = _query(request, finding.Page)
        return _page(request, query, finding.find_sessions(snapshot, query))

    def timeline(self, request: Request, snapshot: Snapshot) -> Response:
        query = _query(request, _Ticks)
        ticks = None if query.first_tick is None else (query.first_tick, query.last_tick)
        return json_response(timeline(snapshot, request.path_params["session"], ticks))

    def picture(self, request: Request, snapshot: Snapshot) -> Response:
        session, query = request.path_params["session"], _query(request, _Frames)
        picture = media.jpeg(snapshot.footage(session), _frames(snapshot, session, query)[0], query.look)
        return Response(picture, media_type="image/jpeg")

    def part(self, request: Request, snapshot: Snapshot) -> Response:
        """A few seconds, which the page joins up. So any frame of an hour's video is as near as its first."""
        session, query = request.path_params["session"], _query(request, _Frames)
        footage, frames = snapshot.footage(session), _frames(snapshot, session, query)
        if frames.height > max(1, _LONGEST_PART_S * (fps := footage.capture.spec.fps)):
            raise UsageError(f"a part is at most {_LONGEST_PART_S} s long. Ask for fewer frames.")
        options: Json = {"fps": fps, "look": query.look, "codecs": query.plays.split(","), "fragmented": True}
        write = partial(media.write_video, footage, frames, **options)
        return _CachedVideo(self._cache, (snapshot.revision, session, query), write)

    def statistics(self, request: Request, snapshot: Snapshot) -> Response:
        if snapshot.version:
            raise NotFoundError(
                f"version {snapshot.version} keeps no statistics. Its card, README.md, sums it up."
            )
        if not (snapshot.details and (statistics := snapshot.out.read_document(STATISTICS.key))):
            raise NotFoundError("the statistics are not made yet. Run `wildworld run` once.")
        return HTMLResponse(render_report(statistics, snapshot.details, in_browser=True))

    def exclusions(self, request: Request, snapshot: Snapshot) -> Response:
        return json_response(excluding.list_exclusions(snapshot))

    def exclude(self, request: Request, snapshot: Snapshot) -> Response:
        excluding.check_not_frozen(snapshot)
        new = excluding.NewExclusion.model_validate_json(request.state.body)
        return json_response(excluding.exclude(snapshot, new))

    def undo(self, request: Request, snapshot: Snapshot) -> Response:
        excluding.check_not_frozen(snapshot)
        excluding.undo(snapshot, request.path_params["entry_id"])
        return json_response({})

    def run(self, request: Request, snapshot: Snapshot) -> Response:
        excluding.check_not_frozen(snapshot)
        self._runner.start()
        return json_response(self._runner.status())
