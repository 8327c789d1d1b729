"""How close the SIMD simulator is to MuJoCo, in one step and in a trained policy's return, and its compile time."""

import os
import tempfile
import time
from unittest import mock

import gymnasium
import mujoco
import numpy as np

import harness
from es_engine.cluster import open_master_pool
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
LANES = 8
LEAST_STD = 1e-6


def random_play_errors(name, precision):
    """For each state of random play, the error of the observation's worst entry, in units of that entry's std."""
    env = gymnasium.make(f"{name}-v5")
    task = SimdTask(env, precision)
    if precision == Kind.DOUBLE:
        # MuJoCo's solver must converge fully, or its own error would hide ours.
        options = env.unwrapped.model.opt
        options.solver = mujoco.mjtSolver.mjSOL_NEWTON
        options.iterations = 100
        options.tolerance = 0
    steps = random_steps(env, STATES, episode_steps=100)
    simulated = simulated_results(task, steps, LANES)
    observation = np.s_[:, :-2]  # the last two columns are the reward and the termination
    return step_errors(simulated[observation], steps.results[observation], LEAST_STD)


def error_cells(name):
    median, high = np.percentile(random_play_errors(name, Kind.SINGLE), [50, 95])
    worst_in_float64 = random_play_errors(name, Kind.DOUBLE).max()
    return [f"{error:.0e}" for error in (median, high, worst_in_float64)]


def return_cells(folder):
    """The policy's mean return and its standard error in each simulator, and their relative difference."""
    problem = load_problem(folder)
    with open_master_pool(None) as pool:
        pool.install(RolloutWorker(problem.runner_spec))
        simd = evaluate(pool, problem.runner_spec, "simd", problem.policies, EPISODES, problem.limit, 0, None)
        real = evaluate(pool, problem.runner_spec, "gymnasium", problem.policies, EPISODES, problem.limit, 0, None)
    cells = [f"{result.mean:,.0f} ± {result.std / np.sqrt(EPISODES):,.1f}" for result in (simd, real)]
    return [*cells, f"{simd.mean / real.mean - 1:+.1%}"]


def compile_cells(name):
    """The time from the environment to machine code: with an empty cache, and then from the cache."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        cache_folder.cache_clear()
        cold = compile_seconds(name)
        cached = compile_seconds(name)
    cache_folder.cache_clear()
    return [f"{cold:.2f} s", f"{cached:.2f} s"]


def compile_seconds(name):
    env = gymnasium.make(f"{name}-v5")
    compiled.cache_clear()  # of this process; the cache on disk stays
    began = time.perf_counter()
    compiled(SimdTask(env).program, this_processor().width)
    return time.perf_counter() - began


def main():
    arguments = add_arguments(harness.parser(__doc__)).parse_args()
    rows = []
    for name in arguments.robots:
        folder = trained_policy(name, arguments.out)
        rows.append([name, *error_cells(name), *return_cells(folder), *compile_cells(name)])
    errors = ["median error", "95th percentile", "worst in float64"]
    harness.table(["robot", *errors, "simd", "Gymnasium", "difference", "compile", "from the cache"], rows)


if __name__ == "__main__":
    main()
