"""Runs a `DatasetBrowser` in a subprocess, so that slow file I/O cannot delay Stop.

Each request and each response is one line of JSON. The subprocess exits when its stdin closes.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError, validate_call

from aloha_act.common.errors import UserError, format_invalid_choice

NICENESS = 5  # added to the console's niceness
MAX_RESPONSE_BYTES = 1 << 28
METHODS = (
    "list_episodes",
    "load_episode",
    "read_frames",
    "keep_episode",
    "reject_episode",
    "trim_episode",
    "undo_change",
)


class DatasetWorker:
    """The subprocess's client. It starts the subprocess on demand, and again after a crash."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._process: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    async def send_request(self, request: object) -> str:
        """Send `{"method": ..., **arguments}`, and return JSON with a `result` or an `error`."""
        async with self._lock:
            self._process = process = self._process or await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", __name__, str(self._directory)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=MAX_RESPONSE_BYTES,
            )
            assert process.stdin and process.stdout
            process.stdin.write(f"{json.dumps(request)}\n".encode())
            if (response := await process.stdout.readline()).endswith(b"\n"):
                return response.decode()
            await self.close()
            return json.dumps({"error": "reading the episodes failed; see the terminal's output"})

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()  # marks are written atomically, so this cannot corrupt them
            await process.wait()


def main(directory: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console keeps running while the arms park
    os.nice(NICENESS)
    import cv2

    from aloha_act.console.dataset_browser import DatasetBrowser

    cv2.setNumThreads(1)
    browser = DatasetBrowser(directory)
    methods = {name: validate_call(getattr(browser, name)) for name in METHODS}
    for line in sys.stdin:
        arguments = json.loads(line)
        try:
            if (method := arguments.pop("method", None)) not in METHODS:
                raise UserError(format_invalid_choice("method", method, METHODS))
            response = {"result": methods[method](**arguments)}
        except (UserError, ValidationError) as error:
            response = {"error": str(error)}
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
