"""The statistics that LeRobot uses for normalization."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aloha_act.common.images import Image

Statistics = dict[str, list[Any]]

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
LEVELS = 256
PIXEL_STRIDE = 4


def compute_table_statistics(table: NDArray[Any]) -> Statistics:
    values = table.reshape(len(table), -1).astype(float)
    results = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    results |= {name: np.quantile(values, fraction, axis=0) for name, fraction in QUANTILES.items()}
    return {name: value.tolist() for name, value in results.items()} | {"count": [len(values)]}


def compute_histogram(image: Image) -> NDArray[np.int64]:
    """Return a (3, 256) color histogram. Histograms can be summed, so no frame is retained."""
    channels = image[::PIXEL_STRIDE, ::PIXEL_STRIDE].reshape(-1, 3).T
    return np.array([np.bincount(channel, minlength=LEVELS) for channel in channels])


def compute_image_statistics(counts: NDArray[np.int64], frame_count: int) -> Statistics:
    """Return (3, 1, 1) statistics on a scale of 0 to 1, from the histogram `counts`."""
    levels = np.linspace(0, 1, LEVELS)
    fractions = counts / counts.sum(axis=1, keepdims=True)
    mean = fractions @ levels
    results = {
        "min": np.where(counts, levels, 1).min(axis=1),
        "max": np.where(counts, levels, 0).max(axis=1),
        "mean": mean,
        "std": np.sqrt((fractions * (levels - mean[:, None]) ** 2).sum(axis=1)),
    }
    cumulative = fractions.cumsum(axis=1)
    results |= {
        name: levels[(cumulative >= fraction).argmax(axis=1)]
        for name, fraction in QUANTILES.items()
    }
    return {name: value.reshape(3, 1, 1).tolist() for name, value in results.items()} | {
        "count": [frame_count]
    }
