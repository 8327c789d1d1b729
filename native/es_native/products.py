"""Emits the product of a vector and a row-major float32 matrix.

Loads may run up to one vector past the end of a row or of the matrix, and stores past the end of the result, so every
buffer is padded. The order of the additions follows from the shape alone, not from the processor.

A multiply-add must wait for the one before it in the same sum. So the rows are divided among several partial sums,
called chains, which the processor works on at the same time.
"""

import functools
import math
from collections.abc import Callable

from es_native.activations import linear
from es_native.numba_internals import target_processor
from es_native.registers import WIDTH, LoopIndex, Pointer, Register, emit_loop, emit_reduction, width_for

_SUMS_IN_FLIGHT = 8  # so many independent sums hide the latency of a multiply-add
_MOST_CHAINS = 4
_LEAST_ROWS_PER_CHAIN = 4

# (the sums so far, a place in the input, the matching place in the matrix) -> the new sums
_AddRow = Callable[[list[Register], Pointer, Pointer], list[Register]]


def affine(
    source: Pointer,
    matrix: Pointer,
    bias: Pointer | None,
    shape: tuple[int, int],
    target: Pointer,
    activation: Callable[[Register], Register] = linear,
) -> None:
    """Emit target = activation(source @ matrix + bias), for a matrix of this `shape`."""
    inputs, outputs = shape

    def store(first_column: int | LoopIndex, products: list[Register]) -> None:
        for k, product in enumerate(products):
            if bias is not None:
                product = product + (bias + first_column + k * WIDTH).load(product.width)
            (target + first_column + k * WIDTH).store(activation(product))

    if outputs <= WIDTH // 2 and inputs >= WIDTH:
        store(0, [_narrow_product(source, matrix, inputs, outputs)])
    else:
        _wide_product(source, matrix, inputs, outputs, store)


def _wide_product(
    source: Pointer,
    matrix: Pointer,
    inputs: int,
    outputs: int,
    store: Callable[[int | LoopIndex, list[Register]], None],
) -> None:
    """Work through the columns in tiles. A tile has as many columns as the registers can hold the sums of."""
    width = width_for(outputs, WIDTH)
    vectors_per_row = math.ceil(outputs / width)
    useful_chains = min(_MOST_CHAINS, _SUMS_IN_FLIGHT // vectors_per_row, inputs // _LEAST_ROWS_PER_CHAIN)
    chains = max(1, useful_chains)
    vectors_per_tile = min(vectors_per_row, max(1, _sums_in_registers() // chains))

    def add_row(sums: list[Register], x: Pointer, row: Pointer) -> list[Register]:
        factor = x.broadcast(width)
        return [(row + k * width).load(width).fma(factor, total) for k, total in enumerate(sums)]

    def emit_tile(first_column: int | LoopIndex, vectors: int) -> None:
        zeros = [source.zeros(width)] * vectors
        sums = _sum_rows(
            add_row, zeros, source, matrix + first_column, count=inputs, source_step=1, row_step=outputs, chains=chains
        )
        store(first_column, sums)

    whole_tiles, vectors_left = divmod(vectors_per_row, vectors_per_tile)
    columns_per_tile = vectors_per_tile * width
    emit_loop(source.builder, whole_tiles, lambda tile: emit_tile(tile * columns_per_tile, vectors_per_tile))
    if vectors_left:
        emit_tile(whole_tiles * columns_per_tile, vectors_left)


def _narrow_product(source: Pointer, matrix: Pointer, inputs: int, outputs: int) -> Register:
    """With few columns, a block of several rows fits in one vector. Each input is repeated to line up with its row."""
    rows_per_block = WIDTH // outputs

    def add_block(sums: list[Register], x: Pointer, block: Pointer, rows: int = rows_per_block) -> list[Register]:
        row_of_entry = [k // outputs if k < rows * outputs else None for k in range(WIDTH)]
        weights = block.load(WIDTH)
        factors = x.load(width_for(rows_per_block, WIDTH)).shuffle(row_of_entry)
        return [weights.fma(factors, sums[0])]

    blocks, rows_left = divmod(inputs, rows_per_block)
    sums = _sum_rows(
        add_block,
        [source.zeros(WIDTH)],
        source,
        matrix,
        count=blocks,
        source_step=rows_per_block,
        row_step=rows_per_block * outputs,
        chains=min(_MOST_CHAINS, blocks),
    )
    if rows_left:
        rows_done = blocks * rows_per_block
        sums = add_block(sums, source + rows_done, matrix + rows_done * outputs, rows_left)
    return _sum_rows_of_block(sums[0], rows_per_block, outputs)


def _sum_rows_of_block(block: Register, rows: int, outputs: int) -> Register:
    """Add the upper half of the rows in a vector to the lower half, until one row is left."""
    while rows > 1:
        lower_rows = math.ceil(rows / 2)
        upper_start = lower_rows * outputs
        upper_entries = (rows - lower_rows) * outputs
        lower = range(width_for(upper_start, WIDTH))
        upper = [upper_start + k if k < upper_entries else None for k in lower]
        block = block.shuffle(lower) + block.shuffle(upper)
        rows = lower_rows
    return block


def _sum_rows(
    add_row: _AddRow,
    zeros: list[Register],
    source: Pointer,
    matrix: Pointer,
    *,
    count: int,
    source_step: int,
    row_step: int,
    chains: int,
) -> list[Register]:
    """Apply `add_row` to `count` rows, starting from `zeros`. Row k is added to chain k % `chains`."""
    size = len(zeros)

    def add_round(index: int | LoopIndex, sums: list[Register], rows: int = chains) -> list[Register]:
        """Add one row to each of the first `rows` chains. `sums` has the registers of one chain after another."""
        x = source + index * (chains * source_step)
        row = matrix + index * (chains * row_step)
        updated = list(sums)
        for chain in range(rows):
            own = slice(chain * size, (chain + 1) * size)
            updated[own] = add_row(sums[own], x + chain * source_step, row + chain * row_step)
        return updated

    whole_rounds, rows_left = divmod(count, chains)
    sums = emit_reduction(whole_rounds, zeros * chains, add_round)
    sums = add_round(whole_rounds, sums, rows_left)
    return [_pairwise_sum(sums[k::size]) for k in range(size)]


def _pairwise_sum(terms: list[Register]) -> Register:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:])


@functools.cache
def _sums_in_registers() -> int:
    """How many vectors of sums fit in this processor's registers."""
    _, _, features = target_processor()
    return 16 if "+avx512f" in features else 4
