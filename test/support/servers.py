"""Policy servers on loopback: ours, a scripted one, and a relay that delays another's replies."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import numpy as np
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from aloha_act.inference.remote import wire
from aloha_act.inference.remote.server import PolicyServer

HOST = "127.0.0.1"
CHUNK = np.arange(50 * 14, dtype=np.float32).reshape(50, 14) / 700
VALID_REPLY = wire.pack_message({"actions": CHUNK, "server_timing": {"infer_ms": 0.01}})


@contextmanager
def _run_in_background(server_context):
    """Enter an asynchronous context manager that yields a port, and yield its address."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        port = asyncio.run_coroutine_threadsafe(server_context.__aenter__(), loop).result()
        try:
            yield f"ws://{HOST}:{port}"
        finally:
            asyncio.run_coroutine_threadsafe(
                server_context.__aexit__(None, None, None), loop
            ).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def run_policy_server(service, port=0):
    return _run_in_background(PolicyServer(HOST, port).accept_connections(service))


def run_scripted_server(handler):
    """Serve each connection with the coroutine function `handler`."""
    clients_by_task = {}

    async def handle_connection(client):
        clients_by_task[asyncio.current_task()] = client
        with suppress(ConnectionClosed, asyncio.CancelledError):
            await handler(client)

    @asynccontextmanager
    async def accept_connections():
        async with serve(handle_connection, HOST, 0, max_size=None, compression=None) as listener:
            yield listener.sockets[0].getsockname()[1]
            for task, client in clients_by_task.items():
                client.transport.abort()
                task.cancel()

    return _run_in_background(accept_connections())


class FakeOpenpiServer:
    """A server without the extension. It replies with `queued` items, then with `VALID_REPLY`."""

    def __init__(self):
        self.requests, self.queued = [], []

    async def __call__(self, client):
        await client.send(wire.pack_message({"reset_pose": [0, -1.5, 1.5, 0, 0, 0]}))
        async for request in client:
            self.requests.append(request)
            reply = self.queued.pop(0) if self.queued else VALID_REPLY
            await (reply(client) if callable(reply) else client.send(reply))


class Relay:
    """Delays each reply by a seeded, uniformly random time."""

    def __init__(self, upstream, delay=0.2, jitter=0.1, seed=0):
        self.delays = []  # s
        self.requests = []
        self.drop_next = False  # disconnect once, instead of forwarding a request
        self.silent = False  # forward no more requests
        self._upstream = upstream
        generator = random.Random(seed)
        self._sample_delay = lambda: generator.uniform(delay - jitter, delay + jitter)

    def run_server(self):
        return run_scripted_server(self._handle_connection)

    async def _handle_connection(self, client):
        async with connect(self._upstream, proxy=None, compression=None) as server:
            await client.send(await server.recv())
            async for request in client:
                if self.drop_next:
                    self.drop_next = False
                    return
                self.requests.append(request)
                if self.silent:
                    continue
                await server.send(request)
                reply = await server.recv()
                self.delays.append(self._sample_delay())
                await asyncio.sleep(self.delays[-1])
                await client.send(reply)
