"""Finding the sessions of a capture root, and the kinds of recording that each may be."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from copy import copy
from functools import cache, partial
from typing import cast
from weakref import WeakKeyDictionary

from wildworld_assets.errors import (
    AccessDeniedError,
    StorageError,
    UsageError,
)
from wildworld_assets.plugins import SourceKind, plugins_of
from wildworld_assets.sources.capture import RGB_FILE, STATE_FILE, Capture, is_video, picture_folders
from wildworld_assets.sources.described import Described
from wildworld_assets.sources.description import (
    SESSION_FILE,
    SHARED_FILE,
)
from wildworld_assets.sources.episodes.listing import dataset_folders, episode_captures
from wildworld_assets.sources.owamcap import OwaMcap
from wildworld_assets.sources.owl_control import OwlControl
from wildworld_assets.sources.released.source import Released
from wildworld_assets.sources.shared_description import (
    PLACEHOLDER,
    Layout,
    for_session,
    has_layouts,
    layouts_of,
    named_files,
    named_folder,
    share_description,
    shared_description,
)
from wildworld_assets.sources.vpt import Vpt
from wildworld_assets.storage import Listing, Store

SOURCES = cast(list[SourceKind], [Described, Released, OwlControl, OwaMcap, Vpt])
"""The kinds of recording that we read."""
_KINDS: WeakKeyDictionary[Store, list[SourceKind]] = WeakKeyDictionary()
_LISTED: WeakKeyDictionary[Store, dict[str, Capture]] = WeakKeyDictionary()


def _capture(store: Store, name: str, listing: Listing, folder: str | None = None) -> Capture:
    return Capture(store, name, listing, folder, kinds=_kinds_of(store))


def _kinds_of(store: Store) -> list[SourceKind]:
    """Plug-ins go first. They are looked up once for a root, and not for each of its sessions."""
    if store not in _KINDS:
        _KINDS[store] = [*plugins_of(SourceKind), *SOURCES]
    return _KINDS[store]


def file_pattern(pattern: str) -> re.Pattern[str]:
    """What a file name with `{session}` matches. The group `name` is the session's part."""
    return re.compile(
        re.escape(pattern)
        .replace(re.escape(PLACEHOLDER), "(?P<name>[^/.][^/]*)", 1)
        .replace(re.escape(PLACEHOLDER), "(?P=name)")
    )


def _matches(files: Listing, patterns: tuple[str, ...], folder: str | None) -> dict[str, Listing]:
    """The files that these patterns name, counting from the root, by what `{session}` stands for."""
    folders = picture_folders(files) if folder else {}
    names, claimed = set(), {SHARED_FILE}
    # The longest first, since `{session}.mp4` also fits `take_depth.mp4`.
    for pattern in sorted((p for p in patterns if PLACEHOLDER in p), key=lambda p: -len(p)):
        form, free = file_pattern(pattern), (folders if pattern == folder else files).keys() - claimed
        found = {file: match["name"] for file in free if (match := form.fullmatch(file))}
        names |= set(found.values())
        claimed |= found.keys()

    def listing(name: str) -> Listing:
        named = (pattern.replace(PLACEHOLDER, name) for pattern in patterns)
        return {file: files[file] for path in named for file in folders.get(path, [path]) if file in files}

    return {name: listing(name) for name in sorted(names)}


def _by_pattern(store: Store, files: Listing) -> dict[str, Capture]:
    """The sessions whose files captures.json names with `{session}`. A recording has the first layout that fits."""
    matches, ranked = cache(partial(_matches, files)), []
    for layout in layouts_of(store):
        patterns = tuple(named_files(layout.description))
        for stem, listing in matches(patterns, named_folder(layout.description)).items():
            if layout.is_for(name := layout.name.replace(PLACEHOLDER, stem)):
                capture = _capture(store, name, listing, "")
                capture.layout = for_session(layout.description, stem)
                is_whole = all(map(capture.has, named_files(capture.layout)))
                ranked.append((not is_whole and layout.sessions is None, layout, capture))
    captures, owners = dict[str, Capture](), dict[str, Layout]()
    for is_partial, layout, capture in sorted(ranked, key=lambda entry: entry[0]):
        pictures = named_files(capture.layout or {})[0]
        own = capture.listing if is_partial else capture.picture_folders.get(pictures, [pictures])
        if any(owners.get(file, layout) is not layout for file in own):
            continue
        if capture.name in captures and not is_partial:
            raise UsageError(
                f"{store.uri()} has two recordings that are the session {capture.name}, and one is {pictures}. "
                f'Give its entry of layouts a name, such as "name": "b-{PLACEHOLDER}".'
            )
        captures.setdefault(capture.name, capture)
        owners |= dict.fromkeys(capture.listing, layout)
    return captures


