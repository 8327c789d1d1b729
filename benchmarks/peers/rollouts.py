"""Steps a second of other libraries, training a linear policy with a running filter: ENV LIBRARY..."""

import json
import sys
import time

import gymnasium
import numpy as np

SECONDS = 4.0


def numpy_loop(name):
    """ARS as one would write it by hand."""
    env, rng, steps = gymnasium.make(name), np.random.default_rng(0), 0
    discrete, inputs = isinstance(env.action_space, gymnasium.spaces.Discrete), env.observation_space.shape[0]
    centre = np.zeros((env.action_space.n if discrete else env.action_space.shape[0], inputs))
    sums, squares, mean, deviation = np.zeros(inputs), np.zeros(inputs), np.zeros(inputs), np.ones(inputs)
    while True:
        directions, returns, seen = rng.standard_normal((4, *centre.shape)), np.zeros((4, 2)), []
        for direction, side in np.ndindex(returns.shape):
            weights = centre + (0.025, -0.025)[side] * directions[direction]
            observation, over = env.reset()[0], False
            while not over:
                seen.append(observation)
                output = weights @ ((observation - mean) / deviation)
                observation, reward, terminated, truncated, _ = env.step(
                    output.argmax() if discrete else output.clip(-1, 1)
                )
                returns[direction, side] += reward
                over = terminated or truncated
        centre += 0.02 / (4 * returns.std() + 1e-8) * np.tensordot(returns[:, 0] - returns[:, 1], directions, 1)
        steps, sums, squares = steps + len(seen), sums + np.sum(seen, axis=0), squares + np.square(seen).sum(axis=0)
        mean = sums / steps
        deviation = np.sqrt(np.maximum(squares / steps - mean**2, 1e-8))
        yield steps


def evotorch(name):
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import GymNE

    problem = GymNE(env=name, network="Linear(obs_length, act_length)", observation_normalization=True)
    searcher = PGPE(problem, popsize=8, center_learning_rate=0.01, stdev_learning_rate=0.1, radius_init=0.27)
    while True:
        searcher.step()
        yield searcher.status["total_interaction_count"]


def sb3(name):
    from sb3_contrib import ARS
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make(name)]), norm_reward=False)
    model = ARS("LinearPolicy", env, n_delta=4, delta_std=0.025, device="cpu", seed=0)
    steps = 0
    while True:
        steps += model.learn(2000).num_timesteps
        yield steps


def rate(totals):
    first = last = next(totals)
    began = time.process_time()
    while time.process_time() - began < SECONDS:
        last = next(totals)
    return (last - first) / (time.process_time() - began)


libraries = {"numpy": numpy_loop, "evotorch": evotorch, "sb3": sb3}
print(json.dumps([rate(libraries[library](sys.argv[1])) for library in sys.argv[2:]]))
