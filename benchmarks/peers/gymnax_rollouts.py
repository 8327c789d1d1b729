"""Steps a second of gymnax under jit and vmap, with a tanh network for each candidate: ENV POPULATION WIDTH..."""

import itertools
import json
import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import gymnax
import jax
import jax.numpy as jnp

MEASUREMENTS = 9
SECONDS = 0.3  # of each

env, parameters = gymnax.make(sys.argv[1])
population, *hidden = map(int, sys.argv[2:])
widths = [env.observation_space(parameters).shape[0], *hidden, env.action_space(parameters).shape[0]]
length = int(parameters.max_steps_in_episode)


def episode(layers, key):
    def step(carry, key):
        x, state = carry
        for matrix, bias in layers[:-1]:
            x = jnp.tanh(x @ matrix + bias)
        matrix, bias = layers[-1]
        action = x @ matrix + bias
        # step_env leaves out the automatic reset, which an episode of fixed length does not need.
        observation, state, reward, *_ = env.step_env(key, state, action, parameters)
        return (observation, state), reward

    _, rewards = jax.lax.scan(step, env.reset(key, parameters), jax.random.split(key, length))
    return rewards.sum()


seed = jax.random.key(0)
layers = [
    (0.1 * jax.random.normal(seed, (population, inputs, outputs)), jnp.zeros((population, outputs)))
    for inputs, outputs in itertools.pairwise(widths)
]
rollouts = jax.jit(jax.vmap(episode))
keys = jax.random.split(seed, population)
rollouts(layers, keys).block_until_ready()  # this call compiles
rates = []
for _ in range(MEASUREMENTS):
    calls = 0
    began = time.process_time()
    while time.process_time() - began < SECONDS:
        rollouts(layers, keys).block_until_ready()
        calls += 1
    rates.append(calls * population * length / (time.process_time() - began))
print(json.dumps(rates))
