"""A PyTorch module as x0: a generation at a million parameters against EvoTorch, and the memory at ten million."""

import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import harness

POPULATION = 64
SCRIPT = Path(__file__).parent / "peers" / "torch_generation.py"
LARGE_POPULATION = 1000
MEMORY_CASES = [(algorithm, "") for algorithm in ("openai", "ars", "pgpe", "snes", "sep-cma")]
MEMORY_CASES += [("openai", "batched"), ("openai", "checkpoint"), ("sep-cma", "checkpoint")]


def speed(quick):
    rows = []
    for algorithm in ("pgpe", "snes"):
        arguments = [algorithm, str(POPULATION), "3" if quick else "7"]
        ours, theirs = [], []
        for _ in range(1 if quick else 3):
            ours.append(
                json.loads(subprocess.check_output([sys.executable, SCRIPT, "es-engine", *arguments]))["seconds"]
            )
            theirs.append(harness.peer(SCRIPT, "EvoTorch", *arguments)["seconds"])
        times = [f"{1000 * median(seconds):.0f}" for seconds in (ours, theirs)]
        rows.append([algorithm, *times, f"{median(theirs) / median(ours):.1f}"])
    harness.table(["Algorithm", "es-engine, ms", "EvoTorch, ms", "Ratio"], rows)


def extra_bytes(algorithm, how, population):
    """The growth of the peak memory over two generations, without the noise table. It needs a new process."""
    import torch

    import es_engine as es

    def f(x):
        return x["bias"].sum(dim=1) if how == "batched" else x.bias.sum()

    def search(model, **options):
        es.minimize(f, model, algorithm=algorithm, max_generations=2, batched=how == "batched", **options)
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    model = torch.nn.Linear(4000, 2500)
    before = search(torch.nn.Linear(2, 2))  # This loads the kernels.
    table_size = 1 << 25
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "fit.h5") if how == "checkpoint" else None
        return (
            search(model, population=population, table_size=table_size, checkpoint=checkpoint) - before - 4 * table_size
        )


def memory(quick):
    rows = []
    for algorithm, how in MEMORY_CASES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            extra = pool.apply(extra_bytes, (algorithm, how, 20 if quick else LARGE_POPULATION))
        rows.append([f"{algorithm} {how}".strip(), f"{extra / 1e6:,.0f}"])
    harness.table(["Search", "MB beyond the model and the table"], rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    harness.one_core()
    for measure in (speed, memory):
        if arguments.only in (None, measure.__name__):
            measure(arguments.quick)


if __name__ == "__main__":
    main()
