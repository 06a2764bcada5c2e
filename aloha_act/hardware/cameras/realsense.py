"""The color stream of a RealSense D405, selected by its serial number."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import format_install_command
from aloha_act.hardware.cameras.stream import READ_TIMEOUT_S, Frame, format_mode
from aloha_act.robot.cameras import RealSenseSettings
from aloha_act.robot.faults import DeviceError

MAX_LATENCY_NS = to_ns(0.25)


class RealSenseCamera:
    def __init__(self, settings: RealSenseSettings) -> None:
        try:
            import pyrealsense2 as rs
        except ImportError as error:
            raise DeviceError(
                f"RealSense cameras need pyrealsense2 ({error}); "
                f"{format_install_command('realsense')}"
            ) from None
        self._queue = rs.frame_queue(1)  # a new frame replaces an unread one
        try:
            self._context = rs.context()
            device = _find_device(rs, self._context, settings.serial)
            self._sensor, profile = _find_mode(rs, device, settings)
            _set_exposure(rs, self._sensor, settings.exposure_ms)
            self._sensor.open(profile)
            self._sensor.start(self._queue)
        except RuntimeError as error:
            raise DeviceError(f"RealSense {settings.serial}: {error}") from None

    def read(self) -> Frame | None:
        has_frame, frame = self._queue.try_wait_for_frame(round(READ_TIMEOUT_S * 1000))
        if not has_frame:
            return None
        # The stamp is on the wall clock, except while the library is still synchronising with
        # the camera or just after that clock was set. In those cases, use the arrival time.
        age_ns = time.time_ns() - to_ns(frame.get_timestamp() / 1000)
        stamp_ns = time.monotonic_ns() - (age_ns if 0 <= age_ns <= MAX_LATENCY_NS else 0)
        return stamp_ns, np.array(frame.get_data())  # a copy: the library's frame pool is small

    def close(self) -> None:
        for release in (self._sensor.stop, self._sensor.close):
            with suppress(RuntimeError):  # an unplugged camera fails both
                release()


def _find_device(rs: Any, context: Any, serial: str) -> Any:
    devices, other_serials = context.query_devices(), []
    for index in range(len(devices)):
        try:
            device = devices[index]  # opens the device; another camera's failure is ignored
            if (device_serial := device.get_info(rs.camera_info.serial_number)) == serial:
                return device
        except RuntimeError as error:
            device_serial = f"one that does not open ({error})"
        other_serials.append(device_serial)
    raise DeviceError(
        f"no RealSense has the serial number {serial}; found: {', '.join(other_serials) or 'none'}"
    )


def _find_mode(rs: Any, device: Any, settings: RealSenseSettings) -> tuple[Any, Any]:
    """Return the sensor and the RGB stream profile that match `settings`.

    All sensors are searched: a D405 has no color sensor, and its depth module provides the color
    stream.
    """
    modes = {}
    for sensor in device.query_sensors():
        for profile in sensor.get_stream_profiles():
            if (profile.stream_type(), profile.format()) == (rs.stream.color, rs.format.rgb8):
                video = profile.as_video_stream_profile()
                modes[format_mode(video.width(), video.height(), video.fps())] = sensor, profile
    requested_mode = format_mode(settings.width, settings.height, settings.fps)
    if requested_mode not in modes:
        raise DeviceError(
            f"RealSense {settings.serial} does not support {requested_mode}; "
            f"is it on a USB 3 port? Supported modes: {', '.join(modes)}"
        )
    return modes[requested_mode]


def _set_exposure(rs: Any, sensor: Any, exposure_ms: float | None) -> None:
    sensor.set_option(rs.option.enable_auto_exposure, float(exposure_ms is None))
    if exposure_ms is not None:
        units_per_ms = 1000 if sensor.is_depth_sensor() else 10  # other models' color sensors
        sensor.set_option(rs.option.exposure, round(exposure_ms * units_per_ms))
