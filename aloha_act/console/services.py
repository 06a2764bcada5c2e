"""The services that the console offers for a graph, and which of them can succeed now."""

from aloha_act.console.live_state import LiveState
from aloha_act.robot.modes import TRANSITIONS, Request

STOP_SERVICES = ("mode/stop", "replay/pause")
REPLAY_SERVICES = ["replay/pause", "replay/resume", "replay/step"]
# For each service, the states of its node in which it can succeed.
EPISODE_SERVICE_STATES = {
    "episode/start": ("ready",),
    "episode/keep": ("recording",),
    "episode/discard": ("recording",),
    "episode/undo": ("ready",),
}
TRIAL_SERVICE_STATES = {
    "trial/next": ("home", "reset", "done"),
    "trial/success": ("running",),
    "trial/failure": ("running",),
    "trial/void": ("running",),
    "trial/undo": ("home", "reset", "done"),
}


def list_services(graph: str, takeover: bool, recorded: bool, trials: bool) -> list[str]:
    """Return the services of `graph`. With `trials`, the trials node controls the episodes."""
    if graph == "replay":
        return REPLAY_SERVICES
    control_modes = ["teleop"] if graph == "teleop" else ["policy", *["takeover"] * takeover]
    modes = [f"mode/{name}" for name in ("stop", *control_modes, "home", "clear", "park", "finish")]
    return [
        *modes,
        *(TRIAL_SERVICE_STATES if trials else EPISODE_SERVICE_STATES if recorded else ()),
    ]


def is_service_applicable(service: str, live_state: LiveState) -> bool:
    """Return whether to enable the button of `service`. Its server may still reject the call."""
    group, verb = service.split("/")
    if group == "replay":
        return True
    if group == "mode":
        return (
            live_state.mode_status is not None
            and live_state.mode_status.value.mode in TRANSITIONS[Request(verb)]
        )
    if service == "episode/undo" and not (live_state.episode and live_state.episode.undo):
        return False
    status = live_state.episode if group == "episode" else live_state.trials
    return (
        status is not None
        and status.state in (EPISODE_SERVICE_STATES | TRIAL_SERVICE_STATES)[service]
    )
