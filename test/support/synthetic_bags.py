"""Bags generated tick by tick, and written by `rosbags`, which shares no code with our reader."""

import json
from dataclasses import dataclass, field

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from support.constants import JOINT_NAMES

from aloha_act.common.images import encode_jpeg
from aloha_act.robot.rig import load_rig

STORE = get_typestore(Stores.ROS2_JAZZY)
TICK = 20_000_000
FIRST = 90_000_000_000  # the number of tick 0
_SIM = load_rig("sim")
RIG = _SIM.model_copy(update={"cameras": {"top": _SIM.cameras["top"]}})


def get_stamp_ns(tick):
    return (FIRST + tick) * TICK


def create_message(type_name, *values):
    return STORE.types[type_name.replace("/", "/msg/")](*values)


def create_header(stamp_ns):
    return create_message(
        "std_msgs/Header",
        create_message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)),
        "run",
    )


def create_joint_state(stamp_ns, position, names=JOINT_NAMES):
    position = np.array(position, float)
    fields = position, np.ones_like(position), np.zeros_like(position)
    return create_message("sensor_msgs/JointState", create_header(stamp_ns), list(names), *fields)


def create_status(stamp_ns, text, name="", **values):
    pairs = [
        create_message("diagnostic_msgs/KeyValue", key, str(value)) for key, value in values.items()
    ]
    status = create_message("diagnostic_msgs/DiagnosticStatus", 0, name, text, "", pairs)
    return create_message("diagnostic_msgs/DiagnosticArray", create_header(stamp_ns), [status])


def create_trajectory(stamp_ns, rows):
    rest = [np.zeros(0)] * 3 + [create_message("builtin_interfaces/Duration", 0, 0)]
    points = [create_message("trajectory_msgs/JointTrajectoryPoint", row, *rest) for row in rows]
    return create_message(
        "trajectory_msgs/JointTrajectory", create_header(stamp_ns), list(JOINT_NAMES), points
    )


def create_frame(stamp_ns, jpeg):
    data = np.frombuffer(jpeg, np.uint8)
    return create_message("sensor_msgs/CompressedImage", create_header(stamp_ns), "jpeg", data)


def create_gray_jpeg(level):
    return encode_jpeg(np.full((120, 160, 3), level % 256, np.uint8), 90)


def write_bag(path, messages, storage="MCAP", compression="NONE"):
    """`messages` are (topic, log time, message); relative topics go under /aloha."""
    connections = {}
    writer = Writer(path, version=9, storage_plugin=StoragePlugin[storage])
    if compression != "NONE":
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        for topic, log_ns, message in messages:
            name, type_name = topic if topic[0] == "/" else f"/aloha/{topic}", message.__msgtype__
            if name not in connections:
                connections[name] = writer.add_connection(name, type_name, typestore=STORE)
            writer.write(connections[name], log_ns, STORE.serialize_cdr(message, type_name))
    return path


def get_pose(tick):
    return np.full(14, 0.4 * np.sin(tick / 30))


@dataclass
class SyntheticRun:
    """Idle for ten ticks, then active. Each range injects its fault on those ticks."""

    ticks: int = 200
    teleop: bool = False
    modes: dict = field(default_factory=dict)  # tick: (mode, reason)
    delay: int = 2
    no_frames: range = range(0)
    no_steps: range = range(0)
    no_answers: range = range(0)
    clamped: range = range(0)  # the right elbow, by 0.2 rad
    blocked: range = range(0)  # the left shoulder, by 0.45 rad
    extra: dict = field(default_factory=dict)  # tick: (topic, message)
    without: tuple = ()
    create_image: object = create_gray_jpeg

    def write(self, path):
        return write_bag(path, (m for m in self._generate_messages() if m[0] not in self.without))

    def _generate_messages(self):
        rig, active_mode = RIG.model_dump_json(), "teleop" if self.teleop else "policy"
        yield (
            "settings",
            get_stamp_ns(0),
            create_status(get_stamp_ns(0), "", format_version=1, rig=rig, teleop=self.teleop),
        )
        modes = {0: ("idle", ""), 10: (active_mode, ""), **self.modes}
        self._frame_ns, self._request_tick = 0, None
        for tick in range(self.ticks):
            now = get_stamp_ns(tick) + 300_000  # live stamps lie a little after the grid
            if tick not in self.no_frames:
                self._frame_ns = now - 5_000_000
                frame = create_frame(self._frame_ns, self.create_image(tick))
                yield "camera/top/image_raw/compressed", now, frame
            for side in ("left", "right") if self.teleop else ():
                sample = create_joint_state(
                    now - 2_000_000, get_pose(tick)[:7] + (side == "right") / 100
                )
                yield f"leader/{side}/joint_states", now, sample
            setpoint, measured = get_pose(tick), get_pose(tick - 5)
            setpoint[9] -= 0.2 * (tick in self.clamped)
            measured[9] -= 0.2 * (tick - 5 in self.clamped)
            measured[1] += 0.45 * (tick in self.blocked)
            yield "follower/joint_states", now, create_joint_state(now, measured)
            yield "follower/command", now, create_joint_state(now, setpoint)
            if tick in modes:
                mode, reason = modes[tick]
                yield "mode", now, create_status(now + 1000, mode, reason=reason, since_ns=now)
            if mode == "policy" and tick not in self.no_steps:
                yield from self._generate_step(tick, now)
            if tick in self.extra:
                yield self.extra[tick][0], now, self.extra[tick][1]

    def _generate_step(self, tick, now):
        arrived, request_tick = [], self._request_tick
        if request_tick and tick + 1 - request_tick >= self.delay and tick not in self.no_answers:
            arrived, self._request_tick = [FIRST + request_tick], None
            if request_tick % 20 == 10:
                yield (
                    "policy/chunk",
                    now,
                    create_trajectory(get_stamp_ns(request_tick), [get_pose(tick)] * 60),
                )
        if fresh := now - self._frame_ns <= 4 * TICK:
            self._request_tick = self._request_tick or tick
            yield (
                "policy/command",
                now,
                create_trajectory(get_stamp_ns(tick + 1), [get_pose(tick + 1)]),
            )
        frames = json.dumps({"top": self._frame_ns})
        fault_text = "" if fresh else "no fresh frame from camera top"
        record = create_status(
            now, fault_text, first_tick=FIRST + 10, frames=frames, arrived=arrived
        )
        yield "policy/step", now, record
