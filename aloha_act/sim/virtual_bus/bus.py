"""One arm's virtual serial port: its pseudo-terminal, timing and faults, and its servos."""

import os
import random
import threading
import time
import tty
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import UserError
from aloha_act.common.settings import Settings
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Role
from aloha_act.sim.virtual_bus.chain import execute_instruction
from aloha_act.sim.virtual_bus.control_table import ITEMS
from aloha_act.sim.virtual_bus.packets import Instruction, InstructionParser
from aloha_act.sim.virtual_bus.servo import OVERHEATING, OVERLOAD, RegisterWrite
from aloha_act.sim.virtual_bus.servo_defaults import JOINTS, build_servos

ServoName = Literal[
    "waist",
    "shoulder",
    "shoulder_shadow",
    "elbow",
    "elbow_shadow",
    "forearm_roll",
    "wrist_angle",
    "wrist_rotate",
    "gripper",
]


class BusFaults(Settings):
    """The faults to inject into one virtual bus. The default is none."""

    seed: int = 0
    packet_loss: float = Field(0, ge=0, le=1)  # of instructions, and of each servo's replies
    corrupt_replies: float = Field(0, ge=0, le=1)  # the fraction with one flipped bit
    late_replies: float = Field(0, ge=0, le=1)  # the fraction delayed; later replies queue up
    late_by: float = Field(0.05, gt=0, le=5)  # s
    unplugged: bool = False  # the USB cable; the servos keep their power and goals
    missing: ServoName | None = None  # neither receives nor replies
    overload: ServoName | None = None  # latched until this is cleared and the servo is rebooted
    hot: ServoName | None = None
    temperature: int = Field(75, ge=0, le=120)  # deg C of `hot`; above 80 it shuts down
    ignores_writes: ServoName | None = None  # but still acknowledges them
    shadow_offset: int = Field(0, ge=-1024, le=1024)  # ticks, stored once in shoulder_shadow


class PseudoTerminal:
    """The master side of a pseudo-terminal whose slave is symlinked at `link_path`."""

    _owned_devices: ClassVar[set[Path]] = set()

    def __init__(self, link_path: Path) -> None:
        if link_path.exists() and not (
            link_path.is_symlink() and link_path.readlink() in self._owned_devices
        ):
            raise UserError(f"{link_path} already exists; a virtual bus needs an unused path")
        try:
            link_path.unlink(missing_ok=True)
            # Keeping the slave open lets drivers open and close it without causing a hang-up.
            self.fd, self._slave_fd = os.openpty()
            self._link_path, self._device = link_path, Path(os.ttyname(self._slave_fd))
            tty.setraw(self._slave_fd)
            os.set_blocking(self.fd, False)
            link_path.symlink_to(self._device)
        except OSError as error:
            raise UserError(
                f"cannot create a virtual bus at {link_path}: {error.strerror}"
            ) from None
        self._owned_devices.add(self._device)

    def read(self) -> bytes:
        try:
            return os.read(self.fd, 4096)
        except BlockingIOError:
            return b""

    def write(self, data: bytes) -> None:
        with suppress(BlockingIOError):  # the buffer is full because no driver reads it
            os.write(self.fd, data)

    def close(self) -> None:
        if self._link_path.is_symlink() and self._link_path.readlink() == self._device:
            self._link_path.unlink()
        self._owned_devices.discard(self._device)
        os.close(self.fd)
        os.close(self._slave_fd)


BYTE_NS = 10_000  # 1 Mbit/s, with a start and a stop bit
FRAMING_BYTES = 10
RETURN_DELAY_UNIT_NS = 2_000


