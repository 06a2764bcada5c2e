import cv2
import numpy as np
import pytest
from support.recordings import get_video_paths, needs_recordings

from aloha_act.hardware.cameras import open_camera, video
from aloha_act.robot.cameras import VideoSettings
from aloha_act.robot.faults import DeviceError

MS = 1_000_000


class FakeTime:
    now_ns = 0

    def monotonic_ns(self):
        return self.now_ns

    def sleep(self, seconds):
        self.now_ns += round(seconds * 1e9)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(video, "time", clock := FakeTime())
    return clock


def create_video(directory, rate=50, **changes):
    """Write five frames with red values 0, 50, 100, 150 and 200, and return their settings."""
    path = directory / "video.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, (64, 48))
    for index in range(5):
        writer.write(np.full((48, 64, 3), (0, 0, 50 * index), np.uint8))
    writer.release()
    mode = {"width": 64, "height": 48, "fps": round(rate)}
    return VideoSettings(driver="video", path=str(path), **mode | changes)


def get_stamp_and_index(frame):
    """Return the stamp in ms and the index of a frame from `create_video`."""
    stamp_ns, image = frame
    return stamp_ns // MS, round(image[..., 0].mean() / 50)


def test_a_video_loops_in_rgb_at_its_rate(tmp_path, clock):
    camera = open_camera(create_video(tmp_path))
    assert [get_stamp_and_index(camera.read()) for _ in range(12)] == [
        (20 * n, n % 5) for n in range(12)
    ]
    assert clock.now_ns == 220 * MS


def test_a_late_reader_gets_the_newest_frame(tmp_path, clock):
    camera = open_camera(create_video(tmp_path))
    clock.now_ns = 145 * MS
    assert get_stamp_and_index(camera.read()) == (140, 2)


def test_a_slow_video_does_not_block_the_reader(tmp_path, clock):
    camera = open_camera(create_video(tmp_path, rate=1))
    camera.read()
    assert camera.read() is None
    assert clock.now_ns == 50 * MS


def test_a_fractional_frame_rate_matches_the_nearest_integer(tmp_path):
    assert open_camera(create_video(tmp_path, rate=29.97)).read() is not None


@pytest.mark.parametrize("change", [{"fps": 60}, {"height": 480}])
def test_a_mode_that_differs_from_the_rig_file_is_rejected(tmp_path, change):
    with pytest.raises(DeviceError, match="delivers 64x48 at 50 Hz"):
        open_camera(create_video(tmp_path, **change))


def test_missing_and_unreadable_files_are_named(tmp_path):
    settings = VideoSettings(driver="video", path=str(tmp_path / "video.mp4"))
    with pytest.raises(DeviceError, match=r"video\.mp4 does not exist"):
        open_camera(settings)
    (tmp_path / "video.mp4").write_text("no video")
    with pytest.raises(DeviceError, match=r"video\.mp4 is not a video"):
        open_camera(settings)


def test_synchronized_videos_show_the_same_frame_whenever_they_were_opened(tmp_path, clock):
    settings = create_video(tmp_path, synchronized=True)
    clock.now_ns = 1047 * MS
    first = open_camera(settings)
    assert [get_stamp_and_index(first.read()) for _ in range(4)] == [
        (1040, 2),
        (1060, 3),
        (1080, 4),
        (1100, 0),
    ]
    clock.now_ns = 9033 * MS  # a stall of the first camera
    second = open_camera(settings)
    assert get_stamp_and_index(first.read()) == get_stamp_and_index(second.read()) == (9020, 1)


@needs_recordings
def test_a_synchronized_av1_video_gives_the_frames_that_pyav_decodes(clock):
    av = pytest.importorskip("av")
    path = str(get_video_paths("static_ziploc_slide")["cam_left_wrist"])
    indices = [201, 202, 250, 299, 300, 301, 480]  # seek, read, skip and loop over its 300 frames
    with av.open(path) as container:
        expected = {
            index: frame.to_ndarray(format="rgb24")
            for index, frame in enumerate(container.decode(video=0))
            if index in indices or index + 300 in indices
        }
    camera = open_camera(VideoSettings(driver="video", path=path, fps=50, synchronized=True))
    for index in indices:
        clock.now_ns = index * 20 * MS
        assert np.abs(camera.read()[1].astype(int) - expected[index % 300]).mean() < 0.1
