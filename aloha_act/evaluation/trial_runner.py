"""One trial of a policy in lockstep, through the live executors and safety limits."""

from collections.abc import Callable
from dataclasses import dataclass

from aloha_act.evaluation.lockstep import LockstepSimulation
from aloha_act.evaluation.statistics import TrialMetrics, compute_seam_acceleration
from aloha_act.inference.runner import Rollout
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.chunk import Chunk, InferenceRequest
from aloha_act.robot.joints import Float64Array
from aloha_act.sim.perturbations import ObjectPerturbation
from aloha_act.sim.trial import Trial

STABLE_SUCCESS_S = 2.0  # of motion, after which a trial that is past the task's duration ends


@dataclass(frozen=True)
class TrialConfig:
    scheduler: SchedulerConfig
    delay_ticks: int = 0  # from an observation to the first tick that its chunk can command
    ticks: int | None = None  # the time limit; by default the task's duration
    slide: bool = False  # whether the object moves during the reach


class TrialRunner:
    """Steps a `Rollout` against the simulation, with a constant inference delay."""

    def __init__(
        self,
        simulation: LockstepSimulation,
        predict: Callable[[InferenceRequest], Chunk],
        config: TrialConfig,
        seed: int,
    ) -> None:
        simulation.start_policy(simulation.world.task.sample_object_poses(seed))
        self.coordinate_history: list[Float64Array] = []  # after each tick
        self._simulation, self._predict, self._config = simulation, predict, config
        self._rollout = Rollout(
            simulation.description, config.scheduler, simulation.tick, seed, lead_ticks=0
        )
        self._perturbation = ObjectPerturbation(simulation.world, seed) if config.slide else None
        self._trial = Trial(seed)
        self._pending_chunk: Chunk | None = None  # predicted, but its delay has not elapsed
        self._commands: list[Float64Array] = []
        self._seam_indices: list[int] = []  # of each chunk's first command
        self._success_ticks = 0  # consecutive

    def run(self) -> TrialMetrics:
        """Run until the time limit, a fault, or a stable success past the task's duration."""
        description = self._simulation.description
        task_ticks = description.to_ticks(self._simulation.world.task.duration_s)
        finish_ticks = None
        for tick_count in range(1, (self._config.ticks or task_ticks) + 1):
            self._step()
            if self._trial.success and finish_ticks is None:
                finish_ticks = tick_count
            is_stable = self._success_ticks >= description.to_ticks(STABLE_SUCCESS_S)
            if self._trial.fault or (tick_count >= task_ticks and is_stable):
                break
        acceleration = compute_seam_acceleration(
            description, self._commands, self._seam_indices[1:]
        )
        return TrialMetrics(self._trial, finish_ticks, acceleration, self._rollout.overrun_count)

    def _step(self) -> None:
        simulation = self._simulation
        if chunk := self._pop_due_chunk():
            self._rollout.add_chunk(chunk, simulation.tick)
        observe = None if self._pending_chunk else simulation.get_observation
        result = self._rollout.step(simulation.tick, observe, self._submit_request)
        if result.fault:
            self._trial = self._trial.with_fault(result.fault)
            return
        is_paused = bool(self._commands) and result.command is self._commands[-1]
        if result.command is not None:
            self._commands.append(result.command)
        if self._perturbation:
            self._perturbation(len(self._commands))  # timed from the first command, for any delay
        simulation.step(result.command)
        self.coordinate_history.append(simulation.world.coordinates)
        self._trial = self._trial.with_stage(simulation.world.compute_stage())
        if fault := simulation.supervisor.status.fault:
            self._trial = self._trial.with_fault(fault)
        if not self._trial.is_final_success:
            self._success_ticks = 0
        elif not is_paused:  # arms that wait for a chunk do not test whether the grasp is stable
            self._success_ticks += 1

    def _submit_request(self, request: InferenceRequest) -> Chunk | None:
        self._pending_chunk = self._predict(request)
        return self._pop_due_chunk()

    def _pop_due_chunk(self) -> Chunk | None:
        chunk = self._pending_chunk
        if chunk is None or self._simulation.tick < chunk.tick + self._config.delay_ticks:
            return None
        self._pending_chunk = None
        self._seam_indices.append(len(self._commands))
        return chunk
