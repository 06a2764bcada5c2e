"""A webcam, through OpenCV's Video4Linux backend."""

import os
import threading
import time
from pathlib import Path

import cv2

from aloha_act.common.images import Image, decode_jpeg
from aloha_act.hardware.cameras.stream import READ_TIMEOUT_S, Frame, read_rgb, validate_mode
from aloha_act.robot.cameras import V4l2Settings
from aloha_act.robot.faults import DeviceError

# V4L2_CID_EXPOSURE_AUTO is a menu. A webcam's automatic entry is "aperture priority".
MANUAL_EXPOSURE, AUTOMATIC_EXPOSURE = 1, 3
EXPOSURE_UNITS_PER_MS = 10
# An unresponsive camera cannot be reopened until OpenCV's read times out, by default after 10 s.
SELECT_TIMEOUT_S = 2
MAX_CONSECUTIVE_FAILURES = 3  # a single corrupt JPEG does not justify reconnecting


class V4l2Camera:
    """A thread drains the kernel's queue, so frames never age there and `read` never hangs."""

    def __init__(self, settings: V4l2Settings) -> None:
        self._device, self._is_mjpg = settings.device, settings.pixel_format == "MJPG"
        self._capture = _open_capture(settings.device)
        try:
            self._set_mode(settings)
            self._set_controls(settings)
        except DeviceError:
            self._capture.release()
            raise
        self._frame_available = threading.Condition()
        self._latest_frame: Frame | None = None
        self._is_streaming = True
        # Not a daemon: one that returns from OpenCV while Python exits aborts the process.
        self._thread = threading.Thread(target=self._capture_frames)
        self._thread.start()

    def read(self) -> Frame | None:
        with self._frame_available:
            self._frame_available.wait_for(
                lambda: self._latest_frame or not self._is_streaming, READ_TIMEOUT_S
            )
            frame, self._latest_frame = self._latest_frame, None
        if frame is None and not self._is_streaming:
            raise DeviceError(
                f"{self._device} sends no frames: it is unplugged, or its USB bus is full"
            )
        return frame

    def close(self) -> None:
        self._is_streaming = False
        self._thread.join(0.25)  # a blocked thread releases the device after SELECT_TIMEOUT_S

    def _set_mode(self, settings: V4l2Settings) -> None:
        fourcc = cv2.VideoWriter.fourcc(*settings.pixel_format)
        self._capture.set(cv2.CAP_PROP_FOURCC, fourcc)
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.width)
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.height)
        self._capture.set(cv2.CAP_PROP_FPS, settings.fps)  # last: the rates depend on the rest
        if self._capture.get(cv2.CAP_PROP_FOURCC) != fourcc:
            raise DeviceError(f"{self._device} has no pixel_format {settings.pixel_format}")
        validate_mode(self._capture, self._device, settings)
        self._capture.set(cv2.CAP_PROP_CONVERT_RGB, int(not self._is_mjpg))

    def _set_controls(self, settings: V4l2Settings) -> None:
        """Set exposure and focus, automatic modes included: controls persist across programs."""
        exposure_ms, focus = settings.exposure_ms, settings.focus
        exposure_mode = AUTOMATIC_EXPOSURE if exposure_ms is None else MANUAL_EXPOSURE
        self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, exposure_mode)
        self._capture.set(cv2.CAP_PROP_AUTOFOCUS, int(focus is None))
        if exposure_ms is not None:
            self._set_manual_control(
                "exposure_ms", cv2.CAP_PROP_EXPOSURE, exposure_ms, EXPOSURE_UNITS_PER_MS
            )
        if focus is not None:
            self._set_manual_control("focus", cv2.CAP_PROP_FOCUS, focus, 1)

    def _set_manual_control(self, name: str, control: int, value: float, scale: int) -> None:
        requested = round(value * scale)
        if not self._capture.set(control, requested):
            raise DeviceError(f"{self._device} rejects {name} {value:g}")
        if (actual := self._capture.get(control)) != requested:  # the kernel clamps silently
            raise DeviceError(f"{self._device} clamps {name} {value:g} to {actual / scale:g}")

    def _capture_frames(self) -> None:
        failure_count, main_thread = 0, threading.main_thread()
        try:
            while (
                self._is_streaming
                and main_thread.is_alive()
                and failure_count < MAX_CONSECUTIVE_FAILURES
            ):
                if (image := self._read_image()) is None:
                    failure_count += 1
                    continue
                failure_count = 0
                with self._frame_available:
                    self._latest_frame = self._get_capture_time_ns(), image
                    self._frame_available.notify()
        finally:
            self._capture.release()
            self._is_streaming = False

    def _read_image(self) -> Image | None:
        if not self._is_mjpg:
            return read_rgb(self._capture)
        # OpenCV's decoder raises on an empty JPEG, and returns an old image for a corrupt one.
        has_frame, jpeg = self._capture.read()
        try:
            return decode_jpeg(jpeg.tobytes()) if has_frame else None
        except ValueError:
            return None

    def _get_capture_time_ns(self) -> int:
        """Return the kernel's monotonic stamp, or the arrival time if the driver has none."""
        stamp_ns = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1000) * 1000
        now_ns = time.monotonic_ns()
        return stamp_ns if 0 < stamp_ns <= now_ns else now_ns


def _open_capture(device: str) -> cv2.VideoCapture:
    if not Path(device).exists():
        raise DeviceError(f"{device} does not exist: plug the camera in, or correct the rig file")
    if not os.access(device, os.R_OK | os.W_OK):
        raise DeviceError(f"no permission to open {device}: join the group 'video'")
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(SELECT_TIMEOUT_S))
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2)
    if not capture.isOpened():
        raise DeviceError(f"{device} is in use by another program, or is not a capture device")
    return capture
