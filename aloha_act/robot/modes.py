"""The modes of the rig, and the transitions that requests cause."""

from dataclasses import dataclass
from enum import Enum

from aloha_act.robot.faults import Fault

MODE_REPEAT_PERIOD_S = 0.2  # the bridge repeats an unchanged mode, as a heartbeat


class Mode(Enum):
    IDLE = "idle"
    HOMING = "homing"
    ENGAGING = "engaging"  # the leaders hold the followers' pose until their grippers are squeezed
    TELEOP = "teleop"
    POLICY = "policy"
    TAKEOVER = "takeover"  # the leaders are in control during a rollout
    PARKING = "parking"
    FAULT = "fault"
    ENDED = "ended"


class Request(Enum):
    """Each is a service under `mode/`."""

    HOME = "home"
    TELEOP = "teleop"
    POLICY = "policy"  # also returns control to the policy after a takeover
    TAKEOVER = "takeover"
    STOP = "stop"
    CLEAR = "clear"
    PARK = "park"
    FINISH = "finish"  # park, then end the run
    SHUTDOWN = "shutdown"  # a finish that no user requested: after a stop, it ends without parking


class ModeCause(Enum):
    """Why the rig is in its mode. The value is the text that users see."""

    NONE = ""
    STARTING = "waiting to start"
    HOMED = "at the start pose"
    STOPPED = "stopped"
    CLEARED = "cleared"
    PARKED = "parked, torque off"


@dataclass(frozen=True)
class ModeStatus:
    mode: Mode
    since_ns: int
    cause: ModeCause = ModeCause.NONE
    fault: Fault | None = None  # the latched fault, or what the start is waiting for

    @property
    def reason(self) -> str:
        """The cause and the fault as text, for display only."""
        return ": ".join(filter(None, [self.cause.value, str(self.fault or "")]))


# The leaders' torque is disabled, and the followers track them.
LEADER_CONTROLLED_MODES = (Mode.TELEOP, Mode.TAKEOVER)
ROLLOUT_MODES = (Mode.POLICY, Mode.TAKEOVER)
ACTIVE_MODES = (Mode.TELEOP, *ROLLOUT_MODES)
RAMP_MODES = (Mode.HOMING, Mode.ENGAGING, Mode.PARKING)  # the bridge is the command source
_OPERATIONAL_MODES = (Mode.IDLE, Mode.HOMING, Mode.ENGAGING, *ACTIVE_MODES, Mode.PARKING)

TRANSITIONS: dict[Request, dict[Mode, Mode]] = {
    Request.HOME: dict.fromkeys((Mode.IDLE, Mode.ENGAGING, *ACTIVE_MODES), Mode.HOMING),
    Request.TELEOP: {Mode.IDLE: Mode.ENGAGING},
    Request.POLICY: dict.fromkeys((Mode.IDLE, Mode.TAKEOVER), Mode.POLICY),
    Request.TAKEOVER: {Mode.POLICY: Mode.TAKEOVER},
    Request.STOP: {**dict.fromkeys(_OPERATIONAL_MODES, Mode.IDLE), Mode.FAULT: Mode.FAULT},
    Request.CLEAR: {Mode.FAULT: Mode.IDLE},
    Request.PARK: dict.fromkeys(_OPERATIONAL_MODES, Mode.PARKING),
    Request.FINISH: {**dict.fromkeys(_OPERATIONAL_MODES, Mode.PARKING), Mode.FAULT: Mode.ENDED},
    Request.SHUTDOWN: {**dict.fromkeys(_OPERATIONAL_MODES, Mode.PARKING), Mode.FAULT: Mode.ENDED},
}
