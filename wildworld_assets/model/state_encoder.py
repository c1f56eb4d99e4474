"""StateCtrl's state model: tokens, a Transformer over entities, the decoder and the predictor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.exports.clip_states import LEVELS
from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_fields import MAX_DEVIATIONS, UNKNOWN, VIEW_WIDTH, LevelFields, StateFields

Batch = dict[str, Tensor]
"""By name, with the examples on the first axis."""

_HEADS = 4


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def _mean_where(losses: Tensor, counts: Tensor) -> Tensor:
    return (losses * counts).sum() / counts.sum().clamp(min=1)


class _Readout(nn.Module):
    """From a token to logits for each discrete field, and a number for each continuous one."""

    def __init__(self, fields: LevelFields, width: int) -> None:
        super().__init__()
        self.sizes = [*(1 + len(tokens) for tokens in fields.vocabularies.values()), len(fields.scales)]
        self.mlp = _mlp(width, 2 * width, sum(self.sizes))

    def forward(self, tokens: Tensor) -> tuple[list[Tensor], Tensor]:
        *logits, values = self.mlp(tokens).float().split(self.sizes, -1)
        return logits, values

    def loss(self, tokens: Tensor, ids: Tensor, values: Tensor, known: Tensor, is_there: Tensor) -> Tensor:
        logits, guesses = self(tokens)
        cross_entropies = [
            -each.log_softmax(-1).gather(-1, ids[..., [field]]) for field, each in enumerate(logits)
        ]
        is_there = is_there[..., None]
        discrete = _mean_where(torch.cat(cross_entropies, -1), is_there & (ids != UNKNOWN))
        return discrete + _mean_where(
            functional.huber_loss(guesses, values, reduction="none"), is_there & known
        )


class _LevelEncoder(nn.Module):
    def __init__(self, fields: LevelFields, width: int) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(1 + len(t), width) for t in fields.vocabularies.values())
        for embedding in self.embeddings:
            nn.init.normal_(embedding.weight, std=0.1)
        self.mlp = _mlp(2 * len(fields.scales) + VIEW_WIDTH, 2 * width, width)
        self.decoder, self.predictor = _Readout(fields, width), _Readout(fields, width)

    def forward(self, ids: Tensor, values: Tensor, known: Tensor, view: Tensor) -> Tensor:
        view = view[:, :, None].expand(*values.shape[:3], -1)
        tokens = self.mlp(torch.cat([values, known.to(values), view], -1))
        return tokens + sum(embedding(ids[..., field]) for field, embedding in enumerate(self.embeddings))


class StateEncoder(nn.Module):
    """Entities get no position in the sequence, so their order and number do not matter."""

    def __init__(self, fields: StateFields, settings: Settings) -> None:
        super().__init__()
        width = settings.state_width
        self.levels = nn.ModuleDict({level: _LevelEncoder(fields.levels[level], width) for level in LEVELS})
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, _HEADS, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(settings.state_layers)
        )
        self.norm = nn.LayerNorm(width)
        self._given_globals = fields.given_globals

    def forward(self, batch: Batch) -> Batch:
        """Each level's tokens, as (batch, frames, slots, width)."""
        parts = []
        for level, embed in self.levels.items():
            ids = batch.get(f"{level}_shown_ids", batch[f"{level}_ids"])
            parts.append(embed(ids, batch[f"{level}_values"], batch[f"{level}_known"], batch["view"]))
        tokens, is_absent = torch.cat(parts, 2), ~functional.pad(batch["present"], (0, 1), value=True)
        flat = tokens.flatten(0, 1)
        for layer in self.layers:
            flat = layer(flat, src_key_padding_mask=is_absent.flatten(0, 1))
        tokens = self.norm(flat).unflatten(0, tokens.shape[:2])
        return {"entity": tokens[:, :, :-1], "global": tokens[:, :, -1:]}

    def losses(self, batch: Batch, tokens: Batch) -> Batch:
        """The predictor gives each value's change, in units of its usual change."""
        decoder, predictor = [], []
        for name, level in self.levels.items():
            ids, values, known, changes = (
                batch[f"{name}_{part}"] for part in ("ids", "values", "known", "changes")
            )
            is_there = batch["present"] if name == "entity" else known.new_ones(known.shape[:3])
            decoder.append(level.decoder.loss(tokens[name], ids, values, known, is_there))
            # Padding has no usual change.
            change = values.diff(dim=1) / changes[:, :-1].clamp(min=1e-6)
            stays_known, stays = (mask[:, 1:] & mask[:, :-1] for mask in (known, is_there))
            predictor.append(
                level.predictor.loss(tokens[name][:, :-1], ids[:, 1:], change, stays_known, stays)
            )
        return {"decoder": sum(decoder), "predictor": sum(predictor)}

    def rolled_out(self, batch: Batch) -> Batch:
        """With every state after the first frame's replaced by the predictor's.

        The camera and an agent's action are kept.
        """
        names = [name for name in batch if name.startswith((*LEVELS, "present"))]
        frames = [{name: batch[name][:, :1] for name in names}]
        is_given = torch.tensor(self._given_globals, device=batch["view"].device)
        for index, view in enumerate(batch["view"][:, :-1].split(1, dim=1), start=1):
            now, following = frames[-1], dict(frames[-1])
            tokens = self(now | {"view": view})
            for name, level in self.levels.items():
                logits, change = level.predictor(tokens[name])
                ids = torch.stack([each.argmax(-1) for each in logits], -1)
                values = now[f"{name}_values"] + change * now[f"{name}_changes"] * now[f"{name}_known"]
                following[f"{name}_ids"] = ids.where(now[f"{name}_ids"] != UNKNOWN, UNKNOWN)
                following[f"{name}_values"] = values.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
            for name in ("global_values", "global_known"):
                following[name] = batch[name][:, [index]].where(is_given, following[name])
            frames.append(following)
        return batch | {name: torch.cat([frame[name] for frame in frames], 1) for name in names}
