import numpy as np
import pytest

from aloha_act.hardware.cameras import CameraFeed, feed
from aloha_act.robot.cameras import V4l2Settings, VideoSettings
from aloha_act.robot.faults import DeviceError

MS = 1_000_000
MODE = {"width": 8, "height": 6, "fps": 50}
WEBCAM = V4l2Settings(driver="v4l2", device="cam", **MODE)
rng = np.random.default_rng(0)


def create_noise_image(shape=(6, 8, 3)):
    return rng.integers(0, 256, shape, np.uint8)


def create_uniform_image(*rgb):
    return np.full((6, 8, 3), rgb, np.uint8)


class FakeCamera:
    """A camera that returns the result of `get_image`, and a feed that reads it every 20 ms."""

    def __init__(self, settings=WEBCAM):
        self.now_ns, self.open_count, self.close_count = 0, 0, 0
        self.is_connected, self.get_image = True, create_noise_image
        self.feed = CameraFeed(settings, self.open)

    def open(self, settings):
        if not self.is_connected:
            raise DeviceError("cam does not exist")
        self.open_count += 1
        return self

    def read(self):
        if not self.is_connected:
            raise DeviceError("cam is unplugged")
        return None if (image := self.get_image()) is None else (self.now_ns, image)

    def close(self):
        self.close_count += 1

    def run_feed(self, milliseconds):
        """Advance the clock by `milliseconds`, and return how many frames the feed delivered."""
        count = 0
        for _ in range(milliseconds // 20):
            self.now_ns += 20 * MS
            count += self.feed.read(self.now_ns) is not None
        return count


@pytest.fixture(autouse=True)
def sleep_calls(monkeypatch):
    monkeypatch.setattr(feed.time, "sleep", (sleep_calls := []).append)
    return sleep_calls


def test_a_healthy_camera_passes_every_frame():
    camera = FakeCamera()
    assert str(camera.feed.fault) == "waiting for the first frame"
    assert camera.run_feed(10_000) == 500
    assert (camera.feed.fault, camera.feed.rate, camera.open_count) == (None, 50, 1)


@pytest.mark.parametrize(
    "image",
    [None, create_noise_image(), create_uniform_image(0, 135, 0)],
    ids=["none", "same", "green"],
)
def test_a_frozen_camera_is_detected_in_half_a_second_and_reopened(image):
    camera = FakeCamera()
    camera.run_feed(1000)
    camera.get_image = lambda: image
    assert camera.run_feed(440) <= 1  # which leaves time for the read's own wait
    assert (str(camera.feed.fault), camera.feed.rate) == ("frozen: no new frame", 0)
    assert camera.run_feed(3000) == 0
    assert (camera.open_count, camera.close_count) == (2, 1)
    assert "frozen" in str(camera.feed.fault)
    camera.get_image = create_noise_image
    assert camera.run_feed(3000) == 150
    assert camera.feed.fault is None


@pytest.mark.parametrize(
    ("settings", "image"),
    [
        (WEBCAM, create_uniform_image(2, 0, 3)),
        (WEBCAM, create_uniform_image(255, 255, 255)),
        (VideoSettings(driver="video", path="still", **MODE), create_noise_image()),
    ],
    ids=["lens cap", "glare", "still video"],
)
def test_images_that_may_repeat_are_not_a_freeze(settings, image):
    camera = FakeCamera(settings)
    camera.get_image = lambda: image
    assert camera.run_feed(4000) == 200
    assert (camera.feed.fault, camera.open_count) == (None, 1)


def test_a_frame_whose_stamp_does_not_advance_is_dropped():
    camera = FakeCamera()
    camera.run_feed(100)
    assert camera.feed.read(camera.now_ns + 20 * MS) is None


def test_a_slow_camera_is_reported_without_dropping_frames_or_reopening():
    camera = FakeCamera()
    camera.get_image = lambda: create_noise_image() if camera.now_ns % (40 * MS) else None
    assert camera.run_feed(8000) == 200
    assert (str(camera.feed.fault), camera.open_count) == ("slow: 25 of 50 Hz", 1)


def test_a_lost_camera_is_reopened_when_it_returns(sleep_calls):
    camera = FakeCamera()
    camera.run_feed(100)
    camera.is_connected = False
    assert camera.run_feed(20) == 0
    assert str(camera.feed.fault) == "cam is unplugged"
    assert camera.run_feed(5000) == 0
    assert str(camera.feed.fault) == "cam does not exist"
    assert len(sleep_calls) == 250 - 5  # every read sleeps, except one reopen attempt a second
    camera.is_connected = True
    assert camera.run_feed(1000) > 0
    assert (camera.feed.fault, camera.open_count, camera.close_count) == (None, 2, 1)


def test_frames_of_another_size_are_dropped():
    camera = FakeCamera()
    camera.get_image = lambda: create_noise_image((6, 10, 3))
    assert camera.run_feed(100) == 0
    assert str(camera.feed.fault) == "the frame size is 10x6, expected 8x6"


def test_a_camera_missing_at_the_start_is_an_error():
    camera = FakeCamera()
    camera.is_connected = False
    with pytest.raises(DeviceError, match="does not exist"):
        CameraFeed(WEBCAM, camera.open)
