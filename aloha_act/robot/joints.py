"""Joint vectors: arm joints in rad, then the gripper's opening from 0 (closed) to 1 (open)."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Side = Literal["left", "right"]

# Indices into one arm's values, of which the last is its gripper's.
ARM = slice(0, -1)
GRIPPER = -1

Pose = tuple[float, ...]  # rad; one arm without its gripper