class VirtualBus:
    """One arm's bus, which replies while a `BusServer` serves it. Its methods are thread-safe.

    `listener` is called on the server's thread for every Goal Position and Torque Enable write.
    """

    def __init__(
        self, link_path: Path, role: Role, listener: Callable[[RegisterWrite], None] | None = None
    ) -> None:
        self.link_path = link_path
        self.servos = build_servos(role)
        for servo in self.servos.values():
            servo.listener = listener
        self.on_connection_change: Callable[[], None] = lambda: None
        self._lock = threading.RLock()
        self._terminal: PseudoTerminal | None = PseudoTerminal(link_path)
        self._parser = InstructionParser()
        self._faults = BusFaults()
        self._random = random.Random(self._faults.seed)
        self._pending_replies: deque[tuple[int, bytes]] = deque()  # (send time in ns, data)
        self._bus_idle_ns = 0
        self._position = [0.0] * len(JOINTS)

    def set_present(
        self, position: Float64Array, velocity: Float64Array, current: Float64Array | None = None
    ) -> None:
        """Set each joint's measured values, in rad, rad/s and mA.

        The gripper's values are those of its servo, not of its opening.
        """
        speeds = velocity.tolist()
        currents = [0.0] * len(JOINTS) if current is None else current.tolist()
        with self._lock:
            self._position = position.tolist()
            for servo in self.servos.values():
                servo.update_sensors(
                    self._position[servo.joint], speeds[servo.joint], currents[servo.joint]
                )

    def get_goal_positions(self) -> Float64Array:
        """Return each joint's controller setpoint in rad, or its position if torque is off."""
        now_ns = time.monotonic_ns()
        with self._lock:
            setpoints: list[list[float]] = [[] for _ in JOINTS]
            for servo in self.servos.values():
                if servo["torque"]:
                    setpoints[servo.joint].append(servo.get_setpoint(now_ns))
            joints = zip(setpoints, self._position, strict=True)
            return np.array(
                [sum(values) / len(values) if values else angle for values, angle in joints]
            )

    def get_torque_enabled(self) -> list[bool]:
        """Return for each joint whether any of its servos has torque enabled."""
        with self._lock:
            enabled_joints = {servo.joint for servo in self.servos.values() if servo["torque"]}
        return [joint in enabled_joints for joint in range(len(JOINTS))]

    def inject_faults(self, faults: BusFaults) -> None:
        """Replace the active faults; `BusFaults()` clears them all."""
        with self._lock:
            if faults.shadow_offset not in (0, self._faults.shadow_offset):
                shadow = self.servos["shoulder_shadow"]
                shadow["homing_offset"] = faults.shadow_offset
                shadow.update_sensors(self._position[shadow.joint], 0, 0)
            self._faults = faults
            self._random.seed(faults.seed)
            self._apply_servo_faults()
            if faults.unplugged:
                self.close()
            elif self._terminal is None:
                self._terminal = PseudoTerminal(self.link_path)
        self.on_connection_change()

    def close(self) -> None:
        with self._lock:
            if self._terminal:
                self._terminal.close()
            self._terminal = None
            self._pending_replies.clear()

    def get_wait_conditions(self) -> tuple[int | None, int | None]:
        """Return the descriptor to poll and the next reply's send time in ns. Each may be None."""
        with self._lock:
            fd = self._terminal.fd if self._terminal else None
            return fd, self._pending_replies[0][0] if self._pending_replies else None

    def process_io(self) -> None:
        """Execute the received instructions, and send the replies that are due."""
        with self._lock:
            if self._terminal is None:
                return
            for instruction in self._parser.parse_bytes(self._terminal.read()):
                self._handle_instruction(instruction)
            while self._pending_replies and self._pending_replies[0][0] <= time.monotonic_ns():
                self._terminal.write(self._pending_replies.popleft()[1])

    def _handle_instruction(self, instruction: Instruction) -> None:
        faults, now_ns = self._faults, time.monotonic_ns()
        sent_bytes = FRAMING_BYTES + len(instruction.parameters)
        self._bus_idle_ns = max(self._bus_idle_ns, now_ns) + sent_bytes * BYTE_NS
        if self._sample_event(faults.packet_loss):
            return
        responsive_servos = [
            servo
            for name, servo in self.servos.items()
            if name != faults.missing and servo.boot_end_ns <= now_ns
        ]
        replies = b""
        for servo, status in execute_instruction(instruction, responsive_servos, now_ns):
            if servo.boot_end_ns > now_ns:  # it has just rebooted
                self._apply_servo_faults()
            if self._sample_event(faults.packet_loss):
                break  # each later servo waits for this reply, and so never sends its own
            replies += (
                self._flip_random_bit(status)
                if self._sample_event(faults.corrupt_replies)
                else status
            )
            self._bus_idle_ns += servo["return_delay"] * RETURN_DELAY_UNIT_NS
        if replies:
            self._bus_idle_ns += len(replies) * BYTE_NS
            delay_ns = to_ns(faults.late_by) if self._sample_event(faults.late_replies) else 0
            self._pending_replies.append((self._bus_idle_ns + delay_ns, replies))

    def _apply_servo_faults(self) -> None:
        faults = self._faults
        for name, servo in self.servos.items():
            servo.ignores_writes = name == faults.ignores_writes
            is_hot = name == faults.hot
            servo["temperature"] = faults.temperature if is_hot else ITEMS["temperature"].default
            if servo["temperature"] > servo["temperature_limit"]:
                servo.set_hardware_error(OVERHEATING)
            if name == faults.overload:
                servo.set_hardware_error(OVERLOAD)

    def _sample_event(self, probability: float) -> bool:
        """Return True with the given `probability`."""
        return probability > 0 and self._random.random() < probability

    def _flip_random_bit(self, packet: bytes) -> bytes:
        corrupted = bytearray(packet)
        corrupted[self._random.randrange(len(packet))] ^= 1 << self._random.randrange(8)
        return bytes(corrupted)
