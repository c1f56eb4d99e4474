"""`wildworld init`: a first captures.json for every recording that nothing describes, and what was guessed."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.preflight.columns import Notes
from wildworld_assets.preflight.drafting import Draft, draft_of, likeness, pictures_in
from wildworld_assets.preflight.recordings import Recording, find_recordings, is_log, stem_of
from wildworld_assets.sources.capture import Capture, picture_folders
from wildworld_assets.sources.description import CAPTURE_FORMAT, SESSION_FILE
from wildworld_assets.sources.episodes.minari import ASSUMED_FPS
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.logs.action_titles import looks_like_an_action
from wildworld_assets.sources.shared_description import (
    LAYOUTS,
    PLACEHOLDER,
    Description,
    describe_as,
    named_files,
)
from wildworld_assets.storage import Listing, Store
from wildworld_assets.wording import counted, listed, some_of

_READ_IN_FULL = 12
"""Of recordings that are alike in their names, columns and rate."""
_UNREAD_SUFFIXES = (".npy", ".pkl", ".pickle", ".pt", ".pth", ".mat", ".tfrecord", ".xlsx", ".json", ".txt")


@dataclass
class GuessedDescription:
    description: Description = field(default_factory=lambda: {"format": CAPTURE_FORMAT})
    notes: Notes = field(default_factory=Notes)


@dataclass
class _Layout:
    description: Description
    """With `{session}` in the names of its files."""
    drafts: list[Draft] = field(default_factory=list)
    prefix: str = ""
    """Of its sessions' names, where they would be the same as others'."""
    lists_sessions: bool = False

    @property
    def sessions(self) -> list[str]:
        return [self.prefix + draft.recording.name for draft in self.drafts]

    def as_entry(self) -> Description:
        entry: Description = {"sessions": self.sessions} if self.lists_sessions else {}
        entry |= {"name": self.prefix + PLACEHOLDER} if self.prefix else {}
        return entry | {key: value for key, value in self.description.items() if key != "format"}


def _folder_of(capture: Capture) -> str:
    return capture.name if capture.folder is None else capture.folder


def _files_of(capture: Capture) -> Iterator[str]:
    return (posixpath.join(_folder_of(capture), file) for file in capture.listing)


def _known_sessions(store: Store) -> list[Capture]:
    """Those that need no captures.json."""
    known = []
    for capture in _sessions_by(store, {}):
        # A session.json that is not enough by itself is waiting for the keys that we draft.
        with suppress(CaptureError):
            if capture.episode or (not capture.is_waiting and capture.spec):
                known.append(capture)
    return known


def _other_files(store: Store, known: Collection[Capture]) -> Listing:
    files = store.top_files() | {
        f"{name}/{file}": info for name, listing in store.folders().items() for file, info in listing.items()
    }
    taken = {file for capture in known for file in _files_of(capture)}
    datasets = tuple({posixpath.join(_folder_of(capture), "") for capture in known if capture.episode})
    return {
        file: info
        for file, info in files.items()
        if file not in taken and "/." not in f"/{file}" and not file.startswith(datasets)
    }


def _with_patterns(draft: Draft) -> Description:
    """The draft's description, with its files named as they would be for any session."""
    keys: Description = json.loads(json.dumps(draft.description))
    if "column" in keys["rgb"] and keys["rgb"]["file"] == keys.get("log"):
        del keys["rgb"]["file"]
    for holder in (keys, keys["rgb"], keys.get("depth", {})):
        for key in holder.keys() & {"file", "folder", "log", "inputs"}:
            holder[key] = draft.recording.pattern(holder[key])
    return keys


