"""A recording that session.json or captures.json describes."""

from typing import Any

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
    Description,
    for_session,
    has_layouts,
    laid_over,
    layouts_of,
    named_files,
    top_keys,
)


def _layout(capture: Capture) -> Description:
    """What captures.json says of it. Of several layouts, a folder has the first whose files it holds."""
    if capture.layout is not None:
        return capture.layout
    if capture.folder is not None and has_layouts(capture.store):
        return {}
    started: dict[str, Any] | None = None
    for layout in layouts_of(capture.store):
        if layout.is_for(capture.name):
            description: dict[str, Any] = for_session(layout.description, capture.name)
            is_there = list(map(capture.has, named_files(description)))
            if all(is_there) or (any(is_there) and layout.sessions is not None):
                return description
            started = started or (description if any(is_there) else None)
    return started or for_session(top_keys(capture.store), capture.name)


@source(version=1, name="described")
class Described(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(SESSION_FILE) or (
            bool(files := named_files(_layout(capture))) and all(map(capture.has, files))
        )

    def missing_files(self, capture: Capture) -> list[str]:
        return [file for file in named_files(_layout(capture)) if not capture.has(file)]

    def shared_version(self, capture: Capture) -> str:
        return digest(_layout(capture))

    def describe(self, capture: Capture) -> SessionSpec:
        document, source = _layout(capture), SHARED_FILE
        if capture.has(SESSION_FILE):
            with capture.open(SESSION_FILE) as file:
                own = read_description(file.read(MAX_DOCUMENT_BYTES + 1), SESSION_FILE)
            # One that names its own pictures is of no layout.
            document = top_keys(capture.store) if named_files(own) else document
            source = f"{SESSION_FILE} with {SHARED_FILE}" if document else SESSION_FILE
            document = laid_over(document, own) if isinstance(own, dict) else own
        return session_spec(for_session(document, capture.name), source)
