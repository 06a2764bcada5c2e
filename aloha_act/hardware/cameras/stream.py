"""Types and helpers shared by the camera drivers."""

import math
from typing import cast

import cv2

from aloha_act.common.images import Image
from aloha_act.robot.cameras import StreamSettings
from aloha_act.robot.faults import DeviceError

Frame = tuple[int, Image]  # the capture time on time.monotonic_ns, and the RGB image
READ_TIMEOUT_S = 0.05


def format_mode(width: int, height: int, fps: float) -> str:
    return f"{width}x{height} at {fps:.4g} Hz"


def validate_mode(capture: cv2.VideoCapture, name: str, settings: StreamSettings) -> None:
    """Raise `DeviceError` unless `capture` has the size and the frame rate of `settings`.

    A camera that lacks the requested mode silently selects the nearest one.
    """
    width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
    height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    fps = capture.get(cv2.CAP_PROP_FPS)
    is_same_rate = math.isclose(fps, settings.fps, abs_tol=0.5)  # accepts 59.94 for 60
    if (width, height) != (settings.width, settings.height) or not is_same_rate:
        raise DeviceError(
            f"{name} delivers {format_mode(width, height, fps)}, but the rig file specifies "
            f"{format_mode(settings.width, settings.height, settings.fps)}"
        )


def read_rgb(capture: cv2.VideoCapture) -> Image | None:
    has_frame, bgr = capture.read()
    return cast(Image, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)) if has_frame else None
