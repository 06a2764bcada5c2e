"""Calls the service of each foot switch, and reopens a pedal that was disconnected."""

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import UserError
from aloha_act.hardware.pedal import Pedal
from aloha_act.protocol import topics
from aloha_act.protocol.node_settings import PedalNodeSettings
from aloha_act.protocol.status import EpisodeStatus, TrialsStatus
from aloha_act.recording.inputs import SERVICES, InputContext
from aloha_act.robot.faults import DeviceError, Fault, FaultCode
from aloha_act.robot.modes import ModeStatus
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.trigger_clients import TriggerClients

POLL_PERIOD_NS = to_ns(0.02)


class PedalNode(RigNode[PedalNodeSettings]):
    def __init__(self) -> None:
        super().__init__("pedal", PedalNodeSettings)
        if self.rig.pedal is None:
            raise UserError("the rig file has no 'pedal' section")
        self._pedal_settings = self.rig.pedal
        self._switches = {code: switch for switch, code in self._pedal_settings.switches.items()}
        self._pedal: Pedal | None = None
        self._fault: Fault | None = None
        self._input_context = InputContext()
        self._bridge = BridgeMonitor(self)
        self._triggers = TriggerClients(self, SERVICES)
        self.subscribe_status(topics.MODE, self._on_mode)
        self.subscribe_status(topics.EPISODE, self._on_episode)
        self.subscribe_status(topics.TRIALS, self._on_trials)
        self.create_periodic_task(POLL_PERIOD_NS, self._poll_pedal)

    def _on_mode(self, status: ModeStatus) -> None:
        self._input_context.mode = status.mode

    def _on_episode(self, status: EpisodeStatus) -> None:
        self._input_context.is_recording = status.is_recording

    def _on_trials(self, status: TrialsStatus) -> None:
        self._input_context.trial_state = status.state

    def _poll_pedal(self, now_ns: int) -> None:
        try:
            self._pedal = self._pedal or Pedal(self._pedal_settings)
            for code in self._pedal.read_key_presses(now_ns):
                self._on_key_press(code)
            self._fault = None
        except DeviceError as error:
            if not self._fault:
                self.log.error(str(error))
            self._fault = Fault(FaultCode.PEDAL_ERROR, detail=str(error))
            self.close()
        self.publish_diagnostics("pedal", self._fault, dict)

    def _on_key_press(self, code: int) -> None:
        if switch := self._switches.get(code):
            self._triggers.call_service(self._input_context.get_service(switch))
        else:
            self.log.warning(f"the key code {code} is not among the rig file's pedal.switches")

    def is_done(self) -> bool:
        """Outlive the bridge, so that Stop works while the arms park."""
        return self._bridge.can_exit()

    def close(self) -> int:
        if self._pedal:
            self._pedal.close()
        self._pedal = None
        return 0


def main() -> None:
    run_node(PedalNode)
