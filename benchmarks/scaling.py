"""Parallel efficiency: measured on 64 ranks that sleep, and modelled for OpenAI's Humanoid job on thousands of cores.

Efficiency is the time of the training episodes, divided by the ranks and by the wall time. Evaluation and checkpoints
are at their defaults, and count as losses.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import harness
import scaling_jobs
from es_engine.cluster import find_mpirun, limit_threads
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare
from es_native.physics.compiler import this_processor
from scaling_model import GENERATIONS, MessageCosts, model

SLEEPER = f"{scaling_jobs.__file__}:Sleeper"
RANKS = 64
POPULATION = 2048
SETTLING_GENERATIONS = 6
TWO_NODES = os.environ | {"MPIR_CVAR_NUM_CLIQUES": "2"}  # MPICH then takes its network path between the halves
HUMANOID = {  # the paper's Humanoid-v1 had 376 observations, which makes 166,673 parameters
    "env_args": {"observations": 376, "actions": 17},
    "algorithm": "openai",
    "policy": "mlp:256,256",
    "population": 10_000,
    "rollout": {"max_steps": 1000},
    "filter": {"share": 0.01},
}
LANE_JOBS = [(8, 512), (64, 512), (64, 2048), (64, 8192), (512, 16_384)]  # ranks and population
LENGTHS = {
    "Efficiency, equal": lambda rng, count: np.full(count, 1000),
    "Efficiency, uniform": lambda rng, count: rng.integers(100, 1001, count),
    "Efficiency, long tail": lambda rng, count: np.where(rng.random(count) < 0.1, 1000, 100),
}


def message_costs():
    command = [find_mpirun(), "-n", "2", sys.executable, scaling_jobs.__file__]
    output = subprocess.run(command, env=TWO_NODES, capture_output=True, check=True).stdout
    return MessageCosts(**json.loads(output))


def humanoid_step_seconds(settings):
    """The time of one step on one rank, without the resets. On the SIMD simulator that is a step of all its lanes."""
    with tempfile.TemporaryDirectory() as folder:
        problem = prepare(read_request("Humanoid-v5", settings | {"out": folder})).problem
    worker = RolloutWorker(problem.runner_spec)
    plan = MatrixPlan(problem.policies.weights[None])
    episodes = 128

    def seconds_and_steps(step_limit):
        options = EpisodeOptions(problem.policies.filters, step_limit)
        job = RolloutJob(
            runner=problem.runner, plan=plan, repeats=episodes, options=options, seed=0, purpose=Purpose.TRAINING
        )
        began = time.process_time()
        steps = worker(job, 0, episodes // problem.block).lengths.sum()
        return np.array([time.process_time() - began, steps])

    seconds_and_steps(1)  # This compiles the kernels.
    attempts = [tuple(seconds_and_steps(1000) - seconds_and_steps(1)) for _ in range(3)]
    seconds, steps = min(attempts)
    return seconds / steps * worker.runner(problem.runner).width


def sleeping_run():
    """The efficiency, and the most that a worker takes of a core while it is idle, and of memory."""
    with tempfile.TemporaryDirectory() as folder:
        train = [Path(sys.executable).with_name("es-train"), SLEEPER, "--quiet"]
        train += ["--algorithm", "openai", "--population", str(POPULATION)]
        job = psutil.Popen([find_mpirun(), "-n", str(RANKS), *train, "--out", folder], env=TWO_NODES)
        try:
            lines = wait_for_steady_generations(job, Path(folder, "metrics.jsonl"))
            ranks = {int(child.environ().get("PMI_RANK", -1)): child for child in job.children(recursive=True)}
            idle, memory = idle_costs(ranks[0], [ranks[rank] for rank in range(1, RANKS)])
        finally:
            job.terminate()
            job.wait()
    slept_seconds = sum(line["return_mean"] for line in lines[-GENERATIONS:]) * POPULATION
    wall_seconds = lines[-1]["wall_time"] - lines[-GENERATIONS - 1]["wall_time"]
    return slept_seconds / RANKS / wall_seconds, idle, memory


def wait_for_steady_generations(job, metrics_file):
    """Return the lines of metrics, once enough generations have run after the ranks' slow start."""
    lines = []
    while sum(line["idle_share"] < 0.5 for line in lines) < GENERATIONS + SETTLING_GENERATIONS:
        if job.poll() is not None:
            sys.exit(f"the job of {RANKS} ranks failed")
        time.sleep(2)
        if metrics_file.exists():
            complete_lines = metrics_file.read_text().split("\n")[:-1]
            lines = [json.loads(line) for line in complete_lines]
    return lines


