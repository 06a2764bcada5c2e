"""Images are RGB, uint8, (height, width, 3). JPEGs have the standard channel order."""

import re
import struct
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from aloha_act.common.settings import MAX_SIDE

Image = NDArray[np.uint8]

_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # its marker and length
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_IMREAD_RGB: int | None = getattr(cv2, "IMREAD_COLOR_RGB", None)  # from OpenCV 4.11


def encode_jpeg(rgb: Image, quality: int) -> bytes:
    return encode_bgr_jpeg(cast(Image, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)), quality)


def encode_bgr_jpeg(bgr: Image, quality: int) -> bytes:
    """Return a standard JPEG of an image in OpenCV's channel order, with no conversion."""
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_jpeg(jpeg: bytes, swap_red_blue: bool = False) -> Image:
    """Return RGB. `swap_red_blue` is for JPEGs whose encoder took RGB pixels for BGR."""
    height, width = _read_header_size(jpeg)
    if max(height, width) > MAX_SIDE:  # a few bytes could make the decoder allocate gigabytes
        raise ValueError(
            f"the JPEG header declares {width}x{height} pixels, expected at most {MAX_SIDE} a side"
        )
    flag = cv2.IMREAD_COLOR if swap_red_blue or _IMREAD_RGB is None else _IMREAD_RGB
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), flag) if height else None
    if image is None:
        raise ValueError("the frame is not a JPEG")
    if _IMREAD_RGB is None and not swap_red_blue:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    return cast(Image, image)


def _read_header_size(jpeg: bytes) -> tuple[int, int]:
    """Return the (height, width) in the JPEG header, or zeros if there is no header."""
    offset = 0
    while jpeg[:2] == b"\xff\xd8" and (segment := _SEGMENT.search(jpeg, offset)):
        if segment[1][0] in _FRAME_MARKERS and segment.end() + 5 <= len(jpeg):
            return struct.unpack_from(">xHH", jpeg, segment.end())
        offset = segment.start(2) + int.from_bytes(segment[2], "big")
    return 0, 0


def resize_image(rgb: Image, height: int, width: int) -> Image:
    """Return `rgb` resampled by area. Training and inference both use this function."""
    if rgb.shape[:2] == (height, width):
        return rgb
    return cast(Image, cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA))
