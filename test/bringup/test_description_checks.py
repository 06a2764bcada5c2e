"""The launch plan follows the rig's description, and rejects the data of another robot."""

import h5py
import numpy as np
import pytest
from support.constants import START_POSE
from support.rigs import write_rig

from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.common.errors import UserError

OTHER_ROBOTS = [
    pytest.param(("right",), 50, r"left \(7 joints\)", id="one_arm"),
    pytest.param(("left", "right"), 30, "50 Hz.*30", id="30_hz"),
]


def test_a_one_arm_rig_gets_one_leader_and_one_leader_state_publisher(tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    for package in ("robot_state_publisher", "rviz2"):
        (tmp_path / "lib" / package).mkdir(parents=True)
        (tmp_path / "lib" / package / package).touch()
    rig = write_rig(tmp_path, sides=("right",), rate_hz=30)
    arguments = {"rig": str(rig), "dataset": str(tmp_path / "data"), "rviz": "true"}
    names = {process.name for process in build_launch_plan("teleop", arguments).processes}
    assert {name for name in names if "leader" in name} == {"leader_right", "leader_right_frames"}


def test_a_policy_of_other_joint_groups_is_rejected(tmp_path):
    rig = write_rig(tmp_path, ("right",), 50)
    rig.write_text(rig.read_text().replace("cam_high", "top"))
    with pytest.raises(UserError, match=r"left \(7 joints\)"):
        build_launch_plan("rollout", {"rig": str(rig), "policy": "example", "bag": "off"})


@pytest.mark.parametrize(("sides", "rate_hz", "message"), OTHER_ROBOTS)
def test_an_episode_of_another_description_is_rejected(tmp_path, sides, rate_hz, message):
    with h5py.File(path := tmp_path / "episode_0.hdf5", "w") as file:
        file.attrs["sim"] = True
        file["action"] = file["observations/qpos"] = np.tile([*START_POSE, 0.5], (10, 2))
        file["observations/images/top"] = np.zeros((10, 4, 4, 3), np.uint8)
    rig = write_rig(tmp_path, sides, rate_hz)
    with pytest.raises(UserError, match=message):
        build_launch_plan("play", {"rig": str(rig), "episode": str(path)})
