"""A folder of generated videos, and its record of where they came from. Reading it needs no torch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pydantic import BaseModel, ValidationError

from wildworld_assets.engine.output import GENERATED, Output
from wildworld_assets.errors import WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.model.checkpoint import Checkpoint, TrainedOn
from wildworld_assets.model.provenance import leak_in_words, leaked_clips
from wildworld_assets.storage import Store, open_store
from wildworld_assets.wildbench.inputs import ClipSet, Json, open_clips
from wildworld_assets.wording import counted

RECORD_FILE = "generated.json"


class Record(BaseModel, frozen=True):
    checkpoint: str
    autoregressive: bool
    dataset: TrainedOn
    clips: dict[str, str] = {}
    """By the name of each video, a hash of all that it was made from. Empty while it is being written."""

    @classmethod
    def read(cls, folder: Store) -> Self | None:
        with suppress(ValidationError):
            return cls.model_validate(Output(folder).read_document(RECORD_FILE))
        return None

    def write(self, folder: Store) -> None:
        Output(folder).write_document(RECORD_FILE, self.model_dump(mode="json"))


def cache_key_of(clips: ClipSet, clip: Json, weights_hash: str) -> str:
    """A hash of all that a clip's generated video depends on: the weights and the clip's inputs."""
    return digest([weights_hash, Output(clips.store).read_document(clips.key(clip, "clip.json"))])


def records_in(out: Output) -> dict[str, Record]:
    """By the name of their folder in OUT/generated."""
    names = open_store(out.store.uri(GENERATED)).names()
    found = {name: Record.read(open_store(out.store.uri(f"{GENERATED}/{name}"))) for name in names}
    return {name: record for name, record in found.items() if record}


def why_incomplete(out: Output, record: Record) -> str | None:
    """What `wildworld generate` would have to do for the current manifest."""
    try:
        weights_hash, clips = Checkpoint.of(out, record.checkpoint).config().weights_hash, open_clips(out)
    except WildWorldError as error:
        return str(error).rstrip(".")
    if leaked := leaked_clips(out, record.dataset, [clip["clip_id"] for clip in clips.clips]):
        return leak_in_words(record.dataset, leaked).rstrip(".")
    due = sum(record.clips.get(c["clip_id"]) != cache_key_of(clips, c, weights_hash) for c in clips.clips)
    return f"{due:,} of {counted(len(clips.clips), 'clip')} to generate" if due else None


def find_leak(out: Output, videos: str, clip_ids: Sequence[str]) -> str | None:
    """For a folder that `wildworld generate` made. Of any other, we cannot know."""
    try:
        record = Record.read(open_store(videos))
    except WildWorldError:
        # A remembered row's folder may be out of reach by now.
        return None
    if record and (leaked := leaked_clips(out, record.dataset, clip_ids)):
        return leak_in_words(record.dataset, leaked)
    return None
