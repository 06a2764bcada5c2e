import numpy as np
import pytest
from support.constants import TICK_NS

from aloha_act.recording.gestures import GestureDetector
from aloha_act.robot.description import ALOHA_DESCRIPTION

LEFT, RIGHT = [6], [13]


def create_squeezes(strokes, columns=RIGHT, ticks=12, ends=(1, 0), waist=0.0):
    """Return 1 s of rest, `strokes` strokes of `ticks` ticks each, and 2 s of rest."""
    openings = np.interp(
        np.arange(-50, strokes * ticks + 100) / ticks,
        range(strokes + 1),
        [ends[stroke % 2] for stroke in range(strokes + 1)],
    )
    trajectory = np.zeros((len(openings), 14))
    trajectory[:, columns] = openings[:, None]
    trajectory[:, 0] = waist * np.arange(len(trajectory)) / 50
    return trajectory + np.random.default_rng(0).normal(0, 0.002, trajectory.shape)


def detect_gestures(trajectory):
    detector = GestureDetector(ALOHA_DESCRIPTION)
    detected = (detector.update(pose, tick * TICK_NS) for tick, pose in enumerate(trajectory))
    return [(gesture.side, gesture.start_ns // TICK_NS) for gesture in detected if gesture]


@pytest.mark.parametrize(("columns", "side"), [(LEFT, "left"), (RIGHT, "right")])
@pytest.mark.parametrize("ends", [(1, 0), (0, 1), (0.7, 0.15)])
@pytest.mark.parametrize(("strokes", "ticks"), [(6, 5), (6, 18), (8, 12)])
def test_three_squeezes_count_once_and_from_before_they_began(columns, side, ends, strokes, ticks):
    ((detected, start_tick),) = detect_gestures(create_squeezes(strokes, columns, ticks, ends))
    assert detected == side and 40 <= start_tick <= 50


@pytest.mark.parametrize(
    "trajectory",
    [
        pytest.param(create_squeezes(1), id="a grasp"),
        pytest.param(create_squeezes(3), id="a quick regrasp"),
        pytest.param(create_squeezes(5), id="two quick regrasps"),
        pytest.param(create_squeezes(7, ticks=30), id="three careful regrasps"),
        pytest.param(create_squeezes(6, ends=(0.5, 0)), id="partial strokes"),
        pytest.param(create_squeezes(6, waist=0.2), id="while reaching"),
        pytest.param(create_squeezes(6, LEFT + RIGHT), id="both hands"),
        pytest.param(create_squeezes(3, LEFT + RIGHT), id="a regrasp with both hands"),
        pytest.param(create_squeezes(20), id="continuous cutting"),
    ],
)
def test_ordinary_work_is_no_gesture(trajectory):
    assert not detect_gestures(trajectory)
