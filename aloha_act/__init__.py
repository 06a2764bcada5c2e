"""Bimanual teleoperation and policy execution for ALOHA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aloha_act.datasets.reader import open_episode
    from aloha_act.inference.policy import load_policy

__all__ = ["load_policy", "open_episode"]

# Imported on first use, so that the nodes and `--help` do not pay for torch or HDF5.
_HOMES = {"load_policy": "inference.policy", "open_episode": "datasets.reader"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
