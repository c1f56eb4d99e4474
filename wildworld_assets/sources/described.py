"""A recording that session.json or captures.json describes."""

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import (
    SESSION_FILE,
    SHARED_FILE,
    SessionSpec,
    read_description,
    session_spec,
)
from wildworld_assets.sources.shared_description import (
    for_session,
    laid_over,
    named_files,
    shared_description,
)


def _shared_files(capture: Capture) -> list[str]:
    return named_files(for_session(shared_description(capture.store), capture.name))


@source(version=1, name="described")
class Described(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(SESSION_FILE) or (
            bool(files := _shared_files(capture)) and all(map(capture.has, files))
        )

    def missing_files(self, capture: Capture) -> list[str]:
        return [file for file in _shared_files(capture) if not capture.has(file)]

    def shared_version(self, capture: Capture) -> str:
        return digest(shared_description(capture.store))

    def describe(self, capture: Capture) -> SessionSpec:
        document, source = shared_description(capture.store), SHARED_FILE
        if capture.has(SESSION_FILE):
            with capture.open(SESSION_FILE) as file:
                own = read_description(file.read(MAX_DOCUMENT_BYTES + 1), SESSION_FILE)
            source = f"{SESSION_FILE} with {SHARED_FILE}" if document else SESSION_FILE
            document = laid_over(document, own) if isinstance(own, dict) else own
        return session_spec(for_session(document, capture.name), source)
