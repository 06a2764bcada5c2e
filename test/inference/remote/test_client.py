"""Tests the client against our server, a fake openpi server, and faulty servers."""

import asyncio
import socket
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from support.graph import wait_until
from support.servers import (
    CHUNK,
    HOST,
    VALID_REPLY,
    FakeOpenpiServer,
    Relay,
    run_policy_server,
    run_scripted_server,
)
from support.tiny_policy import (
    ACT_CONFIG,
    FLOW_CONFIG,
    create_observation,
    create_spec,
    create_tiny_model,
)

from aloha_act.common.errors import UserError
from aloha_act.inference.policy import load_policy
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.client import RemotePolicy
from aloha_act.inference.remote.service import PolicyService
from aloha_act.inference.remote.spec import create_metadata, parse_metadata
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.chunk import Prefix
from aloha_act.robot.description import ALOHA_DESCRIPTION, JointGroup, RobotDescription
from aloha_act.robot.faults import DeviceError

QPOS, IMAGES = create_observation(0, (48, 64))


@pytest.fixture
def openpi():
    server = FakeOpenpiServer()
    with run_scripted_server(server) as address, closing(RemotePolicy(address, IMAGES)) as remote:
        yield server, remote


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    save_checkpoint(create_tiny_model(FLOW_CONFIG), directory := tmp_path_factory.mktemp("flow"))
    return load_policy(directory, "fp32")


def test_the_prefix_the_delay_and_the_seed_cross_the_network(flow):
    prefix = Prefix(flow.predict(QPOS, IMAGES)[4:], 2)
    cases = [(None, 0), (None, 2**32 - 1), (prefix, 0), (Prefix(prefix.actions, 4), 0)]
    with (
        run_policy_server(PolicyService(flow)) as upstream,
        (relay := Relay(upstream, delay=0.03, jitter=0)).run_server() as address,
        closing(RemotePolicy(address, IMAGES)) as remote,
    ):
        chunks = [remote.predict(QPOS, IMAGES, *case) for case in cases]
    for chunk, case in zip(chunks, cases, strict=True):
        np.testing.assert_allclose(chunk, flow.predict(QPOS, IMAGES, *case), atol=1e-5)
    assert len({chunk.round(3).tobytes() for chunk in chunks}) == len(cases)
    assert remote.spec.takes_prefix and remote.spec.weights_sha256 == flow.spec.weights_sha256
    assert len(relay.requests[-1]) < 2 * 24 * 32 * 3 + 2000  # resized before sending
    assert remote.stages_ms["network_ms"] >= 29 and min(remote.stages_ms.values()) > 0


