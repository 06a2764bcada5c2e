"""Tests the bus against the packets in the Protocol 2.0 manual, and against the real SDK."""

import os
import time

import numpy as np
import pytest
import serial
from dynamixel_sdk import PacketHandler, PortHandler
from support.virtual_arm import RAISED, TICK, VirtualArm

from aloha_act.common.errors import UserError
from aloha_act.sim.virtual_bus import BusFaults, VirtualBus
from aloha_act.sim.virtual_bus.packets import InstructionParser, compute_crc16, encode_packet

PING = "FF FF FD 00 01 03 00 01 19 4E"
PING_REPLY = "FF FF FD 00 01 07 00 55 00 06 04 26 65 5D"
EMPTY_REPLY = "FF FF FD 00 01 04 00 55 00 A1 0C"
POSITION_166_REPLY = "FF FF FD 00 01 08 00 55 00 A6 00 00 00 8C C0"
POSITION_2079_REPLY = "FF FF FD 00 02 08 00 55 00 1F 08 00 00 BA BE"
SYNC_READ = "FF FF FD 00 FE 09 00 82 84 00 04 00 01 02 CE FA"
RANGE, LENGTH, LIMIT, ACCESS, ALERT = 4, 5, 6, 7, 0x80


@pytest.fixture
def arm(tmp_path):
    with VirtualArm(tmp_path / "port") as arm:
        yield arm


@pytest.fixture
def serial_port(arm):
    """The manual's set-up: XM430-W210s with firmware 38, at positions 166 and 2079."""
    for name in ("waist", "shoulder"):
        arm.servos[name]["model"], arm.servos[name]["firmware"] = 1030, 38
    arm.set_position([(166 - 2048) * TICK, (2079 - 2048) * TICK, 0, 0, 0, 0, 0])
    with serial.Serial(str(arm.bus.link_path), 1_000_000, timeout=2) as serial_port:
        yield serial_port


@pytest.fixture
def sdk(arm):
    port, handler = PortHandler(str(arm.bus.link_path)), PacketHandler(2.0)
    port.openPort()
    port.setPacketTimeout = lambda _: port.setPacketTimeoutMillis(2000)
    yield lambda method, *arguments: getattr(handler, method)(port, *arguments)
    port.closePort()


def assert_reply(serial_port, request, reply):
    serial_port.write(bytes.fromhex(request))
    assert serial_port.read(len(bytes.fromhex(reply))) == bytes.fromhex(reply)


def test_crc_check_value():
    assert compute_crc16(b"123456789") == 0xFEE8


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        (PING, PING_REPLY),
        ("FF FF FD 00 FE 03 00 01 31 42", PING_REPLY + "FF FF FD 00 02 07 00 55 00 06 04 26 6F 6D"),
        ("FF FF FD 00 01 07 00 02 84 00 04 00 1D 15", POSITION_166_REPLY),
        ("FF FF FD 00 01 09 00 03 74 00 00 02 00 00 CA 89", EMPTY_REPLY),
        ("FF FF FD 00 01 03 00 08 2F 4E", EMPTY_REPLY),
        (SYNC_READ, POSITION_166_REPLY + POSITION_2079_REPLY),
    ],
)
def test_the_manuals_examples(serial_port, request_, reply):
    assert_reply(serial_port, request_, reply)


def test_the_manuals_sync_write_gets_no_reply_even_when_rejected(arm, serial_port):
    sync_write = "FF FF FD 00 FE 11 00 83 74 00 04 00 01 96 00 00 00 02 AA 00 00 00 82 87"
    assert_reply(serial_port, sync_write + PING, PING_REPLY)
    assert [
        (write.servo, round(write.value / TICK) + 2048, write.accepted) for write in arm.log
    ] == [
        ("waist", 150, True),
        ("shoulder", 170, False),  # below its limit of 841
        ("shoulder_shadow", 170, False),
    ]
    assert arm.log[0].present == pytest.approx((166 - 2048) * TICK)


def test_a_corrupt_instruction_is_reported_and_noise_is_skipped(serial_port):
    serial_port.write(bytes.fromhex(PING[:-1] + "F"))
    assert serial_port.read(11)[8] == 3
    assert_reply(serial_port, "00 FF 12 FF FF FD 00 01 40 00 03" + PING, PING_REPLY)


def test_stuffing_survives_arriving_byte_by_byte():
    packet = encode_packet(1, bytes.fromhex("03 E0 00 FF FF FD 07"))
    assert packet[5:-2] == bytes.fromhex("0A 00 03 E0 00 FF FF FD FD 07")
    parser = InstructionParser()
    instructions = [
        instruction for byte in packet for instruction in parser.parse_bytes(bytes([byte]))
    ]
    assert instructions == [(1, 3, bytes.fromhex("E0 00 FF FF FD 07"), True)]


def test_a_reply_is_delayed_by_its_transmission_time(serial_port):
    start = time.monotonic()
    serial_port.write(encode_packet(0xFE, bytes([0x82, 126, 0, 21, 0, *range(1, 10)])))
    assert len(serial_port.read(9 * 32)) == 9 * 32
    assert time.monotonic() - start >= (23 + 9 * 32) * 10e-6


def test_a_sync_read_ends_at_a_missing_servo(arm, serial_port):
    arm.inject_faults(missing="shoulder")
    serial_port.write(encode_packet(0xFE, bytes([0x82, 132, 0, 4, 0, 1, 2, 3])))
    assert_reply(serial_port, PING, POSITION_166_REPLY + PING_REPLY)


def test_late_replies_keep_their_order(arm, serial_port):
    arm.inject_faults(
        late_replies=0.5, late_by=0.05, seed=1
    )  # the first is late, the second is not
    start = time.monotonic()
    assert_reply(
        serial_port, SYNC_READ + PING, POSITION_166_REPLY + POSITION_2079_REPLY + PING_REPLY
    )
    assert time.monotonic() - start >= 0.05


