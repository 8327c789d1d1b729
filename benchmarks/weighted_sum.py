"""The weighted sum of 5,000 table windows of 166,673 entries (a Humanoid generation), against batched NumPy."""

import time
from statistics import median

import numpy as np

import harness
from es_engine.cluster import shared_array
from es_engine.optimizers.noise import LARGEST_TABLE, NoiseTable, default_table_size

DIRECTIONS = 5000
PARAMETERS = 166_673
BATCHES = (500, 16)  # the customary size, and one that stays in the cache


def batched_numpy(table, offsets, weights, batch):
    total = np.zeros(PARAMETERS, np.float32)
    for start in range(0, len(offsets), batch):
        windows = np.array([table[offset : offset + PARAMETERS] for offset in offsets[start : start + batch]])
        total += weights[start : start + batch].astype(np.float32) @ windows
    return total


def timed(function, *arguments):
    """The result, and the milliseconds of processor time."""
    start = time.process_time()
    result = function(*arguments)
    return result, 1000 * (time.process_time() - start)


def measure(size, repeats):
    """The median milliseconds of the kernel, sorting included, and those of NumPy by batch size."""
    recipe = NoiseTable(size)
    table = shared_array(recipe)
    recipe.weighted_sum(np.arange(8), np.ones(8), 10)  # loads the kernel
    rng = np.random.default_rng(0)
    kernel_times = []
    numpy_times = {batch: [] for batch in BATCHES}
    for _ in range(repeats):
        offsets = rng.integers(size - PARAMETERS, size=DIRECTIONS)
        weights = rng.uniform(-1, 1, DIRECTIONS)
        kernel_total, milliseconds = timed(recipe.weighted_sum, offsets, weights, PARAMETERS)
        kernel_times.append(milliseconds)
        for batch in BATCHES:
            numpy_total, milliseconds = timed(batched_numpy, table, offsets, weights, batch)
            numpy_times[batch].append(milliseconds)
            np.testing.assert_allclose(kernel_total, numpy_total, atol=0.01)
    return median(kernel_times), {batch: median(times) for batch, times in numpy_times.items()}


def main():
    quick = harness.parser(__doc__).parse_args().quick
    harness.one_core()
    sizes = [default_table_size(PARAMETERS)]
    if not quick:
        sizes.append(LARGEST_TABLE)
    rows = []
    for size in sizes:
        kernel_time, numpy_times = measure(size, repeats=1 if quick else 5)
        for batch, numpy_time in numpy_times.items():
            ratio = numpy_time / kernel_time
            rows.append([f"{size:,}", f"{kernel_time:.0f}", batch, f"{numpy_time:.0f}", f"{ratio:.1f}"])
    harness.table(["Table entries", "Kernel, ms", "NumPy's batch", "NumPy, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
