"""A client for a policy server, with the interface of a local policy."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from aloha_act.common.choices import GripperConvention
from aloha_act.common.errors import UserError
from aloha_act.common.images import Image, resize_image
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.connection import WebSocketConnection
from aloha_act.inference.remote.images import resize_with_padding
from aloha_act.inference.remote.spec import (
    ALOHA_RESET_POSE,
    EXTENSION,
    OPENPI_NAMES,
    RemoteSpec,
    parse_metadata,
)
from aloha_act.policies.chunk import Prefix
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.faults import FaultCode
from aloha_act.robot.joints import Float64Array

FIRST_REPLY_TIMEOUT_S = 120  # openpi's server compiles its network on the first request


class RemotePolicy:
    """Every server failure raises `DeviceError`, after which `check_connection` reconnects."""

    def __init__(
        self,
        address: str,
        rig_cameras: Collection[str],
        prompt: str = "",
        gripper: GripperConvention = "openpi",
    ) -> None:
        self.reply_timeout_s: float = FIRST_REPLY_TIMEOUT_S
        self.stages_ms: dict[str, float] = {}  # of the last request
        self._rig_cameras, self._prompt, self._gripper = rig_cameras, prompt, gripper
        self._connection = WebSocketConnection(address)
        try:
            self.spec = self._connect()
        except BaseException:
            self.close()
            raise

    def predict(
        self,
        qpos: Float64Array,
        images: Mapping[str, Image],
        prefix: Prefix | None = None,
        seed: int = 0,
    ) -> Float64Array:
        """Return a chunk, as `Policy.predict`. A server without the extension ignores `seed`."""
        start_time = time.perf_counter()
        request = self._pack_request(self.spec, qpos, images, prefix, seed)
        send_time = time.perf_counter()
        actions, server_ms = self._request_chunk(self.spec, request, self.reply_timeout_s)
        # Each duration is measured on one clock, the client's or the server's.
        round_trip_ms = (time.perf_counter() - send_time) * 1e3
        server_ms = min(server_ms, round_trip_ms)
        self.stages_ms = {
            "prepare_ms": (send_time - start_time) * 1e3,
            "network_ms": round_trip_ms - server_ms,
            "server_ms": server_ms,
        }
        return actions

    def check_connection(self) -> None:
        """Reconnect if needed. Raise `DeviceError` unless the same policy is ready."""
        if self._connection.is_open:
            self._connection.check_idle()
        elif self._connect() != self.spec:
            raise self._connection.abort_with_error(
                "now serves another policy; launch again to use it"
            )

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> RemoteSpec:
        """Connect, and return the spec. One request warms up the server and tests the protocol."""
        with self._translate_protocol_errors():
            spec = parse_metadata(
                wire.unpack_message(self._connection.open()), self._rig_cameras, self._gripper
            )
            if spec.extension and self._prompt:
                raise UserError("it serves an aloha_act checkpoint, which takes no prompt")
        frames = {name: np.zeros((*size, 3), np.uint8) for name, size in spec.image_sizes.items()}
        qpos = np.zeros(spec.description.state_size)
        if spec.description.groups == ALOHA_DESCRIPTION.groups:
            for columns in spec.description.columns.values():
                qpos[columns] = (*ALOHA_RESET_POSE, 0)
        request = self._pack_request(spec, qpos, frames, None, 0)
        actions, _ = self._request_chunk(spec, request, FIRST_REPLY_TIMEOUT_S)
        return spec.model_copy(update={"chunk_size": len(actions)})

    def _pack_request(
        self,
        spec: RemoteSpec,
        qpos: Float64Array,
        images: Mapping[str, Image],
        prefix: Prefix | None,
        seed: int,
    ) -> bytes:
        request: dict[str, Any] = {"state": qpos}
        if spec.extension:
            frames = {
                name: resize_image(images[name], *size) for name, size in spec.image_sizes.items()
            }
            request[EXTENSION] = {"gripper": spec.gripper, "resized": True, "seed": int(seed)}
            if prefix:
                request[EXTENSION].update(prefix=prefix.actions, delay_ticks=prefix.delay_ticks)
        else:
            frames = {
                OPENPI_NAMES.get(name, name): resize_with_padding(images[name], *size)
                for name, size in spec.image_sizes.items()
            }
        request["images"] = {name: frame.transpose(2, 0, 1) for name, frame in frames.items()}
        if self._prompt:
            request["prompt"] = self._prompt
        return wire.pack_message(request)

    def _request_chunk(
        self, spec: RemoteSpec, request: bytes, timeout_s: float
    ) -> tuple[Float64Array, float]:
        """Return the chunk, and the inference time in ms that the server reports."""
        message = self._connection.send_request(request, timeout_s)
        if isinstance(message, str):
            raise self._connection.abort_with_error(f"reports: {wire.format_single_line(message)}")
        with self._translate_protocol_errors():
            reply = wire.unpack_message(message)
        with self._translate_protocol_errors(FaultCode.INVALID_ACTION):
            actions = wire.parse_actions(reply.get("actions"), "'actions'", spec.description)
            if not len(actions) or spec.chunk_size not in (0, len(actions)):
                expected_count = spec.chunk_size or "at least 1"
                raise wire.ProtocolError(f"'actions' has {len(actions)} rows, not {expected_count}")
        match reply.get("server_timing"):
            case {"infer_ms": float(server_ms) | int(server_ms)} if server_ms > 0:
                return actions, server_ms
        return actions, 0.0

    @contextmanager
    def _translate_protocol_errors(
        self, code: FaultCode = FaultCode.SERVER_ERROR
    ) -> Iterator[None]:
        try:
            yield
        except (wire.ProtocolError, UserError) as error:
            raise self._connection.abort_with_error(
                f"cannot be used: {wire.format_single_line(str(error))}", code
            ) from None
