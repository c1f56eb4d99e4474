"""The optimizers, with state that safetensors can hold."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from wildworld_assets.model.presets import Settings

_WARM_UP_STEPS = 30


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps on a stack of matrices."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = 3.4445 * matrices + (-4.775 * gram + 2.0315 * gram @ gram) @ matrices
    return matrices


class Muon(torch.optim.Optimizer):
    """In float32, since torch's own uses bfloat16, which most CPUs only emulate. A step has the size of Adam's."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).flatten(1)
                by_shape[direction.shape].append((weight, direction))
            for shape, pairs in by_shape.items():
                weights, directions = zip(*pairs, strict=True)
                for weight, update in zip(weights, _orthogonalised(torch.stack(directions)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update.reshape(weight.shape), alpha=-0.2 * max(shape) ** 0.5 * group["lr"])


class Optimizers:
    """Adam for all that is trained, or Muon for the layers' matrices and Adam for the rest."""

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        self._settings = settings
        layers = (
            module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d)
        )
        matrices = {layer.weight for layer in layers} if settings.optimizer == "muon" else set()
        # The decay holds back the transformer, which could learn its sessions by heart, and not the conditions.
        decayed, groups = {*network.backbone.parameters()}, defaultdict(list)
        for weight in network.parameters():
            if weight.requires_grad:
                groups["muon" if weight in matrices else "adam", weight in decayed].append(weight)
        self._all = {}
        for (kind, is_decayed), weights in groups.items():
            options = {
                "lr": settings.learning_rate,
                "weight_decay": settings.weight_decay if is_decayed else 0.0,
            }
            self._all[f"{kind}_decayed" if is_decayed else kind] = (
                Muon(weights, options)
                if kind == "muon"
                else torch.optim.AdamW(weights, fused=True, **options)
            )

    def learning_rate(self, step: int) -> float:
        """Constant, or with a decay: a short rise, a plateau, and a straight line down to nothing."""
        settings, share = self._settings, 1.0
        if decay_steps := settings.decay_share * settings.steps:
            share = min(1, step / _WARM_UP_STEPS, (settings.steps - step + 1) / decay_steps)
        return settings.learning_rate * share

    def step(self, step: int) -> None:
        for optimizer in self._all.values():
            optimizer.param_groups[0]["lr"] = self.learning_rate(step)
            optimizer.step()
            optimizer.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{part}": tensor
            for name, optimizer in self._all.items()
            for index, parts in optimizer.state_dict()["state"].items()
            for part, tensor in parts.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states: dict[str, dict[int, Any]] = {name: defaultdict(dict) for name in self._all}
        for key, tensor in tensors.items():
            name, index, part = key.split(".")
            states[name][int(index)][part] = tensor
        for name, optimizer in self._all.items():
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(states[name])})
