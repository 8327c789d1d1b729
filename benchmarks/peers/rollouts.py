"""Steps a second of other libraries, training a linear policy with a running filter: ENV LIBRARY..."""

import json
import sys
import time

import gymnasium
import numpy as np

SECONDS = 4.0
DIRECTIONS = 4
SIGMA = 0.025
LEARNING_RATE = 0.02


def numpy_loop(name):
    """ARS as one would write it by hand. Like the functions below, it yields the total steps after each generation."""
    env = gymnasium.make(name)
    rng = np.random.default_rng(0)
    discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    inputs = env.observation_space.shape[0]
    outputs = env.action_space.n if discrete else env.action_space.shape[0]
    centre = np.zeros((outputs, inputs))
    steps = 0
    sums = np.zeros(inputs)
    squares = np.zeros(inputs)
    mean = np.zeros(inputs)
    std = np.ones(inputs)
    while True:
        directions = rng.standard_normal((DIRECTIONS, *centre.shape))
        returns = np.zeros((DIRECTIONS, 2))
        observations = []
        for direction, side in np.ndindex(returns.shape):
            signed_sigma = SIGMA if side == 0 else -SIGMA
            weights = centre + signed_sigma * directions[direction]
            observation, _ = env.reset()
            done = False
            while not done:
                observations.append(observation)
                output = weights @ ((observation - mean) / std)
                action = output.argmax() if discrete else output.clip(-1, 1)
                observation, reward, terminated, truncated, _ = env.step(action)
                returns[direction, side] += reward
                done = terminated or truncated
        step_size = LEARNING_RATE / (DIRECTIONS * returns.std() + 1e-8)
        centre += step_size * np.tensordot(returns[:, 0] - returns[:, 1], directions, 1)
        steps += len(observations)
        sums += np.sum(observations, axis=0)
        squares += np.square(observations).sum(axis=0)
        mean = sums / steps
        std = np.sqrt(np.maximum(squares / steps - mean**2, 1e-8))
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
    model = ARS("LinearPolicy", env, n_delta=DIRECTIONS, delta_std=SIGMA, device="cpu", seed=0)
    steps = 0
    while True:
        steps += model.learn(2000).num_timesteps
        yield steps


def rate(totals):
    first = next(totals)  # the first generation is not timed
    last = first
    began = time.process_time()
    while time.process_time() - began < SECONDS:
        last = next(totals)
    return (last - first) / (time.process_time() - began)


libraries = {"numpy": numpy_loop, "evotorch": evotorch, "sb3": sb3}
env_name, *chosen = sys.argv[1:]
rates = [rate(libraries[library](env_name)) for library in chosen]
print(json.dumps(rates))
