"""Flow sampling with Real-Time Chunking's guidance (arXiv 2506.07339).

Flow time runs from 0, which is noise, to 1, which is the chunk.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Velocity = Callable[[Tensor, Tensor], Tensor]  # maps a noisy chunk and its flow time to a velocity


def integrate_flow(velocity: Velocity, noise: Tensor, steps: int) -> Tensor:
    """Integrate `velocity` from flow time 0 to 1 in `steps` Euler steps, starting at `noise`."""
    chunk = noise
    for step in range(steps):
        chunk = chunk + velocity(chunk, chunk.new_full((), step / steps)) / steps
    return chunk


def compute_soft_mask(horizon: int, frozen: int, overlap: int) -> Tensor:
    """Return (horizon,) weights: 1 for the first `frozen` timesteps, decaying to 0 at `overlap`."""
    frozen = min(frozen, overlap)
    ramp = ((overlap - torch.arange(horizon)) / (overlap - frozen + 1)).clamp(0, 1)
    return ramp * ramp.expm1() / math.expm1(1)


def compute_guidance_gain(time: Tensor, limit: float) -> Tensor:
    """Return min(t / (1 - t) + (1 - t) / t, `limit`), with no division by zero."""
    numerator = time**2 + (1 - time) ** 2
    return numerator / torch.maximum(time * (1 - time), numerator / limit)


def apply_guidance(velocity: Velocity, target: Tensor, mask: Tensor, max_gain: float) -> Velocity:
    """Return `velocity` plus a vector-Jacobian product that moves the estimate towards `target`.

    `mask` weights the error of each timestep.
    """

    def compute_guided_velocity(chunk: Tensor, time: Tensor) -> Tensor:
        with torch.enable_grad():
            chunk = chunk.detach().requires_grad_()
            unguided = velocity(chunk, time)
            estimate = chunk + (1 - time) * unguided
            (correction,) = torch.autograd.grad(estimate, chunk, mask * (target - estimate))
        return unguided.detach() + compute_guidance_gain(time, max_gain) * correction

    return compute_guided_velocity
