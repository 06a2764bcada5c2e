"""Tests the real librealsense, with one of its software devices instead of a D405."""

import sys
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from aloha_act.hardware.cameras import open_camera
from aloha_act.robot.cameras import RealSenseSettings
from aloha_act.robot.faults import DeviceError


def create_settings(**changes):
    return RealSenseSettings(**{"driver": "realsense", "serial": "0123"} | changes)


class SoftwareD405:
    def __init__(self, rs):
        self.rs, self.device = rs, rs.software_device()
        self.device.register_info(rs.camera_info.serial_number, "0123")
        self.sensor = self.device.add_sensor("Stereo Module")
        self.sensor.add_read_only_option(rs.option.depth_units, 1e-4)
        for option, maximum in [(rs.option.exposure, 165_000), (rs.option.enable_auto_exposure, 1)]:
            limits = rs.option_range()
            limits.min, limits.max, limits.step, limits.default = 0, maximum, 1, 1
            self.sensor.add_option(option, limits, True)
        self.add_stream(848, rs.format.rgb8)
        self.profile = self.add_stream(640, rs.format.rgb8)
        self.add_stream(640, rs.format.bgr8)

    def add_stream(self, width, pixel_format):
        stream = self.rs.video_stream()
        stream.type, stream.fmt, stream.bpp = self.rs.stream.color, pixel_format, 3
        stream.width, stream.height, stream.fps = width, 480, 60
        return self.sensor.add_video_stream(stream).as_video_stream_profile()

    def send_frame(self, rgb, stamp_ms):
        frame = self.rs.software_video_frame()
        frame.profile, frame.bpp, frame.stride = self.profile, 3, 640 * 3
        frame.pixels = np.full((480, 640, 3), rgb, np.uint8)
        frame.timestamp = stamp_ms
        self.sensor.on_video_frame(frame)


@pytest.fixture
def d405(monkeypatch):
    rs = pytest.importorskip("pyrealsense2", reason="needs the extra 'realsense'")
    d405 = SoftwareD405(rs)
    monkeypatch.setattr(rs, "context", lambda: SimpleNamespace(query_devices=lambda: [d405.device]))
    return d405


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    with pytest.raises(DeviceError, match=r"pip install -e '\.\[realsense\]'"):
        open_camera(create_settings())


def test_the_newest_frame_arrives_in_rgb_stamped_at_capture(d405):
    with closing(open_camera(create_settings())) as camera:
        assert [profile.format() for profile in d405.sensor.get_active_streams()] == [
            d405.rs.format.rgb8
        ]
        captured_ns, captured_ms = time.monotonic_ns() - 30_000_000, time.time() * 1000 - 30
        d405.send_frame((0, 0, 200), captured_ms - 17)
        d405.send_frame((200, 0, 0), captured_ms)
        stamp_ns, image = camera.read()
        assert camera.read() is None
    assert stamp_ns == pytest.approx(captured_ns, abs=8e6)
    assert np.array_equal(image, np.full((480, 640, 3), (200, 0, 0)))


@pytest.mark.parametrize("jump_s", [-3600, 3600])
def test_a_jump_of_the_wall_clock_does_not_reach_the_stamp(d405, jump_s):
    with closing(open_camera(create_settings())) as camera:
        before_ns = time.monotonic_ns()
        d405.send_frame(0, (time.time() + jump_s) * 1000)
        assert before_ns <= camera.read()[0] <= time.monotonic_ns()


def test_exposure_is_fixed_in_microseconds_and_then_automatic_again(d405):
    option = d405.rs.option
    open_camera(create_settings(exposure_ms=8.5)).close()
    assert d405.sensor.get_option(option.exposure) == 8500
    assert d405.sensor.get_option(option.enable_auto_exposure) == 0
    open_camera(create_settings()).close()
    assert d405.sensor.get_option(option.enable_auto_exposure) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"serial": "9"}, "serial number 9; found: 0123"), ({"fps": 90}, "848x480 at 60 Hz")],
)
def test_errors_list_the_available_serials_and_modes(d405, change, message):
    with pytest.raises(DeviceError, match=message):
        open_camera(create_settings(**change))


class DeviceListWithBrokenFirst(list):
    """Like the library's list, opens a device on access and raises for a broken one."""

    def __getitem__(self, index):
        if index == 0:
            raise RuntimeError("failed to set power state")
        return super().__getitem__(index)

    def __iter__(self):
        return (self[index] for index in range(len(self)))


def test_another_cameras_failure_does_not_keep_this_one_from_opening(d405, monkeypatch):
    context = SimpleNamespace(query_devices=lambda: DeviceListWithBrokenFirst([None, d405.device]))
    monkeypatch.setattr(d405.rs, "context", lambda: context)
    with closing(open_camera(create_settings())):
        assert d405.sensor.get_active_streams()
    with pytest.raises(DeviceError, match=r"found: one that does not open \(failed to .*\), 0123"):
        open_camera(create_settings(serial="9"))


def test_a_camera_in_use_is_a_device_error(d405):
    with (
        closing(open_camera(create_settings())),
        pytest.raises(DeviceError, match="RealSense 0123: "),
    ):
        open_camera(create_settings())
