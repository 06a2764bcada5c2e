"""Episodes whose joint values equal their tick, and a recipe to train on them."""

import h5py
import numpy as np
import yaml
from support.constants import TICK_NS, get_tick
from support.tiny_policy import ACT_CONFIG

from aloha_act.common.clock import Stamped
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Observation

RECIPE = ACT_CONFIG | {
    "backbone_weights": "none",
    "steps": 3,
    "learning_rate": 3e-3,
    "muon": True,
    "schedule": "one_cycle",
    "max_gradient_norm": 1,
}


def write_recipe(directory, **changes):
    path = directory / "tiny.yaml"
    path.write_text(yaml.safe_dump(RECIPE | changes))
    return path


def create_frame(tick):
    """Return an image with a red top, and below it a gray level of four times `tick`."""
    image = np.full((48, 64, 3), 4 * tick, np.uint8)
    image[:16] = (255, 0, 0)
    return image


def record_episode(path, ticks, offset=0.0, outcome="success", seed=None, cameras=("top", "angle")):
    rig = load_rig("sim")
    rig = rig.model_copy(update={"cameras": {name: rig.cameras[name] for name in cameras}})
    writer = EpisodeWriter(path, rig, seed=seed)
    for tick in range(ticks):
        stamp_ns, joints = tick * TICK_NS, np.full(14, tick + offset)
        frames = dict.fromkeys(cameras, Stamped(stamp_ns, encode_jpeg(create_frame(tick), 95)))
        observation = Observation(
            FollowerState(stamp_ns, joints, joints, joints, get_tick(stamp_ns)), frames
        )
        writer.append(Row(observation, joints, (stamp_ns, stamp_ns), joints))
    writer.close(outcome)


def record_as_original(path, ticks, sim):
    with h5py.File(path, "w") as file:
        file.attrs["sim"] = sim
        file["observations/qpos"] = file["action"] = np.arange(ticks)[:, None] * np.ones(14)
        file["observations/images/top"] = np.array([create_frame(tick) for tick in range(ticks)])
