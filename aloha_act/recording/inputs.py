"""Maps a pedal switch or a gesture to the service that it calls."""

from dataclasses import dataclass

from aloha_act.robot.modes import Mode
from aloha_act.robot.rig import Switch

EPISODE_SERVICES = ("episode/start", "episode/keep", "episode/discard", "episode/undo")
TRIAL_SERVICES = ("trial/next", "trial/success", "trial/failure", "trial/void", "trial/undo")
SERVICES = ("mode/stop", "mode/takeover", "mode/policy", *EPISODE_SERVICES, *TRIAL_SERVICES)


@dataclass
class InputContext:
    """The state of the rig that decides what a switch does."""

    mode: Mode = Mode.IDLE
    is_recording: bool = False
    trial_state: str = ""  # empty where there are no trials

    def get_service(self, switch: Switch) -> str:
        if switch == "stop":
            return "mode/stop"
        if switch == "takeover":
            return "mode/policy" if self.mode is Mode.TAKEOVER else "mode/takeover"
        if self.trial_state == "running":
            accept, reject = "trial/success", "trial/failure"
        elif self.trial_state:
            accept, reject = "trial/next", "trial/undo"
        elif self.is_recording:
            accept, reject = "episode/keep", "episode/discard"
        else:
            accept, reject = "episode/start", "episode/undo"
        return accept if switch == "accept" else reject
