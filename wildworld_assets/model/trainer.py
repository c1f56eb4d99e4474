"""The training loop, as each of a run's processes goes through it."""

from collections import Counter
from math import isfinite

import numpy as np
import torch
from accelerate import Accelerator

from wildworld_assets.engine.command import Observer
from wildworld_assets.errors import WildWorldError
from wildworld_assets.model.batches import augmented, collate
from wildworld_assets.model.checkpoint import Checkpoint
from wildworld_assets.model.devices import precision_of
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.flow import flow_losses, sample
from wildworld_assets.model.logs import TrainingLog
from wildworld_assets.model.optimizers import Optimizers
from wildworld_assets.model.saving import restore, save
from wildworld_assets.model.starting_weights import new_network

_MAX_GRADIENT_NORM = 1.0


def new_accelerator() -> Accelerator:
    return Accelerator(cpu=not torch.cuda.is_available())


class Trainer:
    def __init__(self, examples: Examples, checkpoint: Checkpoint, observer: Observer) -> None:
        self._examples, self._checkpoint, self._observer = examples, checkpoint, observer
        self._config, self._settings = examples.config, examples.config.settings
        self._accelerator = new_accelerator()
        self._device = self._accelerator.device
        self._network = new_network(self._config.method, self._settings, self._config.fields).to(self._device)
        self._optimizers = Optimizers(self._network, self._settings)
        self._saved_step = restore(checkpoint, self._config, self._network, self._optimizers)
        self._shared_network = self._accelerator.prepare_model(self._network)
        self._log = TrainingLog(checkpoint.store)

    def run(self) -> None:
        steps, is_main = self._settings.steps, self._accelerator.is_main_process
        if self._saved_step and is_main:
            self._observer.note(f"Going on from step {self._saved_step:,}.")
            if self._saved_step == steps:
                save(self._checkpoint, self._config, self._network, self._optimizers, steps)
        for step in range(self._saved_step + 1, steps + 1):
            losses = self._step(step)
            if is_main:
                self._log.scalars(
                    step, "train", losses | {"learning_rate": self._optimizers.learning_rate(step)}
                )
                self._observer.steps_done(step, steps, f"loss {losses['video']:.4f}")
            if step % self._settings.save_every == 0 or step == steps:
                if not all(weight.isfinite().all() for weight in self._network.parameters()):
                    raise self._diverged("a weight", step)
                if is_main:
                    self._save(step)
                self._saved_step = step

    def _diverged(self, what: str, step: int) -> WildWorldError:
        kept = (
            f"The checkpoint of step {self._saved_step:,} is kept."
            if self._saved_step
            else "Nothing was saved."
        )
        return WildWorldError(
            f"{what} is not finite at step {step:,}, so training stopped. {kept} "
            "Train another name with a lower learning_rate."
        )

    def _step(self, step: int) -> dict[str, float]:
        settings, process = self._settings, self._accelerator.process_index
        # Seeded by the step, so that a resumed run needs no generator's state.
        seed = np.random.SeedSequence([settings.seed, step, process]).generate_state(1)[0]
        random = torch.Generator().manual_seed(int(seed))
        batch = augmented(
            collate(self._examples.of_step(step, process), settings, self._device), settings, random
        )
        with precision_of(settings, self._device):
            losses = flow_losses(self._shared_network, settings, batch, random)
        self._accelerator.backward(losses["total"])
        losses["gradient_norm"] = self._accelerator.clip_grad_norm_(
            self._network.parameters(), _MAX_GRADIENT_NORM
        )
        means = self._accelerator.reduce(torch.stack(list(losses.values())).detach(), "mean").tolist()
        if not all(map(isfinite, means)):
            raise self._diverged("the loss or its gradient", step)
        self._optimizers.step(step)
        return dict(zip(losses, means, strict=True))

    @torch.no_grad()
    def _validation_losses(self) -> dict[str, float]:
        """With the same noise every time."""
        windows, random, means = self._examples.validation, torch.Generator().manual_seed(0), Counter[str]()
        for window in windows:
            batch = collate([self._examples.example(window)], self._settings, self._device)
            with precision_of(self._settings, self._device):
                losses = flow_losses(self._network, self._settings, batch, random)
            means.update({name: loss.item() / len(windows) for name, loss in losses.items()})
        return dict(means)

    def _log_sample(self, step: int) -> None:
        window = (self._examples.validation or self._examples.train)[0]
        batch = collate([self._examples.example(window)], self._settings, self._device)
        with precision_of(self._settings, self._device):
            generated = sample(self._network, self._settings, batch, seed=0)
        videos = [self._examples.cache.codec.decode(latents[0]) for latents in (batch["latents"], generated)]
        self._log.video(step, "true and generated", np.concatenate(videos, axis=2))

    def _save(self, step: int) -> None:
        validation = self._validation_losses()
        if not all(map(isfinite, validation.values())):
            raise self._diverged("the validation loss", step)
        self._log.scalars(step, "validation", validation)
        self._log_sample(step)
        self._log.flush(step)
        save(self._checkpoint, self._config, self._network, self._optimizers, step)
        loss = f": validation loss {validation['video']:.4f}" if validation else ""
        self._observer.note(f"Saved step {step:,} of {self._settings.steps:,}{loss}")
