"""A WebSocket connection to a policy server, with a timeout on every operation.

It has its own event loop: a blocking send could not time out on a server that stops reading.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from aloha_act.inference.remote import wire
from aloha_act.inference.remote.access import (
    KEY_VARIABLE,
    check_address,
    format_authorization,
    read_key,
)
from aloha_act.robot.faults import DeviceError, FaultCode

T = TypeVar("T")

OPEN_TIMEOUT_S = 5


class WebSocketConnection:
    """Any failure closes the connection, since replies have no id to match a late one by.

    Not thread-safe, except for `close`.
    """

    def __init__(self, address: str) -> None:
        check_address(address)
        self.address = address
        self._headers = {"Authorization": format_authorization(key)} if (key := read_key()) else {}
        self._connection: ClientConnection | None = None
        self._incoming: asyncio.Task[bytes | str]
        self._close_lock = threading.Lock()
        self._closed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def open(self) -> bytes | str:
        """Connect, and return the server's first message."""
        return self._run_with_timeout(self._open_connection(), OPEN_TIMEOUT_S)

    def send_request(self, request: bytes, timeout_s: float) -> bytes | str:
        """Send `request`, and return the reply."""
        return self._run_with_timeout(self._send_request(request), timeout_s)

    def check_idle(self) -> None:
        """Raise `DeviceError` if the server has disconnected or sent an unsolicited message."""
        self._run_with_timeout(self._get_idle_connection(), OPEN_TIMEOUT_S)

    def abort_with_error(
        self, reason: str, code: FaultCode = FaultCode.SERVER_ERROR
    ) -> DeviceError:
        """Abort the connection, and return the error to raise."""
        connection, self._connection = self._connection, None
        with self._close_lock:
            if connection and not self._closed.is_set():
                self._loop.call_soon_threadsafe(connection.transport.abort)
        return DeviceError(f"the policy server at {self.address} {reason}", code)

    def close(self) -> None:
        """Close the connection, and cancel any operation that another thread is waiting for."""
        with self._close_lock:
            if not self._closed.is_set():
                self._loop.call_soon_threadsafe(self._closed.set)
                self._thread.join()

    def _run_with_timeout(self, coroutine: Coroutine[Any, Any, T], timeout_s: float) -> T:
        try:
            with self._close_lock:
                if self._closed.is_set():
                    coroutine.close()
                    raise CancelledError
                future = asyncio.run_coroutine_threadsafe(
                    asyncio.wait_for(coroutine, timeout_s), self._loop
                )
            return future.result()
        except CancelledError:
            reason = "is no longer in use"
        except (asyncio.TimeoutError, TimeoutError):
            reason = f"has not answered in {timeout_s:g} s"
        except InvalidStatus as error:
            status = error.response.status_code
            hint = f"; set {KEY_VARIABLE} to its key" if status in (401, 403) else ""
            reason = f"refused the connection with HTTP {status}{hint}"
        except ConnectionClosed as error:
            reason = f"is disconnected: {wire.format_single_line(str(error))}"
        except (OSError, ValueError, WebSocketException) as error:
            reason = f"cannot be reached: {wire.format_single_line(str(error))}"
        except wire.ProtocolError as error:
            reason = str(error)
        raise self.abort_with_error(reason)

    async def _open_connection(self) -> bytes | str:
        self._connection = await connect(
            self.address,
            additional_headers=self._headers,
            proxy=None,
            compression=None,
            max_size=wire.MAX_REPLY_BYTES,
            ping_interval=None,  # openpi's server answers no pings while it compiles
            close_timeout=0.2,
        )
        self._start_receiving(self._connection)
        return await self._receive_message(self._connection)

    async def _send_request(self, request: bytes) -> bytes | str:
        connection = await self._get_idle_connection()
        await connection.send(request)
        return await self._receive_message(connection)

    async def _get_idle_connection(self) -> ClientConnection:
        if self._connection is None:
            raise wire.ProtocolError("is disconnected")
        if self._incoming.done():
            self._incoming.result()
            raise wire.ProtocolError("sent an unsolicited message")
        return self._connection

    async def _receive_message(self, connection: ClientConnection) -> bytes | str:
        message = await self._incoming
        self._start_receiving(connection)
        return message

    def _start_receiving(self, connection: ClientConnection) -> None:
        self._incoming = asyncio.create_task(connection.recv())
        # Otherwise asyncio logs the end of each connection as an exception never retrieved.
        self._incoming.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _run_loop(self) -> None:
        self._loop.run_until_complete(self._run_until_closed())
        self._loop.close()

    async def _run_until_closed(self) -> None:
        await self._closed.wait()
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        if connection := self._connection:
            close_task = asyncio.create_task(connection.close())
            await asyncio.wait([close_task], timeout=connection.close_timeout)
            connection.transport.abort()
            other_tasks.add(close_task)
        for task in other_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)
