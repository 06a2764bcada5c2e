"""Runs inference on a separate thread, so that it never blocks the tick."""

import threading
import time
from collections.abc import Callable

from aloha_act.policies.chunk import Chunk, InferenceRequest
from aloha_act.robot.faults import DeviceError, Fault

CHECK_INTERVAL_S = 1


class InferenceWorker:
    """Runs one inference at a time, always on the newest request."""

    def __init__(
        self, predict: Callable[[InferenceRequest], Chunk], check_connection: Callable[[], None]
    ) -> None:
        """`check_connection` is polled while idle, and after a `DeviceError` until it succeeds."""
        self.last_inference_s = 0.0
        # Stays set for at least CHECK_INTERVAL_S, during which requests are dropped.
        self.fault: Fault | None = None
        self._predict, self._check_connection = predict, check_connection
        self._condition = threading.Condition()
        self._next_request: InferenceRequest | None = None
        self._completed_chunks: list[Chunk] = []
        self._is_closing = False
        self._thread = threading.Thread(target=self._run_loop)
        self._thread.start()

    def submit(self, request: InferenceRequest) -> None:
        """Queue `request`, replacing a request that has not been start_s."""
        with self._condition:
            self._next_request = request
            self._condition.notify()

    def pop_chunks(self) -> list[Chunk]:
        """Return the chunks that were completed since the last call."""
        if not self._thread.is_alive():
            raise RuntimeError("inference has failed")
        with self._condition:
            chunks, self._completed_chunks = self._completed_chunks, []
        return chunks

    def close(self) -> None:
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(self._has_work, CHECK_INTERVAL_S)
                request, self._next_request = self._next_request, None
            if self._is_closing:
                return
            try:
                if request and not self.fault:
                    self._run_inference(request)
                else:
                    self._check_connection()
                    self.fault = None
            except DeviceError as error:
                self.fault = error.fault

    def _has_work(self) -> bool:
        return self._is_closing or (self._next_request is not None and not self.fault)

    def _run_inference(self, request: InferenceRequest) -> None:
        start_s = time.perf_counter()
        chunk = self._predict(request)
        self.last_inference_s = time.perf_counter() - start_s
        with self._condition:
            self._completed_chunks.append(chunk)
