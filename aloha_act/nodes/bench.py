"""The virtual rig's servos: pseudo-terminals for the real driver, backed by the simulator."""

from functools import partial

import numpy as np

from aloha_act.hardware.arms import get_virtual_port_path
from aloha_act.protocol import topics
from aloha_act.protocol.node_settings import BenchSettings
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.priority import SERVO_PRIORITY
from aloha_act.ros.process import run_node
from aloha_act.ros.world_host import WorldHost
from aloha_act.sim.virtual_hardware import VirtualHardware


class BenchNode(RigNode[BenchSettings]):
    priority = SERVO_PRIORITY

    def __init__(self) -> None:
        super().__init__("bench", BenchSettings)
        get_port_path = partial(get_virtual_port_path, self.settings.run)
        self._port_directory = get_port_path("follower", self.rig.sides[0]).parent
        self._port_directory.mkdir(mode=0o700)
        self._host = WorldHost(self, self.settings.seed)
        self._hardware = VirtualHardware(self.rig, self._host.live, get_port_path)
        self._bridge = BridgeMonitor(self)
        self.subscribe_topic(
            topics.SIM_HANDS,
            lambda message: self._hardware.set_manual_target(np.array(message.position)),
        )
        # Between the bridge's ticks, so it reads the latest step and its setpoints reach the next.
        tick_ns = self.description.tick_ns
        self.create_periodic_task(tick_ns, self._step_hardware, phase_ns=tick_ns // 2)

    def _step_hardware(self, now_ns: int) -> None:
        self._hardware.step(now_ns)
        self._host.publish_world()

    def is_done(self) -> bool:
        return self._bridge.can_exit()

    def close(self) -> int:
        self._hardware.close()
        self._port_directory.rmdir()
        return 0


def main() -> None:
    run_node(BenchNode)