def test_packet_loss_is_seeded(arm, serial_port):
    def get_received_goals(seed):
        arm.inject_faults(packet_loss=0.3, seed=seed)
        arm.log.clear()
        for goal in range(100):
            serial_port.write(encode_packet(0xFE, bytes([0x83, 116, 0, 4, 0, 1, goal, 0, 0, 0])))
        while not serial_port.in_waiting:
            serial_port.write(bytes.fromhex(PING))
            time.sleep(0.05)
        time.sleep(0.05)
        serial_port.reset_input_buffer()
        return [write.value for write in arm.log]

    first = get_received_goals(1)
    assert 55 < len(first) < 85
    assert first == get_received_goals(1) != get_received_goals(2)


@pytest.mark.parametrize(
    ("method", "arguments", "error"),
    [
        ("write4ByteTxRx", (2, 116, 840), LIMIT),
        ("write4ByteTxRx", (2, 116, 841), 0),
        ("write2ByteTxRx", (1, 116, 5), LENGTH),
        ("write4ByteTxRx", (1, 132, 5), ACCESS),
        ("write1ByteTxRx", (1, 66, 1), ACCESS),
        ("write1ByteTxRx", (1, 64, 2), RANGE),
        ("write1ByteTxRx", (1, 11, 2), RANGE),
    ],
)
def test_write_rules(sdk, method, arguments, error):
    assert sdk(method, *arguments) == (0, error)


def test_eeprom_is_locked_by_torque_and_never_reaches_a_shadow(arm, sdk):
    assert sdk("write1ByteTxRx", 2, 9, 7) == (0, 0)
    assert sdk("read1ByteTxRx", 3, 9) == (0, 0, 0)
    assert sdk("write1ByteTxRx", 2, 64, 1) == (0, 0)
    assert sdk("read1ByteTxRx", 3, 64) == (1, 0, 0)
    assert sdk("write1ByteTxRx", 3, 9, 7) == (0, ACCESS)
    assert arm.bus.get_torque_enabled() == [False, True, False, False, False, False, False]


def test_a_change_of_mode_resets_goal_current(sdk):
    sdk("write2ByteTxRx", 9, 38, 200)
    assert sdk("write2ByteTxRx", 9, 102, 201) == (0, LIMIT)
    sdk("write2ByteTxRx", 9, 102, 50)
    sdk("write1ByteTxRx", 9, 11, 5)
    assert sdk("read2ByteTxRx", 9, 102)[0] == 200


def test_erasing_the_reverse_bit_mirrors_a_joint(arm, sdk):
    arm.set_position([0, 100 * TICK, 0, 0, 0, 0, 0])
    assert sdk("read4ByteTxRx", 2, 132)[0] == 2148
    sdk("write1ByteTxRx", 2, 10, 0)
    assert sdk("read4ByteTxRx", 2, 132)[0] == 1948


def test_a_joint_counts_turns_until_torque_is_enabled(arm, sdk):
    arm.set_position([2100 * TICK, 0, 0, 0, 0, 0, 0])
    assert sdk("read4ByteTxRx", 1, 132)[0] == 4148
    sdk("write1ByteTxRx", 1, 64, 1)
    assert sdk("read4ByteTxRx", 1, 132)[0] == 52


def test_an_overload_lasts_until_a_reboot(arm, sdk):
    sdk("write1ByteTxRx", 1, 64, 1)
    arm.inject_faults(overload="waist")
    arm.inject_faults()
    assert sdk("read1ByteTxRx", 1, 70) == (0x20, 0, ALERT)
    sdk("write1ByteTxRx", 1, 64, 1)
    assert not arm.bus.get_torque_enabled()[0]
    sdk("reboot", 1)
    time.sleep(0.25)
    assert sdk("read1ByteTxRx", 1, 70) == (0, 0, 0)


def test_only_joints_with_torque_follow_goals(arm, sdk):
    sdk("write4ByteTxRx", 1, 116, 3072)
    np.testing.assert_array_equal(arm.bus.get_goal_positions(), RAISED)
    sdk("write1ByteTxRx", 1, 64, 1)
    np.testing.assert_allclose(arm.bus.get_goal_positions(), [np.pi / 2, *RAISED[1:]])


def test_unplugging_removes_the_link_until_it_is_plugged_back(arm):
    arm.inject_faults(unplugged=True)
    assert not arm.bus.link_path.is_symlink()
    arm.inject_faults()
    with serial.Serial(str(arm.bus.link_path), timeout=2) as serial_port:
        serial_port.write(bytes.fromhex(PING))
        assert serial_port.read(14)[9:11] == (1120).to_bytes(2, "little")


def test_only_a_dangling_link_is_replaced(tmp_path):
    file, link, dangling = tmp_path / "file", tmp_path / "link", tmp_path / "dangling"
    file.write_text("user data")
    master_fd, slave_fd = os.openpty()
    link.symlink_to(os.ttyname(slave_fd))
    for existing_path in (file, link):
        with pytest.raises(UserError, match="already exists"):
            VirtualBus(existing_path, "leader")
    assert file.read_text() == "user data"
    assert str(link.readlink()) == os.ttyname(slave_fd)
    os.close(master_fd)
    os.close(slave_fd)
    dangling.symlink_to(tmp_path / "nothing")
    bus = VirtualBus(dangling, "leader")
    assert dangling.is_char_device()
    bus.close()


def test_faults_round_trip_through_json():
    faults = BusFaults(packet_loss=0.05, missing="elbow_shadow")
    assert BusFaults.model_validate_json(faults.model_dump_json()) == faults
