"""Register reads and writes over a bus that loses, corrupts and delays packets."""

import itertools
import time
from collections.abc import Collection, Iterator, Mapping

from dynamixel_sdk import COMM_SUCCESS, Protocol2PacketHandler
from dynamixel_sdk import protocol2_packet_handler as packet_layout

from aloha_act.hardware.dynamixel.port import Port
from aloha_act.hardware.dynamixel.registers import Register
from aloha_act.hardware.dynamixel.servos import ServoTable
from aloha_act.robot.faults import DeviceError, Fault, FaultCode

READ_TIMEOUT_S = 0.25  # for a read outside the control loop
WRITE_ATTEMPTS = 6
EEPROM_WRITE_TIME_S = 0.02

_MARKER_ADDRESS = 168  # the indirect addresses: 40 bytes that every model can read
_MARKER_SIZES = range(22, 41)  # longer than any other read


class BusTimeoutError(DeviceError):
    """A servo did not reply. Unlike other device errors, this may be transient."""


class DynamixelBus:
    """The connection to one arm's servos, which never mistakes a late reply for a current one.

    Protocol 2.0 has no sequence numbers, but replies keep their order and state their size. After a
    request times out, replies of its size are accepted again only once a later request of another
    size has received its reply.
    """

    def __init__(self, path: str, reply_timeout: float, servos: ServoTable) -> None:
        self.servos = servos
        self.port = Port(path, reply_timeout)
        self.alert_ids: set[int] = set()  # IDs whose last reply flagged a hardware error
        self.has_retried = False  # whether the last `try_read` missed a reply
        self._sdk = Protocol2PacketHandler()
        self._request_order = list(servos.ids)
        self._overdue_sizes: set[int] = set()
        self._markers = itertools.cycle(itertools.product(_MARKER_SIZES, servos.ids))

    def try_read(
        self, register: Register, ids: Collection[int], deadline: float
    ) -> dict[int, bytes]:
        """Return the current bytes of `register` by ID, for those of `ids` that reply.

        No request is retried after `deadline`, which is in s on the clock of `time.monotonic`.
        """
        found: dict[int, bytes] = {}
        if register.size in self._overdue_sizes and not self._discard_late_replies(deadline):
            return found
        missing_ids, is_complete = (
            [servo_id for servo_id in self._request_order if servo_id in ids],
            True,
        )
        while missing_ids:
            for servo_id, data in self._request_sync_read(
                register.address, register.size, missing_ids
            ):
                if len(data) == register.size and servo_id in ids:
                    found[servo_id] = data
                    if servo_id == missing_ids[-1]:
                        break
            if missing_ids := [servo_id for servo_id in missing_ids if servo_id not in found]:
                is_complete = False
                # A servo that does not reply blocks those after it in a request, so put it last.
                missing_ids.append(missing_ids.pop(0))
                self._request_order.remove(missing_ids[-1])
                self._request_order.append(missing_ids[-1])
            if not self._can_retry(deadline):
                break
        self.has_retried = not is_complete
        if found:
            self._overdue_sizes.clear()
        if not is_complete:
            self._overdue_sizes.add(register.size)
        return found

    def read(self, register: Register, ids: Collection[int] | None = None) -> dict[int, int]:
        """Return `register` of each of `ids` (by default all), or raise `BusTimeoutError`."""
        ids = self.servos.ids if ids is None else ids
        found = self.try_read(register, ids, time.monotonic() + READ_TIMEOUT_S)
        if len(found) < len(ids):
            fault = self.diagnose_timeout(set(ids) - set(found))
            raise BusTimeoutError(str(fault), fault.code)
        return {servo_id: register.decode(found[servo_id]) for servo_id in ids}

    def send(self, register: Register, values: Mapping[int, int]) -> None:
        """Send `values` by ID in one Sync Write, which servos do not acknowledge."""
        data = b"".join(
            bytes([servo_id]) + register.encode(value) for servo_id, value in values.items()
        )
        self._sdk.syncWriteTxOnly(self.port, register.address, register.size, data, len(data))

    def write(
        self,
        register: Register,
        values: Mapping[int, int],
        tolerances: Mapping[int, int] | None = None,
    ) -> None:
        """Send `values` until they read back, exactly or within `tolerances`, both by ID.

        Raise `DeviceError` after `WRITE_ATTEMPTS` attempts.
        """
        tolerances = tolerances or dict.fromkeys(values, 0)
        for _ in range(WRITE_ATTEMPTS):
            if not values:
                return
            self.send(register, values)
            if register.needs_torque_off:
                time.sleep(EEPROM_WRITE_TIME_S)
            found = self.read(register, values)
            values = {
                i: value for i, value in values.items() if abs(found[i] - value) > tolerances[i]
            }
        if values:
            servo_id = min(values)
            raise DeviceError(
                f"{self.servos.format_names([servo_id])}: {register.name} stays {found[servo_id]} "
                f"after writing {values[servo_id]}"
            )

    def get_differences(self, register: Register, expected: Mapping[int, int]) -> dict[int, int]:
        """Read `register`, and return the entries of `expected` that the servos do not have."""
        found = self.read(register, expected)
        return {servo_id: value for servo_id, value in expected.items() if found[servo_id] != value}

    def reboot_servo(self, servo_id: int) -> None:
        self._sdk.reboot(self.port, servo_id)

    def diagnose_timeout(self, missing_ids: Collection[int]) -> Fault:
        port_name = self.port.port_name
        if not self.port.is_open:
            return Fault(FaultCode.PORT_DISCONNECTED, detail=f"port {port_name} is disconnected")
        if len(missing_ids) == len(self.servos.ids):
            return Fault(FaultCode.BUS_TIMEOUT, detail=f"no reply from any servo on {port_name}")
        return Fault(
            FaultCode.SERVO_TIMEOUT, detail=f"no reply from {self.servos.format_names(missing_ids)}"
        )

    def close(self) -> None:
        self.port.closePort()

    def _can_retry(self, deadline: float) -> bool:
        return self.port.is_open and time.monotonic() < deadline

    def _discard_late_replies(self, deadline: float) -> bool:
        """Request markers of unique sizes, and return whether one arrived before `deadline`.

        Replies keep their order, so no older reply can follow a marker.
        """
        requested_markers = set()
        while self._can_retry(deadline):
            size, marker_id = next(self._markers)
            requested_markers.add((size, marker_id))
            for servo_id, data in self._request_sync_read(_MARKER_ADDRESS, size, [marker_id]):
                if (len(data), servo_id) in requested_markers:
                    self._overdue_sizes.clear()
                    return True
        return False

    def _request_sync_read(
        self, address: int, size: int, ids: list[int]
    ) -> Iterator[tuple[int, bytes]]:
        """Send a Sync Read, then yield the ID and data of each valid reply until the timeout."""
        if self._sdk.syncReadTx(self.port, address, size, ids, len(ids), False) != COMM_SUCCESS:
            return
        while not self.port.isPacketTimeout():
            packet, result = self._sdk.rxPacket(self.port, False)
            if result != COMM_SUCCESS:
                continue
            servo_id, error = packet[packet_layout.PKT_ID], packet[packet_layout.PKT_ERROR]
            if error & ~packet_layout.ERRBIT_ALERT or servo_id not in self.servos.by_id:
                continue
            (self.alert_ids.add if error else self.alert_ids.discard)(servo_id)
            # The length counts the instruction, the error and the CRC as well.
            data_size = packet[packet_layout.PKT_LENGTH_L] - 4
            yield servo_id, bytes(packet[packet_layout.PKT_ERROR + 1 :][:data_size])
