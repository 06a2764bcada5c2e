"""The state machine of live trials: home the arms, reset the scene, run, record the outcome.

Its methods return services to call in order, counted_trial only if the previous one succeeded. Only
`trial/next` returns a service that starts a motion.
"""

from collections.abc import Callable
from typing import get_args

from aloha_act.common.choices import TrialOutcome
from aloha_act.common.errors import UserError
from aloha_act.control.arms import get_device_name
from aloha_act.evaluation.results import TrialRecord, TrialResults
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Side
from aloha_act.robot.modes import ROLLOUT_MODES, Mode, ModeCause, ModeStatus

PROMPTS = {
    "home": "Stand clear, and press Next to home the arms.",
    "reset": "Set the scene, stand clear, and press Next to run the policy.",
    "running": "Judge the trial: Success, Failure, or Void if the rig was at fault.",
    "done": "All trials are done. Stand clear, and press Next to park.",
}
OUTCOME_SERVICES: dict[str, TrialOutcome] = {
    "trial/success": "success",
    "trial/failure": "failure",
    "trial/void": "fault",
}
POLICY_FAULT_CODES = (
    FaultCode.INVALID_ACTION,
    FaultCode.ACTION_JUMP,
    FaultCode.ACTION_CLAMPED,
    FaultCode.CHUNK_LATE,
    FaultCode.INFERENCE_TIMEOUT,
)
CONTACT_FAULT_CODES = (
    FaultCode.TRACKING_ERROR,
    FaultCode.COLLISION,
    FaultCode.OVERLOAD,
    FaultCode.HARDWARE_ERROR,
)


def is_policy_failure(fault: Fault) -> bool:
    """Return whether the policy sent a bad or late action, or drove a follower into something.

    Repeating such a trial as a rig fault would overstate the success rate.
    """
    is_follower = fault.device in (get_device_name("follower", side) for side in get_args(Side))
    return fault.code in POLICY_FAULT_CODES or (is_follower and fault.code in CONTACT_FAULT_CODES)


class TrialSequencer:
    """The caller updates `is_recording`, `seed` and `loaded_policy_index`."""

    def __init__(
        self, results: TrialResults, bag: str, recorded: bool, on_event: Callable[[str, str], None]
    ) -> None:
        """`on_event` receives an event and a message when a trial begins, ends or is undone."""
        self.results = results
        self.is_recording = False
        self.seed: int | None = None
        self.loaded_policy_index = 0 if len(results.policies) == 1 else None
        self._bag, self._is_recorded, self._on_event = bag, recorded, on_event
        self._status = ModeStatus(Mode.IDLE, 0, ModeCause.STARTING)
        self._active_trial: TrialRecord | None = None

    @property
    def state(self) -> str:
        """A key of `PROMPTS`."""
        if self._active_trial:
            return "running"
        if self.results.active_policy_index is None:
            return "done"
        is_homed = (self._status.mode, self._status.cause) == (Mode.IDLE, ModeCause.HOMED)
        return "reset" if is_homed else "home"

    @property
    def prompt(self) -> str:
        is_homing = self._status.mode is Mode.HOMING or self._status.cause is ModeCause.STARTING
        return "Keep clear while the arms go home." if is_homing else PROMPTS[self.state]

    def on_mode(self, status: ModeStatus) -> list[str]:
        """Begin or end a trial as the mode requires, and return the services to call."""
        state, self._status = self.state, status
        if state == "reset" and status.mode is Mode.POLICY and self.loaded_policy_index is not None:
            start_fields = {"seed": self.seed, "bag": self._bag, "start_ns": status.since_ns}
            self._active_trial = TrialRecord.model_validate(
                {"policy": self.loaded_policy_index, "outcome": "failure"} | start_fields
            )
            self._on_event("running", "")
            return self._start_episode()
        if self._active_trial and status.mode is Mode.TAKEOVER:
            self._active_trial = self._active_trial.model_copy(update={"outcome": "takeover"})
        elif self._active_trial and status.mode is Mode.HOMING:  # a retry is a separate trial
            return self._end_trial("failure", status.since_ns, "sent home")
        elif self._active_trial and status.mode is Mode.FAULT and status.fault:
            # After a takeover the policy has failed already, whatever the rig does next.
            has_failed = self._active_trial.outcome == "takeover" or is_policy_failure(status.fault)
            return self._end_trial(
                "failure" if has_failed else "fault", status.since_ns, status.reason
            )
        return []

    def handle_service(self, service: str, now_ns: int) -> list[str]:
        """Handle a `trial/` service, and return the services to call. Raise UserError to reject."""
        if service in OUTCOME_SERVICES:
            return self._end_trial(OUTCOME_SERVICES[service], now_ns)
        if self._active_trial:
            raise UserError(f"cannot call {service}: a trial is running; report its outcome first")
        return self._handle_next() if service == "trial/next" else self._undo_last_trial()

    def _handle_next(self) -> list[str]:
        if self.state == "done":
            return ["mode/finish"]
        if self._status.mode is not Mode.IDLE:
            raise UserError(
                f"cannot call trial/next: mode is '{self._status.mode.value}', expected 'idle'"
            )
        if self.state == "home":
            return ["mode/home"]
        if self.loaded_policy_index != self.results.active_policy_index:
            raise UserError("the next policy is not ready yet")
        return [*self._start_episode(), "mode/policy"]

    def _start_episode(self) -> list[str]:
        return ["episode/start"] if self._is_recorded and not self.is_recording else []

    def _end_trial(self, outcome: TrialOutcome, now_ns: int, reason: str = "") -> list[str]:
        if (record := self._active_trial) is None:
            raise UserError("no trial is running")
        if record.outcome == "takeover" and outcome != "fault":
            outcome = "takeover"
        trial_number = len(self.results.counted_trials) + 1
        end_fields = {"outcome": outcome, "reason": reason, "end_ns": now_ns}
        attempts = *self.results.attempts, record.model_copy(update=end_fields)
        self.results, self._active_trial = self.results.with_attempts(*attempts), None
        counted = self.results.counted_trials
        success_count = sum(counted_trial.outcome == "success" for counted_trial in counted)
        trial = f"trial {trial_number}" + ("" if record.seed is None else f", seed {record.seed}")
        result = f"{outcome} {reason}".rstrip()
        self._on_event(outcome, f"{trial}: {result}; {success_count} of {len(counted)} so far")
        stop_services = ["mode/stop"] if self._status.mode in ROLLOUT_MODES else []
        return stop_services + ["episode/keep"] * self.is_recording

    def _undo_last_trial(self) -> list[str]:
        if not self.results.attempts:
            raise UserError("there is no outcome to undo")
        if self._status.mode is Mode.FAULT:  # the pedal press may have been meant as an outcome
            raise UserError("the fault has ended the trial; clear it before you undo an outcome")
        *earlier, last = self.results.attempts
        self.results = self.results.with_attempts(*earlier)
        self._on_event("undone", f"the last outcome, {last.outcome}, is undone")
        return []