def idle_costs(master, workers, seconds=10):
    """The largest fraction of a core, and the most memory, that a worker uses while the master is suspended."""
    master.suspend()
    try:
        time.sleep(1)
        before = {worker: cpu_seconds(worker) for worker in workers}
        time.sleep(seconds)
        used = max(cpu_seconds(worker) - before[worker] for worker in workers)
        return used / seconds, max(worker.memory_full_info().uss for worker in workers)
    finally:
        master.resume()


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def sleeper_seconds(rng, count):
    """The halves of a mirrored pair share a seed, and so a length."""
    return rng.uniform(scaling_jobs.SHORTEST_EPISODE, scaling_jobs.LONGEST_EPISODE, count).repeat(2)[:count]


def report_sleeping(costs):
    load = os.getloadavg()[0]
    efficiency, idle, memory = sleeping_run()
    settings = {"algorithm": "openai", "population": POPULATION}
    modelled = model(SLEEPER, settings, RANKS, costs, sleeper_seconds).efficiency
    print(f"\nMeasured: {RANKS} sleeping ranks on two simulated nodes (load average before: {load:.1f})")
    row = [f"{efficiency:.1%}", f"{modelled:.1%}", f"{idle:.1%} of a core", f"{memory / 1e6:.0f} MB"]
    harness.table(["Measured efficiency", "Predicted efficiency", "Idle rank", "Private memory per rank"], [row])


def report_model(costs, sizes):
    step = humanoid_step_seconds({"policy": "mlp:256,256", "physics": "mujoco"})
    print(f"\nModel on MuJoCo: 166,673 parameters, 10,000 episodes a generation, {step * 1e6:.0f} µs a step")
    rows = []
    for ranks, overlap in itertools.product(sizes, (0, 1)):
        cells = model_cells(SLEEPER, HUMANOID | {"overlap": overlap}, ranks, costs, step, 1)
        rows.append([f"{ranks:,}", overlap, *cells])
    harness.table(["Cores", "Overlap", "Generation", "Master alone", *LENGTHS], rows)


def report_lanes(costs, jobs):
    settings = {"preset": "wide", "algorithm": "ars", "physics": "simd"}
    step = humanoid_step_seconds(settings)
    lanes = this_processor().width
    print(f"\nModel on the SIMD simulator: a linear Humanoid, {step * 1e6:.0f} µs a step of {lanes} lanes")
    rows = []
    for ranks, population in jobs:
        job = settings | {"population": population, "filter": {"share": min(1, 256 / population)}}
        cells = model_cells("Humanoid-v5", job, ranks, costs, step, lanes)
        rows.append([f"{ranks:,}", f"{population:,}", f"{population / ranks / lanes:g}", *cells])
    harness.table(["Cores", "Population", "Episodes a lane", "Generation", "Master alone", *LENGTHS], rows)


def model_cells(env, settings, ranks, costs, step_seconds, lanes):
    """A table's cells: the times of a generation of equal episodes, then the efficiency for each mix of lengths."""
    results = []
    for draw_lengths in LENGTHS.values():

        def episode_seconds(rng, count, draw_lengths=draw_lengths):
            return step_seconds * draw_lengths(rng, count)

        results.append(model(env, settings, ranks, costs, episode_seconds, lanes))
    equal = results[0]
    efficiencies = [f"{result.efficiency:.1%}" for result in results]
    return [f"{equal.generation_seconds:.2f} s", f"{equal.serial_seconds * 1e3:.0f} ms", *efficiencies]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["sleeping", "model", "lanes"])
    arguments = parser.parse_args()
    limit_threads()
    costs = message_costs()
    print(f"The master pays {costs.message * 1e6:.1f} µs a message and {costs.byte * 1e9:.2f} ns a byte")
    if arguments.only in (None, "sleeping"):
        report_sleeping(costs)
    if arguments.only in (None, "model"):
        report_model(costs, [1440] if arguments.quick else [360, 1440, 2880, 5760])
    if arguments.only in (None, "lanes"):
        report_lanes(costs, LANE_JOBS[:1] if arguments.quick else LANE_JOBS)


if __name__ == "__main__":
    main()
