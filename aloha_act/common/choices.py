"""The valid values of options. It has no package imports, so that `--help` starts quickly."""

from typing import Literal, get_args

DEFAULT_TASK = "transfer_cube"  # the tasks are in the registry of `sim.tasks`
TrialOutcome = Literal["success", "failure", "takeover", "fault"]
ImageFormat = Literal["jpeg", "raw"]  # of a recorded episode
OperatorName = Literal["scripted", "humanlike"]
RtcMethod = Literal["rtc", "hard-mask", "naive", "sync"]  # the scheduler's settings
ExecutorName = Literal["ensemble", "chunk", RtcMethod]
# Gripper values: the rig's own 0 to 1, those of its `legacy_gripper` section, or ALOHA 1's.
DecoderLayer = Literal["first", "last"]
GripperConvention = Literal["calibrated", "legacy", "openpi"]


Precision = Literal["auto", "fp32", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


def parse_engine_precision(engine: str) -> Precision:
    """Return the precision that selects the engine named `engine`, or "auto"."""
    return next((precision for precision in PRECISIONS if precision in engine.split()), "auto")
