"""What the benchmarks share: arguments, one core, peers in their own environment, and the printed table."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_THREAD_LIMITS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"]
_SLOW_NUMPY = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt"}
_DEFAULT_PEERS = ".venv-peers/bin/python"


def parser(description: str | None = None) -> argparse.ArgumentParser:
    """The arguments of every benchmark."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--peers", default=_DEFAULT_PEERS, help="the Python that has the peers (`make peers`)")
    arguments.add_argument("--quick", action="store_true", help="a short, rough run")
    return arguments


def one_core() -> None:
    """Keep this process and its children on one core. Restarts the script, as BLAS reads its settings on import."""
    if any(os.environ.get(name) != "1" for name in _THREAD_LIMITS) or any(name in os.environ for name in _SLOW_NUMPY):
        kept = {name: value for name, value in os.environ.items() if name not in _SLOW_NUMPY}
        os.execve(sys.executable, sys.orig_argv, kept | dict.fromkeys(_THREAD_LIMITS, "1"))
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def avx2_only() -> None:
    """Have all kernels compiled for AVX2. Restarts the script, as Numba reads its settings on import."""
    if not _AVX2.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | _AVX2)


def peer(script: str | Path, *arguments: object) -> Any:
    """Run a script of this folder in the peers' environment, and return the JSON on its last line."""
    known = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    known.add_argument("--peers", default=_DEFAULT_PEERS)
    python = known.parse_known_args()[0].peers
    if not Path(python).exists():
        sys.exit(f"{python} does not exist: run `make peers`, or pass --peers")
    command = [python, str(Path(__file__).parent / script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    cells = [list(headers), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headers))]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |", flush=True)
