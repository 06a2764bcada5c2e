"""Selects the thumbnails and raw chunks that fit in the page, densest around anomalies."""

import base64
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from aloha_act.analysis.report.series import encode_series
from aloha_act.analysis.report.timeline import Timeline
from aloha_act.bags.reader import Bag, Message
from aloha_act.common.clock import SECOND_NS
from aloha_act.common.images import decode_jpeg, encode_jpeg, resize_image
from aloha_act.protocol import decoding, topics

# In base64 these come to 37 MB and 3 MB at most, beside 3 MB of series.
MAX_THUMBNAILS = 2000
MAX_THUMBNAIL_BYTES = 14_000
MAX_CHUNKS = 400
MAX_CHUNK_POINTS = 100

THUMBNAIL_WIDTH = 320
JPEG_QUALITY = 70
SPARSE_STRIDE, DENSE_STRIDE = 10, 2  # the fewest ticks between thumbnails
DENSE_RADIUS_S = 1  # around the start and the end of each anomaly


def select_sample_ticks(timeline: Timeline, anomaly_ticks: Iterable[int], limit: int) -> list[int]:
    """Return at most `limit` ticks: up to half around `anomaly_ticks`, the rest evenly spaced."""
    all_ticks = range(timeline.first_tick, timeline.first_tick + timeline.tick_count)
    radius = timeline.description.to_ticks(DENSE_RADIUS_S)
    around = {n for tick in anomaly_ticks for n in range(tick - radius, tick + radius)}
    dense = sorted(n for n in around if n in all_ticks)
    dense = dense[:: max(DENSE_STRIDE, -(-len(dense) // max(limit // 2, 1)))]
    sparse = all_ticks[:: max(SPARSE_STRIDE, -(-len(all_ticks) // max(limit - len(dense), 1)))]
    return sorted({*dense, *sparse})


def iterate_samples(
    bag: Bag, cameras: list[str], timeline: Timeline, anomaly_ticks: list[int]
) -> Iterator[dict[str, Any]]:
    """Yield each camera's latest frame and the latest chunk at each selected tick."""
    names = {topics.get_camera_topic(camera).name: camera for camera in cameras}
    sample_ticks = select_sample_ticks(
        timeline, anomaly_ticks, MAX_THUMBNAILS // max(len(cameras), 1)
    )
    pending_ticks = {name: deque(sample_ticks) for name in names}
    pending_ticks[topics.POLICY_CHUNK.name] = deque(
        select_sample_ticks(timeline, anomaly_ticks, MAX_CHUNKS)
    )
    description = timeline.description
    for message in _iterate_latest_messages(bag, pending_ticks, description.tick_ns):
        decoded = bag.decode(message)
        time = (
            decoding.get_stamp_ns(decoded) - timeline.first_tick * description.tick_ns
        ) / SECOND_NS
        if camera := names.get(message.topic):
            yield {"camera": camera, "time": time, "jpeg": _create_thumbnail(bytes(decoded.data))}
        elif len(actions := decoding.decode_chunk(decoded, description).actions):
            stride = -(-len(actions) // MAX_CHUNK_POINTS)
            yield {
                "time": time,
                "step": stride / description.rate_hz,
                "chunk": encode_series(actions[::stride].T),
            }


def _iterate_latest_messages(
    bag: Bag, pending_ticks: dict[str, deque[int]], tick_ns: int
) -> Iterator[Message]:
    """Yield each topic's latest message at its `pending_ticks`, which are consumed."""
    latest: dict[str, Message] = {}
    for message in bag.iterate_messages(pending_ticks):
        sample_ticks, stamp_ns = (
            pending_ticks[message.topic],
            decoding.get_stamp_ns(bag.decode(message)),
        )
        is_due = False
        while sample_ticks and sample_ticks[0] * tick_ns < stamp_ns:
            sample_ticks.popleft()
            is_due = True
        if is_due and message.topic in latest:
            yield latest[message.topic]
        latest[message.topic] = message
    yield from (message for topic, message in latest.items() if pending_ticks[topic])


def _create_thumbnail(jpeg: bytes) -> str:
    """Return a base64 JPEG, or an empty string if `jpeg` is invalid.

    It is always re-encoded, so that the browser parses no bytes from the bag.
    """
    try:
        image = decode_jpeg(jpeg)
    except ValueError:
        return ""
    size = np.array(image.shape[:2]) * min(1.0, THUMBNAIL_WIDTH / image.shape[1])
    while True:
        height, width = np.ceil(size).astype(int)
        if (
            len(thumbnail := encode_jpeg(resize_image(image, height, width), JPEG_QUALITY))
            <= MAX_THUMBNAIL_BYTES
        ):
            return base64.b64encode(thumbnail).decode()
        size *= 0.8
