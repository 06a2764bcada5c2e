"""Virtual Dynamixel arms behind pseudo-terminals, for running the real driver with no robot.

No code or table is shared with the driver or the arm models, so that a mistake in those is not
repeated here.
"""

from aloha_act.sim.virtual_bus.bus import BusFaults, VirtualBus
from aloha_act.sim.virtual_bus.server import BusServer
from aloha_act.sim.virtual_bus.servo import RegisterWrite

__all__ = ["BusFaults", "BusServer", "RegisterWrite", "VirtualBus"]
