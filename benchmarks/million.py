"""One ask, a pass over all candidates and a tell of OpenAI-ES at a million parameters, against EvoTorch and evosax."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import harness

PARAMETERS = 1_000_000
POPULATION = 64
SCRIPT = Path(__file__).parent / "peers" / "million.py"


def measure(library, generations):
    """The seconds of a generation and the peak bytes. It runs in a new process, so the peak is this library's alone."""
    arguments = [library, str(PARAMETERS), str(POPULATION), str(generations)]
    if library != "es-engine":
        return harness.peer(SCRIPT, *arguments)
    return json.loads(subprocess.check_output([sys.executable, SCRIPT, *arguments]))


def main():
    quick = harness.parser(__doc__).parse_args().quick
    harness.one_core()
    runs = {library: [] for library in ("es-engine", "EvoTorch", "evosax")}
    repeats = 1 if quick else 3
    generations = 3 if quick else 7
    for _ in range(repeats):
        for library, results in runs.items():
            results.append(measure(library, generations))
    seconds = {library: median(run["seconds"] for run in results) for library, results in runs.items()}
    rows = []
    for library, results in runs.items():
        ratio = seconds[library] / seconds["es-engine"]
        peak_megabytes = max(run["bytes"] for run in results) / 1e6
        rows.append([library, f"{1000 * seconds[library]:.0f}", f"{ratio:.1f}", f"{peak_megabytes:.0f}"])
    harness.table(["Library", "ms a generation", "Ratio", "Peak MB"], rows)


if __name__ == "__main__":
    main()
