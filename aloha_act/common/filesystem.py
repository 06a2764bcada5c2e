"""Bounded reads, atomic writes, directory locks, and the files bundled with the package."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from aloha_act.common.errors import UserError, format_invalid_choice

UNFINISHED_PREFIX = ".unfinished-"


def read_bounded(path: Path, max_bytes: int) -> bytes:
    """Return the file's content. Raise UserError if it is unreadable or exceeds `max_bytes`."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UserError(f"{path}: the file is too large, expected {max_bytes:,} bytes at most")
    return data


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or directory, then rename it to `path`.

    The content is synced first, so `path` is either complete or unchanged. A directory replaces
    only an empty directory. An OSError, also one from the block, is raised as UserError.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=UNFINISHED_PREFIX, dir=path.parent) as directory,
            _try_lock_directory(Path(directory)),
        ):
            yield (temporary_path := Path(directory, path.name))
            for written_path in Path(directory).rglob("*"):
                sync_path(written_path)
            temporary_path.replace(path)
    except OSError as error:
        raise create_write_error(path, error) from None


def remove_unfinished_writes(path: Path) -> None:
    """Remove the temporary directories that a killed `atomic_write(path)` left behind."""
    for directory in path.parent.glob(f"{UNFINISHED_PREFIX}*"):
        with suppress(OSError):
            if [*directory.iterdir()] == [directory / path.name]:
                with _try_lock_directory(directory) as is_locked:
                    if is_locked:
                        shutil.rmtree(directory)


@contextmanager
def _try_lock_directory(directory: Path) -> Iterator[bool]:
    """Yield whether an exclusive lock was acquired. Some network file systems have no locks."""
    descriptor, is_locked = os.open(directory, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def create_write_error(path: Path, error: OSError) -> UserError:
    return UserError(f"{path}: cannot be written: {error.strerror or error}")


class DirectoryLock:
    """An exclusive advisory lock on a directory, held until `release` or the process's exit."""

    def __init__(self, path: Path, holder: str, blocking: bool = False) -> None:
        """Create `path` if it is missing, and lock it. Only `blocking` waits for a holder.

        Raise UserError if it is locked or not writable. `holder` names the kind of program that
        writes to it, such as "recorder", for the message.
        """
        try:
            path.mkdir(parents=True, exist_ok=True)
            with ExitStack() as on_error:
                self._descriptor = os.open(path, os.O_RDONLY)
                on_error.callback(self.release)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
                if not os.access(path, os.W_OK):
                    raise PermissionError("the directory is read-only")
                on_error.pop_all()
        except BlockingIOError:
            raise UserError(f"{path}: another {holder} is writing to this directory") from None
        except OSError as error:
            raise create_write_error(path, error) from None

    def release(self) -> None:
        os.close(self._descriptor)


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "aloha_act")
    return Path(os.environ.get("ALOHA_ACT_CACHE") or default)


@cache
def get_share_directory() -> Path:
    """Return the checkout, or else `share/aloha_act` under the install prefix."""
    parents = Path(__file__).resolve().parents
    candidates = [parents[2], *(parent / "share" / "aloha_act" for parent in parents)]
    return next(path for path in candidates if (path / "package.xml").exists())


def resolve_bundled_path(kind: str, name_or_path: str | Path, directory: str) -> Path:
    """Return the entry of that name in a bundled `directory`, or else the path itself.

    Raise UserError, which calls the value a `kind`, if neither exists.
    """
    bundled = {path.stem: path for path in sorted((get_share_directory() / directory).glob("*"))}
    path = bundled.get(str(name_or_path), Path(name_or_path).expanduser())
    if not path.exists():
        raise UserError(
            format_invalid_choice(kind, name_or_path, [*bundled, "or a path that exists"])
        )
    return path.resolve()
