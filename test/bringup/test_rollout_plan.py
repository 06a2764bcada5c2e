"""The nodes of a rollout, and the checks that run before anything moves."""

import numpy as np
import pytest
from support.servers import FakeOpenpiServer, run_scripted_server

from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.common.errors import UserError
from aloha_act.evaluation.results import TrialRecord, TrialResults
from aloha_act.inference.compatibility import list_training_differences
from aloha_act.inference.remote.spec import parse_metadata
from aloha_act.inference.runner import ShadowError
from aloha_act.policies.spec import read_spec
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.rig import get_rig_path, load_rig


def plan_nodes(**arguments):
    raw_arguments = {
        name: str(value) for name, value in ({"policy": "example"} | arguments).items()
    }
    graph = build_launch_plan("rollout", raw_arguments | {"console": "off"})
    return {process.name: process.parameters for process in graph.processes}


@pytest.fixture
def real_rig(tmp_path):
    (path := tmp_path / "rig.yaml").write_text(
        get_rig_path("aloha2").read_text().replace("cam_high", "top")
    )
    return path


def test_a_real_rig_starts_its_leaders_only_on_request_and_has_no_scripted_operator(real_rig):
    default_nodes = plan_nodes(rig=real_rig, trials=3)
    assert "trials" in default_nodes and not {"leader_left", "operator"} & default_nodes.keys()
    assert (
        "leader_left" in plan_nodes(rig=real_rig, takeover=True) and "leader_left" in plan_nodes()
    )


def test_a_shadow_runs_beside_a_bridge_that_subscribes_only_to_the_leaders(real_rig):
    graph = plan_nodes(rig=real_rig, shadow=True)
    assert graph["follower"]["teleop"] and graph["policy"]["shadow"] and "trials" not in graph
    assert graph["bag"]["leaders"] and graph["bag"]["policy"]


def test_a_shadow_is_compared_tick_by_tick_on_its_worst_arm_joint():
    error = ShadowError(ALOHA_DESCRIPTION)
    for tick, joint, gap in [(1, 0, 0.1), (2, 8, -0.3), (3, 6, 1), (7, 0, 0.2)]:
        error.add_action(tick, gap * np.eye(14)[joint])
    for tick in (0, 1, 2, 3, 4, 8):
        error.add_setpoint(tick, np.zeros(14))
    assert error.mean == pytest.approx(0.6 / 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shadow": True, "trials": 2}, "moves nothing"),
        ({"shadow": True, "start_opening": 1}, "takes no start_opening:="),
        ({"gripper": "legacy"}, "gripper:= is for an openpi server"),
        ({"policy": "example,example"}, "need trials:="),
        ({"policy": "example,exmaple", "trials": 1}, "unknown checkpoint 'exmaple'"),
        ({"trials": 1, "results": f"{__file__}/trials.json"}, "cannot be written"),
    ],
)
def test_conflicting_or_invalid_arguments_stop_the_start(arguments, message):
    with pytest.raises(UserError, match=message):
        plan_nodes(**arguments)


def test_the_start_opening_comes_from_the_policy(real_rig):
    def get_start_opening(**arguments):
        return plan_nodes(**arguments)["follower"]["start_opening"]

    assert get_start_opening(rig=real_rig) == 0
    with run_scripted_server(FakeOpenpiServer()) as address:
        assert get_start_opening(rig=real_rig, policy=address) == 1
        assert get_start_opening(rig=real_rig, policy=address, gripper="legacy") == 0
        assert get_start_opening(rig=real_rig, policy=address, shadow=True) == 0
        assert get_start_opening(rig="sim", policy=address) == 0
        comparison = {"rig": real_rig, "policy": f"example,{address}", "trials": 1}
        with pytest.raises(UserError, match="give start_opening:=1 or start_opening:=0"):
            plan_nodes(**comparison)
        assert get_start_opening(**comparison, start_opening=0.5) == 0.5
        assert plan_nodes(**comparison, gripper="legacy")["policy"]["gripper"] == "legacy"


def test_resumed_trials_continue_with_the_next_seed_and_finished_ones_start_nothing(tmp_path):
    path = tmp_path / "trials.json"
    policies = plan_nodes(trials=2, results=path)["trials"]["policies"]
    assert read_spec("example").weights_sha256[:12] in policies[0]
    TrialResults(
        policies=policies, each=2, attempts=[TrialRecord(policy=0, outcome="success")]
    ).save_json(path)
    assert plan_nodes(trials=2, results=path, seed=5)["follower"]["seed"] == 6
    with pytest.raises(UserError, match=r"(?s)holds all these trials.*1 of 1"):
        plan_nodes(trials=1, results=path)


def test_the_differences_from_training_are_listed(real_rig):
    spec = read_spec("example")
    assert list_training_differences(spec, load_rig("sim")) == []
    spec = spec.model_copy(
        update={"cameras": ("top",), "render_size": (90, 160), "gripper": "legacy"}
    )
    size, look, gripper = list_training_differences(spec, load_rig(real_rig))
    assert "640x480, but the training frames were 160x90" in size and "stretched" in size
    assert "top is real, but the training frames were simulated" in look
    assert "original ALOHA gripper values" in gripper
    imported = spec.model_copy(update={"imported_from": "original"})
    assert list_training_differences(imported, load_rig(real_rig)) == [size, gripper]


def test_a_servers_reset_pose_is_listed_until_the_rig_starts_there(real_rig):
    spec = parse_metadata({"reset_pose": [0, -1.5, 1.5, 0, 0, 0]}, ["top"], "openpi")
    line = "start_pose: [0.0, -1.5"
    (notice,) = (
        text for text in list_training_differences(spec, load_rig(real_rig)) if line in text
    )
    real_rig.write_text(real_rig.read_text() + notice.split("'")[1])
    assert line not in str(list_training_differences(spec, load_rig(real_rig)))
    real_rig.write_text(real_rig.read_text().replace("-1.5, 1.5", "-1.5, 2.5"))
    with pytest.raises(UserError, match=r"start_pose: .* cannot start with the elbow at 2.5"):
        plan_nodes(rig=real_rig)
