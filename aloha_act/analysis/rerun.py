"""Repeats a bag's rollouts with the classes that ran live, on exactly the inputs that they had."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import Bag
from aloha_act.common.choices import ExecutorName, parse_engine_precision
from aloha_act.common.clock import SECOND_NS, TimestampedBuffer
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.runner import LEAD_TICKS, PolicyRunner, StepRecord
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.inference.source import is_plain_openpi
from aloha_act.policies.chunk import Chunk, InferenceRequest
from aloha_act.protocol import decoding, topics
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.state import FollowerState

REORDER_WINDOW_NS = SECOND_NS  # by when the messages that a step refers to are in the bag too
BUFFER_LENGTH = 1024
TOLERANCE = 1e-5


@dataclass(frozen=True)
class RecordedStep:
    record: StepRecord
    state: FollowerState | None  # None, here and in `frames`, where the bag lacks it
    frames: dict[str, tuple[int, bytes] | None]
    command: Float64Array | None


def iterate_recorded_steps(
    bag: Bag, description: RobotDescription, cameras: Iterable[str]
) -> Iterator[RecordedStep]:
    """Yield each step of the policy node with its inputs and its command.

    For a camera that the recorded policy did not use, the frame is the latest at that tick.
    """
    cameras_by_topic = {topics.get_camera_topic(camera).name: camera for camera in cameras}
    names = [topics.POLICY_STEP.name, topics.FOLLOWER_STATES.name, topics.POLICY_COMMAND.name]
    bag.require_topics(*names, *cameras_by_topic)
    streams: dict[str, TimestampedBuffer[Any]] = {
        name: TimestampedBuffer(BUFFER_LENGTH) for name in [*names[1:], *cameras_by_topic]
    }
    pending: deque[tuple[int, StepRecord]] = deque()

    def get_exact_sample(name: str, stamp_ns: int) -> Any:
        sample = streams[name].get_latest(stamp_ns)
        return sample.value if sample and sample.stamp_ns == stamp_ns else None

    def resolve_step(record: StepRecord) -> RecordedStep:
        frames: dict[str, tuple[int, bytes] | None] = {}
        for name, camera in cameras_by_topic.items():
            sample = streams[name].get_latest(record.frames.get(camera, record.stamp_ns))
            is_match = sample and sample.stamp_ns == record.frames.get(camera, sample.stamp_ns)
            frames[camera] = (
                (sample.stamp_ns, bytes(sample.value.data)) if sample and is_match else None
            )
        state = get_exact_sample(topics.FOLLOWER_STATES.name, record.stamp_ns)
        command = get_exact_sample(
            topics.POLICY_COMMAND.name,
            (description.get_tick(record.stamp_ns) + LEAD_TICKS) * description.tick_ns,
        )
        return RecordedStep(
            record,
            state and decoding.decode_follower_state(state, description),
            frames,
            command and decoding.decode_policy_command(command, description)[1],
        )

    for message in bag.iterate_messages([*names, *cameras_by_topic]):
        while pending and message.log_ns - pending[0][0] > REORDER_WINDOW_NS:
            yield resolve_step(pending.popleft()[1])
        decoded = bag.decode(message)
        if message.topic == topics.POLICY_STEP.name:
            pending.append((message.log_ns, topics.POLICY_STEP.decode(decoded)))
        else:
            streams[message.topic].append(decoding.get_stamp_ns(decoded), decoded)
    yield from (resolve_step(record) for _, record in pending)


@dataclass(frozen=True)
class Comparison:
    rollout: int  # from 1
    tick: int  # that the commands are for, counted from the rollout's first
    recorded: Float64Array | None
    repeated: Float64Array | None
    joint_names: tuple[str, ...]
    is_complete: bool  # false where the bag lacks an input of this step


class Rerun:
    """Repeats one policy's steps.

    With `as_recorded`, chunks arrive on their recorded ticks. Otherwise the executor makes its own
    requests, and each takes as long as the last recorded one.
    """

    def __init__(
        self,
        description: RobotDescription,
        predict: Callable[[InferenceRequest], Chunk],
        max_frame_ages: Mapping[str, float],
        schedule: SchedulerConfig,
        as_recorded: bool,
    ) -> None:
        self._description, self._joint_names = description, description.joint_names
        self._predict, self._as_recorded = predict, as_recorded
        self._runner = PolicyRunner(description, max_frame_ages, schedule)
        self.cameras = tuple(self._runner.synchronizer.cameras)
        self.rollouts, self._first_tick = 0, -1
        self._requests: dict[int, InferenceRequest] = {}
        self._inference_ticks = 1

    def __call__(self, step: RecordedStep) -> Comparison:
        record, tick = step.record, self._description.get_tick(step.record.stamp_ns)
        if record.first_tick != self._first_tick:
            self.rollouts, self._first_tick, self._requests = (
                self.rollouts + 1,
                record.first_tick,
                {},
            )
            self._runner.start_rollout(record.first_tick)
        frames = {camera: step.frames[camera] for camera in self.cameras}
        for camera, frame in frames.items():
            if frame:
                self._runner.synchronizer.cameras[camera].append(*frame)
        command = None
        if step.state:
            result = self._runner.step(
                step.state, self._predict_arrived_chunks(tick, record.arrived)
            )
            command = result.command
            if result.request and (self._as_recorded or not self._requests):
                self._requests[tick] = result.request
        is_complete = step.state is not None and all(frames.values())
        offset = tick + LEAD_TICKS - record.first_tick
        return Comparison(
            self.rollouts, offset, step.command, command, self._joint_names, is_complete
        )

    def _predict_arrived_chunks(self, tick: int, recorded: list[int]) -> list[Chunk]:
        if recorded:
            self._inference_ticks = tick - recorded[-1]
        if self._as_recorded:
            due = [request_tick for request_tick in recorded if request_tick in self._requests]
        else:
            due = [
                request_tick
                for request_tick in self._requests
                if tick - request_tick >= self._inference_ticks
            ]
        chunks = [self._predict(self._requests[request_tick]) for request_tick in due]
        if due:  # older requests were replaced before the worker was free
            self._requests = {
                request_tick: request
                for request_tick, request in self._requests.items()
                if request_tick > due[-1]
            }
        return chunks


def rerun_bag(
    bag: Bag, policy: str | None, executor: ExecutorName | None, warn: Callable[[str], None]
) -> Iterator[Comparison]:
    """Yield the recorded and the repeated command of each step.

    `policy` and `executor` default to those that ran. `warn` gets each reason why they may differ.
    """
    bag.require_topics(topics.POLICY_STEP.name, topics.POLICY_SETTINGS.name)
    provenance = Provenance(bag)
    reruns = [
        _create_rerun(provenance.for_policy(info), policy, executor, warn)
        for info in provenance.policies
    ]
    cameras = {camera for rerun in reruns for camera in rerun.cameras}
    return _compare_steps(
        iterate_recorded_steps(bag, provenance.description, sorted(cameras)), provenance, reruns
    )


def _compare_steps(
    steps: Iterable[RecordedStep], provenance: Provenance, reruns: list[Rerun]
) -> Iterator[Comparison]:
    for step in steps:
        comparison = reruns[
            provenance.policies.index(provenance.get_policy_at(step.record.stamp_ns))
        ](step)
        yield replace(comparison, rollout=sum(rerun.rollouts for rerun in reruns))


def _create_rerun(
    provenance: Provenance,
    policy: str | None,
    executor: ExecutorName | None,
    warn: Callable[[str], None],
) -> Rerun:
    precision = parse_engine_precision(provenance.policy.engine)
    threads = provenance.policy.threads
    predictor = Predictor(provenance.get_source(policy), provenance.rig, threads, precision)
    if predictor.engine != provenance.policy.engine:
        warn(f"it ran on {provenance.policy.engine}, and runs here on {predictor.engine}")
    if is_plain_openpi(predictor.spec):
        warn("an openpi server draws its own noise, so its chunks will differ")
    schedule = provenance.get_scheduler_config(predictor.spec, executor)
    has_same_weights = predictor.spec.weights_sha256 == provenance.policy.weights_sha256
    if not has_same_weights:
        warn("these are not the weights that ran")
    # Only the ensemble asks regardless of the chunks' length, which another checkpoint may change.
    as_recorded = schedule == provenance.schedule and (
        has_same_weights or schedule.executor == "ensemble"
    )
    max_frame_ages = {name: provenance.max_frame_ages[name] for name in predictor.spec.cameras}
    return Rerun(provenance.description, predictor.predict, max_frame_ages, schedule, as_recorded)


def summarize_comparisons(comparisons: Iterable[Comparison]) -> dict[str, Any]:
    """Return the fields of `bag rerun --json`.

    `one_sided` counts the ticks on which only one of the two had a command.
    """
    summary: dict[str, Any] = {"rollouts": 0, "ticks": 0, "one_sided": 0, "incomplete": 0}
    joint_names: tuple[str, ...] = ()
    max_differences, digest, first_difference = np.zeros(0), hashlib.sha256(), None
    for comparison in comparisons:
        if not joint_names:
            joint_names = comparison.joint_names
            max_differences = np.zeros(len(joint_names))
        summary["rollouts"] = comparison.rollout
        summary["ticks"] += 1
        summary["incomplete"] += not comparison.is_complete
        digest.update(b"" if comparison.repeated is None else comparison.repeated.tobytes())
        if comparison.recorded is None or comparison.repeated is None:
            summary["one_sided"] += comparison.recorded is not comparison.repeated
            continue
        # NaN on both sides is a faithful repeat; on one, it is a large difference.
        repeated, recorded = np.nan_to_num(
            [comparison.repeated, comparison.recorded], nan=1e9
        ).clip(-1e9, 1e9)
        differences = np.abs(repeated - recorded)
        max_differences = np.maximum(max_differences, differences)
        if first_difference is None and differences.max() > TOLERANCE:
            joint = joint_names[differences.argmax()]
            first_difference = {
                "rollout": comparison.rollout,
                "tick": comparison.tick,
                "joint": joint,
                "difference": differences.max(),
            }
    return summary | {
        "max_difference": max_differences.max(initial=0),
        "first_difference": first_difference,
        "by_joint": dict(zip(joint_names, max_differences.tolist(), strict=True)),
        "commands_sha256": digest.hexdigest(),
    }
