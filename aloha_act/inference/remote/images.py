"""Adds and removes letterboxing: openpi pads frames to a square, and a checkpoint does not."""

import numpy as np

from aloha_act.common.images import Image, resize_image
from aloha_act.inference.remote.wire import ProtocolError, parse_array
from aloha_act.policies.config import ImageSize


def resize_with_padding(frame: Image, height: int, width: int) -> Image:
    """Return `frame` scaled to fit (height, width), centered between black bars."""
    canvas = np.zeros((height, width, 3), np.uint8)
    window = _get_centered_window(canvas, *frame.shape[:2])
    window[:] = resize_image(frame, *window.shape[:2])
    return canvas


def decode_request_image(
    packed: object, camera: str, image_size: ImageSize, render_size: ImageSize, resized: bool
) -> Image:
    """Return the camera's whole view as uint8 (height, width, 3), without letterboxing.

    Raises `ProtocolError` if its aspect ratio differs from `render_size`, or its resolution is
    lower than in training. With `resized`, it must have exactly `image_size`.
    """
    name = f"the image '{camera}'"
    array = parse_array(packed, name)
    if array.dtype != np.uint8 or array.ndim != 3 or len(array) != 3 or not array.size:
        raise ProtocolError(
            f"{name} must be uint8 (3, height, width), not {array.dtype} {array.shape}"
        )
    image = np.ascontiguousarray(array.transpose(1, 2, 0))
    actual, expected = _format_size(image.shape), _format_size(render_size)
    if resized:
        if image.shape[:2] != image_size:
            raise ProtocolError(
                f"{name} is {actual}, but 'resized' means {_format_size(image_size)}"
            )
        return image
    view = _get_centered_window(image, *render_size)
    if image.size - view.size <= 3 * max(image.shape):  # one line, from rounding
        view = image
    if np.count_nonzero(view) != np.count_nonzero(image) or _has_bars(view):
        raise ProtocolError(
            f"{name} is {actual} and shows a view of another shape than the {expected} that the "
            "checkpoint was trained on; send that view, whole or between black bars"
        )
    min_size = np.minimum(image_size, render_size)
    if (view.shape[:2] < min_size).any():
        raise ProtocolError(
            f"{name} holds {_format_size(view.shape)} pixels of the view, and the checkpoint "
            f"was trained on {_format_size(tuple(min_size))}; have the client resize to {expected}"
        )
    return view


def _get_centered_window(canvas: Image, height: int, width: int) -> Image:
    """Return the largest centered view of `canvas` with the aspect ratio of (height, width)."""
    rows, columns = canvas.shape[:2]
    inner_rows = max(1, min(rows, height * columns // width))
    inner_columns = max(1, min(columns, width * rows // height))
    top, left = (rows - inner_rows) // 2, (columns - inner_columns) // 2
    return canvas[top : top + inner_rows, left : left + inner_columns]


def _has_bars(image: Image) -> bool:
    """Return whether two opposite sides are pure black, with content along their inner edges.

    The black background around the simulated table is not a bar: it is on all sides.
    """
    intensity = image[..., 0] | image[..., 1] | image[..., 2]
    for lines in (intensity, intensity.T):
        nonblack = np.flatnonzero(lines.any(axis=1))
        has_margins = len(nonblack) and nonblack[0] > 0 and nonblack[-1] < len(lines) - 1
        if has_margins and (lines[nonblack[[0, -1]]] > 0).mean() > 0.9:
            return True
    return False


def _format_size(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}x{shape[1]}"
