"""Determines the rate of a LeRobot checkpoint, which its config.json does not store."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import yaml

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded
from aloha_act.policies.spec import MAX_SPEC_BYTES

TRAINING_CONFIG_FILES = ("train_config.json", "config.yaml")  # the second until January 2025
INFO_FILE = "meta/info.json"


class StatedRate(NamedTuple):
    hz: float
    origin: str  # the file or repository that states it


def find_rate(directory: Path) -> StatedRate:
    """Return the rate that the training config in `directory`, or its dataset, states."""
    paths = (directory / name for name in TRAINING_CONFIG_FILES)
    if (path := next(filter(Path.is_file, paths), None)) is None:
        raise _create_unknown_rate_error(directory, f"it has no {TRAINING_CONFIG_FILES[0]}")
    config = _read_config(path)
    if rate := _get_rate(config, str(path)):
        return rate
    dataset = config.get("dataset") or {"repo_id": config.get("dataset_repo_id")}
    repo_ids = dataset.get("repo_id") or []
    repo_ids = [repo_ids] if isinstance(repo_ids, str) else repo_ids
    rates = [rate for name in repo_ids if (rate := _find_dataset_rate(name, dataset, directory))]
    if len({rate.hz for rate in rates}) > 1:
        listing = ", ".join(f"{rate.hz:g} Hz in {rate.origin}" for rate in rates)
        raise _create_unknown_rate_error(directory, f"its datasets differ: {listing}")
    if rates:
        return rates[0]
    if rate := _get_rate(config.get("env") or {}, f"the evaluation environment in {path}"):
        return rate
    reason = f"{path.name} names no dataset"
    if repo_ids:
        reason = f"no fps of its dataset {', '.join(repo_ids)} was found on disk or on the Hub"
    raise _create_unknown_rate_error(directory, reason)


def _create_unknown_rate_error(directory: Path, reason: str) -> UserError:
    return UserError(
        f"{directory}: the checkpoint's rate is unknown, since {reason}. Give the fps of its "
        "training dataset: `aloha-act import SOURCE CHECKPOINT --rate HZ`"
    )


def _read_config(path: Path) -> dict[str, Any]:
    text = read_bounded(path, MAX_SPEC_BYTES)
    try:
        return yaml.safe_load(text) if path.suffix == ".yaml" else json.loads(text)
    except (ValueError, yaml.YAMLError) as error:
        message = re.sub(r"\s+", " ", str(error))
        raise UserError(f"{path}: it is damaged: {message}; --rate HZ replaces it") from None


def _get_rate(values: dict[str, Any], origin: str) -> StatedRate | None:
    fps = values.get("fps")  # a string is one of Hydra's unresolved references
    return StatedRate(fps, origin) if isinstance(fps, int | float) else None


def _find_dataset_rate(repo_id: str, dataset: dict[str, Any], directory: Path) -> StatedRate | None:
    info_file = Path(dataset.get("subfolder") or "", INFO_FILE)
    for root in _list_dataset_roots(repo_id, dataset.get("root"), directory):
        # Unlike `Path.is_file` on Python 3.10, it accepts another user's unreadable directory.
        if os.path.isfile(path := root / info_file):  # noqa: PTH113
            return _get_rate(_read_config(path), str(path))
    try:
        download = huggingface_hub.hf_hub_download(
            repo_id, info_file.as_posix(), repo_type="dataset", revision=dataset.get("revision")
        )
    except Exception:  # the Hub and its HTTP client share no error type
        return None
    return _get_rate(_read_config(Path(download)), f"the Hub dataset {repo_id}")


def _list_dataset_roots(repo_id: str, root: str | None, directory: Path) -> Iterator[Path]:
    if root:
        # A relative root starts at the trainer's working directory, usually above its output.
        for base in (*directory.absolute().parents, Path.cwd()):
            yield base / root
            yield base / root / repo_id  # with several datasets
    cache = os.environ.get("HF_LEROBOT_HOME") or Path(huggingface_hub.constants.HF_HOME, "lerobot")
    yield Path(cache).expanduser() / repo_id
