"""Converts a LeRobot dataset's video frames and image cells to JPEGs."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded
from aloha_act.common.images import Image, decode_jpeg, encode_bgr_jpeg
from aloha_act.common.settings import MAX_SIDE
from aloha_act.datasets.bounds import MAX_FRAME_BYTES
from aloha_act.datasets.importers.lerobot_metadata import (
    VideoSegment,
    resolve_dataset_path,
    translate_read_errors,
)
from aloha_act.datasets.importers.writer import JPEG_QUALITY
from aloha_act.robot.joints import Float64Array

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TOLERANCE_PERIODS = 0.49  # between a row's time and its frame's, so that no other frame matches


def iterate_video_jpegs(
    segment: VideoSegment, timestamps_s: Float64Array, fps: float
) -> Iterator[bytes]:
    """Yield the frame at each of the ascending `timestamps_s`, with one seek and one pass.

    Raise UserError if the video is missing or corrupt, or has no frame at one of them.
    """
    tolerance_s, path = TOLERANCE_PERIODS / fps, segment.path
    reformatter = VideoReformatter()
    try:
        # The explicit format keeps FFmpeg from following a playlist to other files or hosts.
        with translate_read_errors(path), path.open("rb") as file, av.open(file, "r", "mp4") as mp4:
            if not mp4.streams.video:
                raise ValueError("the file has no video stream")
            stream = mp4.streams.video[0]
            _check_image_size(stream.codec_context.height, stream.codec_context.width)
            stream.codec_context.thread_count = 1  # the episodes are decoded in parallel
            if segment.start_s and stream.time_base:
                mp4.seek(int((segment.start_s + tolerance_s) / stream.time_base), stream=stream)
            frames, frame, frame_s = mp4.decode(stream), None, -math.inf
            for row, time_s in enumerate(segment.start_s + timestamps_s):
                while frame_s < time_s - tolerance_s:
                    frame = next(frames, None)
                    frame_s = math.inf if frame is None or frame.time is None else frame.time
                is_in_segment = frame_s < segment.stop_s - tolerance_s
                if frame is None or frame_s > time_s + tolerance_s or not is_in_segment:
                    cause = "lacks a frame of" if is_in_segment else "is shorter than"
                    raise UserError(
                        f"{path}: the video {cause} its episode: no frame at {time_s:.3f} s, "
                        f"for row {row} of {len(timestamps_s)}"
                    )
                image = reformatter.reformat(frame, format="bgr24").to_ndarray()
                yield encode_bgr_jpeg(cast(Image, image), JPEG_QUALITY)
    except av.FFmpegError as error:
        raise UserError(f"{path}: cannot be decoded: {error.strerror}") from None


def convert_image_cell(cell: dict[str, Any], root: Path) -> bytes:
    """Return a Hugging Face Image value as a JPEG. Raise ValueError unless it is PNG or JPEG."""
    data = cell["bytes"] or read_bounded(resolve_dataset_path(root, cell["path"]), MAX_FRAME_BYTES)
    if not data.startswith(PNG_SIGNATURE):
        decode_jpeg(data)  # validates it; a JPEG is stored unchanged
        return data
    _check_image_size(*struct.unpack(">II", data[16:24].ljust(8, b"\0")))
    if (image := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)) is None:
        raise ValueError("an image is not a valid PNG")
    return encode_bgr_jpeg(cast(Image, image), JPEG_QUALITY)


def _check_image_size(*sides: int) -> None:
    if max(sides) > MAX_SIDE:
        raise ValueError(f"a frame has a side of {max(sides)} pixels, expected at most {MAX_SIDE}")
