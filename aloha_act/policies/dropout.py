"""Dropout with a faster random number generator on a CPU. benchmarks/cpu_training.py times it."""

import numpy as np
import torch
from torch import Tensor, nn

LEVEL_COUNT = 1 << 16  # the resolution of the drop probability


class Dropout(nn.Dropout):
    """On a CPU, draws 16 bits per value from NumPy's SFC64, seeded from torch's generator."""

    def uses_fast_generator(self, values: Tensor) -> bool:
        return self.training and self.p > 0 and values.is_cpu

    def forward(self, values: Tensor) -> Tensor:
        if not self.uses_fast_generator(values):
            return super().forward(values)
        count, generator = values.numel(), np.random.SFC64(int(torch.randint(1 << 62, ())))
        samples = generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
        mask = torch.from_numpy((samples >= round(self.p * LEVEL_COUNT)).view(np.uint8))
        # Scale separately: a scaled mask would round every 1 / (1 - p) the same way in bfloat16.
        return (values * mask.view(values.shape).to(values.dtype)).mul_(1 / (1 - self.p))
