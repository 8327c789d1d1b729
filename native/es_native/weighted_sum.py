"""Sums over windows of the noise table."""

import numpy as np

from es_native.arrays import Float32Array, Float64Array, Int64Array
from es_native.jit import kernel

ROWS = 8  # windows that are added in one pass, so that `out` is read and written only once for them


@kernel
def add_windows(
    table: Float32Array, offsets: Int64Array, weights: Float32Array, squared: bool, out: Float32Array
) -> None:
    """out += Σ weights[i] * table[offsets[i]:], or the same sum of squares. The count is a multiple of `ROWS`.

    Sorted offsets are fastest, as neighbouring windows then overlap in the cache. An entry of `out` sees the same
    operations wherever it lies in `out`, so a sum may be cut into slices without changing a bit.
    """
    for i in range(0, len(offsets), ROWS):
        # The eight windows and weights have a name each, so that LLVM keeps them in registers and vectorises over j.
        a = table[offsets[i] :]
        b = table[offsets[i + 1] :]
        c = table[offsets[i + 2] :]
        d = table[offsets[i + 3] :]
        e = table[offsets[i + 4] :]
        f = table[offsets[i + 5] :]
        g = table[offsets[i + 6] :]
        h = table[offsets[i + 7] :]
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
def squared_lengths(table: Float32Array, offsets: Int64Array, size: int, out: Float64Array) -> None:
    """out[i] = ‖table[offsets[i] : offsets[i] + size]‖²."""
    for i in range(len(offsets)):
        window = table[offsets[i] :]
        total = 0.0
        for j in range(size):
            total += np.float64(window[j]) * np.float64(window[j])
        out[i] = total
