"""Finds a LeRobot dataset in a repository of the Hugging Face Hub."""

import re
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.datasets.schema import LEROBOT_INFO_PATH

REPOSITORY_NAME = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?")


def resolve_source(source: Path) -> Path:
    """Return `source`, or its download if it is `owner/name[@revision]` and not a local path.

    If a local directory is named `owner`, a missing `name` is a typing error, unless a revision
    is given.
    """
    source = source.expanduser()
    match = REPOSITORY_NAME.fullmatch(str(source))
    if not match or source.exists() or (Path(match["owner"]).exists() and not match["revision"]):
        return source
    from huggingface_hub import hf_hub_download, snapshot_download

    repository_id, revision = match["id"], match["revision"]
    try:
        # First, so that a repository of another format is not downloaded.
        hf_hub_download(repository_id, LEROBOT_INFO_PATH, repo_type="dataset", revision=revision)
        return Path(snapshot_download(repository_id, repo_type="dataset", revision=revision))
    except Exception as error:  # the client raises its HTTP library's errors, which vary by version
        raise UserError(
            f"{source}: no such directory, and no LeRobot dataset of that name can be downloaded "
            f"from the Hugging Face Hub: {' '.join(str(error).split())}"
        ) from None
