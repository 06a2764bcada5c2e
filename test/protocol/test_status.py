"""The status codecs against the text of bag format version 1."""

import json

import pytest
from support.constants import JOINT_NAMES, RATE_HZ

from aloha_act.common.errors import UserError
from aloha_act.inference.runner import StepRecord
from aloha_act.protocol import topics
from aloha_act.protocol.codec import RawStatus
from aloha_act.protocol.status import (
    Diagnostics,
    EpisodeStatus,
    PolicyInfo,
    PolicySummary,
    RunInfo,
    TrialsStatus,
    TrialSummary,
)
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.modes import Mode, ModeCause, ModeStatus
from aloha_act.robot.rig import load_rig
from aloha_act.sim.trial import Trial

RIG = load_rig("sim")
CASES = [
    (
        topics.SETTINGS,
        RunInfo(1, RIG, teleop=True),
        ("settings", ""),
        {
            "format_version": "1",
            "rig": RIG.model_dump_json(),
            "teleop": "True",
            "takeover": "False",
            "description": RIG.description.model_dump_json(),
        },
    ),
    (
        topics.MODE,
        ModeStatus(Mode.IDLE, 7, ModeCause.HOMED),
        ("mode", "idle"),
        {"reason": "at the start pose", "since_ns": "7", "cause": "homed"},
    ),
    (
        topics.EPISODE,
        EpisodeStatus("ready", 2, None, ["late"], "keep", "kept", "saved", 9),
        ("episode", "ready"),
        {"kept": "2", "wanted": "", "flags": '["late"]', "undo": "keep", "event": "kept"}
        | {"news": "saved", "until_ns": "9"},
    ),
    (
        topics.TRIALS,
        TrialsStatus(
            "home",
            blind=True,
            tally=[PolicySummary("A", "", 1, 1, 0, 0, 0, 1.0, (0.2, 1.0))],
            attempts=[TrialSummary("A", "b.html", "success", bag="b", start_ns=2**62 + 1)],
        ),
        ("trials", "home"),
        {
            "prompt": "",
            "number": "1",
            "total": "",
            "results": "",
            "event": "",
            "news": "",
            "turn": "0",
            "blind": "True",
            "tally": '[{"label": "A", "policy": "", "trials": 1, "successes": 1, "failures": 0, '
            '"takeovers": 0, "faults": 0, "rate": 1.0, "interval": [0.2, 1.0]}]',
            "attempts": '[{"label": "A", "report": "b.html", "outcome": "success", "reason": "", '
            '"seed": null, "bag": "b", "start_ns": 4611686018427387905, "end_ns": 0}]',
        },
    ),
    (
        topics.POLICY_SETTINGS,
        PolicyInfo("cups", "", "legacy", "", True, "rtc", 10, {"top": 0.08}, "torch", 2, ["size"]),
        ("policy", ""),
        {"checkpoint": "cups", "prompt": "", "gripper": "legacy", "weights_sha256": ""}
        | {"takes_prefix": "True", "executor": "rtc", "execution_horizon": "10"}
        | {"max_frame_ages": '{"top": 0.08}', "engine": "torch", "threads": "2"}
        | {"differences": '["size"]', "turn": "0"},
    ),
    (
        topics.POLICY_STEP,
        StepRecord(0, 5, {"top": 3}, [1, 2], None),
        ("step", ""),
        {"first_tick": "5", "frames": '{"top": 3}', "arrived": "[1, 2]"},
    ),
    (
        topics.SIM_TRIAL,
        Trial(3, 4, 4),
        ("trial", "held"),
        {"seed": "3", "stage": "4", "best_stage": "4"},
    ),
    (
        topics.DIAGNOSTICS,
        Diagnostics("follower", None, {"ticks": 50, "left_temperature": 31.0, "error": "nan"}),
        ("follower", ""),
        {"ticks": "50", "left_temperature": "31.0", "error": "nan"},
    ),
]


@pytest.mark.parametrize(
    ("topic", "value", "header", "texts"), CASES, ids=[c[0].name for c in CASES]
)
def test_a_status_has_the_stored_text_and_ignores_unknown_keys(topic, value, header, texts):
    encoded = topic.codec.encode(value)
    assert encoded == RawStatus(*header, texts) and list(encoded.values) == list(texts)
    assert topic.codec.decode(encoded) == value
    assert topic.codec.decode(RawStatus(*header, texts | {"fault_future": "1"})) == value


@pytest.mark.parametrize(
    ("texts", "expected"),
    [({}, "'seed' is missing"), ({"seed": "x"}, "'seed' .* is 'x', expected int")],
)
def test_an_error_names_the_key(texts, expected):
    with pytest.raises(UserError, match=expected):
        topics.SIM_TRIAL.codec.decode(RawStatus("trial", "", texts))


def decode_run_info(**texts):
    required = {"format_version": "1", "rig": RIG.model_dump_json()}
    return topics.SETTINGS.codec.decode(RawStatus("settings", "", required | texts))


def test_settings_without_a_description_are_those_of_aloha():
    description = decode_run_info().description
    assert (description.joint_names, description.rate_hz) == (JOINT_NAMES, RATE_HZ)


def test_unknown_keys_inside_the_rig_and_the_description_are_ignored():
    expected = RobotDescription(groups=RIG.description.groups[1:], rate_hz=30)
    rig, description = RIG.model_dump(mode="json"), expected.model_dump(mode="json")
    for section in (rig, rig["safety"], description, description["groups"][0]):
        section["future"] = 1
    run_info = decode_run_info(rig=json.dumps(rig), description=json.dumps(description))
    assert (run_info.rig, run_info.description) == (RIG, expected)


def test_an_unknown_key_inside_a_trial_summary_is_ignored():
    texts = {"attempts": '[{"label": "A", "report": "", "outcome": "success", "future": 1}]'}
    status = topics.TRIALS.codec.decode(RawStatus("trials", "home", texts))
    assert status.attempts == [TrialSummary("A", "", "success")]
