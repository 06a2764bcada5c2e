"""The WebSocket endpoints. Each has its own connection, so that none blocks another.

Each request gets one response. A slow browser therefore skips frames, and none are queued for it.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from aiohttp import WSMsgType, web

from aloha_act.common.clock import SECOND_NS
from aloha_act.console.dataset_worker import DatasetWorker
from aloha_act.console.live_state import LiveState
from aloha_act.console.services import STOP_SERVICES

MAX_COMMAND_AGE_S = 2  # a command that a stalled connection delivers later must not move the arms
MAX_REQUEST_BYTES = 1 << 14
PEER_TIMEOUT_S = 40  # a browser that neither reads nor answers a ping for this long is disconnected


class Controls(Protocol):
    """The graph's services. Both methods are called from the server's thread."""

    def get_service_availability(self) -> dict[str, bool]:
        """Return each service's name, and whether it can succeed now."""

    def call_service(self, service: str) -> Future[tuple[bool, str]]:
        """Call `service`, and return a future of its success flag and message."""


class Connection:
    """One WebSocket connection. Iterating yields its requests until it closes."""

    def __init__(self, websocket: web.WebSocketResponse, transport: asyncio.Transport) -> None:
        self._websocket, self._transport = websocket, transport

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        async for message in self._websocket:
            if message.type is WSMsgType.ERROR:
                return
            yield _parse_request(message.data)

    async def send(self, data: str | bytes) -> None:
        """Send `data`, or abort the connection if it is broken or stalled."""
        websocket = self._websocket
        sending = websocket.send_str(data) if isinstance(data, str) else websocket.send_bytes(data)
        try:
            await asyncio.wait_for(sending, PEER_TIMEOUT_S)
        except (ConnectionError, asyncio.TimeoutError):
            self._transport.abort()


class WebSocketHandlers:
    """The endpoints for a dataset directory, a running rig, or both. `routes` has them by path."""

    def __init__(self, dataset: Path | None, rig: tuple[LiveState, Controls] | None) -> None:
        self._worker = dataset and DatasetWorker(dataset)
        self._layout = {"dataset": dataset and dataset.name, "rig": rig and rig[0].get_layout()}
        self._rig = rig
        self._command_tasks: set[asyncio.Task[None]] = set()
        routes = {"/state": self._serve_state}
        if rig:
            routes |= {"/frames": self._serve_frames, "/commands": self._serve_commands}
        if dataset:
            routes |= {"/review": self._serve_review}
        self.routes: Mapping[str, Callable[[Connection], Awaitable[None]]] = routes

    async def handle_connection(self, request: web.Request) -> web.WebSocketResponse:
        """Upgrade `request` to a WebSocket, and run its path's endpoint until it closes."""
        websocket = web.WebSocketResponse(
            compress=False,
            max_msg_size=MAX_REQUEST_BYTES + 1,  # aiohttp's limit is exclusive
            heartbeat=PEER_TIMEOUT_S / 1.5,  # aiohttp waits half as long again for the pong
        )
        if not (transport := request.transport):
            raise web.HTTPBadRequest  # the client has already disconnected
        try:
            with suppress(ConnectionError):
                await websocket.prepare(request)
                await self.routes[request.path](Connection(websocket, transport))
        finally:
            if transport.get_write_buffer_size():  # closing would wait for a stalled browser
                transport.abort()
        return websocket

    async def close(self) -> None:
        if self._worker:
            await self._worker.close()

    async def _serve_state(self, connection: Connection) -> None:
        """Respond with the state's changed keys only, since the list of trials is long."""
        sent: dict[str, Any] = {}
        async for _ in connection:
            state: dict[str, Any] = {"layout": self._layout}
            if self._rig:
                live_state, controls = self._rig
                state |= live_state.get_state()
                state["offered"] = controls.get_service_availability()
                state["now"] = live_state.now_ns() / SECOND_NS
            changes = {k: value for k, value in state.items() if k not in sent or sent[k] != value}
            await connection.send(json.dumps(changes))
            sent = state

    async def _serve_frames(self, connection: Connection) -> None:
        """Respond with a JSON line that lists the new frames, then their unmodified JPEGs."""
        assert self._rig
        sent_stamps: dict[str, int] = {}
        async for _ in connection:
            frames = self._rig[0].get_new_frames(sent_stamps)
            index = [{"camera": c, "age": age, "bytes": len(jpeg)} for c, age, jpeg in frames]
            jpegs = (jpeg for *_, jpeg in frames)
            await connection.send(b"".join([f"{json.dumps(index)}\n".encode(), *jpegs]))

    async def _serve_commands(self, connection: Connection) -> None:
        """Run commands concurrently, so that Stop never waits for a slow service."""
        async for request in connection:
            task = asyncio.create_task(
                self._run_command(connection, str(request.get("service")), request.get("seen"))
            )
            self._command_tasks.add(task)
            task.add_done_callback(self._command_tasks.discard)

    async def _run_command(self, connection: Connection, service: str, state_time: object) -> None:
        """Call `service`, unless `state_time`, the time in s of the page's state, is stale."""
        assert self._rig
        live_state, controls = self._rig
        now = live_state.now_ns() / SECOND_NS
        if service not in controls.get_service_availability():
            success, text = False, f"this graph has no service {service}"
        elif service in STOP_SERVICES or (
            isinstance(state_time, int | float) and abs(now - state_time) < MAX_COMMAND_AGE_S
        ):
            success, text = await asyncio.wrap_future(controls.call_service(service))
        else:
            success = False
            text = f"{service} was ignored: it arrived too late (limit {MAX_COMMAND_AGE_S} s)"
        await connection.send(json.dumps({"service": service, "success": success, "text": text}))

    async def _serve_review(self, connection: Connection) -> None:
        """Forward each request to the dataset worker."""
        assert self._worker
        async for request in connection:
            await connection.send(await self._worker.send_request(request))


def _parse_request(message: str | bytes) -> dict[str, Any]:
    """Return the JSON object in `message`, or an empty request if it holds anything else."""
    try:
        request = json.loads(message)
    except ValueError:
        return {}
    return request if isinstance(request, dict) else {}
