"""The input of both exports: the usable episodes, with `legacy` gripper values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.common.images import Image
from aloha_act.datasets.demonstrations import Demonstration
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.datasets.schema import StoredGripperConvention
from aloha_act.datasets.variants import BASE_ACTION, Float32Array
from aloha_act.robot.gripper_conversion import needs_conversion, select_conversion
from aloha_act.robot.grippers import LegacyConversion
from aloha_act.robot.rig import Rig, load_rig

Track = Callable[[Sequence[Demonstration]], Iterable[Demonstration]]


@dataclass(frozen=True)
class ConvertedEpisode:
    """An open episode's tables for export. An optional table is None if absent or invalid."""

    episode: Episode
    gripper: StoredGripperConvention
    qpos: Float32Array
    qvel: Float32Array | None
    effort: Float32Array | None
    action: Float32Array  # as recorded, for a loader that shifts
    targets: Float32Array  # shifted, for a loader that does not
    base_action: Float32Array | None


class ExportSource:
    def __init__(
        self,
        demonstrations: Sequence[Demonstration],
        cameras: Sequence[str],
        rig: Rig | None,
        track: Track,
    ) -> None:
        """If `rig` is given, its legacy gripper constants override those in each file."""
        self.demonstrations, self._rig, self._track = demonstrations, rig, track
        first = demonstrations[0]
        self.frame_sizes = {camera: first.frame_sizes[camera] for camera in cameras}
        self.description = first.description
        self.has_base_action = all(demo.has_valid_base_action for demo in demonstrations)
        for demo in demonstrations:
            for camera, size in self.frame_sizes.items():
                if demo.frame_sizes[camera] != size:
                    raise UserError(
                        f"{demo.path}: camera '{camera}' has image shape "
                        f"{demo.frame_sizes[camera]}, expected {size} as in {first.path.name}; "
                        "an export holds one size for each camera"
                    )

    def __iter__(self) -> Iterator[ConvertedEpisode]:
        for demo in self._track(self.demonstrations):
            with open_episode(demo.path) as episode:
                yield self._convert_episode(episode)

    def iterate_frames(self, episode: Episode, camera: str) -> Iterator[Image]:
        """Yield the frame of each row, decoding a frame that rows share only once."""
        for row in range(len(episode)):
            if row == 0 or episode.frame_key(camera, row) != episode.frame_key(camera, row - 1):
                image = episode.image(camera, row)
                if image.shape[:2] != self.frame_sizes[camera]:
                    raise UserError(
                        f"{episode.path}: camera '{camera}' has image shape {image.shape[:2]} "
                        f"at row {episode.rows[row]}, expected {self.frame_sizes[camera]}"
                    )
            yield image

    def _select_conversion(self, episode: Episode) -> LegacyConversion | None:
        if not needs_conversion(episode.gripper, "legacy", episode.sim):
            return None
        # Calibrated values with no rig are Trossen 2.0's, whose constants are in the rig aloha2.
        rig = episode.rig or load_rig("aloha2")
        rig = rig.model_copy(update={"legacy_gripper": (self._rig or rig).legacy_gripper})
        try:
            return select_conversion("legacy", rig, f"the export of {episode.path}")
        except UserError as error:
            raise UserError(f"{error}; or give --rig aloha1, aloha2 or such a file") from None

    def _convert_episode(self, episode: Episode) -> ConvertedEpisode:
        qpos, action, targets = episode.qpos, episode.action, episode.targets
        qvel = None if episode.describe_invalid_values("qvel") else episode.qvel
        effort = None if episode.describe_invalid_values("effort") else episode.effort
        base_action = None if episode.describe_invalid_values(BASE_ACTION) else episode.base_action
        gripper = episode.gripper
        if conversion := self._select_conversion(episode):
            gripper = "legacy"
            qpos = np.array(
                [conversion.qpos_to_legacy(row) for row in qpos.astype(float)], np.float32
            )
            action, targets = (
                conversion.actions_to_legacy(table.astype(float)).astype(np.float32)
                for table in (action, targets)
            )
            if qvel is not None:
                qvel[:, self.description.gripper_indices] = 0  # as ALOHA's software records it
        return ConvertedEpisode(episode, gripper, qpos, qvel, effort, action, targets, base_action)
