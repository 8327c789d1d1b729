"""The weighted sum of 5,000 table windows of 166,673 entries (a Humanoid generation), against batched NumPy."""

import time
from statistics import median

import numpy as np

import harness
from es_engine.cluster import shared_array
from es_engine.optimizers.noise import LARGEST_TABLE, NoiseTable, default_table_size

DIRECTIONS, PARAMETERS = 5000, 166_673
BATCHES = (500, 16)  # the customary size, and one that stays in the cache


def batched_numpy(table, offsets, weights, batch):
    total = np.zeros(PARAMETERS, np.float32)
    for start in range(0, len(offsets), batch):
        windows = np.array([table[offset : offset + PARAMETERS] for offset in offsets[start : start + batch]])
        total += weights[start : start + batch].astype(np.float32) @ windows
    return total


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, 1000 * (time.process_time() - start)


def measure(size, repeats):
    """Median milliseconds of the kernel, sorting included, and of each batch size."""
    recipe, rng = NoiseTable(size), np.random.default_rng(0)
    table = shared_array(recipe)
    recipe.weighted_sum(np.arange(8), np.ones(8), 10)  # loads the kernel
    times = []
    for _ in range(repeats):
        offsets, weights = rng.integers(size - PARAMETERS, size=DIRECTIONS), rng.uniform(-1, 1, DIRECTIONS)
        runs = [timed(recipe.weighted_sum, offsets, weights, PARAMETERS)]
        runs += [timed(batched_numpy, table, offsets, weights, batch) for batch in BATCHES]
        for total, _ in runs[1:]:
            np.testing.assert_allclose(runs[0][0], total, atol=0.01)
        times.append([milliseconds for _, milliseconds in runs])
    return [median(column) for column in zip(*times, strict=True)]


def main():
    quick = harness.parser(__doc__).parse_args().quick
    harness.one_core()
    rows = []
    for size in [default_table_size(PARAMETERS)] + [LARGEST_TABLE] * (not quick):
        ours, *theirs = measure(size, 1 if quick else 5)
        rows += [
            [f"{size:,}", f"{ours:.0f}", batch, f"{each:.0f}", f"{each / ours:.1f}"]
            for batch, each in zip(BATCHES, theirs, strict=True)
        ]
    harness.table(["Table entries", "Kernel, ms", "NumPy's batch", "NumPy, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
