import h5py
import numpy as np
import pytest
from support.episode_variants import CAMERAS, create_motion, write_legacy, write_native

from aloha_act.datasets.listing import check_episodes
from aloha_act.datasets.review import reject_episode, trim_episode

ROW_COUNT = 70
TICKS = np.arange(ROW_COUNT)
REPEATED_TICKS = np.where((TICKS > 20) & (TICKS < 50), 20, TICKS)  # row 20 repeats for 0.6 s


def create_offset_motion(value, rows, column):
    table = create_motion(ROW_COUNT)
    table[rows, column] += value
    return table


def get_findings(path):
    return [f"{finding.kind.value}: {finding.text}" for finding in check_episodes(path)[0].findings]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, []),
        ({"tick": TICKS + (TICKS > 30)}, []),
        ({"tick": TICKS + 4 * (TICKS > 30)}, ["timing gap: no row for 100 ms at 0.60 s"]),
        ({"tick": TICKS + TICKS // 3}, ["timing gap: 25% of the ticks have no row"]),
        ({"frame_tick": TICKS // 2 * 2}, []),
        (
            {"frame_tick": TICKS // 10 * 10},
            ["stale samples: camera cam_high is 180 ms behind at 0.18 s"],
        ),
        ({"leader_tick": REPEATED_TICKS}, ["stale samples: a leader is 580 ms behind at 0.98 s"]),
        (
            {"image_index": REPEATED_TICKS},
            ["frozen camera: cam_high repeats one frame for 0.6 s at 0.40 s"],
        ),
        (
            {
                "qpos": create_motion(ROW_COUNT)[np.maximum(TICKS - 5, 0)] * 8,
                "action": create_motion(ROW_COUNT) * 8,
            },
            [],
        ),
        (
            {"qpos": create_offset_motion(0.5, slice(40, 60), 6)},
            [],
        ),  # a gripper, held open by an object
        (
            {"qpos": create_offset_motion(np.linspace(0.3, 0.5, 20), slice(40, 60), 9)},
            ["tracking error: right_elbow is 0.50 rad from its leader at 1.18 s"],
        ),
        ({"action": create_motion(ROW_COUNT, idle=30)}, []),
        (
            {"action": create_motion(ROW_COUNT, idle=55)},
            ["idle lead-in: nothing moves for the first 1.3 s"],
        ),
    ],
)
def test_each_fault_is_found_and_no_other(tmp_path, fault, expected):
    path = write_native(
        tmp_path / "episode_0.hdf5", **{"action": create_motion(ROW_COUNT), **fault}
    )
    assert get_findings(path) == expected


@pytest.mark.parametrize(
    ("camera", "moving", "frozen"),
    [("top", [], False), ("top", [8], True), ("left_wrist", [8], False), ("left_wrist", [1], True)],
)
def test_a_rendered_camera_is_frozen_only_if_it_misses_motion(tmp_path, camera, moving, frozen):
    action = create_motion(ROW_COUNT)[REPEATED_TICKS]
    action[:, moving] = create_motion(ROW_COUNT)[:, moving]
    path = write_native(
        tmp_path / "episode_0.hdf5", action, rig="sim", camera=camera, image_index=REPEATED_TICKS
    )
    assert [text.split(":")[0] for text in get_findings(path)] == ["frozen camera"] * frozen


def test_a_trim_hides_what_it_cuts_and_times_stay_those_of_the_recording(tmp_path):
    ticks, qpos = TICKS + 4 * (TICKS > 30), create_offset_motion(np.nan, 3, 0)
    path = write_native(tmp_path / "episode_0.hdf5", create_motion(ROW_COUNT), qpos, tick=ticks)
    assert len(get_findings(path)) == 2
    trim_episode(path, start_s=0.2)
    assert get_findings(path) == ["timing gap: no row for 100 ms at 0.60 s"]


def test_a_directory_is_sorted_by_severity_including_corrupt_files(tmp_path):
    paths = [tmp_path / f"episode_{index}.hdf5" for index in range(8)]
    actions = [create_motion(6) + 0.001 * index for index in range(8)]
    for path, action in zip(paths, actions, strict=True):
        write_legacy(path, compress=True, action=action)
    write_legacy(paths[1], rows=13)
    write_legacy(paths[2], sim=True, action=actions[2])
    write_legacy(paths[3], cameras=CAMERAS[1:], action=actions[3])
    write_legacy(paths[4], qpos=np.full((6, 14), np.inf))
    with h5py.File(paths[5], "r+") as file:
        file["observations/images/cam_high"][2] = 0
    for path in paths[6:]:
        path.write_bytes(b"")
    reject_episode(paths[6])
    entries = check_episodes(tmp_path)
    assert [(paths.index(e.path), *(f.kind.value for f in e.findings)) for e in entries] == [
        (5, "damaged"),
        (7, "damaged"),
        (4, "invalid values"),
        (3, "missing camera"),
        (2, "other convention"),
        (1, "odd length"),
        (0,),
        (6, "damaged"),
    ]
    assert [entry.needs_review for entry in entries] == [True] * 6 + [False] * 2
    assert entries[0].findings[0].text == "camera cam_high, row 2: the frame is not a JPEG"
