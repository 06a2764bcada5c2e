"""The console's HTTP server. It runs on its own thread, and does not depend on ROS."""

import asyncio
import logging
import threading
from contextlib import suppress
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from aloha_act.common.errors import UserError
from aloha_act.console.access import Access
from aloha_act.console.handlers import Controls, WebSocketHandlers
from aloha_act.console.live_state import LiveState
from aloha_act.console.reports import ReportCache

SEQUENTIAL_PORT_COUNT = 10  # tried in order, so that a tunnel's port is predictable; then any port
HTTP_TIMEOUT_S = 1800  # long enough to generate the report of a long bag, and to send it
SHUTDOWN_TIMEOUT_S = 0.1
CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
REPORT_CSP = "frame-ancestors 'none'"  # a report has the other directives in a meta element
DEFAULT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

# Malformed requests are not logged, or each port scan would print a traceback.
_logger = logging.getLogger(__name__)
_logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


class Console:
    """The web server. It serves from construction until `close`.

    `dataset` enables the Episodes tab, `rig` the Live tab, and `bag` the trials' reports.
    """

    def __init__(
        self,
        host: str,
        port: int,
        dataset: Path | None = None,
        rig: tuple[LiveState, Controls] | None = None,
        bag: Path | None = None,
    ) -> None:
        self._access = Access(host)
        self._websockets = WebSocketHandlers(dataset, rig)
        self._live_state = rig[0] if rig else None
        self._reports = bag and ReportCache(bag)
        self._files = _read_static_files()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start_server(port), self._loop).result()
        self.url = self._access.format_url(self.port)
        fallback_note = f" (port {port} is not free)" if port not in (0, self.port) else ""
        self.startup_message = f"the console is at {self.url}{fallback_note}"

    def __enter__(self) -> "Console":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _create_application(self) -> web.Application:
        application = web.Application(middlewares=[self._authorize_request])
        application.on_response_prepare.append(_set_default_headers)
        for path in self._websockets.routes:
            application.router.add_route("GET", path, self._websockets.handle_connection)
        application.router.add_route("GET", "/{path:.*}", self._serve_page)
        return application

    async def _start_server(self, requested_port: int) -> int:
        """Listen on `requested_port` or a fallback, and return the port."""
        self._runner = web.AppRunner(
            self._create_application(),
            access_log=None,  # URLs contain the token
            logger=_logger,
            keepalive_timeout=HTTP_TIMEOUT_S,  # for a connection that sends no request
            shutdown_timeout=SHUTDOWN_TIMEOUT_S,
        )
        await self._runner.setup()
        end_port = min(requested_port + SEQUENTIAL_PORT_COUNT, 1 << 16)
        for port in [*range(requested_port, end_port), 0]:
            try:
                await web.TCPSite(self._runner, self._access.host, port).start()
                return int(self._runner.addresses[0][1])
            except OSError as error:
                reason = error.strerror or error
        raise UserError(f"the console cannot listen on {self._access.host}: {reason}")

    async def _stop_server(self) -> None:
        """Abort every connection and task, since a stalled browser would delay a graceful close."""
        assert self._runner.server
        for site in self._runner.sites:
            await site.stop()
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._runner.cleanup()
        await self._websockets.close()

    @web.middleware
    async def _authorize_request(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        """Call `handler` if the access rules allow it. Scripts and stylesheets need no token."""
        is_websocket = request.path in self._websockets.routes
        if reason := self._access.get_rejection_reason(request.headers, is_websocket):
            return _create_error_response(HTTPStatus.FORBIDDEN, reason)
        is_public = request.path in self._files and request.path.endswith((".js", ".css"))
        if not is_public and not self._access.is_valid_token(request.query.get("token", "")):
            reason = "The token is missing or wrong. Use the address that the console printed."
            return _create_error_response(HTTPStatus.UNAUTHORIZED, reason)
        return await handler(request)

    async def _serve_page(self, request: web.Request) -> web.Response:
        """Send a static file or a report. Abort the connection after `HTTP_TIMEOUT_S`."""
        timer = request.transport and self._loop.call_later(HTTP_TIMEOUT_S, request.transport.abort)
        try:
            response = await self._get_page(request)
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            return response
        finally:
            if timer:
                timer.cancel()

    async def _get_page(self, request: web.Request) -> web.Response:
        if request.path in self._files:
            return _create_response(*self._files[request.path])
        if request.path != "/report" or not self._reports:
            return _create_error_response(HTTPStatus.NOT_FOUND, "There is no such page.")
        try:
            trials = self._live_state.trials if self._live_state else None
            report = await self._reports.get_report(trials, request.query.get("attempt"))
        except UserError as error:
            return _create_error_response(HTTPStatus.NOT_FOUND, str(error))
        response = _create_response("text/html", report)
        response.headers["Content-Security-Policy"] = REPORT_CSP
        return response


def _read_static_files() -> dict[str, tuple[str, bytes]]:
    """Return the content type and the content of each static file, by URL path."""
    static_files = {
        f"/{file.name}": (CONTENT_TYPES[suffix], file.read_bytes())
        for file in (files("aloha_act") / "console" / "static").iterdir()
        if (suffix := Path(file.name).suffix) in CONTENT_TYPES
    }
    return static_files | {"/": static_files["/console.html"]}


def _create_response(content_type: str, body: bytes, status: int = HTTPStatus.OK) -> web.Response:
    """Return a UTF-8 response that closes its connection."""
    response = web.Response(status=status, body=body, content_type=content_type, charset="utf-8")
    response.force_close()
    return response


def _create_error_response(status: HTTPStatus, message: str) -> web.Response:
    return _create_response("text/plain", message.encode(), status)


async def _set_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """Add the `DEFAULT_HEADERS` that `response` lacks, and remove the library's version."""
    response.headers.pop("Server", None)
    for name, value in DEFAULT_HEADERS.items():
        response.headers.setdefault(name, value)
