"""Writes measured values into a rig file, preserving its comments and layout."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write, get_share_directory
from aloha_act.common.yaml_text import YamlText
from aloha_act.robot.rig import load_rig

KeyPath = tuple[str, ...]
Edit = tuple[int, int, str]  # the start and end index of a span of the text, and its replacement


class RigEditor:
    """Edits the rig file `source` in place, or saves a copy as `out`.

    The constructor validates that `key_paths` can be saved, so that no measurement is wasted.
    """

    def __init__(self, source: Path, out: Path | None, key_paths: Collection[KeyPath]) -> None:
        self._source = source
        self.target = (out or source).expanduser().resolve()
        if self.target.is_relative_to(get_share_directory() / "config/rigs"):
            raise UserError("bundled rigs are never changed: name your own file with --out")
        if self.target != source and self.target.exists():
            raise UserError(f"{self.target} exists; to calibrate it again, give it as --rig")
        if not os.access(self.target.parent, os.W_OK):
            raise UserError(f"cannot write in {self.target.parent}")
        self._render_text(dict.fromkeys(key_paths, 0.0))

    def save(self, values: Mapping[KeyPath, float]) -> None:
        with atomic_write(self.target) as temporary_path:
            temporary_path.write_bytes(self._render_text(values))
            load_rig(temporary_path)  # an invalid result must not replace the file
            if self.target.exists():
                shutil.copymode(self.target, temporary_path)

    def _render_text(self, values: Mapping[KeyPath, float]) -> bytes:
        document = YamlText(self._source)
        edits = [self._create_edit(document, path, value) for path, value in values.items()]
        text = document.text
        for start, end, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        return text.encode(document.encoding)

    def _create_edit(self, document: YamlText, key_path: KeyPath, value: float) -> Edit:
        """Replace the value at `key_path`, or add its missing keys to the nearest mapping."""
        existing_path, text = key_path, str(value)
        while existing_path not in document.nodes:
            existing_path, text = existing_path[:-1], f"{{{existing_path[-1]}: {text}}}"
        node = document.nodes[existing_path]
        if list(document.nodes.values()).count(node) > 1:
            raise UserError(
                f"{self._source}: {'.'.join(key_path)} is shared through a YAML alias; write it out"
            )
        if isinstance(node, yaml.ScalarNode) or not node.value:
            return node.start_mark.index, node.end_mark.index, text
        assert isinstance(node, yaml.MappingNode)
        first_key = node.value[0][0].start_mark
        newline = "\r\n" if "\r\n" in document.text else "\n"
        separator = ", " if node.flow_style else newline + " " * first_key.column
        return first_key.index, first_key.index, text[1:-1] + separator
