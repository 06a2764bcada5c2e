import shutil

import cv2
import numpy as np
import pytest
from support.episode_variants import create_motion, write_legacy, write_native

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets import annotations, review
from aloha_act.datasets.listing import check_episodes, list_episodes
from aloha_act.datasets.video import PLOTS_HEIGHT, write_video


@pytest.fixture
def path(tmp_path):
    return write_legacy(tmp_path / "episode_0.hdf5", rows=20)


def test_annotations_apply_on_opening_and_leave_the_file_unchanged(path):
    recorded = path.read_bytes()
    review.trim_episode(path, start_s=0.1)
    review.reject_episode(path, "dropped the cup")
    assert review.trim_episode(path, end_s=0.3) == range(5, 15)
    with open_episode(path) as episode:
        np.testing.assert_array_equal(episode.action, create_motion(20)[5:15])
        np.testing.assert_array_equal(episode.targets[1:], create_motion(20)[5:14])
        assert [episode.image("cam_high", row)[-1, 0, 0] for row in (0, -1)] == [40, 112]
        assert episode.unfit == "it was rejected: dropped the cup"
    with open_episode(path, trimmed=False) as episode:
        assert len(episode) == 20
    assert review.restore_episode(path)
    with open_episode(path) as episode:
        assert (len(episode), episode.unfit) == (20, "")
    assert path.read_bytes() == recorded and list(path.parent.iterdir()) == [path]


def test_annotations_apply_to_a_copy_but_not_to_a_new_file_of_that_name(path, tmp_path_factory):
    review.reject_episode(path)
    copy = shutil.copytree(path.parent, tmp_path_factory.mktemp("copy") / "data")
    assert list_episodes(copy)[0].rejected
    write_legacy(path, rows=20, action=create_motion(20) + 0.01)
    (entry,) = list_episodes(path)
    assert not entry.unfit and "made for another file" in entry.findings[0].text


@pytest.mark.parametrize("span", [(-0.1, None), (None, 0.5), (0.2, 0.2), (np.nan, None)])
def test_a_trim_outside_the_recording_is_refused(path, span):
    with pytest.raises(UserError, match=r"within the recording's 0\.40 s"):
        review.trim_episode(path, *span)


def test_a_failed_write_keeps_the_earlier_annotations(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    review.reject_episode(path, "first")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        review.reject_episode(path, "second")
    assert (
        annotations.read_annotations(path).rejected == "first"
        and len(list(path.parent.iterdir())) == 2
    )


def test_unreadable_annotations_are_an_error(path):
    annotations.get_annotations_path(path).write_text('{"rejec')
    with pytest.raises(UserError, match=r"episode_0\.marks\.json: .* restore"):
        open_episode(path)
    assert review.restore_episode(path) and list_episodes(path)[0].rows == 20


def test_an_idle_lead_in_is_cut_once_and_the_tail_is_kept(tmp_path):
    path = write_native(tmp_path / "episode_0.hdf5", create_motion(140, idle=100))
    kept = review.trim_idle(path)
    assert 95 <= kept.start <= 101 and kept.stop == 140
    assert review.trim_idle(path) is None and check_episodes(path)[0].findings == []


def test_the_video_has_every_row_in_rgb_above_moving_cursors(path):
    review.trim_episode(path, end_s=0.1)
    with open_episode(path) as episode:
        write_video(episode, video_path := path.with_suffix(".mp4"))
        with pytest.raises(UserError, match="exists already"):
            write_video(episode, video_path)
    video = cv2.VideoCapture(str(video_path))
    first, *_, last = (video.read()[1].astype(int) for _ in range(5))
    assert not video.read()[0]
    assert first[100, 900] == pytest.approx([0, 0, 255], abs=12)  # BGR
    change = (last - first)[-PLOTS_HEIGHT + 40 : -PLOTS_HEIGHT + 120, :180].mean(axis=(0, 2))
    assert change.max() > 100 and change.argmin() - change.argmax() > 100
