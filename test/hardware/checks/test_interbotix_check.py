"""Against the real `interbotix_xs_modules` and Interbotix's simulator, where they are installed."""

import time

import pytest
from support.virtual_arm import ARM_MODELS

from aloha_act.hardware.arms import RigArm
from aloha_act.hardware.calibration.grippers import measure_gripper
from aloha_act.hardware.calibration.sampling import open_uncalibrated
from aloha_act.hardware.checks.servos import check_interbotix
from aloha_act.robot.rig import InterbotixSettings

pytest.importorskip("interbotix_xs_modules", reason="source an Interbotix workspace to test this")
from support import xs_sdk

RAISED = [0.0, -0.96, 1.16, 0.0, -0.3, 0.0]


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")  # the same, on Humble
    sdk = xs_sdk.start_with_servos(tmp_path, gripper="current_based_position")
    sdk.set_position([*RAISED, 1.1])
    yield sdk
    sdk.stop()


@pytest.fixture
def settings(sdk):
    return InterbotixSettings(
        driver="interbotix",
        robot_model="aloha_vx300s",
        robot_name=sdk.robot_name,
        gripper={"closed": 0.6, "open": 1.6},
    )


def test_servos_are_checked_and_not_written_to(sdk, settings):
    def get_failures(role="follower"):
        results = check_interbotix("arm", settings, role, ARM_MODELS[role], 70)
        return [result.detail for result in results if result.failed]

    assert get_failures() == []
    assert get_failures("leader") == [
        "waist (ID 1) is an XM540-W270, but a leader's is an XM430-W350"
    ]
    sdk.servos["elbow_shadow"]["Present_Temperature"] = 71
    assert get_failures() == ["warmest servo: elbow_shadow at 71 C"]
    sdk.set_hardware_error("gripper")
    assert get_failures()[0].startswith("gripper: hardware error")
    assert sdk.log == []


def test_calibration_releases_only_the_gripper(sdk, settings):
    angles = iter([0.55, 1.65])

    def follow_instruction(_):
        while sdk.get_torque_enabled()[6]:
            time.sleep(0.01)
        sdk.set_position([*RAISED, angle := next(angles)])
        while not (state := arm.read()) or state.position[6] != pytest.approx(angle):
            time.sleep(0.01)

    arm = open_uncalibrated(RigArm("follower", "left", settings, ARM_MODELS["follower"]))
    measured = measure_gripper("arm", arm, follow_instruction)
    arm.close()
    assert (measured.closed, measured.open) == (0.55, 1.65)
    assert sdk.get_torque_enabled() == [1] * 6 + [0]
