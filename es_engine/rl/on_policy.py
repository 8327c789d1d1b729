"""The trainer for PPO: sample on all ranks, then learn from that batch alone."""

import numpy as np

from es_engine.cluster import Pool
from es_engine.rl.learner import Learning
from es_engine.rl.options import PPOOptions
from es_engine.rl.ppo import PPO
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class OnPolicy(Learning[PPOOptions]):
    """With several policies, each learns from its own agents' rewards."""

    def _begin(self, rng: np.random.Generator) -> Tree:
        policies = self._problem.policies.values()
        self._learners = [PPO(policy.architecture, self._options) for policy in policies]
        pairs = zip(self._learners, policies, strict=True)
        return {"learners": [learner.first_state(policy.weights, rng) for learner, policy in pairs]}

    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        names, states = list(self._problem.policies), list(state["learners"])
        metrics: Metrics = {}
        explorations = map(PPO.exploration, self._learners, states)
        harvest = self._joined(
            self._job(state, state["weights"], list(explorations)).map(pool, self._problem.runner_spec)
        )
        for k, (batch, inputs) in enumerate(zip(harvest.batches, self._filters(state), strict=True)):
            if len(batch):
                states[k], own = self._learners[k].learn(states[k], batch, inputs, rng)
                self._check_finite(*states[k]["networks"].values())
                metrics |= {key + f"/{names[k]}" * (len(names) > 1): value for key, value in own.items()}
        state["learners"], state["weights"] = states, np.concatenate(list(map(PPO.weights, self._learners, states)))
        return harvest, metrics
