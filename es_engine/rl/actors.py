"""The job of an Ape-X actor: sample, and work out the first priorities, without TensorFlow."""

from dataclasses import dataclass

from es_engine.optimizers.blas import one_thread
from es_engine.rl.ddpg import ActorCritic
from es_engine.rl.descent import Arrays
from es_engine.rl.options import ReplayOptions
from es_engine.rl.replay import Rows, transitions
from es_engine.rl.sampling.job import SampleResult, SamplingJob
from es_engine.rollouts.worker import RolloutWorker


@dataclass(frozen=True)
class Prioritising:
    sampling: SamplingJob
    actor: int  # which of the environments
    networks: Arrays
    options: ReplayOptions

    @classmethod
    def of(cls, sampling: SamplingJob, actor: int, state: Arrays, options: ReplayOptions) -> "Prioritising":
        needed = {name: state[name] for name in ("critic", "critic_target", "actor_target")}
        return cls(sampling, actor, needed, options)

    def warm(self, worker: RolloutWorker) -> None:
        self.sampling.warm(worker)

    def run(self, worker: RolloutWorker, start: int, stop: int) -> tuple[SampleResult, Rows]:
        (harvest,) = self.sampling.run(worker, self.actor, self.actor + 1)
        if not harvest.steps:
            return harvest, {}
        (architecture,), (inputs,) = worker.runner_spec.architectures.values(), self.sampling.options.filters
        rows = transitions(harvest.batches[0], self.options.n_step, self.options.gamma)
        with one_thread:
            return harvest, rows | {
                "error": ActorCritic(architecture, self.options).errors(self.networks, rows, inputs)
            }

    def lost(self, index: int) -> tuple[SampleResult, Rows]:
        return self.sampling.lost(index)[0], {}
