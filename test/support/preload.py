"""Builds the C libraries that tests preload into a graph's processes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="NOT TESTED: needs cc")


def build_preload(name, variable, directory):
    """Return the environment that preloads `name`.c, and the integer that it reads at run time."""
    source, library = Path(__file__).with_name(f"{name}.c"), directory / f"{name}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    shared_value = np.memmap(directory / f"{name}.value", np.int64, "w+", shape=1)
    return {"LD_PRELOAD": str(library), variable: str(shared_value.filename)}, shared_value
