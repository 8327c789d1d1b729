"""Code that a user wrote against release 0.1.0. Stored files name it: never edit it to suit a later release."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import es_engine as es


class CrossEntropy(es.Optimizer):
    """As the manual describes an optimizer of one's own."""

    saved = ("deviations",)

    def __init__(self, x0, *, elite_share=0.25, **options):
        super().__init__(x0, **options)
        self.elites = max(2, round(elite_share * self.population))
        self.deviations = np.full(self.dimension, self.sigma)

    def sample(self, rng):
        return self.centre + self.deviations * rng.standard_normal((self.population, self.dimension))

    def update(self, candidates, scores):
        elite = candidates[np.argsort(-scores, kind="stable")[: self.elites]]
        spread = np.sqrt(np.mean((elite - self.centre) ** 2, axis=0))
        self.deviations += 0.5 * (spread - self.deviations)
        self.centre = elite.mean(axis=0, dtype=float)


class Leftovers(es.Optimizer):
    """`update` reads what `sample` left on the object, which is not saved."""

    def sample(self, rng):
        self.noise = rng.standard_normal((self.population, self.dimension))
        return self.centre + self.sigma * self.noise

    def update(self, candidates, scores):
        np.testing.assert_allclose(np.asarray(candidates), self.centre + self.sigma * self.noise, atol=1e-5)
        leaders = np.argsort(-scores, kind="stable")[: self.population // 2]
        self.centre += self.sigma * self.noise[leaders].mean(axis=0)
        self.sigma *= 0.95


class LoggedCMA(es.CMAES):
    """A built-in optimizer with an option and a state of its own."""

    saved = ("log",)

    def __init__(self, x0, *, label="plain", **options):
        super().__init__(x0, **options)
        self.log = {"label": label, "populations": []}

    def update(self, candidates, scores):
        self.log["populations"].append(len(candidates))
        super().update(candidates, scores)


def bowl(x):
    return float(np.sum(np.arange(1, len(x) + 1) * (x - 1.0) ** 2))


class Drift(gymnasium.Env):
    """Five steps of steering a point to the origin. With `flat`, every reward is the same."""

    def __init__(self, shape=(2,), flat=False):
        self.observation_space = Box(-10, 10, tuple(shape))
        self.action_space = Box(-1, 1, (1,))
        self.flat = flat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, self.observation_space.shape)
        self.steps = 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place += 0.2 * float(action[0])
        self.steps += 1
        reward = 1.0 if self.flat else -float(np.mean(self.place**2))
        return self.place.astype(np.float32), reward, False, self.steps == 5, {}


@es.episode(Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,)), max_steps=5)
def homing(policy, seed, speed=0.5):
    place = np.random.default_rng(seed).normal(size=1)
    for _ in range(5):
        place += speed * policy.act(place)
    return -abs(place[0])


def keras_chain():
    """A model that the kernels run."""
    import keras

    frozen = keras.layers.Dense(4, activation="tanh", trainable=False)
    return keras.Sequential([keras.Input((3,)), frozen, keras.layers.Dense(1)])


def keras_graph():
    """A model that is stored as a TensorFlow graph."""
    import keras

    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, activation="softplus"), keras.layers.Dense(1)])
