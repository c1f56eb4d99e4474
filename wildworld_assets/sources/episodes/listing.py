"""Finding the datasets of other tools in a capture root, and making a session of each episode."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from wildworld_assets.errors import CaptureError, UsageError
from wildworld_assets.plugins import SourceKind
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SESSION_FILE
from wildworld_assets.sources.episodes.lerobot import LeRobot
from wildworld_assets.sources.episodes.minari import Minari
from wildworld_assets.storage import Listing, Store

_KINDS = cast(list[SourceKind], [LeRobot, Minari])
INDEX_FILES = [kind.reader.index_file for kind in _KINDS]


def dataset_folders(store: Store, folders: dict[str, Listing]) -> Iterator[tuple[Capture, SourceKind]]:
    """Each dataset, as a capture that lists all its files. It may be the root itself, or at any depth."""
    for kind in _KINDS:
        inner, _, file = kind.reader.index_file.partition("/")
        if file in folders.get(inner, ()):
            files = {f"{name}/{key}": info for name, own in folders.items() for key, info in own.items()}
            if kind.reader.is_dataset(dataset := Capture(store, "", files, "")):
                yield dataset, kind
                return
    for name, listing in folders.items():
        for key in listing if SESSION_FILE not in listing else ():
            for kind in _KINDS:
                index_file = kind.reader.index_file
                if key.endswith(index_file) and (above := key.removesuffix(index_file))[-1:] in ("", "/"):
                    files = {
                        k.removeprefix(above): info for k, info in listing.items() if k.startswith(above)
                    }
                    dataset = Capture(store, name, files, posixpath.join(name, above).rstrip("/"))
                    if "/." not in f"/{above}" and kind.reader.is_dataset(dataset):
                        yield dataset, kind


def episode_captures(dataset: Capture, kind: SourceKind) -> dict[str, Capture]:
    """A fault in the metadata stops the command, since its sessions would otherwise count as gone."""
    store, folder = dataset.store, str(dataset.folder)
    try:
        episodes = list(kind.reader.episodes(dataset))
    except CaptureError as error:
        raise UsageError(f"{store.uri(folder)}, a {kind.reader.tool} dataset: {error}") from error
    sharers = Counter(file for episode in episodes for file in episode.files)
    captures = {}
    for episode in episodes:
        listing = {file: dataset.listing[file] for file in episode.files if file in dataset.listing}
        size_bytes = sum(info.size_bytes / sharers[file] for file, info in listing.items())
        listing[kind.reader.index_file] = dataset.listing[kind.reader.index_file]
        name = "-".join([*filter(None, folder.split("/")), f"episode_{episode.number:06d}"])
        captures[name] = Capture(
            store, name, listing, folder, kinds=[kind], episode=replace(episode, size_bytes=size_bytes)
        )
    return captures
