"""Tests the server with openpi's client, and with invalid requests."""

import asyncio
import http.client
import os
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.servers import run_policy_server
from support.tiny_policy import ACT_CONFIG, FLOW_CONFIG, create_tiny_model
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from aloha_act.cli.serve import serve
from aloha_act.common.errors import UserError
from aloha_act.inference import policy as policy_module
from aloha_act.inference.policy import Policy, load_policy
from aloha_act.inference.remote import service as service_module
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.client import RemotePolicy
from aloha_act.inference.remote.server import PolicyServer
from aloha_act.inference.remote.service import PolicyService
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.gripper_conversion import OPENPI_GRIPPER
from aloha_act.robot.rig import Rig, load_rig

SKIP_REASON = "NOT TESTED: openpi's client; run `pip install --no-deps openpi-client`"
openpi_websocket = pytest.importorskip("openpi_client.websocket_client_policy", reason=SKIP_REASON)
from openpi_client import action_chunk_broker, image_tools, msgpack_numpy  # noqa: E402

# openpi's client opens its connection in a way that websockets has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:openpi_client")

KEY = "made-up-for-this-test"
QPOS = np.linspace(0.1, 0.9, 14)


def create_image(height=480, width=640):
    """Return a smooth, asymmetric image with no black pixels."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (20 + 230 * np.stack([x, y, x * y], axis=-1)).astype(np.uint8)


def letterbox_image(image, size=224):
    return image_tools.resize_with_pad(image, size, size).transpose(2, 0, 1)


def create_request(image=None, **changes):
    image = letterbox_image(create_image()) if image is None else image
    return {"state": QPOS, "images": {"cam_high": image}, "prompt": "unused"} | changes


def create_policy(directory, shape=ACT_CONFIG, **changes):
    model = create_tiny_model(shape, ["top"])
    model.spec = model.spec.model_copy(update=changes)
    save_checkpoint(model, directory / "policy")
    return load_policy(directory / "policy", "fp32")


@contextmanager
def connect_openpi_client(address, key=None):
    client = openpi_websocket.WebsocketClientPolicy(address, api_key=key)
    with client._ws:
        yield client


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return create_policy(tmp_path_factory.mktemp("act"), look="fast")


@pytest.fixture(scope="module")
def address(policy):
    with run_policy_server(PolicyService(policy)) as address:
        yield address


def test_openpis_client_gets_the_chunk_of_the_image_without_letterboxing(policy, address):
    expected = policy.predict(QPOS, {"top": create_image()})
    with_bars = policy.predict(QPOS, {"top": image_tools.resize_with_pad(create_image(), 224, 224)})
    with connect_openpi_client(address) as client:
        metadata = client.get_server_metadata()
        first, second = (
            client.infer(create_request()),
            client.infer(create_request(create_image().transpose(2, 0, 1))),
        )
        broker = action_chunk_broker.ActionChunkBroker(client, action_horizon=5)
        executed = [broker.infer(create_request())["actions"] for _ in range(5)]
    assert np.abs(first["actions"] - expected).max() < np.abs(with_bars - expected).max() / 20
    np.testing.assert_allclose(second["actions"], expected, atol=1e-6)
    np.testing.assert_allclose(executed, first["actions"][:5], atol=1e-6)
    assert 0 < first["policy_timing"]["infer_ms"] <= first["server_timing"]["infer_ms"]
    assert "prev_total_ms" in second["server_timing"].keys() - first["server_timing"].keys()
    assert metadata["reset_pose"] == [0, -0.96, 1.16, 0, -0.3, 0]
    assert metadata["aloha_act"] == {
        "extension": 1,
        "description": ALOHA_DESCRIPTION.model_dump(mode="json"),
        "cameras": ["top"],
        "image_size": [24, 32],
        "render_size": [48, 64],
        "look": "fast",
        "chunk_size": 10,
        "rate_hz": 50,
        "gripper": "calibrated",
        "takes_prefix": False,
        "weights_sha256": policy.spec.weights_sha256,
    }


def test_the_black_around_a_simulated_table_is_not_detected_as_letterboxing(address):
    scene = np.zeros((480, 640, 3), np.uint8)
    scene[60:420, 90:550] = 70
    with connect_openpi_client(address) as client:
        assert client.infer(create_request(letterbox_image(scene)))["actions"].shape == (10, 14)


def create_packed_array(dtype, data, shape):
    return {b"__ndarray__": True, b"dtype": dtype, b"data": data, b"shape": shape}


INVALID_REQUESTS = {
    "must have shape (14,), not (7,)": create_request(state=np.zeros(7)),
    "non-finite value for left_shoulder": create_request(state=np.array([0, np.nan] + [0] * 12)),
    "'state' is missing": {"images": {}},
    "'state' must be an array of integers or floats": create_request(
        state=create_packed_array("|O", b"0" * 112, [14])
    ),
    "whose data fills its shape": create_request(state=create_packed_array("<f8", b"0" * 8, [14])),
    "non-finite actions": create_request(state=np.full(14, 3e38)),
    "needs an image 'top'; given: cam_low": create_request(images={"cam_low": 0}),
    "must be uint8 (3, height, width), not uint8 (480, 640, 3)": create_request(create_image()),
    "not float64": create_request(np.zeros((3, 48, 64))),
    "is 224x224 and shows a view of another shape": create_request(
        letterbox_image(create_image(300, 300))
    ),
    "another shape than the 48x64": create_request(letterbox_image(create_image(360, 640))),
    "holds 12x16 pixels of the view": create_request(letterbox_image(create_image(), 16)),
    "'resized' means 24x32": create_request(aloha_act={"resized": True}),
    "unknown setting 'sed'": create_request(aloha_act={"sed": 1}),
    "takes no prefix": create_request(aloha_act={"prefix": np.zeros((2, 14))}),
    "expected from delay_ticks (3)": create_request(
        aloha_act={"prefix": np.zeros((2, 14)), "delay_ticks": 3}
    ),
    "over 1024 maps and lists": create_request(padding=[[[]] * 100] * 100),
    "the message must be a map": [1, 2],
}


@pytest.mark.parametrize("reason", INVALID_REQUESTS)
def test_an_invalid_request_is_rejected_with_the_reason(address, reason):
    with connect_openpi_client(address) as client, pytest.raises(RuntimeError) as error:
        client.infer(INVALID_REQUESTS[reason])
    assert reason in str(error.value)


def test_malformed_and_oversized_messages_end_only_their_own_connection(address):
    with connect_openpi_client(address) as other_client:
        for message, reason in [(b"\xc1", "not valid msgpack"), ("hello", "is text")]:
            with connect(address, proxy=None) as raw_client:
                raw_client.recv()
                raw_client.send(message)
                assert reason in raw_client.recv()
                with pytest.raises(ConnectionClosedError, match="1011"):
                    raw_client.recv()
        with (
            connect_openpi_client(address) as client,
            pytest.raises(ConnectionClosedError, match="too big"),
        ):
            client.infer(create_request(np.zeros((3, 4000, 3000), np.uint8)))
        assert other_client.infer(create_request())["actions"].shape == (10, 14)


ARBITRARY_VALUES = st.recursive(
    st.none() | st.integers(-2, 20) | st.floats() | st.binary(max_size=8) | st.just("<f8"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(create_packed_array, inner, inner, inner)
        | st.dictionaries(st.sampled_from(["top", "seed", "prefix", b"__npgeneric__"]), inner)
    ),
    max_leaves=6,
)


@given(st.sampled_from(["state", "images", "aloha_act"]), ARBITRARY_VALUES, st.integers(0, 200))
def test_any_request_gets_a_chunk_or_an_error_message(policy, field, value, split_index):
    message = msgpack_numpy.packb(create_request(np.ones((3, 24, 32), np.uint8), **{field: value}))
    for data in (message, message[:split_index], message[split_index:]):
        try:
            assert PolicyService(policy).handle_request(data)["actions"].shape == (10, 14)
        except (wire.ProtocolError, UserError) as error:
            assert str(error)


def test_a_real_rigs_checkpoint_gets_calibrated_grippers_from_openpis_client(tmp_path):
    policy = create_policy(tmp_path, FLOW_CONFIG)
    rig_values = load_rig("aloha1").model_dump()
    for side in ("left", "right"):
        rig_values["followers"][side]["gripper"] = {"closed": -0.5, "open": 1.2}
    # At a servo angle of 0.35 rad, half open here, the finger is 0.03702 m from the centre line.
    state, calibrated = QPOS.copy(), QPOS.copy()
    state[[6, 13]], calibrated[[6, 13]] = (0.037021 - 0.01844) / (0.058 - 0.01844), 0.5
    data = msgpack_numpy.packb(create_request(create_image().transpose(2, 0, 1), state=state))
    expected = policy.predict(calibrated, {"top": create_image()})
    expected[:, [6, 13]] = (-0.5 + 1.7 * expected[:, [6, 13]] + 0.6213) / (1.4910 + 0.6213)
    reply = PolicyService(policy, Rig(**rig_values)).handle_request(data)
    np.testing.assert_allclose(reply["actions"], expected, atol=1e-4)
    with pytest.raises(wire.ProtocolError, match="start the server with --rig"):
        PolicyService(policy).handle_request(data)


def test_the_key_is_required_off_loopback_and_checked_and_web_origins_are_rejected(
    policy, monkeypatch
):
    for key in ("", "short"):
        monkeypatch.setenv("ALOHA_ACT_KEY", key)
        for host in ("0.0.0.0", "", "::", "a-name"):
            with pytest.raises(UserError, match="needs a key of at least 16"):
                PolicyServer(host, 0)  # which opens nothing yet
    monkeypatch.setenv("ALOHA_ACT_KEY", KEY)
    with run_policy_server(PolicyService(policy)) as address:
        with connect_openpi_client(address, KEY) as client:
            assert client.infer(create_request())["actions"].shape == (10, 14)
        RemotePolicy(address, ["top"]).close()
        with pytest.raises(InvalidStatus, match="401"):
            openpi_websocket.WebsocketClientPolicy(address)
        headers = {"Authorization": f"Api-Key {KEY}"}
        page = {"origin": "http://127.0.0.1:1", "additional_headers": headers, "proxy": None}
        with pytest.raises(InvalidStatus, match="403"), connect(address, **page):
            pass
        health = http.client.HTTPConnection(address.removeprefix("ws://"))
        health.request("GET", "/healthz")
        assert health.getresponse().status == 200
        health.close()
        port = int(address.rpartition(":")[2])
        with (
            pytest.raises(UserError, match="cannot listen"),
            run_policy_server(PolicyService(policy), port),
        ):
            pass
        monkeypatch.setenv("ALOHA_ACT_KEY", KEY[:-1])
        with pytest.raises(DeviceError, match="HTTP 401; set ALOHA_ACT_KEY") as error:
            RemotePolicy(address, ["top"])
        assert KEY[:-1] not in str(error.value)


def test_arrays_are_packed_as_openpi_packs_them():
    message = {"a": np.arange(6, dtype=">f4").reshape(2, 3).T}
    assert msgpack.unpackb(wire.pack_message(message)) == msgpack.unpackb(
        msgpack_numpy.packb(message)
    )
    assert wire.unpack_message(msgpack_numpy.packb({"seed": np.int64(3)})) == {"seed": 3}


@pytest.mark.parametrize(("threads", "expected"), [(None, 3), (5, 5)])
def test_the_thread_count_defaults_to_half_the_cores(tmp_path, monkeypatch, threads, expected):
    save_checkpoint(create_tiny_model(ACT_CONFIG, ["top"]), tmp_path / "policy")
    thread_counts = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6))
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    monkeypatch.setattr(asyncio, "run", lambda coroutine: coroutine.close())
    serve(str(tmp_path / "policy"), threads=threads)
    assert thread_counts == [expected]


CLOSED_ON_ALOHA_2 = (0.6197 + 0.6213) / (1.4910 + 0.6213)  # in openpi's constants


class ClosedGripperEngine:
    """Records its inputs, and returns a chunk of zeros, in which the grippers are closed."""

    def __call__(self, qpos, frames, *sampling_inputs):
        self.qpos, self.sampling_inputs = qpos, sampling_inputs
        return np.zeros((10, 14), np.float32)


def create_closing_policy(gripper, shape=ACT_CONFIG):
    model = create_tiny_model(shape, ["top"])
    model.spec = model.spec.model_copy(update={"gripper": gripper})
    return Policy(model, ClosedGripperEngine())


@pytest.mark.parametrize(
    ("checkpoint_gripper", "serve_options", "request_options", "expected"),
    [
        ("calibrated", {"rig": "aloha2"}, {}, CLOSED_ON_ALOHA_2),
        ("calibrated", {"rig": "aloha2", "gripper": "legacy"}, {}, 0),
        ("legacy", {"rig": "aloha2"}, {}, CLOSED_ON_ALOHA_2),
        ("legacy", {"rig": "aloha2", "gripper": "legacy"}, {}, 0),
        ("legacy", {"rig": "aloha2"}, {"gripper": "legacy"}, 0),  # as our client sends
        ("legacy", {"rig": "aloha1"}, {}, 0),
        ("legacy", {}, {}, 0),
    ],
)
def test_a_closed_gripper_is_served_in_the_clients_constants(
    monkeypatch, checkpoint_gripper, serve_options, request_options, expected
):
    """On ALOHA 2, openpi's client would send a value of 0 as -0.6213 rad, 1.24 rad past closed."""
    services = []

    def create_service(*arguments):
        services.append(PolicyService(*arguments))

    policy = create_closing_policy(checkpoint_gripper)
    monkeypatch.setattr(policy_module, "load_policy", lambda *_: policy)
    monkeypatch.setattr(service_module, "PolicyService", create_service)
    monkeypatch.setattr(asyncio, "run", lambda coroutine: coroutine.close())
    serve("unused", threads=1, **serve_options)
    reply = services[0].handle_request(wire.pack_message(create_request(aloha_act=request_options)))
    assert reply["actions"][:, [6, 13]] == pytest.approx(expected)


def test_a_legacy_checkpoint_gets_the_state_and_the_prefix_in_the_rigs_constants():
    policy, rig = create_closing_policy("legacy", FLOW_CONFIG), load_rig("aloha2")
    state, prefix = QPOS.copy(), np.zeros((2, 14))
    state[[6, 13]], prefix[:, [6, 13]] = OPENPI_GRIPPER.to_observation(1.0), CLOSED_ON_ALOHA_2
    request = create_request(state=state, aloha_act={"prefix": prefix})
    PolicyService(policy, rig).handle_request(wire.pack_message(request))
    expected = QPOS.copy()
    expected[[6, 13]] = rig.legacy_gripper.to_observation(1.0)
    assert abs(expected[6] - state[6]) > 0.05
    assert policy.engine.qpos == pytest.approx(expected, abs=1e-6)
    assert policy.engine.sampling_inputs[1] == pytest.approx(0, abs=1e-6)
