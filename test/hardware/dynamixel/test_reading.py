import itertools
import time

import numpy as np
import pytest
from support.virtual_arm import RAISED, TICK


def test_units_and_signs(follower):
    arm = follower.open()
    speeds = np.array([-1, 0.5, -0.25, 0, 3, -3, 1.0])
    currents = np.array([-269, 538, 0, 0, 0, 0, -26.9])
    follower.bus.set_present(RAISED, speeds, currents)
    for _ in range(2):
        state = arm.read()
        np.testing.assert_allclose(state.position, RAISED, atol=TICK / 2)
        np.testing.assert_allclose(state.velocity, [*speeds[:6], 0.5], atol=0.012)
        np.testing.assert_allclose(state.effort, currents)
        assert list(state.temperature) == [35] * 7
        assert state.fault is arm.read_fault is None


def test_a_load_is_not_reported_as_a_current(leader):
    arm = leader.open()
    leader.bus.set_present(RAISED, np.zeros(7), np.full(7, 269.0))
    np.testing.assert_allclose(arm.read().effort, [269] * 5 + [0, 0])


def test_a_sample_that_needs_byte_stuffing(follower):
    """A speed of -1 ends in FF FF, and tick 2301 begins with FD."""
    arm = follower.open()
    follower.bus.set_present(np.full(7, 253 * TICK), np.full(7, -0.024))
    for _ in range(2):
        state = arm.read()
        np.testing.assert_allclose(state.position[:6], 253 * TICK)
        assert state.temperature[0] == 35


@pytest.mark.parametrize(
    ("faults", "min_sample_count"),
    [
        ({"packet_loss": 0.05}, 97),
        ({"corrupt_replies": 0.1}, 97),
        ({"late_replies": 0.1, "late_by": 0.08}, 40),
        ({"late_replies": 0.3, "late_by": 0.02, "packet_loss": 0.05}, 60),
    ],
)
def test_every_sample_is_complete_and_current_on_a_faulty_bus(follower, faults, min_sample_count):
    arm = follower.open_with_torque(reply_timeout=0.01)
    follower.inject_faults(**faults)
    sample_count = 0
    for step in range(100):
        follower.set_position(np.full(7, step * 3 * TICK))
        if (state := arm.read()) is not None:
            np.testing.assert_allclose(state.position[:6], step * 3 * TICK, atol=1e-9)
            assert state.fault is None
            sample_count += 1
    assert sample_count >= min_sample_count


@pytest.mark.parametrize("late_by", [0.03, 0.045, 0.07])
def test_late_replies_are_never_accepted(follower, late_by):
    arm = follower.open(reply_timeout=0.003)
    follower.inject_faults(late_replies=1, late_by=late_by)
    for step in range(40):
        follower.set_position(np.full(7, step * TICK))
        # A stalled test machine may stretch one read over the delay; then the sample is its own.
        state = arm.read()
        assert state is None or state.position[0] == pytest.approx(step * TICK)
    follower.inject_faults()
    assert any(arm.read() for _ in range(200))


@pytest.mark.parametrize(
    ("servo", "expected_name"), [("waist", "waist (ID 1)"), ("elbow_shadow", "elbow_shadow (ID 5)")]
)
def test_a_missing_servo_is_named_and_gives_no_partial_sample(follower, servo, expected_name):
    arm = follower.open()
    follower.inject_faults(missing=servo)
    for _ in range(3):
        assert arm.read() is None
        assert str(arm.read_fault) == f"no reply from {expected_name}"
    follower.inject_faults()
    assert arm.read() is not None
    assert arm.read_fault is None


def test_a_timeout_does_not_busy_wait(follower):
    arm = follower.open()
    follower.inject_faults(packet_loss=1)
    wall, cpu = time.monotonic(), time.thread_time()
    assert arm.read() is None
    assert time.thread_time() - cpu < 0.1 * (time.monotonic() - wall)
    assert str(arm.read_fault).startswith("no reply from any servo")


def test_the_wall_clock_is_not_consulted(follower, monkeypatch):
    arm = follower.open()
    monkeypatch.setattr(time, "time", lambda: 0.0)
    follower.inject_faults(packet_loss=1)
    assert arm.read() is None


@pytest.mark.parametrize("reads_before", [0, 1])
class TestWithinTwoReads:
    @pytest.fixture
    def arm(self, follower, reads_before):
        arm = follower.open_with_torque()
        for _ in range(1 + reads_before):
            assert arm.read().fault is None
        return arm

    @pytest.mark.parametrize("servo", ["elbow", "shoulder_shadow", "gripper"])
    def test_overload(self, follower, arm, servo):
        follower.inject_faults(overload=servo)
        assert [str(arm.read().fault) for _ in range(3)] == [f"{servo}: overload"] * 3

    def test_shadow_temperature(self, follower, arm):
        follower.inject_faults(hot="elbow_shadow", temperature=72)
        arm.read()
        assert list(arm.read().temperature) == [35, 35, 72, 35, 35, 35, 35]
        follower.inject_faults(hot="elbow_shadow", temperature=81)
        assert str(arm.read().fault) == "elbow_shadow: overheating"

    def test_lost_torque_is_not_restored_by_itself(self, follower, arm):
        follower.servos["wrist_angle"]["torque"] = 0
        arm.read()
        for _ in range(3):
            arm.set_torque(True, True)
            assert str(arm.read().fault) == "wrist_angle: lost torque"
        assert follower.log == []

    def test_misaligned_pair(self, follower, arm):
        follower.inject_faults(shadow_offset=90)
        assert "shoulder_shadow (ID 3): its offset is wrong, 90 ticks" in str(arm.read().fault)


def test_a_pair_that_moves_between_two_requests_is_not_misaligned(follower, monkeypatch):
    arm = follower.open_with_torque(reply_timeout=0.01)
    process_io, offsets = follower.bus.process_io, itertools.cycle([0.2, -0.2, 0])
    monkeypatch.setattr(
        follower.bus,
        "process_io",
        lambda: (follower.set_position(RAISED + next(offsets)), process_io()),
    )
    follower.inject_faults(packet_loss=0.15)
    faults = [str(state.fault or "") for _ in range(40) if (state := arm.read())]
    assert len(faults) > 10 and not any(faults)


def test_positions_only_defers_a_passive_leaders_full_read(leader):
    arm = leader.open()
    arm.read()
    leader.inject_faults(hot="elbow", temperature=72)
    assert all(arm.read(positions_only=True).temperature[2] < 72 for _ in range(30))
    assert arm.read().temperature[2] == 72


def test_a_passive_leader_reports_positions_temperature_and_a_missing_shadow(leader):
    arm = leader.open()
    leader.inject_faults(hot="elbow_shadow", temperature=71)
    arm.read()
    leader.inject_faults(hot="elbow_shadow", temperature=72)
    for step in range(25):
        leader.set_position(np.full(7, -step * TICK))
        state = arm.read()
        np.testing.assert_allclose(state.position[:6], -step * TICK, atol=1e-9)
    assert state.temperature[2] == 72
    leader.inject_faults(missing="elbow_shadow")
    assert any(arm.read() is None for _ in range(25))
    assert arm.read() is None and "elbow_shadow" in str(arm.read_fault)
