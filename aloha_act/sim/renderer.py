"""Renders a scene from its coordinates, independently of the physics."""

import sys

import mujoco
import numpy as np

from aloha_act.common.images import Image, resize_image
from aloha_act.robot.cameras import Look, SceneView
from aloha_act.robot.joints import Float64Array
from aloha_act.sim.scene import get_assets_directory, load_scene

MESH_CELL_MM = 8.0  # leaves a ninth of the triangles, which dominate software rendering
SUPERSAMPLE_BELOW_WIDTH = 320  # px; in narrower frames the cube is only a few pixels wide
GYM_MESH_PREFIXES = ("vx300s_", "tabletop")  # binary STL files in mm, unlike a task's own meshes

_STL_TRIANGLE = np.dtype([("normal", "<3f4"), ("corners", "<(3,3)f4"), ("attributes", "<u2")])


def _decimate_mesh(mesh: mujoco.MjsMesh) -> None:
    """Reduce the triangle count by merging the vertices within each cell of a grid."""
    triangles = np.fromfile(get_assets_directory() / mesh.file, _STL_TRIANGLE, offset=84)
    corners = triangles["corners"].reshape(-1, 3)
    cell_indices = np.unique(np.round(corners / MESH_CELL_MM), axis=0, return_inverse=True)[
        1
    ].ravel()
    sums = np.stack([np.bincount(cell_indices, axis) for axis in corners.T], axis=1)
    faces = cell_indices.reshape(-1, 3)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    mesh.file = ""
    mesh.uservert = (sums / np.bincount(cell_indices)[:, None]).ravel()
    mesh.userface = np.unique(faces, axis=0).ravel()


class Renderer:
    """The look `gym` is gym-aloha's own; `fast` has coarse meshes and no shadows."""

    def __init__(self, task_name: str, look: Look, height: int, width: int) -> None:
        # Triton comes with PyPI's torch, and its LLVM crashes the process if loaded after Mesa's.
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
        self._size = height, width
        spec = load_scene(task_name)
        if look == "fast":
            for mesh in spec.meshes:
                if mesh.name.startswith(GYM_MESH_PREFIXES):
                    _decimate_mesh(mesh)
            spec.visual.quality.offsamples = spec.visual.quality.shadowsize = 0
            if width < SUPERSAMPLE_BELOW_WIDTH:
                height, width = 2 * height, 2 * width
        spec.visual.global_.offheight, spec.visual.global_.offwidth = height, width
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)
        self._renderer = mujoco.Renderer(self._model, height, width)
        if look == "fast":
            self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def render(self, coordinates: Float64Array, view: SceneView) -> Image:
        """Return an RGB image, (height, width, 3), of MuJoCo's `qpos` from the camera `view`."""
        self._data.qpos[:] = coordinates
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        self._renderer.update_scene(self._data, view)
        return resize_image(self._renderer.render(), *self._size)

    def close(self) -> None:
        self._renderer.close()
