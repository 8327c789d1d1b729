"""The gradient learners on observations in extreme units."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import es_engine as es

SMALL = {"critic": "mlp:24", "batch_size": 32, "gamma": 0.5, "steps": 120, "critic_learning_rate": 0.01}
OPTIONS = {
    "ppo": SMALL | {"learning_rate": 0.01, "envs": 3},
    "ddpg": SMALL | {"learning_rate": 0.01, "random_steps": 200, "buffer_size": 500, "n_step": 2},
}


class Sum(gymnasium.Env):
    """Each action should be the sum of a tiny input, a huge one, and one on a large offset. A fourth is constant."""

    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        observation = self._observe()
        if seed % 100 == 0:
            observation[1] = 1e300
        return observation, {}

    def step(self, action):
        self.steps += 1
        reward = -abs(float(action[0]) - self.parts.sum())
        return self._observe(), reward, self.steps == 12, False, {}

    def _observe(self):
        self.parts = self.np_random.uniform(-0.3, 0.3, 3)
        return np.array([1e-20 * self.parts[0], 1e30 * self.parts[1], 1e9 + self.parts[2], 7.0])


def train(algorithm, out, generations):
    options = OPTIONS[algorithm]
    return es.train(
        Sum, algorithm=algorithm, policy="linear", optimizer=options, generations=generations, out=out, quiet=True
    )


@pytest.mark.parametrize("algorithm", OPTIONS)
@pytest.mark.slow
def test_a_learner_uses_every_input_and_resumes_to_the_bit(algorithm):
    straight = train(algorithm, "straight", 30)
    assert straight.eval_return > -1.2  # Without one of the inputs, -1.8 is the best.
    train(algorithm, "resumed", 3)
    assert train(algorithm, "resumed", 30).centre.weights.tobytes() == straight.centre.weights.tobytes()
