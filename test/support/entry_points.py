"""Installs entry points for one test, as a third-party package would."""

import os
from pathlib import Path

TEST_DIRECTORY = Path(__file__).parents[1]


def install_entry_points(monkeypatch, directory, group, targets):
    """Make `targets` (name -> "module:attribute") visible here and in subprocesses."""
    metadata = directory / f"{group.replace('.', '_')}_plugin-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {group}.plugin\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in targets.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines) + "\n")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", f"{directory}{os.pathsep}{TEST_DIRECTORY}", prepend=os.pathsep)
