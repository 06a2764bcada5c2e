"""Later changes to an episode, stored in a sidecar file so that the episode never changes."""

import hashlib
import os
from pathlib import Path

from pydantic import ConfigDict, Field, NonNegativeInt, ValidationError

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.common.settings import StoredMetadata
from aloha_act.datasets.schema import Prompt
from aloha_act.robot.description import MAX_RATE_HZ

FINGERPRINT_SAMPLE_BYTES = 1 << 20
MAX_LINK_DEPTH = 40  # as in Linux; it ends a loop of symbolic links


class Annotations(StoredMetadata):
    """Keys from a newer version are retained, so that changing one field does not delete them."""

    model_config = ConfigDict(extra="allow")

    rejected: str = ""  # the reason; empty if the episode is not rejected
    trim: tuple[NonNegativeInt, NonNegativeInt] | None = None  # start and stop, as in a slice
    prompt: Prompt | None = None  # overrides the task text in the episode file
    rate_hz: float | None = Field(None, gt=0, le=MAX_RATE_HZ)  # for a file of other software

    @property
    def exclusion_reason(self) -> str:
        return self.rejected and f"it was rejected: {self.rejected}"


class _AnnotationsFile(Annotations):
    fingerprint: str  # of the episode, since the index of a deleted episode may be reused


def get_annotations_path(episode_path: Path) -> Path:
    """Return where annotations are written: for a symbolic link, beside its target if writable."""
    own_path, *target_paths = map(_get_sidecar_path, _follow_links(episode_path))
    writable_paths = [path for path in target_paths if os.access(path.parent, os.W_OK)]
    return writable_paths[-1] if writable_paths else own_path


def read_annotations(episode_path: Path) -> Annotations:
    """Return the episode's annotations, which are empty if the sidecar is absent or stale.

    A symbolic link has the annotations of its target, and those beside the link override them.
    """
    values: dict[str, object] = {}
    for path in reversed(_follow_links(episode_path)):
        sidecar = _read_sidecar(path)
        if sidecar and sidecar.fingerprint == compute_fingerprint(episode_path):
            values |= sidecar.model_dump(exclude={"fingerprint"}, exclude_defaults=True)
    return Annotations.model_validate(values)


def describe_stale_annotations(episode_path: Path) -> str:
    """Return a warning if a sidecar belongs to an earlier file of that name, or else ""."""
    for path in _follow_links(episode_path):
        sidecar = _read_sidecar(path)
        if sidecar and sidecar.fingerprint != compute_fingerprint(episode_path):
            name = _get_sidecar_path(path).name
            return f"{name} was made for another file of this name, and is ignored"
    return ""


def write_annotations(episode_path: Path, annotations: Annotations) -> None:
    """Replace the sidecar atomically, or delete it if `annotations` is empty."""
    path = get_annotations_path(episode_path)
    obsolete_paths = [*map(_get_sidecar_path, _follow_links(episode_path))]
    if annotations != Annotations():
        fingerprint = compute_fingerprint(episode_path)
        sidecar = _AnnotationsFile(**annotations.model_dump(), fingerprint=fingerprint)
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(f"{sidecar.model_dump_json()}\n", encoding="utf-8")
        del obsolete_paths[obsolete_paths.index(path) :]  # the others would override it
    for obsolete_path in filter(os.path.lexists, obsolete_paths):
        try:
            obsolete_path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"{obsolete_path}: cannot be removed: {error.strerror}") from None


def _follow_links(episode_path: Path) -> list[Path]:
    """Return `episode_path`, and each HDF5 path in the chain of symbolic links from it."""
    paths = [episode_path]
    while paths[-1].is_symlink() and len(paths) <= MAX_LINK_DEPTH:
        target = paths[-1].parent / paths[-1].readlink()
        paths.append(Path(os.path.realpath(target.parent), target.name))
    return [episode_path, *(path for path in paths[1:] if path.suffix == ".hdf5")]


def _get_sidecar_path(episode_path: Path) -> Path:
    return episode_path.with_suffix(".marks.json")


def _read_sidecar(episode_path: Path) -> _AnnotationsFile | None:
    path = _get_sidecar_path(episode_path)
    try:
        return _AnnotationsFile.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        raise UserError(
            f"{path}: cannot be read as annotations; "
            f"`aloha-act episodes restore {episode_path}` removes it"
        ) from None


def compute_fingerprint(episode_path: Path) -> str:
    """Return the SHA-256 of the file's size and of its first and last MiB.

    That is fast for large files, equal for a copy, and defined for a corrupt file.
    """
    try:
        with episode_path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(b"%d " % size + file.read(FINGERPRINT_SAMPLE_BYTES))
            file.seek(max(0, size - FINGERPRINT_SAMPLE_BYTES))
            digest.update(file.read())
    except OSError as error:
        raise UserError(f"{episode_path}: {error.strerror}") from None
    return digest.hexdigest()
