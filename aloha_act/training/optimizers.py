"""The optimizers of a recipe, and its learning rate schedule."""

import math
from typing import Any

import torch
from torch import nn

from aloha_act.policies.model import ChunkModel
from aloha_act.training.muon import Muon
from aloha_act.training.recipe import Recipe

WARM_UP_FRACTION = 0.05  # of the steps of a one-cycle schedule


def compute_schedule_factor(recipe: Recipe, step: int) -> float:
    """Return the learning rate at `step` as a fraction of its peak."""
    if recipe.schedule == "constant":
        return 1.0
    warm_up = min((step + 1) / (WARM_UP_FRACTION * recipe.steps), 1.0)
    return warm_up * (1 + math.cos(math.pi * step / recipe.steps)) / 2


class Optimizers:
    """Muon for the hidden matrices if the recipe enables it, and AdamW for other parameters."""

    def __init__(self, model: ChunkModel, recipe: Recipe) -> None:
        self._model, self._recipe = model, recipe
        backbone, hidden_matrices = model.get_parameter_groups()
        for parameter in backbone:
            parameter.requires_grad_(recipe.backbone_learning_rate > 0)
        matrices = hidden_matrices if recipe.muon else []
        excluded = {*matrices, *backbone}
        groups: list[dict[str, Any]] = [
            {"params": backbone, "peak": recipe.backbone_learning_rate},
            {"params": [weight for weight in model.parameters() if weight not in excluded]},
        ]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        ]
        if matrices:
            self._optimizers.append(Muon(matrices, recipe.weight_decay))

    def step(self, step_index: int) -> None:
        """Apply the gradients. They are not cleared, since a CUDA graph owns their memory."""
        recipe = self._recipe
        if max_norm := recipe.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._model.parameters(), max_norm, foreach=True)
        factor = compute_schedule_factor(recipe, step_index)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group.get("peak", recipe.learning_rate) * factor
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)
