"""The node `bench` with fault injection and a write log, through files in its working directory.

Each arm reads faults from the named pipe `ARM.faults`, and logs register writes to `ARM.received`.
"""

import json
import os
import pickle
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from aloha_act.sim import virtual_hardware
from aloha_act.sim.virtual_bus import BusFaults, RegisterWrite, VirtualBus

ELBOW = 2
OUT_OF_RANGE_ELBOW_RAD = -2.1  # within a leader's range, and outside a follower's


class BusClient:
    """The soak's connection to one arm's `InstrumentedBus`."""

    def __init__(self, directory, arm):
        self._log_path = directory / f"{arm}.received"
        self._log_path.touch()
        os.mkfifo(pipe_path := directory / f"{arm}.faults")
        self._pipe = os.open(pipe_path, os.O_RDWR)  # O_WRONLY would block until there is a reader

    def set_faults(self, **faults):
        """Replace the arm's faults by fields of `BusFaults` or `elbow_out_of_range`."""
        os.write(self._pipe, f"{json.dumps(faults)}\n".encode())

    def close(self):
        os.close(self._pipe)

    def read_writes(self):
        """Return every `RegisterWrite` that the arm's servos received."""
        writes = []
        with self._log_path.open("rb") as log, suppress(EOFError):
            while True:
                writes.append(RegisterWrite(**pickle.load(log)))
        return writes


class InstrumentedBus(VirtualBus):
    def __init__(self, link_path, role):
        self._log = Path(f"{link_path.name}.received").open("wb")  # noqa: SIM115
        self._is_elbow_out_of_range = False
        super().__init__(link_path, role, lambda write: pickle.dump(vars(write), self._log))
        pipe_path = Path(f"{link_path.name}.faults")
        threading.Thread(target=self._receive_faults, args=[pipe_path], daemon=True).start()

    def set_present(self, position, *arguments):
        if self._is_elbow_out_of_range and not self.get_torque_enabled()[ELBOW]:
            position = position.copy()
            position[ELBOW] = OUT_OF_RANGE_ELBOW_RAD
        super().set_present(position, *arguments)

    def close(self):
        super().close()
        self._log.flush()

    def _receive_faults(self, pipe_path):
        with pipe_path.open() as pipe:
            for faults in map(json.loads, pipe):
                self._is_elbow_out_of_range = faults.pop("elbow_out_of_range", False)
                self.inject_faults(BusFaults(**faults))


if __name__ == "__main__":
    from aloha_act.nodes.bench import main

    with patch.object(virtual_hardware, "VirtualBus", InstrumentedBus):
        main()
