"""The MuJoCo world, its tasks, and simulated devices and operators."""

import os
import sys

# MuJoCo and Mesa read these when they are loaded. EGL needs no display, and for frames this small
# the software renderer's worker threads cost more than they save.
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")
    os.environ.setdefault("LP_NUM_THREADS", "0")
