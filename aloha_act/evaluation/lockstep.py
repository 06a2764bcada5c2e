"""A simulated rig on an integer clock: the live supervisor, with physics between its ticks."""

from collections.abc import Sequence

import numpy as np

from aloha_act.common.clock import Stamped
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.images import encode_jpeg
from aloha_act.control.engagement import HALF_OPEN
from aloha_act.control.supervisor import Supervisor
from aloha_act.robot.cameras import Look, SimCameraSettings
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array, Side
from aloha_act.robot.modes import Mode, Request
from aloha_act.robot.rig import Rig, SimulationSettings, load_rig
from aloha_act.robot.state import ArmState, FollowerState, Frame, Observation
from aloha_act.sim.renderer import Renderer
from aloha_act.sim.tasks import TASKS
from aloha_act.sim.world import World


def create_simulated_rig(
    task_name: str,
    cameras: Sequence[str] | None,
    description: RobotDescription | None = None,
    **camera_changes: object,
) -> Rig:
    """Return the bundled rig `sim` with this task, and with `camera_changes` on every camera.

    Its arms and rate are those of `description`, or else the task's arms and the rig's own rate.
    With no `cameras` it has all of them, except the wrist camera of an arm that it lacks.
    """
    rig, task_sides = load_rig("sim"), TASKS.get_entry(task_name).sides
    sides = list(description.columns) if description else task_sides
    if not set(task_sides) <= set(sides):
        raise UserError(
            f"task '{task_name}' needs the arms {list(task_sides)}, but the robot has {list(sides)}"
        )
    absent_arms: dict[str, None] = {side: None for side in rig.sides if side not in sides}
    available_cameras = [
        name for name in rig.cameras if name.removesuffix("_wrist") not in absent_arms
    ]
    for name in cameras or ():
        if name not in available_cameras:
            raise UserError(format_invalid_choice("simulated camera", name, available_cameras))
    return rig.model_copy(
        update={
            "followers": rig.followers.model_copy(update=absent_arms),
            "leaders": rig.leaders.model_copy(update=absent_arms),
            "rate_hz": round(description.rate_hz) if description else rig.rate_hz,
            "cameras": {
                name: rig.cameras[name].model_copy(update=camera_changes)
                for name in cameras or available_cameras
            },
            "simulation": SimulationSettings(task=task_name),
        }
    )


class LockstepCamera:
    """Captures the scene at its own rate, as it does live, and renders a frame only on demand."""

    def __init__(self, settings: SimCameraSettings, renderer: Renderer, rate_hz: int) -> None:
        self._settings, self._renderer = settings, renderer
        self.period_ticks = settings.get_period_ticks(rate_hz)

    def capture_scene(self, coordinates: Stamped[Float64Array]) -> None:
        self._coordinates = coordinates
        self._frame: Frame | None = None

    def get_frame(self) -> Frame:
        """Return the last captured scene as a JPEG, so that it has the live artifacts."""
        if self._frame is None:
            image = self._renderer.render(self._coordinates.value, self._settings.view)
            jpeg = encode_jpeg(image, self._settings.jpeg_quality)
            self._frame = Frame(self._coordinates.stamp_ns, jpeg)
        return self._frame


class LockstepSimulation:
    """Runs one episode at a time: call `start_teleop` or `start_policy`, then `step` per tick."""

    def __init__(self, rig: Rig) -> None:
        assert rig.simulation is not None
        self.rig, self.description = rig, rig.description
        self.world = World(rig)
        self._task_name = rig.simulation.task
        self._columns = {side: self.description.columns[side] for side in rig.sides}
        self._renderers: dict[tuple[Look, int, int], Renderer] = {}
        self._cameras = {
            name: LockstepCamera(camera, self._get_renderer(camera), rig.rate_hz)
            for name, camera in rig.cameras.items()
            if isinstance(camera, SimCameraSettings)
        }

    @property
    def tick(self) -> int:
        return self.description.get_tick(self.now_ns)

    def start_teleop(self, object_poses: Float64Array) -> None:
        """Reset the world and engage teleop, with the physics paused until it is engaged."""
        self._reset_episode(object_poses, teleop=True)
        closed_pose = self.world.start_positions
        open_pose = closed_pose.copy()
        open_pose[self.description.gripper_indices] = HALF_OPEN
        while self.supervisor.mode is not Mode.TELEOP:
            self._set_leaders(closed_pose if self.tick % 2 else open_pose)
            self._step_supervisor()
            self.supervisor.handle_request(Request.TELEOP, self.now_ns)
            self.now_ns += self.description.tick_ns
        self._start_cameras()

    def start_policy(self, object_poses: Float64Array) -> None:
        """Reset the world and enter mode `policy`."""
        self._reset_episode(object_poses, teleop=False)
        self.supervisor.on_policy(self.tick, None, self.now_ns)
        self._step_supervisor()
        self.supervisor.handle_request(Request.POLICY, self.now_ns)
        self._start_cameras()

    def get_observation(self) -> Observation:
        frames = {name: camera.get_frame() for name, camera in self._cameras.items()}
        effort = np.zeros(self.description.state_size)
        state = FollowerState(self.now_ns, self.world.qpos, self.world.qvel, effort, self.tick)
        return Observation(state, frames)

    def step(self, action: Float64Array | None) -> Float64Array:
        """Send `action` as the leaders or the policy would, advance a tick, return the setpoint."""
        if not self.supervisor.leaders:
            self.supervisor.on_policy(self.tick, action, self.now_ns)
        elif action is not None:
            self._set_leaders(action)
        self._step_supervisor()
        self.world.set_setpoint(self.supervisor.setpoint)
        self.world.advance_time(self.description.tick_ns)
        self.now_ns += self.description.tick_ns
        self._capture_scene()
        return self.world.setpoint

    def close(self) -> None:
        for renderer in self._renderers.values():
            renderer.close()

    def _get_renderer(self, camera: SimCameraSettings) -> Renderer:
        if (key := (camera.look, camera.height, camera.width)) not in self._renderers:
            self._renderers[key] = Renderer(self._task_name, *key)
        return self._renderers[key]

    def _start_cameras(self) -> None:
        self._first_tick = self.tick
        self._capture_scene()

    def _capture_scene(self) -> None:
        coordinates = Stamped(self.now_ns, self.world.coordinates)
        for camera in self._cameras.values():
            if (self.tick - self._first_tick) % camera.period_ticks == 0:
                camera.capture_scene(coordinates)

    def _reset_episode(self, object_poses: Float64Array, teleop: bool) -> None:
        self.now_ns = self.description.tick_ns
        self.world.reset(self.world.start_positions, object_poses)
        self.supervisor = Supervisor(self.rig, teleop, self.now_ns)
        self.supervisor.handle_request(Request.STOP, self.now_ns)  # skips homing
        for side, pose in self._split_by_side(self.world.start_positions).items():
            self.supervisor.restore_setpoint(side, pose)

    def _set_leaders(self, positions: Float64Array) -> None:
        for side, pose in self._split_by_side(positions).items():
            self.supervisor.on_leader(side, pose, self.now_ns, self.now_ns)

    def _step_supervisor(self) -> None:
        poses = self._split_by_side(self.world.qpos)
        self.supervisor.step({side: ArmState(pose) for side, pose in poses.items()}, self.now_ns)

    def _split_by_side(self, positions: Float64Array) -> dict[Side, Float64Array]:
        return {side: positions[columns] for side, columns in self._columns.items()}
