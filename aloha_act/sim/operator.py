"""The scripted operator of a simulated rig: moves the leaders, resets the scene, calls services.

A routine is a generator. It yields None to wait for the next tick, or the name of a service to
call it, and is then sent whether the call succeeded.
"""

from collections.abc import Callable, Generator

import numpy as np

from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array, Side
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.rig import Rig
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.scene import get_task
from aloha_act.sim.tasks.base import CLOSED
from aloha_act.sim.trial import Trial
from aloha_act.sim.world import get_joint_positions, get_object_poses

Routine = Generator[str | None, bool | None, None]

RETURN_S = 1.5  # to move the leaders back to the start pose
SETTLE_S = 0.2  # for the objects to land after a reset, and for the cameras to show them
SQUEEZE_S = 0.48  # to close and reopen a gripper
SQUEEZE_COUNT = 3  # in a gesture
# Timeouts for a status to show the effect of a call or a gesture.
SERVICE_TIMEOUT_S, GESTURE_TIMEOUT_S, OUTCOME_TIMEOUT_S = 1.0, 2.0, 5.0
# Delays before a rejected call is repeated.
TRIAL_RETRY_S, EPISODE_RETRY_S = 0.04, 0.1


def generate_gesture(description: RobotDescription, pose: Float64Array, side: Side) -> Float64Array:
    """Return leader targets, (tick_count, action_size), for a gesture with one gripper.

    After a short rest at `pose`, the gripper moves to its opposite end and back three times.
    """
    rest_ticks, squeeze_ticks = description.to_ticks(SETTLE_S), description.to_ticks(SQUEEZE_S)
    targets = np.tile(pose, (rest_ticks + SQUEEZE_COUNT * squeeze_ticks + 1, 1))
    openings = targets[rest_ticks:, description.columns[side].stop - 1]
    progress = (1 - np.cos(np.linspace(0, 2 * SQUEEZE_COUNT * np.pi, len(openings)))) / 2
    openings += progress * (float(openings[0] < 0.5) - openings[0])
    return targets


