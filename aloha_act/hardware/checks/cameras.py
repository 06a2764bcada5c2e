"""Checks all cameras concurrently, because they share the bandwidth of a USB bus."""

import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from aloha_act.common.clock import SECOND_NS, to_ns
from aloha_act.hardware.cameras import CameraFeed, open_camera
from aloha_act.hardware.cameras.feed import RATE_WINDOW_NS
from aloha_act.hardware.checks.result import CheckResult
from aloha_act.robot.cameras import CameraSettings, compute_max_frame_ages
from aloha_act.robot.faults import DeviceError

FIRST_FRAME_TIMEOUT_NS = to_ns(2.5)
MEASUREMENT_NS = RATE_WINDOW_NS + to_ns(0.2)
STREAM_FIX = "put at most two cameras on a USB hub, shorten exposure_ms, or lower fps"


def check_cameras(cameras: Mapping[str, CameraSettings], max_age: float) -> list[CheckResult]:
    """Return one result for each camera. `max_age` is the rig's `safety.max_age`, in s."""
    max_frame_ages = compute_max_frame_ages(cameras, max_age)
    results, feeds = {}, {}
    with ExitStack() as stack:
        for name, settings in cameras.items():
            try:
                feeds[name] = CameraFeed(settings, open_camera)
                stack.callback(feeds[name].close)
            except DeviceError as error:
                fix = f"correct that, check its cable, or edit 'cameras.{name}' in the rig file"
                results[name] = CheckResult(name, str(error), fix)
        with ThreadPoolExecutor(max(len(feeds), 1)) as pool:
            for name, ages in zip(
                feeds, list(pool.map(_measure_ages, feeds.values())), strict=True
            ):
                results[name] = _check_feed(
                    name, cameras[name], feeds[name], ages, max_frame_ages[name]
                )
    return [results[name] for name in cameras]


def _measure_ages(feed: CameraFeed) -> list[float]:
    """Return the age in s of each frame when the next one arrived. Stop at the first fault."""
    deadline_ns = time.monotonic_ns() + FIRST_FRAME_TIMEOUT_NS
    while (previous := feed.read(time.monotonic_ns())) is None:
        if time.monotonic_ns() > deadline_ns:
            return []
    ages = []
    deadline_ns = time.monotonic_ns() + MEASUREMENT_NS
    while not feed.fault and time.monotonic_ns() < deadline_ns:
        if frame := feed.read(time.monotonic_ns()):
            ages.append((time.monotonic_ns() - previous[0]) / SECOND_NS)
            previous = frame
    return ages


def _check_feed(
    name: str, settings: CameraSettings, feed: CameraFeed, ages: list[float], max_age: float
) -> CheckResult:
    if feed.fault or not ages:
        return CheckResult(name, str(feed.fault or "no second frame"), STREAM_FIX)
    age = statistics.median(ages)
    detail = (
        f"{settings.width}x{settings.height} at {feed.rate:.0f} Hz; "
        f"frames reach an age of {age * 1e3:.0f} ms, limit {max_age * 1e3:.0f} ms"
    )
    return CheckResult(name, detail, STREAM_FIX if age > max_age else "")
