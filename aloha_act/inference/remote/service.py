"""Computes the reply to a request, and rejects inputs that differ from the training data's."""

import time
from typing import Any, NamedTuple

import numpy as np

from aloha_act.common.choices import GripperConvention
from aloha_act.common.images import Image
from aloha_act.common.settings import parse_settings
from aloha_act.inference.compatibility import (
    check_description,
    check_gripper_unit,
    select_policy_conversion,
)
from aloha_act.inference.policy import Policy
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.images import decode_request_image
from aloha_act.inference.remote.spec import EXTENSION, OPENPI_NAMES, RequestOptions, create_metadata
from aloha_act.policies.chunk import Prefix
from aloha_act.robot.gripper_conversion import OPENPI_GRIPPER, needs_conversion, select_conversion
from aloha_act.robot.grippers import LegacyConversion
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig


class GripperTranslation(NamedTuple):
    """Converts between a client's and a checkpoint's gripper values, through calibrated ones."""

    client: LegacyConversion
    checkpoint: LegacyConversion | None  # None if the checkpoint's values are calibrated

    def convert_state(self, qpos: Float64Array) -> Float64Array:
        calibrated = self.client.qpos_from_legacy(qpos)
        return self.checkpoint.qpos_to_legacy(calibrated) if self.checkpoint else calibrated

    def convert_prefix(self, actions: Float64Array) -> Float64Array:
        calibrated = self.client.actions_from_legacy(actions)
        return self.checkpoint.actions_to_legacy(calibrated) if self.checkpoint else calibrated

    def convert_reply(self, actions: Float64Array) -> Float64Array:
        calibrated = self.checkpoint.actions_from_legacy(actions) if self.checkpoint else actions
        return self.client.actions_to_legacy(calibrated)


class PolicyService:
    """`rig` is the rig that openpi's client drives, and `client_gripper` its gripper constants."""

    def __init__(
        self, policy: Policy, rig: Rig | None = None, client_gripper: GripperConvention = "openpi"
    ) -> None:
        check_gripper_unit(policy.spec)
        self.metadata = create_metadata(policy.spec)
        self.warm_up = policy.warm_up
        self._policy, self._spec = policy, policy.spec
        self._translation = self._create_translation(rig, client_gripper) if rig else None

    def handle_request(self, data: bytes | str) -> dict[str, Any]:
        """Return the reply to a packed request, or raise `ProtocolError` or `UserError`."""
        request = wire.unpack_message(data)
        options = parse_settings(RequestOptions, request.get(EXTENSION, {}), f"'{EXTENSION}'")
        qpos = wire.parse_state(request.get("state"), "'state'", self._spec.description)
        packed_images = wire.parse_mapping(request.get("images"), "'images'")
        images = {
            camera: self._parse_image(camera, packed_images, options)
            for camera in self._spec.cameras
        }
        prefix = self._parse_prefix(options)
        if translation := self._select_translation(options):
            qpos = translation.convert_state(qpos)
            if prefix:
                prefix = Prefix(translation.convert_prefix(prefix.actions), prefix.delay_ticks)
        start_time = time.perf_counter()
        actions = self._policy.predict(qpos, images, prefix, options.seed)
        timing = {"infer_ms": (time.perf_counter() - start_time) * 1e3}
        if not np.isfinite(actions).all():
            raise wire.ProtocolError("for this request the checkpoint returns non-finite actions")
        if translation:
            actions = translation.convert_reply(actions)
        return {"actions": actions, "policy_timing": timing}

    def _create_translation(
        self, rig: Rig, client_gripper: GripperConvention
    ) -> GripperTranslation | None:
        """Return None if the client and the checkpoint use the same gripper values on `rig`."""
        check_description(self._spec.description, rig.description)
        client = select_conversion(client_gripper, rig, "openpi's client")
        checkpoint = select_policy_conversion(self._spec, rig)
        has_rig_constants = client_gripper == "legacy" or rig.legacy_gripper == OPENPI_GRIPPER
        if client is None or (checkpoint and has_rig_constants):
            return None
        return GripperTranslation(client, checkpoint)

    def _select_translation(self, options: RequestOptions) -> GripperTranslation | None:
        spec = self._spec
        if spec.gripper == "legacy":
            if options.gripper == "calibrated":
                raise wire.ProtocolError(
                    "gripper is 'calibrated', expected 'legacy': "
                    "the checkpoint takes only the original ALOHA gripper values"
                )
            # A client that states "legacy" has already converted to its rig's `legacy_gripper`.
            return None if options.gripper else self._translation
        is_simulated = spec.look is not None
        if not needs_conversion(options.gripper or "legacy", spec.gripper, is_simulated):
            return None
        if self._translation is None:
            raise wire.ProtocolError(
                "openpi's client sends the original ALOHA gripper values, and the checkpoint was "
                "trained on calibrated ones; start the server with --rig to have them converted"
            )
        return self._translation

    def _parse_image(
        self, camera: str, packed_images: dict[Any, Any], options: RequestOptions
    ) -> Image:
        spec = self._spec
        for name in (camera, OPENPI_NAMES.get(camera, camera)):
            if name in packed_images and (name == camera or name not in spec.cameras):
                sizes = spec.image_sizes[camera], spec.render_sizes[camera]
                return decode_request_image(packed_images[name], name, *sizes, options.resized)
        given = ", ".join(map(str, packed_images)) or "none"
        raise wire.ProtocolError(f"the checkpoint needs an image '{camera}'; given: {given}")

    def _parse_prefix(self, options: RequestOptions) -> Prefix | None:
        if options.prefix is None:
            return None
        actions = wire.parse_actions(options.prefix, "'prefix'", self._spec.description)
        if not options.delay_ticks <= len(actions) <= self._spec.chunk_size:
            raise wire.ProtocolError(
                f"'prefix' has {len(actions)} rows, expected from delay_ticks "
                f"({options.delay_ticks}) to chunk_size ({self._spec.chunk_size})"
            )
        return Prefix(actions, options.delay_ticks)
