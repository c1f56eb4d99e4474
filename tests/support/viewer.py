"""The dataset's browser, served from a thread."""

import io
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from urllib.parse import quote

import av
import urllib3

from tests.support.captures import number_of
from wildworld_assets.engine.output import Output
from wildworld_assets.storage import open_store
from wildworld_assets.viewer.server import listen, open_app, web_server
from wildworld_assets.viewer.snapshot import Snapshots

MARKUP = "<img src=x onerror=alert(1)>"
ODD_NAME = "<b>été #1 50%"
PINS = {"bench": {"pinned_splits": {"hunt": "train", ODD_NAME: "test"}}}


@dataclass
class Site:
    address: str

    def ask(self, method, path, **options):
        return urllib3.request(method, self.address + path, retries=False, timeout=120, **options)

    def get(self, path, **query):
        response = self.ask("GET", quote(path), fields=query)
        assert response.status == 200, response.data
        return response

    def found(self, **query):
        return [sample["sample_id"] for sample in self.get("/api/samples", **query).json()["samples"]]

    def exclude(self, **entry):
        return self.ask("POST", "/api/exclusions", json=entry)


@contextmanager
def serving(out, version=None, cache_bytes=1e8):
    snapshots = Snapshots(Output(open_store(out)), version)
    with listen(0) as listener, open_app(snapshots, cache_bytes=cache_bytes) as app:
        site, server = Site(f"http://127.0.0.1:{listener.getsockname()[1]}"), web_server(app)
        (thread := Thread(target=server.run, args=[[listener]])).start()
        try:
            yield site
        finally:
            server.should_exit = True
            thread.join()


def numbers_in(video):
    """The number that each frame of a response shows."""
    with av.open(io.BytesIO(video.data)) as container:
        return [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
