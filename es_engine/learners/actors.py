"""The job of an Ape-X actor: sample, and work out the first priorities, without TensorFlow."""

from dataclasses import dataclass

from es_engine.learners.ddpg import ActorCritic
from es_engine.learners.descent import Arrays
from es_engine.learners.options import ReplayOptions
from es_engine.learners.replay import Rows, transitions
from es_engine.optimizers.blas import one_thread
from es_engine.rollouts.jobs import Worker
from es_engine.rollouts.sampling.jobs import Harvest, Sampling


@dataclass(frozen=True)
class Prioritising:
    sampling: Sampling
    actor: int  # which of the environments
    networks: Arrays
    options: ReplayOptions

    @classmethod
    def of(cls, sampling: Sampling, actor: int, state: Arrays, options: ReplayOptions) -> "Prioritising":
        needed = {name: state[name] for name in ("critic", "critic_target", "actor_target")}
        return cls(sampling, actor, needed, options)

    def warm(self, worker: Worker) -> None:
        self.sampling.warm(worker)

    def run(self, worker: Worker, start: int, stop: int) -> tuple[Harvest, Rows]:
        (harvest,) = self.sampling.run(worker, self.actor, self.actor + 1)
        if not harvest.steps:
            return harvest, {}
        (architecture,), (inputs,) = worker.setup.architectures.values(), self.sampling.conditions.filters
        rows = transitions(harvest.batches[0], self.options.n_step, self.options.gamma)
        with one_thread:
            return harvest, rows | {
                "error": ActorCritic(architecture, self.options).errors(self.networks, rows, inputs)
            }

    def lost(self, index: int) -> tuple[Harvest, Rows]:
        return self.sampling.lost(index)[0], {}
