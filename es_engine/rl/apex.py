"""The trainer for Ape-X DDPG (Horgan et al. 2018): the other ranks sample while the master learns."""

from typing import NamedTuple

import numpy as np

from es_engine.cluster import Handle, Pool
from es_engine.rl.actors import Prioritising
from es_engine.rl.ddpg import action_noise
from es_engine.rl.options import ApexOptions
from es_engine.rl.replaying import AT_RANDOM, Replaying
from es_engine.rl.sampling.job import SampleResult, guards
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class _Flight(NamedTuple):
    handle: Handle
    born: int  # the learner's gradient steps when the weights were sent


class Apex(Replaying[ApexOptions]):
    """A generation starts the actors that are free, and learns until its steps are done and some actor is back.

    What is in flight is no part of a checkpoint.
    """

    def _begin(self, rng: np.random.Generator) -> Tree:
        self._flights: dict[int, _Flight] = {}
        self.width += 1  # the master
        return super()._begin(rng)

    def close(self, pool: Pool) -> None:
        for flight in self._flights.values():
            flight.handle.cancel()

    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        due, most = self._open_buffer(state), self._options.max_delay
        learns = len(self._replay) > 0 and not self._is_random(state)
        for actor in range(self._options.envs):
            if actor not in self._flights:
                self._launch(pool, state, actor)
        parts, fresh, delays = [], [], []
        while True:
            for actor, flight in list(self._flights.items()):
                delay = state["gradient_steps"] - flight.born
                if flight.handle.done() or delay >= most or not learns:
                    ((harvest, rows),) = flight.handle.result()
                    del self._flights[actor]
                    parts.append(harvest)
                    fresh += [rows] if harvest.steps else []
                    delays.append(delay)
            if due <= 0 and (fresh or not self._flights):
                break
            room = [flight.born + most - state["gradient_steps"] for flight in self._flights.values()]
            steps = min(self._descent.length, *room, due if due > 0 else self._descent.length)
            self._learn(state, steps, rng)
            due -= steps
        state["weights"], harvest = state["networks"]["actor"], self._joined(parts)
        rows = {name: np.concatenate([each[name] for each in fresh]) for name in fresh[0]}
        metrics = {"weight_delay": max(delays), "sigma": action_noise(self._options, state["timesteps"]).sigma}
        return harvest, metrics | self._close_buffer(state, harvest, rows)

    def _launch(self, pool: Pool, state: Tree, actor: int) -> None:
        options, networks = self._options, state["networks"]
        noise = action_noise(options, state["timesteps"], options.sigma_ratio ** (actor / max(1, options.envs - 1)))
        sampling = self._job(state, networks["actor"], [AT_RANDOM if self._is_random(state) else noise])
        job = Prioritising.of(sampling, actor, networks, options)
        handle = pool.submit(job, 1, **guards(self._problem.runner_spec, sampling.steps, job.lost))
        self._flights[actor] = _Flight(handle, state["gradient_steps"])
