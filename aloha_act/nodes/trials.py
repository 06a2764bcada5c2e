"""Serves `trial/*`, publishes the results, and saves them after every outcome."""

from functools import partial

from aloha_act.common.clock import SECOND_NS
from aloha_act.common.errors import UserError
from aloha_act.evaluation.results import TrialRecord, TrialResults
from aloha_act.evaluation.trials import TrialSequencer
from aloha_act.protocol import topics
from aloha_act.protocol.node_settings import TrialsSettings
from aloha_act.protocol.status import (
    EpisodeStatus,
    PolicyInfo,
    PolicySummary,
    TrialsStatus,
    TrialSummary,
)
from aloha_act.recording.inputs import TRIAL_SERVICES
from aloha_act.robot.modes import ModeStatus
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.trigger_clients import TriggerClients
from aloha_act.sim.trial import Trial

CALLED_SERVICES = (
    "mode/home",
    "mode/policy",
    "mode/stop",
    "mode/finish",
    "episode/start",
    "episode/keep",
)
MAX_PUBLISHED_TRIALS = 200
MAX_START_DELAY_NS = SECOND_NS // 2  # after Next; later, a hand may be in the workspace again


class TrialsNode(RigNode[TrialsSettings]):
    def __init__(self) -> None:
        super().__init__("trials", TrialsSettings)
        settings = self.settings
        results = TrialResults(policies=settings.policies, each=settings.count)
        self._saved_results = results.resume_from(settings.results) if settings.results else results
        self._sequencer = TrialSequencer(
            self._saved_results, settings.bag, settings.recorded, self._on_event
        )
        self._prompt = ""
        self._triggers = TriggerClients(self, CALLED_SERVICES)
        self._publish_status = self.create_status_publisher(topics.TRIALS)
        self.subscribe_status(topics.MODE, self._on_mode, depth=10)
        self.subscribe_status(topics.EPISODE, self._on_episode)
        self.subscribe_status(topics.SIM_TRIAL, self._on_sim_trial)
        if len(settings.policies) > 1:
            self.subscribe_status(topics.POLICY_SETTINGS, self._on_policy)
        for service in TRIAL_SERVICES:
            self.create_trigger_service(service, partial(self._on_service, service))
        completed_count = len(self._saved_results.counted_trials)
        self._on_event(
            "ready", f"resuming after trial {completed_count}" if completed_count else ""
        )

    def _on_mode(self, status: ModeStatus) -> None:
        self._call_and_save(self._sequencer.on_mode(status))
        if self._sequencer.prompt != self._prompt:
            self._on_event("", "")

    def _on_episode(self, status: EpisodeStatus) -> None:
        self._sequencer.is_recording = status.is_recording

    def _on_sim_trial(self, trial: Trial) -> None:
        self._sequencer.seed = trial.seed

    def _on_policy(self, policy: PolicyInfo) -> None:
        self._sequencer.loaded_policy_index = policy.turn

    def _on_service(self, service: str) -> str:
        self._call_and_save(services := self._sequencer.handle_service(service, self.now_ns()))
        return f"calling {', '.join(services)}" if services else "noted"

    def _call_and_save(self, services: list[str]) -> None:
        """Call `services`, then save changed results, so that a stop never waits for the disk."""
        self._call_services(services)
        results = self._sequencer.results
        if results is not self._saved_results and self.settings.results:
            self._saved_results = results
            try:
                results.save_json(self.settings.results)
            except UserError as error:
                self.log.error(f"{error}; saving is retried after the next outcome")

    def _call_services(self, services: list[str]) -> None:
        """Call `services` in sequence, each after the previous one has succeeded."""
        called_ns = self.now_ns()

        def on_response(success: bool, text: str) -> None:
            if not success:
                self._on_event("refused", text)
            elif "mode/policy" in services[1:] and self.now_ns() - called_ns > MAX_START_DELAY_NS:
                self._on_event("refused", "the recorder was slow to start; press Next again")
            else:
                self._call_services(services[1:])

        if services:
            self._triggers.call_service(services[0], on_response)

    def _on_event(self, event: str, text: str) -> None:
        sequencer, results = self._sequencer, self._sequencer.results
        status = TrialsStatus(
            state=sequencer.state,
            prompt=sequencer.prompt,
            number=len(results.counted_trials) + 1,
            total=results.each * len(results.policies) if results.each else None,
            results=str(self.settings.results or ""),
            event=event,
            news=text,
            turn=results.active_policy_index or 0,
            blind=results.is_blind,
            tally=[PolicySummary(**row) for row in results.compute_summary()],
            attempts=[*map(self._summarize_trial, results.attempts[-MAX_PUBLISHED_TRIALS:])],
        )
        self._publish_status(status)
        if text:
            self.log.info(text)
        if sequencer.prompt != self._prompt and not self.rig.simulation:
            self.log.info(sequencer.prompt)
        self._prompt = sequencer.prompt

    def _summarize_trial(self, record: TrialRecord) -> TrialSummary:
        label = self._sequencer.results.get_label(record.policy)
        report = record.bag and f"{record.bag}.html"  # where `bag report` writes
        return TrialSummary(label, report, **record.model_dump(exclude={"policy"}))

    def close(self) -> int:
        results, path = self._sequencer.results, self.settings.results
        for line in results.format_summary():
            self.log.info(line)
        if path and path.exists():
            resume_hint = (
                ""
                if results.active_policy_index is None
                else f"; results:={path} resumes these trials"
            )
            self.log.info(f"the report is {path}{resume_hint}")
        return 0


def main() -> None:
    run_node(TrialsNode)