class ScriptedOperator:
    """The node updates the public attributes, and publishes `leader_targets` when it is set."""

    def __init__(self, rig: Rig, unattended: bool) -> None:
        """If `unattended`, it starts and ends the episodes itself, and ends the run at a fault."""
        self.tick = 0
        self.coordinates: Float64Array = np.empty(0)
        self.status = ModeStatus(Mode.IDLE, 0)
        self.trial = Trial(0)
        self.trial_state = ""  # `TrialSequencer.state`
        self.is_recording = False
        self.leader_targets: Float64Array | None = None
        self._rig, self._description, self._is_unattended = rig, rig.description, unattended

    def run_demonstrations(self, recorded: bool, hands_free: bool) -> Routine:
        """Perform the task once in each episode, or repeatedly if nothing is `recorded`.

        With `hands_free`, episodes are started and ended by gestures instead of service calls.
        """
        while True:
            if self.status.mode is Mode.TELEOP and not recorded:
                yield from self._move_leaders((yield from self._prepare_demonstration()))
            elif self.status.mode is Mode.TELEOP:
                yield from self._record_episode(
                    self._perform_gesture if hands_free else self._call_service
                )
            elif self.status.mode is Mode.ENGAGING:  # closing the grippers engages teleop
                self.leader_targets = get_joint_positions(self.coordinates, self._rig.sides)
                self.leader_targets[self._description.gripper_indices] = CLOSED
            else:
                self.leader_targets = None
                if self._is_unattended and self.status.mode is Mode.FAULT:
                    yield "mode/finish"
            yield None

    def run_trials(self, tick_limit: int | None = None) -> Routine:
        """Repeat: reset the scene, run the policy, report the outcome, and home the arms."""
        tick_limit = tick_limit or self._description.to_ticks(get_task(self._rig).duration_s)
        while True:
            if self._is_unattended and self.status.mode is Mode.FAULT:
                yield "mode/finish"
            elif self.trial_state == "reset":
                yield "sim/reset"
                yield from self._wait_until(timeout_s=SETTLE_S)
                yield from self._call_next_until(lambda: self.trial_state != "reset")
            elif self.trial_state == "running":
                yield from self._evaluate_trial(tick_limit)
            elif self.trial_state == "done":
                yield from self._call_next_until(lambda: self.trial_state != "done")
            yield None

    def _evaluate_trial(self, remaining_ticks: int) -> Routine:
        """Report the outcome after `remaining_ticks` in mode `policy`.

        Ticks in other modes do not count, so a stop or a takeover leaves the trial open.
        """
        while remaining_ticks > 0 and self.trial_state == "running":
            previous_tick = self.tick
            yield None
            remaining_ticks -= (self.tick - previous_tick) * (self.status.mode is Mode.POLICY)
        if self.trial_state == "running":
            yield "trial/success" if self.trial.is_final_success else "trial/failure"
            yield from self._wait_until(
                lambda: self.trial_state != "running", timeout_s=OUTCOME_TIMEOUT_S
            )
            yield from self._call_next_until(
                lambda: self.trial_state != "home" or self.status.mode is Mode.HOMING
            )

    def _call_next_until(self, condition: Callable[[], bool]) -> Routine:
        while not condition() and self.status.mode in (Mode.IDLE, Mode.POLICY):
            is_accepted = yield "trial/next"
            timeout_s = SERVICE_TIMEOUT_S if is_accepted else TRIAL_RETRY_S
            yield from self._wait_until(condition, timeout_s=timeout_s)

    def _prepare_demonstration(self) -> Generator[str | None, bool | None, Float64Array]:
        """Reset the scene, move to the start pose, and return the actions that perform the task."""
        yield "sim/reset"
        pose, to_ticks = self._get_leader_pose(), self._description.to_ticks
        start_pose = np.tile([*self._rig.start_pose, CLOSED], len(self._rig.sides))
        progress = (1 - np.cos(np.linspace(0, np.pi, to_ticks(RETURN_S)))) / 2
        ramp = pose + progress[:, None] * (start_pose - pose)
        yield from self._move_leaders(np.vstack([ramp, [start_pose] * to_ticks(SETTLE_S)]))
        return generate_demonstration(self._rig, get_object_poses(self.coordinates))

    def _record_episode(self, trigger_service: Callable[[str], Routine]) -> Routine:
        is_unattended = self._is_unattended
        if self.is_recording and is_unattended:  # an episode from before a stop
            yield from trigger_service("episode/discard")
        actions = yield from self._prepare_demonstration()
        while self.status.mode is Mode.TELEOP and not self.is_recording:
            if is_unattended:
                yield from trigger_service("episode/start")
            yield None
        yield from self._move_leaders(actions, lambda: not is_unattended and not self.is_recording)
        if is_unattended and self.is_recording:
            is_success = self.trial.is_final_success
            yield from trigger_service("episode/keep" if is_success else "episode/discard")
        while self.status.mode is Mode.TELEOP and self.is_recording and not is_unattended:
            yield None

    def _call_service(self, service: str) -> Routine:
        was_recording = self.is_recording
        is_accepted = yield service
        timeout_s = SERVICE_TIMEOUT_S if is_accepted else EPISODE_RETRY_S
        yield from self._wait_until(lambda: self.is_recording != was_recording, timeout_s=timeout_s)

    def _perform_gesture(self, service: str) -> Routine:
        was_recording = self.is_recording
        is_discard, sides = service == "episode/discard", self._rig.sides
        side = sides[0] if is_discard else sides[-1]
        if is_discard and len(sides) == 1:  # a single gripper can only accept
            yield from self._call_service(service)
            return
        yield from self._move_leaders(
            generate_gesture(self._description, self._get_leader_pose(), side)
        )
        yield from self._wait_until(
            lambda: self.is_recording != was_recording, timeout_s=GESTURE_TIMEOUT_S
        )

    def _get_leader_pose(self) -> Float64Array:
        if self.leader_targets is None:
            return get_joint_positions(self.coordinates, self._rig.sides)
        return self.leader_targets

    def _move_leaders(
        self, targets: Float64Array, should_stop: Callable[[], bool] = lambda: False
    ) -> Routine:
        """Set one row of `targets` per tick, for as long as the mode is `teleop`."""
        first_tick = self.tick
        while (
            (index := self.tick - first_tick) < len(targets)
            and self.status.mode is Mode.TELEOP
            and not should_stop()
        ):
            self.leader_targets = targets[index]
            yield None

    def _wait_until(
        self, condition: Callable[[], bool] = lambda: False, *, timeout_s: float
    ) -> Routine:
        deadline_tick = self.tick + self._description.to_ticks(timeout_s)
        while self.tick < deadline_tick and not condition():
            yield None
