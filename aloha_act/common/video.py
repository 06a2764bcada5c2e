"""Opens and writes video files with OpenCV."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.common.images import Image


def open_video(path: Path) -> cv2.VideoCapture:
    """Return a single-threaded decoder, whose `isOpened()` is false if `path` is no video."""
    with _create_ascii_alias(path) as name:
        return cv2.VideoCapture(name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])


def write_mp4(
    path: Path, render_frame: Callable[[int], Image], frame_count: int, rate_hz: float
) -> None:
    """Write `frame_count` RGB frames of one size. `render_frame` returns the frame at an index."""
    height, width, _ = render_frame(0).shape
    with atomic_write(path) as temporary_path:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        with _create_ascii_alias(temporary_path) as name:
            video = cv2.VideoWriter(name, codec, rate_hz, (width, height))
        try:
            for index in range(frame_count):
                video.write(cv2.cvtColor(render_frame(index), cv2.COLOR_RGB2BGR))
        finally:
            video.release()
        # OpenCV reports no failure to write.
        if open_video(temporary_path).get(cv2.CAP_PROP_FRAME_COUNT) != frame_count:
            raise UserError(f"{path}: could not write {frame_count} frames; is the disk full?")


@contextmanager
def _create_ascii_alias(path: Path) -> Iterator[str]:
    """Yield `path`, or a symbolic link to it: OpenCV crashes on a name that is not UTF-8."""
    if str(path := path.absolute()).isascii():
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        (link := Path(directory, "video.mp4")).symlink_to(path)
        yield str(link)
