"""Sums over windows of the noise table."""

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel

Floats = NDArray[np.float32]

ROWS = 8  # windows a pass: `out` is read and written once for all of them


@kernel
def add_windows(table: Floats, offsets: NDArray[np.int64], weights: Floats, squared: bool, out: Floats) -> None:
    """out += Σ weights[i] * table[offsets[i]:], or the same sum of squares. The count is a multiple of `ROWS`.

    Sorted offsets are fastest, as neighbouring windows then overlap in the cache. An entry of `out` sees the same
    operations wherever it lies in `out`, so a sum may be cut into slices without changing a bit.
    """
    for i in range(0, len(offsets), ROWS):
        a, b, c, d = table[offsets[i] :], table[offsets[i + 1] :], table[offsets[i + 2] :], table[offsets[i + 3] :]
        e, f, g, h = table[offsets[i + 4] :], table[offsets[i + 5] :], table[offsets[i + 6] :], table[offsets[i + 7] :]
        wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        we, wf, wg, wh = weights[i + 4], weights[i + 5], weights[i + 6], weights[i + 7]
        if squared:
            for j in range(len(out)):
                first = (wa * a[j] * a[j] + wb * b[j] * b[j]) + (wc * c[j] * c[j] + wd * d[j] * d[j])
                second = (we * e[j] * e[j] + wf * f[j] * f[j]) + (wg * g[j] * g[j] + wh * h[j] * h[j])
                out[j] += first + second
        else:
            for j in range(len(out)):
                first = (wa * a[j] + wb * b[j]) + (wc * c[j] + wd * d[j])
                second = (we * e[j] + wf * f[j]) + (wg * g[j] + wh * h[j])
                out[j] += first + second


@kernel(fastmath={"reassoc"})
def squared_lengths(table: Floats, offsets: NDArray[np.int64], size: int, out: NDArray[np.float64]) -> None:
    """out[i] = ‖table[offsets[i] : offsets[i] + size]‖²."""
    for i in range(len(offsets)):
        window = table[offsets[i] :]
        total = 0.0
        for j in range(size):
            total += np.float64(window[j]) * np.float64(window[j])
        out[i] = total
