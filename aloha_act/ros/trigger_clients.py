"""Calls Trigger services without blocking the node. Every call ends in a response callback."""

from collections.abc import Callable, Iterable
from typing import Any

from std_srvs.srv import Trigger

from aloha_act.common.clock import SECOND_NS
from aloha_act.ros.node import RigNode

TIMEOUT_NS = 10 * SECOND_NS  # clearing a fault reboots servos, at a second each

ResponseCallback = Callable[[bool, str], None]  # receives the success flag and the message


class TriggerClients:
    def __init__(self, node: RigNode[Any], services: Iterable[str]) -> None:
        self._node = node
        self._clients = {name: node.create_client(Trigger, name) for name in services}
        self._pending_calls: dict[Any, tuple[str, int, ResponseCallback]] = {}
        node.create_periodic_task(SECOND_NS // 5, self._expire_calls)

    def are_available(self, services: Iterable[str]) -> bool:
        return all(self._clients[name].service_is_ready() for name in services)

    def call_service(self, service: str, on_response: ResponseCallback | None = None) -> None:
        """Call `service`. The default `on_response` logs a failure; the server logs a success."""
        on_response = on_response or self._log_rejection
        if not self.are_available([service]):
            on_response(False, f"service {service} is not available")
            return
        future = self._clients[service].call_async(Trigger.Request())
        self._pending_calls[future] = service, self._node.now_ns(), on_response
        future.add_done_callback(self._on_response)

    def _log_rejection(self, success: bool, text: str) -> None:
        if not success:
            self._node.log.warning(text)

    def _on_response(self, future: Any) -> None:
        with self._node.lock_callbacks():
            if call := self._pending_calls.pop(future, None):
                call[-1](future.result().success, future.result().message)

    def _expire_calls(self, now_ns: int) -> None:
        for future, (service, called_ns, on_response) in list(self._pending_calls.items()):
            if now_ns - called_ns > TIMEOUT_NS:
                del self._pending_calls[future]
                on_response(
                    False, f"service {service} timed out after {TIMEOUT_NS / SECOND_NS:g} s"
                )
