"""`open_dataset`: the kept samples of a run, read straight from the captures."""

import warnings
from copy import copy
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl

from wildworld_assets.config.thresholds import Split, Thresholds
from wildworld_assets.curation.kept_frames import kept_samples
from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.dataset.camera import CLIP_SIZE
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.frame_cache import FrameCache
from wildworld_assets.dataset.library import Library
from wildworld_assets.dataset.log_fields import LogFields
from wildworld_assets.dataset.window_table import chosen_rows, own_columns, whole_samples_table
from wildworld_assets.dataset.windows import Columns, Windows, action_space_of, window_shape
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.remembered import require_last_run
from wildworld_assets.errors import UsageError
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.storage import Store, open_store
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.versions.typed_keys import typed_keys_in
from wildworld_assets.video.encoding import Size


class Dataset:
    def __init__(self, library: Library, samples: pl.DataFrame) -> None:
        self._library = library
        self.samples = samples
        """A row per kept sample: the columns of `sample_contents`, with `caption`, `source` and `split`."""
        self._columns = Columns.of(samples)
        self.keys, self.axes = self._columns.keys, self._columns.axes
        """The columns of a window's inputs. `filter` leaves them as they are."""

    @property
    def action_space(self) -> ActionSpace | None:
        """The `kind`, `names` and `shape` of an agent's action. None if there is none, or its samples' differ."""
        return self._columns.action_space or action_space_of(self.samples)

    @property
    def action_names(self) -> list[str]:
        """Of each id, or of each place in the vector."""
        return list(space.names) if (space := self.action_space) else []

    def __len__(self) -> int:
        return self.samples.height

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} samples in {self._library.out.store.uri()}>"

    def filter(self, *predicates: Any, **equalities: Any) -> Self:
        """The dataset of the samples that `polars.DataFrame.filter` keeps."""
        chosen = copy(self)
        chosen.samples = self.samples.filter(*predicates, **equalities)
        return chosen

    def where(self, condition: str) -> Self:
        """The samples that meet an SQL condition on the columns of `windows.table`, each taken as one window."""
        columns, chosen = own_columns(self._columns.step_fields), copy(self)
        fields, rows = (
            LogFields(self.samples, self._columns.extras, columns),
            self.samples.iter_rows(named=True),
        )
        table = whole_samples_table(self._library.out, rows, columns, fields.named_in([condition]))
        chosen.samples = self.samples[chosen_rows(table, [condition], {}, fields)]
        return chosen

    def footage(self, session: str) -> SessionFootage:
        """Reads any aligned ticks of one session."""
        return self._library.footage(session)

    def windows(
        self,
        *,
        frames: int = CLIP_FRAMES,
        fps: float | None = CLIP_FPS,
        size: Size | None = CLIP_SIZE,
        split: Split | None = "train",
        stride: int | None = None,
        depth: bool | Literal["world", "codes"] = True,
        skeleton: bool | Literal["all"] = False,
        threads: int | None = None,
        training_copy: bool = True,
        cache: str | Path | None = None,
        cache_gb: float = 20,
    ) -> Windows:
        """Every window of the samples, as a sequence that a torch DataLoader takes.

        `split` is "train", "test" or None for both. `size` is height and width; for it and `fps`, None keeps
        the capture's own. `stride` counts a sample's frames between the starts of two windows, which by
        default do not overlap. `threads` decode one window: by default all cores, or one in a worker process.
        `depth="world"` gives float32 world units in place of codes, and `depth="codes"` saves the memory of
        `depth_units`. `skeleton=True` draws the bones that scaled depth does not hide, and `"all"` every bone.
        `training_copy=False` decodes the videos even where a training copy has the frames. `cache` is a folder
        in which to keep up to `cache_gb` of the frames that had to be decoded.
        """
        if split not in (None, "train", "test"):
            raise UsageError(f"split is {split!r} but must be 'train', 'test' or None for both.")
        shape = window_shape(frames=frames, fps=fps, size=size, stride=stride)
        samples = self.samples.filter(split=split) if split else self.samples
        if split == "train" and samples.is_empty() and len(self):
            warnings.warn(
                "every sample is held out, so there is no training window. "
                'Ask for split="test", or pin sessions to train.',
                stacklevel=2,
            )
        return Windows(
            self._library,
            samples,
            shape,
            depth=depth,
            skeleton=skeleton,
            threads=threads,
            columns=self._columns,
            training_copy=training_copy,
            cache=None if cache is None else FrameCache(Path(cache).expanduser().absolute(), cache_gb * 1e9),
        )


def open_dataset(
    out: str | Path, *, captures: str | Path | None = None, version: str | None = None
) -> Dataset:
    """The dataset that `wildworld run` made in `out`, or a frozen version. Give `captures` if they have moved."""
    output = Output(open_store(out))
    if version is not None:
        frozen = open_version(output, version)
        if typed := typed_keys_in(output, frozen):
            warnings.warn(typed.message, stacklevel=2)
        return dataset_of(frozen, open_store(captures or frozen.captures), frozen.thresholds)
    last_run = require_last_run(output)
    return dataset_of(output, open_store(captures or last_run.captures), last_run.thresholds)


def dataset_of(out: Output, captures: Store, thresholds: Thresholds) -> Dataset:
    """The dataset in an open output, live or frozen."""
    return Dataset(Library(out, captures), kept_samples(out, thresholds.bench))
