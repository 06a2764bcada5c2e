"""Small files whose headers declare excessive sizes."""

import json
import shutil
import struct

import cv2
import h5py
import numpy as np
import pytest
from support.demonstrations import create_frame, record_as_original, record_episode

from aloha_act import open_episode
from aloha_act.bags.reader import open_bag
from aloha_act.bags.writer import BagWriter
from aloha_act.common.errors import UserError
from aloha_act.common.images import decode_jpeg, encode_jpeg
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.spec import get_checkpoint_path
from aloha_act.protocol import topics

JPEG = encode_jpeg(create_frame(0), 90)
OVERSIZED_JPEG = JPEG.replace(
    struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 20_000, 30_000), 1
)


def add_thumbnail(jpeg, thumbnail):
    return jpeg[:2] + struct.pack(">HH", 0xFFE1, 2 + len(thumbnail)) + thumbnail + jpeg[2:]


def test_a_jpeg_is_checked_by_its_own_header():
    with pytest.raises(ValueError, match="declares 30000x20000 pixels"):
        decode_jpeg(add_thumbnail(OVERSIZED_JPEG, JPEG))
    assert decode_jpeg(add_thumbnail(JPEG, OVERSIZED_JPEG)).shape == (48, 64, 3)
    progressive = cv2.imencode(".jpg", create_frame(0), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1]
    assert decode_jpeg(progressive.tobytes()).shape == (48, 64, 3)


def test_a_jpeg_truncated_in_its_header_is_rejected():
    for length in range(200):
        with pytest.raises(ValueError, match="not a JPEG"):
            decode_jpeg(JPEG[:length])


@pytest.mark.parametrize(
    ("name", "declaration", "message"),
    [
        ("observations/qpos", {"shape": (10**10, 14), "chunks": True}, "qpos claims .* 128 MiB"),
        ("observations/images/top", {"shape": (3, 10**5, 10**5, 3), "chunks": True}, "48 MiB"),
        ("action", {"shape": (3, 14), "external": [("other", 0, 42)]}, "lies in another file"),
        ("observations", h5py.ExternalLink("other.hdf5", "/"), "links to another file"),
    ],
)
def test_an_episode_with_an_excessive_size_is_rejected(tmp_path, name, declaration, message):
    record_as_original(path := tmp_path / "episode_0.hdf5", 3, sim=True)
    with h5py.File(path, "r+") as file:
        del file[name]
        if isinstance(declaration, dict):
            file.create_dataset(name, dtype="u1", **declaration)
        else:
            file[name] = declaration
    with pytest.raises(UserError, match=message):
        open_episode(path)


def test_a_span_with_an_excessive_size_is_rejected(tmp_path):
    record_episode(path := tmp_path / "episode_0.hdf5", 3)
    with h5py.File(path, "r+") as file:
        file["observations/jpeg/spans/top"][1] = np.array([0, 10**11])
    with pytest.raises(UserError, match="48 MiB"):
        open_episode(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": {"encoder_layers": 10**9}}, "encoder_layers: .* 64"),
        ({"architecture": {"feedforward": 10**9}}, "the limit is 1,000,000,000"),
        ({"architecture": {"width": 2048}}, "too few"),
        ({"architecture": {"backbone_blocks": [0]}, "image_size": [4096, 4096]}, "tokens"),
        ({"chunk_size": 10**9}, "chunk_size: .* 2000"),
        ({"look": " " * 10**7}, "10,000,000 bytes at most"),
    ],
)
def test_a_checkpoint_with_an_excessive_size_is_rejected(tmp_path, changes, message):
    path = shutil.copytree(get_checkpoint_path("example"), tmp_path / "policy") / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        load_model(path.parent)


def test_a_chunk_of_a_bag_with_an_excessive_size_is_rejected(tmp_path):
    writer = BagWriter(tmp_path / "bag", "/aloha", [topics.MODE])
    writer.write(topics.MODE, b"data", log_ns := 1234567890)
    writer.close()
    data = bytearray(writer.path.read_bytes())
    # A chunk's size follows the times of its first and last message.
    struct.pack_into("<Q", data, data.index(struct.pack("<QQ", log_ns, log_ns)) + 16, 1 << 40)
    writer.path.write_bytes(data)
    with pytest.raises(UserError, match="the limit is 256 MiB"), open_bag(writer.path) as bag:
        list(bag.iterate_messages())
