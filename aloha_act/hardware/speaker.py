"""Short tunes that signal events to the operator, played by ALSA's `aplay`."""

import subprocess

import numpy as np

from aloha_act.robot.faults import DeviceError

PLAYER = "aplay"
SAMPLE_RATE_HZ = 16_000
NOTE_DURATION_S = 0.09
PLAYBACK_TIMEOUT_S = 2

# Note frequencies in Hz; 0 is a rest. Success rises in pitch, and failure falls or buzzes.
TUNES = {
    "started": (880, 880),
    "kept": (660, 880, 1320),
    "discarded": (660, 440, 330),
    "undone": (880, 660, 880),
    "refused": (220, 220),
    "flagged": (1320, 0, 1320, 0, 1320),
    "failed": (220, 0, 220, 0, 220, 220),
    "takeover": (440, 880),
    "handback": (880, 440),
}


def play_tune(tune: str) -> None:
    """Play `TUNES[tune]`. Blocks until it ends, so call it outside time-critical processes."""
    seconds = np.arange(int(SAMPLE_RATE_HZ * NOTE_DURATION_S)) / SAMPLE_RATE_HZ
    notes = np.sin(2 * np.pi * np.outer(TUNES[tune], seconds)) * np.hanning(len(seconds))
    command = [PLAYER, "-q", "-t", "raw", "-f", "S16_LE", "-c", "1", "-r", str(SAMPLE_RATE_HZ)]
    samples = (notes * 12_000).astype("<i2").tobytes()
    try:
        subprocess.run(
            command, input=samples, capture_output=True, timeout=PLAYBACK_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise DeviceError(f"cannot play the tune '{tune}': {error}") from None
