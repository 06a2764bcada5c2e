"""The per-tick logic of a rollout, shared by the live node, evaluation and bag re-runs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.chunk import Chunk, InferenceRequest
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.state import FollowerState, Observation, ObservationSynchronizer

INFERENCE_TIMEOUT_S = 5.0
MAX_SKIPPED_ACTIONS = 2
LEAD_TICKS = 1  # live, a command is sent one tick before it is due, so that it arrives in time


@dataclass(frozen=True)
class StepResult:
    """The output of one tick. With a fault there is no command: the bridge holds, then faults."""

    fault: Fault | None = None
    command: Float64Array | None = None  # (action_size,), for the tick `lead_ticks` ahead
    request: InferenceRequest | None = None


class Rollout:
    """The scheduling state of one rollout: pending requests, received chunks and faults.

    The executor runs on plan ticks, which pause while `get_action` is not called, since the arms
    then hold. Otherwise the arms would afterwards jump to the plan's current action.
    """

    def __init__(
        self,
        description: RobotDescription,
        config: SchedulerConfig,
        first_tick: int,
        seed: int,
        lead_ticks: int = LEAD_TICKS,
    ) -> None:
        """Each request's noise seed is derived from `seed` and the ticks since `first_tick`."""
        self.first_tick = first_tick
        self.chunk_count = 0
        self._executor = config.create_executor(first_tick)
        self._seed, self._lead_ticks = seed, lead_ticks
        self._timeout_ticks = description.to_ticks(INFERENCE_TIMEOUT_S)
        self._pending_since: int | None = None  # the tick of the oldest request with no response
        self._late_fault: Fault | None = None
        self._next_tick: int | None = None  # the tick after that of the last command
        self._paused_ticks = 0  # in total, before `_next_tick`
        self._request_plan_ticks: dict[int, int] = {}  # by the tick of the observation

    @property
    def overrun_count(self) -> int:
        return self._executor.overrun_count

    def step(
        self,
        tick: int,
        observe: Callable[[], Observation] | None,
        submit: Callable[[InferenceRequest], Chunk | None] | None = None,
    ) -> StepResult:
        """Check for a fault, request a chunk if one is due, and return the command.

        Call it once per tick, after `add_chunk` for the chunks that have arrived. With `observe`
        None, no request is made. `submit` receives the request before the command is selected,
        and a chunk that it returns is used at once: that is inference with zero delay.
        """
        if tick < self.first_tick:
            return StepResult()
        if fault := self.detect_fault(tick):
            return StepResult(fault)
        request = self.create_request(tick, observe) if observe else None
        if request and submit and (chunk := submit(request)):
            self.add_chunk(chunk, tick + self._lead_ticks)
        return StepResult(None, self.get_action(tick + self._lead_ticks), request)

    def add_chunk(self, chunk: Chunk, arrival_tick: int) -> bool:
        """Schedule `chunk` from `arrival_tick` on. Return False if it is of another rollout."""
        observation_tick, arrival_tick = chunk.tick, self._to_plan_tick(arrival_tick)
        plan_ticks = self._request_plan_ticks
        chunk = Chunk(plan_ticks.get(observation_tick, observation_tick), chunk.actions)
        if not self._executor.is_expected(chunk):
            return False
        self._request_plan_ticks = {
            tick: plan_tick for tick, plan_tick in plan_ticks.items() if tick > observation_tick
        }
        self.chunk_count += 1
        self._pending_since = None
        if self._executor.is_late(chunk, arrival_tick):
            delay_ticks = arrival_tick - chunk.tick
            self._late_fault = Fault(FaultCode.CHUNK_LATE, "policy", value=delay_ticks)
        self._executor.add_chunk(chunk, arrival_tick)
        return True

    def detect_fault(self, tick: int) -> Fault | None:
        """Return a fault if inference has timed out at `tick`, or a chunk arrived too late."""
        if self._pending_since is not None and tick - self._pending_since > self._timeout_ticks:
            return Fault(FaultCode.INFERENCE_TIMEOUT, "policy", value=INFERENCE_TIMEOUT_S)
        return self._late_fault

    def create_request(
        self, tick: int, observe: Callable[[], Observation]
    ) -> InferenceRequest | None:
        """Return the request that is due at `tick`, if any. Only then is `observe` called."""
        if not self._executor.should_request_chunk(plan_tick := self._to_plan_tick(tick)):
            return None
        self._request_plan_ticks[tick] = plan_tick
        if self._pending_since is None:
            self._pending_since = tick
        (seed,) = np.random.SeedSequence([self._seed, tick - self.first_tick]).generate_state(1)
        return InferenceRequest(observe(), self._executor.get_prefix(), int(seed))

    def get_action(self, tick: int) -> Float64Array | None:
        """Return the command for `tick`. Call it once per tick, after `create_request`."""
        plan_tick = self._to_plan_tick(tick)
        self._next_tick, self._paused_ticks = tick + 1, tick - plan_tick
        return self._executor.get_action(plan_tick)

    def _to_plan_tick(self, tick: int) -> int:
        if self._next_tick is not None:
            tick = min(tick, self._next_tick + MAX_SKIPPED_ACTIONS)
        return tick - self._paused_ticks


