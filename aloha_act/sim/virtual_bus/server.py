"""One thread for several buses. It sleeps until an instruction arrives or a reply is due."""

import os
import select
import threading
import time
from collections.abc import Iterable

from aloha_act.common.clock import SECOND_NS
from aloha_act.sim.virtual_bus.bus import VirtualBus


class BusServer:
    """Serves `buses` on a thread until `close`, which also closes them."""

    def __init__(self, buses: Iterable[VirtualBus]) -> None:
        self._buses = list(buses)
        self._is_running = True
        self._wakeup_read_fd, self._wakeup_write_fd = os.pipe()
        for bus in self._buses:
            bus.on_connection_change = self._wake_thread
        self._thread = threading.Thread(target=self._run, name="virtual buses", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_running = False
        self._wake_thread()
        self._thread.join()
        for bus in self._buses:
            bus.on_connection_change = lambda: None
            bus.close()
        os.close(self._wakeup_read_fd)
        os.close(self._wakeup_write_fd)

    def _wake_thread(self) -> None:
        os.write(self._wakeup_write_fd, b"!")

    def _run(self) -> None:
        while self._is_running:
            conditions = [bus.get_wait_conditions() for bus in self._buses]
            fds = [fd for fd, _ in conditions if fd is not None]
            next_send_ns = min(
                (send_ns for _, send_ns in conditions if send_ns is not None), default=None
            )
            timeout = (
                None
                if next_send_ns is None
                else max(next_send_ns - time.monotonic_ns(), 0) / SECOND_NS
            )
            try:
                ready, _, _ = select.select([self._wakeup_read_fd, *fds], [], [], timeout)
            except OSError:  # a bus was unplugged just now
                continue
            if self._wakeup_read_fd in ready:
                os.read(self._wakeup_read_fd, 4096)
            now_ns = time.monotonic_ns()
            for bus, (fd, send_ns) in zip(self._buses, conditions, strict=True):
                if fd in ready or (send_ns is not None and send_ns <= now_ns):
                    bus.process_io()
