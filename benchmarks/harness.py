"""What the benchmarks share: their flags, pinning to one core, running a peer, and printing a table.

A peer is another library that a benchmark compares with. The peers have a virtual environment of their own.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_THREAD_LIMITS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"]
_SLOW_NUMPY = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]  # these can force slower BLAS kernels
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
    variables = {name: value for name, value in os.environ.items() if name not in _SLOW_NUMPY}
    variables |= dict.fromkeys(_THREAD_LIMITS, "1")
    _restart_with(variables)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def avx2_only() -> None:
    """Have all kernels compiled for AVX2. Restarts the script, as Numba reads its settings on import."""
    _restart_with(os.environ | _AVX2)


def _restart_with(variables: dict[str, str]) -> None:
    """Start this script again with these environment variables, unless it has them already."""
    if variables != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, variables)


def peer(script: str | Path, *arguments: object) -> Any:
    """Run a script of this folder in the peers' environment, and return the JSON on its last line."""
    python = _peers_python()
    if not Path(python).exists():
        sys.exit(f"{python} does not exist: run `make peers`, or pass --peers")
    command = [python, str(Path(__file__).parent / script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _peers_python() -> str:
    """The value of --peers on this script's command line."""
    peers_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peers_parser.add_argument("--peers", default=_DEFAULT_PEERS)
    arguments, _ = peers_parser.parse_known_args()
    return arguments.peers


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    body = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headers, *body, strict=True)]
    rule = ["-" * width for width in widths]
    for row in [headers, rule, *body]:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        print(f"| {' | '.join(cells)} |", flush=True)
