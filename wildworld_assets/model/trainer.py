"""The training loop, as each of a run's processes goes through it."""

import shutil
from math import isfinite

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from wildworld_assets.engine.command import Observer
from wildworld_assets.errors import WildWorldError
from wildworld_assets.model.batches import collate, on_device, with_dropout
from wildworld_assets.model.checkpoint import WEIGHTS_FILE, Checkpoint
from wildworld_assets.model.devices import precision_of
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.flow import flow_losses, sample
from wildworld_assets.model.latent_cache import Window
from wildworld_assets.model.presets import Settings
from wildworld_assets.model.saving import LOGS, Saver, load_weights, whole
from wildworld_assets.model.starting_weights import new_network
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.storage.local import scratch_folder, scratch_home

_MAX_GRADIENT_NORM = 1.0
_WARM_UP_STEPS = 30
_BETAS = (0.9, 0.95)
_SHOWN_FRAMES = slice(None, None, 16)


def new_optimizer(network: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """AdamW. Only the layers' matrices decay: not gains, biases, embeddings or tables."""
    matrices = {w for name, w in network.named_parameters() if w.ndim > 1 and name.endswith("weight")}
    matrices -= {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": weights, "weight_decay": settings.weight_decay * decays}
        for decays in (True, False)
        if (weights := [weight for weight in trained if (weight in matrices) == decays])
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, _BETAS, fused=True)


def learning_rate(settings: Settings, step: int) -> float:
    """Constant, or with a decay: a short rise, a plateau, and a straight line down to nothing."""
    if not (decay_steps := settings.decay_share * settings.steps):
        return settings.learning_rate
    return settings.learning_rate * min(1, step / _WARM_UP_STEPS, (settings.steps - step + 1) / decay_steps)


class Trainer:
    def __init__(
        self, accelerator: Accelerator, examples: Examples, checkpoint: Checkpoint, observer: Observer
    ) -> None:
        self._accelerator, self._examples, self._checkpoint = accelerator, examples, checkpoint
        self._config, self._settings = examples.config, examples.config.settings
        self._observer = observer if accelerator.is_main_process else Observer()
        self._saver = Saver(accelerator, checkpoint)
        network = new_network(self._config.method, self._settings, self._config.fields)
        has_weights = self._config.step or checkpoint.store.info(WEIGHTS_FILE)
        self._saved_step = load_weights(checkpoint, network) if has_weights else 0
        self._network, self._optimizer = accelerator.prepare(network, new_optimizer(network, self._settings))
        if 0 < self._saved_step < self._settings.steps:
            self._saver.restore_optimizer(self._saved_step)

    def run(self) -> None:
        steps, unlogged = self._settings.steps, {}
        if self._saved_step:
            self._observer.note(f"Going on from step {self._saved_step:,}.")
        if self._saved_step == steps:
            self._saver.save(self._config, self._network, steps)
            return
        loader = self._accelerator.prepare(self._examples.loader(self._saved_step))
        for step, batch in enumerate(loader, self._saved_step + 1):
            unlogged[step] = self._step(step, batch)
            self._observer.steps_done(step, steps, f"loss {unlogged[step]['video']:.4f}")
            if step % self._settings.save_every == 0 or step == steps:
                self._save(step, unlogged)
                self._saved_step, unlogged = step, {}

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

    def _step(self, step: int, batch: Batch) -> dict[str, float]:
        settings, accelerator = self._settings, self._accelerator
        # Seeded by the step, so that a resumed run needs no generator's state.
        seed = np.random.SeedSequence([settings.seed, step, accelerator.process_index]).generate_state(1)[0]
        random = torch.Generator().manual_seed(int(seed))
        batch = with_dropout(on_device(batch, settings, accelerator.device), settings, random)
        with precision_of(settings, accelerator.device):
            losses = flow_losses(self._network, settings, batch, random)
        accelerator.backward(losses["total"])
        norm = accelerator.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        losses["gradient_norm"] = whole(norm)
        means = accelerator.reduce(torch.stack(list(losses.values())).detach(), "mean").tolist()
        if not all(map(isfinite, means)):
            raise self._diverged("the loss or its gradient", step)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate(settings, step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return dict(zip(losses, means, strict=True)) | {"learning_rate": learning_rate(settings, step)}

    def _batch_of(self, window: Window) -> Batch:
        batch = collate([self._examples.example(window)], self._settings)
        return on_device(batch, self._settings, self._accelerator.device)

    @torch.no_grad()
    def _validation_losses(self) -> dict[str, float]:
        """With the same noise every time. The processes share the windows, and each must run as often."""
        windows, accelerator, sums = self._examples.validation, self._accelerator, dict[str, Tensor]()
        for first in range(0, len(windows), accelerator.num_processes):
            index = first + accelerator.process_index
            batch, random = (
                self._batch_of(windows[index % len(windows)]),
                torch.Generator().manual_seed(index),
            )
            with precision_of(self._settings, accelerator.device):
                losses = flow_losses(self._network, self._settings, batch, random)
            sums = {name: sums.get(name, 0) + loss * (index < len(windows)) for name, loss in losses.items()}
        return {name: accelerator.reduce(total, "sum").item() / len(windows) for name, total in sums.items()}

    def _save(self, step: int, unlogged: dict[int, dict[str, float]]) -> None:
        validation = self._validation_losses()
        batch = self._batch_of((self._examples.validation or self._examples.train)[0])
        with precision_of(self._settings, self._accelerator.device):
            generated = sample(self._network, self._settings, batch, seed=0)
        if not (all(map(isfinite, validation.values())) and generated.isfinite().all()):
            raise self._diverged("the validation's loss or video", step)
        if self._accelerator.is_main_process:
            self._log(step, unlogged, validation, [batch["latents"][0], generated[0]])
        self._saver.save(self._config, self._network, step)
        loss = f": validation loss {validation['video']:.4f}" if validation else ""
        self._observer.note(f"Saved step {step:,} of {self._settings.steps:,}{loss}")

    def _log(
        self,
        step: int,
        train: dict[int, dict[str, float]],
        validation: dict[str, float],
        videos: list[Tensor],
    ) -> None:
        """A file for each save, so that a resumed run's log is an unbroken run's, in a bucket too."""
        strips = [np.hstack([*self._examples.cache.codec.decode(video)[_SHOWN_FRAMES]]) for video in videos]
        with scratch_folder(scratch_home()) as folder:
            with SummaryWriter(folder) as writer:
                for group, by_step in {"train": train, "validation": {step: validation}}.items():
                    for at, values in by_step.items():
                        for name, value in values.items():
                            writer.add_scalar(f"{group}/{name}", value, at)
                writer.add_image("true and generated", np.vstack(strips), step, dataformats="HWC")
            with self._checkpoint.store.writing(f"{LOGS}/events.out.tfevents.{step:09}") as path:
                shutil.move(next(folder.iterdir()), path)
