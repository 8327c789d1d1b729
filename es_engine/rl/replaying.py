"""What the trainers with a replay buffer share."""

from typing import TypeVar

import numpy as np

from es_engine.errors import UsageError
from es_engine.optimizers.schedules import Schedule
from es_engine.rl.ddpg import ActorCritic, filtered
from es_engine.rl.descent import Descent
from es_engine.rl.learner import Learning
from es_engine.rl.options import ReplayOptions
from es_engine.rl.replay import Replay, Rows, transitions
from es_engine.rl.sampling.exploration import ActionNoise
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree

Own = TypeVar("Own", bound=ReplayOptions)
AT_RANDOM = ActionNoise(0.0, uniform=True)


class Replaying(Learning[Own]):
    """A generation learns first and samples last, so the policy that it leaves is the one that it has just tried.

    Its transitions wait in the state as `fresh`, and the next generation puts them into the buffer.
    """

    def _begin(self, rng: np.random.Generator) -> Tree:
        options, (policy, *others) = self._options, self._problem.policies.values()
        architecture, name = policy.architecture, self._settings.algorithm
        if others:
            raise UsageError(f"{name} trains one policy, and these agents have {1 + len(others)}; use ppo")
        if (actions := architecture.actions.settings).bins or actions.squash != "tanh":
            raise UsageError(
                f"{name} needs actions.squash = 'tanh' and actions.bins = 0, and the policy has {actions.squash!r} "
                f"and {actions.bins}; leave them out, or use ppo"
            )
        if not all(component.tanh for component in architecture.actions.components):
            raise UsageError(
                f"{name} needs a bounded Box of actions, got {policy.action_space!s:.200}; ppo takes any actions"
            )
        observed, self._acted = architecture.observations.size, architecture.actions.outputs
        self._learner = ActorCritic(architecture, options)
        self._replay = Replay(options.buffer_size, observed, self._acted, options.priority_exponent)
        self._descent = Descent(self._learner.step, 2 * options.batch_size * observed, 1 + options.batch_size)
        networks = self._learner.first_state(policy.weights, rng)
        return {"networks": networks, "books": self._replay.books(), "fresh": None, "owed": 0.0, "gradient_steps": 0}

    def state(self) -> Tree:
        return self._state | {"replay": self._replay.rows(self._state["books"])}

    def load_state(self, tree: Tree) -> None:
        self._replay.load(tree["replay"])
        self._state = {key: value for key, value in tree.items() if key != "replay"}

    def _is_random(self, state: Tree) -> bool:
        return bool(state["timesteps"] < self._options.random_steps)

    def _open_buffer(self, state: Tree) -> int:
        """Add the fresh transitions, and return how many gradient steps are due."""
        self._replay.open(state["books"])
        if state["fresh"] is not None:
            self._replay.add(state["fresh"])
        self._losses: list[float] = []
        due = 0 if self._is_random(state) else int(state["owed"])
        state["owed"] -= due
        return due

    def _learn(self, state: Tree, steps: int, rng: np.random.Generator) -> None:
        options, (inputs,) = self._options, self._filters(state)
        importance = Schedule(options.importance_exponent, 1.0, options.schedule_steps, "linear").at(state["timesteps"])
        for done in range(0, steps, self._descent.length):
            count = min(self._descent.length, steps - done)
            slots, rows = self._replay.draw((count, options.batch_size), importance, rng)
            rows["moves_actor"] = (state["gradient_steps"] + 1 + np.arange(count)) % options.policy_delay == 0
            if options.target_noise:
                noise = options.target_noise * rng.standard_normal((*slots.shape, self._acted), np.float32)
                rows["target_noise"] = noise.clip(-options.target_noise_clip, options.target_noise_clip)
            state["networks"], reports = self._descent(state["networks"], filtered(rows, inputs))
            self._check_finite(*state["networks"].values())
            self._replay.revise(slots, reports[:, 1:])
            self._losses += reports[:, 0].tolist()
            state["gradient_steps"] += count

    def _close_buffer(self, state: Tree, harvest: SampleResult, fresh: Rows | None = None) -> Metrics:
        """Leave the harvest for the next generation, and return the metrics."""
        options, (batch,), (inputs,) = self._options, harvest.batches, self._filters(state)
        state["books"], state["fresh"] = (
            self._replay.books(),
            fresh or transitions(batch, options.n_step, options.gamma),
        )
        state["owed"] += options.updates * harvest.steps
        loss = float(np.mean(self._losses)) if self._losses else None
        metrics = {"gradient_steps": state["gradient_steps"], "replay_size": len(self._replay), "critic_loss": loss}
        return metrics | self._learner.diagnose(state["networks"], batch, inputs)
