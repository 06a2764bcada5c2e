"""Renders an episode as a video: a grid of its cameras above a plot of each joint."""

import math
from pathlib import Path

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from aloha_act.common.errors import UserError
from aloha_act.common.images import Image, resize_image
from aloha_act.common.video import write_mp4
from aloha_act.datasets.reader import Episode

WIDTH, TILE_HEIGHT, PLOTS_HEIGHT = 1280, 480, 320
DPI = 80
MIN_SPAN_RAD = 0.2  # of a plot's axis, so that a stationary joint's noise is not magnified
WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def write_video(episode: Episode, path: Path) -> None:
    """Write a new MP4 file with one frame for each row, at the episode's rate."""
    if path.exists():
        raise UserError(f"{path} exists already")
    if path.suffix.lower() != ".mp4":
        raise UserError(f"{path}: the video's name must end in .mp4")
    if not len(episode):
        raise UserError(f"{episode.path}: has 0 rows, expected at least 1")
    plots = JointPlots(episode)

    def render_frame(row: int) -> Image:
        return np.vstack([_render_cameras(episode, row), plots.render_row(row)])

    write_mp4(path, render_frame, len(episode), episode.description.rate_hz)


class JointPlots:
    """One row of plots for each joint group, rendered once. Each frame adds only a cursor.

    The time axis is that of the untrimmed recording, as in a trim.
    """

    def __init__(self, episode: Episode) -> None:
        seconds = np.array(episode.rows) / episode.description.rate_hz
        figure = Figure((WIDTH / DPI, PLOTS_HEIGHT / DPI), DPI)
        description = episode.description
        joint_counts = [len(group.joints) for group in description.groups]
        grid = figure.subplots(len(joint_counts), max(joint_counts), sharex=True, squeeze=False)
        self._axes = []
        for group_axes, joint_count in zip(grid, joint_counts, strict=True):
            self._axes += list(group_axes[:joint_count])
            for unused_axes in group_axes[joint_count:]:
                unused_axes.set_visible(False)
        figure.subplots_adjust(0.035, 0.15, 0.99, 0.92, wspace=0.35, hspace=0.35)
        for column, axes in enumerate(self._axes):
            axes.plot(seconds, episode.action[:, column], "C1", linewidth=2.5, label="action")
            axes.plot(seconds, episode.qpos[:, column], "C0", linewidth=1.2, label="follower")
            axes.set_title(description.joint_names[column], fontsize=11)
            low, high = axes.get_ylim()
            margin = max(0, MIN_SPAN_RAD - (high - low)) / 2
            axes.set_ylim(low - margin, high + margin)
            axes.locator_params(nbins=4)
        handles = grid[0, 0].get_lines()
        figure.legend(handles=handles, loc="lower center", ncols=2, frameon=False, borderaxespad=0)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        self._background = np.asarray(canvas.buffer_rgba())[..., :3]
        self._seconds = seconds

    def render_row(self, row: int) -> Image:
        image = self._background.copy()
        for axes in self._axes:
            x = round(axes.transData.transform((self._seconds[row], 0))[0])
            bottom, top = PLOTS_HEIGHT - axes.bbox.intervaly.astype(int)
            image[top:bottom, x] = BLACK
        _draw_label(image, f"{self._seconds[row]:.2f} s", PLOTS_HEIGHT - 8, BLACK)
        return image


def _render_cameras(episode: Episode, row: int) -> Image:
    tile_columns = 2 if len(episode.cameras) > 1 else 1
    tile_rows, width = math.ceil(len(episode.cameras) / tile_columns), WIDTH // tile_columns
    mosaic = np.zeros((tile_rows, TILE_HEIGHT, tile_columns, width, 3), np.uint8)
    for index, camera in enumerate(episode.cameras):
        image = episode.image(camera, row)
        scale = min(TILE_HEIGHT / image.shape[0], width / image.shape[1])
        image = resize_image(image, round(image.shape[0] * scale), round(image.shape[1] * scale))
        _draw_label(image, camera, 22, WHITE)
        left = (width - image.shape[1]) // 2
        tile = mosaic[index // tile_columns, :, index % tile_columns]
        tile[: len(image), left : left + image.shape[1]] = image
    return mosaic.reshape(tile_rows * TILE_HEIGHT, WIDTH, 3)


def _draw_label(image: Image, text: str, baseline: int, color: tuple[int, int, int]) -> None:
    cv2.putText(image, text, (8, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.6, color, 1, cv2.LINE_AA)
