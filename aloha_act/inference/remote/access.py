"""Server addresses and the API key. Addresses are logged and recorded, so they hold no key."""

import os
import re

from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from aloha_act.common.errors import UserError

KEY_VARIABLE = "ALOHA_ACT_KEY"


def is_address(policy: object) -> bool:
    return "://" in str(policy)


def check_address(address: str) -> None:
    """Raise `UserError` unless `address` is a WebSocket URI with no password or query."""
    if "@" in address or "?" in address:
        raise UserError(f"an address takes no password or query; put the key in {KEY_VARIABLE}")
    try:
        parse_uri(address)
    except (InvalidURI, ValueError):
        raise UserError(f"'{address}' is not an address like ws://host:8000") from None


def read_key() -> str:
    """Return the API key from the environment, or "" if it is not set."""
    key = os.environ.get(KEY_VARIABLE, "")
    if not re.fullmatch("[!-~]*", key):
        raise UserError(f"{KEY_VARIABLE} must be printable ASCII, with no spaces")
    return key


def format_authorization(key: str) -> str:
    return f"Api-Key {key}"
