"""Rebuilds the foreign checkpoints in test/policies/conformance/ from their descriptions.

Each tensor follows from its name, its shape and the case's seed. `expected.npy` is the chunk that
the original ACT code (742c753) or LeRobot (0.7.1) computed from them in float32.
"""

import json
import pickle
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

CASES = Path(__file__).parents[1] / "policies" / "conformance"


class ConformanceCase:
    def __init__(self, name):
        self._directory = CASES / name
        self._metadata = json.loads((self._directory / "case.json").read_text())
        self.expected = np.load(self._directory / "expected.npy")
        self.tensors = {
            n: self._create_tensor(n, shape) for n, shape in self._metadata["tensors"].items()
        }
        self.qpos = 0.5 * self._create_noise("qpos", [14])
        self.images = {camera: self._create_image(camera) for camera in self._metadata["cameras"]}

    def write_checkpoint(self, directory, **replacements):
        """Save the checkpoint in its framework's layout, and return `directory`."""
        tensors = self.tensors | replacements
        if self._metadata["layout"] == "lerobot":
            shutil.copytree(self._directory / "files", directory)
            save_file(tensors, directory / "model.safetensors")
            (directory / "train_config.json").write_text(json.dumps({"env": {"fps": 30}}))
        else:
            directory.mkdir()
            torch.save(tensors, directory / "policy_best.ckpt")
            stats = {name: np.float32(values) for name, values in self._metadata["stats"].items()}
            (directory / "dataset_stats.pkl").write_bytes(pickle.dumps(stats))
        return directory

    def _create_noise(self, name, shape):
        seed = zlib.crc32(f"{self._metadata['seed']}/{name}".encode())
        return np.random.RandomState(seed).standard_normal(shape)

    def _create_tensor(self, name, shape):
        # The original reads only the first decoder layer, so training leaves these at 0.
        if re.search(r"transformer\.decoder\.layers\.[1-9]\.norm\d\.bias", name):
            return torch.zeros(shape)
        noise = self._create_noise(name, shape)
        if name.endswith("running_var"):
            values = np.exp(0.2 * noise)
        elif len(shape) == 1:
            values = 1 + 0.1 * noise if name.endswith("weight") else 0.05 * noise
        else:
            values = noise if "embed" in name else noise / np.sqrt(np.prod(shape[1:]))
        return torch.tensor(values, dtype=torch.float32)

    def _create_image(self, camera):
        blocks = self._create_noise(
            camera, [*(side // 20 for side in self._metadata["image_size"]), 3]
        )
        colors = 128 + 50 * blocks + 40 * self._create_noise(f"{camera}/tint", [3])
        return colors.clip(0, 255).astype(np.uint8).repeat(20, axis=0).repeat(20, axis=1)
