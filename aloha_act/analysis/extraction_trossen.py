"""Makes one episode of a bag of Trossen's ALOHA topics, which has no tick and no modes."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import cast, get_args

import cv2
import numpy as np

from aloha_act.analysis.extraction import ExtractedEpisodes, iterate_in_stamp_order
from aloha_act.bags.reader import Bag
from aloha_act.common.choices import ImageFormat
from aloha_act.common.clock import Stamped, TimestampedBuffer, to_ns
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.hardware.interbotix.samples import parse_sample
from aloha_act.protocol.message_types import (
    ImageMessage,
    JointStateMessage,
)
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.joints import GRIPPER, Float64Array, Side
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.rig import Rig, Role
from aloha_act.robot.state import FollowerState

ROLES: tuple[Role, Role] = ("follower", "leader")
ARM_TOPICS = {
    f"/{role}_{side}/joint_states": (role, side) for role in ROLES for side in get_args(Side)
}
# By the version of the RealSense wrapper, and for ALOHA 1's webcams.
IMAGE_TOPICS = (
    *("/{}/camera/color/image_rect_raw", "/{}/color/image_rect_raw"),
    *("/{}/camera/color/image_raw", "/{}/color/image_raw"),
    "/usb_{}/image_raw",
)
# Bytes a pixel, and the conversion to RGB.
ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
}


class TrossenExtraction:
    def __init__(self, bag: Bag, rig: Rig) -> None:
        self._bag, self._rig = bag, rig
        self._cameras = {_find_image_topic(bag, camera): camera for camera in rig.cameras}
        self._tick_ns, sides = rig.description.tick_ns, rig.sides
        self._arms = {topic: arm for topic, arm in ARM_TOPICS.items() if arm[1] in sides}
        bag.require_topics(*self._arms, *self._cameras)
        self._followers: dict[Side, TimestampedBuffer[Float64Array]] = {
            side: TimestampedBuffer() for side in sides
        }
        self._next_tick_ns = 0

    def run(self, directory: EpisodeDirectory, images: ImageFormat) -> ExtractedEpisodes:
        recorder = Recorder(directory, self._rig, images, teleop=True)
        recorder.on_mode(ModeStatus(Mode.TELEOP, 0))
        episodes = ExtractedEpisodes(recorder, directory.path)
        episodes.start_episode(0)
        try:
            names = [*self._arms, *self._cameras]
            for topic, stamp_ns, sample in iterate_in_stamp_order(
                self._bag, names, self._convert_message
            ):
                if camera := self._cameras.get(topic):
                    recorder.synchronizer.cameras[camera].append(stamp_ns, sample)
                    continue
                role, side = ARM_TOPICS[topic]
                if role == "follower":
                    self._emit_ticks_until(stamp_ns, episodes)
                if sample is not None and role == "follower":
                    self._followers[side].append(stamp_ns, sample)
                elif sample is not None:
                    recorder.leaders[side].append(stamp_ns, sample[0])
            if not self._bag.corruption:
                episodes.end_episode(recorder.keep_episode)
        finally:
            episodes.close()
        return episodes

    def _emit_ticks_until(self, end_ns: int, episodes: ExtractedEpisodes) -> None:
        """Pass the recorder each tick before `end_ns` with a recent sample of every follower."""
        followers = _get_latest_samples(self._followers.values(), end_ns)
        if not followers:
            return
        stamps, period_ns = [sample.stamp_ns for sample in followers], self._tick_ns
        start_ns = max(self._next_tick_ns, -(-max(stamps) // period_ns) * period_ns)
        stale_ns = min(stamps) + to_ns(self._rig.safety.max_age)
        qpos, qvel, effort = np.hstack([sample.value for sample in followers])
        for stamp_ns in range(start_ns, min(end_ns, stale_ns), period_ns):
            if leaders := _get_latest_samples(episodes.recorder.leaders.values(), stamp_ns):
                # That software sends the leaders' positions to the followers with no limits.
                episodes.recorder.commands.append(
                    stamp_ns, np.concatenate([s.value for s in leaders])
                )
            episodes.on_state(FollowerState(stamp_ns, qpos, qvel, effort, stamp_ns // period_ns))
            self._next_tick_ns = stamp_ns + period_ns

    def _convert_message(
        self, topic: str, message: JointStateMessage | ImageMessage
    ) -> Float64Array | bytes | None:
        if topic in self._cameras:
            return self._to_jpeg(topic, cast(ImageMessage, message))
        fields = ("name", "position", "velocity", "effort")
        lists = SimpleNamespace(**{name: list(getattr(message, name)) for name in fields})
        role, side = ARM_TOPICS[topic]
        rows, error = parse_sample(lists, self._rig.get_arm_model(role).joints)
        gripper = self._rig.get_arms(role)[side].gripper
        rows[0, GRIPPER] = gripper.to_opening(rows[0, GRIPPER])
        rows[1, GRIPPER] /= gripper.travel
        return None if error else rows

    def _to_jpeg(self, topic: str, image: ImageMessage) -> bytes:
        camera = self._rig.cameras[self._cameras[topic]]
        if image.encoding not in ENCODINGS:
            raise UserError(
                f"{topic}: {format_invalid_choice('encoding', image.encoding, ENCODINGS)}"
            )
        if (image.width, image.height) != (camera.width, camera.height):
            raise UserError(
                f"{topic} has frames of {image.width}x{image.height}, but the rig file says "
                f"{camera.width}x{camera.height}; set that camera's width and height"
            )
        pixel_bytes, conversion = ENCODINGS[image.encoding]
        if image.step < image.width * pixel_bytes or len(image.data) != image.height * image.step:
            raise UserError(f"{topic}: a frame's bytes do not fit its size")
        rows = image.data.reshape(image.height, image.step)[:, : image.width * pixel_bytes]
        pixels = rows.reshape(image.height, image.width, pixel_bytes)
        rgb = pixels if conversion is None else cv2.cvtColor(pixels, conversion)
        return encode_jpeg(np.asarray(rgb, np.uint8), camera.jpeg_quality)


def _get_latest_samples(
    buffers: Iterable[TimestampedBuffer[Float64Array]], stamp_ns: int
) -> list[Stamped[Float64Array]]:
    """Return each buffer's latest sample at `stamp_ns`, or an empty list if one has none."""
    samples = [buffer.get_latest(stamp_ns) for buffer in buffers]
    return list(filter(None, samples)) if all(samples) else []


def _find_image_topic(bag: Bag, camera: str) -> str:
    names = [pattern.format(camera) for pattern in IMAGE_TOPICS]
    return next((name for name in names if bag.counts[name]), names[0])
