"""The trainer for CEM-RL (Pourchot and Sigaud 2019): evolution that reuses its population's experience."""

import numpy as np

from es_engine.cluster import Pool
from es_engine.rl.cem import draw_candidates, first_search, next_search
from es_engine.rl.options import CEMOptions
from es_engine.rl.replaying import AT_RANDOM, Replaying
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class CEMRL(Replaying[CEMOptions]):
    """Each of the first half of the candidates is in turn TD3's actor, for its share of the gradient steps."""

    def _begin(self, rng: np.random.Generator) -> Tree:
        return super()._begin(rng) | {"search": first_search(self._problem.policies.weights, self._options)}

    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        options, due, half = self._options, self._open_buffer(state), self._options.population // 2
        candidates = draw_candidates(state["search"], options.population, rng)
        for k in range(half if due else 0):
            state["networks"] = self._learner.with_actor(state["networks"], candidates[k].copy())
            self._learn(state, (due + k) // half, rng)
            candidates[k] = state["networks"]["actor"]
        job = self._job(state, candidates, [AT_RANDOM if self._is_random(state) else Exploration()])
        parts = job.map(pool, self._problem.runner_spec)
        harvest = self._joined(parts)
        fitness = np.array([-np.inf if part.results.failed.any() else part.results.fitness.mean() for part in parts])
        elites = np.argsort(-fitness, kind="stable")[: min(half, np.isfinite(fitness).sum())]
        if len(elites) and not self._is_random(state):
            state["search"] = next_search(state["search"], candidates[elites], options)
        state["weights"] = state["search"]["centre"]
        metrics = {"population": options.population, "sigma": float(np.sqrt(state["search"]["variance"].mean()))}
        metrics["gradient_elites"] = int((elites < half).sum()) if due else 0
        return harvest, metrics | self._close_buffer(state, harvest)
