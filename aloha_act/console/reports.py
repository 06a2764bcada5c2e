"""Generates a trial's bag report on demand, in a subprocess."""

import asyncio
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.protocol.status import TrialsStatus


class ReportCache:
    """Reports of `bag` and its siblings, the bags of earlier launches. The last one is cached."""

    def __init__(self, bag: Path) -> None:
        self._directory = bag.resolve().parent
        self._cached: tuple[object, bytes] = None, b""
        self._lock = asyncio.Lock()

    async def get_report(self, trials: TrialsStatus | None, attempt: str | None) -> bytes:
        """Return the HTML report of the trial whose `start_ns` is `attempt`, or raise `UserError`.

        The bag's path comes from `trials`, never from the browser.
        """
        attempts = trials.attempts if trials else []
        bags: dict[str | None, str] = {str(trial.start_ns): trial.bag for trial in attempts}
        if not trials or not bags.get(attempt):
            raise UserError("No such trial has a bag.")
        if trials.blind:
            raise UserError(
                "Reports name the checkpoint, and are hidden until the trials are done."
            )
        bag = Path(bags[attempt])
        paths = [bag, *bag.glob("*")]
        if not all(path.resolve().is_relative_to(self._directory) for path in paths):
            raise UserError("That bag is in another directory. Use `aloha-act bag report`.")
        async with self._lock:
            if self._cached[0] != (version := (bag, list(bags))):  # the bag grows with each trial
                self._cached = version, await _generate_report(bag)
            return self._cached[1]


async def _generate_report(bag: Path) -> bytes:
    """Run `aloha-act bag report` on `bag`, and return the HTML."""
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "report.html")
        arguments: list[str | Path] = ["bag", "report", "--out", report_path, bag.resolve()]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "aloha_act", *arguments),
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            _, stderr = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()  # if the console is closing
            await process.wait()
        if process.returncode:
            raise UserError(stderr.decode(errors="replace"))
        return report_path.read_bytes()
