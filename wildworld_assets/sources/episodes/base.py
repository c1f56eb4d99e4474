"""What the datasets of other tools have in common: shared files, and a description that their metadata gives."""

import json
import posixpath
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from wildworld_assets.config.limits import MAX_DATASET_INDEX_BYTES, MAX_EPISODES, LimitError, mebibytes
from wildworld_assets.config.thresholds import ReleasedSettings, Split
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.base import LogReading, Source
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import (
    CAPTURE_FORMAT,
    SHARED_FILE,
    SessionSpec,
    entry_of,
    session_spec,
)
from wildworld_assets.sources.json_text import decode_text
from wildworld_assets.sources.logs.array_log import LogTable
from wildworld_assets.sources.logs.reading import log_of_table
from wildworld_assets.sources.shared_description import Description, laid_over, shared_keys
from wildworld_assets.wording import bare, did_you_mean, listed


@dataclass(frozen=True)
class Episode:
    number: int
    description: Description
    """The keys of a session.json, with its files counted from the dataset's folder."""
    files: tuple[str, ...]
    details: Any
    """What else its source needs to read it."""
    version: str
    """Of the dataset's metadata, as far as the episode's log depends on it."""
    split: Split | None = None
    size_bytes: float = 0
    """Its share of its files."""


class EpisodeSpec(SessionSpec):
    split: Literal["train", "test"] | None = None

    @property
    def declared_split(self) -> Literal["train", "test"] | None:
        return self.split


def index_text(dataset: Capture, file: str) -> str:
    """A file of the dataset's metadata."""
    if dataset.listed_info(file).size_bytes > MAX_DATASET_INDEX_BYTES:
        raise LimitError(file, mebibytes(MAX_DATASET_INDEX_BYTES))
    with dataset.open(file) as opened:
        return decode_text(opened.read(), file)


@contextmanager
def index_errors(file: str, tool: str) -> Iterator[None]:
    """For code that takes a file of metadata to be as its tool writes it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        raise CaptureError(
            f"{file} is not as {tool} writes it: {cause}. Copy or download it again."
        ) from error


def index_document(dataset: Capture, file: str, tool: str) -> dict[str, Any]:
    """Python's own parser, since the bounds of a space may be `Infinity`."""
    with index_errors(file, tool):
        return dict(json.loads(index_text(dataset, file)).items())


def check_episode_count(count: int, file: str) -> None:
    if count > MAX_EPISODES:
        raise LimitError(file, f"{MAX_EPISODES:,} episodes")


def chosen_pictures(dataset: Capture, columns: Sequence[str]) -> str:
    """The only one of the dataset's columns of pictures, or the one that the description's `rgb.column` names."""
    wanted = entry_of(entry_of(shared_keys(dataset.store), "rgb"), "column")
    if found := next((column for column in columns if bare(column) == bare(str(wanted))), None):
        return found
    # The key may be meant for another dataset of the same root.
    if len(columns) == 1 and (wanted is None or dataset.folder):
        return columns[0]
    fault = (
        f"it has {len(columns)} cameras: {listed(columns)}"
        if wanted is None
        else f"rgb.column is {wanted}{did_you_mean(str(wanted), columns)}, but it has {listed(columns)}"
    )
    raise CaptureError(
        f"{fault}. Choose one with {json.dumps({'rgb': {'column': columns[0]}})} in {SHARED_FILE}, or in a "
        "file that you give as --describe."
    )


class EpisodeSource(Source):
    tool: ClassVar[str]
    index_file: ClassVar[str]
    """The file by which such a dataset is known, counted from its folder."""

    @abstractmethod
    def is_dataset(self, dataset: Capture) -> bool:
        """For a folder that has `index_file`."""

    @abstractmethod
    def episodes(self, dataset: Capture) -> Iterator[Episode]:
        """From the metadata alone. `dataset` lists all the files of its folder."""

    @abstractmethod
    def table(self, capture: Capture) -> LogTable:
        """The episode's log."""

    def recognises(self, capture: Capture) -> bool:
        return not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        files = (file for file in capture.episode.files if not capture.has(file))
        return [posixpath.join(capture.folder or "", file) for file in files]

    def shared_version(self, capture: Capture) -> str:
        return digest([shared_keys(capture.store), capture.episode.description, capture.episode.split])

    def describe(self, capture: Capture) -> SessionSpec:
        own, given = capture.episode.description, shared_keys(capture.store)
        document = laid_over({"format": CAPTURE_FORMAT, "sync": "index", **own}, given)
        # `rgb.column` has chosen the camera, which may well be a video.
        rgb = laid_over(entry_of(document, "rgb") or {}, {"column": None} | own["rgb"])
        source = f"{self.index_file} with {SHARED_FILE}" if given else self.index_file
        spec = session_spec(laid_over(document, {"rgb": rgb}), source)
        return EpisodeSpec(**dict(spec), split=capture.episode.split)

    def log_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        return super().log_inputs(capture, settings) | {self.index_file: capture.episode.version}

    def open_log(self, capture: Capture, settings: ReleasedSettings) -> AbstractContextManager[LogReading]:
        table = self.table(capture)
        return log_of_table(table.rows, capture, steps=table.steps, notes=table.notes)
