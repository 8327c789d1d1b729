"""es.Evaluator: what it adds to the episodes, pyribs' search against Gymnasium workers, and the elites in MuJoCo."""

import multiprocessing
import sys
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

import es_engine as es
import harness
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rollouts.worker import RolloutWorker

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import ribs_gaits

WORKERS = 2
OVERHEAD_CASES = [
    ("Walker2d-v5", 32, {}),
    ("Walker2d-v5", 1024, {}),
    ("Walker2d-v5", 32, {"env_args": {"terminate_when_unhealthy": False}}),
    ("HalfCheetah-v5", 128, {}),
    ("Hopper-v5", 32, {"physics": "mujoco"}),
    ("Pendulum-v1", 256, {}),
    ("CartPole-v1", 256, {}),
    ("CartPole-v1", 32, {}),
]


def overhead(arguments):
    """One process. The episodes alone are one call of the runner, with the same weights, seeds and filter."""
    rows = []
    for env, count, settings in OVERHEAD_CASES:
        with es.Evaluator(env, **settings) as evaluator:
            weights = np.random.default_rng(0).normal(0, 0.3, (count, evaluator.size))
            plan = MatrixPlan(weights.astype(np.float32))
            job = evaluator._job(plan, seed=0)
            runner = RolloutWorker(evaluator._problem.runner_spec).runner(job.runner)
            episodes = job._table(np.arange(count))
            results = evaluator.evaluate(weights)
            alone, whole = [], []
            for _ in range(5 if arguments.quick else 21):
                alone.append(seconds_of(runner.run, plan.matrix, episodes, job.options))
                whole.append(seconds_of(evaluator.evaluate, weights))
        added = median(np.divide(whole, alone)) - 1
        label = env + (", on MuJoCo" if "physics" in settings else "")
        steps = f"{results.lengths.mean():,.0f}"
        rows.append([label, count, steps, f"{1000 * median(alone):.2f}", f"{1000 * median(whole):.2f}", f"{added:.0%}"])
    harness.table(["Task", "Rows", "Steps per episode", "Episodes alone, ms", "evaluate, ms", "Added"], rows)


def seconds_of(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def make_env():
    global env
    env = gym.make(ribs_gaits.ENV)


def gymnasium_episodes(weights, mean, gain, seeds):
    """The return, length and mean observation of each episode of one linear policy, as a user would write it."""
    matrix = weights[:-6].reshape(-1, 6)
    bias = weights[-6:]
    results = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        observations = []
        total = 0.0
        is_over = False
        while not is_over:
            observations.append(observation)
            inputs = ((observation - mean) * gain).clip(-10, 10)
            observation, reward, terminated, truncated, _ = env.step((inputs @ matrix + bias).clip(-1, 1))
            total += reward
            is_over = terminated or truncated
        results.append([total, len(observations), *np.mean(observations, axis=0)])
    return results


class GymnasiumWorkers:
    """What the example's search needs of an evaluator, on a `multiprocessing.Pool` with an environment a worker."""

    def __init__(self, pool, policy):
        self.size = len(policy.weights)
        self._pool = pool
        self._filter = (policy.filter.mean, policy.filter.gain)

    def evaluate(self, weights, seed):
        count = ribs_gaits.ROLLOUT["episodes"]
        seeds = range(count * seed, count * (seed + 1))
        tasks = [(row, *self._filter, seeds) for row in weights]
        episodes = np.array(self._pool.starmap(gymnasium_episodes, tasks, chunksize=1))
        returns, lengths = episodes[:, :, 0], episodes[:, :, 1]
        return SimpleNamespace(
            returns=returns.mean(axis=1),
            fitness=(returns - lengths).min(axis=1),
            lengths=lengths.mean(axis=1),
            mean_observation=episodes[:, :, 2:].mean(axis=1),
        )


class Counting:
    """Counts the steps of an evaluator."""

    def __init__(self, evaluator):
        self.size = evaluator.size
        self.steps = 0
        self._evaluator = evaluator

    def evaluate(self, weights, seed):
        results = self._evaluator.evaluate(weights, seed)
        self.steps += results.lengths.sum() * ribs_gaits.ROLLOUT["episodes"]
        return results


def timed_search(evaluator, generations):
    """Its seconds, pyribs' own included, and its steps. An untimed generation first starts the workers."""
    ribs_gaits.search(evaluator, 1, seed=9)
    counting = Counting(evaluator)
    return seconds_of(ribs_gaits.search, counting, generations, 0), counting.steps


def speed(arguments):
    generations = 3 if arguments.quick else 20
    with es.Evaluator(ribs_gaits.ENV, rollout=ribs_gaits.ROLLOUT, workers=WORKERS) as evaluator:
        ribs_gaits.fit_filter(evaluator)
        time.sleep(10)  # for the other worker to start
        ours = timed_search(evaluator, generations)
        policy = evaluator.policy(evaluator.initial_weights)
    with multiprocessing.get_context("spawn").Pool(WORKERS, make_env) as pool:
        theirs = timed_search(GymnasiumWorkers(pool, policy), generations)
    rows = []
    for name, (seconds, steps) in (("es.Evaluator", ours), ("Gymnasium workers", theirs)):
        rows.append([name, f"{seconds:.1f}", f"{steps:,.0f}", f"{steps / seconds:,.0f}", f"{seconds / ours[0]:.0f}"])
    harness.table(["Episodes on", "Seconds", "Steps", "Steps per second", "Ratio of the times"], rows)


def replay(arguments):
    """A sample of the elites from best to worst, each for 8 new episodes in Gymnasium's own environment."""
    rows = []
    for seed in arguments.seeds:
        with es.Evaluator(ribs_gaits.ENV, rollout=ribs_gaits.ROLLOUT, workers=WORKERS) as evaluator:
            ribs_gaits.fit_filter(evaluator)
            elites = ribs_gaits.search(evaluator, 20 if arguments.quick else 300, seed)
            weights = elites.data("solution")
            stored = ribs_gaits.measured_again(evaluator, weights)
            policy = evaluator.policy(weights[0])
        sample = np.argsort(-stored)[np.linspace(0, len(stored) - 1, 40).astype(int)]
        with es.Evaluator(ribs_gaits.ENV, policy, compile=False, rollout={"episodes": 8}, workers=WORKERS) as evaluator:
            replayed = evaluator.evaluate(weights[sample], seed=999_999).returns
        row = [seed, len(stored), np.sum(stored > 2000), f"{stored.max():,.0f}", f"{replayed[0]:,.0f}"]
        for returns in (stored[sample], elites.data("episode_return")[sample]):
            row += [f"{replayed.sum() / returns.sum():.3f}", f"{np.mean(np.abs(replayed / returns - 1) < 0.1):.0%}"]
        rows.append(row)
    headers = ["Seed", "Elites", "Above 2,000", "Best", "Best in MuJoCo", "MuJoCo / stored", "Within 10%"]
    harness.table([*headers, "MuJoCo / search", "Within 10%"], rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["overhead", "speed", "replay"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    for measure in (overhead, speed, replay):
        if arguments.only in (None, measure.__name__):
            measure(arguments)


if __name__ == "__main__":
    main()
