"""The rig, policies and settings of the run that recorded a bag."""

from contextlib import suppress
from copy import copy
from pathlib import Path

from aloha_act.bags.reader import Bag
from aloha_act.common.choices import ExecutorName, GripperConvention
from aloha_act.common.clock import TimestampedBuffer
from aloha_act.common.errors import UserError
from aloha_act.inference.remote.access import is_address
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.inference.source import PolicySource, RemoteSource, Spec, resolve_scheduler_config
from aloha_act.policies.spec import get_checkpoint_path, read_spec
from aloha_act.protocol import topics
from aloha_act.protocol.status import (
    PolicyInfo,
)
from aloha_act.robot.cameras import compute_max_frame_ages


class Provenance:
    def __init__(self, bag: Bag) -> None:
        bag.require_topics(topics.SETTINGS.name, topics.FOLLOWER_STATES.name)
        first, *others = (sample.value for sample in bag.read_statuses(topics.SETTINGS))
        if any(other != first for other in others):
            raise UserError(f"{bag.path} holds several launches, with different rigs or modes")
        self.run: str = bag.read_first(topics.SETTINGS.name).header.frame_id
        self.teleop, self.rig = first.teleop, first.rig
        self.description = first.description
        samples = bag.read_statuses(topics.POLICY_SETTINGS)
        self._policy_history: TimestampedBuffer[PolicyInfo] = TimestampedBuffer(len(samples))
        self.policies: list[PolicyInfo] = []  # each once, in the order in which they first ran
        for sample in samples:
            self._policy_history.append(sample.stamp_ns, sample.value)
            self.policies += [sample.value] * (sample.value not in self.policies)
        self.policy = next(iter(self.policies), PolicyInfo())  # the defaults for teleop
        self._path = bag.path
        self.max_frame_ages = self._read_max_frame_ages()

    def _read_max_frame_ages(self) -> dict[str, float]:
        """Return each camera's age limit in s: in a rollout, the one that the policy node used."""
        cameras, max_age = self.rig.cameras, self.rig.safety.max_age
        if not self.policies:
            return compute_max_frame_ages(cameras, max_age)
        if (recorded := self.policy.max_frame_ages) is None:  # a release with one limit for all
            return dict.fromkeys(cameras, max_age)
        if missing := [camera for camera in cameras if camera not in recorded]:
            raise UserError(f"{self._path}: 'max_frame_ages' lacks the camera '{missing[0]}'")
        return {camera: recorded[camera] for camera in cameras}

    def for_policy(self, policy: PolicyInfo) -> "Provenance":
        """Return a copy in which `policy` is the only one that ran."""
        single = copy(self)
        single.policy, single.policies = policy, [policy]
        return single

    def split_by_policy(self) -> list["Provenance"]:
        """Return one copy for each policy, by its index in the trials.

        The first policy substitutes for one that never ran.
        """
        policies_by_index = {policy.turn: policy for policy in self.policies}
        indices = range(max(policies_by_index) + 1 if len(policies_by_index) > 1 else 1)
        return (
            [self.for_policy(policies_by_index.get(index, self.policy)) for index in indices]
            if policies_by_index
            else [self]
        )

    def get_policy_at(self, stamp_ns: int) -> PolicyInfo:
        sample = self._policy_history.get_latest(stamp_ns)
        return sample.value if sample else self.policy

    @property
    def schedule(self) -> SchedulerConfig:
        return self.policy.schedule

    def get_scheduler_config(self, spec: Spec, executor: ExecutorName | None) -> SchedulerConfig:
        """Return the recorded config, unless `executor` or the policy's kind differs from it."""
        is_same_kind = spec.takes_prefix == self.policy.takes_prefix
        if is_same_kind and executor in (None, self.schedule.executor):
            return self.schedule
        return resolve_scheduler_config(spec, executor, None)

    def get_source(self, policy_name: str | None) -> PolicySource:
        """Return `policy_name` with the recorded settings, or else the checkpoint that ran."""
        if policy_name and is_address(policy_name):
            return RemoteSource(policy_name, self.policy.prompt, self._get_openpi_gripper())
        return get_checkpoint_path(policy_name) if policy_name else self._find_recorded_checkpoint()

    def _get_openpi_gripper(self) -> GripperConvention:
        """Return the convention that the recorded openpi server ran with, or else the default."""
        if self.policy.weights_sha256 != "":  # only an openpi server has no hash
            return "openpi"
        # A bag without the key is from a release that always used the rig's `legacy_gripper`.
        return self.policy.gripper or "legacy"

    def _find_recorded_checkpoint(self) -> Path:
        """Return the checkpoint with the recorded hash: at its recorded path, or a bundled one."""
        if not self.policies:
            raise UserError(f"{self._path}: it has no {topics.POLICY_SETTINGS.name}; name a policy")
        recorded, digest = self.policy.checkpoint, self.policy.weights_sha256 or ""
        if is_address(recorded):  # the key must not go to an address out of a file
            weights = f", or the checkpoint that it served (weights {digest[:12]})" * bool(digest)
            raise UserError(
                f"{self._path}: it ran the server at {recorded}; as the policy, name that "
                f"address{weights}"
            )
        for candidate in (recorded, Path(recorded).name):
            with suppress(UserError):
                if read_spec(candidate).weights_sha256 == digest:
                    return get_checkpoint_path(candidate)
        raise UserError(
            f"{self._path}: it ran {recorded} (weights {digest[:12]}), which has since moved or "
            "changed; name the policy"
        )
