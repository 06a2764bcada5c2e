"""Checks the free disk space for a batch of episodes."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from aloha_act.hardware.checks.result import CheckResult
from aloha_act.robot.cameras import CameraSettings

JPEG_BYTES_PER_PIXEL = 0.15  # an estimate: 46 kB for 640x480
JOINT_BYTES_PER_TICK = 1000
BATCH_MINUTES = 15  # 50 episodes of 18 s


def check_disk(dataset: Path, cameras: Iterable[CameraSettings], rate_hz: float) -> CheckResult:
    """Check that `dataset` is writable, with space for `BATCH_MINUTES` recorded at `rate_hz`."""
    dataset = dataset.expanduser().absolute()
    directory = next(path for path in (dataset, *dataset.parents) if os.access(path, os.F_OK))
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        fix = "record somewhere else, and name that directory with --dataset"
        return CheckResult("disk", f"{directory} is not a writable directory", fix)
    pixel_count = sum(camera.width * camera.height for camera in cameras)
    bytes_per_minute = (pixel_count * JPEG_BYTES_PER_PIXEL + JOINT_BYTES_PER_TICK) * rate_hz * 60
    free_bytes, required_bytes = (
        shutil.disk_usage(directory).free,
        bytes_per_minute * BATCH_MINUTES,
    )
    return CheckResult(
        "disk",
        f"{free_bytes / 1e9:.1f} GB free in {directory}, "
        f"for about {free_bytes / bytes_per_minute:.0f} min",
        f"make room for a batch: {required_bytes / 1e9:.1f} GB"
        if free_bytes < required_bytes
        else "",
    )
