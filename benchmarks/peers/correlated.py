"""evosax's LM-MA-ES on one problem: `correlated.py NAME DIMENSION SEED`."""

import json
import math
import sys
from pathlib import Path

import jax
import numpy as np
from evosax.algorithms import LM_MA_ES

sys.path.append(str(Path(__file__).parents[1]))
from correlated_problems import SIGMA, solve

jax.config.update("jax_enable_x64", True)


def evosax(f, x0, seed):
    strategy = LM_MA_ES(population_size=4 + int(3 * math.log(len(x0))), solution=x0)
    params = strategy.default_params.replace(std_init=SIGMA)
    key = jax.random.key(seed)
    state = strategy.init(key, x0, params)

    @jax.jit
    def ask(state):
        return strategy.ask(jax.random.fold_in(key, state.generation_counter), state, params)

    @jax.jit
    def tell(rows, values, state):
        return strategy.tell(key, rows, values, state, params)[0]

    while True:
        rows, state = ask(state)
        values = f(np.asarray(rows))
        state = tell(rows, values, state)
        yield values


print(json.dumps(solve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), evosax)))
