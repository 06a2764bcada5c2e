"""One arm behind a running `xs_sdk`. Blocking service calls run on a worker thread."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.common.process import acquire_name_lock
from aloha_act.hardware.interbotix.modes import ModeManager, is_folded
from aloha_act.hardware.interbotix.registers import RegisterClient
from aloha_act.hardware.interbotix.samples import JointStateFilter
from aloha_act.hardware.interbotix.servos import ServoController
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError, Fault, FaultCode
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array
from aloha_act.robot.rig import SERVO_SPEED, InterbotixSettings, Role
from aloha_act.robot.state import ArmState

if TYPE_CHECKING:
    from aloha_act.hardware.interbotix.sdk import XsSdk

TORQUE_CHECK_PERIOD_S = 0.05  # while any joint has torque enabled
FULL_CHECK_PERIOD_S = 1.0
RAMP_PERIOD_S = 0.01  # of the ramp to the latest goals after a torque change
SAMPLE_TIMEOUT_S = 2.0


class InterbotixArm:
    """An `Arm` on `xs_sdk`. A fault is latched, and defers torque changes, until `recover`."""

    def __init__(self, settings: InterbotixSettings, role: Role, model: ArmModel) -> None:
        if settings.gravity_compensation and role != "leader":
            raise UserError(f"{settings.robot_name}: gravity_compensation is for leaders only")
        self.read_fault: Fault | None = None
        self._settings, self._role, self._model = settings, role, model
        self._samples = JointStateFilter(model.joints)
        self._condition = threading.Condition()
        self._requested_torque: tuple[bool, bool] | None = None
        self._goals: Float64Array = np.zeros(len(model.joints))  # rad
        self._pending_goals: Float64Array | None = None  # rad; sent once torque has switched
        self._is_switching = self._is_recovering = self._is_closing = self._is_compensating = False
        self._fault: Fault | None = None
        self._next_full_check = 0.0
        name = settings.robot_name
        with ExitStack() as resources:
            # xs_sdk accepts goals from every publisher, so two owners would send conflicting ones.
            resources.enter_context(
                acquire_name_lock(f"/{name}/xs_sdk", f"{name}: another run has this arm")
            )
            self._sdk = _connect_sdk(settings)
            resources.callback(self._sdk.close)
            self._servos = ServoController(self._sdk, model)
            self._modes = ModeManager(
                self._sdk, self._servos, role, model, settings.gripper_current
            )
            try:
                self._initialize_servos()
            except DeviceError as error:
                raise DeviceError(f"{name}: {error}", error.fault.code) from None
            self._resources = resources.pop_all()
        self._worker = threading.Thread(target=self._run_worker, daemon=True)
        self._worker.start()

    def read(self, positions_only: bool = False) -> ArmState | None:
        with self._condition:
            rows = self._samples.get_latest(self._sdk.core.joint_states)
            self.read_fault = self._samples.fault
        if rows is None:
            return None
        position, velocity, effort = rows
        velocity[GRIPPER] /= self._settings.gripper.travel
        temperature = self._servos.temperature
        return ArmState(self._to_joints(position), velocity, effort, temperature, self._fault)

    def write(self, setpoint: Float64Array) -> None:
        angles = np.append(setpoint[ARM], self._settings.gripper.to_angle(setpoint[GRIPPER]))
        if not np.isfinite(angles).all():  # xs_sdk checks nothing
            raise ValueError(f"the setpoint {setpoint} is not finite")
        with self._condition:
            if not self._is_switching:
                self._send_goals(angles)
            elif self._requested_torque and any(self._requested_torque):
                self._pending_goals = angles

    def get_held_setpoint(self) -> Float64Array | None:
        with self._condition:
            is_holding = self._servos.torque_enabled[ARM].any() and not self._is_compensating
            return self._to_joints(self._goals) if is_holding else None

    def set_torque(self, arm: bool, gripper: bool) -> None:
        if (requested := (bool(arm), bool(gripper))) != self._requested_torque:
            with self._condition:
                self._requested_torque, self._is_switching = requested, True
                if not any(requested):
                    self._pending_goals = None
                self._condition.notify_all()

    def recover(self) -> None:
        """Reboot failed servos and reinitialize. Blocks for over a second for each reboot."""
        with self._condition:
            self._is_recovering = True
            self._condition.notify_all()
            self._condition.wait_for(lambda: not self._is_recovering)

    def close(self) -> None:
        with self._condition:
            if self._is_closing:
                return
            self._is_closing = True
            self._condition.notify_all()
        self._worker.join()
        self._resources.close()

    def _to_joints(self, angles: Float64Array) -> Float64Array:
        return np.append(angles[ARM], self._settings.gripper.to_opening(angles[GRIPPER]))

    def _send_goals(self, angles: Float64Array) -> None:
        torque_enabled = self._servos.torque_enabled
        if torque_enabled.any() and not self._is_compensating:
            self._goals = np.where(torque_enabled, angles, self._goals)
            if torque_enabled[GRIPPER]:
                self._sdk.send_goals("all", self._goals)
            else:
                self._sdk.send_goals("arm", self._goals[ARM])

    def _wait_for_position(self) -> Float64Array:
        deadline = time.monotonic() + SAMPLE_TIMEOUT_S
        while time.monotonic() < deadline:
            with self._condition:
                if (rows := self._samples.get_latest(self._sdk.core.joint_states)) is not None:
                    return rows[0]
            time.sleep(RAMP_PERIOD_S)
        raise DeviceError(str(self._samples.fault), FaultCode.ARM_TIMEOUT)

    def _initialize_servos(self) -> None:
        """Validate and configure the arm, keeping its present torque and goals."""
        position = self._wait_for_position()
        self._is_compensating = self._modes.is_compensating()
        if self._is_compensating and not self._settings.gravity_compensation:
            raise DeviceError("it is in current mode: switch its gravity compensation off")
        try:
            self._servos.update_torque_state()
        except DeviceError as error:
            self._fault = error.fault  # not fatal: `recover` reboots the servos
        else:
            if not self._sdk.is_simulated:
                RegisterClient(self._sdk.core, self._model).validate_role(self._role)
            if not self._is_compensating:
                self._modes.configure_modes(position)
            self._fault = None
        self._goals = self._servos.read_goals(position)

    def _run_worker(self) -> None:
        def must_switch() -> bool:
            return self._is_switching and not self._fault

        while True:
            is_holding = self._servos.torque_enabled.any() and not self._is_compensating
            with self._condition:
                self._condition.wait_for(
                    lambda: self._is_recovering or must_switch() or self._is_closing,
                    TORQUE_CHECK_PERIOD_S if is_holding else FULL_CHECK_PERIOD_S,
                )
            if self._is_recovering:
                self._run_job(self._recover_servos)
                with self._condition:
                    self._is_recovering = False
                    self._condition.notify_all()
            elif must_switch():
                self._run_job(self._switch_torque)
            elif self._is_closing:
                return
            elif not self._fault and not self._sdk.is_simulated:
                self._run_job(self._check_health)

    def _run_job(self, job: Callable[[], None]) -> None:
        """Run `job`, and latch any exception as the arm's fault."""
        try:
            job()
        except DeviceError as error:
            self._fault = error.fault
        except Exception as error:  # the worker must survive, since it monitors the arm
            self._fault = Fault(FaultCode.DEVICE_ERROR, detail=str(error) or repr(error))

    def _recover_servos(self) -> None:
        self._pending_goals = None
        self._servos.reboot_failed_servos()
        self._initialize_servos()
        if self._requested_torque and not self._fault:
            self._switch_torque()

    def _check_health(self) -> None:
        self._servos.check_torque()
        if time.monotonic() >= self._next_full_check:
            self._next_full_check = time.monotonic() + FULL_CHECK_PERIOD_S
            self._servos.update_temperature()
            if not self._is_compensating:
                self._modes.validate_modes()

    def _switch_torque(self) -> None:
        requested = self._requested_torque
        assert requested is not None
        arm, gripper = requested
        if arm and self.get_held_setpoint() is None:
            self._servos.validate_single_turn(self._model.arm_joints)
        if self._is_compensating:
            self._set_gravity_compensation(not arm)
        elif (
            self._settings.gravity_compensation
            and not arm
            and self._servos.torque_enabled[ARM].any()
        ):
            # A parked leader needs no compensation: its torque is just disabled.
            self._set_gravity_compensation(not is_folded(self._model, self._wait_for_position()))
        if not self._is_compensating:
            for index, joint in enumerate(self._model.joints):
                enabled = arm if joint in self._model.arm_joints else gripper
                if self._servos.torque_enabled[index] != enabled:
                    self._servos.set_torque(joint, enabled)
            self._goals = self._servos.read_goals(self._wait_for_position())
        while self._requested_torque == requested and not self._send_ramp_step(requested):
            time.sleep(RAMP_PERIOD_S)

    def _set_gravity_compensation(self, enabled: bool) -> None:
        if enabled != self._is_compensating:
            self._is_compensating = True  # until the arm is known to be back in position mode
            self._sdk.set_gravity_compensation(enabled)
            self._is_compensating = self._modes.is_compensating()
            if self._is_compensating != enabled:
                raise DeviceError("the gravity compensation did not switch")
            self._servos.update_torque_state()

    def _send_ramp_step(self, requested: tuple[bool, bool]) -> bool:
        """Send one ramp step toward the goals written during the switch. Return True if done."""
        with self._condition:
            if self._pending_goals is not None:
                distance = np.where(
                    self._servos.torque_enabled, self._pending_goals - self._goals, 0
                )
                step_count = np.abs(distance).max() / (SERVO_SPEED * RAMP_PERIOD_S)
                self._send_goals(self._goals + distance / max(step_count, 1))
                if step_count > 1 and not self._is_compensating:
                    return False
            if self._requested_torque == requested:
                self._pending_goals, self._is_switching = None, False
            return True


def _connect_sdk(settings: InterbotixSettings) -> "XsSdk":
    try:
        from aloha_act.hardware.interbotix.sdk import XsSdk
    except ImportError as error:
        raise DeviceError(
            f"the driver 'interbotix' needs interbotix_xs_modules ({error}): "
            "source the Interbotix workspace's setup.bash"
        ) from None
    return XsSdk(settings)
