"""Variants of the bundled rigs."""

import yaml

from aloha_act.robot.rig import get_rig_path


def write_rig(directory, sides, rate_hz, name="aloha2"):
    """Write the bundled rig `name` with only the arms of `sides`, and return its path."""
    values = yaml.safe_load(get_rig_path(name).read_text()) | {"rate_hz": rate_hz}
    for role in ("followers", "leaders"):
        for side in {"left", "right"}.difference(sides):
            del values[role][side]
    (path := directory / "rig.yaml").write_text(yaml.safe_dump(values))
    return path
