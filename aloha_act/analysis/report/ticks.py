"""Joins a bag's topics on the tick, holding only a few seconds at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import Bag, Message
from aloha_act.inference.runner import StepRecord
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.codec import read_status
from aloha_act.protocol.message_types import (
    StatusMessage,
)
from aloha_act.protocol.status import (
    Diagnostics,
    PolicyInfo,
)
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.modes import Mode, ModeStatus

REORDER_WINDOW_S = 3  # for a message that was recorded after those of later ticks
FOLLOWERS = "the followers"


@dataclass
class Tick:
    """All that a bag holds for one tick. Joint values are NaN where it has none."""

    index: int
    stamp_ns: int  # of the tick's start
    measured: Float64Array
    requested: Float64Array  # by the policy or the leaders
    applied: Float64Array  # after the limits
    status: ModeStatus | None = None
    step: StepRecord | None = None
    policy: PolicyInfo | None = None  # the active one
    chunk_size: int = 0  # of that policy, once the bag has shown one of its chunks
    capture_stamps: dict[str, int] = field(default_factory=dict)  # each sensor's newest stamp
    diagnostics: list[Diagnostics] = field(default_factory=list)

    @property
    def mode(self) -> Mode:
        return self.status.mode if self.status else Mode.IDLE

    def get_age_ns(self, sensor: str) -> int:
        return self.stamp_ns - self.capture_stamps[sensor]


class TickReader:
    """Yields every tick of a bag in order, including those without a message."""

    def __init__(self, bag: Bag, run: Provenance) -> None:
        bag.require_topics(
            topics.FOLLOWER_STATES.name, topics.FOLLOWER_COMMAND.name, topics.MODE.name
        )
        self._bag, self._description = bag, run.description
        self._reorder_ticks = run.description.to_ticks(REORDER_WINDOW_S)
        # A rollout's leaders only trail, or drive through an offset; a shadow is not obeyed.
        self._teleop = run.teleop
        first_message = next(bag.iterate_messages([topics.FOLLOWER_STATES.name]))
        self.first_tick = self._description.get_tick(
            decoding.get_stamp_ns(bag.decode(first_message))
        )
        # The recorder's clock need not be the graph's.
        self._log_offset_ns = self.first_tick * run.description.tick_ns - first_message.log_ns
        self.tick_count = self._description.get_tick(bag.end_ns - first_message.log_ns) + 1
        self._cameras = {topics.get_camera_topic(c).name: f"camera {c}" for c in run.rig.cameras}
        self._leaders = {topics.get_leader_states_topic(side).name: side for side in run.rig.sides}
        self._pending: dict[int, Tick] = {}
        self._last = self._create_tick(self.first_tick - 1)
        self._last.policy = run.policy
        self._policy_start_ns: int | None = 0  # when a policy became active, until its first chunk

    def __iter__(self) -> Iterator[Tick]:
        joined_topics = (
            *(topics.FOLLOWER_STATES, topics.FOLLOWER_COMMAND, topics.MODE, topics.DIAGNOSTICS),
            *(topics.POLICY_COMMAND, topics.POLICY_STEP, topics.POLICY_SETTINGS),
            topics.POLICY_CHUNK,
        )
        names = [*(topic.name for topic in joined_topics), *self._cameras, *self._leaders]
        for message in self._bag.iterate_messages(names):
            yield from self._pop_ticks(
                self._description.get_tick(message.log_ns + self._log_offset_ns)
                - self._reorder_ticks
            )
            # Chunks are slow to decode, and one for each policy is enough.
            if message.topic != topics.POLICY_CHUNK.name or self._policy_start_ns is not None:
                self._add_message(message)
        end = self.first_tick + self.tick_count + self._reorder_ticks
        yield from self._pop_ticks(max((n for n in self._pending if n < end), default=0))

    def _create_tick(self, index: int) -> Tick:
        description = self._description
        state = np.full(description.state_size, np.nan)
        actions = np.full((2, description.action_size), np.nan)
        return Tick(index, index * description.tick_ns, state, actions[0], actions[1])

    def _add_message(self, recorded: Message) -> None:
        topic, message = recorded.topic, self._bag.decode(recorded)
        stamp_ns = decoding.get_stamp_ns(message)
        # A sample captured between two ticks serves the later one.
        is_asynchronous = topic in self._cameras or topic in self._leaders
        index = self._description.get_tick(
            stamp_ns + self._description.tick_ns - 1 if is_asynchronous else stamp_ns
        )
        index = max(index, self._last.index + 1)
        if index not in self._pending:
            self._pending[index] = self._create_tick(index)
        tick = self._pending[index]
        if topic in self._cameras:
            tick.capture_stamps[self._cameras[topic]] = stamp_ns
        elif side := self._leaders.get(topic):
            tick.capture_stamps[f"the {side} leader"] = stamp_ns
            if self._teleop:
                _fill_joints(tick.requested[self._description.columns[side]], message.position)
        elif topic == topics.FOLLOWER_STATES.name:
            tick.capture_stamps[FOLLOWERS] = index * self._description.tick_ns
            _fill_joints(tick.measured, message.position)
        elif topic == topics.FOLLOWER_COMMAND.name:
            _fill_joints(tick.applied, message.position)
        elif topic == topics.POLICY_COMMAND.name and message.points and not self._teleop:
            _fill_joints(tick.requested, message.points[0].positions)
        elif topic == topics.POLICY_STEP.name:
            tick.step = topics.POLICY_STEP.decode(message)
        elif topic == topics.POLICY_SETTINGS.name:
            tick.policy, self._policy_start_ns = topics.POLICY_SETTINGS.decode(message), stamp_ns
        elif topic == topics.POLICY_CHUNK.name and stamp_ns >= (self._policy_start_ns or 0):
            tick.chunk_size, self._policy_start_ns = len(message.points), None
        elif topic == topics.MODE.name:
            status = topics.MODE.decode(message)
            if tick.mode is not Mode.FAULT:  # even the briefest fault is seen
                tick.status = status
        elif topic == topics.DIAGNOSTICS.name:
            tick.diagnostics += _decode_diagnostics(message)

    def _pop_ticks(self, last_index: int) -> Iterator[Tick]:
        for index in range(self._last.index + 1, last_index + 1):
            tick = self._pending.pop(index, None) or self._create_tick(index)
            tick.status = tick.status or self._last.status
            tick.policy = tick.policy or self._last.policy
            tick.chunk_size = tick.chunk_size or self._last.chunk_size
            tick.capture_stamps = self._last.capture_stamps | tick.capture_stamps
            self._last = tick
            yield tick


def _decode_diagnostics(message: StatusMessage) -> Iterator[Diagnostics]:
    """Yield each status in `message`. Other programs send several, and text with the level OK."""
    for index in range(len(message.status)):
        status = read_status(message, index)
        yield topics.DIAGNOSTICS.codec.decode(status._replace(text="") if status.is_ok else status)


def _fill_joints(joints: Float64Array, values: Float64Array) -> None:
    if len(values) == len(joints):  # the bridge rejects any other size with a fault
        joints[:] = values
