"""The memory of ga at a million parameters and a population of 1,000, beyond the noise table."""

import multiprocessing
import pickle
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import es_engine as es
import harness

GENERATIONS = 3


def measure(parameters, dtype, has_checkpoint):
    """The peak of the whole process without the table, the bytes of a generation's plan, and its seconds."""
    optimizers = []
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        es.minimize(
            lambda x: x @ x,
            np.ones(parameters, dtype),
            algorithm="ga",
            population=1000,
            max_generations=GENERATIONS,
            checkpoint=f"{folder}/ga.h5" if has_checkpoint else None,
            callback=optimizers.append,
        )
        seconds = (time.process_time() - began) / GENERATIONS
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    optimizer = optimizers[-1]
    sent = len(pickle.dumps(optimizer.ask().plan))
    return [f"{(peak - 4 * optimizer.options['table_size']) / 1e6:.0f}", f"{sent / 1e6:.0f}", f"{seconds:.1f}"]


def main():
    parameters = 10_000 if harness.parser(__doc__).parse_args().quick else 1_000_000
    rows = []
    for dtype in ("float32", "float64"):
        for has_checkpoint in (False, True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures = process.submit(measure, parameters, dtype, has_checkpoint).result()
            rows.append([dtype, "yes" if has_checkpoint else "no", *figures])
    harness.table(["Type", "Checkpoint", "Peak MB", "MB sent per generation", "Seconds per generation"], rows)


if __name__ == "__main__":
    main()
