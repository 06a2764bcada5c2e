"""One pass over a bag, for the verdict and the plots."""

from typing import Any

from aloha_act.analysis.report.anomalies import AnomalyDetector, Cause
from aloha_act.analysis.report.diagnosis import Anomaly, Diagnosis
from aloha_act.analysis.report.ticks import TickReader
from aloha_act.analysis.report.timeline import MAX_TEXT_LENGTH, Timeline
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import Bag
from aloha_act.protocol import topics
from aloha_act.protocol.codec import encode_fields
from aloha_act.robot.modes import Mode

MAX_DETAIL_COUNT = 300
ADVICE = {
    Cause.STALE: "Check that device's cable, its USB bandwidth and the load on the machine.",
    Cause.LATE: "Free some cores, give the policy more threads or a GPU, or use a smaller one.",
    Cause.CLAMPING: "More was asked than the rig's speed, joint, table or collision limits allow.",
    Cause.TRACKING: "Look for a collision, too heavy a load or a failing servo.",
}


class Analysis:
    """Reads a bag once, and builds its diagnosis and its timeline."""

    def __init__(self, bag: Bag) -> None:
        self._provenance = Provenance(bag)
        self.bag, self.rig = bag, self._provenance.rig
        self.max_frame_ages = self._provenance.max_frame_ages
        self.description = description = self._provenance.description
        ticks = TickReader(bag, self._provenance)
        detector = AnomalyDetector(description, self.rig.safety, self.max_frame_ages)
        self.timeline = Timeline(description, ticks.first_tick, ticks.tick_count)
        self.diagnosis = Diagnosis(description)
        for tick in ticks:
            measurements = detector.measure_tick(tick)
            self.diagnosis.add_tick(tick, measurements)
            self.timeline.add_tick(tick, measurements)
        self._require_evidence()

    def get_summary(self) -> dict[str, Any]:
        """Return the fields of `bag report --json`. Times are seconds from the bag's first tick."""
        root_cause, fault, timeline = self.diagnosis.root_cause, self.diagnosis.fault, self.timeline
        return {
            "verdict": root_cause.cause.value if root_cause else "none",
            "explanation": self._format_explanation(root_cause),
            "evidence": self._describe_anomaly(root_cause) if root_cause else None,
            "findings": [self._describe_anomaly(anomaly) for anomaly in self.diagnosis.anomalies],
            "fault": fault
            and {"time_s": timeline.to_seconds(fault[0]), "reason": fault[1][:MAX_TEXT_LENGTH]},
            "duration_s": timeline.tick_count / self.description.rate_hz,
            "warnings": self._list_warnings(),
        }

    def get_run_details(self) -> dict[str, str]:
        """Return the policies' settings and the bridge's last metrics, as text."""
        details, policies = {"run": self._provenance.run}, self._provenance.policies
        for number, policy in enumerate(policies, 1):
            suffix = f" {number}" * (len(policies) > 1)
            details |= {name + suffix: text for name, text in encode_fields(policy).items()}
        details |= {
            name: str(value) for name, value in self.timeline.metrics.get("follower", {}).items()
        }
        return {
            name[:MAX_TEXT_LENGTH]: text[:MAX_TEXT_LENGTH]
            for name, text in list(details.items())[:MAX_DETAIL_COUNT]
        }

    def _require_evidence(self) -> None:
        """Raise `UserError` if topics that the verdict needs are missing.

        A rollout that faulted at once has no messages on them, and is exempt.
        """
        ticks = self.timeline.mode_ticks
        if ticks[Mode.POLICY] > 2 * self.rig.safety.max_silence * self.description.rate_hz:
            self.bag.require_topics(topics.POLICY_STEP.name, topics.POLICY_COMMAND.name)
        if ticks[Mode.TELEOP]:
            self.bag.require_topics(
                *(topics.get_leader_states_topic(side).name for side in self.rig.sides)
            )

    def _format_explanation(self, root_cause: Anomaly | None) -> str:
        if root_cause:
            start = self.timeline.to_seconds(root_cause.first_tick)
            policy_note = f", in a turn of {self._get_checkpoint(root_cause)}" * (
                len(self._provenance.policies) > 1
            )
            text, advice = root_cause.format_text(), ADVICE[root_cause.cause]
            return f"{text}, from {start:.1f} s on{policy_note}. {advice}"
        ticks = self.timeline.mode_ticks
        if not ticks[Mode.POLICY] + ticks[Mode.TELEOP]:
            return "Neither a policy nor the leaders drove the arms in this bag."
        return "Sensors were fresh, commands came in time and within limits, and the arms followed."

    def _describe_anomaly(self, anomaly: Anomaly) -> dict[str, Any]:
        return {
            "cause": anomaly.cause.value,
            "subject": anomaly.worst.subject[:MAX_TEXT_LENGTH],
            "policy": self._get_checkpoint(anomaly) or None,
            "start_s": self.timeline.to_seconds(anomaly.first_tick),
            "end_s": self.timeline.to_seconds(anomaly.last_tick),
            "worst": round(anomaly.worst.amount, 3),
            "unit": "s" if anomaly.cause in (Cause.STALE, Cause.LATE) else "rad",
            "text": anomaly.format_text()[:MAX_TEXT_LENGTH],
        }

    def _get_checkpoint(self, anomaly: Anomaly) -> str:
        policy = self._provenance.get_policy_at(anomaly.last_tick * self.description.tick_ns)
        return policy.checkpoint[:MAX_TEXT_LENGTH]

    def _list_warnings(self) -> list[str]:
        warnings = [self.bag.corruption] if self.bag.corruption else []
        lost_count = self.timeline.metrics.get("bag", {}).get("lost")
        if lost_count and not self.bag.lost_count:  # a killed recorder stores no final count
            warnings.append(
                f"Recording lost {lost_count!s:.20} messages, so a gap may be the bag's own."
            )
        for camera in self.rig.cameras:
            if not self.bag.counts[name := topics.get_camera_topic(camera).name]:
                warnings.append(f"The bag has no frames on {name}.")
        return warnings
