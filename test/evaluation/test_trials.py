"""Trials against the real supervisor, on ideal arms and an integer clock."""

import json

import numpy as np
import pytest
from support.supervisor_harness import HOME, SupervisorHarness

from aloha_act.common.errors import UserError
from aloha_act.evaluation.results import TrialRecord, TrialResults
from aloha_act.evaluation.trials import TrialSequencer
from aloha_act.recording.inputs import InputContext
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, Request


class TrialHarness(SupervisorHarness):
    def __init__(self, results, recorded=False):
        super().__init__(teleop=False, takeover=True)
        self.trials, self.called_services = TrialSequencer(results, "bag", recorded, print), []
        self.policy = lambda _: HOME + 0.05 if self.mode is Mode.POLICY else None
        self.step_until_homed()

    def step(self, ticks=1):
        for _ in range(ticks):
            super().step()
            self.call_services(self.trials.on_mode(self.supervisor.status))

    def call_services(self, services):
        for service in services:
            self.called_services.append(service)
            kind, name = service.split("/")
            if kind == "mode":
                assert not self.send_request(Request(name))
            else:
                self.trials.is_recording = name == "start"

    def press_button(self, name):
        self.call_services(self.trials.handle_service(f"trial/{name}", self.now_ns))
        self.step(3)

    def start_trial(self):
        if self.trials.state == "home":
            self.press_button("next")
            self.step_until_homed()
        self.trials.loaded_policy_index = self.trials.results.active_policy_index
        self.press_button("next")
        assert (self.trials.state, self.mode) == ("running", Mode.POLICY)
        return self

    def get_outcomes(self):
        return [record.outcome for record in self.trials.results.attempts]


def create_results(each=2, policies=("a",), **fields):
    return TrialResults(policies=policies, each=each, **fields)


def test_every_motion_requires_a_button_press_and_an_outcome_stops_the_arms():
    harness = TrialHarness(create_results(), recorded=True)
    for button, state, calls in [
        ("next", "reset", ["episode/start", "mode/policy"]),
        ("success", "running", ["mode/stop", "episode/keep"]),
        ("next", "home", ["mode/home"]),
        ("next", "reset", ["episode/start", "mode/policy"]),
        ("failure", "running", ["mode/stop", "episode/keep"]),
        ("next", "done", ["mode/finish"]),
    ]:
        harness.step(30)
        last_tick, harness.called_services = harness.get_last_setpoint_tick(), []
        harness.step(100)
        assert (harness.trials.state, harness.called_services) == (state, [])
        assert state == "running" or harness.get_last_setpoint_tick() == last_tick
        harness.press_button(button)
        assert harness.called_services == calls
    assert harness.get_outcomes() == ["success", "failure"]


def overheat_follower(harness):
    harness.followers["left"].state_fields = {"temperature": np.full(7, 75)}


def block_follower(harness):
    harness.followers["left"].position[0] += 0.7
    harness.followers["left"].is_blocked = True


def take_over_then_overheat(harness):
    harness.send_request(Request.TAKEOVER)
    harness.step()
    overheat_follower(harness)


def create_action_injector(action):
    return lambda harness: setattr(harness, "policy", lambda _: action)


@pytest.mark.parametrize(
    ("inject_fault", "outcome"),
    [
        (overheat_follower, "fault"),
        (lambda harness: setattr(harness, "policy", None), "fault"),
        (lambda harness: setattr(harness.leaders["left"], "is_unresponsive", True), "fault"),
        (create_action_injector(HOME * np.nan), "failure"),
        (create_action_injector(HOME + 1), "failure"),
        (
            create_action_injector(HOME + 0.55 * np.eye(14)[2]),
            "failure",
        ),  # beyond the elbow's limit
        (block_follower, "failure"),
        (take_over_then_overheat, "takeover"),
    ],
)
def test_a_rig_fault_is_repeated_but_one_that_the_policy_caused_counts(inject_fault, outcome):
    harness = TrialHarness(create_results()).start_trial()
    inject_fault(harness)
    harness.step_until(lambda: harness.mode is Mode.FAULT)
    assert harness.get_outcomes() == [outcome]
    assert harness.trials.results.compute_summary()[0]["trials"] == (outcome != "fault")
    with pytest.raises(UserError, match="mode is 'fault', expected 'idle'"):
        harness.press_button("next")
    with pytest.raises(UserError, match="clear it before you undo"):
        harness.press_button("undo")


