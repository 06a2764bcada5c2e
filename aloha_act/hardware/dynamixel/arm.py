"""One leader or follower arm on its own serial port."""

import struct
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np

from aloha_act.hardware.dynamixel import configure
from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.bus import BusTimeoutError, DynamixelBus
from aloha_act.hardware.dynamixel.drive import MotorController, read_enabled_ids
from aloha_act.hardware.dynamixel.health import HealthMonitor
from aloha_act.hardware.dynamixel.port import SYSFS, list_port_users, read_latency_ms
from aloha_act.hardware.dynamixel.servos import CURRENT_SENSING_MODELS, ServoTable
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError, Fault
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array
from aloha_act.robot.rig import DynamixelSettings, Role
from aloha_act.robot.state import ArmState

# A read retries no request after this many reply timeouts. The short limit is for checks that can
# wait for the next read, and for an arm that already times out: the tick may serve another arm.
SHORT_READ_TIMEOUTS, LONG_READ_TIMEOUTS = 2, 6
MAX_POSITION_READS = 24  # between two full reads of a leader whose torque is disabled


class DynamixelArm:
    """An `Arm` on a Dynamixel bus.

    Only the constructor and `recover` raise `DeviceError`. Other faults are reported in
    `read_fault` and `ArmState.fault`.
    """

    def __init__(self, settings: DynamixelSettings, role: Role, model: ArmModel) -> None:
        self.read_fault: Fault | None = None
        self._open_fault: Fault | None = None  # why `recover` left the port closed
        self._settings, self._servos = settings, ServoTable(role, model)
        self._position_read_count = 0
        self._last_read_had_temperature = self._torque_write_timed_out = False
        self._applied_torque: dict[frozenset[int], bool] = {}  # by group of IDs
        self._milliamps_per_unit: Float64Array = np.zeros(len(model.joints))
        self._bus = open_bus(settings, self._servos)
        self._initialize_servos()

    def read(self, positions_only: bool = False) -> ArmState | None:
        now, timeout = time.monotonic(), self._settings.reply_timeout
        short_deadline = now + SHORT_READ_TIMEOUTS * timeout
        deadline = short_deadline if self.read_fault else now + LONG_READ_TIMEOUTS * timeout
        is_passive_leader = self._servos.role == "leader" and not self._controller.enabled_ids
        has_temperature = bool(self._health.temperatures)
        if (
            is_passive_leader
            and has_temperature
            and not self.read_fault
            and (positions_only or self._position_read_count < MAX_POSITION_READS)
        ):
            self._position_read_count += 1
            return self._read_positions(short_deadline, deadline)
        self._position_read_count = 0
        # Temperature and torque are read alternately, so that all reads take about equally long.
        self._last_read_had_temperature = with_temperature = (
            is_passive_leader or not self._last_read_had_temperature or not has_temperature
        )
        replies = self._read_all(
            reg.MOTION_AND_TEMPERATURE if with_temperature else reg.MOTION,
            self._servos.ids,
            deadline,
        )
        if not replies:
            return None
        motion = {i: struct.unpack_from("<hii", data) for i, data in replies.items()}
        positions = {servo_id: values[2] for servo_id, values in motion.items()}
        if not self._bus.has_retried:  # otherwise a pair was read at different times
            self._health.check_shadows(positions, self._controller.enabled_ids)
        if with_temperature:
            self._health.temperatures = {servo_id: data[-1] for servo_id, data in replies.items()}
        elif self._controller.enabled_ids:
            self._health.check_torque(self._controller.enabled_ids, short_deadline)
        self._controller.update_positions(positions, short_deadline)

        current, velocity, _ = np.array([motion[i] for i in self._servos.primary_ids], float).T
        velocity[GRIPPER] /= self._settings.gripper.travel
        return ArmState(
            position=self._to_joints([positions[i] for i in self._servos.primary_ids]),
            velocity=velocity * reg.RAD_PER_S_PER_UNIT,
            effort=current * self._milliamps_per_unit,
            temperature=self._health.get_joint_temperatures(),
            fault=self._health.detect_fault(self._controller.enabled_ids, short_deadline),
        )

    def write(self, setpoint: Float64Array) -> None:
        angles = [
            *setpoint[ARM].tolist(),
            self._settings.gripper.to_angle(float(setpoint[GRIPPER])),
        ]
        if np.isfinite(angles).all():
            self._controller.send_goals([reg.to_ticks(angle) for angle in angles])

    def get_held_setpoint(self) -> Float64Array | None:
        """Return the goals, with the position of each joint whose torque is disabled.

        Return None if no joint but the gripper has torque.
        """
        if self._controller.enabled_ids.isdisjoint(self._servos.arm_ids):
            return None
        return self._to_joints(self._controller.get_setpoints())

    def set_torque(self, arm: bool, gripper: bool) -> None:
        if self._torque_write_timed_out and self.read_fault:
            return  # wait for a successful read, so as not to delay every tick
        self._torque_write_timed_out = False
        for ids, is_enabled in ((self._servos.arm_ids, arm), (self._servos.gripper_ids, gripper)):
            if self._applied_torque.get(ids) == is_enabled:
                continue
            self._applied_torque.pop(ids, None)
            try:
                if is_enabled:
                    self._controller.enable_torque(ids)
                else:
                    self._controller.disable_torque(ids)
            except BusTimeoutError:
                self._torque_write_timed_out = True
                return
            except DeviceError as error:
                self._health.torque_fault = error.fault
            self._applied_torque[ids] = is_enabled

    def recover(self) -> None:
        """Reopen the port and reboot failed servos. The next `set_torque` enables their torque."""
        self._bus.close()
        self._bus = open_bus(self._settings, self._servos)
        self._initialize_servos(reboot=True)

    def close(self) -> None:
        self._bus.close()

    def _read_positions(self, short_deadline: float, deadline: float) -> ArmState | None:
        """Read only the primary servos' positions, which takes half the bus time."""
        ids = self._servos.primary_ids
        if not (replies := self._read_all(reg.PRESENT_POSITION, ids, deadline)):
            return None
        return ArmState(
            self._to_joints([reg.PRESENT_POSITION.decode(replies[i]) for i in ids]),
            temperature=self._health.get_joint_temperatures(),
            fault=self._health.detect_fault(self._controller.enabled_ids, short_deadline),
        )

    def _read_all(
        self, register: reg.Register, ids: Collection[int], deadline: float
    ) -> dict[int, bytes]:
        """Return the bytes of `register` by ID, or set `read_fault` and return {} on a timeout."""
        replies = self._bus.try_read(register, ids, deadline)
        missing_ids = set(ids) - set(replies)
        self.read_fault = (
            (self._open_fault or self._bus.diagnose_timeout(missing_ids)) if missing_ids else None
        )
        return {} if missing_ids else replies

    def _initialize_servos(self, reboot: bool = False) -> None:
        """Validate and configure the servos, keeping their torque. Close the bus on failure."""
        bus = self._bus
        try:
            models = configure.validate_models(bus)
            if reboot:
                configure.reboot_failed_servos(bus)
            current = self._settings.gripper_current
            configure.configure_servos(bus, current, read_enabled_ids(bus))
            self._controller = MotorController(bus)
        except DeviceError as error:
            bus.close()
            port_error = DeviceError(f"{self._settings.port}: {error}", error.fault.code)
            self._open_fault = port_error.fault
            raise port_error from None
        self._open_fault = self.read_fault = None
        self._health = HealthMonitor(bus)
        # A group with torque on only some servos is omitted, so that `set_torque` writes it.
        self._applied_torque = {
            ids: ids <= self._controller.enabled_ids
            for ids in (self._servos.arm_ids, self._servos.gripper_ids)
            if ids <= self._controller.enabled_ids or ids.isdisjoint(self._controller.enabled_ids)
        }
        has_current = np.array(
            [models[i] in CURRENT_SENSING_MODELS for i in self._servos.primary_ids]
        )
        self._milliamps_per_unit = has_current * reg.MILLIAMPS_PER_UNIT

    def _to_joints(self, ticks: list[int]) -> Float64Array:
        joints = np.array([reg.to_angle(tick) for tick in ticks])
        joints[GRIPPER] = self._settings.gripper.to_opening(joints[GRIPPER])
        return joints


def open_bus(settings: DynamixelSettings, servos: ServoTable) -> DynamixelBus:
    """Open an arm's port. A USB adapter must have a 1 ms latency timer and no other user."""
    port = Path(settings.port)
    latency_ms = read_latency_ms(port, SYSFS)
    if latency_ms is None:  # no USB adapter, as with a virtual bus
        return DynamixelBus(settings.port, settings.reply_timeout, servos)
    if latency_ms > 1:
        raise DeviceError(
            f"{port}: the USB latency timer is {latency_ms} ms and must be 1; "
            "'aloha-act doctor' prints the fix"
        )
    if users := list_port_users(port):
        raise DeviceError(f"cannot open port {port}: it is in use by {', '.join(users)}")
    bus = DynamixelBus(settings.port, settings.reply_timeout, servos)
    bus.port.set_exclusive()
    return bus
