import atexit
import os
import shutil
import signal
import tempfile

from hypothesis import settings

import aloha_act.sim  # noqa: F401  (chooses MuJoCo's renderer before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the launchers that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Without this, rclpy silently corrupts a scalar of the wrong type.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

# Compiled models stay out of the user's cache, also in the processes that tests start.
os.environ["ALOHA_ACT_CACHE"] = tempfile.mkdtemp(prefix="aloha_act-")
atexit.register(shutil.rmtree, os.environ["ALOHA_ACT_CACHE"], ignore_errors=True)
