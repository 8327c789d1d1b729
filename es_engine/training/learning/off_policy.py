"""The trainer for DDPG and TD3."""

import numpy as np

from es_engine.cluster import Pool
from es_engine.learners.ddpg import action_noise
from es_engine.learners.options import DDPGOptions
from es_engine.rollouts.sampling.jobs import Harvest
from es_engine.storage import Tree
from es_engine.training.learning.replaying import AT_RANDOM, Replaying
from es_engine.training.trainer import Metrics


class OffPolicy(Replaying[DDPGOptions]):
    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[Harvest, Metrics]:
        self._learn(state, self._open_buffer(state), rng)
        state["weights"], noise = state["networks"]["actor"], action_noise(self._options, state["timesteps"])
        job = self._job(state, state["weights"], [AT_RANDOM if self._is_random(state) else noise])
        harvest = self._joined(job.map(pool, self._problem.setup))
        return harvest, {"sigma": noise.sigma} | self._close_buffer(state, harvest)