def _by_stem(store: Store, folder: str, files: Listing) -> dict[str, Capture]:
    """Recordings whose files lie side by side under one name, as public recorders leave them."""
    groups: dict[str, Listing] = defaultdict(dict)
    for file, info in files.items():
        if "/" not in file and not file.startswith("."):
            # VPT keeps a recording's field of view in NAME-options.json.
            stem = posixpath.splitext(file.replace("-options.json", ".json"))[0]
            groups[stem][file] = info
    found = (_capture(store, stem, listing, folder) for stem, listing in groups.items())
    return {c.name: c for c in found if any(is_video(file) or file.endswith(".mcap") for file in c.listing)}


def _episodes(store: Store, folders: dict[str, Listing], claimed: set[str]) -> dict[str, Capture]:
    """Those of every dataset that no description has taken, whose files are added to `claimed`."""
    captures: dict[str, Capture] = {}
    for dataset, kind in dataset_folders(store, folders):
        files = [posixpath.join(str(dataset.folder), file) for file in dataset.listing]
        if claimed.isdisjoint(files):
            episodes = episode_captures(dataset, kind)
            if twice := episodes.keys() & captures.keys():
                raise UsageError(f"two datasets in {store.uri()} give the session {min(twice)}. Rename one.")
            captures |= episodes
            claimed.update(files)
    return captures


def _all_captures(store: Store) -> dict[str, Capture]:
    folders, top = store.folders(), store.top_files()
    nested = any(
        any("/" in file for file in named_files(layout.description))
        or PLACEHOLDER in (named_folder(layout.description) or "")
        for layout in layouts_of(store)
    )
    files = top | {f"{name}/{f}": info for name, own in folders.items() if nested for f, info in own.items()}
    captures = _by_pattern(store, files)
    claimed = {file for capture in captures.values() for file in capture.listing}
    captures = _episodes(store, folders, claimed) | captures
    taken = {file.partition("/")[0] for file in claimed}
    loose = _by_stem(store, "", {file: info for file, info in top.items() if file not in claimed})
    # A dataset may well come with a video that shows it off.
    is_a_dataset = any(capture.episode and not capture.folder for capture in captures.values())
    captures = {name: c for name, c in loose.items() if not (is_a_dataset and c.is_waiting)} | captures
    for name, listing in folders.items():
        own = _capture(store, name, listing)
        if is_a_dataset:
            captures |= {} if own.is_waiting else {name: own}
            continue
        free = {file: info for file, info in listing.items() if f"{name}/{file}" not in claimed}
        several = _by_stem(store, name, free) if own.is_waiting else {}
        if any(not capture.is_waiting for capture in several.values()):
            for stem, capture in several.items():
                if not has_layouts(store):
                    capture.layout = for_session(shared_description(store), stem)
                capture.name = f"{name}-{stem}" if stem in captures or stem in folders else stem
                captures[capture.name] = capture
        elif name not in taken and (name not in captures or not own.is_waiting):
            if name in captures and not captures[name].is_waiting:
                raise UsageError(
                    f"{store.uri()} has both a folder and files that are the session {name}. Rename one."
                )
            captures[name] = own
    return dict(sorted(captures.items()))


def _remembered_captures(store: Store) -> dict[str, Capture]:
    """A batch asks for its sessions one by one, and a flat folder must not be listed for each."""
    if store not in _LISTED:
        with suppress(FileNotFoundError, StorageError, AccessDeniedError):
            # A copy, since what is remembered must not keep its key alive.
            twin = copy(store)
            share_description(store, twin)
            _LISTED[store] = _all_captures(twin)
    return _LISTED.get(store, {})


def capture_at(store: Store, name: str) -> Capture:
    """The session of this name. If it is not there, the capture `is_waiting`."""
    own = _capture(store, name, store.survey(name))
    return _remembered_captures(store).get(name, own) if own.is_waiting else own


def list_captures(store: Store, *, allow_empty: bool = False) -> dict[str, Capture]:
    """Every session by name, those still waiting for their session.json too."""
    try:
        captures = _all_captures(store)
    except FileNotFoundError as error:
        raise UsageError(f"{store.uri()} does not exist. Give the folder that holds the sessions.") from error
    except StorageError as error:
        raise UsageError(str(error)) from error
    for name in captures:
        if name != name.encode(errors="replace").decode():
            raise UsageError(f"the name of the folder {name!r} in {store.uri()} is not UTF-8. Rename it.")
    if not allow_empty and not any(map(_looks_like_a_session, captures.values())):
        raise UsageError(
            f"{store.uri()} holds no session. Give the folder above the sessions: each is a folder in it "
            f"with a {SESSION_FILE}, or with {RGB_FILE} and {STATE_FILE}. For other recordings, `wildworld init` "
            f"drafts a {SHARED_FILE}."
        )
    return captures


def _looks_like_a_session(capture: Capture) -> bool:
    if (capture.folder == "" or capture.episode) and capture.is_waiting:
        # A session's own folder, given in place of the root, has loose videos too.
        return any(kind.reader.missing_files(capture) for kind in capture.kinds)
    started = any("/" not in file and (is_video(file) or file.endswith(".jsonl")) for file in capture.listing)
    return started or not capture.is_waiting
