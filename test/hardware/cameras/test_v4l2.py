"""Tests OpenCV's real V4L2 backend, on a camera that is emulated at the system call level."""

import ctypes
import os
import shutil
import struct
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from aloha_act.hardware.cameras import CameraFeed, open_camera
from aloha_act.robot.cameras import V4l2Settings
from aloha_act.robot.faults import DeviceError

PRELOADED = hasattr(ctypes.CDLL(None), "autofocus")
RED, BLUE = bytes([81, 90, 81, 240]), bytes([41, 240, 41, 110])  # BT.601, as Y U Y V


def test_a_missing_device_is_named(tmp_path):
    with pytest.raises(DeviceError, match="CAM_HIGH does not exist"):
        open_camera(V4l2Settings(driver="v4l2", device=str(tmp_path / "CAM_HIGH")))


def test_a_regular_file_is_rejected(tmp_path):
    (path := tmp_path / "notes").write_text("no camera")
    with pytest.raises(DeviceError, match="not a capture device"):
        open_camera(V4l2Settings(driver="v4l2", device=str(path)))


def test_an_exposure_longer_than_a_frame_is_rejected():
    with pytest.raises(ValueError, match=r"16\.67 ms"):
        V4l2Settings(driver="v4l2", device="x", exposure_ms=20)


@pytest.mark.skipif(not shutil.which("cc"), reason="the virtual webcam needs a C compiler")
def test_on_the_virtual_webcam(tmp_path):
    """Run `TestPreloaded` in a subprocess: a library can be preloaded only at process start."""
    source = Path(__file__).parents[2] / "support" / "virtual_webcam.c"
    library = tmp_path / "webcam.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--noconftest", f"{__file__}::TestPreloaded"],
        env=os.environ | {"LD_PRELOAD": str(library)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr


class VirtualWebcam:
    def __init__(self, path, has_mjpg=False):
        ctypes.c_int.in_dll(ctypes.CDLL(None), "has_mjpg").value = has_mjpg
        os.mkfifo(path)
        self.path, self.pipe = path, os.open(path, os.O_RDWR)
        self.send_frame(RED, 1)  # OpenCV discards the first frame

    def create_settings(self, **changes):
        mode = {"width": 64, "height": 48, "pixel_format": "YUYV"}
        return V4l2Settings(driver="v4l2", device=str(self.path), **mode | changes)

    def send_frame(self, yuyv, stamp_us, unplugged=False, jpeg=b""):
        os.write(self.pipe, struct.pack("q4sHH", stamp_us, yuyv, unplugged, len(jpeg)) + jpeg)

    def get_controls(self, *names):
        return [ctypes.c_int.in_dll(ctypes.CDLL(None), name).value for name in names]


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not (result := condition()):
        assert time.monotonic() < deadline
    return result


class TestPreloaded:
    __test__ = PRELOADED

    @pytest.fixture
    def webcam(self, tmp_path):
        return VirtualWebcam(tmp_path / "video0")

    def test_frames_are_rgb_with_the_kernels_stamp(self, webcam):
        webcam.send_frame(RED, 1_234_567)
        with closing(open_camera(webcam.create_settings())) as camera:
            stamp_ns, image = wait_until(camera.read)
        assert stamp_ns == 1_234_567_000
        assert image.shape == (48, 64, 3)
        assert np.allclose(image, [255, 0, 0], atol=2)

    @pytest.mark.parametrize("corrupt", [b"", b"\xff\xd8 no more of a JPEG"])
    def test_a_corrupt_jpeg_does_not_end_the_stream(self, tmp_path, corrupt):
        webcam = VirtualWebcam(tmp_path / "video0", has_mjpg=True)
        red = cv2.imencode(".jpg", np.full((48, 64, 3), (0, 0, 255), np.uint8))[1].tobytes()
        for stamp_us, jpeg in enumerate([corrupt, corrupt, red], start=10):
            webcam.send_frame(b"", stamp_us, jpeg=jpeg)
        with closing(open_camera(webcam.create_settings(pixel_format="MJPG"))) as camera:
            stamp_ns, image = wait_until(camera.read)
        assert stamp_ns == 12_000
        assert np.allclose(image, [255, 0, 0], atol=2)

    def test_only_the_newest_frame_is_kept_and_unplugging_is_an_error(self, webcam):
        for stamp_us, color in enumerate([RED, RED, BLUE], start=10):
            webcam.send_frame(color, stamp_us)
        webcam.send_frame(RED, 0, unplugged=True)
        camera = open_camera(webcam.create_settings())
        camera._thread.join(10)
        stamp_ns, image = camera.read()
        assert stamp_ns == 12_000
        assert np.allclose(image, [0, 0, 255], atol=2)
        with pytest.raises(DeviceError, match="unplugged"):
            camera.read()

    @pytest.mark.parametrize("stamp_us", [0, time.time_ns() // 1000])
    def test_a_non_monotonic_stamp_is_replaced_by_the_arrival_time(self, webcam, stamp_us):
        webcam.send_frame(RED, stamp_us)
        before_ns = time.monotonic_ns()
        with closing(open_camera(webcam.create_settings())) as camera:
            assert before_ns <= wait_until(camera.read)[0] <= time.monotonic_ns()

    def test_an_unresponsive_camera_does_not_block_the_reader(self, webcam):
        with closing(open_camera(webcam.create_settings())) as camera:
            assert camera.read() is None

    def test_exposure_and_focus_are_fixed_and_then_automatic_again(self, webcam):
        open_camera(webcam.create_settings(exposure_ms=8.3, focus=35)).close()
        assert webcam.get_controls("exposure_mode", "exposure", "autofocus", "focus") == [
            1,
            83,
            0,
            35,
        ]
        open_camera(webcam.create_settings()).close()
        assert webcam.get_controls("exposure_mode", "autofocus") == [3, 1]

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"width": 640}, "delivers 64x48 at 60 Hz, but the rig file specifies 640x48 at 60 Hz"),
            ({"fps": 40}, "delivers 64x48 at 30 Hz"),
            ({"pixel_format": "MJPG"}, "no pixel_format MJPG"),
            ({"focus": 300}, "clamps focus 300 to 250"),
        ],
    )
    def test_a_setting_that_the_camera_substitutes_is_rejected(self, webcam, change, message):
        with pytest.raises(DeviceError, match=message):
            open_camera(webcam.create_settings(**change))

    def test_the_feed_reconnects(self, webcam):
        webcam.send_frame(RED, 0, unplugged=True)
        with closing(CameraFeed(webcam.create_settings(), open_camera)) as feed:
            wait_until(lambda: feed.read(0) or "unplugged" in str(feed.fault))
            webcam.send_frame(RED, 5)
            webcam.send_frame(BLUE, 6)
            assert wait_until(lambda: feed.read(2_000_000_000))[0] == 6000
            assert feed.fault is None
