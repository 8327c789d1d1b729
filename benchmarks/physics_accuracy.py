"""How close the SIMD simulator is to MuJoCo, in one step and in a trained policy's return, and its compile time."""

import os
import tempfile
import time

import gymnasium
import mujoco
import numpy as np

import harness
from es_engine.cluster import open_pool
from es_engine.experiments.saved import load_problem
from es_engine.rollouts.evaluation import evaluate
from es_engine.rollouts.simd.agreement import random_steps, simulated_results, step_errors
from es_engine.rollouts.simd.task import SimdTask
from es_engine.rollouts.worker import RolloutWorker
from es_native.cache import cache_folder
from es_native.physics.compiler import compiled, this_processor
from es_native.physics.tracing import Kind
from robots import add_arguments, trained_policy

STATES = 800
EPISODES = 100


def random_play_errors(name, precision):
    """For each state of random play, the error of the observation's worst entry, in units of that entry's std."""
    env = gymnasium.make(f"{name}-v5")
    task = SimdTask(env, precision)
    if precision == Kind.DOUBLE:
        options = env.unwrapped.model.opt
        options.solver, options.iterations, options.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 100, 0
    steps = random_steps(env, STATES, episode_steps=100)
    return step_errors(simulated_results(task, steps, 8)[:, :-2], steps.results[:, :-2], 1e-6)


def returns(folder):
    """The mean and its standard error, in each simulator."""
    problem = load_problem(folder)
    with open_pool() as pool:
        pool.install(RolloutWorker(problem.runner_spec))
        for runner in ("simd", "gymnasium"):
            found = evaluate(pool, problem.runner_spec, runner, problem.policies, EPISODES, problem.limit, 0, None)
            yield found.mean, found.std / np.sqrt(EPISODES)


def compile_seconds(name):
    """From the environment to machine code: with an empty cache, and then from the cache."""
    with tempfile.TemporaryDirectory() as folder:
        before = dict(os.environ)
        os.environ["NUMBA_CACHE_DIR"] = folder
        cache_folder.cache_clear()
        seconds = []
        for _ in range(2):
            env = gymnasium.make(f"{name}-v5")
            compiled.cache_clear()
            began = time.perf_counter()
            compiled(SimdTask(env).program, this_processor().width)
            seconds.append(time.perf_counter() - began)
        os.environ.clear()
        os.environ.update(before)
        cache_folder.cache_clear()
    return seconds


def main():
    arguments = add_arguments(harness.parser(__doc__)).parse_args()
    rows = []
    for name in arguments.robots:
        folder = trained_policy(name, arguments.out)
        errors = [
            *np.percentile(random_play_errors(name, Kind.SINGLE), [50, 95]),
            random_play_errors(name, Kind.DOUBLE).max(),
        ]
        ours, theirs = returns(folder)
        row = [name, *(f"{error:.0e}" for error in errors)]
        row += [f"{mean:,.0f} ± {error:,.1f}" for mean, error in (ours, theirs)]
        row += [f"{ours[0] / theirs[0] - 1:+.1%}", *(f"{each:.2f} s" for each in compile_seconds(name))]
        rows.append(row)
    errors = ["median error", "95th percentile", "worst in float64"]
    harness.table(["robot", *errors, "simd", "Gymnasium", "difference", "compile", "from the cache"], rows)


if __name__ == "__main__":
    main()