def _drafts(
    store: Store, files: Listing, alike: list[Recording]
) -> Iterator[tuple[Description | None, Draft]]:
    """Of many, some are read in full. If those agree, they stand for the rest."""
    folders = picture_folders(files) if alike[0].is_folder else {}

    def drafted(recording: Recording) -> Draft:
        own = [*folders.get(recording.pictures, [recording.pictures]), *recording.companions]
        return draft_of(store, {file: files[file] for file in own if file in files}, recording)

    step = -(-len(alike) // _READ_IN_FULL)
    drafts = {place: drafted(alike[place]) for place in range(0, len(alike), step)}

    def sound() -> Counter[str]:
        return Counter(json.dumps(_with_patterns(d)) for d in drafts.values() if not d.notes.faults)

    if len(sound()) != 1 or json.loads(next(iter(sound())))["sync"] != "index":
        drafts = {place: drafts.get(place) or drafted(recording) for place, recording in enumerate(alike)}
    usual = next((json.loads(text) for text, _ in sound().most_common(1)), None)
    for place, recording in enumerate(alike):
        draft = drafts.get(place) or Draft(recording)
        if usual and place in drafts and draft.notes.faults and usual["sync"] == "index":
            # One bad cell must fail its session in the run, and not leave it without actions.
            yield usual, Draft(recording, notes=Notes(faults=draft.notes.faults))
        elif place not in drafts:
            yield usual, draft
        else:
            yield draft.description and _with_patterns(draft), draft


def _name_apart(layouts: list[_Layout], taken: set[str]) -> None:
    """A folder at the top gives its session its name. Other sessions can take that of their folder too."""
    for layout in sorted(layouts, key=lambda layout: not layout.drafts[0].recording.has_top_folder):
        recording = layout.drafts[0].recording
        folder, suffix = (
            posixpath.dirname(recording.home or recording.pictures),
            recording.pictures.rpartition(".")[2],
        )
        for prefix in (
            folder.replace("/", "-") or suffix,
            *(f"layout{n}" for n in range(2, len(layouts) + 2)),
        ):
            if recording.has_top_folder or taken.isdisjoint(layout.sessions):
                break
            layout.prefix = f"{prefix}-"
        taken.update(layout.sessions)


def _as_description(layouts: list[_Layout], *, is_alone: bool) -> Description:
    """Keys at the top would also hold for sessions that have their own description."""
    if is_alone and len(layouts) == 1 and not (layouts[0].lists_sessions or layouts[0].prefix):
        return layouts[0].description
    return {"format": CAPTURE_FORMAT} | (
        {LAYOUTS: [layout.as_entry() for layout in layouts]} if layouts else {}
    )


def _sessions_by(store: Store, description: Description) -> list[Capture]:
    describe_as(store, description)
    return list(list_captures(store, allow_empty=True).values())


def _described_pictures(captures: list[Capture]) -> set[str]:
    """Where the pictures are of those that captures.json makes a session."""
    found = set()
    for capture in captures:
        with suppress(CaptureError):
            if not capture.is_waiting and capture.kind.name == "described" and not capture.has(SESSION_FILE):
                found.add(posixpath.normpath(posixpath.join(_folder_of(capture), capture.spec.rgb.file)))
    return found


def _would_take(store: Store, layout: _Layout, spared: set[str]) -> set[str] | None:
    """The pictures that it fits if it lists no sessions. None if it would then disturb one of the files `spared`."""
    try:
        captures = _sessions_by(store, {"format": CAPTURE_FORMAT, LAYOUTS: [layout.as_entry()]})
    except UsageError:
        return None
    claimed = (file for capture in captures if capture.layout is not None for file in _files_of(capture))
    return _described_pictures(captures) if spared.isdisjoint(claimed) else None


def _keep_apart(store: Store, layouts: list[_Layout], known: Collection[Capture]) -> None:
    """A layout lists its sessions if it would otherwise take others. The fullest stays open to new recordings."""
    spared = {file for capture in known for file in _files_of(capture)}
    drafted = {draft.recording.pictures for layout in layouts for draft in layout.drafts}
    open_to_all, tried = set[str](), set[str]()
    for layout in sorted(layouts, key=lambda one: (-len(named_files(one.description)), -len(one.drafts))):
        files = json.dumps(named_files(layout.description))
        # The time of a first frame is seldom that of another recording's.
        is_particular = files in tried or (layout.description["sync"] == "time" and len(layouts) > 1)
        taken = None if is_particular else _would_take(store, layout, spared)
        tried.add(files)
        if taken is not None and taken <= drafted and taken.isdisjoint(open_to_all):
            open_to_all |= taken
        else:
            layout.lists_sessions = True


def _gathered(layouts: list[_Layout], undescribed: list[Draft]) -> Notes:
    """Each thing is said once, with the sessions that it is about unless that is all of them."""
    notes = Notes()
    drafts = [(layout.prefix + d.recording.name, d) for layout in layouts for d in layout.drafts]
    drafts += [(draft.recording.name, draft) for draft in undescribed]
    read = sum(draft.description is not None for _, draft in drafts)
    for kind in ("guesses", "questions", "faults"):
        about: dict[str, list[str]] = defaultdict(list)
        for name, draft in drafts:
            for line in getattr(draft.notes, kind):
                about[line].append(name)
        for line, names in about.items():
            is_of_all = len(names) >= read and not undescribed
            getattr(notes, kind).append(line if is_of_all else f"{some_of(names, 3)}: {line}")
    return notes


def _say_what_is_unread(notes: Notes, files: Listing, unpaired: list[str], *, has_actions: bool) -> None:
    if "." in unpaired:
        notes.faults.append(
            "The pictures at the top are no session. Give the folder above, or move them into one."
        )
    if unpaired := [file for file in unpaired if file != "."]:
        (notes.questions if has_actions or not any(map(is_log, unpaired)) else notes.faults).append(
            f"Which pictures go with {some_of(unpaired, 6)}? None were found. Give both the same name, or a folder."
        )
    unread = [
        f
        for f in files
        if f.lower().endswith(_UNREAD_SUFFIXES[:-2])
        or (f.lower().endswith(_UNREAD_SUFFIXES) and looks_like_an_action(stem_of(f)))
    ]
    if unread:
        (notes.questions if has_actions else notes.faults).append(
            f"Are the actions in {some_of(sorted(unread), 6)}? That is not read. Save a log as NPZ, HDF5, Parquet, "
            "CSV or JSON lines."
        )


def _say_what_is_known(notes: Notes, known: Collection[Capture]) -> None:
    kinds = Counter(capture.kind.name.replace("described", "session.json") for capture in known)
    if kinds:
        words = listed([f"{counted(count, 'session')} of {kind}" for kind, count in kinds.items()])
        notes.guesses.append(f"No description is needed for {words}.")
    if "minari" in kinds:
        notes.questions.append(
            f"How many steps are a second? Minari does not say, so without fps it is {ASSUMED_FPS}."
        )


def guess_description(store: Store) -> GuessedDescription:
    """A captures.json for the recordings in `store`, with what was guessed, and what is left to the user."""
    known = _known_sessions(store)
    files = _other_files(store, known)

    def has_pictures(log: str) -> bool:
        with suppress(CaptureError, StorageError):
            return bool(pictures_in(store, log))
        return False

    recordings, unpaired = find_recordings(files, has_pictures)
    if not (recordings or known or "." in unpaired):
        logs = f" There are none in {some_of(unpaired, 3)} either." if unpaired else ""
        raise UsageError(
            f"{store.uri()} holds no video or pictures.{logs} Give the folder that holds the recordings."
        )
    groups: dict[str, list[Recording]] = defaultdict(list)
    for recording in recordings:
        groups[likeness(store, recording)].append(recording)
    by_keys: dict[str, _Layout] = {}
    undescribed = []
    for alike in groups.values():
        for description, draft in _drafts(store, files, alike):
            if description:
                key = json.dumps([description, draft.recording.has_top_folder])
                by_keys.setdefault(key, _Layout(description)).drafts.append(draft)
            else:
                undescribed.append(draft)
    layouts = list(by_keys.values())
    _name_apart(layouts, {capture.name for capture in known})
    _keep_apart(store, layouts, known)
    guessed = GuessedDescription(
        _as_description(layouts, is_alone=not known), _gathered(layouts, undescribed)
    )
    covered = _described_pictures(_sessions_by(store, guessed.description)) & {r.pictures for r in recordings}
    if left := [r.pictures for r in recordings if r.pictures not in covered]:
        guessed.notes.faults.append(f"Not covered: {some_of(left, 50)}.")
    if recordings:
        guessed.notes.guesses.insert(
            0,
            f"It covers {len(covered):,} of {counted(len(recordings), 'recording')}, "
            f"in {counted(len(layouts), 'layout')}.",
        )
    has_actions = all("action" in layout.description.get("fields", ()) for layout in layouts)
    _say_what_is_unread(guessed.notes, files, unpaired, has_actions=has_actions)
    _say_what_is_known(guessed.notes, known)
    return guessed
