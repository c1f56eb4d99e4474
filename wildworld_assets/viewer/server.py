"""The web server: its addresses, whom it answers, and how it words a failure."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wildworld_assets.errors import CaptureError, MissingFileError, StorageError, UsageError, WildWorldError
from wildworld_assets.storage.local import scratch_folder, scratch_home
from wildworld_assets.viewer import HOST
from wildworld_assets.viewer.excluding import ReadOnlyError, Runner
from wildworld_assets.viewer.routes import Routes, json_response
from wildworld_assets.viewer.snapshot import NotFoundError, Snapshot, Snapshots
from wildworld_assets.viewer.video_cache import VideoCache
from wildworld_assets.wording import invalid_keys, sentence

_STATIC = Path(__file__).parent / "static"
_PAGES = ("/", "/samples/{sample_id}", "/sessions", "/sessions/{session}", "/statistics", "/exclusions")
_MOST_BODY_BYTES = 2**16
_STOP_WAIT_S = 2
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; media-src 'self' blob:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_STATUSES = {
    NotFoundError: 404,
    MissingFileError: 404,
    ReadOnlyError: 403,
    UsageError: 400,
    CaptureError: 409,
    StorageError: 503,
}


def _is_foreign(headers: Headers) -> bool:
    """A link from another page, such as Dagster's, may open ours. Nothing else from there is answered."""
    own_origin = f"http://{headers['host']}"
    if headers.get("origin", own_origin) != own_origin:
        return True
    is_from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_from_elsewhere and headers.get("sec-fetch-dest") != "document"


class _OwnPagesOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        if _is_foreign(Headers(scope=scope)):
            refusal = json_response({"error": "this server answers only its own pages."}, 403)
            await refusal(scope, receive, with_headers)
        else:
            await self._app(scope, receive, with_headers)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message, status = f"{request.method} {request.url.path}: {error.detail.lower()}.", error.status_code
    elif isinstance(error, ValidationError):
        is_json = error.errors()[0]["type"] != "json_invalid"
        message, status = sentence(invalid_keys(error)) if is_json else "the request's body is not JSON.", 400
    elif isinstance(error, FileNotFoundError):
        message, status = f"{error.filename or error} has gone. Put it back, or run `wildworld run`.", 404
    else:
        message = str(error)
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    return json_response({"error": message}, status)


@contextmanager
def open_app(snapshots: Snapshots, *, cache_bytes: float) -> Iterator[Starlette]:
    """When the block ends, the cache is deleted and a run that the browser started is interrupted."""

    def route(method: str, path: str, answer: Callable[[Request, Snapshot], Response]) -> Route:
        async def endpoint(request: Request) -> Response:
            request.state.body = await request.body()
            return await run_in_threadpool(lambda: answer(request, snapshots.latest()))

        return Route(f"/api{path}", endpoint, methods=[method])

    def page(request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    with scratch_folder(scratch_home()) as folder:
        runner = Runner(snapshots.latest().live.store.uri(), folder / "run.log")
        api = Routes(VideoCache(folder, cache_bytes), runner)
        routes = [
            route("GET", "/state", api.state),
            route("GET", "/choices", api.choices),
            route("GET", "/samples", api.samples),
            route("GET", "/samples/{sample_id}", api.sample),
            route("GET", "/samples/{sample_id}/video.mp4", api.sample_video),
            route("GET", "/samples/{sample_id}/picture.jpg", api.sample_picture),
            route("GET", "/samples/{sample_id}/glimpse.mp4", api.sample_glimpse),
            route("GET", "/sessions", api.sessions),
            route("GET", "/sessions/{session}/timeline", api.timeline),
            route("GET", "/sessions/{session}/picture.jpg", api.picture),
            route("GET", "/sessions/{session}/part.mp4", api.part),
            route("GET", "/statistics.html", api.statistics),
            route("GET", "/exclusions", api.exclusions),
            route("POST", "/exclusions", api.exclude),
            route("DELETE", "/exclusions/{entry_id}", api.undo),
            route("POST", "/run", api.run),
        ]
        try:
            yield Starlette(
                routes=[
                    *routes,
                    *(Route(path, page) for path in _PAGES),
                    Mount("/static", StaticFiles(directory=_STATIC)),
                ],
                middleware=[
                    # Any port, since a tunnel from another machine may have its own.
                    Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
                    Middleware(_OwnPagesOnly),
                ],
                exception_handlers=dict.fromkeys(
                    (HTTPException, ValidationError, FileNotFoundError, WildWorldError), _failure
                ),
                max_body_size=_MOST_BODY_BYTES,
            )
        finally:
            runner.stop()


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from error


def web_server(app: Starlette) -> uvicorn.Server:
    """Start it with `run([listener])`."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            # A paused video keeps its request open.
            timeout_graceful_shutdown=_STOP_WAIT_S,
        )
    )
