"""Detects the faults of an arm whose servos still reply."""

from collections.abc import Collection

import numpy as np

from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.bus import DynamixelBus
from aloha_act.hardware.dynamixel.configure import (
    MAX_MISALIGNMENT_TICKS,
    compute_shadow_error,
    format_misalignment,
)
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Float64Array


class HealthMonitor:
    def __init__(self, bus: DynamixelBus) -> None:
        self.temperatures: dict[int, int] = {}  # deg C by ID
        self.torque_fault: Fault | None = None  # why torque could not be switched
        self._bus, self._servos = bus, bus.servos
        self._errors: dict[int, int] = {}
        self._torque_lost_ids: set[int] = set()
        self._misalignments: list[str] = []

    def check_torque(self, enabled_ids: Collection[int], deadline: float) -> None:
        """Record which of `enabled_ids` have lost torque. A brownout does so with no error bit."""
        replies = self._bus.try_read(reg.TORQUE_ENABLE, enabled_ids, deadline)
        self._torque_lost_ids -= set(replies)
        self._torque_lost_ids |= {
            servo_id for servo_id, is_enabled in replies.items() if not any(is_enabled)
        }

    def check_shadows(self, positions: dict[int, int], enabled_ids: set[int]) -> None:
        """Record the shadows with torque enabled that are misaligned with their primaries."""
        errors = {
            shadow: compute_shadow_error(self._servos, shadow, positions)
            for shadow in enabled_ids.intersection(self._servos.primary_by_shadow)
        }
        self._misalignments = [
            format_misalignment(self._servos, shadow, error)
            for shadow, error in errors.items()
            if abs(error) > MAX_MISALIGNMENT_TICKS
        ]

    def get_joint_temperatures(self) -> Float64Array:
        """Return the temperature in deg C of each joint's hottest servo."""
        return np.array(
            [max(self.temperatures[i] for i in ids) for ids in self._servos.joint_ids], float
        )

    def detect_fault(self, enabled_ids: set[int], deadline: float) -> Fault | None:
        """Return a fault that names every failed servo, with the code of the first."""
        if unread_ids := self._bus.alert_ids - set(self._errors):
            replies = self._bus.try_read(reg.HARDWARE_ERROR, unread_ids, deadline)
            self._errors.update({servo_id: data[0] for servo_id, data in replies.items()})
        self._torque_lost_ids &= enabled_ids
        faults = [
            Fault(code, joint=self._servos.names[servo_id])
            for servo_id in sorted(self._bus.alert_ids)
            for code in reg.decode_hardware_errors(self._errors.get(servo_id, 0))
        ]
        torque_lost_ids = sorted(self._torque_lost_ids - self._bus.alert_ids)
        faults += [
            Fault(FaultCode.TORQUE_LOST, joint=self._servos.names[servo_id])
            for servo_id in torque_lost_ids
        ]
        faults += [Fault(FaultCode.DEVICE_ERROR, detail=text) for text in self._misalignments]
        if len(faults) > 1:
            return Fault(faults[0].code, detail="; ".join(map(str, faults)))
        return faults[0] if faults else self.torque_fault
