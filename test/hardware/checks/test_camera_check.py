import threading
import time

import numpy as np
import pytest

from aloha_act.hardware.checks import cameras
from aloha_act.robot.cameras import V4l2Settings


class SharedHub:
    """A hub with the bandwidth for one 20 Hz camera. It acts as every camera on it."""

    def __init__(self):
        self._bus_lock = threading.Lock()
        self._random = np.random.default_rng(0)

    def read(self):
        with self._bus_lock:
            time.sleep(0.05)
            frame = time.monotonic_ns(), self._random.integers(0, 255, (4, 4, 3), np.uint8)
        time.sleep(0.001)  # lets the other camera acquire the lock
        return frame

    def close(self):
        pass


def test_cameras_that_are_only_slow_together_fail(monkeypatch):
    hub = SharedHub()
    monkeypatch.setattr(cameras, "open_camera", lambda _: hub)
    settings = V4l2Settings(driver="v4l2", device="hub", width=4, height=4, fps=20)
    results = cameras.check_cameras({"high": settings, "low": settings}, max_age=0.08)
    assert [result.detail[:5] for result in results] == ["slow:", "slow:"]
    assert all("USB hub" in result.fix for result in results)


class DelayedCamera(SharedHub):
    """Delivers each frame `latency` s after its capture."""

    def __init__(self, latency):
        super().__init__()
        self._latency_ns = round(latency * 1e9)

    def read(self):
        stamp_ns, image = super().read()
        return stamp_ns - self._latency_ns, image


@pytest.mark.parametrize(("latency", "is_failure"), [(0.1, False), (0.4, True)])
def test_the_frame_age_is_checked_against_the_cameras_limit(monkeypatch, latency, is_failure):
    monkeypatch.setattr(cameras, "open_camera", lambda _: DelayedCamera(latency))
    settings = V4l2Settings(driver="v4l2", device="camera", width=4, height=4, fps=10)
    (result,) = cameras.check_cameras({"high": settings}, max_age=0.08)
    assert result.detail.endswith("limit 400 ms")
    assert result.failed == is_failure
