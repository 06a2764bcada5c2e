"""A table of named implementations that other packages can extend."""

from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from aloha_act.common.errors import UserError, format_invalid_choice

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Maps names to built-in entries, registered entries and installed entry points.

    An entry added by `register` exists in the calling process only. An entry point of
    `entry_point_group` exists in every process, worker processes included, and is imported when
    its name is first looked up. A name is only ever a key, never a module path, so a file that
    contains one cannot import code that was not installed for this purpose.
    """

    def __init__(
        self, kind: str, entry_point_group: str, built_in: Mapping[str, Entry] | None = None
    ) -> None:
        """`kind` names an entry in error messages, for example "policy type"."""
        self._kind = kind
        self._entry_point_group = entry_point_group
        self._entries = dict(built_in or {})

    def register(self, name: str, entry: Entry) -> None:
        """Add `entry` in this process. Raise ValueError if `name` has a different entry."""
        if self._entries.setdefault(name, entry) is not entry:
            raise ValueError(f"{self._kind} '{name}' is already registered, expected a new name")

    def get_entry(self, name: str) -> Entry:
        """Return the entry for a name from user input. Raise UserError if there is none."""
        if name not in self:
            raise UserError(format_invalid_choice(self._kind, name, self))
        return self[name]

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            entry_point = self._find_entry_points()[name]
            try:
                self._entries[name] = entry_point.load()
            except Exception as error:
                raise UserError(
                    f"cannot load {self._kind} '{name}' from '{entry_point.value}': {error!r}"
                ) from error
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries or name in self._find_entry_points()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._entries, *sorted(self._find_entry_points())]))

    def __len__(self) -> int:
        return len(self._entries.keys() | self._find_entry_points().keys())

    def _find_entry_points(self) -> dict[str, EntryPoint]:
        return {point.name: point for point in entry_points(group=self._entry_point_group)}
