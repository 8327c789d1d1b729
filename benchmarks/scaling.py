"""Parallel efficiency: measured on 64 ranks that sleep, and modelled for OpenAI's Humanoid job on thousands of cores.

Efficiency is the time of the training episodes, divided by the ranks and by the wall time. Evaluation and checkpoints
are at their defaults, and count as losses.
"""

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
from scaling_model import GENERATIONS, Costs, model

SLEEPER = f"{scaling_jobs.__file__}:Sleeper"
RANKS, POPULATION = 64, 2048
TWO_NODES = os.environ | {"MPIR_CVAR_NUM_CLIQUES": "2"}  # MPICH then takes its network path between the halves
HUMANOID = {  # the paper's Humanoid-v1 had 376 observations, which makes 166,673 parameters
    "env_args": {"observations": 376, "actions": 17},
    "policy": "mlp:256,256",
    "population": 10_000,
    "rollout": {"max_steps": 1000},
    "filter": {"share": 0.01},
}
LANE_JOBS = [(8, 512), (64, 512), (64, 2048), (64, 8192), (512, 16_384)]  # ranks and population
LENGTHS = {
    "1,000 steps": lambda rng, count: np.full(count, 1000),
    "100 to 1,000": lambda rng, count: rng.integers(100, 1001, count),
    "100, and a tenth 1,000": lambda rng, count: np.where(rng.random(count) < 0.1, 1000, 100),
}


def message_costs():
    command = [find_mpirun(), "-n", "2", sys.executable, scaling_jobs.__file__]
    return Costs(**json.loads(subprocess.run(command, env=TWO_NODES, capture_output=True, check=True).stdout))


def humanoid_step_seconds(settings):
    """The time of one step on one rank, without the resets. On the SIMD simulator that is a step of all its lanes."""
    with tempfile.TemporaryDirectory() as folder:
        problem = prepare(read_request("Humanoid-v5", settings | {"out": folder})).problem
    worker, plan = RolloutWorker(problem.runner_spec), MatrixPlan(problem.policies.weights[None])
    episodes = 128

    def run(limit):
        job = RolloutJob(
            problem.runner, plan, episodes, EpisodeOptions(problem.policies.filters, limit), 0, Purpose.TRAINING
        )
        began = time.process_time()
        steps = worker(job, 0, episodes // problem.block).lengths.sum()
        return np.array([time.process_time() - began, steps])

    run(1)
    seconds, steps = min((run(1000) - run(1) for _ in range(3)), key=lambda pair: pair[0])
    return seconds / steps * worker.runner(problem.runner).width


def sleeping_run():
    """The efficiency, and the most that a worker takes of a core while it is idle, and of memory."""
    with tempfile.TemporaryDirectory() as folder:
        train = [Path(sys.executable).with_name("es-train"), SLEEPER, "--population", str(POPULATION), "--quiet"]
        job = psutil.Popen([find_mpirun(), "-n", str(RANKS), *train, "--out", folder], env=TWO_NODES)
        try:
            lines = []
            while sum(line["idle_share"] < 0.5 for line in lines) < GENERATIONS + 6:  # the ranks take long to start
                if job.poll() is not None:
                    sys.exit("the job of 64 ranks failed")
                time.sleep(2)
                path = Path(folder, "metrics.jsonl")
                lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
            ranks = {int(each.environ().get("PMI_RANK", -1)): each for each in job.children(recursive=True)}
            idle, memory = idle_costs(ranks[0], [ranks[rank] for rank in range(1, RANKS)])
        finally:
            job.terminate()
            job.wait()
    slept = sum(line["return_mean"] for line in lines[-GENERATIONS:]) * POPULATION
    return slept / RANKS / (lines[-1]["wall_time"] - lines[-GENERATIONS - 1]["wall_time"]), idle, memory


def idle_costs(master, workers, seconds=10):
    master.suspend()
    try:
        time.sleep(1)
        before = [sum(worker.cpu_times()[:2]) for worker in workers]
        time.sleep(seconds)
        used = max(sum(worker.cpu_times()[:2]) - old for worker, old in zip(workers, before, strict=True))
        return used / seconds, max(worker.memory_full_info().uss for worker in workers)
    finally:
        master.resume()


def sleeper_seconds(rng, count):
    """The halves of a mirrored pair share a seed, and so a length."""
    return rng.uniform(scaling_jobs.SHORTEST, scaling_jobs.LONGEST, count).repeat(2)[:count]


def report_sleeping(costs):
    load = os.getloadavg()[0]
    efficiency, idle, memory = sleeping_run()
    modelled = model(SLEEPER, {"population": POPULATION}, RANKS, costs, sleeper_seconds)[0]
    print(f"\nMeasured: {RANKS} sleeping ranks on two simulated nodes (load average before: {load:.1f})")
    row = [f"{efficiency:.1%}", f"{modelled:.1%}", f"{idle:.1%} of a core", f"{memory / 1e6:.0f} MB"]
    harness.table(["Efficiency", "The model's", "Idle rank", "A rank's own memory"], [row])


def report_model(costs, sizes):
    step = humanoid_step_seconds({"policy": "mlp:256,256", "physics": "mujoco"})
    print(f"\nModel on MuJoCo: 166,673 parameters, 10,000 episodes a generation, {step * 1e6:.0f} µs a step")
    rows = [[f"{ranks:,}", *model_cells(SLEEPER, HUMANOID, ranks, costs, step, 1)] for ranks in sizes]
    harness.table(["Cores", "Generation", "Master alone", *LENGTHS], rows)


def report_lanes(costs, jobs):
    settings = {"preset": "wide", "physics": "simd"}
    step, lanes = humanoid_step_seconds(settings), this_processor().width
    print(f"\nModel on the SIMD simulator: a linear Humanoid, {step * 1e6:.0f} µs a step of {lanes} lanes")
    rows = []
    for ranks, population in jobs:
        job = settings | {"population": population, "filter": {"share": min(1, 256 / population)}}
        cells = model_cells("Humanoid-v5", job, ranks, costs, step, lanes)
        rows.append([f"{ranks:,}", f"{population:,}", f"{population / ranks / lanes:g}", *cells])
    harness.table(["Cores", "Population", "Episodes a lane", "Generation", "Master alone", *LENGTHS], rows)


def model_cells(env, settings, ranks, costs, step, lanes):
    results = [
        model(env, settings, ranks, costs, lambda rng, count, lengths=lengths: step * lengths(rng, count), lanes)
        for lengths in LENGTHS.values()
    ]
    _, seconds, serial = results[0]
    return [f"{seconds:.2f} s", f"{serial * 1e3:.0f} ms", *(f"{each[0]:.1%}" for each in results)]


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
