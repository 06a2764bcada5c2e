"""Frozen, validated settings, read from YAML or from name-value pairs."""

from collections.abc import Callable
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.yaml_text import KeyPath, YamlText

MAX_SIDE = 4096  # pixels, of any image
PathText = Annotated[str, AfterValidator(expanduser)]


STORED_CONTEXT = {"is_stored": True}


def is_stored(info: ValidationInfo) -> bool:
    """Return whether the values come from a recording (`STORED_CONTEXT`), not from a user."""
    return bool(info.context == STORED_CONTEXT)


def ignore_unknown_stored_keys(key_type: object) -> BeforeValidator:
    """Return a validator that drops from a stored dict the keys outside a `Literal` `key_type`."""

    def filter_keys(values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and is_stored(info):
            return {key: value for key, value in values.items() if key in get_args(key_type)}
        return values

    return BeforeValidator(filter_keys)


def lowercase_driver(values: Any) -> Any:
    """Accept the key `driver`, which selects the model of its section, in any letter case."""
    if isinstance(values, dict) and isinstance(driver := values.get("driver"), str):
        return values | {"driver": driver.lower()}
    return values


class Settings(BaseModel):
    """User input: an unknown key is an error, unless the context is `STORED_CONTEXT`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_names(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and not is_stored(info):
            for name in values:
                if name not in cls.model_fields:
                    message = format_invalid_choice("setting", name, cls.model_fields)
                    context = {"name": name, "error": message}
                    raise PydanticCustomError("value_error", "{error}", context)
        return values


class StoredMetadata(BaseModel):
    """Read from a file that another version may have written, so unknown keys are ignored.

    A writer that adds a key which changes the meaning of the data raises its format version.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="ignore")


S = TypeVar("S", bound=BaseModel)


def parse_settings(model: type[S], values: object, source: object) -> S:
    """Return `values` as a `model`. Raise UserError, prefixed with `source`, if invalid."""
    return _validate_values(model, values, lambda _: str(source))


def parse_stored_metadata(model: type[S], values: object, source: object) -> S:
    """Like `parse_settings`, but ignore unknown keys, in nested `Settings` too."""
    return _validate_values(model, values, lambda _: str(source), STORED_CONTEXT)


def read_yaml(model: type[S], path: Path) -> S:
    """Return the YAML file as a `model`. Raise UserError with the line of the first error."""
    text = YamlText(path)
    return _validate_values(model, text.values, text.format_location)


def _validate_values(
    model: type[S], values: object, format_location: Callable[[KeyPath], str], context: Any = None
) -> S:
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path, error_context = first_error["loc"], first_error.get("ctx", {})
        # An unknown name or driver is reported for its enclosing section, but has its own line.
        inner_key = error_context.get("name") or error_context.get("discriminator", "").strip("'")
        parts = [
            format_location((*key_path, inner_key)),
            ".".join(map(str, key_path)),
            _format_error(first_error, inner_key),
        ]
        raise UserError(": ".join(filter(None, parts))) from None


def _format_error(error: ErrorDetails, name: str) -> str:
    if error["type"] == "union_tag_not_found":
        return f"'{name}' is missing"
    if error["type"] == "union_tag_invalid":
        choices = error["ctx"]["expected_tags"].replace("'", "").split(", ")
        return format_invalid_choice(name, error["ctx"]["tag"], choices)
    if error["type"] != "value_error" and isinstance(error["input"], str):
        return f"{error['msg']}, not '{error['input']}'"
    return error["msg"].removeprefix("Value error, ")
