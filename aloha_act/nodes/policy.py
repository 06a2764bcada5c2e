"""Runs the policy on every tick of a rollout, and sends the bridge a command for the next."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from aloha_act.inference.compatibility import list_training_differences
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.runner import LEAD_TICKS, PolicyRunner, ShadowError
from aloha_act.inference.source import (
    find_policy,
    format_openpi_notice,
    is_plain_openpi,
    resolve_scheduler_config,
)
from aloha_act.inference.worker import InferenceWorker
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import CompressedImageMessage, JointStateMessage
from aloha_act.protocol.node_settings import PolicySettings
from aloha_act.protocol.status import Metric, PolicyInfo, TrialsStatus
from aloha_act.robot.cameras import compute_max_frame_ages
from aloha_act.robot.faults import Fault
from aloha_act.robot.modes import ACTIVE_MODES, Mode, ModeStatus
from aloha_act.robot.rig import Rig
from aloha_act.ros import messages
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.internals import ChunkEncoder
from aloha_act.ros.node import RigNode
from aloha_act.ros.priority import lower_new_thread_priority
from aloha_act.ros.process import run_node

# In teleop, and in its replay, the policy infers but no bridge subscribes to its commands.
INFERENCE_MODES = (Mode.POLICY, Mode.TELEOP)
SERVER_REPLY_TIMEOUT_S = 2


class LoadedPolicy:
    """One policy with its runner, inference worker and chunk encoder."""

    def __init__(self, name: str, settings: PolicySettings, rig: Rig) -> None:
        source = find_policy(name, settings.prompt, settings.gripper)
        predictor = Predictor(source, rig, settings.threads, settings.precision)
        spec, self.remote = predictor.spec, predictor.remote
        if self.remote:
            self.remote.reply_timeout_s = SERVER_REPLY_TIMEOUT_S
        schedule = resolve_scheduler_config(spec, settings.executor, settings.execution_horizon)
        self.notices = [
            f"{name}: {difference}" for difference in list_training_differences(spec, rig)
        ]
        self.notices += [format_openpi_notice(schedule)] if is_plain_openpi(spec) else []
        max_frame_ages = compute_max_frame_ages(rig.cameras, rig.safety.max_age)
        self.runner = PolicyRunner(
            rig.description, {name: max_frame_ages[name] for name in spec.cameras}, schedule
        )
        self.encoder = ChunkEncoder(predictor.chunk_size, settings.run, rig.description)
        self._rate_hz = rig.rate_hz
        self.info = PolicyInfo(
            checkpoint=str(source),
            prompt=settings.prompt,
            gripper=spec.gripper,
            weights_sha256=spec.weights_sha256,
            takes_prefix=spec.takes_prefix,
            executor=schedule.executor,
            execution_horizon=schedule.execution_horizon,
            max_frame_ages=max_frame_ages,
            engine=predictor.engine,
            threads=settings.threads,
            differences=list_training_differences(spec, rig),
        )
        self.worker = InferenceWorker(predictor.predict, predictor.check_connection)

    def get_metrics(self) -> dict[str, Metric]:
        runner, stages = self.runner, self.remote.stages_ms if self.remote else {}
        return {
            "inference_hz": round(
                self._rate_hz * runner.chunk_count / max(runner.tick_count, 1), 1
            ),
            "inference_ms": round(self.worker.last_inference_s * 1e3, 1),
            "frame_age_ms": round(runner.frame_age_ns / 1e6),
            "overruns": runner.overrun_count,
            **{stage: round(ms, 1) for stage, ms in stages.items()},
        }

    def close(self) -> None:
        if self.remote:
            self.remote.close()  # first, as the worker may be waiting for it
        self.worker.close()


class PolicyNode(RigNode[PolicySettings]):
    def __init__(self) -> None:
        super().__init__("policy", PolicySettings)
        cv2.setNumThreads(1)
        settings = self.settings
        self.source_run = settings.source_run or settings.run
        names = settings.policy, *settings.rivals
        with lower_new_thread_priority():
            self._policies = [LoadedPolicy(name, settings, self.rig) for name in names]
        for notice in (notice for policy in self._policies for notice in policy.notices):
            self.log.warning(notice)
        self._policy: LoadedPolicy | None = None  # the active one, once it is selected
        self._active_index = None if settings.rivals else 0
        self._status = ModeStatus(Mode.IDLE, 0)
        self._server_fault: Fault | None = None  # latched until the rollout has ended
        self._shadow = ShadowError(self.rig.description) if settings.shadow else None

        self._publish_command = self.create_stamped_publisher(topics.POLICY_COMMAND)
        self._publish_step = self.create_status_publisher(topics.POLICY_STEP)
        self._chunk_publisher = self.create_stamped_publisher(topics.POLICY_CHUNK)
        self.subscribe_status(topics.MODE, self._on_mode)
        synchronizers = [policy.runner.synchronizer for policy in self._policies]
        for camera in {name for synchronizer in synchronizers for name in synchronizer.cameras}:
            self.subscribe_topic(
                topics.get_camera_topic(camera), partial(self._on_frame, camera), depth=2
            )
        self.subscribe_topic(topics.FOLLOWER_STATES, self._on_tick, depth=1)
        if settings.rig_json is None:  # a replay has no bridge
            BridgeMonitor(self).add_timeout_callback()
        if settings.rivals:
            self.subscribe_status(topics.TRIALS, self._on_trials)
        if self._shadow:
            self.subscribe_topic(topics.FOLLOWER_COMMAND, partial(self._on_setpoint, self._shadow))
        self._publish_settings = self.create_status_publisher(topics.POLICY_SETTINGS)
        self._select_policy()

    def _on_trials(self, status: TrialsStatus) -> None:
        self._active_index = status.turn
        self._select_policy()

    def _select_policy(self) -> None:
        """Switch to the policy that the trials selected, unless the arms are being driven."""
        if self._active_index is None or self._status.mode in ACTIVE_MODES:
            return
        if (policy := self._policies[self._active_index]) is not self._policy:
            policy.worker.pop_chunks()  # discard those of its previous trial
            self._policy = policy
            self._publish_settings(replace(policy.info, turn=self._active_index))

    def _on_frame(self, camera: str, message: CompressedImageMessage) -> None:
        for policy in self._policies:
            if buffer := policy.runner.synchronizer.cameras.get(camera):
                decoding.add_frame(buffer, message)

    def _on_mode(self, status: ModeStatus) -> None:
        previous = self._status
        if status == previous:
            return
        self._status, self._server_fault = status, None
        if self._policy:
            runner = self._policy.runner
            # With several policies, these counts would unblind the trials.
            if previous.mode in INFERENCE_MODES and not self.settings.rivals:
                self.log.info(f"inferred on {runner.chunk_count} of {runner.tick_count} ticks")
            if status.mode in INFERENCE_MODES:
                runner.start_rollout(self.description.get_tick(status.since_ns) + 1)
            else:
                runner.end_rollout()
        self._select_policy()

    def _on_tick(self, message: JointStateMessage) -> None:
        if (policy := self._policy) is None:
            return
        runner, worker = policy.runner, policy.worker
        state = decoding.decode_follower_state(message, self.description)
        chunks = worker.pop_chunks()
        if (worker_fault := worker.fault) and self._status.mode in INFERENCE_MODES:
            self._server_fault = self._server_fault or worker_fault
            runner.end_rollout()
        step = runner.step(state, chunks)
        if not (fault := self._server_fault or worker_fault or step.fault):
            actions = [] if step.command is None else [step.command]
            command = messages.encode_actions(actions, self.description)
            self._publish_command(command, (state.tick + LEAD_TICKS) * self.description.tick_ns)
        if step.request:
            worker.submit(step.request)
        if runner.record:
            self._publish_step(runner.record, state.stamp_ns)
        for chunk in chunks:
            self._chunk_publisher.publish_unmodified(policy.encoder.encode(chunk))
        if self._shadow and step.command is not None:
            self._shadow.add_action(state.tick + LEAD_TICKS, step.command)
        self.publish_diagnostics("policy", fault, partial(self._get_metrics, policy))

    def _on_setpoint(self, shadow: ShadowError, message: JointStateMessage) -> None:
        tick = decoding.get_message_tick(message, self.description)
        shadow.add_setpoint(tick, np.array(message.position))

    def _get_metrics(self, policy: LoadedPolicy) -> dict[str, Metric]:
        shadow = {"shadow_error": round(self._shadow.mean, 3)} if self._shadow else {}
        return policy.get_metrics() | shadow

    def close(self) -> int:
        if self._shadow:
            self.log.info(self._shadow.format_summary())
        for policy in self._policies:
            policy.close()
        return 0


def main() -> None:
    run_node(PolicyNode)
