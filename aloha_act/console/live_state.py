"""The latest values that the Live tab shows. Nothing is queued, and stale values are omitted.

One thread writes and another reads, so values are replaced and never mutated.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from aloha_act.common.clock import SECOND_NS, Stamped, to_ns
from aloha_act.protocol.status import Diagnostics, EpisodeStatus, PolicyInfo, TrialsStatus
from aloha_act.robot.faults import Fault
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.rig import Rig

MAX_JOINTS_AGE_NS = to_ns(0.5)
MAX_MODE_AGE_NS = to_ns(1)  # the bridge repeats it five times a second
MAX_DIAGNOSTICS_AGE_NS = to_ns(2.5)  # each node repeats its own once a second
REQUEST_TIMEOUT_NS = to_ns(1)  # a page that stops polling is closed, hidden or stalled
CHUNK_POINT_COUNT = 25
TEMPERATURE_WARNING_MARGIN = 10  # deg C under the rig's limit
GRIPPER_RANGE = (0, 1)

Json = dict[str, Any]


class LiveState:
    """The console node writes the attributes, and the server reads them as JSON."""

    def __init__(
        self, rig: Rig, graph: str, now_ns: Callable[[], int], trials: bool = False
    ) -> None:
        self.rig, self.graph, self.now_ns = rig, graph, now_ns
        self._has_trials = trials
        self.frames: dict[str, Stamped[bytes]] = {}
        # By source: "follower", "setpoint", "chunk", or the side of a leader.
        self.joints: dict[str, Stamped[Float64Array]] = {}
        self.mode_status: Stamped[ModeStatus] | None = None
        self.episode: EpisodeStatus | None = None
        self.trials: TrialsStatus | None = None
        self.policy: PolicyInfo | None = None
        self._diagnostics: dict[str, Stamped[Diagnostics]] = {}
        self._tick_hz: float | None = None
        self._requested_ns: dict[str, int] = {}

    def is_requested(self, part: str) -> bool:
        """Return whether a page recently requested `part`, which is "state" or "frames"."""
        return (
            part in self._requested_ns
            and self.now_ns() - self._requested_ns[part] < REQUEST_TIMEOUT_NS
        )

    def on_diagnostics(self, stamp_ns: int, status: Diagnostics) -> None:
        if status.name == "follower" and (previous := self._diagnostics.get(status.name)):
            tick_count, missed_count = (
                int(status.metrics[key]) - int(previous.value.metrics[key])
                for key in ("ticks", "missed_ticks")
            )
            self._tick_hz = (
                round(self.rig.rate_hz * tick_count / (tick_count + missed_count), 1)
                if tick_count > 0
                else None
            )
        self._diagnostics[status.name] = Stamped(stamp_ns, status)

    def get_layout(self) -> Json:
        """Return what is constant during a run, including each joint's range."""
        chains = (load_arm_chain(self.rig, "follower", side) for side in self.rig.sides)
        ranges = [
            joint_range
            for chain in chains
            for joint_range in (*zip(chain.lower, chain.upper, strict=True), GRIPPER_RANGE)
        ]
        return {
            "graph": self.graph,
            "cameras": list(self.rig.cameras),
            "sides": list(self.rig.sides),
            "joints": dict(zip(self.rig.description.joint_names, ranges, strict=True)),
            "rateHz": self.rig.rate_hz,
            "warningTemperature": self.rig.safety.max_temperature - TEMPERATURE_WARNING_MARGIN,
        }

    def get_state(self) -> Json:
        """Return the current values, with None for the stale ones."""
        self._requested_ns["state"] = self.now_ns()
        mode = self.mode_status
        if mode and self.graph != "replay" and self._get_age_ns(mode.stamp_ns) > MAX_MODE_AGE_NS:
            mode = None
        diagnostics = {
            name: status.value
            for name, status in self._diagnostics.copy().items()
            if self._get_age_ns(status.stamp_ns) < MAX_DIAGNOSTICS_AGE_NS
        }
        return {
            "mode": mode and {"text": mode.value.mode.value, "reason": mode.value.reason},
            "episode": self.episode and _serialize_status(self.episode),
            "trial": self.trials and _serialize_trials(self.trials),
            "metrics": {name: status.metrics for name, status in diagnostics.items()},
            "tickHz": self._tick_hz if "follower" in diagnostics else None,
            "alarms": [
                {"text": str(fault), "advice": fault.advice}
                for fault in _list_faults(mode.value if mode else None, diagnostics)
            ],
            "differences": self._get_differences(),
            "follower": self._get_pose("follower"),
            "setpoint": self._get_pose("setpoint"),
            "leaders": [self._get_pose(side) for side in self.rig.sides],
            "chunk": self._get_remaining_chunk(),
        }

    def get_new_frames(self, sent_stamps: dict[str, int]) -> list[tuple[str, float, bytes]]:
        """Return the camera, age in s and JPEG of each frame not in `sent_stamps`, and add it."""
        self._requested_ns["frames"] = self.now_ns()
        new_frames = []
        for camera, frame in self.frames.copy().items():
            if sent_stamps.get(camera) != frame.stamp_ns:
                sent_stamps[camera] = frame.stamp_ns
                age_s = self._get_age_ns(frame.stamp_ns) / SECOND_NS
                new_frames.append((camera, age_s, frame.value))
        return new_frames

    def _get_age_ns(self, stamp_ns: int) -> int:
        """Return the age of `stamp_ns`. In a replay, it is relative to the last tick played."""
        tick = self.joints.get("follower") if self.graph == "replay" else None
        return max(0, (tick.stamp_ns if tick else self.now_ns()) - stamp_ns)

    def _get_differences(self) -> list[str]:
        """Return how the rig differs from the training data, unless that could unblind a trial."""
        policy, trials = self.policy, self.trials
        may_be_blind = trials.blind if trials else self._has_trials
        return policy.differences if policy and not may_be_blind else []

    def _get_pose(self, source: str) -> list[float | None] | None:
        sample = self.joints.get(source)
        is_current = sample and self._get_age_ns(sample.stamp_ns) < MAX_JOINTS_AGE_NS
        return _round_values(sample.value) if sample and is_current else None

    def _get_remaining_chunk(self) -> list[list[float | None]] | None:
        """Return, for each joint, `CHUNK_POINT_COUNT` samples of the chunk's future actions."""
        if not (chunk := self.joints.get("chunk")):
            return None
        remaining = chunk.value[self._get_age_ns(chunk.stamp_ns) // self.rig.description.tick_ns :]
        if len(remaining) < 2:
            return None
        indices = np.linspace(0, len(remaining) - 1, CHUNK_POINT_COUNT).round().astype(int)
        return [_round_values(joint) for joint in remaining[indices].T]


def _list_faults(mode: ModeStatus | None, diagnostics: dict[str, Diagnostics]) -> list[Fault]:
    """Return the latched fault, then those that the nodes report, each cause once."""
    faults = [mode.fault] if mode and mode.fault and mode.mode is Mode.FAULT else []
    faults += [s.fault.with_device(name) for name, s in diagnostics.items() if s.fault]
    unique: dict[object, Fault] = {}
    for fault in faults:
        unique.setdefault((fault.code, fault.device), fault)
    return list(unique.values())


def _serialize_status(status: EpisodeStatus | TrialsStatus) -> Json:
    """Omits `turn`, which would identify the checkpoint in a blind trial."""
    values = {key: value for key, value in vars(status).items() if key not in ("state", "turn")}
    return {"text": status.state, **values}


def _serialize_trials(status: TrialsStatus) -> Json:
    """`start_ns` identifies a trial and exceeds a JavaScript number's precision, so it is text."""
    attempts = [vars(trial) | {"start_ns": str(trial.start_ns)} for trial in status.attempts]
    return _serialize_status(status) | {"tally": [*map(vars, status.tally)], "attempts": attempts}


def _round_values(values: Iterable[float]) -> list[float | None]:
    """Round to 3 decimals. A non-finite value becomes None, since JSON has no NaN."""
    return [round(float(value), 3) if math.isfinite(value) else None for value in values]
