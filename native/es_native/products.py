"""The product of a vector and a row-major float32 matrix.

Loads may run up to one vector past the end of a row or of the matrix, and stores past the end of the result, so every
buffer is padded. The order of the additions follows from the shape alone, not from the processor.
"""

import functools
from collections.abc import Callable

from numba.core.registry import cpu_target

from es_native.vectors import Index, Pointer, Vector, fold, repeat, width_for

WIDTH = 16
_IN_FLIGHT = 8  # independent sums that hide the latency of a multiply-add


def affine(
    source: Pointer,
    matrix: Pointer,
    bias: Pointer | None,
    shape: tuple[int, int],
    target: Pointer,
    activation: Callable[[Vector], Vector] = lambda x: x,
) -> None:
    """Emit target = activation(source @ matrix + bias)."""
    inputs, outputs = shape

    def finish(first: int | Index, vectors: list[Vector]) -> None:
        for k, vector in enumerate(vectors):
            if bias is not None:
                vector = vector + (bias + first + k * WIDTH).load(vector.width)
            (target + first + k * WIDTH).store(activation(vector))

    if outputs <= WIDTH // 2 and inputs >= WIDTH:
        finish(0, [_narrow_product(source, matrix, inputs, outputs)])
        return

    width = width_for(outputs, WIDTH)
    vectors = -(-outputs // width)
    chains = max(1, min(4, _IN_FLIGHT // vectors, inputs // 4))
    tile = min(vectors, max(1, _registers() // chains))

    def columns(first: int | Index, count: int) -> None:
        def add_row(total: list[Vector], x: Pointer, row: Pointer) -> list[Vector]:
            factor = x.repeat(width)
            return [(row + k * width).load(width).times_plus(factor, total[k]) for k in range(count)]

        zeros = [source.zeros(width)] * count
        finish(first, _sum_rows(source, matrix + first, inputs, 1, outputs, chains, zeros, add_row))

    repeat(source.builder, vectors // tile, lambda index: columns(index * (tile * width), tile))
    if vectors % tile:
        columns((vectors - vectors % tile) * width, vectors % tile)


def _narrow_product(source: Pointer, matrix: Pointer, inputs: int, outputs: int) -> Vector:
    """With few columns, several rows share a vector, and each input is repeated to line up with its row."""
    rows = WIDTH // outputs

    def add_rows(total: list[Vector], x: Pointer, block: Pointer, used: int = rows) -> list[Vector]:
        spread = [k // outputs if k < used * outputs else None for k in range(WIDTH)]
        return [block.load(WIDTH).times_plus(x.load(width_for(rows, WIDTH)).pick(spread), total[0])]

    blocks, left = divmod(inputs, rows)
    total = _sum_rows(source, matrix, blocks, rows, rows * outputs, min(4, blocks), [source.zeros(WIDTH)], add_rows)
    if left:
        total = add_rows(total, source + blocks * rows, matrix + blocks * rows * outputs, left)
    vector = total[0]
    while rows > 1:  # fold the upper rows onto the lower
        kept = (rows + 1) // 2
        span = range(width_for(kept * outputs, WIDTH))
        upper = [kept * outputs + k if k < (rows - kept) * outputs else None for k in span]
        vector, rows = vector.pick(span) + vector.pick(upper), kept
    return vector


def _sum_rows(
    source: Pointer,
    matrix: Pointer,
    count: int,
    source_step: int,
    matrix_step: int,
    chains: int,
    zeros: list[Vector],
    add: Callable[[list[Vector], Pointer, Pointer], list[Vector]],
) -> list[Vector]:
    """Apply `add` at `count` places, dealt in turn to `chains` partial sums."""
    size = len(zeros)

    def deal(turn: int | Index, sums: list[Vector], used: int = chains) -> list[Vector]:
        x, row = source + turn * (chains * source_step), matrix + turn * (chains * matrix_step)
        parts = [add(sums[k * size : (k + 1) * size], x + k * source_step, row + k * matrix_step) for k in range(used)]
        return [vector for part in parts for vector in part] + sums[used * size :]

    sums = deal(count // chains, fold(count // chains, zeros * chains, deal), count % chains)
    return [_pairwise(sums[k::size]) for k in range(size)]


def _pairwise(vectors: list[Vector]) -> Vector:
    half = len(vectors) // 2
    return _pairwise(vectors[:half]) + _pairwise(vectors[half:]) if half else vectors[0]


@functools.cache
def _registers() -> int:
    """How many vectors of sums fit in registers."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return 16 if "+avx512f" in features else 4
