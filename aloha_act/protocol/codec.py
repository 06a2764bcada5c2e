"""Converts between dataclasses and the key-value text of a `DiagnosticStatus`.

A field's name is its key, and its annotation selects the text: `str` of a scalar, "" for an
integer that is None, and JSON for a container or a pydantic model. Any other None is omitted.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter

from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.protocol.decoding import get_stamp_ns
from aloha_act.protocol.fault_codec import decode_fault
from aloha_act.protocol.message_types import StatusMessage
from aloha_act.robot.faults import Fault
from aloha_act.robot.rig import Rig, parse_stored_rig

T = TypeVar("T")

_OK_LEVELS = (0, b"\0")


class RawStatus(NamedTuple):
    """A `DiagnosticStatus` with the stamp of its array. The publisher sets the stamp."""

    name: str
    text: str
    values: Mapping[str, str]
    is_ok: bool = True
    stamp_ns: int = 0

    @property
    def fault(self) -> Fault | None:
        """The fault of a status on `/diagnostics` or `policy/step`."""
        return decode_fault(self.values, self.text)


@dataclass(frozen=True)
class Codec(Generic[T]):
    encode: Callable[[T], RawStatus]
    decode: Callable[[RawStatus], T]


def read_status(message: StatusMessage, index: int = 0) -> RawStatus:
    """Return entry `index` of a `DiagnosticArray`, with its values still as text."""
    entry = message.status[index]
    values = {pair.key: pair.value for pair in entry.values}
    is_ok = entry.level in _OK_LEVELS
    return RawStatus(entry.name, entry.message, values, is_ok, get_stamp_ns(message))


def create_codec(status_type: type[T], name: str, text_field: str | None = None) -> Codec[T]:
    """Return a codec that stores `text_field` as the status text and other fields as values."""
    excluded = [text_field] if text_field else []

    def encode(value: T) -> RawStatus:
        text = getattr(value, text_field) if text_field else ""
        return RawStatus(name, text, encode_fields(value, excluded))

    def decode(status: RawStatus) -> T:
        return decode_fields(status_type, status, **dict.fromkeys(excluded, status.text))

    return Codec(encode, decode)


def encode_fields(instance: object, excluded: Collection[str] = ()) -> dict[str, str]:
    """Return the text of each field of the dataclass `instance`, in declaration order."""
    status_type: type = type(instance)
    texts = {
        key: field.encode_value(getattr(instance, key))
        for key, field in _get_field_codecs(status_type).items()
        if key not in excluded
    }
    return {key: text for key, text in texts.items() if text is not None}


def decode_fields(status_type: Callable[..., T], status: RawStatus, **arguments: object) -> T:
    """Build the dataclass `status_type` from `arguments` and `status.values`.

    Unknown keys are ignored and absent ones take their default, so that bags of other releases
    decode. Raises `UserError` for an invalid value or an absent required key.
    """
    for key, field in _get_field_codecs(status_type).items():
        if key in arguments:
            continue
        if (text := status.values.get(key)) is not None:
            try:
                arguments[key] = field.decode_value(text)
            except ValueError:
                raise UserError(
                    f"'{key}' in a status message is {text[:80]!r}, expected {field.type_name}"
                ) from None
        elif field.is_required:
            raise UserError(f"'{key}' is missing from a status message")
    return status_type(**arguments)


class _FieldCodec:
    """Converts one field of a dataclass, according to its annotation."""

    def __init__(self, key: str, annotation: Any, is_required: bool) -> None:
        arguments = get_args(annotation)
        is_optional = type(None) in arguments
        self._key, self._type = key, arguments[0] if is_optional else annotation
        self._is_optional_integer = is_optional and self._type is int
        self._is_model = get_origin(self._type) is None and issubclass(self._type, BaseModel)
        is_container = get_origin(self._type) in (list, dict)
        self._adapter = TypeAdapter(self._type) if is_container else None
        self.type_name: str = self._type.__name__
        self.is_required = is_required

    def encode_value(self, value: Any) -> str | None:
        if value is None:
            return "" if self._is_optional_integer else None
        if self._adapter:
            return json.dumps(value, default=vars)
        return value.model_dump_json() if self._is_model else str(value)

    def decode_value(self, text: str) -> object:
        if self._adapter:
            return self._adapter.validate_json(text)
        if self._type is Rig:
            return parse_stored_rig(text)
        if self._is_model:
            return parse_settings(
                self._type, json.loads(text), f"'{self._key}' in a status message"
            )
        if self._type is bool:
            return text == str(True)
        if self._is_optional_integer and not text:
            return None
        return self._type(text) if self._type in (int, float) else text


@cache
def _get_field_codecs(status_type: Any) -> dict[str, _FieldCodec]:
    annotations = get_type_hints(status_type)
    return {
        field.name: _FieldCodec(
            field.name,
            annotations[field.name],
            is_required=field.default is MISSING and field.default_factory is MISSING,
        )
        for field in fields(status_type)
    }
