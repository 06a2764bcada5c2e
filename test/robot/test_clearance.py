import mujoco
import numpy as np
import pytest
from support.collisions import get_depth
from support.constants import SIDES
from support.supervisor_harness import RIG

from aloha_act.robot.clearance import CollisionModel
from aloha_act.robot.collision_shapes import read_shapes
from aloha_act.robot.geometry import ALOHA_GEOMETRY, BasePose, KeepOutBox
from aloha_act.robot.kinematics import KinematicChain, load_arm_chain
from aloha_act.robot.urdf import expand_urdf
from aloha_act.sim.scene import get_scene_path

PENDULUM = """<robot name="pendulum"><link name="world"/>
  <joint name="hinge" type="revolute"><parent link="world"/><child link="bob"/>
    <axis xyz="0 0 1"/><limit lower="-3" upper="3"/></joint>
  <link name="bob"><collision><origin xyz="1 0 0"/><geometry>{}</geometry></collision></link>
</robot>"""


def sample_hull_surface(model, data, geom):
    """Return points on the convex hull that MuJoCo collides, in the world frame."""
    mesh = model.geom_dataid[geom]
    graph = model.mesh_graph[model.mesh_graphadr[mesh] :]
    vertex_count, face_count = graph[:2]
    faces = graph[2 + 3 * (vertex_count + face_count) :][: 3 * face_count].reshape(-1, 3)
    weights = np.vstack([np.eye(3), np.random.default_rng(0).dirichlet([0.5] * 3, 30)])
    points = (weights @ model.mesh_vert[model.mesh_vertadr[mesh] + faces]).reshape(-1, 3)
    return points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]


@pytest.mark.parametrize("finger_position", [0.021, 0.04, 0.057])
def test_the_shapes_enclose_mujocos_meshes(finger_position):
    spec = mujoco.MjSpec.from_file(str(get_scene_path("transfer_cube")))
    spec.geom("vx300s_right/1_base").contype = 1  # or it gets no hull
    model, chain = spec.compile(), load_arm_chain(RIG, "follower", "right")
    data, angles = mujoco.MjData(model), np.array([0.3, -0.5, 0.7, 0.9, 0.4, -1.0])
    data.qpos[8:16] = [*angles, finger_position, -finger_position]
    mujoco.mj_kinematics(model, data)
    (spheres, boxes), frames = read_shapes(chain), chain.compute_frames(angles)
    geoms = [i for i in range(model.ngeom) if model.geom(i).name.startswith("vx300s_right")]
    assert len(geoms) == 11
    for geom in geoms:
        points, depth = sample_hull_surface(model, data, geom), get_depth(model.geom(geom).name)
        if depth:
            distances = [
                np.linalg.norm(points - frames[depth - 1, :3] @ s.center, axis=1) - s.radius
                for s in spheres
                if s.depth == depth
            ]
        else:
            distances = [(abs(points - b.transform[:3, 3]) - b.half_size).max(1) for b in boxes]
        assert np.min(distances, axis=0).max() < 1e-4, model.geom(geom).name


@pytest.mark.parametrize(
    ("lower", "distance", "gradient"),
    [((0, 0.5, -1), 0.4, -1), ((1.3, 0.4, -1), 0.4, -0.8), ((0, -0.2, -1), -0.3, -1)],
    ids=["face", "edge", "inside"],
)
def test_distance_to_a_box(lower, distance, gradient):
    chain = KinematicChain(PENDULUM.format('<sphere radius="0.1"/>'), "bob")
    model = CollisionModel([chain], {"wall": KeepOutBox(min=lower, max=(2, 2, 1))})
    clearances = model.compute_clearances(np.zeros(1))
    assert clearances.distances[-1, 0] == pytest.approx(distance)
    assert clearances.gradients[0, -1, 0] == pytest.approx(gradient)


def test_gradients_agree_with_finite_differences():
    bases = ALOHA_GEOMETRY.bases | {"right": BasePose(xyz=(0.2, 0.8, 0.05), yaw=-2.2)}
    geometry = ALOHA_GEOMETRY.model_copy(update={"bases": bases})
    chains = [
        load_arm_chain(RIG.model_copy(update={"geometry": geometry}), "follower", side)
        for side in SIDES
    ]
    model = CollisionModel(chains, {"post": KeepOutBox(min=(-0.2, 0.3, 0), max=(0, 0.6, 0.5))})
    for angles in np.random.default_rng(0).uniform(-1.2, 1.2, (10, 12)):
        clearances = model.compute_clearances(angles)
        moved = [model.compute_clearances(angles + step).distances for step in 1e-6 * np.eye(12)]
        errors = (moved - clearances.distances) / 1e-6 - clearances.gradients
        assert np.abs(errors[:, clearances.distances < 10]).max() < 1e-3  # the guarded pairs


def test_a_link_that_cannot_be_guarded_is_rejected():
    with pytest.raises(ValueError, match="link 'bob' must be a sphere"):
        read_shapes(KinematicChain(PENDULUM.format('<mesh filename="bob.stl"/>'), "bob"))
    with pytest.raises(ValueError, match="no collision spheres"):
        read_shapes(KinematicChain(expand_urdf(RIG), "leader_left_fingertip_link"))
