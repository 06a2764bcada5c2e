"""The servos of one daisy chain: which of them execute an instruction, and which reply."""

import struct
from collections.abc import Iterable

from aloha_act.sim.virtual_bus import packets
from aloha_act.sim.virtual_bus.control_table import FIRST_RAM_ADDRESS
from aloha_act.sim.virtual_bus.packets import BROADCAST, Instruction, StatusError
from aloha_act.sim.virtual_bus.servo import Servo

Reply = tuple[Servo, bytes]


def execute_instruction(
    instruction: Instruction, responsive_servos: Iterable[Servo], now_ns: int
) -> list[Reply]:
    """Execute `instruction`, and return each replying servo with its status packet, in order."""
    target_id, code, parameters, is_crc_valid = instruction
    servos = {servo["id"]: servo for servo in responsive_servos}
    if target_id == BROADCAST:
        return _execute_broadcast(servos, code, parameters, now_ns) if is_crc_valid else []
    if is_crc_valid and code == packets.WRITE and len(parameters) > 2:
        address = int.from_bytes(parameters[:2], "little")
        for shadow in servos.values():
            if shadow["secondary_id"] == target_id and address >= FIRST_RAM_ADDRESS:
                shadow.write(address, parameters[2:], now_ns)
    if target_id not in servos:
        return []
    servo = servos[target_id]
    error, data = (
        _execute_on_servo(servo, code, parameters, now_ns)
        if is_crc_valid
        else (StatusError.CRC, b"")
    )
    required_level = {packets.PING: 0, packets.READ: 1}.get(code, 2)
    return (
        [_create_reply(servo, error, data)]
        if servo["status_return_level"] >= required_level
        else []
    )


def _execute_on_servo(
    servo: Servo, code: int, parameters: bytes, now_ns: int
) -> tuple[StatusError, bytes]:
    if code == packets.PING:
        return StatusError.NONE, struct.pack("<HB", servo["model"], servo["firmware"])
    if code == packets.READ and len(parameters) == 4:
        return servo.read(*struct.unpack("<HH", parameters))
    if code == packets.WRITE and len(parameters) > 2:
        return servo.write(int.from_bytes(parameters[:2], "little"), parameters[2:], now_ns), b""
    if code == packets.REBOOT:
        servo.reboot(now_ns)
        return StatusError.NONE, b""
    return StatusError.INSTRUCTION, b""


def _execute_broadcast(
    servos: dict[int, Servo], code: int, parameters: bytes, now_ns: int
) -> list[Reply]:
    if code not in (packets.SYNC_READ, packets.SYNC_WRITE) or len(parameters) < 4:
        results = [
            (servo, _execute_on_servo(servo, code, parameters, now_ns))
            for _, servo in sorted(servos.items())
        ]
        return [_create_reply(servo, *result) for servo, result in results if code == packets.PING]
    address, length = struct.unpack_from("<HH", parameters)
    if code == packets.SYNC_READ:
        return _execute_sync_read(servos, address, length, parameters[4:])
    starts = range(4, len(parameters), length + 1)
    entries = {
        parameters[offset]: parameters[offset + 1 : offset + 1 + length] for offset in starts
    }
    for servo_id, servo in servos.items():
        if servo_id not in entries and address >= FIRST_RAM_ADDRESS:
            servo_id = servo["secondary_id"]
        if servo_id in entries:
            servo.write(address, entries[servo_id], now_ns)
    return []


def _execute_sync_read(
    servos: dict[int, Servo], address: int, length: int, ids: bytes
) -> list[Reply]:
    """Return the replies up to the first missing one: each servo waits for its predecessor."""
    replies = []
    for servo_id in ids:
        servo = servos.get(servo_id)
        if servo is None or servo["status_return_level"] < 1:
            break
        replies.append(_create_reply(servo, *servo.read(address, length)))
    return replies


def _create_reply(servo: Servo, error: StatusError, data: bytes) -> Reply:
    alert = packets.ALERT if servo["hardware_error"] else 0
    return servo, packets.encode_packet(servo["id"], bytes([packets.STATUS, error | alert]) + data)