@pytest.mark.parametrize(
    ("device", "code", "outcome"),
    [
        ("policy", FaultCode.INVALID_ACTION, "failure"),
        ("policy", FaultCode.CHUNK_LATE, "failure"),
        ("policy", FaultCode.INFERENCE_TIMEOUT, "failure"),
        ("policy", FaultCode.STALE_FRAME, "fault"),
        ("policy", FaultCode.SERVER_ERROR, "fault"),
        ("left follower", FaultCode.OVERLOAD, "failure"),
        ("left follower", FaultCode.INPUT_VOLTAGE, "fault"),
        ("left leader", FaultCode.OVERLOAD, "fault"),
    ],
)
def test_the_fault_code_decides_the_outcome_whatever_the_message(device, code, outcome):
    harness = TrialHarness(create_results()).start_trial()
    fault = Fault(code, detail="the policy sent an overload")
    harness.supervisor.device_faults[device] = fault
    if device == "policy":
        harness.policy = None
    elif device == "left leader":
        harness.leaders["left"].is_unresponsive = True
    else:
        harness.followers["left"].state_fields = {"fault": fault}
    harness.step_until(lambda: harness.mode is Mode.FAULT)
    assert harness.get_outcomes() == [outcome]


def test_a_retry_is_a_separate_trial():
    harness = TrialHarness(create_results()).start_trial()
    harness.send_request(Request.HOME)
    harness.step_until_homed()
    harness.start_trial().press_button("success")
    assert harness.get_outcomes() == ["failure", "success"]


def test_a_takeover_is_no_success_and_an_outcome_can_be_undone():
    harness = TrialHarness(create_results()).start_trial()
    for request in (Request.TAKEOVER, Request.POLICY, Request.STOP):
        harness.send_request(request)
        harness.step(3)
    with pytest.raises(UserError, match="a trial is running"):
        harness.press_button("next")
    harness.press_button("success")
    harness.start_trial().press_button("void")
    harness.start_trial().press_button("success")
    assert (harness.get_outcomes(), harness.trials.state) == (
        ["takeover", "fault", "success"],
        "done",
    )
    harness.press_button("undo")
    assert (harness.get_outcomes(), harness.trials.state) == (["takeover", "fault"], "home")
    with pytest.raises(UserError, match="no trial"):
        harness.press_button("success")


def test_policies_alternate_blind_and_an_interrupted_series_resumes(tmp_path):
    path, initial = tmp_path / "trials.json", create_results(4, ("a", "b", "c"), shuffle=1)
    harness = TrialHarness(initial)
    with pytest.raises(UserError, match="not ready"):
        harness.press_button("next")
    for index in range(12):
        if index == 5:
            harness.start_trial().trials.results.save_json(path)
            harness = TrialHarness(create_results(4, initial.policies).resume_from(path))
        assert {row["policy"] for row in harness.trials.results.compute_summary()} == {""}
        harness.start_trial().press_button(
            "success" if harness.trials.loaded_policy_index == 1 else "failure"
        )
    final = harness.trials.results
    rounds = np.reshape([record.policy for record in final.attempts], (4, 3))
    assert (np.sort(rounds) == [0, 1, 2]).all() and len(np.unique(rounds, axis=0)) > 1
    assert {row["policy"]: row["rate"] for row in final.compute_summary()} == {
        "a": 0,
        "b": 1,
        "c": 0,
    }
    with pytest.raises(UserError, match="holds trials of a and b and c, not of a"):
        create_results().resume_from(path)
    path.write_text("[1]")
    with pytest.raises(UserError, match="cannot be read"):
        initial.resume_from(path)


def test_the_report_gives_the_interval_and_counts_faults_and_takeovers_separately(tmp_path):
    outcomes = ["success"] * 20 + ["failure"] * 3 + ["takeover"] * 2 + ["fault"] * 4
    final = create_results(25).with_attempts(
        *(TrialRecord(policy=0, outcome=outcome) for outcome in outcomes)
    )
    assert final.format_summary() == [
        "a: 20 of 25, 80% (95% interval 61% to 91%); takeovers 2, rig faults 4"
    ]
    final.save_json(tmp_path / "trials.json")
    (row,) = json.loads((tmp_path / "trials.json").read_text())["tally"]
    assert row["interval"] == pytest.approx([0.6087, 0.9114], abs=1e-4)


@pytest.mark.parametrize(
    ("context", "services"),
    [
        (InputContext(Mode.TELEOP), "episode/start episode/undo mode/takeover"),
        (InputContext(Mode.TELEOP, True), "episode/keep episode/discard mode/takeover"),
        (InputContext(Mode.IDLE, False, "reset"), "trial/next trial/undo mode/takeover"),
        (InputContext(Mode.TAKEOVER, True, "running"), "trial/success trial/failure mode/policy"),
    ],
)
def test_each_switch_maps_to_a_service_by_context(context, services):
    switches = ("accept", "reject", "takeover", "stop")
    assert [*map(context.get_service, switches)] == [*services.split(), "mode/stop"]
