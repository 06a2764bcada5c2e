"""The WebSocket server: it authorizes connections, and sends one reply to each request."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosedError
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from aloha_act.common.errors import UserError
from aloha_act.common.hosts import is_loopback
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.access import KEY_VARIABLE, format_authorization, read_key

if TYPE_CHECKING:
    from aloha_act.inference.remote.service import PolicyService

MIN_KEY_LENGTH = 16

log = logging.getLogger(__name__)


class PolicyServer:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port, self._key = host, port, read_key()
        if len(self._key) < MIN_KEY_LENGTH and not is_loopback(host):
            raise UserError(
                f"other machines can reach '{host}', so it needs a key of at least "
                f"{MIN_KEY_LENGTH} characters in {KEY_VARIABLE}"
            )
        # All clients share one thread, so the event loop can answer their pings.
        self._executor = ThreadPoolExecutor(1)

    @asynccontextmanager
    async def accept_connections(self, service: "PolicyService") -> AsyncIterator[int]:
        """Warm up `service`, serve it until the context exits, and yield the bound port."""
        self._service = service
        await asyncio.wrap_future(self._executor.submit(service.warm_up))
        try:
            listener = await serve(
                self._handle_connection,
                self._host,
                self._port,
                process_request=self._authorize_request,
                compression=None,
                max_size=wire.MAX_REQUEST_BYTES,
                max_queue=1,
                close_timeout=1,
            )
        except OSError as error:
            raise UserError(
                f"cannot listen on {self._host}, port {self._port}: {error.strerror}"
            ) from None
        with self._executor:
            async with listener:
                yield next(iter(listener.sockets)).getsockname()[1]

    def _authorize_request(self, client: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return client.respond(HTTPStatus.OK, "OK\n")
        # Any web page may open a WebSocket to loopback, and this server serves no pages.
        if "Origin" in request.headers:
            log.warning("%s: rejected a request with an Origin header", client.remote_address[0])
            return client.respond(HTTPStatus.FORBIDDEN, "Web pages may not connect.\n")
        authorization = ascii(request.headers.get_all("Authorization"))
        if self._key and not hmac.compare_digest(
            authorization, ascii([format_authorization(self._key)])
        ):
            log.warning("%s: rejected a missing or wrong key", client.remote_address[0])
            return client.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong.\n")
        return None

    async def _handle_connection(self, client: ServerConnection) -> None:
        peer = client.remote_address[0]
        try:
            await client.send(wire.pack_message(self._service.metadata))
            if error_message := await self._handle_requests(client):
                log.warning("%s: %s", peer, error_message)
                await client.send(error_message)  # as openpi: a text frame, then this close code
                await client.close(CloseCode.INTERNAL_ERROR)
        except ConnectionClosedError as error:
            if error.sent:  # the server closed it, as for an oversized message
                log.warning("%s: %s", peer, error.sent)

    async def _handle_requests(self, client: ServerConnection) -> str:
        """Reply to each request. Return the first error message, or "" when the client closes."""
        timing = {}
        async for request in client:
            start_time = time.perf_counter()
            try:
                future = self._executor.submit(self._service.handle_request, request)
                reply = await asyncio.wrap_future(future)
            except (wire.ProtocolError, UserError) as error:
                return wire.format_single_line(str(error))
            except Exception as error:
                log.exception("inference failed")
                return f"inference failed with {type(error).__name__}; see the server's log"
            timing["infer_ms"] = (time.perf_counter() - start_time) * 1e3
            await client.send(wire.pack_message(reply | {"server_timing": timing}))
            timing["prev_total_ms"] = (time.perf_counter() - start_time) * 1e3
        return ""