def test_openpis_server_gets_what_its_own_client_would_send():
    image_tools = pytest.importorskip(
        "openpi_client.image_tools", reason="NOT TESTED: openpi's client"
    )
    from openpi_client.msgpack_numpy import unpackb

    y, x = np.mgrid[0:480, 0:640]
    frame = np.stack([x // 3 + 9, y // 2 + 9, x * 0 + 200], axis=-1).astype(np.uint8)
    images = dict.fromkeys(["cam_high", "cam_low", "cam_left_wrist", "side"], frame)
    with (
        run_scripted_server(server := FakeOpenpiServer()) as address,
        closing(RemotePolicy(address, images, "fold the towel")) as remote,
    ):
        np.testing.assert_array_equal(remote.predict(QPOS, images), CHUNK)
    spec, sent = remote.spec, unpackb(server.requests[-1])
    assert (spec.chunk_size, spec.gripper, spec.takes_prefix) == (50, "openpi", False)
    assert sent.keys() == {"state", "images", "prompt"} and sent["prompt"] == "fold the towel"
    assert sent["images"].keys() == {"cam_high", "cam_left_wrist"}
    np.testing.assert_array_equal(sent["state"], QPOS)
    expected = image_tools.resize_with_pad(frame, 224, 224).transpose(2, 0, 1)
    np.testing.assert_allclose(sent["images"]["cam_high"].astype(int), expected, atol=1.1)


async def never_reply(client):
    await asyncio.Future()


async def abort_connection(client):
    client.transport.abort()


INVALID_REPLIES = {
    "reports: ValueError: Prompt is required": "Traceback:\n ...\nValueError: Prompt is required\n",
    "not valid msgpack": b"\xc1",
    "'actions' is missing": wire.pack_message({}),
    "must have shape (rows, 14), not (50, 7)": wire.pack_message({"actions": CHUNK[:, :7]}),
    "has 49 rows, not 50": wire.pack_message({"actions": CHUNK[1:]}),
    "non-finite value for left_waist": wire.pack_message({"actions": CHUNK + np.nan}),
    "message too big": bytes(2**20 + 1),
    "has not answered in 0.1 s": never_reply,
    "is disconnected": abort_connection,
}


@pytest.mark.parametrize("reason", INVALID_REPLIES)
def test_an_invalid_reply_is_named_and_the_next_connection_works(openpi, reason):
    server, remote = openpi
    server.queued.append(INVALID_REPLIES[reason])
    remote.reply_timeout_s = 0.1 if "answered" in reason else 30
    with pytest.raises(DeviceError) as failure:
        remote.predict(QPOS, IMAGES)
    assert reason in str(failure.value) and f"server at ws://{HOST}" in str(failure.value)
    with pytest.raises(DeviceError, match="is disconnected"):
        remote.predict(QPOS, IMAGES)
    remote.check_connection()
    remote.reply_timeout_s = 30
    np.testing.assert_array_equal(remote.predict(QPOS, IMAGES), CHUNK)


def get_device_error(function, *arguments):
    try:
        function(*arguments)
    except DeviceError as error:
        return str(error)
    return ""


def test_an_unsolicited_message_is_not_used_as_the_next_reply(openpi):
    async def send_two_replies(client):
        await client.send(VALID_REPLY)
        await client.send(VALID_REPLY)

    server, remote = openpi
    server.queued.append(send_two_replies)
    remote.predict(QPOS, IMAGES)
    assert "unsolicited message" in wait_until(lambda: get_device_error(remote.check_connection))


def test_closing_ends_the_wait_for_a_server_that_has_stopped_reading(openpi):
    async def stop_reading(client):
        client.transport.pause_reading()
        reading_stopped.set()
        await asyncio.Future()

    (server, remote), reading_stopped, failures = openpi, threading.Event(), []
    server.queued.append(stop_reading)
    request_thread = threading.Thread(
        target=lambda: failures.append(get_device_error(remote.predict, QPOS, IMAGES))
    )
    request_thread.start()
    assert reading_stopped.wait(30)
    remote.close()
    request_thread.join(30)
    assert failures and "no longer in use" in get_device_error(remote.check_connection)


def test_another_policy_behind_the_same_address_is_not_used(flow, tmp_path):
    with run_policy_server(PolicyService(flow)) as address:
        remote = RemotePolicy(address, IMAGES)
    port = int(address.rpartition(":")[2])
    save_checkpoint(create_tiny_model(), tmp_path)
    with closing(remote):
        assert "is disconnected" in wait_until(lambda: get_device_error(remote.check_connection))
        with run_policy_server(PolicyService(load_policy(tmp_path, "fp32")), port):
            for _ in range(2):
                assert "now serves another policy" in get_device_error(remote.check_connection)
        with run_policy_server(PolicyService(flow), port):
            assert not get_device_error(remote.check_connection)


def test_an_unusable_address_is_a_clear_error():
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind((HOST, 0))
        address = f"ws://{HOST}:{unlistened_socket.getsockname()[1]}"
        with pytest.raises(DeviceError, match=f"{address} cannot be reached"):
            RemotePolicy(address, IMAGES)
        with pytest.raises(UserError, match="is not an address like"):
            RemotePolicy(address.replace("ws", "http"), IMAGES)
        with pytest.raises(UserError, match="takes no password") as error:
            RemotePolicy(address.replace("//", "//me:secret@"), IMAGES)
    assert "secret" not in str(error.value)
    with (
        run_scripted_server(FakeOpenpiServer()) as address,
        pytest.raises(DeviceError, match="named cam_high"),
    ):
        RemotePolicy(address, ["angle"])


def test_the_client_loads_no_torch():
    program = "import sys, aloha_act.inference.predictor; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_description_and_each_camera_size_cross_the_network(tmp_path):
    arm = JointGroup(name="left", joints=("waist", "elbow", "gripper"))
    description = RobotDescription(groups=[arm], rate_hz=30)
    sizes = {"top": (24, 32), "angle": (16, 16)}
    model = create_tiny_model(ACT_CONFIG | {"image_size": sizes}, description=description)
    save_checkpoint(model, tmp_path)
    service = PolicyService(policy := load_policy(tmp_path, "fp32"))
    with run_policy_server(service) as address, closing(RemotePolicy(address, IMAGES)) as remote:
        chunk = remote.predict(QPOS[:3], IMAGES)
    np.testing.assert_allclose(chunk, policy.predict(QPOS[:3], IMAGES), atol=1e-5)
    assert (remote.spec.description, remote.spec.image_sizes) == (description, sizes)
    assert service.metadata.keys() == {"aloha_act"}  # ALOHA's reset_pose does not apply
    assert service.metadata["aloha_act"]["extension"] == 2


def test_version_1_metadata_without_a_description_implies_alohas_joints():
    values = create_metadata(create_spec())["aloha_act"] | {"rate_hz": 25, "unknown": 1}
    del values["description"]
    description = parse_metadata({"aloha_act": values}, [], "openpi").description
    assert (description.groups, description.rate_hz) == (ALOHA_DESCRIPTION.groups, 25)
    with pytest.raises(UserError, match="image_size lacks camera 'angle'"):
        parse_metadata({"aloha_act": values | {"image_size": {"top": [8, 8]}}}, [], "openpi")
