"""The trainer for DDPG and TD3."""

import numpy as np

from es_engine.cluster import Pool
from es_engine.rl.ddpg import action_noise
from es_engine.rl.options import DDPGOptions
from es_engine.rl.replaying import AT_RANDOM, Replaying
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class OffPolicy(Replaying[DDPGOptions]):
    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        self._learn(state, self._open_buffer(state), rng)
        state["weights"], noise = state["networks"]["actor"], action_noise(self._options, state["timesteps"])
        job = self._job(state, state["weights"], [AT_RANDOM if self._is_random(state) else noise])
        harvest = self._joined(job.map(pool, self._problem.runner_spec))
        return harvest, {"sigma": noise.sigma} | self._close_buffer(state, harvest)
