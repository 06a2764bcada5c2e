"""Runs a local or remote policy on a rig's observations."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from aloha_act.common.images import Image, decode_jpeg
from aloha_act.inference.compatibility import check_compatibility, select_policy_conversion
from aloha_act.inference.remote.client import RemotePolicy
from aloha_act.inference.resampling import Resampler
from aloha_act.inference.source import PolicySource, RemoteSource, Spec, check_precision
from aloha_act.policies.chunk import Chunk, InferenceRequest, Prefix
from aloha_act.robot.rig import Rig


class Predictor:
    """Decodes the JPEGs, and converts gripper values and rates between the rig and the policy."""

    def __init__(
        self, source: PolicySource, rig: Rig, threads: int, precision: str = "auto"
    ) -> None:
        self.remote: RemotePolicy | None = None
        check_precision(source, precision)
        if isinstance(source, RemoteSource):
            self.remote = source.connect(rig.cameras)
            self.spec: Spec = self.remote.spec
            self.engine, self._predict = "a server", self.remote.predict
        else:
            from aloha_act.inference.policy import load_policy  # imports torch

            policy = load_policy(source, precision, threads)
            policy.warm_up()
            self.spec, self.engine, self._predict = policy.spec, policy.engine.name, policy.predict
        check_compatibility(self.spec, rig)
        self._conversion = select_policy_conversion(self.spec, rig)
        policy_hz = self.spec.description.rate_hz
        self._to_rig_rate = Resampler(policy_hz, rig.rate_hz)
        self._to_policy_rate = Resampler(rig.rate_hz, policy_hz)
        self.chunk_size = self._to_rig_rate.count_rows(self.spec.chunk_size)  # in the rig's ticks
        self._jpegs: dict[str, bytes] = {}  # by camera: the source of its entry in `_images`
        self._images: dict[str, Image] = {}
        thread_count = min(threads, len(self.spec.cameras))
        self._map = ThreadPoolExecutor(thread_count).map if thread_count > 1 else map

    def predict(self, request: InferenceRequest) -> Chunk:
        """Return the chunk for `request`, at the rig's rate and with calibrated gripper values."""
        observation, prefix = request.observation, request.prefix
        jpegs = {name: observation.frames[name].value for name in self.spec.cameras}
        images = self._decode_images(jpegs)
        qpos = observation.state.qpos
        if prefix:
            prefix = self._to_policy_rate.resample_prefix(prefix)
        if self._conversion:
            qpos = self._conversion.qpos_to_legacy(qpos)
            if prefix:
                prefix_actions = self._conversion.actions_to_legacy(prefix.actions)
                prefix = Prefix(prefix_actions, prefix.delay_ticks)
        actions = np.asarray(self._predict(qpos, images, prefix, request.seed), float)
        if self._conversion:
            actions = self._conversion.actions_from_legacy(actions)
        return Chunk(observation.state.tick, self._to_rig_rate.resample_actions(actions))

    def check_connection(self) -> None:
        """Reconnect to a server if needed, and raise `DeviceError` if it is not ready."""
        if self.remote:
            self.remote.check_connection()

    def _decode_images(self, jpegs: Mapping[str, bytes]) -> dict[str, Image]:
        """Decode the JPEGs that have changed, in parallel: OpenCV releases the GIL."""
        changed = {name: jpeg for name, jpeg in jpegs.items() if self._jpegs.get(name) != jpeg}
        self._images |= dict(zip(changed, self._map(decode_jpeg, changed.values()), strict=True))
        self._jpegs |= changed
        return dict(self._images)
