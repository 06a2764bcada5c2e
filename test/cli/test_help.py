import subprocess
import sys


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "aloha_act", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split()[-1] for line in imports.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "pydantic", "h5py", "torch"}
