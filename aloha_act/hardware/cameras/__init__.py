"""Drivers for cameras and video files. `read` raises `DeviceError` once a device is lost."""

from aloha_act.common.errors import UserError
from aloha_act.hardware.cameras.feed import CameraFeed
from aloha_act.hardware.cameras.realsense import RealSenseCamera
from aloha_act.hardware.cameras.v4l2 import V4l2Camera
from aloha_act.hardware.cameras.video import VideoCamera
from aloha_act.hardware.interfaces import Camera
from aloha_act.robot.cameras import CameraSettings, RealSenseSettings, V4l2Settings, VideoSettings

__all__ = ["CameraFeed", "open_camera"]


def open_camera(settings: CameraSettings) -> Camera:
    match settings:
        case V4l2Settings():
            return V4l2Camera(settings)
        case RealSenseSettings():
            return RealSenseCamera(settings)
        case VideoSettings():
            return VideoCamera(settings)
    raise UserError("a simulated camera is rendered by the simulator and cannot be opened")
