"""Muon: momentum with orthogonalized updates, which have one magnitude in every direction.

torch's implementation computes in bfloat16, one matrix at a time, which is slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
# Keller Jordan's Newton-Schulz quintic, which maps each singular value to near 1.
LINEAR, CUBIC, QUINTIC, ITERATION_COUNT = 3.4445, -4.775, 2.0315, 5
UPDATE_RMS = 0.2  # typical of AdamW, so that both optimizers can use one learning rate


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices`, (count, rows, columns), with all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATION_COUNT):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=LINEAR)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[nn.Parameter], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights, learning_rate = group["params"], group["lr"]
            gradients = torch.stack([weight.grad for weight in weights])
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            updates = orthogonalize_matrices(
                gradients.lerp(momentum.lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            )
            step_size = learning_rate * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - learning_rate * group["weight_decay"]).sub_(update, alpha=step_size)
