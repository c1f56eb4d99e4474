"""The windows that a run trains and validates on, and the order in which it draws them."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import Split
from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.dataset.loader import Dataset, dataset_of
from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.model.batches import Example, control_tensors
from wildworld_assets.model.checkpoint import Config
from wildworld_assets.model.codecs import open_codec
from wildworld_assets.model.latent_cache import LatentCache, Window
from wildworld_assets.model.presets import CONDITIONS
from wildworld_assets.model.state_fields import StateFields
from wildworld_assets.storage import open_store
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.wording import counted, some_of

_VALIDATION_WINDOWS = 16
_REMEMBERED_BYTES = 2**31
_LACKS = {
    "camera": "camera poses",
    "skeleton": "joints with camera poses to draw them by",
    "state": "entities, actions or inputs",
}


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _has(dataset: Dataset, sample: dict[str, int | str], condition: str) -> bool:
    footage = dataset.footage(str(sample["session"]))
    states = footage.states(footage.ticks_between(int(sample["first_tick"]), int(sample["last_tick"])))
    if condition == "state":
        return bool(footage.input_names or states.present.any())
    has_camera = bool(footage.camera(states).known.any())
    return has_camera and (condition == "camera" or bool(np.isfinite(states.joints()).any()))


class Examples:
    def __init__(self, out: Output, config: Config, device: torch.device, observer: Observer) -> None:
        version, settings = open_version(out, config.dataset.name), config.settings
        self.config, self._observer = config, observer
        self.cache = LatentCache(out.store, version, open_codec(settings, device))
        self._dataset = dataset_of(version, open_store(version.captures), version.thresholds)
        self.train = self._windows("train", settings.steps * settings.batch * config.processes)
        self.validation = self._windows("test", _VALIDATION_WINDOWS)
        if not self.train:
            raise UsageError(
                f"version {config.dataset.name} has no training window. One takes {CLIP_FRAMES / CLIP_FPS:.1f} s "
                "of a kept sample in the train split. See statistics/report.html for what was dropped, and "
                "bench.test_share and bench.pinned_splits for what is held out."
            )

    def _usable(self, split: Split) -> Dataset:
        """The samples that have the method's own condition. StateCtrl can do without a camera."""
        dataset, method = self._dataset.filter(split=split), self.config.method
        if not CONDITIONS[method] or not len(dataset):
            return dataset
        condition = CONDITIONS[method][-1]
        is_usable = [_has(dataset, sample, condition) for sample in dataset.samples.iter_rows(named=True)]
        if split == "train" and not all(is_usable):
            lacking = dataset.filter([not usable for usable in is_usable]).samples
            needs, sessions = f"{method} needs {_LACKS[condition]}", some_of(sorted({*lacking["session"]}), 5)
            if not any(is_usable):
                raise UsageError(f"{needs}, and the captures of the train split have none: {sessions}.")
            self._observer.warn(f"{needs}, so it leaves out {counted(len(lacking), 'sample')} of {sessions}.")
        return dataset.filter(is_usable)

    def _windows(self, split: Split, most: int) -> list[Window]:
        """A run too short to draw them all gets a random choice, so that the rest need not be encoded."""
        settings = self.config.settings
        windows = self._usable(split).windows(size=None, split=None, stride=settings.stride or None)
        located = map(windows.locate, sorted(_shuffled(len(windows), settings.seed, 0)[:most]))
        return [
            Window(
                sample["session"], sample["first_tick"], ticks, windows.caption_of(sample["session"], ticks)
            )
            for sample, ticks in located
        ]

    def encode(self) -> int:
        """Gives the number of files that the cache lacked."""
        parts, windows = ("prompt", "video", *CONDITIONS[self.config.method]), [*self.train, *self.validation]
        return sum(self.cache.fill(part, windows, self._dataset.footage, self._observer) for part in parts)

    def fit_scales(self) -> None:
        """Puts the training windows' vocabularies and scales in the config."""
        cache, given = self.cache, CONDITIONS[self.config.method]
        if "camera" in given:
            positions = np.array([cache.camera(window).camera_to_world[:, :3, 3] for window in self.train])
            squares = np.square(positions - positions[:, :1]).sum(axis=2)
            if not (squares := squares[np.isfinite(squares)]).size:
                self._observer.warn("the training windows have no camera poses, so the model learns without.")
            unit = float(np.sqrt(squares.sum() / max(squares.size, 1)))
            self.config = self.config.model_copy(update={"camera_unit": unit if unit > 1e-6 else 1.0})
        if "state" in given:
            windows = ((*cache.state(window), cache.camera(window)) for window in self.train)
            fields = StateFields.fit(windows, self.config.settings.asked_fields)
            self.config = self.config.model_copy(update={"fields": fields})

    def example(self, window: Window) -> Example:
        cache, given = self.cache, CONDITIONS[self.config.method]
        parts = ["video", "prompt", *({"skeleton"} & {*given})]
        example = {
            name: torch.from_numpy(a) for part in parts for name, a in cache.read(part, window).items()
        }
        if "camera" in given:
            state = cache.state(window) if "state" in given else ()
            example |= control_tensors(self.config, cache.camera(window), *state)
        return example

    @cached_property
    def _remembered(self) -> Callable[[int], Example]:
        example_bytes = sum(tensor.nbytes for tensor in self.example(self.train[0]).values())
        return lru_cache(_REMEMBERED_BYTES // example_bytes)(lambda index: self.example(self.train[index]))

    def of_step(self, step: int, process: int) -> list[Example]:
        """Depends on nothing but its arguments, so a resumed run draws what an unbroken one does."""
        settings, count = self.config.settings, len(self.train)
        first = ((step - 1) * self.config.processes + process) * settings.batch
        draws = (divmod(draw, count) for draw in range(first, first + settings.batch))
        return [
            self._remembered(int(_shuffled(count, settings.seed, epoch)[index])) for epoch, index in draws
        ]
