"""The camera entries of a rig file."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from aloha_act.common.settings import MAX_SIDE, PathText, Settings, lowercase_driver

# It becomes part of a node name, a topic and an HDF5 path.
CameraName = Annotated[str, Field(pattern=r"^[A-Za-z](_?[A-Za-z0-9])*$", max_length=64)]
SceneView = Literal["top", "angle", "left_wrist", "right_wrist"]
Look = Literal["fast", "gym"]

# A frame takes up to one period to arrive and is used for another. Two more allow for a lost frame.
MAX_AGE_PERIODS = 4
MAX_DERIVED_AGE = 0.5  # s, however low the rate


class StreamSettings(Settings):
    width: int = Field(640, gt=0, le=MAX_SIDE)
    height: int = Field(480, gt=0, le=MAX_SIDE)
    fps: int = Field(60, gt=0, le=240)
    jpeg_quality: int = Field(85, ge=1, le=100)


class SimCameraSettings(StreamSettings):
    driver: Literal["sim"]
    view: SceneView
    look: Look = "fast"
    # Frames are rendered on ticks: at a `rate_hz` of 50, on every tick or every second one.
    fps: int = Field(25, ge=25, le=50, multiple_of=25)

    def get_period_ticks(self, rate_hz: int) -> int:
        """Return the number of ticks from one rendered frame to the next."""
        return max(1, rate_hz // self.fps)


class SensorSettings(StreamSettings):
    exposure_ms: float | None = Field(None, ge=0.1)  # automatic when omitted

    @model_validator(mode="after")
    def _validate_exposure(self) -> "SensorSettings":
        if self.exposure_ms is not None and self.exposure_ms > (period_ms := 1000 / self.fps):
            raise ValueError(
                f"exposure_ms is {self.exposure_ms:g}, but must not exceed "
                f"a frame's {period_ms:.2f} ms at fps {self.fps}"
            )
        return self


class V4l2Settings(SensorSettings):
    driver: Literal["v4l2"]
    device: PathText
    pixel_format: Literal["MJPG", "YUYV"] = "MJPG"  # 640x480 YUYV at 60 Hz overflows USB 2
    focus: int | None = Field(None, ge=0, le=65535)  # the camera's units; automatic when omitted


class RealSenseSettings(SensorSettings):
    driver: Literal["realsense"]
    serial: str


class VideoSettings(StreamSettings):
    driver: Literal["video"]
    path: str
    synchronized: bool = False  # take the frame index from the monotonic clock


CameraSettings = Annotated[
    SimCameraSettings | V4l2Settings | RealSenseSettings | VideoSettings,
    Field(discriminator="driver"),
    BeforeValidator(lowercase_driver),
]


def compute_max_frame_ages(
    cameras: Mapping[str, StreamSettings], max_age: float
) -> dict[str, float]:
    """Return each camera's age limit in s: `max_age`, or more if its rate requires it."""
    return {
        name: max(max_age, min(MAX_AGE_PERIODS / camera.fps, MAX_DERIVED_AGE))
        for name, camera in cameras.items()
    }
