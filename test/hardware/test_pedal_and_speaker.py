import numpy as np
import pytest
from support.pedal import PipePedal

from aloha_act.common.clock import to_ns
from aloha_act.hardware import speaker
from aloha_act.hardware.pedal import Pedal
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import PedalSettings


def test_every_switch_except_stop_is_debounced(tmp_path):
    with PipePedal(tmp_path / "pedal") as pipe:
        pedal = Pedal(PedalSettings(device=str(pipe.path), switches={"accept": 46, "stop": 48}))
        assert pedal.read_key_presses(0) == []
        for seconds, expected_codes in [(0, [46, 48]), (0.2, [48]), (1, [46, 48])]:
            pipe.press_key(46)
            pipe.press_key(48)
            assert pedal.read_key_presses(to_ns(seconds)) == expected_codes
    with pytest.raises(DeviceError, match="gives no input events"):
        pedal.read_key_presses(0)
    pedal.close()


def test_a_missing_pedal_and_a_duplicate_key_code_are_reported(tmp_path):
    with pytest.raises(DeviceError, match="nowhere: No such file"):
        Pedal(PedalSettings(device=str(tmp_path / "nowhere")))
    with pytest.raises(ValueError, match="same key code"):
        PedalSettings(device="x", switches={"accept": 30, "stop": 30})


def test_tune_pitch_direction_and_missing_player_error(tmp_path, monkeypatch):
    monkeypatch.setattr(speaker, "PLAYER", str(player := tmp_path / "aplay"))
    with pytest.raises(DeviceError, match="cannot play the tune 'kept'"):
        speaker.play_tune("kept")
    player.write_text('#!/bin/sh\ncat > "$0.raw"\n')
    player.chmod(0o755)
    for tune, direction in [("kept", 1), ("discarded", -1)]:
        speaker.play_tune(tune)
        notes = np.fromfile(f"{player}.raw", "<i2").reshape(3, -1)
        pitches = np.abs(np.fft.rfft(notes)).argmax(axis=1)
        assert (np.sign(np.diff(pitches)) == direction).all()
