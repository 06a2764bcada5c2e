import numpy as np
import pytest
from support.constants import GRIPPERS
from support.supervisor_harness import RIG

from aloha_act.control.trajectories import Playback

ACTIONS = np.repeat([[1.0] * 7 + [-0.3] * 7], 40, axis=0) + np.arange(40)[:, None] / 100


def compute_peak_speed(setpoint, commands):
    return np.delete(np.abs(np.diff([setpoint, *commands], axis=0)), GRIPPERS, axis=1).max() * 50


def test_a_slow_ramp_leads_to_every_action_in_turn_and_the_last_is_held():
    playback, setpoint = Playback(ACTIONS, RIG), np.zeros(14)
    ticks = playback.start(1000, setpoint)
    commands = [playback.get_action(1000 + step) for step in range(ticks - 1)]
    assert not playback.is_finished
    commands.append(playback.get_action(1000 + ticks - 1))
    assert np.array_equal(commands[-40:], ACTIONS) and playback.is_finished
    assert compute_peak_speed(setpoint, commands[:-39]) == pytest.approx(0.6, abs=0.01)
    assert (playback.get_action(9999) == ACTIONS[-1]).all()


def test_a_restart_ramps_to_the_last_action_played():
    playback = Playback(ACTIONS, RIG)
    playback.get_action(playback.start(0, np.zeros(14)) - 15)
    ticks = playback.start(5000, setpoint := ACTIONS[25] - 0.5)
    commands = [playback.get_action(5000 + step) for step in range(ticks)]
    assert np.array_equal(commands[-15:], ACTIONS[25:])
    assert compute_peak_speed(setpoint, commands) <= 0.6
