"""Determines the rate of an episode that other software recorded. docs/formats.md has the rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from aloha_act.common.errors import UserError
from aloha_act.datasets import schema
from aloha_act.datasets.frames import Frames, JpegStrings, VideoFrames
from aloha_act.datasets.variants import BASE_ACTION, read_stored_joints
from aloha_act.robot.description import ALOHA_DESCRIPTION, MAX_RATE_HZ, RobotDescription

RATE_ATTRIBUTES = ("rate_hz", "fps", "frame_rate", "frequency", "control_freq", "hz")
PERIOD_ATTRIBUTES = ("dt", "DT")  # in seconds
# A measured rate is rounded to one of these, so that the episodes of one recorder agree.
COMMON_RATES_HZ = (5, 10, 12.5, 15, 20, 24, 25, 30, 40, 50, 60, 100)
RATE_TOLERANCE = 0.04

# All that the recorders of ALOHA, Mobile ALOHA, ACT and Trossen write.
FIXED_RATE_PATHS = {
    *("observations", schema.QPOS, schema.QVEL, schema.EFFORT, schema.RAW_IMAGES, schema.ACTION),
    *(BASE_ACTION, "base_action_t265", "compress_len"),
}
# ALOHA's recorder sleeps a full period on top of its work, and accepts episodes from 42 Hz.
FIXED_RATE_RANGE_HZ = 41, 56

VELOCITY_WINDOW_ROWS = 8  # averages out the lag and the quantization of servo velocities
MIN_DISPLACEMENT_RAD = 0.02  # within one window; less is noise
MAX_VELOCITY_RAD_S = 15  # more is an outlier; real arms reach 6.2
MIN_VELOCITY_CORRELATION = 0.9
ESTIMATE_RANGE_HZ = 4, 250  # outside it, qvel is not in rad/s


@dataclass(frozen=True)
class EpisodeRate:
    """`hz` is a placeholder, for display only, if `unknown_reason` is set."""

    hz: float
    is_stated: bool
    unknown_reason: str = ""


def check_rate(rate_hz: float) -> None:
    if not 0 < rate_hz <= MAX_RATE_HZ:
        raise UserError(f"--rate is {rate_hz:g}, expected over 0 and at most {MAX_RATE_HZ} Hz")


def detect_rate(
    file: h5py.File, description: RobotDescription, frames: Mapping[str, Frames]
) -> EpisodeRate:
    """Return the rate that `file` states, or else the fixed rate of its recorder if it has one."""
    video_rates = (camera.rate_hz for camera in frames.values() if isinstance(camera, VideoFrames))
    stated_hz = _read_rate_attribute(file) or _measure_timestamp_rate(file)
    if stated_hz := stated_hz or _round_rate(next(video_rates, 0)):
        return EpisodeRate(stated_hz, is_stated=True)
    fixed_hz, estimate_hz = ALOHA_DESCRIPTION.rate_hz, _estimate_rate_from_qvel(file, description)
    low, high = FIXED_RATE_RANGE_HZ
    reasons = []
    if difference := _describe_layout_difference(file, frames):
        reasons.append(f"its layout is not that of a {fixed_hz:g} Hz recorder ({difference})")
    if estimate_hz and (reasons or not low <= estimate_hz <= high):
        reasons.append(f"its qvel implies about {estimate_hz:.0f} Hz")
    return EpisodeRate(fixed_hz, is_stated=False, unknown_reason=", and ".join(reasons))


def _read_rate_attribute(file: h5py.File) -> float | None:
    for name in (*RATE_ATTRIBUTES, *PERIOD_ATTRIBUTES):
        if name in file.attrs:
            if not (value := float(np.ravel(file.attrs[name]).item())) > 0:
                raise ValueError(f"{name} is {value:g}, expected a positive number")
            return round(value if name in RATE_ATTRIBUTES else 1 / value, 3)
    return None


def _measure_timestamp_rate(file: h5py.File) -> float | None:
    """Return the rate of the first usable timestamps, which may be in s, ms, us or ns."""
    for stamps in map(file.get, schema.FOREIGN_STAMPS):
        if not isinstance(stamps, h5py.Dataset) or stamps.dtype.kind not in "fiu":
            continue
        if stamps.size < 2 or stamps.size != len(stamps):
            continue
        intervals = np.diff(stamps[()].ravel()).astype(float)
        if 0 < (median := np.median(intervals)) < np.inf:
            # A mean is more exact than the median, once dropped rows are excluded from it.
            is_regular = np.abs(intervals - median) <= 0.5 * median
            period = intervals[is_regular].mean() if is_regular.any() else median
            for units_per_second in (1, 1e3, 1e6, 1e9):
                if 1 <= (rate_hz := units_per_second / period) < MAX_RATE_HZ:
                    return _round_rate(rate_hz)
    return None


def _round_rate(rate_hz: float) -> float:
    nearest_hz = min(COMMON_RATES_HZ, key=lambda common_hz: abs(common_hz - rate_hz))
    return nearest_hz if abs(rate_hz / nearest_hz - 1) <= RATE_TOLERANCE else round(rate_hz)


def _describe_layout_difference(file: h5py.File, frames: Mapping[str, Frames]) -> str:
    """Return one way in which `file` differs from what the 50 Hz recorders write, or ""."""
    paths = [*file, *(f"observations/{name}" for name in file.get("observations", ()))]
    if extra_paths := [path for path in paths if path not in FIXED_RATE_PATHS]:
        return f"it has /{extra_paths[0]}"
    if any(isinstance(camera, JpegStrings | VideoFrames) for camera in frames.values()):
        return "its frames are neither raw nor padded JPEGs"
    if "sim" not in file.attrs and "compress" not in file.attrs:
        return "it has no attribute 'sim'"
    if BASE_ACTION in file and not file.attrs.get("compress", True):
        return f"it has /{BASE_ACTION} with compress=False, as Cobot Magic records"
    return ""


def _estimate_rate_from_qvel(file: h5py.File, description: RobotDescription) -> float | None:
    """Return the rate at which the arms' `qvel` integrates to their `qpos`, if there is one."""
    try:
        qpos, qvel = (read_stored_joints(file, p, description) for p in (schema.QPOS, schema.QVEL))
    except ValueError:
        return None
    if len(qpos) != len(qvel) or len(qpos) <= VELOCITY_WINDOW_ROWS:
        return None
    qpos, qvel = (np.delete(table, description.gripper_indices, axis=1) for table in (qpos, qvel))
    with np.errstate(all="ignore"):  # invalid values are masked below
        steps = np.diff(qpos.astype(float), axis=0)
        steps[np.abs(steps) > 1] = np.nan  # a failed servo read
        qvel[np.abs(qvel) > MAX_VELOCITY_RAD_S] = np.nan
        displacements, sums = _sum_windows(steps), _sum_windows((qvel[1:] + qvel[:-1]) / 2)
        is_valid = (np.abs(displacements) > MIN_DISPLACEMENT_RAD) & np.isfinite(sums)
        displacements, sums = displacements[is_valid], sums[is_valid]
        product = displacements @ sums
        correlation = product / (np.linalg.norm(displacements) * np.linalg.norm(sums))
        estimate_hz = float(product / (displacements @ displacements))
    low, high = ESTIMATE_RANGE_HZ
    is_reliable = correlation >= MIN_VELOCITY_CORRELATION and low <= estimate_hz <= high
    return estimate_hz if is_reliable else None


def _sum_windows(table: NDArray[np.floating]) -> NDArray[np.float64]:
    return sliding_window_view(table, VELOCITY_WINDOW_ROWS, axis=0).sum(axis=2, dtype=float)
