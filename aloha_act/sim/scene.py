"""Finds a rig's task, and loads its MuJoCo scene from gym-aloha's assets."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from aloha_act.common.errors import UserError, format_install_command
from aloha_act.robot.rig import Rig
from aloha_act.sim.tasks import TASKS
from aloha_act.sim.tasks.base import Task

if TYPE_CHECKING:
    import mujoco


def get_assets_directory() -> Path:
    # Found without importing gym_aloha, which would load Gymnasium.
    package = find_spec("gym_aloha")
    if package is None or package.origin is None:
        raise UserError(f"the simulator is not installed; {format_install_command('sim')}")
    return Path(package.origin).parent / "assets"


def require_simulator() -> None:
    """Raise UserError with the install command if gym-aloha is missing. Imports no MuJoCo."""
    get_assets_directory()


def get_task(rig: Rig) -> Task:
    """Return the task of a simulated rig. Raise UserError if it is not registered."""
    assert rig.simulation is not None
    return TASKS.get_entry(rig.simulation.task)


def get_scene_path(task_name: str) -> Path:
    return get_assets_directory() / TASKS.get_entry(task_name).scene


def load_scene(task_name: str) -> "mujoco.MjSpec":
    """Return the task's scene, with its edits applied and not yet compiled."""
    import mujoco

    spec = mujoco.MjSpec.from_file(str(get_scene_path(task_name)))
    if edit_scene := TASKS[task_name].edit_scene:
        edit_scene(spec)
    return spec
