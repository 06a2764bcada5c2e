"""An openpi policy on virtual servos with ALOHA 2's grippers, and the bag of that rollout."""

import numpy as np
import pytest
import yaml
from support.constants import START_POSE
from support.graph import Graph
from support.servers import run_scripted_server
from support.synthetic_bags import create_joint_state, create_status, get_stamp_ns, write_bag
from support.virtual_rig import VirtualRigFixture

from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.inference.remote import wire
from aloha_act.robot.rig import get_rig_path, load_rig

CLOSED_RAD, OPEN_RAD = 0.6197, 1.6214  # ALOHA 2
GRIP_RAD = 0.65
GRIP_VALUE = (GRIP_RAD + 0.6213) / (1.4910 + 0.6213)  # as openpi encodes that angle: 0.602
RESOLUTION_RAD = np.pi / 2048
GRIPPER = 6


def compute_finger_value(angle, horn, link, closed, opened):
    finger = horn * np.sin(angle) + np.sqrt(link**2 - (horn * np.cos(angle)) ** 2)
    return (finger - closed) / (opened - closed)


class GrippingServer:
    """An openpi server that holds the start pose and moves the grippers to `GRIP_VALUE`."""

    def __init__(self):
        self.states = []

    async def __call__(self, client):
        await client.send(wire.pack_message({}))
        async for request in client:
            self.states.append(wire.parse_array(wire.unpack_message(request)["state"], "state"))
            await client.send(
                wire.pack_message({"actions": np.array([[*START_POSE, GRIP_VALUE] * 2] * 50)})
            )


def fit_aloha_2_grippers(lab):
    rig, aloha2 = (yaml.safe_load(path.read_text()) for path in (lab.rig, get_rig_path("aloha2")))
    rig["legacy_gripper"] = aloha2["legacy_gripper"]
    for side in ("left", "right"):
        rig["followers"][side]["gripper"] = aloha2["followers"][side]["gripper"]
        lab.position[f"follower_{side}"][GRIPPER] = 1.0
    lab.rig.write_text(yaml.safe_dump(rig))


@pytest.mark.parametrize(
    ("arguments", "start_rad", "constants", "expected_rad"),
    [
        ({}, OPEN_RAD, (0.022, 0.036, 0.01844, 0.058), GRIP_RAD),
        (
            {"gripper": "legacy"},
            CLOSED_RAD,
            (0.0275, 0.035, 0.044, 0.0579),
            CLOSED_RAD + GRIP_VALUE * (OPEN_RAD - CLOSED_RAD),
        ),
    ],
    ids=["openpi", "fine-tuned"],
)
def test_the_servos_receive_the_policys_angles_and_the_bag_repeats_them(
    tmp_path, arguments, start_rad, constants, expected_rad
):
    bag = tmp_path / "bag"
    with run_scripted_server(server := GrippingServer()) as address:
        with VirtualRigFixture(tmp_path, max_silence=2) as lab:
            fit_aloha_2_grippers(lab)

            def have_setpoint(angle):
                setpoints = [
                    lab.get_goal_writes(f"follower_{s}", GRIPPER)[-1] for s in ("left", "right")
                ]
                return all(abs(setpoint.value - angle) < RESOLUTION_RAD for setpoint in setpoints)

            arguments = {"rig": lab.rig, "policy": address, "bag": bag, **arguments}
            with Graph(tmp_path, "rollout", **arguments) as graph:
                graph.wait_for_mode("idle", "at the start pose")
                assert have_setpoint(start_rad)
                graph.wait_ticks(10)
                request_count = len(server.states)
                graph.wait_until(lambda: graph.call_service("mode/policy").success)
                graph.wait_until(lambda: have_setpoint(expected_rad))
                graph.wait_ticks(30)
                assert have_setpoint(expected_rad)
                graph.call_service("mode/stop")
        expected_state = compute_finger_value(start_rad, *constants)
        assert server.states[request_count][[6, 13]] == pytest.approx(expected_state, abs=0.005)

        with open_bag(bag) as opened:
            summary = summarize_comparisons(rerun_bag(opened, address, None, print))
        assert summary["ticks"] > 25
        assert (summary["max_difference"], summary["one_sided"]) == (0, 0)
        replay = build_launch_plan("replay", {"bag": str(bag), "policy": address, "console": "off"})
    (node,) = (process for process in replay.processes if process.name == "policy")
    assert node.parameters["gripper"] == arguments.get("gripper", "openpi")


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"weights_sha256": ""}, "legacy"),  # an openpi server, before bags stored the convention
        ({"weights_sha256": "ab" * 32, "gripper": "calibrated"}, "openpi"),  # a checkpoint
    ],
)
def test_the_convention_for_a_bag_that_stores_none_of_a_server(tmp_path, recorded, expected):
    rig = load_rig("aloha2").model_dump_json()
    messages = [
        (
            "settings",
            get_stamp_ns(0),
            create_status(get_stamp_ns(0), "", format_version=1, rig=rig),
        ),
        ("policy/settings", get_stamp_ns(0), create_status(get_stamp_ns(0), "", **recorded)),
        (
            "follower/joint_states",
            get_stamp_ns(0),
            create_joint_state(get_stamp_ns(0), np.zeros(14)),
        ),
    ]
    with open_bag(write_bag(tmp_path / "bag", messages)) as bag:
        assert Provenance(bag).get_source("ws://127.0.0.1:8000").gripper == expected
