"""One ask, a pass over all candidates and a tell of OpenAI-ES at a million parameters, against EvoTorch and evosax."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import harness

PARAMETERS, POPULATION = 1_000_000, 64
SCRIPT = Path(__file__).parent / "peers" / "million.py"


def measure(library, generations):
    """In a process of its own, so that the peak memory is this library's alone."""
    arguments = [library, str(PARAMETERS), str(POPULATION), str(generations)]
    if library != "es-engine":
        return harness.peer(SCRIPT, *arguments)
    return json.loads(subprocess.check_output([sys.executable, SCRIPT, *arguments]))


def main():
    quick = harness.parser(__doc__).parse_args().quick
    harness.one_core()
    runs = {library: [] for library in ("es-engine", "EvoTorch", "evosax")}
    for _ in range(1 if quick else 3):
        for library, results in runs.items():
            results.append(measure(library, 3 if quick else 7))
    seconds = {library: median(run["seconds"] for run in results) for library, results in runs.items()}
    rows = [
        [
            library,
            f"{1000 * seconds[library]:.0f}",
            f"{seconds[library] / seconds['es-engine']:.1f}",
            f"{max(run['bytes'] for run in results) / 1e6:.0f}",
        ]
        for library, results in runs.items()
    ]
    harness.table(["Library", "ms a generation", "Ratio", "Peak MB"], rows)


if __name__ == "__main__":
    main()
