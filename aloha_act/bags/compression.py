"""rosbag2's own zstd compression, of whole files or of each message."""

import shutil
from pathlib import Path

import zstandard

from aloha_act.bags import MIN_FREE_BYTES
from aloha_act.bags.storage import MAX_RECORD_BYTES
from aloha_act.common.errors import UserError

SUFFIX = ".zstd"
BLOCK_BYTES = 1 << 20


def decompress_file(path: Path, output_directory: Path) -> Path:
    """Write the storage file in `path` to `output_directory`, up to any truncation or corruption.

    The storage readers then report the missing end, as they do for an uncompressed file.
    """
    output_path = output_directory / path.stem
    with path.open("rb") as source, output_path.open("wb") as output:
        blocks = zstandard.ZstdDecompressor().read_to_iter(source, write_size=BLOCK_BYTES)
        try:
            for block in blocks:
                if shutil.disk_usage(output_directory).free < MIN_FREE_BYTES:
                    raise UserError(
                        f"{path}: decompressing it leaves under 1 GiB free in "
                        f"{output_directory.parent}; set TMPDIR to a larger disk"
                    )
                output.write(block)
        except zstandard.ZstdError as error:
            if not output.tell():
                raise UserError(f"{path} is not a readable zstd file: {error}") from None
    return output_path


def decompress_message(data: bytes) -> bytes:
    """Return the CDR in `data`. CDR begins with a zero byte, so it never passes for zstd.

    Raises `ValueError` for a corrupt frame, or one of over `MAX_RECORD_BYTES`.
    """
    if not data.startswith(zstandard.FRAME_HEADER):
        return data
    try:
        if (size := zstandard.frame_content_size(data)) > MAX_RECORD_BYTES:
            raise ValueError(f"it claims {size:,} bytes, expected at most {MAX_RECORD_BYTES:,}")
        return zstandard.decompress(data, max_output_size=MAX_RECORD_BYTES)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
