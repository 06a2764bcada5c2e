"""openpi's messages: msgpack maps, with arrays as raw bytes. Nothing received is trusted."""

from itertools import count
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array

MAX_REQUEST_BYTES = 32 * 2**20  # four raw 1080p frames are 24 MiB
MAX_REPLY_BYTES = 2**20
# Limits the maps and lists in a message, and the entries in each: one byte can unpack to a list.
MAX_ITEMS = 1024
NUMBER_TYPES = [np.dtype(order + code).str for code in "bBhHiIqQefd" for order in "<>"]


class ProtocolError(Exception):
    """The peer sent an invalid message."""


def pack_message(message: dict[str, Any]) -> bytes:
    def pack_array(array: NDArray[Any]) -> dict[bytes, object]:
        layout = {b"dtype": array.dtype.str, b"shape": array.shape}
        return {b"__ndarray__": True, b"data": array.tobytes(), **layout}

    return msgpack.packb(message, default=pack_array)


def unpack_message(data: bytes | str) -> dict[Any, Any]:
    """Return the message's map. Arrays stay packed, for `parse_array`."""
    container_counter = count(1)

    def count_container(container: Any) -> Any:
        if next(container_counter) > MAX_ITEMS:
            raise ValueError(f"it holds over {MAX_ITEMS} maps and lists")
        is_scalar = isinstance(container, dict) and b"__npgeneric__" in container
        return container.get(b"data") if is_scalar else container

    if isinstance(data, str):
        raise ProtocolError("the message is text, not binary msgpack")
    try:
        message = msgpack.unpackb(
            data,
            object_hook=count_container,
            list_hook=count_container,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
        )
    except ValueError as error:
        raise ProtocolError(f"the message is not valid msgpack: {error}".rstrip(": ")) from None
    return parse_mapping(message, "the message")


def parse_mapping(value: object, name: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ProtocolError(f"{name} is missing" if value is None else f"{name} must be a map")
    return value


def parse_array(value: Any, name: str) -> NDArray[Any]:
    """Parse a packed array or a list of numbers. `name` labels it in error messages."""
    if value is None:
        raise ProtocolError(f"{name} is missing")
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return np.array(value, np.float64)
    if not isinstance(value, dict) or value.get(b"dtype") not in NUMBER_TYPES:
        raise ProtocolError(f"{name} must be an array of integers or floats")
    try:
        return np.frombuffer(value[b"data"], value[b"dtype"]).reshape(value[b"shape"])
    except (KeyError, TypeError, ValueError):
        raise ProtocolError(f"{name} is not an array whose data fills its shape") from None


def parse_state(value: object, name: str, description: RobotDescription) -> Float64Array:
    """Parse a finite array of shape (state_size,)."""
    array = parse_array(value, name)
    if array.shape != (description.state_size,):
        raise ProtocolError(
            f"{name} must have shape {(description.state_size,)}, not {array.shape}"
        )
    return _require_finite(array, name, description)


def parse_actions(value: object, name: str, description: RobotDescription) -> Float64Array:
    """Parse a finite array of shape (rows, action_size)."""
    array = parse_array(value, name)
    if array.shape[1:] != (description.action_size,):
        raise ProtocolError(
            f"{name} must have shape (rows, {description.action_size}), not {array.shape}"
        )
    return _require_finite(array, name, description)


def _require_finite(array: NDArray[Any], name: str, description: RobotDescription) -> Float64Array:
    if not (is_finite := np.isfinite(array)).all():
        joint = description.joint_names[is_finite.argmin() % array.shape[-1]]
        raise ProtocolError(f"{name} holds a non-finite value for {joint}")
    return array.astype(np.float64)


def format_single_line(text: str) -> str:
    """Return the last line of a peer's `text`, a traceback's cause, truncated and printable."""
    last = text.strip().rpartition("\n")[2]
    return "".join(character for character in last[:400] if character.isprintable())
