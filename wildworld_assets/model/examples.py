"""The windows that a run trains and validates on, and the order in which it draws them."""

import multiprocessing
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from wildworld_assets.config.thresholds import Split
from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.dataset.loader import Dataset, dataset_of
from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.model.batches import Example, collate, control_tensors
from wildworld_assets.model.checkpoint import Config
from wildworld_assets.model.codecs import open_codec
from wildworld_assets.model.latent_cache import LatentCache, Window
from wildworld_assets.model.presets import CONDITIONS
from wildworld_assets.model.state_fields import StateFields
from wildworld_assets.storage import open_store
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.wording import counted, some_of

_VALIDATION_WINDOWS = 16
_REMEMBERED_BYTES = 2**30
_LACKS = {
    "camera": "camera poses",
    "skeleton": "joints with camera poses to draw them by",
    "state": "entities, actions or inputs",
}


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
        self._remembered: dict[int, Example] = {}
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
        parts, windows = ("video", *CONDITIONS[self.config.method]), [*self.train, *self.validation]
        wanted = {"prompt": [*windows, self._unprompted]} | dict.fromkeys(parts, windows)
        return sum(self.cache.fill(*each, self._dataset.footage, self._observer) for each in wanted.items())

    @property
    def _unprompted(self) -> Window:
        return replace(self.train[0], prompt="")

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
        return example | {"empty_text": self._empty_text}

    @cached_property
    def _empty_text(self) -> Tensor:
        return torch.from_numpy(self.cache.read("prompt", self._unprompted)["text"])

    def __getitem__(self, index: int) -> Example:
        if (example := self._remembered.get(index)) is None:
            example = self.example(self.train[index])
            if len(self._remembered) * sum(tensor.nbytes for tensor in example.values()) < _REMEMBERED_BYTES:
                self._remembered[index] = example
        return example

    def loader(self, steps_done: int) -> DataLoader:
        """Every process's batches in turn, for the steps that are left: those that an unbroken run would draw."""
        settings, count = self.config.settings, len(self.train)
        step_draws = settings.batch * self.config.processes
        epochs = range(-(-settings.steps * step_draws // count))
        order = np.concatenate([_shuffled(count, settings.seed, epoch) for epoch in epochs])
        return DataLoader(
            self,
            settings.batch,
            sampler=order[steps_done * step_draws : settings.steps * step_draws].tolist(),
            collate_fn=partial(collate, settings=settings),
            # A daemon, such as a Celery worker, may have no children.
            num_workers=0 if multiprocessing.current_process().daemon else settings.loader_workers,
        )
