"""The results of a series of live trials: the next policy, the success rates, and trials.json."""

import json
import random
from collections import Counter
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from aloha_act.common.choices import TrialOutcome
from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.common.settings import Settings, parse_settings
from aloha_act.sim.trial import compute_wilson_interval


class TrialRecord(Settings):
    policy: NonNegativeInt  # an index into `TrialResults.policies`
    outcome: TrialOutcome
    reason: str = ""
    seed: int | None = None  # of a simulated scene
    bag: str = ""
    start_ns: int = 0
    end_ns: int = 0


class TrialResults(Settings):
    policies: tuple[str, ...] = Field(min_length=1, max_length=len(ascii_uppercase))
    each: PositiveInt | None  # trials per policy; None for no limit
    # The seed of the policies' order and labels.
    shuffle: int = Field(default_factory=lambda: random.getrandbits(32))
    attempts: tuple[TrialRecord, ...] = ()

    @model_validator(mode="after")
    def _validate_policy_indices(self) -> "TrialResults":
        for record in self.attempts:
            if record.policy >= len(self.policies):
                raise ValueError(
                    f"attempts: policy is {record.policy}, expected less than {len(self.policies)}"
                )
        return self

    @property
    def counted_trials(self) -> list[TrialRecord]:
        """The trials without a rig fault, which is no measure of the policy and is repeated."""
        return [record for record in self.attempts if record.outcome != "fault"]

    @property
    def active_policy_index(self) -> int | None:
        """The policy of the next trial, or None when each has had its trials.

        Every round has each policy once, in a new random order.
        """
        counts = Counter(record.policy for record in self.counted_trials)
        order = self._shuffle_policy_indices(len(self.attempts))
        policy = min(order, key=lambda policy: counts[policy])
        return None if self.each and counts[policy] >= self.each else policy

    @property
    def is_blind(self) -> bool:
        """Whether summaries hide the policies' names, as they do until a comparison ends."""
        return len(self.policies) > 1 and self.active_policy_index is not None

    def get_label(self, policy: int) -> str:
        """Return the letter that identifies a policy in a blind comparison."""
        return ascii_uppercase[self._shuffle_policy_indices("labels").index(policy)]

    def with_attempts(self, *attempts: TrialRecord) -> "TrialResults":
        return self.model_copy(update={"attempts": attempts})

    def compute_summary(self) -> list[dict[str, Any]]:
        """Return each policy's counts, success rate and 95 % interval, in label order."""
        return [self._summarize_policy(policy) for policy in self._shuffle_policy_indices("labels")]

    def format_summary(self) -> list[str]:
        lines = []
        for row in self.compute_summary():
            rate_template = "{successes} of {trials}"
            if row["trials"]:
                rate_template += (
                    ", {rate:.0%} (95% interval {interval[0]:.0%} to {interval[1]:.0%})"
                )
            line = f"{{policy}}: {rate_template}; takeovers {{takeovers}}, rig faults {{faults}}"
            lines.append(line.format_map(row | {"policy": row["policy"] or row["label"]}))
        return lines

    def save_json(self, path: Path) -> None:
        with atomic_write(path) as temporary_path:
            report = {"tally": self.compute_summary(), **self.model_dump()}
            temporary_path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    def resume_from(self, path: Path) -> "TrialResults":
        """Return these results with the trials in `path`, if it exists. Its policies must match."""
        if not path.exists():
            return self
        try:
            values = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path}: cannot be read as results: {error}") from None
        values.pop("tally", None)
        stored = parse_settings(TrialResults, values, path)
        if stored.policies != self.policies:
            raise UserError(
                f"{path} holds trials of {' and '.join(stored.policies)}, not of "
                f"{' and '.join(self.policies)}; pass another file as results:="
            )
        return stored.model_copy(update={"each": self.each})

    def _shuffle_policy_indices(self, salt: object) -> list[int]:
        policy_count = len(self.policies)
        return random.Random(f"{self.shuffle} {salt}").sample(range(policy_count), policy_count)

    def _summarize_policy(self, policy: int) -> dict[str, Any]:
        outcomes = Counter(record.outcome for record in self.attempts if record.policy == policy)
        successes, trials = outcomes["success"], outcomes.total() - outcomes["fault"]
        return {
            "label": self.get_label(policy),
            "policy": "" if self.is_blind else self.policies[policy],
            "trials": trials,
            "successes": successes,
            "failures": outcomes["failure"],
            "takeovers": outcomes["takeover"],
            "faults": outcomes["fault"],
            "rate": successes / trials if trials else None,
            "interval": compute_wilson_interval(successes, trials) if trials else None,
        }
