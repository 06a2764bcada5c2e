"""The metrics of an evaluated trial, and their summary over many trials."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array
from aloha_act.sim.trial import SUCCESS, Trial, compute_wilson_interval


@dataclass(frozen=True)
class TrialMetrics:
    trial: Trial
    finish_ticks: int | None  # until the first success
    seam_acceleration: float | None  # rad/s^2; None with fewer than two chunks
    overruns: int


def compute_seam_acceleration(
    description: RobotDescription, commands: Sequence[Float64Array], seam_indices: Sequence[int]
) -> float | None:
    """Return the largest acceleration of an arm joint at a seam in rad/s^2, or None with no seam.

    A seam is the index of a new chunk's first command. Two second differences span it: the one
    centered on that command, and the one before.
    """
    centers = [
        index
        for seam in seam_indices
        for index in (seam - 1, seam)
        if 0 < index < len(commands) - 1
    ]
    if not centers:
        return None
    arm_commands = np.delete(commands, description.gripper_indices, axis=1)
    second_differences = np.diff(arm_commands, 2, axis=0)[np.subtract(centers, 1)]
    return float(np.abs(second_differences).max()) * description.rate_hz**2


def summarize_trials(metrics: Sequence[TrialMetrics], rate_hz: float) -> dict[str, Any]:
    """Return the fields of `eval --json` that summarize trials which ran at `rate_hz`."""
    trials = [entry.trial for entry in metrics]
    summary: dict[str, Any] = {"episodes": len(trials)}
    success_counts = {
        "success": sum(trial.success for trial in trials),
        "held": sum(trial.is_final_success for trial in trials),
    }
    for name, count in success_counts.items():
        summary[f"{name}_rate"] = count / len(trials)
        summary[f"{name}_interval"] = compute_wilson_interval(count, len(trials))
    finish_ticks = [
        entry.finish_ticks
        for entry in metrics
        if entry.finish_ticks and entry.trial.is_final_success
    ]
    # A non-finite command has faulted its trial, and is valid neither in a mean nor in JSON.
    accelerations = [
        entry.seam_acceleration
        for entry in metrics
        if entry.seam_acceleration is not None and math.isfinite(entry.seam_acceleration)
    ]
    return summary | {
        "stage_rates": [
            fmean(trial.best_stage >= stage for trial in trials) for stage in range(1, SUCCESS + 1)
        ],
        "finish_seconds": fmean(finish_ticks) / rate_hz if finish_ticks else None,
        "seam_acceleration": fmean(accelerations) if accelerations else None,
        "max_seam_acceleration": max(accelerations, default=None),
        "overruns": sum(entry.overruns for entry in metrics),
        "failures": [
            asdict(trial) | {"fault": str(trial.fault or "")}
            for trial in trials
            if not trial.is_final_success
        ],
    }
