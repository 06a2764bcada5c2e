"""Plots the result of a training run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from aloha_act.training.validation import ValidationResult

MAX_POINT_COUNT = 200


def plot_training(losses: Sequence[float], error: ValidationResult | None, path: Path) -> None:
    """Save the loss curve, and the validation error at each timestep of a chunk, as `path`."""
    figure = Figure((10, 3.8), layout="constrained")
    loss_axes, error_axes = figure.subplots(1, 2)
    windows = np.array_split(np.array([*enumerate(losses, 1)]), min(MAX_POINT_COUNT, len(losses)))
    loss_axes.semilogy(*np.transpose([window.mean(axis=0) for window in windows]))
    loss_axes.set(title="Training", xlabel="step", ylabel="loss")
    error_axes.set(title="Held-out episodes", xlabel="ticks ahead", ylabel="mean absolute error")
    if error:
        error_axes.plot(error.by_timestep[0], label="policy")
        error_axes.plot(error.by_timestep[1], "--", color="grey", label="staying still")
        error_axes.set_ylim(bottom=0)
        error_axes.legend()
    else:
        error_axes.set_title("No episode was held out")
    figure.savefig(path, dpi=120)
