"""The tracer and its compiler, against NumPy."""

import ctypes
import operator
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from es_native.addresses import aligned_zeros
from es_native.physics import compiler
from es_native.physics.assembly import assembly
from es_native.physics.elementary import power, sine_and_cosine
from es_native.physics.tracing import Kind, Trace, Variable, any_lane, narrow, where

WIDTH = 8
OPERATIONS = [operator.add, operator.sub, operator.mul, lambda x, y: -x, lambda x, y: abs(x) - y]
LOADS_INTO_SCATTERED_MEMORY = r'''
import ctypes, mmap
from es_native.physics import compiler
from es_native.physics.assembly import FUNCTION, MEMORY_BYTES

loads = "\n".join(f"%{i} = load volatile i64, ptr @constant" for i in range(1, 5001))
text = f"""
@{MEMORY_BYTES} = constant i64 0
@constant = internal constant i64 7
define i64 @{FUNCTION}() {{ {loads} ret i64 %1 }}"""
code = compiler.object_code(text, compiler.this_processor())
# Leave room for the constant on one side of 5 GB, and for the code only on the other.
pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]
gap = mmap.mmap(-1, 5 << 30, prot=0)
for page in pages[-400::2]:
    page.close()
loaded = compiler.load(code)
print(ctypes.CFUNCTYPE(ctypes.c_int64)(loaded.function)())
'''


def run(function, inputs, outputs, precision=Kind.DOUBLE):
    """Trace `function(trace, *rows)`, and call it on rows of eight numbers."""
    trace = Trace(precision)
    rows = len(inputs) + outputs
    table = [Variable(trace, Kind.DOUBLE, row=row) for row in range(rows)]
    results = function(trace, *(narrow(row.get()) for row in table[: len(inputs)]))
    for row, result in zip(table[len(inputs) :], results, strict=True):
        row.set(result)
    code = compiler.load(compiler.object_code(assembly(trace, WIDTH, rows), compiler.this_processor()))
    memory = aligned_zeros(code.memory_bytes).view(np.float64).reshape(rows, WIDTH)
    memory[: len(inputs)] = inputs
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.function)(memory.ctypes.data)
    return memory[len(inputs) :]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), min_size=3, max_size=25)
)
def test_folding_fusing_and_reordering_keep_the_value(steps):
    def function(_, *values):
        values = [0.0, 1.0, -1.0, 0.3, *values]
        for operation, first, second in steps:
            x = values[-1 - first % len(values)]
            y = values[-1 - second % len(values)]
            values.append(operation(x, y))
        return values[-3:]

    inputs = np.random.default_rng(0).uniform(-1, 1, (3, WIDTH))
    expected = [np.broadcast_to(each, WIDTH) for each in function(None, *inputs)]
    np.testing.assert_allclose(run(function, inputs, 3), expected, rtol=1e-10, atol=1e-12)


def test_constants_and_equal_expressions_leave_no_instruction():
    trace = Trace(Kind.SINGLE)
    x, y = (Variable(trace, Kind.SINGLE).get() for _ in range(2))
    assert (x * 0.0, x * 1.0 + 0.0, x * y - y * x, (x - y) + (y - x)) == (0.0, x, 0.0, 0.0)


def test_branches_and_loops_run_for_any_lane():
    def halvings(trace, x):
        value = trace.variable(x)
        count = trace.variable(0.0)
        branched = trace.variable(0.0)
        with trace.loop() as loop:
            large = value.get() > 1
            value.set(where(large, value.get() / 2, value.get()))
            count.set(count.get() + where(large, 1.0, 0.0))
            loop.again = value.get() > 1
        for bound in (100, 1000):
            with trace.when(any_lane(x > bound)):
                branched.set(branched.get() + bound)
        return count.get(), branched.get()

    counts, branched = run(halvings, [[0, 1, 2, 3, 8, 9, 500, np.nan]], 2)
    assert counts.tolist() == [0, 0, 1, 2, 3, 4, 9, 0]
    assert branched.tolist() == [100] * WIDTH


@pytest.mark.parametrize(("precision", "tolerance"), [(Kind.SINGLE, 2e-6), (Kind.DOUBLE, 4e-15)])
def test_elementary_functions(precision, tolerance):
    angles = np.array([[0, 1e-3, -1, 1.5, np.pi, -3.2, 7, -20]], np.float32).astype(float)
    found = run(lambda _, x: sine_and_cosine(x), angles, 2, precision)
    np.testing.assert_allclose(found, [np.sin(angles[0]), np.cos(angles[0])], rtol=0, atol=tolerance)
    bases = np.linspace(0, 1, WIDTH)
    exponents = [1, 2, 2.5, 3.37, 6]
    found = run(lambda _, x: [power(x, exponent) for exponent in exponents], [bases], 5, precision)
    np.testing.assert_allclose(found, [bases**exponent for exponent in exponents], rtol=0, atol=tolerance)


def test_code_finds_its_constants_when_the_free_memory_is_scattered():
    assert subprocess.check_output([sys.executable, "-c", LOADS_INTO_SCATTERED_MEMORY], text=True) == "7\n"
