"""Filters a camera's frames, detects its faults, and reopens it after a failure."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from aloha_act.common.clock import SECOND_NS, to_ns
from aloha_act.common.images import Image
from aloha_act.hardware.cameras.stream import READ_TIMEOUT_S, Frame
from aloha_act.hardware.interfaces import Camera
from aloha_act.robot.cameras import CameraSettings, VideoSettings
from aloha_act.robot.faults import DeviceError, Fault, FaultCode

FREEZE_TIMEOUT_NS = to_ns(0.3)  # without a new frame, before a fault is reported
REOPEN_TIMEOUT_NS = to_ns(3)  # without a new frame; long enough for a camera to start
RETRY_INTERVAL_NS = to_ns(1)
RATE_WINDOW_NS = to_ns(2)
MIN_RATE_FRACTION = 0.8  # of the configured fps; a 60 Hz camera passes at 50 Hz
MAX_BLACK_LEVEL, MIN_WHITE_LEVEL = 16, 240


class CameraFeed:
    """Call `read` in a loop. `fault` is None while the camera is healthy; `rate` is in Hz."""

    def __init__(
        self, settings: CameraSettings, open_camera: Callable[[CameraSettings], Camera]
    ) -> None:
        self.fault: Fault | None = Fault(FaultCode.CAMERA_STARTING)
        self.rate = 0.0
        self._settings = settings
        self._open_camera = open_camera
        self._camera: Camera | None = open_camera(settings)
        self._freeze_timeout_ns = max(FREEZE_TIMEOUT_NS, 2 * SECOND_NS // settings.fps)
        self._last_frame: Frame | None = None
        self._arrival_times_ns: deque[int] = deque()  # within the rate window
        self._stream_start_ns = 0
        self._reopen_at_ns: int | None = None

    def read(self, now_ns: int) -> Frame | None:
        """Wait briefly for a new frame, and update `fault` and `rate`.

        `now_ns` may be on any monotonic clock.
        """
        try:
            self._reopen_if_due(now_ns)
            frame = self._read_frame()
        except DeviceError as error:
            self.close()
            self.fault, self.rate = Fault(FaultCode.CAMERA_ERROR, detail=str(error)), 0.0
            self._arrival_times_ns.clear()
            self._reopen_at_ns = now_ns + RETRY_INTERVAL_NS
            return None
        if frame is not None and self._is_new_frame(frame):
            self._last_frame = frame
            self._record_arrival(now_ns)
            return frame
        if self._arrival_times_ns and now_ns - self._arrival_times_ns[-1] > self._freeze_timeout_ns:
            self.fault, self.rate = Fault(FaultCode.CAMERA_FROZEN), 0.0
            self._arrival_times_ns.clear()
        return None

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def _reopen_if_due(self, now_ns: int) -> None:
        if self._reopen_at_ns is None:
            self._reopen_at_ns = now_ns + REOPEN_TIMEOUT_NS
        elif not self._arrival_times_ns and now_ns >= self._reopen_at_ns:
            self.close()
            self._camera = self._open_camera(self._settings)
            self._reopen_at_ns = now_ns + REOPEN_TIMEOUT_NS

    def _read_frame(self) -> Frame | None:
        if self._camera is None:
            time.sleep(READ_TIMEOUT_S)  # keeps the caller from busy-waiting
            return None
        frame = self._camera.read()
        width, height = self._settings.width, self._settings.height
        if frame is not None and (shape := frame[1].shape) != (height, width, 3):
            raise DeviceError(f"the frame size is {shape[1]}x{shape[0]}, expected {width}x{height}")
        return frame

    def _is_new_frame(self, frame: Frame) -> bool:
        """Return whether `frame` has a later stamp and a different image than the last one.

        Sensor noise makes every live image differ, even in a static scene. Video files and clipped
        images may repeat.
        """
        if self._last_frame is None:
            return True
        (stamp_ns, image), (last_stamp_ns, last_image) = frame, self._last_frame
        return stamp_ns > last_stamp_ns and (
            isinstance(self._settings, VideoSettings)
            or not np.array_equal(image, last_image)
            or _is_clipped(image)
        )

    def _record_arrival(self, now_ns: int) -> None:
        times_ns = self._arrival_times_ns
        if not times_ns:
            self._stream_start_ns = now_ns
        times_ns.append(now_ns)
        while len(times_ns) > 2 and now_ns - times_ns[0] > RATE_WINDOW_NS:
            times_ns.popleft()
        span_ns = now_ns - times_ns[0]
        self.rate = (len(times_ns) - 1) * SECOND_NS / span_ns if span_ns else 0.0
        is_window_full = now_ns - self._stream_start_ns >= RATE_WINDOW_NS
        is_slow = is_window_full and self.rate < MIN_RATE_FRACTION * self._settings.fps
        detail = f"slow: {self.rate:.0f} of {self._settings.fps} Hz"
        self.fault = (
            Fault(FaultCode.CAMERA_SLOW, value=self.rate, detail=detail) if is_slow else None
        )
        self._reopen_at_ns = now_ns + REOPEN_TIMEOUT_NS


def _is_clipped(image: Image) -> bool:
    """Return whether `image` is all black or all white, which hides the sensor noise."""
    return bool(image.max() <= MAX_BLACK_LEVEL or image.min() >= MIN_WHITE_LEVEL)
