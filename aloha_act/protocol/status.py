"""The dataclass and the codec of each status topic.

Field names are keys in bags. A key that older bags lack needs a default.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from aloha_act.common.choices import ExecutorName, GripperConvention, TrialOutcome
from aloha_act.inference.runner import StepRecord
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.protocol.codec import Codec, RawStatus, create_codec, decode_fields, encode_fields
from aloha_act.protocol.fault_codec import FAULT_KEY_PREFIX, decode_fault, encode_fault
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription
from aloha_act.robot.faults import Fault
from aloha_act.robot.modes import Mode, ModeCause, ModeStatus
from aloha_act.robot.rig import Rig
from aloha_act.sim.trial import Trial

Metric = int | float | str  # text that is not a finite number stays text
Metrics = Mapping[str, Metric]


@dataclass(frozen=True)
class RunInfo:
    """The settings that the bridge was launched with."""

    format_version: int
    rig: Rig
    teleop: bool = False
    takeover: bool = False
    description: RobotDescription = ALOHA_DESCRIPTION  # a bag without the key is ALOHA's


@dataclass(frozen=True)
class PolicyInfo:
    """The active policy, with every setting that a re-run needs."""

    checkpoint: str = ""  # a directory, or the address of a server
    prompt: str = ""
    gripper: GripperConvention | None = None
    weights_sha256: str | None = None  # "" for an openpi server
    takes_prefix: bool = False
    executor: ExecutorName = "ensemble"
    execution_horizon: int | None = None
    max_frame_ages: dict[str, float] | None = None  # s, by camera
    engine: str = ""
    threads: int = 1
    differences: list[str] = field(default_factory=list)  # between the rig and the training data
    turn: int = 0  # the policy's index among those compared

    @property
    def schedule(self) -> SchedulerConfig:
        return SchedulerConfig(self.executor, self.execution_horizon)


@dataclass(frozen=True)
class EpisodeStatus:
    """The state of the recorder, and its last event."""

    state: str  # "ready" or "recording"
    kept: int = 0
    wanted: int | None = None  # the target for `kept`
    flags: list[str] = field(default_factory=list)
    undo: str = ""  # what `episode/undo` would reverse: "keep", "discard" or nothing
    event: str = ""
    news: str = ""  # the log message of `event`
    until_ns: int | None = None  # where a gesture truncated the last episode

    @property
    def is_recording(self) -> bool:
        return self.state == "recording"


@dataclass(frozen=True)
class PolicySummary:
    """The outcome counts and the success rate of one policy."""

    label: str
    policy: str  # empty while the comparison is blind
    trials: int
    successes: int
    failures: int
    takeovers: int
    faults: int
    rate: float | None
    interval: tuple[float, float] | None  # the 95 % confidence interval of `rate`


@dataclass(frozen=True)
class TrialSummary:
    label: str  # of the policy
    report: str  # the path that `bag report` writes to
    outcome: TrialOutcome
    reason: str = ""
    seed: int | None = None
    bag: str = ""
    start_ns: int = 0
    end_ns: int = 0


@dataclass(frozen=True)
class TrialsStatus:
    """The state of the trial sequence, and the results so far."""

    state: str  # "home", "reset", "running" or "done"
    prompt: str = ""
    number: int = 1  # of the current trial
    total: int | None = None
    results: str = ""  # the path of trials.json
    event: str = ""
    news: str = ""  # the log message of `event`
    turn: int = 0  # the index of the policy that runs next
    blind: bool = False
    tally: list[PolicySummary] = field(default_factory=list)
    attempts: list[TrialSummary] = field(default_factory=list)  # the most recent


@dataclass(frozen=True)
class Diagnostics:
    name: str  # of the node or device
    fault: Fault | None = None
    metrics: Metrics = field(default_factory=dict)


def _encode_mode(status: ModeStatus) -> RawStatus:
    values = {"reason": status.reason, "since_ns": str(status.since_ns)}
    values |= {"cause": status.cause.name.lower(), **encode_fault(status.fault)}
    return RawStatus("mode", status.mode.value, values, is_ok=status.mode is not Mode.FAULT)


def _decode_mode(status: RawStatus) -> ModeStatus:
    values = status.values
    cause_text, _, fault_text = values["reason"].partition(": ")
    # Bags from before `cause` hold only its text.
    name = values.get("cause", "").upper()
    cause = next((c for c in ModeCause if c.name == name or c.value == cause_text), ModeCause.NONE)
    fault = decode_fault(values, values["reason"] if cause is ModeCause.NONE else fault_text)
    return ModeStatus(Mode(status.text), int(values["since_ns"]), cause, fault)


def _encode_with_fault(name: str, fault: Fault | None, values: dict[str, str]) -> RawStatus:
    return RawStatus(name, str(fault or ""), values | encode_fault(fault), is_ok=not fault)


def _encode_diagnostics(diagnostics: Diagnostics) -> RawStatus:
    values = {key: str(value) for key, value in diagnostics.metrics.items()}
    return _encode_with_fault(diagnostics.name, diagnostics.fault, values)


def _decode_diagnostics(status: RawStatus) -> Diagnostics:
    metrics = {
        key: _parse_metric(text)
        for key, text in status.values.items()
        if not key.startswith(FAULT_KEY_PREFIX)
    }
    return Diagnostics(status.name, status.fault, metrics)


def _parse_metric(text: str) -> Metric:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return text


def _encode_step(record: StepRecord) -> RawStatus:
    return _encode_with_fault("step", record.fault, encode_fields(record, ("stamp_ns", "fault")))


def _decode_step(status: RawStatus) -> StepRecord:
    return decode_fields(StepRecord, status, stamp_ns=status.stamp_ns, fault=status.fault)


def _encode_sim_trial(trial: Trial) -> RawStatus:
    return RawStatus(
        "trial", "held" if trial.is_final_success else "not held", encode_fields(trial, ["fault"])
    )


def _decode_sim_trial(status: RawStatus) -> Trial:
    return decode_fields(Trial, status, fault=None)


RUN_CODEC = create_codec(RunInfo, "settings")
POLICY_CODEC = create_codec(PolicyInfo, "policy")
EPISODE_CODEC = create_codec(EpisodeStatus, "episode", text_field="state")
TRIALS_CODEC = create_codec(TrialsStatus, "trials", text_field="state")
MODE_CODEC = Codec(_encode_mode, _decode_mode)
DIAGNOSTICS_CODEC = Codec(_encode_diagnostics, _decode_diagnostics)
STEP_CODEC = Codec(_encode_step, _decode_step)
SIM_TRIAL_CODEC = Codec(_encode_sim_trial, _decode_sim_trial)
