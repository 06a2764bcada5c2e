"""Checks a policy against a rig. Imports no torch, so that a launch can check before it starts."""

from aloha_act.common.errors import UserError
from aloha_act.inference.remote.spec import RemoteSpec
from aloha_act.inference.source import Spec, is_plain_openpi
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.cameras import SimCameraSettings
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.gripper_conversion import select_conversion
from aloha_act.robot.grippers import LegacyConversion, describe_unnormalized_range
from aloha_act.robot.rig import Rig

CONVERSION_NOTICES = {
    "legacy": "it uses the original ALOHA gripper values; 'legacy_gripper' converts them",
    "openpi": "its gripper values are converted with openpi's constants; for a model that was "
    "fine-tuned on this rig's exported episodes, give gripper:=legacy",
}


def check_compatibility(spec: Spec, rig: Rig) -> None:
    """Raise `UserError` unless `rig` has the policy's joints, cameras and gripper constants."""
    check_gripper_unit(spec)
    check_description(spec.description, rig.description)
    if missing := [camera for camera in spec.cameras if camera not in rig.cameras]:
        raise UserError(
            f"the checkpoint needs cameras that the rig lacks: {', '.join(missing)}; "
            f"the rig has: {', '.join(rig.cameras)}"
        )
    select_policy_conversion(spec, rig)


def check_gripper_unit(spec: Spec) -> None:
    """Raise `UserError` if the policy was trained on grippers in an unknown unit."""
    if isinstance(spec, PolicySpec) and (gripper_range := spec.unnormalized_gripper_range):
        raise UserError(
            f"the policy cannot drive a rig: its {describe_unnormalized_range(*gripper_range)}; "
            "rescale the grippers in a copy of the episodes, and train again"
        )


def check_description(policy: RobotDescription, rig: RobotDescription) -> None:
    """Raise `UserError`, naming both descriptions, if their joint groups differ."""
    if policy.groups == rig.groups:
        return
    message = f"the policy is for {policy}, but the rig is {rig}"
    if policy.columns == rig.columns:  # the message shows no joint names so far
        message += (
            f"; the policy's joints are {', '.join(policy.joint_names)}, "
            f"and the rig's are {', '.join(rig.joint_names)}"
        )
    raise UserError(message)


def list_training_differences(spec: Spec, rig: Rig) -> list[str]:
    """Return a notice for each difference between a compatible `rig` and the training data."""
    notices = []
    if (policy_hz := spec.description.rate_hz) != rig.rate_hz:
        notices.append(
            f"it was trained at {policy_hz:g} Hz, so its chunks are resampled "
            f"to the rig's {rig.rate_hz:g} Hz"
        )
    is_look_known = not is_plain_openpi(spec) and not spec.imported_from
    for name, (height, width) in spec.render_sizes.items():
        camera = rig.cameras[name]
        if (camera.height, camera.width) != (height, width):
            is_stretched = camera.height * width != camera.width * height
            notices.append(
                f"camera {name} is {camera.width}x{camera.height}, but the training frames "
                f"were {width}x{height}" + ", so its images will be stretched" * is_stretched
            )
        look = camera.look if isinstance(camera, SimCameraSettings) else None
        if look != spec.look and is_look_known:
            notices.append(
                f"camera {name} is {_format_look(look)}, "
                f"but the training frames were {_format_look(spec.look)}"
            )
    if isinstance(spec, RemoteSpec) and (pose := spec.reset_pose) and pose != rig.start_pose:
        notices.append(f"its server expects 'start_pose: {list(pose)}' in the rig file")
    if select_policy_conversion(spec, rig):
        notices.append(CONVERSION_NOTICES[spec.gripper])
    return notices


def _format_look(look: str | None) -> str:
    return f"simulated with the look '{look}'" if look else "real"


def select_policy_conversion(spec: Spec, rig: Rig) -> LegacyConversion | None:
    """Return the conversion between the rig's gripper values and the policy's, if they differ."""
    return select_conversion(spec.gripper, rig, "the policy")


def get_start_opening(spec: Spec, rig: Rig) -> float:
    """Return the gripper opening that the policy's demonstrations start at: 0 closed, 1 open.

    openpi's real ALOHA data starts open. Teleop here, the original software and the simulator
    start closed.
    """
    return 1.0 if spec.gripper == "openpi" and rig.simulation is None else 0.0
