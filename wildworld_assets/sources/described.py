"""A folder with a session.json."""

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import SESSION_FILE, SessionSpec, parse_session_spec
from wildworld_assets.limits import MAX_DOCUMENT_BYTES, LimitError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source


@source(version=1, name="described")
class Described(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(SESSION_FILE)

    def describe(self, capture: Capture) -> SessionSpec:
        if capture.info(SESSION_FILE).size_bytes > MAX_DOCUMENT_BYTES:
            raise LimitError(SESSION_FILE, "4 MiB")
        with capture.open(SESSION_FILE) as file:
            return parse_session_spec(file.read())
