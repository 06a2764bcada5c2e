"""A `Fault` as the key-value pairs of a status message."""

import re
from collections.abc import Mapping

from aloha_act.robot.faults import Fault, FaultCode

# Bags from before fault codes hold only a message. Causes are listed before their consequences.
_LEGACY_MESSAGE_PATTERNS = {
    "the pedal ": FaultCode.PEDAL_ERROR,
    "too hot": FaultCode.HIGH_TEMPERATURE,
    "hardware error": FaultCode.HARDWARE_ERROR,
    "overload": FaultCode.OVERLOAD,
    "overheating": FaultCode.OVERHEATING,
    "electrical shock": FaultCode.ELECTRICAL_SHOCK,
    "encoder failure": FaultCode.ENCODER_FAILURE,
    "input voltage": FaultCode.INPUT_VOLTAGE,
    "lost torque": FaultCode.TORQUE_LOST,
    "port .* is gone": FaultCode.PORT_DISCONNECTED,
    "no reply from any servo": FaultCode.BUS_TIMEOUT,
    "no reply from": FaultCode.SERVO_TIMEOUT,
    "off its goal": FaultCode.TRACKING_ERROR,
    "did not reach": FaultCode.REST_POSE_NOT_REACHED,
    "^slow: ": FaultCode.CAMERA_SLOW,
    "^frozen: ": FaultCode.CAMERA_FROZEN,
    "waiting for the first frame": FaultCode.CAMERA_STARTING,
    "no fresh frame": FaultCode.STALE_FRAME,
    "the policy asked": FaultCode.ACTION_JUMP,
    "the limits held": FaultCode.ACTION_CLAMPED,
    "the policy sent|non-finite": FaultCode.INVALID_ACTION,
    "the policy server": FaultCode.SERVER_ERROR,
    "a chunk of": FaultCode.CHUNK_LATE,
    "inference does not return": FaultCode.INFERENCE_TIMEOUT,
    "the bag has stopped": FaultCode.BAG_STOPPED,
    "the bag is not recording|^waiting for": FaultCode.BAG_STARTING,
    "the policy is silent": FaultCode.POLICY_TIMEOUT,
    "is silent": FaultCode.ARM_TIMEOUT,
}
FAULT_KEY_PREFIX = "fault_"
_CODES = {code.value: code for code in FaultCode}


def encode_fault(fault: Fault | None) -> dict[str, str]:
    if fault is None:
        return {}
    return {
        "fault_code": fault.code.value,
        "fault_device": fault.device,
        "fault_joint": fault.joint,
        "fault_value": str(fault.value),
        "fault_detail": fault.detail,
    }


def decode_fault(values: Mapping[str, str], text: str) -> Fault | None:
    """Return the fault in `values`, or None if its message `text` is empty.

    Without a known code in `values`, the fault keeps `text` as its message.
    """
    if not text:
        return None
    if code := _CODES.get(values.get("fault_code", "")):
        device, joint = values["fault_device"], values["fault_joint"]
        return Fault(code, device, joint, float(values["fault_value"]), values["fault_detail"])
    codes = (code for pattern, code in _LEGACY_MESSAGE_PATTERNS.items() if re.search(pattern, text))
    return Fault(next(codes, FaultCode.DEVICE_ERROR), detail=text)
