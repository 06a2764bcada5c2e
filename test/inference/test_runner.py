import numpy as np
import pytest
from support.constants import TICK_NS
from support.supervisor_harness import HOME, SupervisorHarness

from aloha_act.inference.runner import PolicyRunner, Rollout
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, Request
from aloha_act.robot.state import FollowerState


def create_state(tick):
    return FollowerState(tick * TICK_NS + 300_000, HOME, HOME, HOME, tick)


def start_runner(executor="ensemble", first_tick=100):
    runner = PolicyRunner(ALOHA_DESCRIPTION, {"top": 0.08}, SchedulerConfig(executor))
    runner.start_rollout(first_tick)
    return runner


def step_runner(runner, tick, arrived=()):
    runner.synchronizer.cameras["top"].append(tick * TICK_NS, b"frame")
    return runner.step(create_state(tick), arrived)


@pytest.mark.parametrize("executor", ["ensemble", "chunk"])
@pytest.mark.parametrize("inference_ticks", [1, 7, 20])
def test_a_ramp_reaches_the_arms_on_its_own_tick_however_slow_inference_is(
    executor, inference_ticks
):
    harness = SupervisorHarness(teleop=False).step_until_homed()
    assert not harness.send_request(Request.POLICY)
    first_tick = harness.tick + 1
    runner, in_flight = start_runner(executor, first_tick), []

    def compute_ramp(ticks):
        return HOME + np.multiply.outer(ticks - first_tick, np.eye(14)[0]) * 1e-3

    def get_command(next_tick):
        tick = next_tick - 1
        is_done = in_flight and tick >= in_flight[0].tick + inference_ticks
        result = step_runner(runner, tick, [in_flight.pop()] if is_done else [])
        if result.request and not in_flight:
            in_flight.append(Chunk(tick, compute_ramp(tick + np.arange(100))))
        return result.command

    harness.policy = get_command
    harness.step(300)
    sent = {
        tick: setpoint[0]
        for tick, setpoint in harness.followers["left"].setpoints
        if tick >= first_tick
    }
    assert harness.mode is Mode.POLICY
    assert list(sent) == list(range(first_tick + inference_ticks + 1, first_tick + 300))
    assert sent == pytest.approx({tick: (tick - first_tick) * 1e-3 for tick in sent})


@pytest.mark.parametrize("executor", ["ensemble", "chunk", "naive"])
@pytest.mark.parametrize("inference_ticks", [1, 7])
@pytest.mark.parametrize("cause", ["camera", "node"])
def test_after_a_hold_the_arms_resume_from_where_they_stopped(executor, inference_ticks, cause):
    runner, in_flight, sent = start_runner(executor), [], [0.0]
    for tick in range(100, 300):
        is_held = 150 <= tick < 170
        if is_held and cause == "node":
            continue
        if not is_held:
            runner.synchronizer.cameras["top"].append(tick * TICK_NS, b"frame")
        is_done = in_flight and tick >= in_flight[0].tick + inference_ticks
        result = runner.step(create_state(tick), [in_flight.pop()] if is_done else [])
        if result.request and not in_flight:  # a policy that adds 1 per tick to its last command
            in_flight.append(Chunk(tick, np.tile(sent[-1] + np.arange(60.0)[:, None], 14)))
        if result.command is not None:
            sent.append(result.command[0])
    assert np.abs(np.diff(sent[20:])).max() <= 3 + 1e-9  # a step, and two skipped actions
    assert sent[-1] > 160


def test_a_stale_camera_is_a_named_fault_with_no_request():
    runner = start_runner()
    assert step_runner(runner, 100).request.observation.frames["top"].value == b"frame"
    assert not runner.step(create_state(103), []).fault
    late = runner.step(create_state(104), [])
    assert (str(late.fault), late.request) == ("camera top: no recent frame", None)


def test_a_frame_from_after_the_tick_is_not_used():
    runner = start_runner()
    runner.synchronizer.cameras["top"].append(99 * TICK_NS, b"before")
    runner.synchronizer.cameras["top"].append(101 * TICK_NS, b"after")
    assert runner.step(create_state(100), []).request.observation.frames["top"].value == b"before"


def test_inference_that_times_out_or_outlasts_its_chunk_is_a_fault():
    runner = start_runner()
    assert [bool(step_runner(runner, tick).fault) for tick in (100, 350, 351)] == [
        False,
        False,
        True,
    ]
    late = step_runner(start_runner(), 130, [Chunk(100, np.zeros((20, 14)))])
    assert str(late.fault) == "policy: a chunk took 31 ticks to arrive, longer than it lasts"


def test_the_inference_timeout_is_five_seconds_at_any_rate():
    description = ALOHA_DESCRIPTION.model_copy(update={"rate_hz": 30})
    rollout = Rollout(description, SchedulerConfig("chunk"), first_tick=100, seed=0)
    faults = [rollout.step(tick, lambda: None).fault for tick in (100, 250, 251)]
    assert faults == [None, None, Fault(FaultCode.INFERENCE_TIMEOUT, "policy", value=5)]
