import base64

import numpy as np
import pytest
from support.episode_variants import create_motion, write_legacy
from support.graph import wait_until

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.common.images import decode_jpeg
from aloha_act.console.dataset_browser import DatasetBrowser
from aloha_act.datasets import review
from aloha_act.datasets.annotations import Annotations, read_annotations

FIRST_EPISODE = "episode_0.hdf5"


def wait_for_checks(browser):
    wait_until(lambda: all(row["checked"] for row in browser.list_episodes()["episodes"]))
    return {row["name"]: row for row in browser.list_episodes()["episodes"]}


def test_listing_is_sorted_worst_first_and_tracks_the_directory(tmp_path):
    browser = DatasetBrowser(tmp_path)
    assert wait_for_checks(browser) == {}
    write_legacy(tmp_path / FIRST_EPISODE, 20)
    write_legacy(tmp_path / "episode_1.hdf5", 20, qpos=create_motion(20) + 0.5)
    (tmp_path / "episode_2.hdf5").write_text("truncated")
    kinds = {
        name: [finding["kind"] for finding in row["findings"]]
        for name, row in wait_for_checks(browser).items()
    }
    assert list(kinds.items()) == [
        ("episode_2.hdf5", ["damaged"]),
        ("episode_1.hdf5", ["tracking error"]),
        (FIRST_EPISODE, []),
    ]
    review.reject_episode(tmp_path / "episode_2.hdf5")
    (tmp_path / "episode_1.hdf5").unlink()
    assert list(wait_for_checks(browser)) == [FIRST_EPISODE, "episode_2.hdf5"]


def test_length_outlier_is_reported_once_and_recomputed_after_a_deletion(tmp_path):
    for index, step_count in enumerate([20, 5, 20]):
        write_legacy(tmp_path / f"episode_{index}.hdf5", step_count)
    browser = DatasetBrowser(tmp_path)
    assert [
        finding["kind"] for finding in wait_for_checks(browser)["episode_1.hdf5"]["findings"]
    ] == ["odd length"]
    (tmp_path / FIRST_EPISODE).unlink()
    assert wait_for_checks(browser)["episode_1.hdf5"]["findings"] == []


def test_viewer_receives_the_untrimmed_episode_with_rgb_frames(tmp_path):
    review.trim_episode(write_legacy(tmp_path / FIRST_EPISODE, 20, compress=True), 0.2)
    run = (browser := DatasetBrowser(tmp_path)).load_episode(FIRST_EPISODE)
    actions = np.frombuffer(base64.b64decode(run["joints"]["asked"]), "<f4").reshape(14, 20)
    assert run["duration"] == 0.4 and actions[3] == pytest.approx(0.06 + 0.005 * np.arange(20))
    image = decode_jpeg(base64.b64decode(browser.read_frames(FIRST_EPISODE, 5)["cam_high"])).astype(
        int
    )
    assert image[2, 2] == pytest.approx([255, 0, 0], abs=8)
    assert image[-2, 2] == pytest.approx([40, 40, 40], abs=3)
    with pytest.raises(UserError, match="index is -1, expected 0 to 19"):
        browser.read_frames(FIRST_EPISODE, -1)


def test_undo_reverts_changes_in_order_and_rejects_external_modifications(tmp_path):
    path, browser = write_legacy(tmp_path / FIRST_EPISODE, 20), DatasetBrowser(tmp_path)
    browser.trim_episode(FIRST_EPISODE, start_s=0.1)
    browser.reject_episode(FIRST_EPISODE, "dropped")
    assert browser.keep_episode(FIRST_EPISODE)["undo"] == f"keep {FIRST_EPISODE}"
    for annotations in (
        Annotations(trim=(5, 20)),
        Annotations(rejected="dropped", trim=(5, 20)),
        Annotations(trim=(5, 20)),
    ):
        assert read_annotations(path) == annotations
        browser.undo_change()
    assert list(tmp_path.iterdir()) == [path] and browser.list_episodes()["undo"] is None

    browser.reject_episode(FIRST_EPISODE, "dropped")
    review.trim_episode(path, end_s=0.2)
    with pytest.raises(UserError, match="changed elsewhere"):
        browser.undo_change()
    with open_episode(path) as episode:
        assert len(episode) == 10


def test_names_and_symlinks_cannot_escape_the_directory(tmp_path):
    outside, directory = write_legacy(tmp_path / "outside" / FIRST_EPISODE), tmp_path / "data"
    inside = write_legacy(directory / FIRST_EPISODE)
    write_legacy(directory / "episode_2.hdf5")
    (directory / "episode_1.hdf5").symlink_to(outside)
    (directory / "episode_2.marks.json").symlink_to(outside.with_name("marks"))
    (directory / "episode_3.hdf5").symlink_to("episode_3.hdf5")
    (directory / "linked").symlink_to(outside.parent)
    browser = DatasetBrowser(directory)
    assert (
        list(wait_for_checks(browser)) == [FIRST_EPISODE]
        and browser.list_episodes()["outside"] == 4
    )

    inside.unlink()
    inside.symlink_to(outside)  # after it was listed
    names = (
        f"../outside/{FIRST_EPISODE}",
        str(outside),
        f"linked/{FIRST_EPISODE}",
        "episode_1.hdf5",
        FIRST_EPISODE,
        "\0",
    )
    for name in (*names, "episode_2.hdf5"):
        for method in (
            browser.load_episode,
            browser.keep_episode,
            lambda name: browser.reject_episode(name, "x"),
        ):
            with pytest.raises(UserError, match="no episode named"):
                method(name)
    assert list(outside.parent.iterdir()) == [outside]
