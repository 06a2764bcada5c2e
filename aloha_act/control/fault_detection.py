"""Decides which faults stop the arms in each mode, and which devices each request requires."""

from collections.abc import Mapping

from aloha_act.common.clock import to_ns
from aloha_act.control.arms import RigArms
from aloha_act.control.liveness import Liveness
from aloha_act.control.policy_commands import POLICY_DEVICE, PolicyCommandBuffer
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import RAMP_MODES, Mode, ModeStatus, Request

BAG_DEVICE = "bag"
RECOVERY_NS = to_ns(5)  # after a clear, for the leaders to reopen their ports and reboot servos


class FaultDetector:
    """Reads the state of the arms, the policy and the bridge, and modifies none of it."""

    def __init__(
        self,
        arms: RigArms,
        policy: PolicyCommandBuffer | None,
        liveness: Liveness,
        device_faults: Mapping[str, Fault | None],
    ) -> None:
        """`policy` is None in a teleop run. `device_faults` is kept up to date by the caller."""
        self._arms, self._policy, self._liveness = arms, policy, liveness
        self._device_faults = device_faults

    def detect_fault(self, mode: Mode, is_starting: bool, now_ns: int) -> Fault | None:
        """Return the first fault that must latch on this tick.

        In mode `policy` the leaders are checked too: a stale one does not delay the policy, but
        an operator who relies on takeover must not lose it unnoticed.
        """
        if mode in RAMP_MODES and (fault := self._liveness.check_middleware(now_ns)):
            return fault
        for arm in self._arms.all if mode is Mode.POLICY else self._arms.get_required(mode):
            if arm.is_timed_out(now_ns) and not is_starting:
                return self._get_timeout_fault(arm.name)
            if fault := arm.detect_fault():
                return fault
            if mode in RAMP_MODES and arm.is_blocked:
                return Fault(FaultCode.COLLISION, arm.name)
        return self._detect_policy_timeout(now_ns) if mode is Mode.POLICY else None

    def detect_idle_fault(self, status: ModeStatus, now_ns: int) -> Fault | None:
        """Return the fault of an arm that failed in `idle`, where it does not prevent parking."""
        if status.mode is not Mode.IDLE or now_ns - status.since_ns < RECOVERY_NS:
            return None
        timed_out = (arm.name for arm in self._arms.all if arm.is_timed_out(now_ns))
        return next(map(self._get_timeout_fault, filter(self._device_faults.get, timed_out)), None)

    def find_unavailable_input(
        self, request: Request, is_starting: bool, now_ns: int
    ) -> Fault | None:
        """Return the fault of the first device that `request` requires and that is not ready."""
        if request in (Request.STOP, Request.PARK, Request.FINISH, Request.SHUTDOWN):
            return None
        if is_starting and (fault := self._device_faults.get(BAG_DEVICE)):
            return fault.with_device(BAG_DEVICE)
        requires_policy = request not in (Request.CLEAR, Request.TAKEOVER)
        if requires_policy and (fault := self._detect_policy_timeout(now_ns)):
            return fault
        arms = self._arms.followers.values() if request is Request.CLEAR else self._arms.all
        stale = (arm.name for arm in arms if not arm.has_recent_state(now_ns))
        return next(map(self._get_timeout_fault, stale), None)

    def _detect_policy_timeout(self, now_ns: int) -> Fault | None:
        if self._policy and self._policy.is_timed_out(now_ns):
            return self._get_timeout_fault(POLICY_DEVICE)
        return None

    def _get_timeout_fault(self, device: str) -> Fault:
        """Return the cause that a timed-out `device` reported, or else the timeout itself."""
        code = FaultCode.POLICY_TIMEOUT if device == POLICY_DEVICE else FaultCode.ARM_TIMEOUT
        return (self._device_faults.get(device) or Fault(code)).with_device(device)