@dataclass(frozen=True)
class StepRecord:
    """The timing-dependent inputs of one tick of a rollout, from which it can be re-run."""

    stamp_ns: int  # of the follower state
    first_tick: int  # of the rollout
    frames: dict[str, int]  # the capture stamp of each camera's frame in this tick's observation
    arrived: list[int]  # the observation ticks of the chunks received since the last step
    fault: Fault | None


class PolicyRunner:
    """Runs successive rollouts on timestamped camera streams, and records each step's inputs."""

    def __init__(
        self,
        description: RobotDescription,
        max_frame_ages: Mapping[str, float],
        config: SchedulerConfig,
    ) -> None:
        """`max_frame_ages` names the cameras to observe, each with its age limit in s."""
        self.synchronizer = ObservationSynchronizer(max_frame_ages)
        # The counts are of the current rollout, or else of the last one.
        self.tick_count = self.chunk_count = self.overrun_count = 0
        self.frame_age_ns = 0  # of the oldest frame in the last observation
        self.record: StepRecord | None = None  # of the last step, during a rollout
        self._description, self._config = description, config
        self._rollout: Rollout | None = None

    def start_rollout(self, first_tick: int) -> None:
        self._rollout = Rollout(self._description, self._config, first_tick, seed=first_tick)
        self.tick_count = self.chunk_count = self.overrun_count = 0

    def end_rollout(self) -> None:
        self._rollout = self.record = None

    def step(self, state: FollowerState, chunks: Iterable[Chunk]) -> StepResult:
        """Run the tick of `state`, given the `chunks` received since the last step.

        A stale camera is reported as a fault between rollouts too.
        """
        observation, rollout = self.synchronizer.get_observation(state), self._rollout
        frames = {camera: frame.stamp_ns for camera, frame in observation.frames.items()}
        fault = None
        if stale_cameras := self.synchronizer.find_stale_cameras(observation):
            fault = Fault(FaultCode.STALE_FRAME, f"camera {', '.join(stale_cameras)}")
        else:
            self.frame_age_ns = state.stamp_ns - min(frames.values())
        if rollout is None:
            return StepResult(fault)
        arrival_tick = state.tick + LEAD_TICKS
        arrived = [chunk.tick for chunk in chunks if rollout.add_chunk(chunk, arrival_tick)]
        self.tick_count = state.tick - rollout.first_tick + 1
        self.chunk_count, self.overrun_count = rollout.chunk_count, rollout.overrun_count
        result = StepResult(fault) if fault else rollout.step(state.tick, lambda: observation)
        self.record = StepRecord(state.stamp_ns, rollout.first_tick, frames, arrived, result.fault)
        return result


class ShadowError:
    """The mean difference between a shadow policy's commands and the operator's setpoints."""

    def __init__(self, description: RobotDescription) -> None:
        self._gripper_indices = description.gripper_indices
        self._commands: dict[int, Float64Array] = {}  # by the tick on which they are due
        self._error_sum, self._tick_count = 0.0, 0

    def add_action(self, tick: int, command: Float64Array) -> None:
        self._commands[tick] = command

    def add_setpoint(self, tick: int, setpoint: Float64Array) -> None:
        """Compare `setpoint` with the newest command that is due, which tolerates a missed tick."""
        if due_ticks := [due_tick for due_tick in self._commands if due_tick <= tick]:
            errors = np.delete(self._commands[max(due_ticks)] - setpoint, self._gripper_indices)
            self._error_sum += float(np.abs(errors).max())
            self._tick_count += 1
        for due_tick in due_ticks:
            del self._commands[due_tick]

    @property
    def mean(self) -> float:
        """The mean over ticks of the largest arm joint error, in rad."""
        return self._error_sum / max(self._tick_count, 1)

    def format_summary(self) -> str:
        if not self._tick_count:
            return "the shadow was never compared with the operator"
        return f"over {self._tick_count} ticks the shadow was {self.mean:.3f} rad from the operator"
