"""Parses YAML but keeps scalars as strings, so that each field converts `1e-5` or `0123`."""

import re
from pathlib import Path

import yaml

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded

MAX_BYTES = 100_000
MAX_VALUES = 10_000  # nested aliases can expand a few lines to billions of values
_NO_BREAK_SPACE = re.compile(r"[^#\"']*\xa0")  # outside comments and quotes

KeyPath = tuple[str | int, ...]  # the keys and indices that lead to a value
Entries = dict[str, tuple[yaml.Node, yaml.Node]]


class YamlText:
    """A parsed file: its `text`, its `values`, and its `nodes` by key path."""

    def __init__(self, path: Path) -> None:
        self.nodes: dict[KeyPath, yaml.Node] = {}
        self._keys: dict[KeyPath, yaml.Node] = {}
        self._path, self._visit_count = path, 0
        data = read_bounded(path, MAX_BYTES)
        try:
            self.encoding = str(yaml.reader.Reader(data).encoding)
            self.text = data.decode(self.encoding)
            self._reject_no_break_spaces()
            if (root := yaml.compose(self.text, yaml.SafeLoader)) is None:
                raise UserError(f"{path}: the file is empty, expected settings")
            self.values = self._convert_node(root, ())
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise UserError(f"{path}, line {line}: this is not plain text in UTF-8") from None
        except yaml.MarkedYAMLError as error:
            raise self._create_syntax_error(error) from None
        except RecursionError:
            raise UserError(f"{path}: the YAML is nested too deeply, or is recursive") from None

    def format_location(self, key_path: KeyPath) -> str:
        """Return the file and line of `key_path`, skipping the keys that the file lacks."""
        found: KeyPath = ()
        for part in key_path:
            if (*found, part) in self._keys:
                found = (*found, part)
        return self._format_line(self._keys[found].start_mark) if found else str(self._path)

    def _reject_no_break_spaces(self) -> None:
        for line_number, line in enumerate(self.text.splitlines(), start=1):
            if _NO_BREAK_SPACE.match(line):
                raise UserError(
                    f"{self._path}, line {line_number}: no-break space, expected ordinary spaces"
                )

    def _convert_node(self, node: yaml.Node, key_path: KeyPath) -> object:
        self._count_visits(1)
        self.nodes[key_path] = node
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert_child(item, item, (*key_path, index))
                for index, item in enumerate(node.value)
            ]
        entries = self._collect_entries(node).items()
        return {
            name: self._convert_child(key, value, (*key_path, name))
            for name, (key, value) in entries
        }

    def _convert_child(self, key: yaml.Node, value: yaml.Node, key_path: KeyPath) -> object:
        # To YAML it is null, but a bare `flow:` may be meant to enable it.
        if value.tag.endswith(":null") and not value.value:
            raise self._create_error(key, f"'{key_path[-1]}' has no value; give one, or remove it")
        self._keys[key_path] = key
        return self._convert_node(value, key_path)

    def _collect_entries(self, mapping: yaml.Node) -> Entries:
        if not isinstance(mapping, yaml.MappingNode):
            raise self._create_error(mapping, "the value of '<<' must be a mapping")
        self._count_visits(1 + len(mapping.value))
        entries: Entries = {}
        for key, value in mapping.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._create_error(key, "a key must be a scalar")
            if key.value in entries:
                raise self._create_error(key, f"'{key.value}' is given twice")
            entries[key.value] = key, value
        if "<<" in entries:
            _, merged = entries.pop("<<")
            for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                entries = self._collect_entries(source) | entries
        return entries

    def _count_visits(self, visits: int) -> None:
        self._visit_count += visits
        if self._visit_count > MAX_VALUES:
            raise UserError(f"{self._path}: expected {MAX_VALUES} keys and values at most")

    def _create_syntax_error(self, error: yaml.MarkedYAMLError) -> UserError:
        mark, message = error.problem_mark, error.problem
        assert mark
        if self.text[mark.index : mark.index + 1] == "\t":
            message = "YAML allows no tab here; use spaces"
        elif error.context_mark:
            message = f"{message} ({error.context} on line {error.context_mark.line + 1})"
        return UserError(f"{self._format_line(mark)}: {message}")

    def _create_error(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self._format_line(node.start_mark)}: {message}")

    def _format_line(self, mark: yaml.Mark) -> str:
        return f"{self._path}, line {mark.line + 1}"
