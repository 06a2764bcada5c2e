"""Turns a bag into episodes, by passing the recorder the messages that its node would get."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import Bag
from aloha_act.common.choices import ImageFormat
from aloha_act.common.clock import SECOND_NS
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.duplicates import DuplicateIndex
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.status import (
    EpisodeStatus,
)
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.modes import ROLLOUT_MODES, Mode, ModeStatus
from aloha_act.robot.state import FollowerState

MAX_DISORDER_NS = SECOND_NS  # between a message's stamp and its recording


def iterate_in_stamp_order(
    bag: Bag, names: Iterable[str], convert: Callable[[str, Any], Any] = lambda _, message: message
) -> Iterator[tuple[str, int, Any]]:
    """Yield the topic, stamp and converted value of each message, sorted by stamp."""
    heap: list[tuple[int, int, str, int, Any]] = []
    for index, message in enumerate(bag.iterate_messages(names)):
        decoded, earliest_ns = bag.decode(message), message.log_ns - MAX_DISORDER_NS
        stamp_ns = decoding.get_stamp_ns(decoded)
        sort_key = min(max(stamp_ns, earliest_ns), message.log_ns + MAX_DISORDER_NS)
        entry = sort_key, index, message.topic, stamp_ns, convert(message.topic, decoded)
        heapq.heappush(heap, entry)
        while heap[0][0] < earliest_ns:
            yield heapq.heappop(heap)[2:]
    yield from (entry[2:] for entry in sorted(heap))


class ExtractedEpisodes:
    """Starts and ends the recorder's episodes, and lists the result of each."""

    def __init__(self, recorder: Recorder, directory: Path) -> None:
        self.recorder = recorder
        self.paths: list[Path] = []
        self.originals: list[Path] = []  # of the episodes that the directory had already
        self.rejections: list[str] = []
        self.is_open = False  # started, even if the recorder has rejected that so far
        self._rejection = ""
        self._can_undo = False
        self._duplicate_index = DuplicateIndex(directory)

    def start_episode(self, stamp_ns: int) -> None:
        """Start an episode. If the recorder rejects that, it is retried on each tick."""
        self._remove_if_duplicate()
        self.is_open = True
        try:
            self.recorder.start_episode(stamp_ns)
        except UserError as error:
            self._rejection = str(error)

    def on_state(self, state: FollowerState) -> None:
        self.recorder.on_state(state)
        if self.is_open and not self.recorder.is_recording:
            self.start_episode(state.stamp_ns)
            self.recorder.on_state(state)  # now as its first row

    def end_episode(self, finish: Callable[[], Path]) -> None:
        if episode := self.recorder.active_episode:
            self.paths.append(finish())
            self._can_undo = episode.row_count > 0
        elif self.is_open:
            self.rejections.append(self._rejection)
        self.is_open = False

    def undo_last_episode(self) -> None:
        if self._can_undo:
            self.paths[-1] = self.recorder.undo_last_episode().result()

    def close(self) -> None:
        self.end_episode(self.recorder.interrupt_episode)
        self._remove_if_duplicate()

    def _remove_if_duplicate(self) -> None:
        """Delete the last episode if it is a duplicate, before the next one gets its index."""
        if self._can_undo and (original := self._duplicate_index.find_original(self.paths[-1])):
            self.paths.pop().unlink()
            self.originals.append(original)
        self._can_undo = False


class Extraction:
    """Makes an episode of each one that was recorded or, with none, of each active interval."""

    def __init__(self, bag: Bag) -> None:
        run = Provenance(bag)
        rig, teleop = run.rig, run.teleop
        self._bag, self._rig, self._teleop = bag, rig, teleop
        self._description = run.description
        self._cameras = {topics.get_camera_topic(camera).name: camera for camera in rig.cameras}
        self._leaders = {
            topics.get_leader_states_topic(side).name: side for side in rig.sides if teleop
        }
        required = (topics.FOLLOWER_STATES, topics.FOLLOWER_COMMAND, topics.MODE)
        self._required_topics = [
            *(topic.name for topic in required),
            *self._cameras,
            *self._leaders,
        ]
        bag.require_topics(*self._required_topics)
        statuses = map(bag.decode, bag.iterate_messages([topics.EPISODE.name]))
        self._has_episodes = any(
            topics.EPISODE.decode(message).is_recording for message in statuses
        )
        self._kept_count = 0  # the recorder's count when the episode started

    def run(self, directory: EpisodeDirectory, images: ImageFormat) -> ExtractedEpisodes:
        recorder = Recorder(directory, self._rig, images, self._teleop)
        episodes = ExtractedEpisodes(recorder, directory.path)
        names = [*self._required_topics, topics.SIM_TRIAL.name, topics.EPISODE.name]
        try:
            for topic, stamp_ns, message in iterate_in_stamp_order(self._bag, names):
                if camera := self._cameras.get(topic):
                    decoding.add_frame(recorder.synchronizer.cameras[camera], message)
                elif side := self._leaders.get(topic):
                    decoding.add_position(recorder.leaders[side], message)
                elif topic == topics.FOLLOWER_COMMAND.name:
                    decoding.add_position(recorder.commands, message)
                elif topic == topics.FOLLOWER_STATES.name:
                    episodes.on_state(decoding.decode_follower_state(message, self._description))
                elif topic == topics.SIM_TRIAL.name:
                    recorder.trial = topics.SIM_TRIAL.decode(message)
                elif topic == topics.MODE.name:
                    self._on_mode(episodes, topics.MODE.decode(message), stamp_ns)
                elif self._has_episodes:
                    self._on_episode(episodes, topics.EPISODE.decode(message), stamp_ns)
        finally:
            episodes.close()
        return episodes

    def _on_mode(self, episodes: ExtractedEpisodes, status: ModeStatus, stamp_ns: int) -> None:
        is_active = status.mode in ((Mode.TELEOP,) if self._teleop else ROLLOUT_MODES)
        splits_by_mode = not self._has_episodes
        if splits_by_mode and not is_active and status.mode is not Mode.FAULT:
            # Before the recorder gets the mode, which would flag the episode.
            episodes.end_episode(episodes.recorder.keep_episode)
        episodes.recorder.on_mode(status)
        if splits_by_mode and not is_active:
            episodes.end_episode(episodes.recorder.keep_episode)
        elif splits_by_mode and not episodes.is_open:
            episodes.start_episode(stamp_ns)

    def _on_episode(
        self, episodes: ExtractedEpisodes, status: EpisodeStatus, stamp_ns: int
    ) -> None:
        if not status.is_recording:
            finish = (
                episodes.recorder.keep_episode
                if status.kept > self._kept_count
                else episodes.recorder.discard_episode
            )
            episodes.end_episode(partial(finish, status.until_ns))
            if status.event == "undone":
                episodes.undo_last_episode()
        elif not episodes.is_open:
            episodes.start_episode(stamp_ns)
        self._kept_count = status.kept
