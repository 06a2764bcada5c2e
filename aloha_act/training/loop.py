"""The training loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from aloha_act.common.cpu_features import has_cpu_bfloat16
from aloha_act.common.errors import UserError
from aloha_act.policies.model import ChunkModel
from aloha_act.training.dataset import Batch, TrainingBatches
from aloha_act.training.devices import CudaQueue, SynchronousQueue, keep_freed_memory
from aloha_act.training.distributed import Rank
from aloha_act.training.gradients import EagerGradients, GraphedGradients
from aloha_act.training.image_loader import compute_image_tokens
from aloha_act.training.loader import load_batches
from aloha_act.training.optimizers import Optimizers
from aloha_act.training.recipe import Recipe

MIN_BFLOAT16_WIDTH = 256


def should_use_bfloat16(device: torch.device, recipe: Recipe) -> bool:
    """Return False where float32 is faster: under emulation, and for narrow layers on a CPU."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_narrow = recipe.features_are_fixed and recipe.architecture.width < MIN_BFLOAT16_WIDTH
    return has_cpu_bfloat16() and not is_narrow


@dataclass(frozen=True)
class StepReport:
    """The steps since the previous report. Durations are means per step."""

    terms: dict[str, float]  # of the last step: `loss` and its unweighted terms
    data_seconds: float  # for which the device waited for its batch
    seconds: float


class _Objective(nn.Module):
    """The total loss as a module, since DistributedDataParallel only wraps `forward`."""

    def __init__(self, model: ChunkModel, recipe: Recipe, feature_table: Tensor | None) -> None:
        super().__init__()
        self._feature_table = feature_table
        self.model, self._term_weights = model, {"kl": recipe.kl_weight}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images if self._feature_table is None else self._feature_table[batch.images]
        tokens = compute_image_tokens(images, self.model.observation.vision)
        terms = self.model.compute_loss(
            batch.qpos, tokens, batch.actions, batch.action_mask, batch.noise
        )
        weighted = [self._term_weights.get(name, 1) * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}


class Trainer:
    """Trains `model` in place. Its state and the seed determine all remaining steps."""

    def __init__(self, model: ChunkModel, recipe: Recipe, seed: int, rank: Rank) -> None:
        self.losses: list[float] = []  # of each step so far
        self._model, self._recipe, self._seed, self._rank = model, recipe, seed, rank
        model.to(rank.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizers = Optimizers(model, recipe)
        self.uses_gpu_optimizations = recipe.gpu_optimizations and rank.device.type == "cuda"

    def state_dict(self) -> dict[str, Any]:
        model, optimizers = self._model.state_dict(), self._optimizers.state_dict()
        return {"model": model, "optimisers": optimizers, "losses": self.losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizers.load_state_dict(state["optimisers"])
        self.losses = state["losses"]

    def run_steps(
        self, batches: TrainingBatches, feature_table: Tensor | None = None
    ) -> Iterator[StepReport]:
        """Run the remaining steps. At each report, `losses` and `state_dict()` are up to date.

        With `feature_table`, the images of `batches` are indices into it.
        """
        device = self._rank.device
        gradients = self._create_gradients(feature_table)
        queue = CudaQueue(device) if self.uses_gpu_optimizations else SynchronousQueue(device)
        if device.type == "cpu":
            keep_freed_memory()
        steps = range(len(self.losses), self._recipe.steps)
        pending_terms = []
        queue.record_timestamp()
        for step, batch in zip(steps, load_batches(batches, steps, device), strict=True):
            batch = queue.upload_batch(batch)
            queue.record_timestamp()
            terms = gradients.compute_gradients(batch, hash((self._seed, step, self._rank.index)))
            self._optimizers.step(step)
            pending_terms.append(torch.stack([*terms.values()]))
            queue.record_timestamp()
            if (step + 1) % queue.steps_per_report == 0 or step == steps[-1]:
                values = self._rank.reduce_mean(torch.stack(pending_terms)).tolist()
                self._append_losses([step_values[0] for step_values in values])
                durations = np.diff(queue.collect_timestamps()).reshape(-1, 2)
                data_seconds, compute_seconds = durations.mean(axis=0).tolist()
                last_terms = dict(zip(terms, values[-1], strict=True))
                yield StepReport(last_terms, data_seconds, data_seconds + compute_seconds)
                pending_terms.clear()
                queue.record_timestamp()

    def _create_gradients(self, feature_table: Tensor | None) -> EagerGradients:
        device = self._rank.device
        objective: nn.Module = _Objective(self._model, self._recipe, feature_table).train()
        use_bfloat16 = should_use_bfloat16(device, self._recipe)
        if self._rank.world_size > 1:
            # Buffers never change. This argument's successor needs torch 2.13.
            objective = DistributedDataParallel(objective, broadcast_buffers=False)
        elif self.uses_gpu_optimizations:
            return GraphedGradients(objective, use_bfloat16)
        return EagerGradients(objective, use_bfloat16)

    def _append_losses(self, losses: list[float]) -> None:
        for loss in losses:
            if not math.isfinite(loss):
                raise UserError(
                    f"training diverged at step {len(self.losses) + 1}: the loss is {loss}; "
                    "lower the recipe's learning_rate"
                )
            self.losses.append(loss)
