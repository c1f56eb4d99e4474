"""Which files under a root are recordings, and which of them belong together, by their names alone."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from wildworld_assets.sources.capture import is_video, picture_folders
from wildworld_assets.sources.logs.action_titles import words_of
from wildworld_assets.sources.logs.reading import is_table
from wildworld_assets.sources.shared_description import PLACEHOLDER

_FEWEST_PICTURES = 3
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.")


@dataclass
class Recording:
    pictures: str
    """A video, a folder of pictures or a log that has them, counted from the root."""
    is_folder: bool = False
    companions: list[str] = field(default_factory=list)
    """Its logs, and its videos of depth or of a clock."""
    home: str | None = None
    """The folder that is its alone, after which it is named."""
    name: str = ""

    def __post_init__(self) -> None:
        self.name = self.name or self.stem

    @property
    def stem(self) -> str:
        return posixpath.basename(self.pictures) if self.is_folder else stem_of(self.pictures)

    @property
    def has_top_folder(self) -> bool:
        return self.home is not None and "/" not in self.home

    def pattern(self, file: str) -> str:
        """What a description calls one of its files."""
        own = rf"(?<![^\W_]){re.escape(self.name)}(?![^\W_])"
        if self.home is None:
            folder, name = posixpath.split(file)
            name, found = re.subn(own, PLACEHOLDER, name, count=1)
            return posixpath.join(folder, name if found else name.replace(self.name, PLACEHOLDER, 1))
        inside = re.sub(own + r"(?=[^/]*$)", PLACEHOLDER, posixpath.relpath(file, self.home), count=1)
        if self.has_top_folder:
            return inside
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.home), PLACEHOLDER, inside))


def stem_of(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def is_log(file: str) -> bool:
    return is_table(file) or file.lower().endswith((".jsonl", ".ndjson"))


def is_of(kind: str, file: str) -> bool:
    """Whether its name, or its folder's, says that it holds `depth` or a `clock`."""
    return kind in words_of(stem_of(file)) or kind == posixpath.basename(posixpath.dirname(file)).lower()


def _folders_above(path: str) -> Iterator[str]:
    """From the top down, without the root."""
    return (path[: slash.start()] for slash in re.finditer("/", path))


def _inside(recording: Recording) -> str:
    return f"{recording.pictures}/" if recording.is_folder else recording.pictures


def _nearest(file: str, recordings: Collection[Recording]) -> Recording | None:
    """The one whose path is most like the file's. None if two are equally so."""
    parts = set(enumerate(file.split("/")[:-1]))

    def likeness(recording: Recording) -> tuple[bool, int]:
        own = set(enumerate(recording.pictures.split("/")[:-1]))
        return own == parts, len(own & parts)

    ranked = sorted(recordings, key=likeness, reverse=True)[:2]
    return ranked[0] if ranked and (not ranked[1:] or likeness(ranked[0]) > likeness(ranked[1])) else None


def _shared_part(one: str, other: str) -> str:
    """The longest run of whole words and numbers that two names share."""
    first, second = _TOKEN.findall(one), _TOKEN.findall(other)
    match = SequenceMatcher(None, first, second).find_longest_match()
    return "".join(first[match.a : match.a + match.size]).strip("-_. ")


def _pair_by_name(recordings: list[Recording], files: list[str]) -> list[str]:
    """`take1.mp4` takes `take1.csv` and `take1_log.csv`, else `log-1.csv`. Gives the files that none takes."""
    by_stem, by_numbers, free = defaultdict(list), defaultdict(list), []
    for recording in recordings:
        by_stem[recording.stem].append(recording)
        by_numbers[tuple(re.findall(r"\d+", recording.stem))].append(recording)
    for file in files:
        stem = stem_of(file)
        starts = [stem[: mark.start()] for mark in re.finditer(r"[\W_]|$", stem)]
        if owner := _nearest(file, next((by_stem[s] for s in reversed(starts) if s in by_stem), [])):
            owner.companions.append(file)
        else:
            free.append(file)
    with_logs = {recording.pictures for recording in recordings if any(map(is_log, recording.companions))}
    for file in list(free):
        numbers = tuple(re.findall(r"\d+", stem_of(file)))
        alike = [r for r in by_numbers.get(numbers, ()) if not (is_log(file) and r.pictures in with_logs)]
        owner = _nearest(file, alike) if numbers else None
        if owner and re.search(r"\d", name := _shared_part(owner.name, stem_of(file))):
            owner.name = name
            owner.companions.append(file)
            free.remove(file)
    return free


def _homes(recordings: list[Recording]) -> dict[str, Recording]:
    """For each that has one, the highest folder that holds no other recording."""
    counts = Counter(folder for recording in recordings for folder in _folders_above(_inside(recording)))
    homes = ((next((f for f in _folders_above(_inside(r)) if counts[f] == 1), None), r) for r in recordings)
    return {home: recording for home, recording in homes if home}


def _move_in(recording: Recording, home: str) -> None:
    recording.home, recording.name = home, posixpath.basename(home)


def _pictured(files: Collection[str]) -> tuple[list[Recording], list[str]]:
    """The videos and folders of pictures that are recordings, and those that only go with one."""
    videos = sorted(filter(is_video, files))
    beside = [video for video in videos if is_of("depth", video) or is_of("clock", video)]
    recordings = [Recording(video) for video in sorted(set(videos) - set(beside))]
    filmed = _homes(recordings)
    for folder, pictures in picture_folders(files).items():
        if sum(bool(re.search(r"\d", stem_of(picture))) for picture in pictures) < _FEWEST_PICTURES:
            continue
        # A video's own folder may have its screenshots too, and so may the root.
        is_spare = any(above in filmed and above != folder for above in _folders_above(f"{folder}/"))
        if folder == "." or folder in filmed or is_spare or is_of("depth", f"{folder}/_"):
            beside.append(folder)
        else:
            recordings.append(Recording(folder, is_folder=True))
    return recordings, beside


def find_recordings(
    files: Collection[str], has_pictures: Callable[[str], bool]
) -> tuple[list[Recording], list[str]]:
    """The recordings among `files`, and the logs, videos and folders of pictures that belong to none.

    `has_pictures` says whether a log that goes with no video holds pictures itself.
    """
    recordings, beside = _pictured(files)
    homes, free = _homes(recordings), []
    for file in sorted([*filter(is_log, files), *beside]):
        if home := next((folder for folder in _folders_above(file) if folder in homes), None):
            homes[home].companions.append(file)
        else:
            free.append(file)
    for home, recording in homes.items():
        if recording.companions:
            _move_in(recording, home)
    free = _pair_by_name([recording for recording in recordings if recording.home is None], free)
    holders = [Recording(file) for file in free if is_log(file) and has_pictures(file)]
    recordings += holders
    free = _pair_by_name(holders, sorted(set(free) - {holder.pictures for holder in holders}))
    for home, recording in _homes(recordings).items():
        inside = [file for file in free if file.startswith(f"{home}/")]
        if recording.home is None and all(file.startswith(f"{home}/") for file in recording.companions):
            recording.companions += inside
            _move_in(recording, home)
            free = [file for file in free if file not in inside]
    if len(recordings) == 1 and not any(map(is_log, (only := recordings[0]).companions)) and free:
        only.home, only.name, only.companions, free = None, only.stem, [*only.companions, *free], []
    return sorted(recordings, key=lambda recording: recording.pictures), free
