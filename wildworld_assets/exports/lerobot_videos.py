"""The videos of both LeRobot datasets. One keeps its file when other episodes come or go, and follows its split."""

from collections import defaultdict
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.exports.export_folder import ExportFolder, Facts, has_receipt, subfolders
from wildworld_assets.exports.lerobot_episodes import Layout, episode_ticks, write_episode_video
from wildworld_assets.exports.standalone import LEROBOT, LEROBOT_TEST, Job
from wildworld_assets.hashing import digest

ROOTS = {"train": LEROBOT, "test": LEROBOT_TEST}
VIDEO = "observation.images.rgb"
CHUNK_EPISODES = 100
CHUNK, FILE = "chunk-{chunk_index:03d}", "file-{file_index:03d}"
# Raise it when the same frames should give another video.
_FILES_VERSION = 1


def place_of(number: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, CHUNK_EPISODES), strict=True))


class _Slot(NamedTuple):
    split: str
    number: int

    @property
    def folder(self) -> str:
        return f"{ROOTS[self.split]}/videos/{VIDEO}/{CHUNK.format_map(place_of(self.number))}"

    @property
    def name(self) -> str:
        return f"{FILE.format_map(place_of(self.number))}.mp4"


class Videos:
    """Call `find` for each sample, then `drop_others`, then `make` for each, then `finish`."""

    def __init__(self, job: Job, layout: Layout, *, spares_edits: bool = False) -> None:
        self._job, self._layout, self.spares_edits = job, layout, spares_edits
        self._folders: dict[str, ExportFolder] = {}
        self._unclaimed: dict[str | None, list[_Slot]] = defaultdict(list)
        """By what they were made from."""
        self._claimed: dict[str, _Slot] = {}
        """By sample."""
        self._occupied: set[_Slot] = set()
        self._numbers = {split: count() for split in ROOTS}
        for split, root in ROOTS.items():
            for key in sorted(subfolders(job.out.store, f"{root}/videos/{VIDEO}")):
                if has_receipt(job.out, key):
                    self._list(split, key)

    def _folder(self, key: str) -> ExportFolder:
        if key not in self._folders:
            self._folders[key] = ExportFolder(self._job.out, key, spares_edits=self.spares_edits)
        return self._folders[key]

    def _list(self, split: str, key: str) -> None:
        folder, first = self._folder(key), int(key.rpartition("-")[2]) * CHUNK_EPISODES
        for name, entry in sorted(folder.files.items()):
            slot = _Slot(split, first + int(Path(name).stem.rpartition("-")[2]))
            self._unclaimed[None if folder.is_edited(name) else entry.get("made_from")].append(slot)

    def _made_from(self, sample: Facts) -> list[Any]:
        footage, layout = self._job.footage(sample["session"]), self._layout
        ticks = episode_ticks(footage, sample, layout.fps)
        return [_FILES_VERSION, footage.identity("rgb", ticks, layout.size), layout.fps]

    def find(self, sample: Facts) -> bool:
        """Whether its video is there."""
        if slots := self._unclaimed.get(digest(self._made_from(sample))):
            self._claimed[sample["sample_id"]] = slots.pop(0)
        return sample["sample_id"] in self._claimed

    def drop_others(self, why: str, but_of: Collection[str] = ()) -> None:
        """`but_of` are sessions whose videos stay in any case."""
        self._occupied.update(self._claimed.values())
        for slot in (slot for slots in self._unclaimed.values() for slot in slots):
            folder = self._folder(slot.folder)
            if folder.files[slot.name].get("facts", {}).get("session") in but_of:
                self._occupied.add(slot)
            elif folder.is_edited(slot.name) and self.spares_edits:
                folder.spare(slot.name)
                self._occupied.add(slot)
            else:
                folder.withdraw(slot.name, why=why)

    def _free_slot(self, split: str) -> _Slot:
        slots = (_Slot(split, number) for number in self._numbers[split])
        slot = next(slot for slot in slots if slot not in self._occupied)
        self._occupied.add(slot)
        return slot

    def make(self, sample: Facts) -> tuple[dict[str, int], NDArray[np.int64]]:
        """Gives the video's place in its split's folder, and its counts of colours."""
        found = self._claimed.get(sample["sample_id"])
        slot = found if found and found.split == sample["split"] else self._free_slot(sample["split"])
        folder = self._folder(slot.folder)
        if found and found != slot:
            folder.take(self._folder(found.folder), found.name, slot.name)
            self._occupied.discard(found)

        def write(path: Path) -> Facts:
            footage = self._job.footage(sample["session"])
            ticks = episode_ticks(footage, sample, self._layout.fps)
            metadata = write_episode_video(footage, ticks, self._layout, self._job.advance, path)
            return metadata | {"session": sample["session"]}

        metadata = folder.keep(slot.name) if found else folder.make(slot.name, self._made_from(sample), write)
        return place_of(slot.number), np.array(metadata["colours"], np.int64)

    def finish(self, why: str) -> None:
        for slot in self._occupied:
            self._folder(slot.folder).keep(slot.name)
        for folder in self._folders.values():
            folder.finish(why=why)
