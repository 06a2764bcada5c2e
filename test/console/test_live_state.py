from types import SimpleNamespace

import numpy as np
import pytest
from support.rigs import write_rig

from aloha_act.common.clock import Stamped
from aloha_act.console.live_state import LiveState
from aloha_act.protocol.status import Diagnostics, PolicyInfo, TrialsStatus
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.rig import load_rig

MILLISECOND_NS = 1_000_000


@pytest.fixture
def clock():
    return SimpleNamespace(ns=0)


@pytest.fixture
def live_state(clock):
    return LiveState(load_rig("sim"), "rollout", lambda: clock.ns)


def test_stale_values_are_omitted_and_a_request_expires(live_state, clock):
    live_state.mode_status = Stamped(0, ModeStatus(Mode.POLICY, 0))
    live_state.joints["follower"] = Stamped(0, np.array([np.nan, *np.ones(13)]))
    live_state.on_diagnostics(
        0, Diagnostics("camera top", Fault(FaultCode.CAMERA_ERROR, detail="no frames"))
    )
    state = live_state.get_state()
    assert state["mode"]["text"] == "policy" and state["follower"][:2] == [None, 1]
    assert [alarm["text"] for alarm in state["alarms"]] == ["camera top: no frames"]
    assert live_state.is_requested("state")
    clock.ns = 3000 * MILLISECOND_NS
    assert not live_state.is_requested("state")
    state = live_state.get_state()
    assert (state["mode"], state["follower"], state["alarms"]) == (None, None, [])


def test_the_tick_rate_is_that_of_the_last_report(live_state):
    for ticks, missed in [(1000, 0), (1040, 10)]:
        live_state.on_diagnostics(
            0, Diagnostics("follower", None, {"ticks": ticks, "missed_ticks": missed})
        )
    assert live_state.get_state()["tickHz"] == 40


def test_only_the_future_of_a_chunk_is_shown(live_state, clock):
    live_state.joints["chunk"] = Stamped(0, np.arange(100.0)[:, None] + np.zeros(14))
    clock.ns = 500 * MILLISECOND_NS
    remaining = live_state.get_state()["chunk"]
    assert len(remaining) == 14 and (remaining[0][0], remaining[0][-1]) == (25, 99)
    clock.ns = 2000 * MILLISECOND_NS
    assert live_state.get_state()["chunk"] is None


def test_a_chunk_advances_at_the_rate_of_the_rig(tmp_path):
    rig = load_rig(write_rig(tmp_path, ("right",), 30))
    live_state = LiveState(rig, "rollout", lambda: 500 * MILLISECOND_NS)
    live_state.joints["chunk"] = Stamped(0, np.arange(100.0)[:, None] + np.zeros(7))
    assert [joint[0] for joint in live_state.get_state()["chunk"]] == [15] * 7


def test_differences_from_training_are_shown_unless_they_could_unblind_a_trial(live_state):
    trials = LiveState(live_state.rig, "rollout", live_state.now_ns, trials=True)
    for state in (live_state, trials):
        state.policy = PolicyInfo(checkpoint="cups", differences=["size"])
    state = live_state.get_state()
    assert state["differences"] == ["size"] and "cups" not in str(state)
    assert trials.get_state()["differences"] == []  # until a status says whether they are blind
    for blind, expected in {True: [], False: ["size"]}.items():
        trials.trials = TrialsStatus("reset", blind=blind)
        assert trials.get_state()["differences"] == expected


def test_a_fault_is_listed_once_with_the_advice_for_its_cause(live_state):
    fault = Fault(FaultCode.PORT_DISCONNECTED)
    live_state.mode_status = Stamped(
        0, ModeStatus(Mode.FAULT, 0, fault=fault.with_device("left leader"))
    )
    live_state.on_diagnostics(0, Diagnostics("left leader", fault))
    (alarm,) = live_state.get_state()["alarms"]
    assert "USB cable back in" in alarm["advice"]
