"""One motion, stored in the layout of each ALOHA recorder."""

import cv2
import h5py
import numpy as np

from aloha_act.common.clock import Stamped
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Observation

CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
TROSSEN_CAMERAS = ("camera_high", "camera_wrist_right", "camera_wrist_left")


def create_rig(sides=("right",), rate_hz=30, name="sim"):
    """Return the bundled rig `name` with only the arms of `sides`, at `rate_hz`."""
    rig = load_rig(name)
    removed = {side: None for side in rig.sides if side not in sides}
    roles = {
        role: getattr(rig, role).model_copy(update=removed) for role in ("followers", "leaders")
    }
    return rig.model_copy(update={**roles, "rate_hz": rate_hz})


def create_motion(rows, idle=0, column_count=14):
    """Every column differs, and rises by 0.005 a row once the idle rows are over."""
    rise = 0.005 * np.maximum(np.arange(rows) - idle, 0)
    return (0.02 * np.arange(column_count) + rise[:, None]).astype(np.float32)


def create_image(row, size=(32, 48)):
    """Return an image with a red top, and below it a gray level of eight times `row`."""
    image = np.full((*size, 3), 8 * row % 256, np.uint8)
    image[:16] = (255, 0, 0)
    return image


def write_legacy(path, rows=6, sim=False, compress=False, cameras=CAMERAS, size=(32, 48), **tables):
    """The follower is 0.001 behind the action, unless `tables` says otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tables = {"action": create_motion(rows), "qpos": create_motion(rows) - 0.001, **tables}
    with h5py.File(path, "w") as file:
        file.attrs.update({"sim": sim} | ({"compress": True} if compress else {}))
        for name, table in tables.items():
            file[name if "action" in name else f"observations/{name}"] = table
        frames = [create_image(row, size) for row in range(rows)]
        if compress:  # those recorders pass OpenCV the RGB array
            jpegs = [cv2.imencode(".jpg", frame)[1].ravel() for frame in frames]
            frames = [np.pad(jpeg, (0, 2000 - len(jpeg))) for jpeg in jpegs]
        for camera in cameras:
            file[f"observations/images/{camera}"] = np.array(frames)
    return path


def write_trossen(path, rows=6):
    """Right arm first. Its gripper is closed and the left one open, at the published angles."""
    action = np.hstack([create_motion(rows)[:, 7:], create_motion(rows)[:, :7]])
    qpos = action.copy()
    qpos[:, [6, 13]] = (np.array([0.6197, 1.6214]) - 0.0440) / (0.0579 - 0.0440)
    qvel = np.full((rows, 14), 1.0017 / 0.0139)  # for a gripper, its whole travel in a second
    tables = {"action": action, "qpos": qpos, "qvel": qvel}
    return write_legacy(path, rows, compress=True, cameras=TROSSEN_CAMERAS, **tables)


def write_native(path, action, qpos=None, rig="aloha2", camera="cam_high", **rows):
    """`rows` may give each row's `tick`, `frame_tick`, `leader_tick` and `image_index`."""
    rig = load_rig(rig) if isinstance(rig, str) else rig
    writer = EpisodeWriter(path, rig.model_copy(update={"cameras": {camera: rig.cameras[camera]}}))
    tick_ns, arm_count = rig.description.tick_ns, len(rig.sides)
    ticks = rows.get("tick", range(len(action)))
    frame_ticks, leader_ticks = rows.get("frame_tick", ticks), rows.get("leader_tick", ticks)
    for row, joints in enumerate(action if qpos is None else qpos):
        jpeg = encode_jpeg(create_image(rows.get("image_index", frame_ticks)[row]), 95)
        state = FollowerState(
            ticks[row] * tick_ns, joints, np.ones(len(joints)), np.ones(len(joints)), ticks[row]
        )
        observation = Observation(state, {camera: Stamped(frame_ticks[row] * tick_ns, jpeg)})
        writer.append(
            Row(observation, action[row], (leader_ticks[row] * tick_ns,) * arm_count, joints)
        )
    writer.close("kept")
    return path
