"""Errors that the user can act on. They are shown as one message, with no traceback."""

import shlex
import sys
from collections.abc import Iterable
from typing import Literal

EXIT_USER_ERROR = 2  # a node with this exit status has logged the cause, and is not restarted


class UserError(Exception):
    """An argument, setting or file is invalid, so a retry cannot succeed."""


def format_invalid_choice(kind: str, value: object, choices: Iterable[str]) -> str:
    return f"unknown {kind} '{value}'; valid choices: {', '.join(choices)}"


Extra = Literal["ros", "sim", "export", "realsense"]


def format_install_command(extra: Extra) -> str:
    """Return how to install `extra` for this interpreter; a bare `pip` may be another's."""
    install = f"{shlex.quote(sys.executable)} -m pip install"
    lacks_scenes = extra == "sim" and sys.version_info >= (3, 13)  # see pyproject.toml
    scenes = f" && {install} --no-deps gym-aloha" * lacks_scenes
    return f"in the checkout, run: {install} -e '.[{extra}]'{scenes}"
