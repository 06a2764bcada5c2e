import signal

import numpy as np
import pytest
from support.supervisor_harness import HOME, RIG, SupervisorHarness

from aloha_act.control.shutdown import ShutdownSignals
from aloha_act.robot.faults import FaultCode
from aloha_act.robot.modes import Mode, ModeCause, Request

MS = 1_000_000


def count_setpoints(harness):
    return sum(
        len(arm.setpoints) for arm in (*harness.followers.values(), *harness.leaders.values())
    )


def test_closed_grippers_do_not_engage_under_low_speed_limits():
    safety = RIG.safety.model_copy(update={"max_speed": 0.3, "ramp_speed": 0.3})
    harness = SupervisorHarness(
        teleop=True, rig=RIG.model_copy(update={"safety": safety})
    ).step_until_engaged()
    harness.send_request(Request.STOP)
    harness.step(5)
    assert not harness.send_request(Request.TELEOP)
    harness.step(300)
    assert harness.mode is Mode.ENGAGING
    for leader in harness.leaders.values():
        assert leader.torque_enabled[:6].all() and leader.position[6] == pytest.approx(
            0.5, abs=0.01
        )
    harness.step_until_engaged()


@pytest.mark.parametrize(
    ("requests", "expected_cause"),
    [
        ([Request.SHUTDOWN], ModeCause.PARKED),
        ([Request.STOP, Request.SHUTDOWN], ModeCause.STOPPED),
        ([Request.STOP, Request.FINISH], ModeCause.PARKED),
        ([Request.STOP, Request.HOME, Request.SHUTDOWN], ModeCause.PARKED),
        ([Request.STOP, Request.POLICY, Request.SHUTDOWN], ModeCause.STOPPED),  # a rejected request
    ],
)
def test_a_shutdown_parks_unless_the_last_accepted_request_was_stop(requests, expected_cause):
    harness = SupervisorHarness(teleop=True).step_until_engaged()
    for request in requests:
        harness.send_request(request)
    setpoint_count = count_setpoints(harness)
    harness.step_until(lambda: harness.mode is Mode.ENDED).step(5)
    assert harness.supervisor.status.cause is expected_cause
    assert (count_setpoints(harness) > setpoint_count) == (expected_cause is ModeCause.PARKED)


def test_a_shutdown_after_a_cleared_fault_holds():
    harness = SupervisorHarness(teleop=True).step_until_engaged()
    harness.followers["left"].state_fields = {"temperature": np.full(7, 75)}
    harness.step_until(lambda: harness.mode is Mode.FAULT)
    harness.followers["left"].state_fields = {}
    harness.step()
    assert not harness.send_request(Request.CLEAR)
    harness.send_request(Request.SHUTDOWN)
    harness.step(100)
    assert harness.mode is Mode.ENDED and harness.qpos[:6] == pytest.approx(HOME[:6])


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ({0: signal.SIGINT, 5: signal.SIGINT}, [Request.FINISH, Request.SHUTDOWN]),
        ({0: signal.SIGINT, 1: signal.SIGTERM}, [Request.SHUTDOWN]),
        ({0: signal.SIGHUP, 5: signal.SIGTERM}, [Request.SHUTDOWN]),
        ({0: signal.SIGINT, 900: signal.SIGINT}, [Request.STOP, Request.SHUTDOWN]),
    ],
)
def test_only_sigint_alone_is_a_ctrl_c(signals, expected):
    shutdown = ShutdownSignals()
    for time_ms, signal_number in signals.items():
        assert shutdown.get_requests(is_stopped=True, now_ns=min(time_ms, 100) * MS) == []
        shutdown.on_signal(signal_number, time_ms * MS)
    assert shutdown.get_requests(is_stopped=True, now_ns=1000 * MS) == expected


@pytest.mark.parametrize("ticks_since_stall", [0, 1, 45])
def test_after_a_stall_in_idle_only_stop_is_accepted_for_a_second(ticks_since_stall):
    harness = SupervisorHarness(teleop=False).step_until_homed()
    harness.tick += 250
    harness.step(ticks_since_stall)
    setpoint_count = count_setpoints(harness)
    for request in (Request.PARK, Request.HOME, Request.POLICY, Request.FINISH):
        assert "stalled" in harness.send_request(request)
    assert not harness.send_request(Request.STOP)
    harness.step(52)
    assert (harness.mode, count_setpoints(harness)) == (Mode.IDLE, setpoint_count)
    assert not harness.send_request(Request.PARK)


def test_a_ramp_does_not_resume_after_a_stall():
    harness = SupervisorHarness(teleop=False).step_until_homed()
    harness.send_request(Request.PARK)
    harness.step(20)
    setpoint_count = count_setpoints(harness)
    harness.tick += 249
    harness.step(100)
    assert (harness.reason, count_setpoints(harness)) == (
        "bridge: stalled for 5.0 s",
        setpoint_count,
    )


def test_a_late_ping_pauses_a_ramp_and_a_missing_one_latches():
    harness = SupervisorHarness(teleop=False).step_until_homed()
    harness.send_request(Request.PARK)
    for pause_ticks, expected_mode in ((15, Mode.PARKING), (30, Mode.FAULT)):
        harness.supervisor.liveness.on_ping(harness.now_ns)
        ping_tick = harness.tick
        harness.step(pause_ticks)
        assert (
            ping_tick < harness.get_last_setpoint_tick() < ping_tick + 10
            and harness.mode is expected_mode
        )
    assert harness.supervisor.status.fault.code is FaultCode.MIDDLEWARE_TIMEOUT
