"""A video file that plays in a loop at its own rate, as a camera would deliver it."""

import math
import time
from pathlib import Path

import cv2

from aloha_act.common.clock import SECOND_NS, to_ns
from aloha_act.common.images import Image
from aloha_act.hardware.cameras.stream import READ_TIMEOUT_S, Frame, read_rgb, validate_mode
from aloha_act.robot.cameras import VideoSettings
from aloha_act.robot.faults import DeviceError

MAX_SKIPPED_FRAMES = 10  # decoded to catch up; after a longer pause the video just resumes
# A synchronized video that is further behind seeks, which decodes from the previous key frame.
MAX_SYNCHRONIZED_SKIPPED_FRAMES = 100
PIXELS_PER_DECODER_THREAD = 1280 * 720  # more threads on small frames only add CPU time


class VideoCamera:
    """If `settings.synchronized`, the frame stamped t has the index t // period % frame count."""

    def __init__(self, settings: VideoSettings) -> None:
        self._path = Path(settings.path).expanduser().absolute()
        if not self._path.is_file():
            raise DeviceError(f"the video {self._path} does not exist")
        thread_count = math.ceil(settings.width * settings.height / PIXELS_PER_DECODER_THREAD)
        self._open_arguments = (
            str(self._path),
            cv2.CAP_FFMPEG,
            [cv2.CAP_PROP_N_THREADS, thread_count],
        )
        self._capture = cv2.VideoCapture(*self._open_arguments)
        if not self._capture.isOpened():
            raise DeviceError(f"{self._path} is not a video that OpenCV can read")
        validate_mode(self._capture, str(self._path), settings)
        self._period_ns = to_ns(1 / self._capture.get(cv2.CAP_PROP_FPS))
        self._next_frame_ns = time.monotonic_ns()
        self._is_synchronized = settings.synchronized
        self._frame_count = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if self._is_synchronized:
            if self._frame_count <= 0:
                raise DeviceError(f"{self._path} stores no frame count, which 'synchronized' needs")
            self._next_frame_ns -= self._next_frame_ns % self._period_ns

    def read(self) -> Frame | None:
        remaining_s = (self._next_frame_ns - time.monotonic_ns()) / SECOND_NS
        time.sleep(min(max(remaining_s, 0), READ_TIMEOUT_S))
        missed_count = (time.monotonic_ns() - self._next_frame_ns) // self._period_ns
        if missed_count < 0:
            return None
        stamp_ns = self._next_frame_ns + missed_count * self._period_ns
        if self._is_synchronized:
            self._seek_frame(stamp_ns // self._period_ns % self._frame_count)
        else:
            self._skip_frames(min(missed_count, MAX_SKIPPED_FRAMES))
        self._next_frame_ns = stamp_ns + self._period_ns
        return stamp_ns, self._read_image()

    def close(self) -> None:
        self._capture.release()

    def _seek_frame(self, frame_index: int) -> None:
        next_index = int(self._capture.get(cv2.CAP_PROP_POS_FRAMES))
        if frame_index < next_index:
            self._rewind_video()
            next_index = 0
        if frame_index - next_index <= MAX_SYNCHRONIZED_SKIPPED_FRAMES:
            self._skip_frames(frame_index - next_index)
        elif not self._capture.set(cv2.CAP_PROP_POS_FRAMES, frame_index):
            raise DeviceError(f"{self._path} cannot seek, which 'synchronized' needs")

    def _skip_frames(self, frame_count: int) -> None:
        """Decode and discard `frame_count` frames, without the color conversion."""
        for _ in range(frame_count):
            if not self._capture.grab():
                self._rewind_video()
                self._capture.grab()

    def _rewind_video(self) -> None:
        self._capture.open(*self._open_arguments)  # not every container can seek

    def _read_image(self) -> Image:
        if (image := read_rgb(self._capture)) is None:
            self._rewind_video()
            if (image := read_rgb(self._capture)) is None:
                raise DeviceError(f"{self._path} contains no readable frame")
        return image
