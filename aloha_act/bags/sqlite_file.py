"""Reads a .db3 file of `ros2 bag record`, complete or truncated."""

import sqlite3
from collections import deque
from collections.abc import Container, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from aloha_act.bags.storage import Contents, Message
from aloha_act.common.errors import UserError

MAGIC = b"SQLite format 3\0"
MESSAGE_QUERY = "SELECT id, topic_id, timestamp, {} FROM messages WHERE id <= ? ORDER BY id"


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._topics: dict[int, str] = {}
        self._last_id = 0
        self.contents = Contents()
        with path.open("rb") as file:
            header = file.read(100)
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise UserError(f"{path} is not an sqlite3 file")
        page_bytes, page_count = (
            int.from_bytes(header[a:b], "big") for a, b in [(16, 18), (28, 32)]
        )
        self.contents.is_complete = path.stat().st_size >= page_bytes * page_count
        try:
            # sqlite fills a page that was cut with zeros, so its rows may read and be wrong.
            self._scan_contents(unreliable_bytes=0 if self.contents.is_complete else page_bytes)
        except (sqlite3.DatabaseError, KeyError, TypeError):
            self.contents.is_complete = False

    def iterate_messages(self, topics: Container[str]) -> Iterator[Message]:
        try:
            for _, topic_id, log_ns, data in self._execute_query(
                MESSAGE_QUERY.format("data"), self._last_id
            ):
                if (topic := self._topics[topic_id]) in topics:
                    yield Message(topic, log_ns, data)
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._path} is corrupt: {error}") from None

    def _scan_contents(self, unreliable_bytes: int) -> None:
        """Count the messages, except those in the file's last `unreliable_bytes`."""
        for topic_id, name, type_name in self._execute_query("SELECT id, name, type FROM topics"):
            self._topics[topic_id], self.contents.types[name] = name, type_name
        deferred_rows: deque[Any] = deque()
        deferred_bytes = 0
        for row in self._execute_query(MESSAGE_QUERY.format("length(data)"), 2**63 - 1):
            deferred_rows.append(row)
            deferred_bytes += row[3]
            while deferred_rows and deferred_bytes - deferred_rows[0][3] >= unreliable_bytes:
                row_id, topic_id, log_ns, size = deferred_rows.popleft()
                self.contents.add_message(self._topics[topic_id], log_ns)
                self._last_id, deferred_bytes = row_id, deferred_bytes - size

    def _execute_query(self, query: str, *values: int) -> Iterator[Any]:
        uri = f"{self._path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            # Without it sqlite refuses a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            yield from database.execute(query, values)
