"""Terminal keys for the services. They need no screen, so they work over SSH."""

import os
import select
import termios
import tty
from contextlib import suppress

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import UserError
from aloha_act.protocol.node_settings import KeysSettings
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.trigger_clients import TriggerClients

POLL_PERIOD_NS = to_ns(0.02)
MODE_KEYS = {
    " ": "mode/stop",
    "h": "mode/home",
    "c": "mode/clear",
    "p": "mode/park",
    "q": "mode/finish",
}
GRAPH_KEYS = {
    "teleop": MODE_KEYS | {"g": "mode/teleop"},
    "rollout": MODE_KEYS | {"g": "mode/policy", "t": "mode/takeover"},
    "replay": {" ": "replay/pause", "g": "replay/resume", "s": "replay/step"},
}
EPISODE_KEYS = {
    "r": "episode/start",
    "k": "episode/keep",
    "d": "episode/discard",
    "u": "episode/undo",
}
TRIAL_KEYS = {
    "n": "trial/next",
    "s": "trial/success",
    "f": "trial/failure",
    "v": "trial/void",
    "u": "trial/undo",
}


class KeysNode(RigNode[KeysSettings]):
    def __init__(self) -> None:
        super().__init__("keys", KeysSettings)
        episode_keys = EPISODE_KEYS if self.settings.recorded else {}
        self._keys = GRAPH_KEYS[self.settings.graph] | (
            TRIAL_KEYS if self.settings.trials else episode_keys
        )
        self._bridge = BridgeMonitor(self)
        self._triggers = TriggerClients(self, self._keys.values())
        try:
            self._terminal = os.open("/dev/tty", os.O_RDONLY)  # launchers give nodes no stdin
        except OSError:
            raise UserError("cannot open /dev/tty: the keys node requires a terminal") from None
        self._terminal_attributes = termios.tcgetattr(self._terminal)
        tty.setcbreak(self._terminal)  # also discards earlier input
        names = (f"[{key.strip() or 'space'}] {service}" for key, service in self._keys.items())
        self.log.info("  ".join(names))
        self.create_periodic_task(POLL_PERIOD_NS, self._poll_keys)

    def _poll_keys(self, now_ns: int) -> None:
        if not select.select([self._terminal], [], [], 0)[0]:
            return
        with suppress(OSError):  # the terminal is closed, and SIGHUP follows
            typed = os.read(self._terminal, 1024).decode("latin-1").lower()
            # Arrow keys and pasted text arrive as several characters, and must move nothing.
            key = " " if " " in typed else typed
            if key in self._keys:
                self._triggers.call_service(self._keys[key])

    def is_done(self) -> bool:
        """Outlive the bridge, so that Stop works while the arms park."""
        return self._bridge.can_exit()

    def close(self) -> int:
        with suppress(termios.error):
            termios.tcsetattr(self._terminal, termios.TCSAFLUSH, self._terminal_attributes)
        return 0


def main() -> None:
    run_node(KeysNode)
