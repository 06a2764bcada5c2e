import pytest

from aloha_act.protocol import topics
from aloha_act.protocol.codec import RawStatus
from aloha_act.protocol.status import Diagnostics
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, ModeCause, ModeStatus
from aloha_act.ros import messages


def encode_and_decode(topic, value):
    return topic.decode(messages.encode_status(topic.codec.encode(value)))


@pytest.mark.parametrize("code", FaultCode)
def test_every_fault_has_text_and_advice_and_survives_a_message(code):
    fault = Fault(code, "left follower", "elbow", 0.625)
    assert str(fault).startswith("left follower elbow: ") and fault.advice.endswith(".")
    assert encode_and_decode(topics.DIAGNOSTICS, Diagnostics("follower", fault)).fault == fault
    for mode, cause in ((Mode.FAULT, ModeCause.NONE), (Mode.IDLE, ModeCause.STARTING)):
        status = ModeStatus(mode, 7, cause, fault)
        assert encode_and_decode(topics.MODE, status) == status


@pytest.mark.parametrize(
    ("reason", "cause", "code"),
    [
        ("", ModeCause.NONE, None),
        ("at the start pose", ModeCause.HOMED, None),
        ("parked, torque off", ModeCause.PARKED, None),
        ("waiting to start: the policy is silent", ModeCause.STARTING, FaultCode.POLICY_TIMEOUT),
        ("left follower elbow: too hot at 71 C", ModeCause.NONE, FaultCode.HIGH_TEMPERATURE),
        ("left follower waist: 0.71 rad off its goal", ModeCause.NONE, FaultCode.TRACKING_ERROR),
        ("the left leader is silent: elbow: overload", ModeCause.NONE, FaultCode.OVERLOAD),
        ("the policy asked left_waist to jump 1.00 rad", ModeCause.NONE, FaultCode.ACTION_JUMP),
        (
            "the policy is silent: no fresh frame from camera top",
            ModeCause.NONE,
            FaultCode.STALE_FRAME,
        ),
        ("something else", ModeCause.NONE, FaultCode.DEVICE_ERROR),
    ],
)
def test_a_mode_recorded_without_codes_gets_them_and_keeps_its_text(reason, cause, code):
    message = messages.encode_status(
        RawStatus("mode", "fault", {"reason": reason, "since_ns": "1"}, False)
    )
    status = topics.MODE.decode(message)
    assert (status.reason, status.cause, status.fault and status.fault.code) == (
        reason,
        cause,
        code,
    )
